// Shares the elements of an array among the items of a grid, for kernels in which no element depends on another.
#ifndef ELEMENTS_H
#define ELEMENTS_H

#include "base.h"

// Runs the following statement for each index `i` below `len`. Each group has `part_len` of them.
#define FOR_INDICES(i, len, part_len)                                                \
    for (u64 i##_start = (u64)group_id(0) * (part_len), i = i##_start + local_id(0), \
             i##_end = i##_start + clipped(i##_start, part_len, len);                \
         i < i##_end; i += GROUP_SIZE)

#endif
