// Vectors of 2 and 4 numbers. Each is aligned to its size, up to 16 bytes, so that copying one is one wide load.
#ifndef GPU_VECTOR_H
#define GPU_VECTOR_H

#include <gpu/half.h>

#define GPU_VECTORS(name, T, align2, align4)                                                     \
    typedef struct __attribute__((aligned(align2))) gpu_##name##x2 { T x, y; } name##x2;         \
    typedef struct __attribute__((aligned(align4))) gpu_##name##x4 { T x, y, z, w; } name##x4;   \
    __GPU_INLINE name##x2 make_##name##x2(T x, T y) { const name##x2 all = {x, y}; return all; } \
    __GPU_INLINE name##x4 make_##name##x4(T x, T y, T z, T w) { const name##x4 all = {x, y, z, w}; return all; }
GPU_VECTORS(i8, i8, 2, 4)
GPU_VECTORS(u8, u8, 2, 4)
GPU_VECTORS(i16, i16, 4, 8)
GPU_VECTORS(u16, u16, 4, 8)
GPU_VECTORS(f16, f16, 4, 8)
GPU_VECTORS(bf16, bf16, 4, 8)
GPU_VECTORS(i32, i32, 8, 16)
GPU_VECTORS(u32, u32, 8, 16)
GPU_VECTORS(f32, float, 8, 16)
GPU_VECTORS(i64, i64, 16, 16)
GPU_VECTORS(u64, u64, 16, 16)
#if HAS_DOUBLE
GPU_VECTORS(f64, double, 16, 16)
#endif
#undef GPU_VECTORS

#endif
