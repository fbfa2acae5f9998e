// A plain tiled matrix product, for where there is no library. Each group computes TILE_ROWS by TILE_COLUMNS of C.
#include "results.h"

#if SERIAL
KERNEL void multiply(PARAMETERS) {
    BEGIN_KERNEL
    const Tile tile = tile_of(&p, group_id(0));
    const u32 rows = clipped(tile.row, TILE_ROWS, p.rows), columns = clipped(tile.column, TILE_COLUMNS, p.columns);
    Number sums[TILE_ROWS][TILE_COLUMNS], of_b[TILE_COLUMNS];
    for (u32 j = 0; j < TILE_COLUMNS; j++) of_b[j] = 0;
    for (u32 i = 0; i < rows; i++)
        for (u32 j = 0; j < TILE_COLUMNS; j++) sums[i][j] = 0;
    for (u64 k = 0; k < p.depth; k++) {
        GLOBAL const Bits* row_of_b = b + offset_of(p.b, tile.batch, k, tile.column);
        for (u32 j = 0; j < columns; j++) of_b[j] = decode(row_of_b[j * p.b.column]);
        for (u32 i = 0; i < rows; i++) {
            const Number of_a = decode(a[offset_of(p.a, tile.batch, tile.row + i, k)]);
            for (u32 j = 0; j < TILE_COLUMNS; j++) sums[i][j] += of_a * of_b[j];
        }
    }
    for (u32 i = 0; i < rows; i++)
        for (u32 j = 0; j < columns; j++)
            store_result(c, &p, tile.batch, tile.row + i, tile.column + j, sums[i][j], alpha, beta);
}

#else
// The tile is square. The group is 16 items square, and each item computes 4 by 4 elements.
#define SIDE 16
#define SLICE 16
#define PADDED (TILE_ROWS + 1)

// Loads SLICE steps of the inner dimension, for each of the tile's rows of A or columns of B. Adjacent items read along
// whichever dimension is contiguous.
DEVICE void load_slice(SHARED_PTR Number* to, GLOBAL const Bits* from, u64 outer_stride, u64 inner_stride,
                       u64 outer_len, u64 inner_len) {
    UNROLL for (u32 turn = 0; turn < SLICE * TILE_ROWS / GROUP_SIZE; turn++) {
        const u32 at = turn * GROUP_SIZE + local_id(0);
        const u32 outer = inner_stride == 1 ? at / SLICE : at % TILE_ROWS;
        const u32 inner = inner_stride == 1 ? at % SLICE : at / TILE_ROWS;
        const bool is_inside = outer < outer_len && inner < inner_len;
        to[inner * PADDED + outer] = is_inside ? decode(from[outer * outer_stride + inner * inner_stride]) : 0;
    }
}

GROUP_KERNEL(2) multiply(PARAMETERS) {
    BEGIN_KERNEL
    SHARED Number of_a[SLICE * PADDED];
    SHARED Number of_b[SLICE * PADDED];
    const Tile tile = tile_of(&p, group_id(0));
    const u32 row = local_id(0) / SIDE, column = local_id(0) % SIDE;
    Number sums[4][4] = {{0}};
    for (u64 first = 0; first < p.depth; first += SLICE) {
        load_slice(of_a, a + offset_of(p.a, tile.batch, tile.row, first), p.a.row, p.a.column,
                   p.rows - tile.row, p.depth - first);
        load_slice(of_b, b + offset_of(p.b, tile.batch, first, tile.column), p.b.column, p.b.row,
                   p.columns - tile.column, p.depth - first);
        group_barrier();
        UNROLL for (u32 k = 0; k < SLICE; k++)
            UNROLL for (u32 i = 0; i < 4; i++)
                UNROLL for (u32 j = 0; j < 4; j++)
                    sums[i][j] += of_a[k * PADDED + row + i * SIDE] * of_b[k * PADDED + column + j * SIDE];
        group_barrier();
    }
    UNROLL for (u32 i = 0; i < 4; i++)
        UNROLL for (u32 j = 0; j < 4; j++)
            store_result(c, &p, tile.batch, tile.row + row + i * SIDE, tile.column + column + j * SIDE, sums[i][j], alpha, beta);
}
#endif
