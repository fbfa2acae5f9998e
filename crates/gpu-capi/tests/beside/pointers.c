// Tests the vendor's own memory in the library's calls, and runtime.h beside the vendor's launches.
#include <runtime.h>

#include "../programs/expect.h"
#include "vendor.h"

#define STREAM runtime_stream()

enum { N = 1 << 20 };
static int sent[N], back[N];
static void* raw;

static void device_memory_is_copied_and_filled(void) {
    int *theirs = vendor_malloc(sizeof sent), *ours;
    OK(runtime_malloc((void**)&ours, sizeof sent));
    OK(gpurt_memcpy(STREAM, theirs, sent, sizeof sent, GPURT_INFERRED));
    vendor_slow_store(raw, theirs + 5, -5);
    OK(gpurt_memset(STREAM, theirs + 6, 0, sizeof(int)));
    OK(gpurt_memcpy(STREAM, ours, theirs, sizeof sent, GPURT_DEVICE_TO_DEVICE));
    OK(runtime_memcpy_dtoh(back, ours, sizeof back));
    HOLDS(back[5] == -5 && back[6] == 0 && !memcmp(back + 7, sent + 7, sizeof sent - 7 * sizeof(int)));
    OK(runtime_memcpy_dtoh(back, theirs + N - 1, sizeof(int)));
    const gpurt_batched_copy_t batch[] = {{back + 1, theirs + 9, sizeof(int)}, {theirs, sent + 3, sizeof(int)}};
    OK(gpurt_memcpy_batch(STREAM, batch, 2));
    HOLDS(back[0] == N - 1 && back[1] == 9);

    FAILS(gpurt_memcpy(STREAM, theirs + 1, sent, sizeof sent, GPURT_INFERRED), OUT_OF_BOUNDS, "destination");
    FAILS(gpurt_memset(STREAM, theirs + 1, 0, sizeof sent), OUT_OF_BOUNDS, "do not fit");
    FAILS(gpurt_memcpy(STREAM, back, theirs, 4, GPURT_HOST_TO_HOST), INVALID_VALUE, "device memory");
    OK(runtime_memcpy_dtoh(back, theirs, 2 * sizeof(int)));
    HOLDS(back[0] == 3 && back[1] == 1);
    OK(runtime_free(ours));
    OK(gpurt_stream_synchronize(STREAM));
}

static void memory_is_adopted(void) {
    int* theirs = vendor_malloc(sizeof sent);
    gpurt_stream_t* other;
    size_t bytes;
    OK(gpurt_stream_create_with(runtime_device(), GPURT_STREAM_NON_BLOCKING, &other));
    FAILS(gpurt_free(theirs), INVALID_VALUE, "not this library's");
    OK(gpurt_memory_adopt(STREAM, theirs, sizeof sent));
    FAILS(gpurt_memory_adopt(STREAM, theirs + 64, 4), INVALID_VALUE, "already");
    HOLDS(gpurt_allocation_at(theirs + 9, NULL, &bytes, NULL) && bytes == sizeof sent);

    // The fill waits for the slow kernel, and the other stream must wait for the fill.
    vendor_slow_store(raw, theirs, 7);
    OK(gpurt_memset(STREAM, theirs, 1, sizeof(int)));
    OK(gpurt_memcpy(other, back, theirs, sizeof(int), GPURT_INFERRED));
    HOLDS(back[0] == 0x01010101);
    OK(gpurt_free(theirs) | gpurt_stream_destroy(other));
    HOLDS(!gpurt_allocation_at(theirs, NULL, NULL, NULL));
    vendor_free(theirs);
}

// Whatever the stream, a copy has finished with the vendor's host memory when it returns.
static void host_memory_is_copied(int* theirs) {
    int* ours;
    gpurt_stream_t* other;
    OK(gpurt_stream_create(runtime_device(), false, &other));
    OK(runtime_malloc((void**)&ours, sizeof(int)));
    vendor_slow_store(raw, theirs, 7);
    OK(gpurt_memcpy(other, ours, theirs, sizeof(int), GPURT_HOST_TO_DEVICE));
    *theirs = 8;
    vendor_slow_store(raw, theirs + 1, 0);
    OK(gpurt_memcpy(other, theirs + 1, ours, sizeof(int), GPURT_INFERRED));
    HOLDS(theirs[1] == 7);
    vendor_slow_store(raw, theirs, 9);
    OK(gpurt_memcpy(other, back, theirs, sizeof(int), GPURT_INFERRED));
    HOLDS(back[0] == 9);
    FAILS(gpurt_memory_adopt(STREAM, theirs, sizeof(int)), INVALID_VALUE, "not device memory");
    OK(runtime_free(ours) | gpurt_stream_destroy(other));
}

