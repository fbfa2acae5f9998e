// Kernels that each have one bug, for checked mode to find. A comment marks each line that a test expects in a report.
// Unless a test says otherwise, there are two groups of 64 items, each buffer has 128 elements, and `n` is zero.
#include <assert.h>
#include <string.h>
#include <gpu/group.h>
#include <gpu/vector.h>

#define BUG(name) KERNEL void name(GLOBAL u32* out, GLOBAL const u32* in, i64 n)
#define ITEM local_id(0)

BUG(reads) { out[global_id(0)] = in[global_id(0) + n]; }  // reads
BUG(writes) { out[global_id(0) + n] = 1; }  // writes
BUG(adds_atomically) { atomic_add(out + global_id(0) + n, 1); }  // adds_atomically
BUG(copies) { memcpy(out + 100, in, n); }  // copies
BUG(returns_a_struct) { ((GLOBAL u32x4*)out)[ITEM] = make_u32x4(1, 2, 3, 4); }  // returns_a_struct
BUG(follows_a_wild_pointer) { out[0] = *(GLOBAL u32*)n; }  // follows_a_wild_pointer
BUG(updates_const) { ((GLOBAL u32*)in)[global_id(0)] += 1; }  // updates_const
BUG(misaligns) { ((GLOBAL u64*)out)[0] = *(GLOBAL const u64*)(in + 1); }  // misaligns

DEVICE void store(SHARED_PTR u32* array, i64 index) { array[index] = 1; }  // store
BUG(overruns_shared) {
    SHARED u32 first[64], second[64];
    second[ITEM] = 0;
    store(first, ITEM + n);  // overruns_shared
    group_barrier();
    out[global_id(0)] = first[ITEM] + second[ITEM];
}
BUG(indexes_shared) {
    SHARED u32 tile[8][8];
    tile[ITEM / 8][ITEM % 8 + 1] = 1;  // indexes_shared
}
BUG(indexes_private) {
    u32 own[4] = {0};
    own[ITEM] = 1;  // indexes_private
    out[0] = own[n];
}
KERNEL void overruns_a_shared_array(SHARED_ARRAY(u32) left, SHARED_ARRAY(u32) right, i64 n) {
    right[ITEM] = 0;
    left[ITEM + n] = 1;  // overruns_a_shared_array
}

BUG(divides) { out[global_id(0)] = 100 / (global_id(0) - 70); }  // divides
BUG(takes_a_remainder) { out[global_id(0)] = 100 % (i32)n; }  // takes_a_remainder
BUG(shifts) { out[global_id(0)] = 1u << (ITEM + n); }  // shifts
BUG(asserts) { assert(global_id(0) != 70); }  // asserts

BUG(returns_early) {
    if (ITEM == n) return;
    group_barrier();  // returns_early
}
DEVICE void wait_here() { group_barrier(); }  // wait_here
BUG(waits_in_two_branches) {
    if (ITEM < 32) wait_here();  // first_branch
    else wait_here();  // second_branch
}
BUG(loops_unevenly) {
    for (u32 i = 0; i <= ITEM / 63; i++) group_barrier();  // loops_unevenly
}

BUG(reads_after_a_write) {
    SHARED u32 values[64];
    values[ITEM] = ITEM;  // earlier_write
    out[global_id(0)] = values[ITEM / 2];  // reads_after_a_write
}
BUG(writes_after_a_read) {
    SHARED u32 values[64];
    values[ITEM] = 1;
    group_barrier();
    const u32 next = values[(ITEM + 1) % 64];  // earlier_read
    values[ITEM] = next;  // writes_after_a_read
}
BUG(writes_twice) {
    SHARED u32 winner;
    winner = ITEM;  // writes_twice
    group_barrier();
    out[global_id(0)] = winner;
}
BUG(clears_with_no_barrier) {
    SHARED u32 total;
    if (ITEM == 0) total = 0;  // clears
    atomic_add(&total, 1);  // clears_with_no_barrier
}
BUG(takes_a_shuffle_for_a_barrier) {
    DECLARE_LANES(lanes);
    SHARED u32 values[64];
    values[ITEM] = ITEM;
    const u32 other = shuffle_xor(lanes, ITEM, 1);
    out[global_id(0)] = values[other];  // takes_a_shuffle_for_a_barrier
}

BUG(reads_unwritten) {
    SHARED u32 values[64];
    // The first group leaves a value there, which the second must not rely on.
    if (ITEM < 63 || group_id(0) == 0) values[ITEM] = 1;
    group_barrier();
    out[global_id(0)] = values[ITEM];  // reads_unwritten
}
BUG(counts_from_nothing) {
    SHARED u32 counts[64];
    atomic_add(counts + ITEM, 1);  // counts_from_nothing
}

// The earlier group waits for ever for the later one, which fails.
BUG(fails_while_awaited) {
    if (ITEM > 0) return;
    if (group_id(0) == 1) out[128] = 1;  // fails_while_awaited
    while (load_acquire(in) == 0) {}
}

// This kernel has no bug, but does what a careless checker would report.
typedef struct { u8 tag; u64 value; } Padded;
typedef struct { GLOBAL const u32* values; } Holder;
CONSTANT u32 TABLE[2] = {3, 4};
VARIABLE u32 launches;
DEVICE void bump(u32* own) { *own += 1; }
KERNEL void correct(GLOBAL u32* out, GLOBAL const u32* same_as_out, Holder holder, i32 lowest, i32 minus_one) {
    DECLARE_GROUP(group);
    SHARED u32 flag, total;
    SHARED Padded padded[64];
    u32 own = lowest / minus_one == 0;
    flag = 1;
    own += flag;
    if (ITEM == 0) total = 0;
    padded[ITEM].tag = 1;
    padded[ITEM].value = ITEM;
    group_barrier();
    const Padded copy = padded[63 - ITEM];
    atomic_add(&total, copy.tag);
    group_barrier();
    // A comparison that fails writes nothing.
    own += atomic_cmpxchg(&flag, 0u, 2u) - flag;
    bump(&own);
    if (global_id(0) == 0) launches += 1;
    own += same_as_out[global_id(0)] + holder.values[ITEM] + TABLE[ITEM % 2] + total;
    out[global_id(0)] = own + group_sum(group, (u32)copy.value);
}
