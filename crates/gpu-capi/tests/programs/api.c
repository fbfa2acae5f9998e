// Tests gpu_runtime.h from C99, on the default device.
#include <gpu_runtime.h>

#include "expect.h"

enum { N = 100000 };
static float sent[N], back[N];
static gpurt_device_t* device;
static gpurt_stream_t* stream;

static uint64_t attribute(gpurt_attribute_t which) {
    uint64_t value;
    OK(gpurt_device_attribute(device, which, &value));
    return value;
}

static float* upload(void) {
    void* memory;
    OK(gpurt_malloc(stream, GPURT_MEMORY_DEVICE, sizeof sent, &memory));
    OK(gpurt_memcpy(stream, memory, sent, sizeof sent, GPURT_HOST_TO_DEVICE));
    return memory;
}

static void every_memory_kind_can_be_copied(void) {
    for (gpurt_memory_kind_t kind = GPURT_MEMORY_DEVICE; kind <= GPURT_MEMORY_MANAGED; kind++) {
        void *memory, *base;
        size_t bytes;
        gpurt_memory_kind_t found;
        if (kind == GPURT_MEMORY_MAPPED && !attribute(GPURT_HAS_MAPPED_MEMORY)) {
            FAILS(gpurt_malloc(stream, kind, 1, &memory), UNSUPPORTED, "Mapped");
            continue;
        }
        OK(gpurt_malloc(stream, kind, sizeof sent, &memory));
        float *floats = memory, *source = upload();
        HOLDS(gpurt_allocation_at(floats + 9, &base, &bytes, &found) && base == memory && bytes == sizeof sent && found == kind);
        OK(gpurt_memcpy(stream, floats, source, sizeof sent, GPURT_INFERRED));
        OK(gpurt_memset(stream, floats + 2, 0, sizeof(float)));
        OK(gpurt_memcpy(stream, back, floats + 1, 3 * sizeof(float), GPURT_INFERRED));
        HOLDS(back[0] == 1 && back[1] == 0 && back[2] == 3);
        if (kind != GPURT_MEMORY_DEVICE) {
            OK(gpurt_map(floats, sizeof sent));
            HOLDS(floats[N - 1] == N - 1);
            OK(gpurt_unmap(floats));
        }
        OK(gpurt_free(memory) | gpurt_free(source));
        HOLDS(!gpurt_allocation_at(memory, NULL, NULL, NULL) && !gpurt_allocation_at(back, NULL, NULL, NULL));
    }
}

static size_t rows_make_the_round_trip(void) {
    void* image;
    size_t pitch;
    OK(gpurt_malloc_pitched(stream, 12, 50, &image, &pitch));
    OK(gpurt_memcpy_2d(stream, image, pitch, sent, 40, 12, 50, GPURT_HOST_TO_DEVICE));
    OK(gpurt_memcpy_2d(stream, back, 4, (char*)image + 8, pitch, 4, 50, GPURT_DEVICE_TO_HOST));
    HOLDS(back[0] == 2 && back[49] == 492);
    FAILS(gpurt_memcpy_2d(stream, image, pitch, sent, 40, 12, 51, GPURT_INFERRED), OUT_OF_BOUNDS, "destination");
    OK(gpurt_free(image));
    return pitch;
}

