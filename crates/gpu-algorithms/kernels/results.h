// What the built-in kernels for matrix products share: their parameters, and how they store an element of C.
#ifndef RESULTS_H
#define RESULTS_H

#include "base.h"
#include "number.h"
#include "product.h"

#define PARAMETERS GLOBAL Bits* c, GLOBAL const Bits* a, GLOBAL const Bits* b, Product p, Number alpha, Number beta

// It does nothing for an element outside C.
DEVICE void store_result(GLOBAL Bits* c, const Product* p, u64 batch, u64 row, u64 column,
                         Number sum, Number alpha, Number beta) {
    if (row >= p->rows || column >= p->columns) return;
    GLOBAL Bits* at = c + offset_of(p->c, batch, row, column);
    // With a beta of 0, C may hold anything, even NaN.
    *at = encode(beta == 0 ? alpha * sum : alpha * sum + beta * decode(*at));
}

#endif
