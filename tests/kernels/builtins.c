#define SHUFFLES(name, T)                                                \
    KERNEL void name(GLOBAL T* values, u32 step) {                       \
        DECLARE_LANES(lanes);                                            \
        GLOBAL T* mine = values + 4 * (local_id(1) * local_size(0) + local_id(0)); \
        const T value = mine[0];                                         \
        mine[0] = shuffle_up(lanes, value, step);                        \
        mine[1] = shuffle_down(lanes, value, step);                      \
        mine[2] = shuffle_from(lanes, value, step);                      \
        mine[3] = shuffle_xor(lanes, value, step);                       \
    }
SHUFFLES(shuffles_i32, i32)
SHUFFLES(shuffles_f32, float)
SHUFFLES(shuffles_f64, double)

// Item i offers i - 3.
#define ATOMICS(name, T)                                                 \
    KERNEL void name(GLOBAL T* out) {                                    \
        const T value = (T)global_id(0) - 3;                             \
        atomic_add(out, value);                                          \
        atomic_sub(out + 1, value);                                      \
        atomic_min(out + 2, value);                                      \
        atomic_max(out + 3, value);                                      \
        atomic_and(out + 4, value | 64);                                 \
        atomic_or(out + 5, value & 48);                                  \
        atomic_xor(out + 6, value);                                      \
        atomic_add(out + 8, atomic_xchg(out + 7, value));                \
        if (atomic_cmpxchg(out + 9, 0, 77) == 0) atomic_add(out + 10, 1); \
        memory_fence();                                                  \
    }
ATOMICS(atomics_u32, u32)
ATOMICS(atomics_i32, i32)
ATOMICS(atomics_u64, u64)
ATOMICS(atomics_i64, i64)

KERNEL void atomics_real(GLOBAL float* narrow, GLOBAL double* wide) {
    SHARED float of_group;
    if (local_id(0) == 0) of_group = 0;
    group_barrier();
    atomic_add(&of_group, 0.5f);
    group_barrier();
    if (local_id(0) == 0) atomic_add(narrow, of_group);
    atomic_add(wide, 0.25);
}

#define MATHS(name, T)                                                                                        \
    KERNEL void name(T x, T y, GLOBAL T* out) {                                                               \
        const T all[] = {sqrt(x), rsqrt(x), cbrt(x), exp(x), exp2(x), expm1(x), log(x), log2(x), log10(x),    \
            log1p(x), sin(x), cos(x), tan(x), asin(x), acos(x), atan(x), sinh(x), cosh(x), tanh(x), asinh(x), \
            acosh(-y), atanh(x), fabs(y), floor(y), ceil(y), trunc(y), round(y), rint(y), pow(x, y),          \
            atan2(x, y), hypot(x, y), fmod(y, x), fmin(x, y), fmax(x, y), min(x, y), max(x, y), copysign(x, y), \
            fma(x, y, x), ldexp(x, 3), clamp(y, -x, x), erf(x) + erfc(x), tgamma(x * 0 + 4), (T)M_PI,         \
            (T)(!!isnan(x * NAN) + 2 * !!isinf(x * INFINITY) + 4 * !!isfinite(x)), (T)sizeof(sqrt(x))};       \
        for (u32 at = 0; at < sizeof(all) / sizeof(T); at++) out[at] = all[at];                               \
    }
MATHS(maths_f32, float)
MATHS(maths_f64, double)

KERNEL void bits(u32 a, u64 b, i32 c, GLOBAL u64* out) {
    const u64 all[] = {popcount(a), popcount(b), clz(a), clz(b), clz(a - a), mul_hi(a, a), mul_hi(b, b), (u64)abs(c),
                       (u64)min(c, 1), (u64)max(c, 1), as_uint(as_float(a)), as_ulong(1.0), LANE_COUNT};
    for (u32 at = 0; at < 13; at++) out[at] = all[at];
}
