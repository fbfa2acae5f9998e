// Maps numbers to unsigned integers that are in the same order, which for floats is that of Rust's `total_cmp`.
//
// `flip` has the sign bit if the type has a sign. Inverting it reverses the order.
#ifndef ORDER_H
#define ORDER_H

#define MAGNITUDE_BITS ((Bits)((Bits)~(Bits)0 >> 1))

// The greater a negative float's magnitude, the lower it is. This function is its own inverse.
DEVICE Bits invert_negative_floats(Bits bits) { return IS_FLOAT && bits > MAGNITUDE_BITS ? bits ^ MAGNITUDE_BITS : bits; }

DEVICE Bits to_ordered(Bits bits, Bits flip) { return invert_negative_floats(bits) ^ flip; }
DEVICE Bits from_ordered(Bits ordered, Bits flip) { return invert_negative_floats(ordered ^ flip); }

#endif