static void kernels_run_in_order_across_streams(void) {
    gpurt_stream_t* other;
    gpurt_module_t* module;
    gpurt_kernel_t *saxpy, *absent;
    gpurt_event_t *start, *end;
    const char* options[] = {"-DUNUSED=1"};
    OK(gpurt_stream_create(device, true, &other));
    FAILS(gpurt_compile(device, "\nKERNEL void k() { oops; }", 0, NULL, 0, &module), COMPILE, "oops");
    OK(gpurt_compile(device, SAXPY, GPURT_NO_CONTRACTION, options, 1, &module));
    FAILS(gpurt_module_kernel(module, "daxpy", &absent), NOT_FOUND, "saxpy");
    OK(gpurt_module_kernel(module, "saxpy", &saxpy));
    OK(gpurt_module_destroy(module));

    float a = 2, *x = upload(), *y = upload();
    double seconds = -1;
    uint64_t n = N - 1;
    gpurt_arg_t args[] = {GPURT_VALUE(a), GPURT_POINTER(x + 1), GPURT_POINTER(y), GPURT_VALUE(n)};
    gpurt_grid_t grid = {{3, 1, 1}, {64, 1, 1}, 0};
    OK(gpurt_event_record(other, &start));
    OK(gpurt_launch_for(other, saxpy, n, args, 4));
    OK(gpurt_event_record(other, &end));
    OK(gpurt_stream_wait(stream, start));
    OK(gpurt_launch(stream, saxpy, &grid, args, 4));
    OK(gpurt_memcpy(other, back, y, sizeof back, GPURT_DEVICE_TO_HOST));
    for (int i = 0; i < N - 1; i++) HOLDS(back[i] == i + 4 * (i + 1));
    OK(gpurt_event_synchronize(end));
    OK(gpurt_event_elapsed(start, end, &seconds));
    HOLDS(seconds >= 0);

    FAILS(gpurt_launch(stream, saxpy, &grid, args, 3), ARGUMENT_MISMATCH, "4 arguments");
    args[0] = (gpurt_arg_t)GPURT_VALUE(seconds);
    FAILS(gpurt_launch(stream, saxpy, &grid, args, 4), ARGUMENT_MISMATCH, "8 bytes");
    args[1] = (gpurt_arg_t)GPURT_POINTER(sent);
    FAILS(gpurt_launch(stream, saxpy, &grid, args, 4), INVALID_VALUE, "not this library's");
    OK(gpurt_event_destroy(start) | gpurt_kernel_destroy(saxpy) | gpurt_stream_destroy(other));
    FAILS(gpurt_stream_synchronize(other), INVALID_VALUE, "not a live stream");
}

static void a_variable_is_written_and_read(void) {
    gpurt_module_t* module;
    if (!attribute(GPURT_HAS_GLOBALS)) return;
    OK(gpurt_compile(device, "VARIABLE float table[2]; KERNEL void k() { table[0] = 1; }", 0, NULL, 0, &module));
    OK(gpurt_global_write(stream, module, "table", sent + 5, 8));
    OK(gpurt_global_read(stream, module, "table", back, 8));
    HOLDS(back[0] == 5 && back[1] == 6);
}

static void a_foreign_call_declares_its_memory(void) {
    float* x = upload();
    gpurt_span_t span;
    FAILS(gpurt_foreign_use(x, 4, true, &span), INVALID_VALUE, "no foreign call");
    OK(gpurt_foreign_begin(stream, GPURT_FOREIGN_ASYNC));
    OK(gpurt_foreign_use(x + 1, 4, true, &span));
    HOLDS(span.device_pointer == x + 1 && gpurt_tracking_is_suspended());
    OK(gpurt_foreign_end());
    HOLDS(!gpurt_tracking_is_suspended());
    FAILS(gpurt_foreign_end(), INVALID_VALUE, "no foreign call");
}

static void bad_input_is_refused(void) {
    float *x = upload(), *freed = upload();
    void* memory = x;
    gpurt_device_t* none;
    OK(gpurt_free(freed) | gpurt_free(NULL) | gpurt_stream_destroy(NULL) | gpurt_device_close(NULL));
    FAILS(gpurt_free(freed), INVALID_VALUE, "freed");
    FAILS(gpurt_free(x + 1), INVALID_VALUE, "not its start");
    FAILS(gpurt_free(sent), INVALID_VALUE, "not this library's");
    FAILS(gpurt_memcpy(stream, back, freed, 4, GPURT_INFERRED), INVALID_VALUE, "freed");
    FAILS(gpurt_memcpy(stream, back, x + N, 4, GPURT_INFERRED), INVALID_VALUE, "past the end");
    FAILS(gpurt_memcpy(stream, x + 1, sent, sizeof sent, GPURT_INFERRED), OUT_OF_BOUNDS, "destination");
    FAILS(gpurt_memcpy(stream, x, NULL, 4, GPURT_INFERRED), INVALID_VALUE, "null");
    FAILS(gpurt_memcpy(stream, x, sent, 4, -1), INVALID_VALUE, "direction");
    FAILS(gpurt_memset(stream, x, 0, SIZE_MAX), OUT_OF_BOUNDS, "allocation of 400000");
    FAILS(gpurt_map(x, 4), INVALID_VALUE, "device memory");
    FAILS(gpurt_malloc(stream, GPURT_MEMORY_DEVICE, 4, NULL), INVALID_VALUE, "null");
    FAILS(gpurt_malloc((gpurt_stream_t*)device, GPURT_MEMORY_DEVICE, 4, &memory), INVALID_VALUE, "stream");
    FAILS(gpurt_malloc(stream, GPURT_MEMORY_DEVICE, SIZE_MAX, &memory), OUT_OF_MEMORY, "never fit");
    FAILS(gpurt_stream_destroy(stream), INVALID_VALUE, "shared");
    FAILS(gpurt_device_open("cdua", NULL, &none), NO_DEVICE, "host");
    FAILS(gpurt_default_copy(), INVALID_VALUE, "routine");
    HOLDS(!memory && !none && !strcmp(gpurt_error_name(GPURT_ERROR_OVERLAP), "GPURT_ERROR_OVERLAP") && *gpurt_error_string(-5));
    OK(gpurt_device_trim(device) | gpurt_device_synchronize(device));
}

