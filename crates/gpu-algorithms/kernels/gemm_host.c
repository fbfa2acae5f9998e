// Hands each tile of a matrix product to a Rust function, on the host backend alone.
//
// A launch is ordered like any other work, does not wait, and runs on the backend's threads. A direct call would wait for
// the stream.
#include "base.h"
#include "product.h"

typedef void (*MultiplyTile)(Bits* c, const Bits* a, const Bits* b, const Product* tile, Number alpha, Number beta);

KERNEL void multiply(Bits* c, const Bits* a, const Bits* b, Product p, Number alpha, Number beta, u64 function) {
    BEGIN_KERNEL
    const Tile tile = tile_of(&p, group_id(0));
    Product part = p;
    part.batches = 1;
    part.rows = clipped(tile.row, TILE_ROWS, p.rows);
    part.columns = clipped(tile.column, TILE_COLUMNS, p.columns);
    ((MultiplyTile)function)(c + offset_of(p.c, tile.batch, tile.row, tile.column), a + offset_of(p.a, tile.batch, tile.row, 0),
                             b + offset_of(p.b, tile.batch, 0, tile.column), &part, alpha, beta);
}
