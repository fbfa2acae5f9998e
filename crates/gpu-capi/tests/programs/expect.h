// Assertions for the test programs, and the kernel that they share.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define HOLDS(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "%s:%d: %s\n  last: %s\n", __FILE__, __LINE__, #condition, gpurt_last_message()), exit(2)))
#define OK(call) HOLDS((call) == GPURT_SUCCESS)
// Checks that `call` returns GPURT_ERROR_<error>, with a message that contains `words`.
#define FAILS(call, error, words) HOLDS((call) == GPURT_ERROR_##error && strstr(gpurt_last_message(), words))

#define SAXPY "KERNEL void saxpy(float a, GLOBAL const float* x, GLOBAL float* y, u64 n) { GRID_LOOP(i, n) y[i] += a * x[i]; }"