// What the replaced routines record: the bytes allocated, one bit for each direction copied, and the 50-row copies.
typedef struct { size_t held, directions, with_rows; } Seen;

static gpurt_error_t allocate(void* seen, gpurt_memory_kind_t kind, size_t bytes, void** pointer) {
    if (bytes > 100 << 20) return GPURT_ERROR_OUT_OF_MEMORY;
    ((Seen*)seen)->held += bytes;
    return gpurt_default_malloc(kind, bytes, pointer);
}

static gpurt_error_t release(void* seen, gpurt_memory_kind_t kind, size_t bytes, void* pointer) {
    (void)kind;
    ((Seen*)seen)->held -= bytes;
    return gpurt_default_free(pointer);
}

static size_t pitch(void* seen, size_t width) { return (void)seen, width + 20; }

static gpurt_error_t copy(void* seen, const gpurt_copy_t* what) {
    ((Seen*)seen)->directions |= 1u << what->kind;
    ((Seen*)seen)->with_rows += what->rows == 50;
    return gpurt_default_copy();
}

static void routines_are_replaced(void) {
    Seen seen = {0, 0, 0};
    void* memory;
    gpurt_routines_t routines = {sizeof routines, &seen, allocate, NULL, pitch, copy};
    FAILS(gpurt_device_open(NULL, &routines, &device), INVALID_VALUE, "together");
    routines.release = release;
    OK(gpurt_device_open(NULL, &routines, &device));
    OK(gpurt_device_stream(device, &stream));
    every_memory_kind_can_be_copied();
    HOLDS(rows_make_the_round_trip() == 32 && seen.held > 0 && seen.directions == 14 && seen.with_rows == 2);
    FAILS(gpurt_malloc(stream, GPURT_MEMORY_DEVICE, 101 << 20, &memory), OUT_OF_MEMORY, "allocate routine");
    OK(gpurt_device_close(device));
    HOLDS(seen.held == 0);
}

int main(void) {
    const char *name, *selector;
    size_t count;
    for (int i = 0; i < N; i++) sent[i] = i;
    OK(gpurt_device_count("host", &count));
    OK(gpurt_device_open(NULL, NULL, &device));
    OK(gpurt_device_stream(device, &stream) | gpurt_device_name(device, &name) | gpurt_device_selector(device, &selector));
    HOLDS(count == 1 && attribute(GPURT_COMPUTE_UNITS) > 0);
    printf("gpu_runtime.h on %s (%s): ", name, selector);

    every_memory_kind_can_be_copied();
    HOLDS(rows_make_the_round_trip() == 256);
    kernels_run_in_order_across_streams();
    a_variable_is_written_and_read();
    a_foreign_call_declares_its_memory();
    bad_input_is_refused();

    float* left = upload();
    OK(gpurt_device_close(device));
    FAILS(gpurt_device_close(device), INVALID_VALUE, "not a live device");
    FAILS(gpurt_stream_synchronize(stream), INVALID_VALUE, "not a live stream");
    FAILS(gpurt_free(left), INVALID_VALUE, "freed");
    routines_are_replaced();
    puts("ok");
}
