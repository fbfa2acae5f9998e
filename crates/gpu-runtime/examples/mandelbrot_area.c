// A double-double number: the unevaluated sum of two doubles. The arithmetic below is correct only if the compiler does
// not contract multiplications and additions into FMAs.
typedef struct { double high, low; } Real;

DEVICE Real real(double high, double low) {
    const double sum = high + low;
    const Real result = {sum, low - (sum - high)};
    return result;
}

DEVICE Real two_sum(double a, double b) {
    const double sum = a + b, part = sum - a;
    const Real result = {sum, (a - (sum - part)) + (b - part)};
    return result;
}

DEVICE Real add(Real a, Real b) {
    const Real highs = two_sum(a.high, b.high), lows = two_sum(a.low, b.low);
    const Real first = real(highs.high, highs.low + lows.high);
    return real(first.high, first.low + lows.low);
}

DEVICE Real times(Real a, Real b) {
    const double product = a.high * b.high;
    return real(product, fma(a.high, b.high, -product) + (a.high * b.low + a.low * b.high));
}

// Multiplies by `factor`. The result is exact if `factor` is a power of two.
DEVICE Real scaled(Real a, double factor) { return real(a.high * factor, a.low * factor); }

// Row n of `b` holds B(n, m) for each m below `terms`. The sum of B(n, k) B(n, m - k) over k is split into slices, and
// group (slice, n) writes the partial sum of one slice.
KERNEL void convolve(GLOBAL const Real* b, u32 terms, u32 m, GLOBAL Real* partials) {
    SHARED Real sums[GROUP];
    GLOBAL const Real* row = b + (u64)group_id(1) * terms;
    Real sum = real(0, 0);
    // The sum is symmetric, so only its first half is visited, and the middle term counts half.
    for (u32 k = (2u << group_id(1)) - 1 + global_id(0); 2 * k <= m; k += global_size(0))
        sum = add(sum, scaled(times(row[k], row[m - k]), 2 * k == m ? 1 : 2));
    sums[local_id(0)] = sum;
    for (u32 step = GROUP / 2; step > 0; step /= 2) {
        group_barrier();
        if (local_id(0) < step) sums[local_id(0)] = add(sums[local_id(0)], sums[local_id(0) + step]);
    }
    if (local_id(0) == 0) partials[group_id(1) * group_count(0) + group_id(0)] = sums[0];
}

// Computes B(n, m) for each of the `rows` rows in which it is not zero. It runs as one group, with one thread adding up
// the partial sums of each row. Row n depends on row n + 1, so thread 0 then finishes the rows from last to first.
KERNEL void advance(GLOBAL Real* b, u32 terms, u32 m, GLOBAL const Real* partials, u32 slices, u32 rows) {
    SHARED Real subtracted[32];
    const u32 n = local_id(0);
    if (n < rows) {
        const u32 back = m - ((2u << n) - 1);
        Real sum = back == 0 ? real(1, 0) : b[back];
        for (u32 slice = 0; slice < slices; slice++) sum = add(sum, partials[n * slices + slice]);
        subtracted[n] = scaled(sum, -1);
    }
    group_barrier();
    Real value = real(0, 0);
    for (u32 row = rows; n == 0 && row-- > 0;) b[(u64)row * terms + m] = value = scaled(add(value, subtracted[row]), 0.5);
}

// Computes the bound on the area, multiplied by `unit`.
KERNEL void area(GLOBAL const Real* b, u32 terms, double unit, GLOBAL Real* result) {
    Real sum = real(1, 0);
    for (u32 i = 1; i < terms; i++) sum = add(sum, times(real(1.0 - i, 0), times(b[i], b[i])));
    *result = times(times(sum, real(M_PI, 1.2246467991473532e-16)), real(unit, 0));
}
