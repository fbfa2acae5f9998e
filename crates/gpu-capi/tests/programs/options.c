// Tests opening devices: the options, their environment variables, and the default device.
#define _DEFAULT_SOURCE
#include <gpu_runtime.h>
#include <pthread.h>

#include "expect.h"

enum { MIB = 1 << 20 };
static gpurt_device_t* device;
static gpurt_stream_t* stream;

static void reopen(const gpurt_options_t* options) {
    OK(gpurt_device_close(device));
    OK(gpurt_device_open_with(options, &device));
    OK(gpurt_device_stream(device, &stream));
}

static uint64_t attribute(gpurt_attribute_t which) {
    uint64_t value;
    OK(gpurt_device_attribute(device, which, &value));
    return value;
}

static gpurt_error_t allocate(size_t bytes, void** memory) { return gpurt_malloc(stream, GPURT_MEMORY_DEVICE, bytes, memory); }

static void the_pool_is_limited_and_counted(void) {
    gpurt_options_t options = GPURT_OPTIONS_DEFAULT;
    void* memory;
    setenv("GPU_RUNTIME_POOL_LIMIT", " 4 MiB\r", 1);
    reopen(NULL);
    FAILS(allocate(5 * MIB, &memory), OUT_OF_MEMORY, "limit is 4194304");
    options.pool_limit = 8 * MIB;
    reopen(&options);
    OK(allocate(5 * MIB, &memory));
    HOLDS(attribute(GPURT_POOL_USED) == 5 * MIB && attribute(GPURT_POOL_RESERVED) / MIB >= 5);
    OK(gpurt_free(memory));
    HOLDS(attribute(GPURT_POOL_USED) == 0 && attribute(GPURT_POOL_LARGEST_FREE) == attribute(GPURT_POOL_RESERVED));
    unsetenv("GPU_RUNTIME_POOL_LIMIT");
}

static void the_pool_is_turned_off(void) {
    void *first, *second;
    char byte = 0;
    setenv("GPU_RUNTIME_POOL", "off", 1);
    reopen(NULL);
    OK(allocate(10, &first) | allocate(1000, &second));
    HOLDS(attribute(GPURT_POOL_RESERVED) == 1010);
    OK(gpurt_memset(stream, second, 7, 1000));
    OK(gpurt_memcpy(stream, &byte, (char*)second + 999, 1, GPURT_INFERRED));
    OK(gpurt_memset(stream, second, 0, 1000) | gpurt_free(second));
    HOLDS(byte == 7 && attribute(GPURT_POOL_RESERVED) == 10);
    unsetenv("GPU_RUNTIME_POOL");
}

static void the_pool_is_expandable(void) {
    void* memory;
    char byte = 0;
    setenv("GPU_RUNTIME_POOL", "expandable", 1);
    reopen(NULL);
    OK(allocate(3 << 20, &memory) | gpurt_memset(stream, memory, 7, 3 << 20));
    OK(gpurt_memcpy(stream, &byte, (char*)memory + (3 << 20) - 1, 1, GPURT_INFERRED));
    /* That is two pages, or a plain chunk on a device with no virtual memory. */
    HOLDS(byte == 7 && (attribute(GPURT_POOL_RESERVED) == 4 << 20 || attribute(GPURT_POOL_RESERVED) > 15 << 20));
    OK(gpurt_free(memory));
    unsetenv("GPU_RUNTIME_POOL");
}

static void guard_bytes_show_an_overrun(const gpurt_options_t* options) {
    gpurt_module_t* module;
    gpurt_kernel_t* overrun;
    void* memory;
    const gpurt_grid_t one = {{1, 1, 1}, {1, 1, 1}, 0};
    reopen(options);
    OK(gpurt_compile(device, "KERNEL void overrun(GLOBAL u32* x) { x[4] = 1; }", 0, NULL, 0, &module));
    OK(gpurt_module_kernel(module, "overrun", &overrun));
    OK(allocate(16, &memory));
    const gpurt_arg_t args[] = {GPURT_POINTER(memory)};
    OK(gpurt_launch(stream, overrun, &one, args, 1));
    OK(gpurt_free(memory));
    FAILS(gpurt_device_synchronize(device), OVERRUN, "just past the end");
}

