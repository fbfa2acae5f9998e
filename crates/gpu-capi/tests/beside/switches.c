// Tests what USE_CUDA and USE_OPENCL add to runtime.h: the backend, the vendor's error codes and OpenCL's handles.
#define CL_TARGET_OPENCL_VERSION 200
#include <runtime.h>

#include "../programs/expect.h"
#include "vendor.h"

int main(int count, char** arguments) {
    const char* selector;
    OK(runtime_init(RUNTIME_INIT_INFO_DEFAULT));
    OK(gpurt_device_selector(runtime_device(), &selector));
#ifdef USE_OPENCL
    int value = 0, *x;
    runtime_error_t error;
    HOLDS(!strncmp(selector, "opencl", 6) && !clCreateBuffer(opencl_ctx, CL_MEM_READ_WRITE, 0, NULL, &error));
    HOLDS(runtime_is_error(error) && !strcmp(runtime_error_name(error), "CL_INVALID_BUFFER_SIZE"));

    size_t device;
    OK(gpurt_raw_device(runtime_device(), &device) | runtime_malloc((void**)&x, sizeof value));
    vendor_open(opencl_ctx, device);
    vendor_slow_store(opencl_cmd_queue, x, 7);
    OK(runtime_memcpy_dtoh(&value, x, sizeof value));
    HOLDS(value == 7);
#else
    const runtime_error_t error = 9;
    HOLDS(!strncmp(selector, "cuda", 4) && !strcmp(runtime_error_name(error), "cudaErrorInvalidConfiguration"));
    HOLDS(!strcmp(runtime_error_string(error), "invalid configuration argument"));
#endif
    HOLDS(!strcmp(runtime_error_name(runtime_free(arguments)), "GPURT_ERROR_INVALID_VALUE"));
    if (count > 1) runtime_fatal_errmsg(error, arguments[1]);
    OK(runtime_fini());
    puts("runtime.h's switches: ok");
}
