// Fills an array with random numbers. Draw d is `random_bits(seed, 0, d)`, and gives PER_DRAW consecutive elements.
//
// The seed is `seed` unless `seed_buffer` is given.
#include <gpu/random.h>

#include "elements.h"
#include "number.h"

#define PARAMETERS GLOBAL Bits* out, u64 len, u64 part_len, GLOBAL const u64* seed_buffer, u64 seed
#define FOR_DRAWS(draw) FOR_INDICES(draw, (len + PER_DRAW - 1) / PER_DRAW, part_len)

DEVICE void take_draw(u32* words, GLOBAL const u64* seed_buffer, u64 seed, u64 draw) {
    const u32x4 drawn = random_bits(seed_buffer ? *seed_buffer : seed, 0, draw);
    words[0] = drawn.x, words[1] = drawn.y, words[2] = drawn.z, words[3] = drawn.w;
}

DEVICE void store_draw(GLOBAL Bits* out, u64 len, u64 draw, const Bits* results) {
#if PER_DRAW == 4
    if (4 * draw + 4 <= len && FITS_VECTORS(Bits, out)) {
        STORE_VECTOR(Bits, out + 4 * draw, results);
        return;
    }
#endif
    UNROLL for (u32 e = 0; e < PER_DRAW; e++)
        if (draw * PER_DRAW + e < len) out[draw * PER_DRAW + e] = results[e];
}

#if IS_FLOAT
// Returns element e's number, which is at least 0 and less than 1.
#if PER_DRAW == 4
#define UNIT(words, e) uniform_float((words)[e])
#else
#define UNIT(words, e) uniform_double((words)[2 * (e)], (words)[2 * (e) + 1])
#endif

// Rounding could reach the end of the range, so the results are held to `highest`.
GROUP_KERNEL(4) uniform_floats(PARAMETERS, Number lowest, Number width, Number highest) {
    BEGIN_KERNEL
    FOR_DRAWS(draw) {
        u32 words[4];
        Bits results[PER_DRAW];
        take_draw(words, seed_buffer, seed, draw);
        UNROLL for (u32 e = 0; e < PER_DRAW; e++) {
            const Number x = fma(UNIT(words, e), width, lowest);
            results[e] = encode(x < highest ? x : highest);
        }
        store_draw(out, len, draw, results);
    }
}

// This is the Box-Muller transform.
GROUP_KERNEL(4) normal_numbers(PARAMETERS, Number mean, Number deviation) {
    BEGIN_KERNEL
    FOR_DRAWS(draw) {
        u32 words[4];
        Bits results[PER_DRAW];
        take_draw(words, seed_buffer, seed, draw);
        UNROLL for (u32 e = 0; e < PER_DRAW; e += 2) {
            const Number radius = deviation * sqrt(-2 * log(1 - UNIT(words, e))), angle = TURN * UNIT(words, e + 1);
            results[e] = encode(mean + radius * cos(angle));
            results[e + 1] = encode(mean + radius * sin(angle));
        }
        store_draw(out, len, draw, results);
    }
}

#else
// Each element takes at least twice its own bits, so the chances of two results differ by at most one part in 2^32.
// `count` is the number of possible results, or 0 for 2^64.
GROUP_KERNEL(4) uniform_integers(PARAMETERS, u64 lowest, u64 count) {
    BEGIN_KERNEL
    FOR_DRAWS(draw) {
        u32 words[4];
        Bits results[PER_DRAW];
        take_draw(words, seed_buffer, seed, draw);
        UNROLL for (u32 e = 0; e < PER_DRAW; e++) {
            const u64 high = (u64)words[2 * e] << 32 | words[2 * e + 1];
            const u64 low = PER_DRAW == 1 ? (u64)words[2] << 32 | words[3] : 0;
            results[e] = (Bits)(lowest + (count ? times_fraction(count, high, low) : high));
        }
        store_draw(out, len, draw, results);
    }
}
#endif