static gpurt_error_t count_pinned(void* pinned, gpurt_memory_kind_t kind, size_t bytes, void** pointer) {
    if (kind == GPURT_MEMORY_PINNED) *(size_t*)pinned += bytes;
    return gpurt_default_malloc(kind, bytes, pointer);
}

static gpurt_error_t release(void* user, gpurt_memory_kind_t kind, size_t bytes, void* pointer) {
    return (void)user, (void)kind, (void)bytes, gpurt_default_free(pointer);
}

// Returns the pinned memory that a small upload takes.
static size_t staging_with(gpurt_options_t options) {
    static size_t pinned;
    const gpurt_routines_t routines = {sizeof routines, &pinned, count_pinned, release, NULL, NULL};
    void* memory;
    pinned = 0;
    options.routines = &routines;
    reopen(&options);
    OK(allocate(sizeof pinned, &memory));
    OK(gpurt_memcpy(stream, memory, "1234567", 8, GPURT_HOST_TO_DEVICE));
    return pinned;
}

static void staging_is_limited(void) {
    gpurt_options_t options = GPURT_OPTIONS_DEFAULT;
    options.transfer_threads = 2;
    HOLDS(staging_with(options) == 4 * MIB);
    setenv("GPU_RUNTIME_STAGING_LIMIT", "0", 1);
    HOLDS(staging_with(options) == 0);
    options.staging_limit = 4 * MIB;
    HOLDS(staging_with(options) == 4 * MIB);
    options.flags = GPURT_OPEN_NO_STAGING;
    HOLDS(staging_with(options) == 0);
    unsetenv("GPU_RUNTIME_STAGING_LIMIT");
}

static void bad_options_are_refused(void) {
    const char* variables[] = {"GPU_RUNTIME_POOL", "GPU_RUNTIME_POOL_LIMIT", "GPU_RUNTIME_TRANSFER_THREADS",
                               "GPU_RUNTIME_STAGING_LIMIT", "GPU_RUNTIME_GUARD_BYTES"};
    struct { gpurt_options_t known; size_t newer; } longer = {GPURT_OPTIONS_DEFAULT, 0};
    gpurt_device_t* none;
    for (int i = 0; i < 5; i++) {
        setenv(variables[i], "-1", 1);
        FAILS(gpurt_device_open_with(NULL, &none), INVALID_VALUE, variables[i]);
        unsetenv(variables[i]);
    }

    longer.known.size = offsetof(gpurt_options_t, guard_bytes);
    FAILS(gpurt_device_open_with(&longer.known, &none), INVALID_VALUE, "sizeof(gpurt_options_t)");
    longer.known.size = sizeof longer;
    reopen(&longer.known);
    longer.newer = 1;
    FAILS(gpurt_device_open_with(&longer.known, &none), INVALID_VALUE, "update the library");
    longer.known.size = sizeof longer.known;
    longer.known.flags = 4;
    FAILS(gpurt_device_open_with(&longer.known, &none), INVALID_VALUE, "flags");
    HOLDS(!none);
}

static void* default_stream(void* unused) {
    gpurt_stream_t* shared;
    OK(gpurt_device_stream(GPURT_DEFAULT_DEVICE, &shared));
    return (void)unused, shared;
}

