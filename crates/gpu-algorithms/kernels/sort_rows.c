// Sorts rows that fit in a tile, in place. A group takes `group_rows` of them, and does every pass in shared memory.
#include "rank.h"

GROUP_KERNEL(2) sort_rows(GLOBAL Bits* keys, GLOBAL Word* values, u64 rows, u32 row_len, u32 group_rows, Bits flip) {
    BEGIN_KERNEL
    SHARED Ranking ranking;
    SHARED Bits sorted_keys[TILE];
    SHARED u16 sorted_origins[TILE];
    const u64 first = (u64)group_id(0) * group_rows;
    const u32 present = clipped(first, group_rows, rows) * row_len;
    keys += first * row_len;

    Bits held[KEYS];
    u32 origins[KEYS];
    load_keys(held, keys, present, flip);
    UNROLL for (u32 k = 0; k < KEYS; k++) origins[k] = KEY_POSITION(k);

    // The rows are sorted as one. An extra pass, whose digit is the row that a key came from, then separates them.
    for (u32 pass = 0; pass < PASSES + (group_rows > 1); pass++) {
        u32 digits[KEYS];
        clear_counters(&ranking);
        group_barrier();
        UNROLL for (u32 k = 0; k < KEYS; k++) {
            digits[k] = pass < PASSES ? byte_of(held[k], pass) : min(origins[k] / row_len, RADIX - 1u);
            count_digit(&ranking, digits[k]);
        }
        scan_counters(&ranking, tile_count(&ranking));
        UNROLL for (u32 k = 0; k < KEYS; k++) {
            const u32 position = place_key(&ranking, digits[k]);
            sorted_keys[position] = held[k];
            sorted_origins[position] = (u16)origins[k];
        }
        group_barrier();
        UNROLL for (u32 k = 0; k < KEYS; k++) {
            held[k] = sorted_keys[KEY_POSITION(k)];
            origins[k] = sorted_origins[KEY_POSITION(k)];
        }
    }

    UNROLL for (u32 k = 0; k < KEYS; k++)
        if (KEY_POSITION(k) < present) keys[KEY_POSITION(k)] = from_ordered(held[k], flip);
    for (u32 w = 0; w < WORDS; w++) {
        GLOBAL Word* column = values + first * row_len * WORDS + w;
        Word words[KEYS];
        UNROLL for (u32 k = 0; k < KEYS; k++) words[k] = KEY_POSITION(k) < present ? column[(u64)origins[k] * WORDS] : 0;
        group_barrier();
        UNROLL for (u32 k = 0; k < KEYS; k++)
            if (KEY_POSITION(k) < present) column[(u64)KEY_POSITION(k) * WORDS] = words[k];
    }
}
