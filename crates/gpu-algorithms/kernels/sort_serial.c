// The radix sort for CPUs. Each item works alone, on one tile or on several short rows.
#include "digits.h"

// Rows up to this long are sorted by counting, for each key, the keys that go before it.
#define SHORT_ROW 48

DEVICE void move_pair(MOVED, u64 to, u64 from) {
    to_keys[to] = keys[from];
    for (u32 w = 0; w < WORDS; w++) to_values[to * WORDS + w] = values[from * WORDS + w];
}

DEVICE void count_range(u32* counts, GLOBAL const Bits* keys, u64 start, u32 present, Bits flip, u32 pass) {
    // With one table, a run of equal digits would make each increment wait for the last.
    u32 odd[RADIX];
    for (u32 digit = 0; digit < RADIX; digit++) counts[digit] = odd[digit] = 0;
    for (u64 at = start; at + 1 < start + present; at += 2) {
        counts[digit_of(keys[at], flip, pass)]++;
        odd[digit_of(keys[at + 1], flip, pass)]++;
    }
    if (present % 2) counts[digit_of(keys[start + present - 1], flip, pass)]++;
    for (u32 digit = 0; digit < RADIX; digit++) counts[digit] += odd[digit];
}

// `next` has the position for the next key of each digit.
DEVICE void scatter_range(MOVED, Offset* next, u64 len, u64 start, u32 present, Bits flip, u32 pass) {
    for (u64 at = start; at < start + present; at++) {
        const Offset to = next[digit_of(keys[at], flip, pass)]++;
        if (to < len) move_pair(to_keys, to_values, keys, values, to, at);
    }
}

KERNEL void count_tiles(GLOBAL Offset* counts, GLOBAL const Bits* keys, u64 row_len, u32 row_tiles, Bits flip, u32 pass) {
    BEGIN_KERNEL
    const u32 row = group_id(0) / row_tiles, in_row = group_id(0) % row_tiles;
    u32 of_tile[RADIX];
    count_range(of_tile, keys, row * row_len + (u64)in_row * TILE, clipped((u64)in_row * TILE, TILE, row_len), flip, pass);
    for (u32 digit = 0; digit < RADIX; digit++) counts[count_index(row, digit, in_row, row_tiles)] = of_tile[digit];
}

// It has the parameters of the kernel for GPUs.
KERNEL void scatter_tiles(MOVED, GLOBAL const Offset* offsets, u64 len, u64 row_len, u32 row_tiles, Bits flip, u32 pass,
                          SHARED_ARRAY(u64) unused) {
    BEGIN_KERNEL
    const u32 row = group_id(0) / row_tiles, in_row = group_id(0) % row_tiles;
    Offset next[RADIX];
    for (u32 digit = 0; digit < RADIX; digit++) next[digit] = offsets[count_index(row, digit, in_row, row_tiles)];
    scatter_range(to_keys, to_values, keys, values, next, len, row * row_len + (u64)in_row * TILE,
                  clipped((u64)in_row * TILE, TILE, row_len), flip, pass);
}

DEVICE void sort_short_row(MOVED, u64 start, u32 row_len, Bits flip) {
    Bits ordered[SHORT_ROW];
    for (u32 at = 0; at < row_len; at++) ordered[at] = to_ordered(keys[start + at], flip);
    for (u32 at = 0; at < row_len; at++) {
        u32 ahead = 0;
        for (u32 other = 0; other < row_len; other++)
            ahead += (ordered[other] < ordered[at]) | ((ordered[other] == ordered[at]) & (other < at));
        move_pair(to_keys, to_values, keys, values, start + ahead, start + at);
    }
}

DEVICE void sort_row_by_digit(MOVED, u64 start, u32 row_len, Bits flip, u32 pass) {
    u32 counts[RADIX];
    Offset next[RADIX], running = (Offset)start;
    count_range(counts, keys, start, row_len, flip, pass);
    for (u32 digit = 0; digit < RADIX; digit++) next[digit] = running, running += counts[digit];
    scatter_range(to_keys, to_values, keys, values, next, start + row_len, start, row_len, flip, pass);
}

// Sorts rows that fit in a tile, `group_rows` for each group.
KERNEL void sort_rows(GLOBAL Bits* keys, GLOBAL Word* values, GLOBAL Bits* spare_keys, GLOBAL Word* spare_values, u64 rows,
                      u32 row_len, u32 group_rows, Bits flip) {
    BEGIN_KERNEL
    const u64 first = (u64)group_id(0) * group_rows;
    for (u64 row = first; row < first + clipped(first, group_rows, rows); row++) {
        const u64 start = row * row_len;
        if (row_len <= SHORT_ROW) {
            sort_short_row(spare_keys, spare_values, keys, values, start, row_len, flip);
        } else {
            for (u32 pass = 0; pass < PASSES; pass++) {
                if (pass % 2) sort_row_by_digit(keys, values, spare_keys, spare_values, start, row_len, flip, pass);
                else sort_row_by_digit(spare_keys, spare_values, keys, values, start, row_len, flip, pass);
            }
        }
        const u32 moves = row_len <= SHORT_ROW ? 1 : PASSES;
        if (moves % 2)
            for (u64 at = start; at < start + row_len; at++) move_pair(keys, values, spare_keys, spare_values, at, at);
    }
}