static void the_default_device_is_shared_until_a_thread_chooses(void) {
    void *memory, *first = default_stream(NULL), *on_thread;
    pthread_t thread;
    OK(gpurt_malloc(GPURT_DEFAULT_STREAM, GPURT_MEMORY_DEVICE, 4, &memory));
    OK(gpurt_memset(first, memory, 0, 4));
    FAILS(gpurt_stream_destroy(GPURT_DEFAULT_STREAM), INVALID_VALUE, "shared");

    OK(gpurt_device_make_current(device));
    HOLDS(!pthread_create(&thread, NULL, default_stream, NULL) && !pthread_join(thread, &on_thread));
    HOLDS(default_stream(NULL) == stream && on_thread == first);
    FAILS(gpurt_memset(GPURT_DEFAULT_STREAM, memory, 0, 4), WRONG_DEVICE, "another device");

    OK(gpurt_device_make_current(GPURT_DEFAULT_DEVICE));
    HOLDS(default_stream(NULL) == first);

    OK(gpurt_device_make_current(device));
    FAILS(gpurt_set_device(99), NO_DEVICE, ":99");
    FAILS(gpurt_set_device(-1), INVALID_VALUE, "number");
    OK(gpurt_set_device(0));
    HOLDS(default_stream(NULL) == first);
    OK(gpurt_device_close(GPURT_DEFAULT_DEVICE) | gpurt_device_close(GPURT_DEFAULT_DEVICE));
    FAILS(gpurt_free(memory), INVALID_VALUE, "freed");
    HOLDS(default_stream(NULL) != first);
}

static void a_backend_is_the_default_unless_the_user_names_a_device(void) {
    const char* selector;
    FAILS(gpurt_set_default_backend("metal"), INVALID_VALUE, "metal");
    OK(gpurt_set_default_backend("host"));
    setenv("GPU_RUNTIME_DEVICE", "cuda:99", 1);
    FAILS(gpurt_set_device(0), NO_DEVICE, "cuda:99");
    unsetenv("GPU_RUNTIME_DEVICE");
    reopen(NULL);
    OK(gpurt_device_selector(device, &selector));
    HOLDS(!strcmp(selector, "host"));
}

static void checked_mode_reports_an_overrun(void) {
    gpurt_options_t options = GPURT_OPTIONS_DEFAULT;
    options.selector = "host";
    setenv("GPU_RUNTIME_CHECK", "1", 1);
    // The second device's launch is in bounds.
    for (uint64_t n = 4; n >= 3; n--) {
        gpurt_device_t* checked;
        gpurt_stream_t* its_stream;
        gpurt_module_t* module;
        gpurt_kernel_t* saxpy;
        float a = 2, *x, *y;
        OK(gpurt_device_open_with(&options, &checked));
        OK(gpurt_device_stream(checked, &its_stream));
        OK(gpurt_malloc(its_stream, GPURT_MEMORY_DEVICE, 4 * sizeof(float), (void**)&x));
        OK(gpurt_malloc(its_stream, GPURT_MEMORY_DEVICE, 3 * sizeof(float), (void**)&y));
        OK(gpurt_compile(checked, SAXPY, 0, NULL, 0, &module));
        OK(gpurt_module_kernel(module, "saxpy", &saxpy));
        gpurt_arg_t args[] = {GPURT_VALUE(a), GPURT_POINTER(x), GPURT_POINTER(y), GPURT_VALUE(n)};
        OK(gpurt_launch_for(its_stream, saxpy, n, args, 4));
        if (n == 3) {
            OK(gpurt_device_close(checked));
        } else {
            FAILS(gpurt_stream_synchronize(its_stream), KERNEL_FAULT, "(element 3) of parameter 3 (`y`)");
            HOLDS(gpurt_last_driver_code() == 1);
            FAILS(gpurt_device_close(checked), KERNEL_FAULT, "kernel `saxpy`, item 3 of group 0 at kernel.c:1");
        }
    }
    unsetenv("GPU_RUNTIME_CHECK");
}

int main(void) {
    gpurt_options_t guarded = GPURT_OPTIONS_DEFAULT;
    HOLDS(gpurt_version() == GPURT_VERSION && GPURT_VERSION >= 1000);
    the_pool_is_limited_and_counted();
    checked_mode_reports_an_overrun();
    the_pool_is_turned_off();
    the_pool_is_expandable();
    guarded.guard_bytes = 1;
    guard_bytes_show_an_overrun(&guarded);
    setenv("GPU_RUNTIME_GUARD_BYTES", "1k", 1);
    guard_bytes_show_an_overrun(NULL);
    unsetenv("GPU_RUNTIME_GUARD_BYTES");
    staging_is_limited();
    bad_options_are_refused();
    the_default_device_is_shared_until_a_thread_chooses();
    a_backend_is_the_default_unless_the_user_names_a_device();
    puts("options: ok");
}
