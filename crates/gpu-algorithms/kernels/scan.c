// Inclusive and exclusive scans.
#include <gpu/vector.h>

#include "base.h"
#include "operator.h"

typedef Value Total;
#define no_total identity
#define combine apply

#define PARAMETERS GLOBAL Bits* out, GLOBAL const Bits* x, u32 is_exclusive
#define ARGUMENTS out, x, is_exclusive
#define READ(at) lift(x[at], 0)
#define WRITE(at, before, after) (out[at] = lower(is_exclusive ? (before) : (after)))

#define HAS_VECTORS (FITS_VECTORS(Bits, x) && FITS_VECTORS(Bits, out))
#define READ_VECTOR(into, first, v) read_vector(into, VECTOR_AT(x + (first), v))
#define WRITE_VECTOR(first, v, totals) write_vector(VECTOR_AT(out + (first), v), totals, is_exclusive)

DEVICE void read_vector(Total* into, GLOBAL const Bits* from) {
    Bits loaded[4];
    LOAD_VECTOR(Bits, loaded, from)
    UNROLL for (u32 e = 0; e < 4; e++) into[e] = lift(loaded[e], 0);
}

// `totals` has the total before the four elements, and then the total after each.
DEVICE void write_vector(GLOBAL Bits* to, const Total* totals, u32 is_exclusive) {
    Bits results[4];
    UNROLL for (u32 e = 0; e < 4; e++) results[e] = lower(is_exclusive ? totals[e] : totals[e + 1]);
    STORE_VECTOR(Bits, to, results);
}

#include "scan.h"
