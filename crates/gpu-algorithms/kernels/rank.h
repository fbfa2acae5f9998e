// Finds where each key of a tile goes when the tile is sorted by one digit.
//
// A team is a warp, or 32 items where a warp is one item. It has a contiguous share of the tile, and its members take one
// key each, in turn, KEYS times. Item d of the group looks after digit d. The calls come in the order of this file.
#ifndef RANK_H
#define RANK_H

#include "digits.h"

typedef Offset Total;
DEVICE Total no_total(void) { return 0; }
DEVICE Total combine(Total earlier, Total later) { return earlier + later; }

#include "group_scan.h"

#define TEAM_SIZE (WARP_SIZE > 1 ? WARP_SIZE : 32)
#define TEAMS (GROUP_SIZE / TEAM_SIZE)
#define TEAM (local_id(0) / TEAM_SIZE)
#define MEMBER (local_id(0) % TEAM_SIZE)
#define KEY_POSITION(k) ((TEAM * KEYS + (k)) * TEAM_SIZE + MEMBER)

// It has a bit for each member of a team.
#if TEAM_SIZE > 32
typedef u64 Members;
#else
typedef u32 Members;
#endif

typedef struct {
    // First each team's count of each digit, and then the position for its next key of that digit.
    u32 counters[TEAMS][RADIX];
#if WARP_SIZE == 1
    Members holders[TEAMS][RADIX];
#endif
    ScanSlots slots;
} Ranking;

// Much of a sort's time goes on the instructions for each key. From portable C, NVIDIA's compiler makes twice as many.
#if USES_PTX
DEVICE void wait_for_warp(void) { asm volatile("bar.warp.sync -1;" ::: "memory"); }

// Returns the lanes whose digits agree with this one in the bit `mask`.
DEVICE u32 lanes_agreeing(u32 digit, u32 mask) {
    u32 lanes;
    asm volatile("{ .reg .pred is_set; and.b32 %0, %1, %2; setp.ne.u32 is_set, %0, 0;"
                 "vote.sync.ballot.b32 %0, is_set, -1; @!is_set not.b32 %0, %0; }"
                 : "=r"(lanes) : "r"(digit), "r"(mask));
    return lanes;
}

// Returns the lanes that have this digit too. The `match` instruction is slow unless most digits are equal.
DEVICE u32 lanes_with_same(u32 digit) {
    u32 lanes = ~0u;
    UNROLL for (u32 bit = 0; bit < 8; bit += 2) {
        const u32 first = lanes_agreeing(digit, 1u << bit), second = lanes_agreeing(digit, 2u << bit);
        // This is an `and` of three.
        asm("lop3.b32 %0, %0, %1, %2, 0x80;" : "+r"(lanes) : "r"(first), "r"(second));
    }
    return lanes;
}
#endif

// Returns a digit of a key that `load_keys` has loaded.
DEVICE u32 byte_of(Bits ordered, u32 pass) {
#if USES_PTX
    // Being volatile, it is repeated at each use, and so takes no register in between.
    u32 byte;
    const u32 word = (u32)((u64)ordered >> (PASSES > 4 ? 32 * (pass / 4) : 0));
    asm volatile("prmt.b32 %0, %1, 0, %2;" : "=r"(byte) : "r"(word), "r"(0x4440 + pass % 4));
    return byte;
#else
    return (u32)(ordered >> 8 * pass) & (RADIX - 1);
#endif
}

// Puts a small number into the empty field of `bits` bits, with that index, in `*packed`.
DEVICE void pack(u32* packed, u32 number, u32 bits, u32 index) {
#if USES_PTX
    // The compiler would otherwise put this off, and keep each number in a register of its own.
    asm volatile("bfi.b32 %0, %1, %0, %2, %3;" : "+r"(*packed) : "r"(number), "r"(bits * index), "r"(bits));
#else
    *packed |= number << bits * index;
#endif
}

// A barrier must follow.
DEVICE void clear_counters(SHARED_PTR Ranking* ranking) {
    UNROLL for (u32 team = 0; team < TEAMS; team++) {
        ranking->counters[team][local_id(0)] = 0;
#if WARP_SIZE == 1
        ranking->holders[team][local_id(0)] = 0;
#endif
    }
}

DEVICE void count_digit(SHARED_PTR Ranking* ranking, u32 digit) { atomic_add(&ranking->counters[TEAM][digit], 1u); }

// Returns how many keys of the tile have this item's digit.
DEVICE u32 tile_count(SHARED_PTR Ranking* ranking) {
    group_barrier();
    u32 count = 0;
    UNROLL for (u32 team = 0; team < TEAMS; team++) count += ranking->counters[team][local_id(0)];
    return count;
}

// Turns the counts into positions, and returns that of the first key with this item's digit.
DEVICE u32 scan_counters(SHARED_PTR Ranking* ranking, u32 count) {
    Total of_tile;
    const u32 first = (u32)scan_items(&ranking->slots, count, &of_tile);
    u32 next = first;
    UNROLL for (u32 team = 0; team < TEAMS; team++) {
        const u32 of_team = ranking->counters[team][local_id(0)];
        ranking->counters[team][local_id(0)] = next;
        next += of_team;
    }
    group_barrier();
    return first;
}

// Returns the position of this item's next key. Every item of the group must call it.
DEVICE u32 place_key(SHARED_PTR Ranking* ranking, u32 digit) {
    SHARED_PTR u32* counter = &ranking->counters[TEAM][digit];
    const Members own = (Members)1 << MEMBER;
#if USES_PTX
    const Members holders = lanes_with_same(digit);
    const u32 position = *counter + popcount(holders & (own - 1));
    wait_for_warp();
    if ((holders & ~(own | (own - 1))) == 0) *counter = position + 1;
    wait_for_warp();
    return position;
#elif WARP_SIZE > 1
    DECLARE_LANES(lanes);
    Members differing = 0;
    UNROLL for (u32 bit = 0; bit < 8; bit++) {
        const bool is_set = digit >> bit & 1;
        const Members with_bit = (Members)warp_ballot(is_set);
        differing |= is_set ? ~with_bit : with_bit;
    }
    const Members holders = ~differing;
    const u32 ahead = (u32)popcount(holders & (own - 1)), leader = (TEAM_SIZE - 1 - (u32)clz(holders)) % TEAM_SIZE;
    u32 first = 0;
    if (MEMBER == leader) first = atomic_add(counter, ahead + 1);
    return shuffle_from(lanes, first, leader) + ahead;
#else
    atomic_or(&ranking->holders[TEAM][digit], own);
    group_barrier();
    const Members holders = ranking->holders[TEAM][digit];
    const u32 position = *counter + popcount(holders & (own - 1));
    group_barrier();
    if (holders >> MEMBER == 1) {
        *counter = position + 1;
        ranking->holders[TEAM][digit] = 0;
    }
    group_barrier();
    return position;
#endif
}

// Loads this item's keys, as `to_ordered` maps them. Those past the end get the last place in the order, so they stay at the end.
DEVICE void load_keys(Bits* held, GLOBAL const Bits* keys, u32 present, Bits flip) {
    if (present == TILE) {
        UNROLL for (u32 k = 0; k < KEYS; k++) held[k] = (keys + KEY_POSITION(0))[k * TEAM_SIZE];
    } else {
        const Bits last = from_ordered((Bits)~(Bits)0, flip);
        UNROLL for (u32 k = 0; k < KEYS; k++) held[k] = KEY_POSITION(k) < present ? keys[KEY_POSITION(k)] : last;
    }
    UNROLL for (u32 k = 0; k < KEYS; k++) held[k] = to_ordered(held[k], flip);
}

#endif
