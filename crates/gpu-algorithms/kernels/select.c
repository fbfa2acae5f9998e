// Copies the chosen elements to the front of `out`, in order.
//
// `tested` has the flags. With CUSTOM it is `x` again, and the user's expression tests each element.
#include <gpu/vector.h>

#include "base.h"

#ifdef CUSTOM
#include "number.h"

DEVICE bool predicate(Number x, Number argument) {
    return (
#include "expression"
    );
}
#define IS_CHOSEN(bits) predicate(decode(bits), decode(argument))
#else
#define IS_CHOSEN(bits) ((bits) != 0)
#endif

typedef u64 Total;
DEVICE Total no_total(void) { return 0; }
DEVICE Total combine(Total earlier, Total later) { return earlier + later; }

#include "tiles.h"

#define PARAMETERS                                                                                      \
    GLOBAL Word* out, u64 capacity, GLOBAL u64* count, GLOBAL const Word* x, GLOBAL const Bits* tested, \
        Bits argument, u64 len, GLOBAL u64* state, u32 stage

// Returns how many of `chosen` elements fit in the output after the `earlier` ones.
DEVICE u32 fitting(u64 earlier, u32 chosen, u64 capacity) { return earlier < capacity ? clipped(earlier, chosen, capacity) : 0; }

#if SERIAL
#define BATCH 1024

KERNEL void select_tiles(PARAMETERS) {
    BEGIN_KERNEL
    const u64 start = (u64)group_id(0) * TILE, end = start + clipped(start, TILE, len);
    if (TOTALS_ONLY(state, stage)) {
        u32 chosen = 0;
        for (u64 at = start; at < end; at++) chosen += IS_CHOSEN(tested[at]);
        publish_total(state, stage, group_id(0), chosen);
        return;
    }
    u64 earlier = total_before(state, 0, group_id(0), 0);
    for (u64 first = start; first < end; first += BATCH) {
        // Listing the positions first takes no branch that depends on the data.
        u16 positions[BATCH];
        u32 chosen = 0;
        for (u32 at = 0, present = clipped(first, BATCH, end); at < present; at++) {
            positions[chosen] = (u16)at;
            chosen += IS_CHOSEN(tested[first + at]);
        }
        for (u32 at = 0, written = fitting(earlier, chosen, capacity); at < written; at++)
            for (u32 w = 0; w < WORDS; w++) out[(earlier + at) * WORDS + w] = x[(first + positions[at]) * WORDS + w];
        earlier += chosen;
    }
    if (end == len) *count = earlier;
}

#else
// The chosen elements are packed in shared memory, so that the stores coalesce. For an element of several words, its
// position is packed instead.
#if WORDS == 1
#define Packed Word
#else
#define Packed u16
#endif

// A Total has room to count the choices in four vectors, so that one scan serves them all.
#define COUNT_OF(counts, v) ((u32)((counts) >> 16 * ((v) % 4)) & 0xffff)

GROUP_KERNEL(5) select_tiles(PARAMETERS) {
    BEGIN_KERNEL
    SHARED Packed packed[TILE];
    SHARED ScanSlots slots;
    SHARED TileSlots tile_slots;
    const u32 tile = claim_tile(state, &tile_slots);
    const u64 start = (u64)tile * TILE;
    const u32 present = clipped(start, TILE, len);
    x += start * WORDS;
    tested += start;

    Packed items[VECTORS][4];
    // It has a bit for each of this item's elements.
    u32 choices = 0;
    if (WORDS == 1 && present == TILE && FITS_VECTORS(Word, x) && FITS_VECTORS(Bits, tested)) {
        Bits loaded[VECTORS][4];
        UNROLL for (u32 v = 0; v < VECTORS; v++) {
            LOAD_VECTOR(Bits, loaded[v], VECTOR_AT(tested + VECTOR_START(0), v))
#ifdef CUSTOM
            UNROLL for (u32 e = 0; e < 4; e++) items[v][e] = loaded[v][e];
#else
            if (!TOTALS_ONLY(state, stage)) LOAD_VECTOR(Word, items[v], VECTOR_AT(x + VECTOR_START(0), v))
#endif
        }
        UNROLL for (u32 v = 0; v < VECTORS; v++)
            UNROLL for (u32 e = 0; e < 4; e++) choices |= (u32)IS_CHOSEN(loaded[v][e]) << (4 * v + e);
    } else {
        UNROLL for (u32 v = 0; v < VECTORS; v++) {
            UNROLL for (u32 e = 0; e < 4; e++) {
                const u32 at = min(VECTOR_START(v) + e, present - 1);
                items[v][e] = WORDS == 1 ? x[at] : at;
                choices |= (u32)(IS_CHOSEN(tested[at]) && VECTOR_START(v) + e < present) << (4 * v + e);
            }
        }
    }

    Total in_lanes[(VECTORS + 3) / 4], in_warp[(VECTORS + 3) / 4], of_tile;
    UNROLL for (u32 first = 0; first < VECTORS; first += 4) {
        Total counts = 0;
        UNROLL for (u32 v = 0; v < 4; v++) counts |= (Total)popcount(choices >> 4 * (first + v) & 15) << 16 * v;
        in_lanes[first / 4] = scan_lanes(counts, &in_warp[first / 4]);
    }
    u32 of_warp = 0;
    UNROLL for (u32 v = 0; v < VECTORS; v++) of_warp += COUNT_OF(in_warp[v / 4], v);
    u32 ahead = (u32)scan_warps(&slots, of_warp, &of_tile);
    publish_total(state, stage, tile, of_tile);
    if (TOTALS_ONLY(state, stage)) return;

    UNROLL for (u32 v = 0; v < VECTORS; v++) {
        u32 to = ahead + COUNT_OF(in_lanes[v / 4], v);
        UNROLL for (u32 e = 0; e < 4; e++)
            if (choices >> (4 * v + e) & 1) packed[to++] = items[v][e];
        ahead += COUNT_OF(in_warp[v / 4], v);
    }
    const u64 earlier = total_before(state, &tile_slots, tile, of_tile);
    group_barrier();

    if (start + present == len && local_id(0) == 0) *count = earlier + of_tile;
    const u32 written = fitting(earlier, (u32)of_tile, capacity);
#if WORDS == 1
    for (u32 at = local_id(0); at < written; at += GROUP_SIZE) out[earlier + at] = packed[at];
#else
    for (u64 at = local_id(0); at < (u64)written * WORDS; at += GROUP_SIZE)
        out[earlier * WORDS + at] = x[(u64)packed[at / WORDS] * WORDS + at % WORDS];
#endif
}
#endif
