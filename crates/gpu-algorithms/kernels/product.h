// The shape of a batch of matrix products, and the tiles that C is cut into.
#ifndef PRODUCT_H
#define PRODUCT_H

// These two are the same as the structs in src/gemm/product.rs.
typedef struct { u64 batch, row, column; } Strides;
typedef struct { u64 batches, rows, columns, depth; Strides a, b, c; } Product;

// Where a tile starts.
typedef struct { u64 batch, row, column; } Tile;

DEVICE u64 offset_of(Strides strides, u64 batch, u64 row, u64 column) {
    return batch * strides.batch + row * strides.row + column * strides.column;
}

DEVICE Tile tile_of(const Product* p, u32 index) {
    const u32 across = (u32)((p->columns + TILE_COLUMNS - 1) / TILE_COLUMNS), down = (u32)((p->rows + TILE_ROWS - 1) / TILE_ROWS);
    const Tile tile = {index / across / down, (u64)(index / across % down) * TILE_ROWS, (u64)(index % across) * TILE_COLUMNS};
    return tile;
}

#endif
