// Gives each tile of an array the total of all the tiles before it. One group works on each tile.
//
// The includer defines what group_scan.h needs. A kernel calls `claim_tile`, adds up its tile, calls `publish_total`,
// and returns if TOTALS_ONLY. It then calls `total_before`. `state` is null if there is only one tile.
#ifndef TILES_H
#define TILES_H

#include "base.h"
#if !SERIAL
#include "group_scan.h"
#endif

#if SINGLE_PASS
// Each tile publishes its own total, and later its inclusive total. The tile GROUP_SIZE places back has usually finished,
// so a tile combines that one's inclusive total with the own totals of those between, and each item fetches one. That
// takes one round trip to memory. Unlike in a decoupled look-back, the order of the operations never depends on timing.
//
// `state` starts as zeros. It holds the ticket counter, the own totals and then the inclusive totals. Each 32 bits of a
// total share a 64-bit word with a flag that says that they are there, so no fence is needed.
#include "ticket.h"

#define TOTALS_ONLY(state, stage) false
#define PUBLISHED ((u64)1 << 32)
// The counter has a cache line to itself.
#define COUNTER_WORDS 16

typedef struct { ScanSlots slots; u32 ticket; } TileSlots;

DEVICE GLOBAL volatile u64* entry_of(GLOBAL u64* state, u32 tile, bool inclusive) {
    return state + COUNTER_WORDS + ((u64)tile + (inclusive ? group_count(0) : 0)) * TOTAL_WORDS;
}

DEVICE void write_entry(GLOBAL volatile u64* entry, Total total) {
    const TotalWords both = words_of(total);
    UNROLL for (u32 w = 0; w < TOTAL_WORDS; w++) entry[w] = PUBLISHED | both.words[w];
}

DEVICE Total wait_for_entry(GLOBAL volatile u64* entry) {
    TotalWords both;
    u64 flags;
    do {
        flags = PUBLISHED;
        UNROLL for (u32 w = 0; w < TOTAL_WORDS; w++) {
            const u64 word = entry[w];
            both.words[w] = (u32)word;
            flags &= word;
        }
    } while (!flags);
    return both.total;
}

DEVICE u32 claim_tile(GLOBAL u64* state, SHARED_PTR TileSlots* shared) {
    return state ? take_ticket((GLOBAL u32*)state, &shared->ticket) : 0;
}

DEVICE void publish_total(GLOBAL u64* state, u32 stage, u32 tile, Total total) {
    if (state && local_id(0) == 0) write_entry(entry_of(state, tile, false), total);
}

DEVICE Total total_before(GLOBAL u64* state, SHARED_PTR TileSlots* shared, u32 tile, Total own) {
    if (!state) return no_total();
    const u32 distance = GROUP_SIZE - local_id(0);
    Total fetched = no_total(), before;
    if (distance <= tile) fetched = wait_for_entry(entry_of(state, tile - distance, distance == GROUP_SIZE));
    scan_items(&shared->slots, fetched, &before);
    if (local_id(0) == 0) write_entry(entry_of(state, tile, true), combine(before, own));
    return before;
}

#else
// No group waits for another. The kernel runs twice: stage 0 stores the totals, `scan_totals` scans them, and stage 1
// does the work.
#define TOTALS_ONLY(state, stage) ((stage) == 0)

typedef u32 TileSlots;
#define claim_tile(state, shared) group_id(0)
#define total_before(state, shared, tile, own) ((state) ? ((GLOBAL const Total*)(state))[tile] : no_total())

DEVICE void publish_total(GLOBAL u64* state, u32 stage, u32 tile, Total total) {
    if (stage == 0 && local_id(0) == 0) ((GLOBAL Total*)state)[tile] = total;
}

// One group replaces each total by that of the tiles before it.
GROUP_KERNEL(1) scan_totals(GLOBAL u64* state, u32 tiles) {
    BEGIN_KERNEL
    GLOBAL Total* totals = (GLOBAL Total*)state;
    const u32 share = (tiles + GROUP_SIZE - 1) / GROUP_SIZE, start = local_id(0) * share, end = min(start + share, tiles);
    Total running = no_total();
#if !SERIAL
    SHARED ScanSlots slots;
    Total of_group;
    for (u32 tile = start; tile < end; tile++) running = combine(running, totals[tile]);
    running = scan_items(&slots, running, &of_group);
#endif
    for (u32 tile = start; tile < end; tile++) {
        const Total next = totals[tile];
        totals[tile] = running;
        running = combine(running, next);
    }
}
#endif

#if !SERIAL
// A warp has a contiguous share of its tile. Its lanes take four elements each, in turn, VECTORS times.
#define VECTOR_START(v) ((WARP * VECTORS + (v)) * 4 * WARP_SIZE + 4 * LANE)
// Returns the address of an item's vector from that of its first. Written so, the addresses all share one register.
#define VECTOR_AT(first, v) ((first) + (v) * 4 * WARP_SIZE)
#endif

#endif
