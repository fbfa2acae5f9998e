// Reduces each row. A long row is cut into parts, whose results `reduce_partials` then reduces.
//
// The order of the operations depends on the shape and the grid, and never on timing or on an address.
#include <gpu/vector.h>

#include "base.h"
#include "operator.h"

#if SERIAL
// The compiler may not reorder a float sum, so these independent chains are what lets it use vector instructions.
// Integers get a plain loop, which Clang vectorises far better.
#define CHAINS 32

// Once this is inlined into the host's loop over groups, GCC cannot tell that `row` does not point into `chains`, and
// keeps them in memory.
#ifndef __OPENCL_VERSION__
__attribute__((noinline))
#endif
DEVICE Value reduce_in_chains(GLOBAL const Bits* row, u64 start, u64 end) {
    Value chains[CHAINS], total = identity();
    for (u32 c = 0; c < CHAINS; c++) chains[c] = identity();
    for (; start < end; start += CHAINS)
        for (u32 c = 0; c < CHAINS; c++) chains[c] = apply(chains[c], lift(row[start + c], start + c));
    for (u32 c = 0; c < CHAINS; c++) total = apply(total, chains[c]);
    return total;
}

DEVICE Value reduce_share(GLOBAL const Bits* row, u64 start, u64 end, u32 member, u32 team_size) {
    Value total = identity();
    if (IS_FLOAT && end - start >= 2 * CHAINS) {
        const u64 rest = end - (end - start) % CHAINS;
        total = reduce_in_chains(row, start, rest);
        start = rest;
    }
    for (; start < end; start++) total = apply(total, lift(row[start], start));
    return total;
}

#define DECLARE_SLOTS(name)
#define reduce_team(slots, value, member, team_size) (value)

#else
DEVICE Value reduce_four(const Bits* four, u64 at) {
    return apply(apply(lift(four[0], at), lift(four[1], at + 1)), apply(lift(four[2], at + 2), lift(four[3], at + 3)));
}

// Reduces one item's share of the elements from `start` to `end`. The team's items take four each, in turn.
DEVICE Value reduce_share(GLOBAL const Bits* row, u64 start, u64 end, u32 member, u32 team_size) {
    const u32 stride = 4 * team_size;
    Value total = identity();
    u64 at = start + 4 * member;
    if (FITS_VECTORS(Bits, row + start)) {
        for (; at + (VECTORS - 1) * stride + 4 <= end; at += VECTORS * stride) {
            Bits loaded[VECTORS][4];
            UNROLL for (u32 v = 0; v < VECTORS; v++) LOAD_VECTOR(Bits, loaded[v], row + at + v * stride)
            UNROLL for (u32 v = 0; v < VECTORS; v++) total = apply(total, reduce_four(loaded[v], at + v * stride));
        }
    }
    for (; at + 4 <= end; at += stride) {
        const Bits loaded[4] = {row[at], row[at + 1], row[at + 2], row[at + 3]};
        total = apply(total, reduce_four(loaded, at));
    }
    for (; at < end; at++) total = apply(total, lift(row[at], at));
    return total;
}

#define DECLARE_SLOTS(name) SHARED Value name[GROUP_SIZE]

// Gives the team's result to its first member. Every item of the group must call it.
DEVICE Value reduce_team(SHARED_PTR Value* slots, Value value, u32 member, u32 team_size) {
    for (u32 distance = team_size / 2; distance > 0; distance /= 2) {
        if (member >= distance && member < 2 * distance) slots[local_id(0)] = value;
        group_barrier();
        if (member < distance) value = apply(value, slots[local_id(0) + distance]);
    }
    group_barrier();
    return value;
}
#endif

// A team of 2^team_bits items reduces each part of `part_len` elements. Each group takes `rounds` parts for each team.
GROUP_KERNEL(4) reduce_parts(GLOBAL Result* out, GLOBAL u64* partials, GLOBAL const Bits* x, u64 rows, u64 row_len,
                             u64 part_len, u32 parts, u32 team_bits, u32 rounds) {
    BEGIN_KERNEL
    DECLARE_SLOTS(slots);
    const u32 team_size = 1u << team_bits, teams = GROUP_SIZE >> team_bits, member = local_id(0) & (team_size - 1);
    for (u32 turn = 0; turn < rounds; turn++) {
        const u64 part = ((u64)group_id(0) * rounds + turn) * teams + (local_id(0) >> team_bits);
        // Rows are cut only if they are few, so 32 bits are enough for the division.
        const u64 row = parts == 1 ? part : (u32)part / parts;
        const u64 start = (part - row * parts) * part_len, end = min(start + part_len, row_len);
        Value total = identity();
        if (row < rows) total = reduce_share(x + row * row_len, start, end, member, team_size);
        total = reduce_team(slots, total, member, team_size);
        if (member == 0 && row < rows) {
            if (parts == 1) out[row] = lower(total);
            else ((GLOBAL Value*)partials)[part] = total;
        }
    }
}

// Each group reduces the parts of one row.
GROUP_KERNEL(4) reduce_partials(GLOBAL Result* out, GLOBAL const u64* partials, u32 parts) {
    BEGIN_KERNEL
    DECLARE_SLOTS(slots);
    GLOBAL const Value* of_row = (GLOBAL const Value*)partials + (u64)group_id(0) * parts;
    Value total = identity();
    FOR_EACH(Value, partial, of_row, parts, total = apply(total, partial))
    total = reduce_team(slots, total, local_id(0), GROUP_SIZE);
    if (local_id(0) == 0) out[group_id(0)] = lower(total);
}
