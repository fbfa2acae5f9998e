// A stand-in for the CUDA runtime, on the fake driver. Its kernels are host functions.
#define _DEFAULT_SOURCE
#include <stdlib.h>
#include <unistd.h>

#include "vendor.h"

int cuCtxSetCurrent(size_t context);
int cuLaunchHostFunc(void* stream, void (*function)(void*), void* data);
int cuStreamCreateWithPriority(void** stream, unsigned flags, int priority);
int cuStreamDestroy_v2(void* stream);
int cuStreamQuery(void* stream);
int cuStreamSynchronize(void* stream);
int cuMemAlloc_v2(int** memory, size_t bytes);
int cuMemAllocManaged(int** memory, size_t bytes, unsigned flags);
int cuMemHostAlloc(int** memory, size_t bytes, unsigned flags);
int cuMemFree_v2(int* memory);

enum { INVALID_CONFIGURATION = 9, INVALID_SYMBOL = 13 };

static int last_error, table_on_host[4], *table;

static void check(int status) {
    if (status) abort();
}

typedef struct { int* dst; const int* src; int value; unsigned microseconds; } Kernel;

static void run(void* data) {
    Kernel* kernel = data;
    usleep(kernel->microseconds);
    *kernel->dst = kernel->src ? *kernel->src : kernel->value;
    free(kernel);
}

static void launch(void* stream, Kernel kernel) {
    Kernel* boxed = malloc(sizeof kernel);
    check(!boxed);
    *boxed = kernel;
    check(cuLaunchHostFunc(stream, run, boxed));
}

int cudaGetLastError(void) {
    const int status = last_error;
    last_error = 0;
    return status;
}
const char* cudaGetErrorName(int status) { return status == INVALID_CONFIGURATION ? "cudaErrorInvalidConfiguration" : "cudaErrorOther"; }
const char* cudaGetErrorString(int status) { return status == INVALID_CONFIGURATION ? "invalid configuration argument" : "other"; }
int cudaGetSymbolAddress(void** address, const void* symbol) { return symbol == table_on_host ? (*address = table, 0) : INVALID_SYMBOL; }

const bool vendor_is_like_cuda = true;

void vendor_open(void* context, size_t device) {
    // On CUDA the library has made the context current. The HIP fixture has none to report.
    if (!context) check(cuCtxSetCurrent(device + 1));
    table = vendor_malloc(sizeof table_on_host);
}

void vendor_store(void* stream, int* dst, int value) { launch(stream, (Kernel){dst, NULL, value, 0}); }
void vendor_slow_store(void* stream, int* dst, int value) { launch(stream, (Kernel){dst, NULL, value, 10000}); }
void vendor_copy(void* stream, int* dst, const int* src) { launch(stream, (Kernel){dst, src, 0, 0}); }

void* vendor_stream_create(void) {
    void* stream;
    check(cuStreamCreateWithPriority(&stream, 1, 0));
    return stream;
}
void vendor_stream_destroy(void* stream) { check(cuStreamDestroy_v2(stream)); }
bool vendor_is_idle(void* stream) { return cuStreamQuery(stream) == 0; }
void vendor_wait(void* stream) { check(cuStreamSynchronize(stream)); }

int* vendor_malloc(size_t bytes) {
    int* memory;
    check(cuMemAlloc_v2(&memory, bytes));
    return memory;
}
int* vendor_malloc_pinned(size_t bytes) {
    int* memory;
    check(cuMemHostAlloc(&memory, bytes, 0));
    return memory;
}
int* vendor_malloc_managed(size_t bytes) {
    int* memory;
    check(cuMemAllocManaged(&memory, bytes, 1));
    return memory;
}
void vendor_free(int* memory) { check(cuMemFree_v2(memory)); }
bool vendor_try_free(int* memory) { return cuMemFree_v2(memory) == 0; }

const void* vendor_constant(void) { return table_on_host; }
void vendor_copy_constant(int* dst) { vendor_copy(NULL, dst, table + 3); }
void vendor_bad_launch(void) { last_error = INVALID_CONFIGURATION; }
