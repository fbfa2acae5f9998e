/* A library for LD_PRELOAD that wraps one of the driver's functions, as profilers and memory limiters do. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

int cuMemcpyHtoD_v2(char* dst, const char* src, size_t bytes) {
    int (*next)(char*, const char*, size_t) = dlsym(RTLD_NEXT, "cuMemcpyHtoD_v2");
    printf("the interposer saw %zu bytes\n", bytes);
    return next(dst, src, bytes);
}
