// Runs a kernel on the default device, and fails unless the result is right.
#include <gpu_runtime.h>

#include <array>
#include <cstdio>
#include <cstdlib>

static const char* SOURCE = "KERNEL void square(GLOBAL int* x) { GRID_LOOP(i, 4) x[i] *= x[i]; }";

static void check(gpurt_error_t error) {
    if (error != GPURT_SUCCESS) {
        std::fprintf(stderr, "%s\n", gpurt_last_message());
        std::exit(EXIT_FAILURE);
    }
}

int main() {
    gpurt_device_t* device;
    gpurt_stream_t* stream;
    check(gpurt_device_open(nullptr, nullptr, &device));
    check(gpurt_device_stream(device, &stream));

    gpurt_module_t* module;
    gpurt_kernel_t* square;
    check(gpurt_compile(device, SOURCE, 0, nullptr, 0, &module));
    check(gpurt_module_kernel(module, "square", &square));

    std::array<int, 4> values{1, 2, 3, 4};
    void* x;
    check(gpurt_malloc(stream, GPURT_MEMORY_DEVICE, sizeof values, &x));
    check(gpurt_memcpy(stream, x, values.data(), sizeof values, GPURT_HOST_TO_DEVICE));
    gpurt_arg_t args[] = {GPURT_POINTER(x)};
    check(gpurt_launch_for(stream, square, values.size(), args, 1));
    check(gpurt_memcpy(stream, values.data(), x, sizeof values, GPURT_DEVICE_TO_HOST));
    check(gpurt_device_close(device));

    if (values != std::array<int, 4>{1, 4, 9, 16}) {
        std::fprintf(stderr, "wrong squares: %d %d %d %d\n", values[0], values[1], values[2], values[3]);
        return EXIT_FAILURE;
    }
}
