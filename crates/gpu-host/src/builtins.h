// The built-in functions for the types that the CPU has. overloads.h adds the other types.
DEVICE void memory_fence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }

#define GPU_UPDATE(T, name, result)                                                                  \
    DEVICE T name(T* at, T value) {                                                                  \
        T old, next;                                                                                 \
        __atomic_load(at, &old, __ATOMIC_RELAXED);                                                   \
        do next = result;                                                                            \
        while (!__atomic_compare_exchange(at, &old, &next, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED)); \
        return old;                                                                                  \
    }
#define GPU_FETCH(T, op) DEVICE T atomic##op(T* at, T value) { return __atomic_fetch##op(at, value, __ATOMIC_RELAXED); }
#define GPU_ATOMICS(T)                                                                               \
    GPU_FETCH(T, _add) GPU_FETCH(T, _sub) GPU_FETCH(T, _and) GPU_FETCH(T, _or) GPU_FETCH(T, _xor)    \
    GPU_UPDATE(T, atomic_min, value < old ? value : old)                                             \
    GPU_UPDATE(T, atomic_max, value > old ? value : old)                                             \
    DEVICE T atomic_xchg(T* at, T value) { return __atomic_exchange_n(at, value, __ATOMIC_RELAXED); } \
    DEVICE T atomic_cmpxchg(T* at, T expected, T value) {                                            \
        __atomic_compare_exchange_n(at, &expected, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED); \
        return expected;                                                                             \
    }
GPU_ATOMICS(u32) GPU_ATOMICS(i32) GPU_ATOMICS(u64) GPU_ATOMICS(i64)
GPU_UPDATE(float, atomic_add, old + value)
GPU_UPDATE(double, atomic_add, old + value)

DEVICE u32 popcount(u32 value) { return __builtin_popcount(value); }
DEVICE u64 popcount(u64 value) { return __builtin_popcountll(value); }
DEVICE u32 clz(u32 value) { return value ? __builtin_clz(value) : 32; }
DEVICE u64 clz(u64 value) { return value ? __builtin_clzll(value) : 64; }
DEVICE u32 mul_hi(u32 a, u32 b) { return (u64)a * b >> 32; }
DEVICE u64 mul_hi(u64 a, u64 b) { return (unsigned __int128)a * b >> 64; }

// Spelt as <math.h> does, which then accepts them.
#define INFINITY (__builtin_inff ())
#define NAN (__builtin_nanf (""))

// Names the C library's function for floats or for doubles. Including <math.h> would take ten times as long as compiling
// a kernel does.
#define __GPU_LIBM(name) __builtin_##name
#define __GPU_DECLARE_1(name) extern "C" double name(double) noexcept;
#define __GPU_DECLARE_2(name) extern "C" double name(double, double) noexcept;
extern "C" double fma(double, double, double) noexcept;
extern "C" double ldexp(double, int) noexcept;
