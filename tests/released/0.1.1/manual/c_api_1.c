#include <gpu_runtime.h>
#include <stdio.h>
#include <stdlib.h>

static const char* SOURCE = "KERNEL void twice(GLOBAL float* x) { GRID_LOOP(i, 3) x[i] *= 2; }";

static void check(gpurt_error_t error) {
    if (error != GPURT_SUCCESS) {
        fprintf(stderr, "%s\n", gpurt_last_message());
        exit(1);
    }
}

int main(void) {
    gpurt_options_t options = GPURT_OPTIONS_DEFAULT;
    options.pool_limit = 1 << 30;
    gpurt_device_t* device;
    gpurt_stream_t* stream;
    check(gpurt_device_open_with(&options, &device));
    check(gpurt_device_stream(device, &stream));

    gpurt_module_t* module;
    gpurt_kernel_t* twice;
    check(gpurt_compile(device, SOURCE, 0, NULL, 0, &module));
    check(gpurt_module_kernel(module, "twice", &twice));

    float values[] = {1, 2, 3};
    void* x;
    check(gpurt_malloc(stream, GPURT_MEMORY_DEVICE, sizeof values, &x));
    check(gpurt_memcpy(stream, x, values, sizeof values, GPURT_HOST_TO_DEVICE));
    gpurt_arg_t args[] = {GPURT_POINTER(x)};
    check(gpurt_launch_for(stream, twice, 3, args, 1));
    check(gpurt_memcpy(stream, values, x, sizeof values, GPURT_INFERRED));

    check(gpurt_device_close(device)); // This also releases the memory, the module and the kernel.
    return values[2] == 6 ? 0 : 1;
}
