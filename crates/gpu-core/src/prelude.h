// A backend supplies the ids, LANE_COUNT, Lanes, the as_ casts, and gpu_exchange, which reads 32 bits of a lane. The
// host has its own gpu_flat_id and gpu_lane_below, and its own shuffles of u32 and u64.
#ifndef __GPU_HOST
#define gpu_flat_id() ((local_id(2) * local_size(1) + local_id(1)) * local_size(0) + local_id(0))
#endif
#define lane_id() (gpu_flat_id() % LANE_COUNT)

#ifndef __GPU_HOST
DEVICE u32 gpu_lane_below(u32 distance) { return distance <= lane_id() ? lane_id() - distance : LANE_COUNT; }
OVERLOADED u32 shuffle_from(Lanes lanes, u32 value, u32 lane) {
    const u32 present = local_size(0) * local_size(1) * local_size(2) - (gpu_flat_id() - lane_id());
    return gpu_exchange(lanes, value, lane < LANE_COUNT && lane < present ? lane : lane_id());
}
OVERLOADED u64 shuffle_from(Lanes lanes, u64 value, u32 lane) {
    const u64 high = shuffle_from(lanes, (u32)(value >> 32), lane);
    return high << 32 | shuffle_from(lanes, (u32)value, lane);
}
#endif
OVERLOADED i32 shuffle_from(Lanes lanes, i32 value, u32 lane) { return (i32)shuffle_from(lanes, (u32)value, lane); }
OVERLOADED i64 shuffle_from(Lanes lanes, i64 value, u32 lane) { return (i64)shuffle_from(lanes, (u64)value, lane); }
OVERLOADED float shuffle_from(Lanes lanes, float value, u32 lane) { return as_float(shuffle_from(lanes, as_uint(value), lane)); }
#if HAS_DOUBLE
OVERLOADED double shuffle_from(Lanes lanes, double value, u32 lane) { return as_double(shuffle_from(lanes, as_ulong(value), lane)); }
#endif
#ifdef __cplusplus
// In C++, long is a third type beside i32 and i64. These are templates so that they give way to a source's own.
template <class = void> DEVICE long shuffle_from(Lanes lanes, long value, u32 lane) { return shuffle_from(lanes, (i64)value, lane); }
template <class = void> DEVICE unsigned long shuffle_from(Lanes lanes, unsigned long value, u32 lane) { return shuffle_from(lanes, (u64)value, lane); }
#endif
DEVICE u32 gpu_lane_above(u32 distance) { return distance < LANE_COUNT ? lane_id() + distance : LANE_COUNT; }
#define shuffle_up(lanes, value, distance) shuffle_from(lanes, value, gpu_lane_below(distance))
#define shuffle_down(lanes, value, distance) shuffle_from(lanes, value, gpu_lane_above(distance))
#define shuffle_xor(lanes, value, mask) shuffle_from(lanes, value, lane_id() ^ (u32)(mask))

#ifndef M_PI
#define M_PI 3.14159265358979323846
#endif
#ifndef INFINITY
#define INFINITY as_float(0x7f800000u)
#endif
#ifndef NAN
#define NAN as_float(0x7fc00000u)
#endif

// The atomics that no device has for floats. `qualifiers` starts each definition.
#define __GPU_REAL_ATOMIC(qualifiers, space, T, Bits, to_bits, name, result)                      \
    qualifiers T name(volatile space T* at, T value) {                                            \
        Bits seen = 0, expected;                                                                  \
        do {                                                                                      \
            const T old = as_##T(expected = seen);                                                \
            seen = atomic_cmpxchg((space Bits*)at, expected, to_bits(result));                    \
        } while (seen != expected);                                                               \
        return as_##T(seen);                                                                      \
    }
#define __GPU_REAL_ATOMICS(qualifiers, space, T, Bits, to_bits)                                   \
    __GPU_REAL_ATOMIC(qualifiers, space, T, Bits, to_bits, atomic_min, value < old || old != old ? value : old) \
    __GPU_REAL_ATOMIC(qualifiers, space, T, Bits, to_bits, atomic_max, old < value || old != old ? value : old) \
    qualifiers T atomic_sub(volatile space T* at, T value) { return atomic_add((space T*)at, -value); } \
    qualifiers T atomic_xchg(volatile space T* at, T value) { return as_##T(atomic_xchg((space Bits*)at, to_bits(value))); }
#ifdef __cplusplus
__GPU_REAL_ATOMICS(template <class = void> DEVICE, , float, u32, as_uint)
#if !defined(__CUDACC_RTC__) || __CUDA_ARCH__ >= 600
__GPU_REAL_ATOMICS(template <class = void> DEVICE, , double, u64, as_ulong)
#endif
#elif defined(__GPU_USES_REAL_ATOMICS)
__GPU_REAL_ATOMICS(OVERLOADED, GLOBAL, float, u32, as_uint) __GPU_REAL_ATOMICS(OVERLOADED, SHARED_PTR, float, u32, as_uint)
#if HAS_DOUBLE && __GPU_HAS_64_BIT_ATOMICS
__GPU_REAL_ATOMICS(OVERLOADED, GLOBAL, double, u64, as_ulong) __GPU_REAL_ATOMICS(OVERLOADED, SHARED_PTR, double, u64, as_ulong)
#endif
#endif

// C++ has no `restrict`, and rejects the second `inline` of `DEVICE inline`. A backend defines this macro only after a
// source has failed without it, because a source may use `restrict` as a name, or need DEVICE to mean inline.
#ifdef __GPU_C99_KEYWORDS
#define restrict __restrict__
#undef DEVICE
#define DEVICE __GPU_FUNCTION __attribute__((unused))
#endif
