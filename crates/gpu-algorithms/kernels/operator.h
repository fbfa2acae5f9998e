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
// A maximum is the minimum in the reversed order. A NaN comes last in both.
#include "order.h"

#define LAST_RANK ((Bits)~(Bits)0)
DEVICE Bits rank_of(Bits bits) {
    return IS_FLOAT && (bits & MAGNITUDE_BITS) > (Bits)INFINITY_BITS ? LAST_RANK : to_ordered(bits, (Bits)FLIP);
}

#ifdef EXTREME
#define Result Bits
typedef Bits Value;
DEVICE Value identity(void) { return LAST_RANK; }
DEVICE Value lift(Bits bits, u64 position) { return rank_of(bits); }
DEVICE Value apply(Value a, Value b) { return b < a ? b : a; }
DEVICE Result lower(Value value) { return from_ordered(value, (Bits)FLIP); }
#else
#define Result u64
typedef struct { u64 position; Bits rank; } Value;
DEVICE Value lift(Bits bits, u64 position) {
    const Value value = {position, rank_of(bits)};
    return value;
}
DEVICE Value identity(void) {
    const Value value = {~(u64)0, LAST_RANK};
    return value;
}
DEVICE Value apply(Value a, Value b) {
    const bool takes_b = (b.rank < a.rank) | ((b.rank == a.rank) & (b.position < a.position));
    const Value value = {takes_b ? b.position : a.position, takes_b ? b.rank : a.rank};
    return value;
}
DEVICE Result lower(Value value) { return value.position; }
#endif
#endif

#endif
