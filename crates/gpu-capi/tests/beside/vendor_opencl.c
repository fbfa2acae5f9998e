// OpenCL, with kernels on shared virtual memory. A slow kernel waits for an event that a thread completes later.
#define _DEFAULT_SOURCE
#define CL_TARGET_OPENCL_VERSION 200
#include <CL/cl.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "vendor.h"

static const char* SOURCE = "kernel void store(global int* dst, int value) { *dst = value; }"
                            "kernel void copy(global int* dst, global const int* src) { *dst = *src; }";

static cl_context context;
static cl_device_id device;
static cl_kernel store, copy;

static void check(cl_int status) {
    if (status) abort();
}

static void launch(void* queue, cl_kernel kernel, int* dst, const cl_event* after) {
    const size_t one = 1;
    check(clSetKernelArgSVMPointer(kernel, 0, dst));
    check(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &one, NULL, after ? 1 : 0, after, NULL));
    check(clFlush(queue));
}

static void* complete_later(void* event) {
    usleep(10000);
    check(clSetUserEventStatus(event, CL_COMPLETE) | clReleaseEvent(event));
    return NULL;
}

const bool vendor_is_like_cuda = false;

void vendor_open(void* raw_context, size_t raw_device) {
    context = raw_context;
    device = (cl_device_id)raw_device;
    cl_program program = clCreateProgramWithSource(context, 1, &SOURCE, NULL, NULL);
    check(clBuildProgram(program, 1, &device, "", NULL, NULL));
    store = clCreateKernel(program, "store", NULL);
    copy = clCreateKernel(program, "copy", NULL);
}

void vendor_store(void* stream, int* dst, int value) {
    check(clSetKernelArg(store, 1, sizeof value, &value));
    launch(stream, store, dst, NULL);
}

void vendor_slow_store(void* stream, int* dst, int value) {
    pthread_t thread;
    cl_event start = clCreateUserEvent(context, NULL);
    check(clSetKernelArg(store, 1, sizeof value, &value));
    launch(stream, store, dst, &start);
    check(pthread_create(&thread, NULL, complete_later, start) || pthread_detach(thread));
}

void vendor_copy(void* stream, int* dst, const int* src) {
    check(clSetKernelArgSVMPointer(copy, 1, src));
    launch(stream, copy, dst, NULL);
}

void* vendor_stream_create(void) { return clCreateCommandQueueWithProperties(context, device, NULL, NULL); }
void vendor_stream_destroy(void* stream) { check(clReleaseCommandQueue(stream)); }
void vendor_wait(void* stream) { check(clFinish(stream)); }

int* vendor_malloc(size_t bytes) { return clSVMAlloc(context, CL_MEM_READ_WRITE, bytes, 0); }
void vendor_free(int* memory) { clSVMFree(context, memory); }

// OpenCL has none of these, and `vendor_is_like_cuda` keeps the tests from calling them.
bool vendor_is_idle(void* stream) { (void)stream, abort(); }
int* vendor_malloc_pinned(size_t bytes) { (void)bytes, abort(); }
int* vendor_malloc_managed(size_t bytes) { (void)bytes, abort(); }
bool vendor_try_free(int* memory) { (void)memory, abort(); }
const void* vendor_constant(void) { abort(); }
void vendor_copy_constant(int* dst) { (void)dst, abort(); }
void vendor_bad_launch(void) { abort(); }
