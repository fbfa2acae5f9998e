// The CUDA runtime, with kernels that nvcc compiles.
#include <cstdio>
#include <cstdlib>

#include "vendor.h"

static void check(cudaError_t status) {
    if (status == cudaSuccess) return;
    std::fprintf(stderr, "the CUDA runtime failed: %s\n", cudaGetErrorName(status));
    std::exit(2);
}

__constant__ int table[4];

__global__ void store(int* dst, int value, long long cycles) {
    for (const long long start = clock64(); clock64() - start < cycles;) {
    }
    *dst = value;
}
__global__ void copy(int* dst, const int* src) { *dst = *src; }
__global__ void copy_constant(int* dst) { *dst = table[3]; }

const bool vendor_is_like_cuda = true;

// Loading a kernel at its first launch may wait for the device, which would hide a missing wait.
void vendor_open(void*, size_t) {
    cudaFuncAttributes attributes;
    check(cudaFuncGetAttributes(&attributes, store));
    check(cudaFuncGetAttributes(&attributes, copy));
}

void vendor_store(void* stream, int* dst, int value) { store<<<1, 1, 0, cudaStream_t(stream)>>>(dst, value, 0); }
void vendor_slow_store(void* stream, int* dst, int value) { store<<<1, 1, 0, cudaStream_t(stream)>>>(dst, value, 30000000); }
void vendor_copy(void* stream, int* dst, const int* src) { copy<<<1, 1, 0, cudaStream_t(stream)>>>(dst, src); }

void* vendor_stream_create() {
    cudaStream_t stream;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}
void vendor_stream_destroy(void* stream) { check(cudaStreamDestroy(cudaStream_t(stream))); }
bool vendor_is_idle(void* stream) { return cudaStreamQuery(cudaStream_t(stream)) == cudaSuccess; }
void vendor_wait(void* stream) { check(cudaStreamSynchronize(cudaStream_t(stream))); }

int* vendor_malloc(size_t bytes) {
    int* memory;
    check(cudaMalloc(&memory, bytes));
    return memory;
}
int* vendor_malloc_pinned(size_t bytes) {
    int* memory;
    check(cudaMallocHost(&memory, bytes));
    return memory;
}
int* vendor_malloc_managed(size_t bytes) {
    int* memory;
    check(cudaMallocManaged(&memory, bytes));
    return memory;
}
void vendor_free(int* memory) { check(cudaFree(memory)); }
bool vendor_try_free(int* memory) { return cudaFree(memory) == cudaSuccess || cudaGetLastError() == cudaSuccess; }

const void* vendor_constant() { return table; }
void vendor_copy_constant(int* dst) { copy_constant<<<1, 1>>>(dst); }
void vendor_bad_launch() { copy_constant<<<1, 4096>>>(nullptr); }
