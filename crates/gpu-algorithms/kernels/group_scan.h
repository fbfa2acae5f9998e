// Scans a value of any type over a warp or a group, with an operator that need not be commutative.
//
// The includer defines the type `Total`, `no_total()` and `combine(earlier, later)`. Every item of the group must reach
// each call.
#ifndef GROUP_SCAN_H
#define GROUP_SCAN_H

#include <gpu/group.h>

#include "base.h"

#define LANE (local_id(0) % WARP_SIZE)
#define WARP (local_id(0) / WARP_SIZE)
#define WARPS (GROUP_SIZE / WARP_SIZE)

#define TOTAL_WORDS ((sizeof(Total) + 3) / 4)
typedef union { u32 words[TOTAL_WORDS]; Total total; } TotalWords;

DEVICE TotalWords words_of(Total total) {
    TotalWords both = {{0}};
    both.total = total;
    return both;
}

// Returns the value of the lane `from`.
DEVICE Total total_of_lane(Total total, u32 from) {
#if WARP_SIZE > 1
    DECLARE_LANES(lanes);
    TotalWords both = words_of(total);
    UNROLL for (u32 w = 0; w < TOTAL_WORDS; w++) both.words[w] = shuffle_from(lanes, both.words[w], from % WARP_SIZE);
    total = both.total;
#endif
    return total;
}

// Returns the total of the earlier lanes, and sets `*of_warp` to that of all the lanes.
DEVICE Total scan_lanes(Total total, Total* of_warp) {
    UNROLL for (u32 distance = 1; distance < WARP_SIZE; distance *= 2) {
        const Total below = total_of_lane(total, LANE - distance);
        if (LANE >= distance) total = combine(below, total);
    }
    *of_warp = total_of_lane(total, WARP_SIZE - 1);
    const Total before = total_of_lane(total, LANE - 1);
    return LANE == 0 ? no_total() : before;
}

// Where a warp is one item, there are too many for each item to add up. They are then scanned in segments first.
#define SEGMENTS (WARPS > 16 ? 16 : WARPS)
#define SEGMENT_LEN (WARPS / SEGMENTS)
typedef struct { Total of_segment[SEGMENTS], of_warp[SEGMENT_LEN > 1 ? WARPS : 1]; } ScanSlots;

// Returns the total of the earlier warps, and sets `*of_group` to that of all the warps. A barrier must come between
// two calls that use the same slots.
DEVICE Total scan_warps(SHARED_PTR ScanSlots* slots, Total of_warp, Total* of_group) {
#if WARPS > 16
    slots->of_warp[WARP] = of_warp;
    group_barrier();
    if (local_id(0) < SEGMENTS) {
        Total running = no_total();
        for (u32 warp = local_id(0) * SEGMENT_LEN; warp < (local_id(0) + 1) * SEGMENT_LEN; warp++) {
            const Total next = slots->of_warp[warp];
            slots->of_warp[warp] = running;
            running = combine(running, next);
        }
        slots->of_segment[local_id(0)] = running;
    }
#else
    if (LANE == 0) slots->of_segment[WARP] = of_warp;
#endif
    group_barrier();
    Total before = no_total(), running = no_total();
    UNROLL for (u32 segment = 0; segment < SEGMENTS; segment++) {
        if (segment == WARP / SEGMENT_LEN) before = running;
        running = combine(running, slots->of_segment[segment]);
    }
    *of_group = running;
#if WARPS > 16
    before = combine(before, slots->of_warp[WARP]);
#endif
    return before;
}

// Returns the total of the earlier items, and sets `*of_group` to that of all the items.
DEVICE Total scan_items(SHARED_PTR ScanSlots* slots, Total total, Total* of_group) {
    Total of_warp;
    const Total in_warp = scan_lanes(total, &of_warp);
    return combine(scan_warps(slots, of_warp, of_group), in_warp);
}

#endif
