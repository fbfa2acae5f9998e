// Converts numbers from one type to another, as Rust's `as` does. The names with TO_ describe the second type.
#include <gpu/vector.h>

#include "elements.h"
#include "number.h"

DEVICE TO_BITS converted(Bits bits) {
    const Number x = decode(bits);
#if IS_FLOAT && !TO_IS_FLOAT
    // C leaves these cases undefined. The highest integer may round up as a float, but then no float lies between.
    const TO_NUMBER lowest = (TO_NUMBER)TO_LOWEST, highest = (TO_NUMBER)TO_HIGHEST;
    return (TO_BITS)(x != x ? (TO_NUMBER)0 : x <= (Number)lowest ? lowest : x >= (Number)highest ? highest : (TO_NUMBER)x);
#else
    return PASTE(encode_, TO_TYPE)((TO_NUMBER)x);
#endif
}

GROUP_KERNEL(4) convert_elements(GLOBAL TO_BITS* out, GLOBAL const Bits* x, u64 len, u64 part_len) {
    BEGIN_KERNEL
#if !SERIAL
    const u64 start = (u64)group_id(0) * part_len;
    if (start + part_len <= len && FITS_VECTORS(Bits, x) && FITS_VECTORS(TO_BITS, out)) {
        for (u64 at = start + 4 * local_id(0); at < start + part_len; at += 4 * GROUP_SIZE) {
            Bits loaded[4];
            TO_BITS results[4];
            LOAD_VECTOR(Bits, loaded, x + at)
            UNROLL for (u32 e = 0; e < 4; e++) results[e] = converted(loaded[e]);
            STORE_VECTOR(TO_BITS, out + at, results);
        }
        return;
    }
#endif
    FOR_INDICES(at, len, part_len) out[at] = converted(x[at]);
}
