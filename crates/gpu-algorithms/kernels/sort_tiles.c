// The radix sort for GPUs, for rows of several tiles. In each pass a group sorts its tile by one digit in shared memory,
// so that the keys of each digit are stored together.
#include "rank.h"

#if SINGLE_PASS
// This is Onesweep, from Adinets and Merrill, "Onesweep: a faster least significant digit radix sort for GPUs" (2022).
// One kernel counts the digits for all passes. In a pass, each tile then looks back at the earlier tiles' counts.
//
// `state` starts as zeros. It holds a ticket counter for each pass, the counts by row, pass and digit, and an entry for
// each tile and digit. The two high bits of an entry say what the others hold. Each pass adds two to those codes, so the
// last pass's entries read as empty and need no clearing.
#include "ticket.h"

#define COUNTERS 32
#define COUNTS_OF(state, row, pass) ((state) + COUNTERS + ((u64)(row) * PASSES + (pass)) * RADIX)
#define CODE_SHIFT (8 * sizeof(Offset) - 2)
#define CODE(kind, pass) ((Offset)((kind) + 2 * (pass)) << CODE_SHIFT)
#define EMPTY 0u
#define OWN_COUNT 1u
#define END_POSITION 2u
#define LOOK_BACK 4

// Each group counts one of the `parts` parts of a row.
GROUP_KERNEL(4) count_parts(GLOBAL Offset* state, GLOBAL const Bits* keys, u64 row_len, u64 part_len, u32 parts, Bits flip) {
    BEGIN_KERNEL
    SHARED u32 counts[PASSES][RADIX];
    const u32 row = group_id(0) / parts;
    const u64 start = group_id(0) % parts * part_len;
    const u32 present = clipped(start, part_len, row_len);
    keys += row * row_len + start;
    UNROLL for (u32 pass = 0; pass < PASSES; pass++) counts[pass][local_id(0)] = 0;
    group_barrier();
    FOR_EACH(Bits, key, keys, present,
             UNROLL for (u32 pass = 0; pass < PASSES; pass++) atomic_add(&counts[pass][digit_of(key, flip, pass)], 1u))
    group_barrier();
    UNROLL for (u32 pass = 0; pass < PASSES; pass++)
        atomic_add(COUNTS_OF(state, row, pass) + local_id(0), (Offset)counts[pass][local_id(0)]);
}

// Returns the position in the row at which the earlier tiles' keys of a digit end. `entry` is this tile's for that digit.
// It reads several entries at once, since a dozen more tiles start during each round trip to memory.
DEVICE Offset look_back(GLOBAL volatile Offset* entry, u32 earlier_tiles, u32 pass) {
    Offset position = 0;
    for (u32 passed = 0;;) {
        Offset seen[LOOK_BACK];
        UNROLL for (u32 b = 0; b < LOOK_BACK; b++) seen[b] = *(entry - (u64)min(passed + b + 1, earlier_tiles) * RADIX);
        UNROLL for (u32 b = 0; b < LOOK_BACK; b++) {
            const Offset decoded = seen[b] - CODE(EMPTY, pass);
            if (decoded >> CODE_SHIFT == EMPTY) break;
            position += decoded & ~(Offset)0 >> 2;
            if (decoded >> CODE_SHIFT == END_POSITION) return position;
            passed++;
        }
    }
}

#else
// No group waits for another. Before each pass, this kernel counts each tile's digits, and a scan makes them positions.
GROUP_KERNEL(4) count_tiles(GLOBAL Offset* counts, GLOBAL const Bits* keys, u64 row_len, u32 row_tiles, Bits flip, u32 pass) {
    BEGIN_KERNEL
    SHARED u32 of_tile[RADIX];
    const u32 row = group_id(0) / row_tiles, in_row = group_id(0) % row_tiles;
    const u32 present = clipped((u64)in_row * TILE, TILE, row_len);
    keys += row * row_len + (u64)in_row * TILE;
    of_tile[local_id(0)] = 0;
    group_barrier();
    FOR_EACH(Bits, key, keys, present, atomic_add(&of_tile[digit_of(key, flip, pass)], 1u))
    group_barrier();
    counts[count_index(row, local_id(0), in_row, row_tiles)] = of_tile[local_id(0)];
}
#endif

