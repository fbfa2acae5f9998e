#include <gpu/group.h>

#define FLAT_ID ((local_id(2) * local_size(1) + local_id(1)) * local_size(0) + local_id(0))
#define OWN_INDEX (group_id(0) * local_size(0) * local_size(1) * local_size(2) + FLAT_ID)

// Each item has one value, and ten results.
#define OPERATIONS(name, T)                                                          \
    KERNEL void group_##name(GLOBAL const T* values, GLOBAL T* all, u32 from) {      \
        DECLARE_GROUP(group);                                                        \
        const T value = values[OWN_INDEX];                                           \
        GLOBAL T* out = all + 10 * OWN_INDEX;                                        \
        out[0] = group_inclusive_sum(group, value);                                  \
        out[1] = group_exclusive_sum(group, value);                                  \
        out[2] = group_sum(group, value);                                            \
        out[3] = group_inclusive_min(group, value);                                  \
        out[4] = group_exclusive_min(group, value);                                  \
        out[5] = group_min(group, value);                                            \
        out[6] = group_inclusive_max(group, value);                                  \
        out[7] = group_exclusive_max(group, value);                                  \
        out[8] = group_max(group, value);                                            \
        out[9] = group_broadcast(group, value, from);                                \
    }                                                                                \
    KERNEL void odd_warps_##name(GLOBAL const T* values, GLOBAL T* all, u32 from) {  \
        if (warp_id() % 2 == 0) return;                                              \
        const T value = values[OWN_INDEX];                                           \
        GLOBAL T* out = all + 10 * OWN_INDEX;                                        \
        out[0] = warp_inclusive_sum(value);                                          \
        out[1] = warp_exclusive_sum(value);                                          \
        out[2] = warp_sum(value);                                                    \
        out[3] = warp_inclusive_min(value);                                          \
        out[4] = warp_exclusive_min(value);                                          \
        out[5] = warp_min(value);                                                    \
        out[6] = warp_inclusive_max(value);                                          \
        out[7] = warp_exclusive_max(value);                                          \
        out[8] = warp_max(value);                                                    \
        out[9] = warp_broadcast(value, from);                                        \
    }
OPERATIONS(i32, i32)
OPERATIONS(u64, u64)
OPERATIONS(f32, float)

KERNEL void warp_size(GLOBAL u32* out) { *out = WARP_SIZE; }

KERNEL void votes(GLOBAL const i32* values, GLOBAL u64* all) {
    DECLARE_GROUP(group);
    const i32 value = values[OWN_INDEX];
    GLOBAL u64* out = all + 6 * OWN_INDEX;
    out[0] = warp_ballot(value & 4);
    out[1] = warp_any(value > 90);
    out[2] = warp_all(value > -90);
    out[3] = group_ballot(group, value & 4, 1);
    out[4] = group_any(group, value > 98);
    out[5] = group_all(group, value > -99);
}

// More scans in a row than the host keeps results for, with warp operations between some.
KERNEL void many_scans(GLOBAL u32* out, u32 rounds) {
    DECLARE_GROUP(group);
    u32 value = 1;
    for (u32 pass = 0; pass < rounds; pass++) {
        value = group_inclusive_sum(group, value);
        if (pass % 50 == 49) value += warp_sum(0u);
    }
    out[OWN_INDEX] = value;
}

// A group adds to what the previous one published. Tickets order the groups by when they start.
KERNEL void chain(GLOBAL u32* tickets, GLOBAL u32* flags, GLOBAL u64* sums) {
    const u32 ticket = atomic_add(tickets, 1u);
    u64 sum = ticket;
    if (ticket > 0) {
        for (u32 tries = 0; tries < 2000000000 && load_acquire(flags + ticket - 1) == 0; tries++) {}
        sum += sums[ticket - 1];
    }
    sums[ticket] = sum;
    store_release(flags + ticket, 1u);
}
