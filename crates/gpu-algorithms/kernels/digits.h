// What the radix sorts share. Each pass sorts by one byte of the keys, from the least significant, and is stable.
//
// Each row is cut into `row_tiles` tiles of TILE keys. WORDS is 0 if there are no values. `Offset` can count all the keys.
//
// Between a count and its scatter, another thread may replay a graph that changes the keys. The result is then
// unspecified, but nothing may be stored outside the arrays. So `scatter_tiles` checks each position against `len`.
#ifndef DIGITS_H
#define DIGITS_H

#include "base.h"
#include "order.h"

#define RADIX 256
#define PASSES ((u32)sizeof(Bits))

DEVICE u32 digit_of(Bits key, Bits flip, u32 pass) { return (u32)(to_ordered(key, flip) >> 8 * pass) & (RADIX - 1); }

// Returns where a tile's count of a digit is kept. In this order, an exclusive sum of the counts of all tiles gives the
// positions at which their keys go.
DEVICE u64 count_index(u32 row, u32 digit, u32 in_row, u32 row_tiles) { return ((u64)row * RADIX + digit) * row_tiles + in_row; }

#define MOVED GLOBAL Bits* to_keys, GLOBAL Word* to_values, GLOBAL const Bits* keys, GLOBAL const Word* values

#endif
