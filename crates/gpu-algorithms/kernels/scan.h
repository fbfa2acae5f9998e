// The kernel `scan_tiles`, which scans whatever the includer reads, and hands the results to the includer.
//
// The includer defines what group_scan.h needs, the kernel's own PARAMETERS, their names as ARGUMENTS, and these macros:
//   READ(at)                   the Total of one element
//   WRITE(at, before, after)   takes the totals up to that element, without it and with it
// It may also define READ_VECTOR and WRITE_VECTOR, which do the same for four elements, and HAS_VECTORS, which says
// whether they can be used.
#include "tiles.h"

#if SERIAL
KERNEL void scan_tiles(PARAMETERS, u64 len, GLOBAL u64* state, u32 stage) {
    BEGIN_KERNEL
    const u64 start = (u64)group_id(0) * TILE, end = start + clipped(start, TILE, len);
    Total running = no_total();
    if (TOTALS_ONLY(state, stage)) {
        for (u64 at = start; at < end; at++) running = combine(running, READ(at));
        publish_total(state, stage, group_id(0), running);
        return;
    }
    // Keeping the tile's running total apart from the earlier tiles' keeps small floats from being lost.
    const Total earlier = total_before(state, 0, group_id(0), running);
    Total before = earlier;
#ifndef __OPENCL_VERSION__
#pragma GCC unroll 4
#endif
    for (u64 at = start; at < end; at++) {
        running = combine(running, READ(at));
        const Total after = combine(earlier, running);
        WRITE(at, before, after);
        before = after;
    }
}

#else
#ifndef HAS_VECTORS
#define HAS_VECTORS false
#define READ_VECTOR(into, first, v)
#define WRITE_VECTOR(first, v, totals)
#endif

ALWAYS_INLINE void scan_tile(PARAMETERS, u64 len, GLOBAL u64* state, u32 stage, SHARED_PTR ScanSlots* slots,
                             SHARED_PTR TileSlots* tile_slots, u32 tile, bool uses_vectors) {
    const u64 start = (u64)tile * TILE;
    const u32 present = clipped(start, TILE, len);

    Total items[VECTORS][4];
    if (uses_vectors) {
        UNROLL for (u32 v = 0; v < VECTORS; v++) READ_VECTOR(items[v], start + VECTOR_START(0), v);
    } else {
        UNROLL for (u32 v = 0; v < VECTORS; v++)
            UNROLL for (u32 e = 0; e < 4; e++)
                items[v][e] = VECTOR_START(v) + e < present ? READ(start + VECTOR_START(v) + e) : no_total();
    }

    // Each item becomes its inclusive total within its vector. `ahead` has the total of the warp's earlier vectors.
    Total ahead[VECTORS], of_warp = no_total(), of_tile;
    UNROLL for (u32 v = 0; v < VECTORS; v++) {
        UNROLL for (u32 e = 1; e < 4; e++) items[v][e] = combine(items[v][e - 1], items[v][e]);
        Total of_lanes;
        ahead[v] = combine(of_warp, scan_lanes(items[v][3], &of_lanes));
        of_warp = combine(of_warp, of_lanes);
    }
    const Total earlier_warps = scan_warps(slots, of_warp, &of_tile);
    publish_total(state, stage, tile, of_tile);
    if (TOTALS_ONLY(state, stage)) return;
    const Total earlier = total_before(state, tile_slots, tile, of_tile);

    UNROLL for (u32 v = 0; v < VECTORS; v++) {
        Total totals[5];
        totals[0] = combine(earlier, combine(earlier_warps, ahead[v]));
        UNROLL for (u32 e = 0; e < 4; e++) totals[e + 1] = combine(totals[0], items[v][e]);
        if (uses_vectors) {
            WRITE_VECTOR(start + VECTOR_START(0), v, totals);
        } else {
            UNROLL for (u32 e = 0; e < 4; e++)
                if (VECTOR_START(v) + e < present) WRITE(start + VECTOR_START(v) + e, totals[e], totals[e + 1]);
        }
    }
}

GROUP_KERNEL(SINGLE_PASS ? 2 : 4) scan_tiles(PARAMETERS, u64 len, GLOBAL u64* state, u32 stage) {
    BEGIN_KERNEL
    SHARED ScanSlots slots;
    SHARED TileSlots tile_slots;
    const u32 tile = claim_tile(state, &tile_slots);
    // With a copy of the code for each case, the bounds checks of one cost the other no registers.
    if (HAS_VECTORS && ((u64)tile + 1) * TILE <= len) scan_tile(ARGUMENTS, len, state, stage, &slots, &tile_slots, tile, true);
    else scan_tile(ARGUMENTS, len, state, stage, &slots, &tile_slots, tile, false);
}
#endif
