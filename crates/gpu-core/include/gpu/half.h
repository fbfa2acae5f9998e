// 16-bit floats, for storage. Convert them to float for arithmetic. Narrowing rounds to the nearest, ties to even.
#ifndef GPU_HALF_H
#define GPU_HALF_H

typedef struct gpu_f16 { u16 bits; } f16;
typedef struct gpu_bf16 { u16 bits; } bf16;

#if GPU_TAKES_PTX
__GPU_INLINE float f16_to_float(f16 value) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
    return wide;
}
__GPU_INLINE f16 float_to_f16(float value) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    const f16 narrow = {bits};
    return narrow;
}
#elif defined(__OPENCL_VERSION__)
__GPU_INLINE float f16_to_float(f16 value) { return vload_half(0, (const __private half*)&value.bits); }
__GPU_INLINE f16 float_to_f16(float value) {
    f16 narrow;
    vstore_half_rte(value, 0, (__private half*)&narrow.bits);
    return narrow;
}
#elif defined(__FLT16_MAX__) && (defined(__AMDGCN__) || defined(__F16C__) || defined(__aarch64__)) && !defined(GPU_SOFT_F16)
#ifdef __aarch64__
typedef __fp16 gpu_native_f16;
#else
typedef _Float16 gpu_native_f16;
#endif
__GPU_INLINE float f16_to_float(f16 value) { return gpu_bits<gpu_native_f16>(value.bits); }
__GPU_INLINE f16 float_to_f16(float value) { return {gpu_bits<u16>((gpu_native_f16)value)}; }
#elif defined(__F16C__) && !defined(GPU_SOFT_F16)
// The compiler has the instructions, but no 16-bit type.
typedef short gpu_eight_shorts __attribute__((vector_size(16)));
typedef float gpu_four_floats __attribute__((vector_size(16)));
__GPU_INLINE float f16_to_float(f16 value) { return __builtin_ia32_vcvtph2ps(gpu_eight_shorts{(short)value.bits})[0]; }
__GPU_INLINE f16 float_to_f16(float value) { return {(u16)__builtin_ia32_vcvtps2ph(gpu_four_floats{value}, 0)[0]}; }
#else
__GPU_INLINE float f16_to_float(f16 value) {
    const u32 sign = (u32)(value.bits & 0x8000) << 16, rest = (u32)(value.bits & 0x7fff) << 13;
    // Multiplying by 2^112 corrects the exponent's bias, and normalises a subnormal number.
    return as_float(sign | (rest >= 0x0f800000u ? rest | 0x7f800000u : as_uint(as_float(rest) * 0x1p112f)));
}
__GPU_INLINE f16 float_to_f16(float value) {
    const u32 sign = as_uint(value) >> 16 & 0x8000, rest = as_uint(value) & 0x7fffffff;
    if (rest >= 0x47800000u) return {(u16)(sign | (rest > 0x7f800000u ? 0x7e00 : 0x7c00))};
    // A float near 0.5 has the spacing of a subnormal f16, so the addition does the rounding.
    if (rest < 0x38800000u) return {(u16)(sign | (as_uint(as_float(rest) + 0.5f) - 0x3f000000u))};
    return {(u16)(sign | (rest - 0x38000000u + 0xfff + (rest >> 13 & 1)) >> 13)};
}
#endif

__GPU_INLINE float bf16_to_float(bf16 value) { return as_float((u32)value.bits << 16); }
__GPU_INLINE bf16 float_to_bf16(float value) {
    u16 bits;
#if GPU_TAKES_PTX && __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
#else
    // Rounding could turn a NaN into an infinity.
    const u32 wide = as_uint(value);
    bits = (u16)(((wide & 0x7fffffff) > 0x7f800000u ? wide | 0x400000 : wide + 0x7fff + (wide >> 16 & 1)) >> 16);
#endif
    const bf16 narrow = {bits};
    return narrow;
}

#endif
