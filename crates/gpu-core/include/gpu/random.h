// Counter-based random numbers: Philox4x32-10, from Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy
// as 1, 2, 3" (2011). It has no state, so a result depends only on the arguments, on every backend.
#ifndef GPU_RANDOM_H
#define GPU_RANDOM_H

#include <gpu/vector.h>

__GPU_INLINE u32x4 philox4x32(u32x4 counter, u32x2 key) {
    for (u32 pass = 0; pass < 10; pass++) {
        const u64 first = (u64)0xD2511F53u * counter.x, second = (u64)0xCD9E8D57u * counter.z;
        counter = make_u32x4((u32)(second >> 32) ^ counter.y ^ key.x, (u32)second,
                             (u32)(first >> 32) ^ counter.w ^ key.y, (u32)first);
        key = make_u32x2(key.x + 0x9E3779B9u, key.y + 0xBB67AE85u);
    }
    return counter;
}

// Returns the 128 bits at position `index` of one of a seed's independent sequences.
__GPU_INLINE u32x4 random_bits(u64 seed, u64 sequence, u64 index) {
    return philox4x32(make_u32x4((u32)index, (u32)(index >> 32), (u32)sequence, (u32)(sequence >> 32)),
                      make_u32x2((u32)seed, (u32)(seed >> 32)));
}

// These turn random bits into a uniform number that is at least 0 and less than 1.
__GPU_INLINE float uniform_float(u32 bits) { return (float)(bits >> 8) * (1.0f / 16777216.0f); }
#if HAS_DOUBLE
__GPU_INLINE double uniform_double(u32 high, u32 low) { return (double)(((u64)high << 32 | low) >> 11) * (1.0 / 9007199254740992.0); }
#endif

// Turns random bits into two independent standard normal numbers, by the Box-Muller transform.
__GPU_INLINE f32x2 normal_floats(u32 first, u32 second) {
    const float radius = sqrt(-2.0f * log(1.0f - uniform_float(first))), angle = 6.2831853f * uniform_float(second);
    return make_f32x2(radius * cos(angle), radius * sin(angle));
}

#endif
