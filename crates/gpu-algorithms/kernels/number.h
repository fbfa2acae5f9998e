// Converts between a number's stored bits and the type that its arithmetic is done in, which is float for 16-bit floats.
//
// TYPE is the number's name in Rust, and `Number` is that arithmetic type.
#ifndef NUMBER_H
#define NUMBER_H

#include <gpu/half.h>

#include "base.h"

#define INTEGER_CODEC(T, Unsigned)                         \
    DEVICE T decode_##T(Unsigned bits) { return (T)bits; } \
    DEVICE Unsigned encode_##T(T x) { return (Unsigned)x; }
INTEGER_CODEC(u8, u8) INTEGER_CODEC(u16, u16) INTEGER_CODEC(u32, u32) INTEGER_CODEC(u64, u64)
INTEGER_CODEC(i8, u8) INTEGER_CODEC(i16, u16) INTEGER_CODEC(i32, u32) INTEGER_CODEC(i64, u64)

#define HALF_CODEC(T)                   \
    DEVICE float decode_##T(u16 bits) { \
        const T stored = {bits};        \
        return T##_to_float(stored);    \
    }                                   \
    DEVICE u16 encode_##T(float x) { return float_to_##T(x).bits; }
HALF_CODEC(f16) HALF_CODEC(bf16)

DEVICE float decode_f32(u32 bits) { return as_float(bits); }
DEVICE u32 encode_f32(float x) { return as_uint(x); }
#if HAS_DOUBLE
DEVICE double decode_f64(u64 bits) { return as_double(bits); }
DEVICE u64 encode_f64(double x) { return as_ulong(x); }
#endif

#define decode PASTE(decode_, TYPE)
#define encode PASTE(encode_, TYPE)

#endif
