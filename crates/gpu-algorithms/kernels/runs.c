// Reduces each run of equal keys, as a scan that starts again at each run. With COUNTS, every value is 1.
#include "base.h"
#include "operator.h"

// `runs` is the number of runs that start in a range, and `value` is the result for its last run so far.
typedef struct { u64 runs; Value value; } Total;

DEVICE Total no_total(void) {
    const Total total = {0, identity()};
    return total;
}

DEVICE Total combine(Total earlier, Total later) {
    const Total total = {earlier.runs + later.runs, later.runs ? later.value : apply(earlier.value, later.value)};
    return total;
}

DEVICE Total read_element(GLOBAL const Key* keys, GLOBAL const Bits* values, u64 at) {
    const Total total = {at == 0 || keys[at - 1] != keys[at], lift(COUNTS ? (Bits)1 : values[at], 0)};
    return total;
}

#define PARAMETERS                                                                  \
    GLOBAL Key* out_keys, GLOBAL Bits* out_values, u64 capacity, GLOBAL u64* count, \
        GLOBAL const Key* keys, GLOBAL const Bits* values
#define ARGUMENTS out_keys, out_values, capacity, count, keys, values
#define READ(at) read_element(keys, values, at)
#define WRITE(at, before, after)                                         \
    {                                                                    \
        const u64 run = (after).runs - 1;                                \
        const bool is_last = (at) + 1 == len;                            \
        if (is_last) *count = run + 1;                                   \
        if ((is_last || keys[at] != keys[(at) + 1]) && run < capacity) { \
            out_keys[run] = keys[at];                                    \
            out_values[run] = lower((after).value);                      \
        }                                                                \
    }

#include "scan.h"
