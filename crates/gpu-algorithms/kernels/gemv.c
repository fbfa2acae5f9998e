// The product of a single row and a matrix, which would leave a square tile nearly empty. Each group computes
// TILE_COLUMNS of C, and reads B along whichever dimension is contiguous.
#include "results.h"

#if SERIAL
// The compiler may not reorder a float sum, so these independent chains are what lets it use vector instructions.
#define CHAINS 16

DEVICE Number dot_product(GLOBAL const Bits* a, GLOBAL const Bits* b, u64 depth) {
    Number chains[CHAINS], sum = 0;
    u64 k = 0;
    for (u32 c = 0; c < CHAINS; c++) chains[c] = 0;
    for (; k + CHAINS <= depth; k += CHAINS)
        for (u32 c = 0; c < CHAINS; c++) chains[c] += decode(a[k + c]) * decode(b[k + c]);
    for (; k < depth; k++) sum += decode(a[k]) * decode(b[k]);
    for (u32 c = 0; c < CHAINS; c++) sum += chains[c];
    return sum;
}

KERNEL void multiply(PARAMETERS) {
    BEGIN_KERNEL
    const Tile tile = tile_of(&p, group_id(0));
    const u32 columns = clipped(tile.column, TILE_COLUMNS, p.columns);
    a += offset_of(p.a, tile.batch, 0, 0);
    b += offset_of(p.b, tile.batch, 0, tile.column);
    Number sums[TILE_COLUMNS];
    for (u32 j = 0; j < columns; j++) sums[j] = 0;
    if (p.a.column == 1 && p.b.row == 1) {
        for (u32 j = 0; j < columns; j++) sums[j] = dot_product(a, b + j * p.b.column, p.depth);
    } else {
        for (u64 k = 0; k < p.depth; k++) {
            const Number of_a = decode(a[k * p.a.column]);
            GLOBAL const Bits* row = b + k * p.b.row;
            if (p.b.column == 1) for (u32 j = 0; j < columns; j++) sums[j] += of_a * decode(row[j]);
            else for (u32 j = 0; j < columns; j++) sums[j] += of_a * decode(row[j * p.b.column]);
        }
    }
    for (u32 j = 0; j < columns; j++) store_result(c, &p, tile.batch, 0, tile.column + j, sums[j], alpha, beta);
}

#else
// This many items share the inner dimension of each column.
#define SHARES (GROUP_SIZE / TILE_COLUMNS)

GROUP_KERNEL(4) multiply(PARAMETERS) {
    BEGIN_KERNEL
    SHARED Number sums[SHARES][TILE_COLUMNS + 1];
    const Tile tile = tile_of(&p, group_id(0));
    const u32 column = p.b.row == 1 ? local_id(0) / SHARES : local_id(0) % TILE_COLUMNS;
    const u32 share = p.b.row == 1 ? local_id(0) % SHARES : local_id(0) / TILE_COLUMNS;
    Number sum = 0;
    if (tile.column + column < p.columns) {
        a += offset_of(p.a, tile.batch, 0, 0);
        b += offset_of(p.b, tile.batch, 0, tile.column + column);
        _Pragma("unroll 8") for (u64 k = share; k < p.depth; k += SHARES)
            sum += decode(a[k * p.a.column]) * decode(b[k * p.b.row]);
    }
    sums[share][column] = sum;
    group_barrier();
    if (local_id(0) < TILE_COLUMNS) {
        Number total = 0;
        for (u32 other = 0; other < SHARES; other++) total += sums[other][local_id(0)];
        store_result(c, &p, tile.batch, 0, tile.column + local_id(0), total, alpha, beta);
    }
}
#endif
