// Tests runtime.h as a program written for the runtime_* shim would use it. It is compiled as both C99 and C++.
#include <runtime.h>

#include "expect.h"

static int evaluations;

// Stands in for a library that launches kernels.
static void library_saxpy(float a, const float* x, float* y, uint64_t n) {
    gpurt_module_t* module;
    gpurt_kernel_t* saxpy;
    gpurt_arg_t args[] = {GPURT_VALUE(a), GPURT_POINTER(x), GPURT_POINTER(y), GPURT_VALUE(n)};
    HOLDS(gpurt_tracking_is_suspended());
    OK(gpurt_compile(runtime_device(), SAXPY, 0, NULL, 0, &module));
    OK(gpurt_module_kernel(module, "saxpy", &saxpy));
    OK(gpurt_launch_for(runtime_stream(), saxpy, n, args, 4));
    evaluations++;
}

static void without_a_device(void* stale) {
    void* memory;
    float value = 0;
    const int before = evaluations;
    FAILS(runtime_malloc(&memory, 4), NO_DEVICE, "runtime_init");
    FAILS(runtime_malloc_shared(&memory, 4), NO_DEVICE, "runtime_init");
    FAILS(runtime_memcpy_dtoh(&value, stale, 4), NO_DEVICE, "runtime_init");
    FAILS(runtime_fini(), NO_DEVICE, "runtime_init");
    HOLDS(runtime_is_error(runtime_free(stale)) && runtime_is_error(runtime_svm_map(stale, 4)) && runtime_is_error(runtime_svm_unmap(stale)));
    OK(runtime_free(NULL));
    call_kernel(evaluations++);
    HOLDS(evaluations == before + 1 && !runtime_device() && !runtime_stream());
}

int main(int count, char** arguments) {
    float host[4] = {1, 2, 3, 4}, *x, *y;
    runtime_init_info_t info = RUNTIME_INIT_INFO_DEFAULT;
    if (count > 1) runtime_fatal_errmsg(runtime_malloc((void**)&x, 4), arguments[1]);
    without_a_device(host);

    info.device = 99;
    FAILS(runtime_init(info), NO_DEVICE, ":99");
    runtime_fatal_errmsg(runtime_init(RUNTIME_INIT_INFO_DEFAULT), "init");
    FAILS(runtime_init(RUNTIME_INIT_INFO_DEFAULT), INVALID_VALUE, "already");
    OK(runtime_malloc((void**)&x, sizeof host));
    OK(runtime_malloc_shared((void**)&y, sizeof host));
    OK(runtime_memcpy_htod(x, host, sizeof host));
    OK(runtime_memcpy_htod(x + 3, host, sizeof *host));

    OK(runtime_svm_map(y, sizeof host));
    y[1] = 10;
    OK(runtime_svm_unmap(y));
    evaluations = 0;
    if (count) call_kernel(library_saxpy(2, x, y, 4));
    else abort();
    HOLDS(evaluations == 1 && y[0] == 2 && y[1] == 14 && y[3] == 2);
    y[0] = 5;
    call_kernel(call_kernel(library_saxpy(1, x, y, 4)));
    OK(runtime_memcpy_dtoh(y + 2, x + 1, sizeof *host));
    HOLDS(y[0] == 6 && y[2] == 2 && !gpurt_tracking_is_suspended());

    FAILS(runtime_memcpy_htod(x + 1, host, sizeof host), OUT_OF_BOUNDS, "destination");
    FAILS(runtime_memcpy_htod(host, host + 2, 4), INVALID_VALUE, "ordinary host memory");
    FAILS(runtime_memcpy_dtoh(NULL, x, 4), INVALID_VALUE, "null");
    FAILS(runtime_svm_map(y + 1, sizeof host), OUT_OF_BOUNDS, "allocation of 16");
    FAILS(runtime_malloc(NULL, 4), INVALID_VALUE, "null");
    OK(runtime_free(x));
    const runtime_error_t error = runtime_free(x);
    HOLDS(!strcmp(runtime_error_name(error), "GPURT_ERROR_INVALID_VALUE") && strstr(runtime_error_string(error), "freed"));
    FAILS(runtime_memcpy_dtoh(host, x, 4), INVALID_VALUE, "freed");

    OK(runtime_svm_unmap(y) | runtime_fini());
    without_a_device(y);
    y[1] = y[0];
    HOLDS(y[1] == 6);
    info.device = 0;
    OK(runtime_init(info));
    OK(runtime_malloc_shared((void**)&y, 4));
    puts("runtime.h: ok");
}
