// The operator of a reduction or a scan. Each section defines:
//   Value                  what the operator works on
//   identity()             the Value that changes no other
//   lift(bits, position)   the Value of the element at that position of its row
//   apply(a, b)            the operator, with `a` from the earlier elements
//   lower(value)           the Result that is stored
#ifndef OPERATOR_H
#define OPERATOR_H

#if defined(SUM) || defined(CUSTOM)
#include "number.h"

#define Result Bits
typedef Number Value;
DEVICE Value identity(void) { return decode((Bits)IDENTITY); }
DEVICE Value lift(Bits bits, u64 position) { return decode(bits); }
DEVICE Result lower(Value value) { return encode(value); }
#ifdef SUM
DEVICE Value apply(Value a, Value b) { return a + b; }
#else
DEVICE Value apply(Value a, Value b) {
    return (
#include "expression"
    );
}
#endif

#else
// Numbers are compared by their ranks in ascending order. A NaN gets the rank that loses to every other.
#include "order.h"

#define BEATS(a, b) (IS_MAX ? (a) > (b) : (a) < (b))
#define LOSING_RANK (IS_MAX ? (Bits)0 : (Bits)~(Bits)0)
DEVICE Bits rank_of(Bits bits) {
    return IS_FLOAT && (bits & MAGNITUDE_BITS) > (Bits)INFINITY_BITS ? LOSING_RANK : to_ordered(bits, (Bits)FLIP);
}

#ifdef EXTREME
#define Result Bits
typedef Bits Value;
DEVICE Value identity(void) { return LOSING_RANK; }
DEVICE Value lift(Bits bits, u64 position) { return rank_of(bits); }
DEVICE Value apply(Value a, Value b) { return BEATS(b, a) ? b : a; }
DEVICE Result lower(Value value) { return from_ordered(value, (Bits)FLIP); }
#else
#define Result u64
typedef struct { u64 position; Bits rank; } Value;
DEVICE Value lift(Bits bits, u64 position) {
    const Value value = {position, rank_of(bits)};
    return value;
}
DEVICE Value identity(void) {
    const Value value = {~(u64)0, LOSING_RANK};
    return value;
}
DEVICE Value apply(Value a, Value b) {
    if (BEATS(b.rank, a.rank) || (b.rank == a.rank && b.position < a.position)) return b;
    return a;
}
DEVICE Result lower(Value value) { return value.position; }
#endif
#endif

#endif
