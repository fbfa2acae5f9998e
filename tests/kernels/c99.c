// C99 that some backend's compiler would read otherwise. Each kernel takes `out`, and `in` where in[i] is i. A check
// counts itself in out[0], and one that fails leaves its line in out[1].
#include <assert.h>
#include <float.h>
#include <limits.h>
#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#define CHECK(condition) (out[0]++, out[1] = (condition) ? out[1] : __LINE__)
#define TEST(name) KERNEL void name(GLOBAL u32* restrict out, GLOBAL const i32* restrict in)
#define WIDE(digits) digits##ULL

TEST(long_long) {
    const unsigned long long all = -1LL * in[1];
    long int long signed negative = -in[2];
    CHECK(sizeof all == 8 && sizeof negative == 8 && sizeof(1llu) == 8 && sizeof(WIDE(1)) == 8);
    CHECK(all * 3ULL >> 60 == 15 && all + 1ULL == 0);
    CHECK(ULLONG_MAX == all && LLONG_MIN == (i64)1 << 63 && UINT64_C(1) << 63 << 1 == 0);
}

typedef struct { i32 first; u8 second; float third; } Record;
static i32 plain(i32 x) { return x + 1; }
static inline i32 plain_inline(i32 x) { return plain(x) + 1; }
inline i32 only_inline(i32 x) { return x + 3; }
i32 external(i32 x) { return x + 4; }
DEVICE inline i32 device_inline(i32 x) { return x + 5; }
static DEVICE i32 static_device(register i32 x) { return x + 6; }
static i32 first_of(Record record) { return record.first; }

TEST(helpers) {
    CHECK(plain_inline(in[1]) == 3 && only_inline(in[1]) == 4 && external(in[1]) == 5);
    CHECK(device_inline(in[1]) == 6 && static_device(in[1]) == 7);
    const Record narrowed = {in[1], in[2], in[3]};
    CHECK(narrowed.second == 2 && narrowed.third == 3 && first_of(narrowed) == 1);
}

// OpenCL C has functions with all of these names.
typedef struct { float x, y; } Pair;
DEVICE float length(Pair a) { return a.x + a.y; }
DEVICE float mix(float a, float b, float c) { return a + b + c; }
DEVICE i32 sign(double a) { return a < 0 ? -2 : 2; }
DEVICE float clamp(float a, float b, float c) { return a * b * c; }
CONSTANT float degrees = 90;

TEST(everyday_names) {
    const Pair pair = {1, 2};
    CHECK(length(pair) == 3 && mix(1, 2, 3.0) == 6 && sign(1.0f) == 2 && degrees == 90);
    CHECK(clamp(2.0f, 3.0f, 4.0f) == 24 && clamp(in[9], 0, 4) == 4);
}
KERNEL void dot(GLOBAL u32* out, GLOBAL const i32* in) { CHECK(in[1] == 1); }
KERNEL void step(GLOBAL u32* out, GLOBAL const i32* in) { CHECK(in[1] == 1); }
KERNEL void fdim(GLOBAL u32* out, GLOBAL const i32* in) { CHECK(fdim(in[3], 1) == 2); }
TEST(normalize) { CHECK(in[1] == 1); }

TEST(standard_headers) {
    const uint8_t narrow = in[255] + 2;
    const bool flag = in[2];
    CHECK(narrow == 1 && flag == true && sizeof(int64_t) == 8 && sizeof(uintptr_t) == 8 && sizeof(size_t) == 8);
    CHECK(INT32_MIN == INT_MIN && UINT16_MAX == USHRT_MAX && SIZE_MAX == UINT64_MAX && CHAR_MIN == -128);
    CHECK(FLT_MAX == as_float(0x7f7fffffu) && FLT_MIN == as_float(0x800000u) && 1 + FLT_EPSILON == as_float(0x3f800001u));
    CHECK(DBL_MAX == as_double(0x7fefffffffffffffULL) && DBL_EPSILON * 4503599627370496.0 == 1);
    CHECK(offsetof(Record, third) == 8 && in != NULL);
    assert(in[1] == 1);
}

TEST(math_header) {
    const float half_way = 2.5f * in[1];
    i32 power, quotient;
    float whole;
    CHECK(nearbyint(half_way) == 2 && lround(half_way) == 3 && llrint(-half_way) == -2 && lroundf(in[7]) == 7);
    CHECK(lround(in[7]) == 7 && sizeof(nearbyint(half_way)) == 4 && sizeof(nearbyint(in[1])) == 8);
    CHECK(scalbn(half_way, in[2]) == 10 && scalbn(in[1], 3) == 8 && ilogb(in[9]) == 3 && logb(half_way) == 1);
    CHECK(frexp(half_way, &power) == 0.625f && power == 2 && modff(half_way, &whole) == 0.5f && whole == 2);
    CHECK(remquo(7.0f, half_way, &quotient) == -0.5f && quotient == 3);
    CHECK(sqrtf(in[9]) == 3 && sizeof(expf(1.0)) == 4 && fmaxf(in[1], 0.5) == 1 && fmaf(2, 3, in[1]) == 7);
    CHECK(sizeof(pow(half_way, in[2])) == 4 && sizeof(fma(in[1], half_way, in[1])) == 4 && sizeof(fmin(1u, half_way)) == 4);
    CHECK(signbit(-half_way) && !signbit(in[1]) && isnormal(half_way) && fpclassify(half_way * 0) == FP_ZERO);
    CHECK(isgreater(half_way, 2) && isunordered(NAN, half_way) && HUGE_VALF > FLT_MAX && fabs(M_SQRT2 * M_SQRT1_2 - 1) < 1e-15);
    CHECK(abs(-half_way) == half_way && abs(-in[3]) > -1 && max(NAN, half_way) == half_way);
}

TEST(atomics_on_other_types) {
    SHARED float real;
    SHARED volatile u32 word;
    SHARED unsigned long wide;
    real = 1;
    word = 1;
    wide = 1;
    CHECK(atomic_max(&real, 2.5f) == 1 && atomic_min(&real, NAN) == 2.5f && atomic_sub(&real, 1) == 2.5f);
    CHECK(atomic_min(&real, -1) == 1.5f && atomic_xchg(&real, 4) == -1 && real == 4);
    CHECK(atomic_add(&word, in[2]) == 1 && word == 3 && atomic_max(&wide, 5) == 1 && wide == 5);
}
