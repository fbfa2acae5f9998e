// Counts the elements in each of `bins` bins of equal width, which cover the numbers from `lowest` to `highest`.
#include "base.h"
#include "number.h"

#define NO_BIN (~0u)

// The number of bins for each unit of the range. For integers it has 128 binary places, which makes the bins exact.
#if IS_FLOAT
#define SCALE_PARAMETERS Number scale
#define SCALE scale
#else
#define SCALE_PARAMETERS u64 whole, u64 high, u64 low
#define SCALE whole, high, low
#endif

DEVICE u32 bin_of(Number x, Number lowest, Number highest, u32 bins, SCALE_PARAMETERS) {
    if (!(x >= lowest && x <= highest)) return NO_BIN;
#if IS_FLOAT
    const Number scaled = (x - lowest) * scale;
    return scaled < (Number)bins ? min((u32)scaled, bins - 1) : bins - 1;
#else
    const Bits above = (Bits)((Bits)x - (Bits)lowest);
    // For 32 bits or fewer, 64 places are enough if they are rounded up.
    const u64 from_fraction = sizeof(Bits) == 8 ? times_fraction(above, high, low) : mul_hi((u64)above, high + (low != 0));
    return (u32)(above * whole + from_fraction);
#endif
}

#if SERIAL
#define INCREMENT(counter) (++*(counter))
#define wait_for_group()
#else
#define INCREMENT(counter) atomic_add(counter, 1u)
#define wait_for_group group_barrier
#endif

#define PARAMETERS \
    GLOBAL u64* counts, u32 bins, GLOBAL const Bits* x, u64 len, u64 part_len, Bits lowest, Bits highest, SCALE_PARAMETERS
#define FOR_EACH_BIN(statement)                                                             \
    const u64 start = (u64)group_id(0) * part_len;                                          \
    const u32 present = clipped(start, part_len, len);                                      \
    FOR_EACH(Bits, bits, x + start, present, {                                              \
        const u32 bin = bin_of(decode(bits), decode(lowest), decode(highest), bins, SCALE); \
        if (bin != NO_BIN) statement;                                                       \
    })

// Each group counts its part in shared memory, and then adds that to the result.
GROUP_KERNEL(4) count_in_shared_memory(PARAMETERS, SHARED_ARRAY(u32) shared_counts) {
    BEGIN_KERNEL
    SHARED_PTR u32* own = shared_counts;
    for (u32 bin = local_id(0); bin < bins; bin += GROUP_SIZE) own[bin] = 0;
    wait_for_group();
    FOR_EACH_BIN(INCREMENT(own + bin))
    wait_for_group();
    for (u32 bin = local_id(0); bin < bins; bin += GROUP_SIZE)
        if (own[bin]) add_to_counter(counts + bin, own[bin]);
}

GROUP_KERNEL(4) count_in_place(PARAMETERS) {
    BEGIN_KERNEL
    FOR_EACH_BIN(add_to_counter(counts + bin, 1))
}
