// Dekker's product and Knuth's sum, whose second results are the rounding errors. Fusing spoils `unfused`.
#define EXACT(name, T, SPLITTER)                                                                    \
    KERNEL void name(GLOBAL const T* pairs, GLOBAL T* out) {                                        \
        const T a = pairs[2 * global_id(0)], b = pairs[2 * global_id(0) + 1];                       \
        const T product = a * b, sum = a + b, part = sum - a;                                       \
        const T a_big = SPLITTER * a, a_high = a_big - (a_big - a), a_low = a - a_high;             \
        const T b_big = SPLITTER * b, b_high = b_big - (b_big - b), b_low = b - b_high;             \
        GLOBAL T* mine = out + 6 * global_id(0);                                                    \
        mine[0] = product;                                                                          \
        mine[1] = ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low;  \
        mine[2] = fma(a, b, -product);                                                              \
        mine[3] = sum;                                                                              \
        mine[4] = (a - (sum - part)) + (b - part);                                                  \
        const T unfused = a * a - b;                                                                \
        mine[5] = unfused;                                                                          \
    }
EXACT(exact_f32, float, 4097.0f)
EXACT(exact_f64, double, 134217729.0)