static void a_constant_is_written_by_its_address(void) {
    int* out;
    OK(runtime_malloc((void**)&out, sizeof(int)));
    OK(gpurt_memcpy(STREAM, gpurt_symbol_address(vendor_constant()), sent + 10, 4 * sizeof(int), GPURT_HOST_TO_DEVICE));
    vendor_copy_constant(out);
    OK(runtime_memcpy_dtoh(back, out, sizeof(int)));
    HOLDS(back[0] == 13 && !gpurt_symbol_address(sent));
    (void)gpurt_launch_error();
    OK(runtime_free(out));
}

// The allocation is so large that even the fake driver unmaps it.
static void freed_memory_is_refused(void) {
    int *theirs = vendor_malloc(64 << 20), *ours;
    OK(runtime_malloc((void**)&ours, 64 << 20));
    vendor_free(theirs);
    OK(runtime_free(ours) | gpurt_device_trim(runtime_device()));
    FAILS(gpurt_memcpy(STREAM, back, theirs, 4, GPURT_INFERRED), INVALID_VALUE, "freed");
    FAILS(gpurt_memcpy(STREAM, ours, sent, 4, GPURT_INFERRED), INVALID_VALUE, "freed");
    FAILS(runtime_memcpy_dtoh(back, theirs, 4), INVALID_VALUE, "ordinary host memory");
    FAILS(gpurt_memset(STREAM, theirs, 0, 4), INVALID_VALUE, "freed");
}

// Freeing the first allocation of a chunk would otherwise free its neighbours too.
static void the_vendor_cannot_free_our_memory(void) {
    for (size_t bytes = 4; bytes <= sizeof sent; bytes *= 1024) {
        int* ours;
        OK(runtime_malloc((void**)&ours, bytes));
        HOLDS(!vendor_try_free(ours));
        OK(runtime_memcpy_htod(ours, sent, bytes) | runtime_free(ours));
    }
}

static void a_refused_launch_is_reported(void) {
    OK(gpurt_launch_error());
    vendor_bad_launch();
    FAILS(gpurt_launch_error(), DRIVER, "invalid");
    HOLDS(!strncmp(gpurt_last_driver_name(), "cudaErrorInvalid", 16) && gpurt_last_driver_code());
    OK(gpurt_launch_error());
}

int main(int count, char** arguments) {
    void* context;
    size_t raw_device;
    for (int i = 0; i < N; i++) sent[i] = i;
    OK(runtime_init(RUNTIME_INIT_INFO_DEFAULT));
    OK(gpurt_raw_context(runtime_device(), &context) | gpurt_raw_device(runtime_device(), &raw_device));
    vendor_open(context, raw_device);
    if (count > 1 && !strcmp(arguments[1], "selector")) {
        const char* selector;
        OK(gpurt_device_selector(runtime_device(), &selector));
        return puts(selector) < 0;
    }
    if (count > 1 && !strcmp(arguments[1], "refused")) {
        call_kernel(vendor_bad_launch());
        return 0;
    }

    if (vendor_is_like_cuda) {
        the_vendor_cannot_free_our_memory();
        device_memory_is_copied_and_filled();
        host_memory_is_copied(vendor_malloc_pinned(8));
        host_memory_is_copied(vendor_malloc_managed(8));
        a_constant_is_written_by_its_address();
        freed_memory_is_refused();
        a_refused_launch_is_reported();
    } else {
        OK(gpurt_raw_stream(STREAM, &raw));
    }
    memory_is_adopted();
    OK(runtime_fini());
    puts(vendor_is_like_cuda ? "the vendor's pointers: ok" : "the vendor's pointers: adopting is ok; the rest is skipped on OpenCL");
}