// `sorted` has room for a tile of keys, or of words.
GROUP_KERNEL(RESIDENT) scatter_tiles(MOVED, GLOBAL Offset* state, u64 len, u64 row_len, u32 row_tiles, Bits flip,
                                     u32 pass, SHARED_ARRAY(u64) sorted) {
    BEGIN_KERNEL
    SHARED Ranking ranking;
    SHARED_PTR Bits* sorted_keys = (SHARED_PTR Bits*)sorted;
    // For each digit, what to add to a position in the sorted tile to get the position in the output.
    SHARED Offset shifts[RADIX];
    clear_counters(&ranking);
#if SINGLE_PASS
    SHARED u32 ticket;
    const u32 tile = take_ticket((GLOBAL u32*)(state + pass), &ticket);
#else
    const u32 tile = group_id(0);
    group_barrier();
#endif
    const u32 row = tile / row_tiles, in_row = tile % row_tiles;
    const u64 start = row * row_len + (u64)in_row * TILE;
    const u32 present = clipped((u64)in_row * TILE, TILE, row_len);

    Bits held[KEYS];
    load_keys(held, keys + start, present, flip);
    UNROLL for (u32 k = 0; k < KEYS; k++) count_digit(&ranking, byte_of(held[k], pass));
    const u32 count = tile_count(&ranking);

#if SINGLE_PASS
    // Only a row's last tile counts keys past the end, and no tile reads its entries.
    GLOBAL volatile Offset* entry = COUNTS_OF(state, group_count(0) / row_tiles, 0) + (u64)tile * RADIX + local_id(0);
    Offset position = 0;
    if (in_row == 0) {
        Total of_row;
        position = scan_items(&ranking.slots, COUNTS_OF(state, row, pass)[local_id(0)], &of_row);
        group_barrier();
    }
    *entry = CODE(in_row == 0 ? END_POSITION : OWN_COUNT, pass) + position + count;
#endif

    const u32 first = scan_counters(&ranking, count);
    // Two places share a register.
    u32 places[(KEYS + 1) / 2] = {0};
    UNROLL for (u32 k = 0; k < KEYS; k++) {
        const u32 place = place_key(&ranking, byte_of(held[k], pass));
        sorted_keys[place] = held[k];
        if (WORDS > 0) pack(&places[k / 2], place, 16, k % 2);
    }

#if SINGLE_PASS
    if (in_row > 0) {
        position = look_back(entry, in_row, pass);
        *entry = CODE(END_POSITION, pass) + position + count;
    }
    shifts[local_id(0)] = (Offset)(row * row_len) + position - first;
#else
    shifts[local_id(0)] = state[count_index(row, local_id(0), in_row, row_tiles)] - first;
#endif
    group_barrier();

    // Four digits share a register.
    u32 digits[(KEYS + 3) / 4] = {0};
    UNROLL for (u32 k = 0; k < KEYS; k++) {
        const u32 at = k * GROUP_SIZE + local_id(0);
        const Bits key = sorted_keys[at];
        const u32 digit = byte_of(key, pass);
        if (WORDS > 0) pack(&digits[k / 4], digit, 8, k % 4);
        const Offset to = shifts[digit] + at;
        if (at < present && to < (Offset)len) to_keys[to] = from_ordered(key, flip);
    }

#if WORDS > 0
    SHARED_PTR Word* sorted_words = (SHARED_PTR Word*)sorted;
    for (u32 w = 0; w < WORDS; w++) {
        GLOBAL const Word* first_word = values + (start + KEY_POSITION(0)) * WORDS + w;
        Word words[KEYS];
        UNROLL for (u32 k = 0; k < KEYS; k++) words[k] = KEY_POSITION(k) < present ? first_word[(u64)k * TEAM_SIZE * WORDS] : 0;
        group_barrier();
        UNROLL for (u32 k = 0; k < KEYS; k++) sorted_words[places[k / 2] >> 16 * (k % 2) & 0xffff] = words[k];
        group_barrier();
        UNROLL for (u32 k = 0; k < KEYS; k++) {
            const u32 at = k * GROUP_SIZE + local_id(0), digit = digits[k / 4] >> 8 * (k % 4) & (RADIX - 1);
            const Offset to = shifts[digit] + at;
            if (at < present && to < (Offset)len) to_values[(u64)to * WORDS + w] = sorted_words[at];
        }
    }
#endif
}
