#include <gpu/half.h>
#include <gpu/random.h>
#include <gpu/vector.h>

KERNEL void widen(GLOBAL const f16* halves, GLOBAL const bf16* brains, GLOBAL f32x2* out) {
    const u64 i = global_id(0);
    out[i] = make_f32x2(f16_to_float(halves[i]), bf16_to_float(brains[i]));
}

KERNEL void narrow(GLOBAL const float* values, GLOBAL f16* halves, GLOBAL bf16* brains) {
    const u64 i = global_id(0);
    halves[i] = float_to_f16(values[i]);
    brains[i] = float_to_bf16(values[i]);
}

KERNEL void scale(f16 factor, GLOBAL const f16x4* in, GLOBAL f32x4* out) {
    const f16x4 four = in[global_id(0)];
    const float by = f16_to_float(factor);
    out[global_id(0)] = make_f32x4(by * f16_to_float(four.x), by * f16_to_float(four.y), by * f16_to_float(four.z),
                                   by * f16_to_float(four.w));
}

KERNEL void philox(GLOBAL u32x4* counters, GLOBAL const u32x2* keys) {
    counters[global_id(0)] = philox4x32(counters[global_id(0)], keys[global_id(0)]);
}

KERNEL void sample(u64 seed, u64 sequence, u64 first, GLOBAL u32x4* bits, GLOBAL f32x4* out) {
    const u32x4 drawn = bits[global_id(0)] = random_bits(seed, sequence, first + global_id(0));
    const f32x2 normal = normal_floats(drawn.x, drawn.y);
    out[global_id(0)] = make_f32x4(normal.x, normal.y, uniform_float(drawn.z), (float)uniform_double(drawn.w, drawn.z));
}
