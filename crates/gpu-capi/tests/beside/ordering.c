// Tests implicit ordering: the library's work and the program's own kernels, on every pair of kinds of stream.
#define _DEFAULT_SOURCE
#include <gpu_runtime.h>
#include <unistd.h>

#include "../programs/expect.h"
#include "vendor.h"

#define DEVICE GPURT_DEFAULT_DEVICE
#define SHARED GPURT_DEFAULT_STREAM

// A stream that the library knows, and its raw handle.
typedef struct { gpurt_stream_t* stream; void* raw; } Place;

static Place expose(gpurt_stream_t* stream) {
    Place place = {stream, NULL};
    OK(gpurt_raw_stream(stream, &place.raw));
    return place;
}

static gpurt_stream_t* create(unsigned flags) {
    gpurt_stream_t* stream;
    OK(gpurt_stream_create_with(DEVICE, flags, &stream));
    return stream;
}

static Place adopt(void) {
    Place place = {NULL, vendor_stream_create()};
    OK(gpurt_stream_adopt(DEVICE, place.raw, &place.stream));
    return place;
}

static int* allocate(gpurt_stream_t* stream, gpurt_memory_kind_t kind) {
    void* memory;
    OK(gpurt_malloc(stream, kind, 2 * sizeof(int), &memory));
    return memory;
}

static int get(gpurt_stream_t* stream, const int* memory) {
    int value = -1;
    OK(gpurt_memcpy(stream, &value, memory, sizeof value, GPURT_INFERRED));
    return value;
}

static int settled(const int* memory) {
    OK(gpurt_device_synchronize(DEVICE));
    return get(SHARED, memory);
}

static void dawdle(void* user) { (void)user, usleep(10000); }

static void copies_and_fills_are_ordered(void* raw, gpurt_stream_t* stream) {
    int* x = allocate(stream, GPURT_MEMORY_DEVICE);
    const int three = 3;
    vendor_store(raw, x, 0);
    vendor_slow_store(raw, x, 7);
    HOLDS(get(stream, x) == 7);

    vendor_slow_store(raw, x, 8);
    OK(gpurt_memset(stream, x, 0, sizeof(int)));
    vendor_wait(raw);
    HOLDS(settled(x) == 0);

    OK(gpurt_stream_run_on_host(stream, dawdle, NULL));
    OK(gpurt_memcpy(stream, x, &three, sizeof three, GPURT_HOST_TO_DEVICE));
    vendor_copy(raw, x + 1, x);
    vendor_wait(raw);
    HOLDS(settled(x + 1) == 3);
    OK(gpurt_free(x));
}

static void device_memory_is_reused_in_order(void* before, void* after, gpurt_stream_t* stream) {
    int* x = allocate(stream, GPURT_MEMORY_DEVICE);
    vendor_slow_store(before, x, 7);
    OK(gpurt_free(x));
    HOLDS(allocate(stream, GPURT_MEMORY_DEVICE) == x);
    vendor_store(after, x, 1);
    vendor_wait(before);
    vendor_wait(after);
    HOLDS(get(SHARED, x) == 1);
    OK(gpurt_free(x));
}

static void the_host_waits(void* raw) {
    int* x = allocate(SHARED, GPURT_MEMORY_MANAGED);
    OK(gpurt_unmap(x));
    vendor_slow_store(raw, x, 5);
    OK(gpurt_map(x, sizeof(int)));
    HOLDS(*x == 5);

    OK(gpurt_unmap(x));
    vendor_slow_store(raw, x, 7);
    OK(gpurt_free(x) | gpurt_stream_synchronize(SHARED));
    x = allocate(SHARED, GPURT_MEMORY_MANAGED);
    *x = 1;
    vendor_wait(raw);
    HOLDS(*x == 1);
    OK(gpurt_free(x));
    if (!vendor_is_like_cuda) return;

    x = allocate(SHARED, GPURT_MEMORY_MAPPED);
    vendor_slow_store(raw, x, 6);
    HOLDS(get(SHARED, x) == 6);
    vendor_slow_store(raw, x, 7);
    OK(gpurt_device_synchronize(DEVICE));
    HOLDS(*x == 7 && vendor_is_idle(raw));
    OK(gpurt_free(x));
}

// `writer` is a stream of ours that fills the memory, or null for a kernel on `raw`.
static void a_small_upload_waits_for_its_source(void* raw, gpurt_stream_t* writer, gpurt_stream_t* stream) {
    const gpurt_memory_kind_t kinds[] = {GPURT_MEMORY_MAPPED, GPURT_MEMORY_MANAGED};
    for (int i = 0; i < 2; i++) {
        int *x = allocate(SHARED, GPURT_MEMORY_DEVICE), *source = allocate(SHARED, kinds[i]);
        OK(gpurt_device_synchronize(DEVICE));
        vendor_slow_store(raw, writer ? x + 1 : source, 7);
        if (writer) OK(gpurt_memcpy(writer, source, x + 1, sizeof(int), GPURT_INFERRED));
        OK(gpurt_memcpy(stream, x, source, sizeof(int), GPURT_INFERRED));
        HOLDS(settled(x) == 7);
        OK(gpurt_free(x) | gpurt_free(source));
    }
}

static void a_stream_and_its_events_cover_its_raw_work(Place place) {
    int* x = allocate(SHARED, GPURT_MEMORY_MAPPED);
    gpurt_event_t* event;
    bool idle = false;
    vendor_slow_store(place.raw, x, 1);
    OK(gpurt_stream_synchronize(place.stream));
    HOLDS(*x == 1);
    vendor_slow_store(place.raw, x, 2);
    while (!idle) OK(gpurt_stream_is_idle(place.stream, &idle));
    HOLDS(*x == 2);
    vendor_slow_store(place.raw, x, 3);
    OK(gpurt_event_record(place.stream, &event));
    OK(gpurt_event_synchronize(event));
    HOLDS(*x == 3);
    OK(gpurt_event_destroy(event) | gpurt_free(x));
}

// As cudaMemcpy does, a copy on the shared stream has finished with pinned memory when it returns.
static void the_shared_stream_waits_for_pinned_memory(void* raw) {
    int *x = allocate(SHARED, GPURT_MEMORY_DEVICE), *pinned = allocate(SHARED, GPURT_MEMORY_PINNED);
    vendor_slow_store(raw, x, 7);
    OK(gpurt_memcpy(SHARED, pinned, x, sizeof(int), GPURT_DEVICE_TO_HOST));
    HOLDS(*pinned == 7);
    vendor_slow_store(raw, x, 8);
    OK(gpurt_memcpy(SHARED, x, pinned, sizeof(int), GPURT_HOST_TO_DEVICE));
    *pinned = 9;
    HOLDS(settled(x) == 7);
    OK(gpurt_free(x) | gpurt_free(pinned));
}

static void a_stream_is_ordered_from_its_first_raw_use_to_after_its_last(void) {
    gpurt_stream_t *writer = create(0), *late = create(0);
    int* x = allocate(SHARED, GPURT_MEMORY_DEVICE);
    const int four = 4;
    OK(gpurt_stream_run_on_host(writer, dawdle, NULL));
    OK(gpurt_memcpy(writer, x, &four, sizeof four, GPURT_HOST_TO_DEVICE));
    void* raw = expose(late).raw;
    vendor_copy(raw, x + 1, x);
    HOLDS(settled(x + 1) == 4);

    vendor_slow_store(raw, x, 7);
    OK(gpurt_stream_destroy(late));
    HOLDS(get(writer, x) == 7);
    OK(gpurt_stream_destroy(writer) | gpurt_free(x));
}

static void hold(void* is_released) {
    while (!__atomic_load_n((int*)is_released, __ATOMIC_ACQUIRE)) usleep(100);
}

// If the copy waited for the other stream, this would never return.
static void a_non_blocking_stream_overlaps(gpurt_stream_t* held, gpurt_stream_t* stream) {
    int* x = allocate(SHARED, GPURT_MEMORY_DEVICE);
    int is_released = 0;
    OK(gpurt_memset(stream, x, 1, sizeof(int)));
    HOLDS(settled(x) == 0x01010101);
    OK(gpurt_stream_run_on_host(held, hold, &is_released));
    OK(gpurt_memset(stream, x, 0, sizeof(int)));
    HOLDS(get(stream, x) == 0);
    __atomic_store_n(&is_released, 1, __ATOMIC_RELEASE);
    OK(gpurt_stream_synchronize(held) | gpurt_free(x));
}

// Runs every case on the first `count` places.
static void run_on(const Place* places, int count, gpurt_stream_t* unexposed) {
    for (int i = 0; i < count; i++) {
        the_host_waits(places[i].raw);
        the_shared_stream_waits_for_pinned_memory(places[i].raw);
        if (vendor_is_like_cuda) a_stream_and_its_events_cover_its_raw_work(places[i]);
        copies_and_fills_are_ordered(places[i].raw, unexposed);
        if (vendor_is_like_cuda) a_small_upload_waits_for_its_source(places[i].raw, NULL, unexposed);
        for (int j = 0; j < count; j++) {
            copies_and_fills_are_ordered(places[i].raw, places[j].stream);
            device_memory_is_reused_in_order(places[i].raw, places[j].raw, places[j].stream);
            if (!vendor_is_like_cuda) continue;
            a_small_upload_waits_for_its_source(places[i].raw, NULL, places[j].stream);
            a_small_upload_waits_for_its_source(places[i].raw, unexposed, places[j].stream);
        }
    }
}

int main(void) {
    void* context;
    size_t raw_device;
    alarm(120);
    OK(gpurt_raw_context(DEVICE, &context) | gpurt_raw_device(DEVICE, &raw_device));
    vendor_open(context, raw_device);

    // The library does less when fewer streams are exposed, so the cases run again as each is added.
    Place places[4] = {{SHARED, NULL}};
    gpurt_stream_t* unexposed = create(0);
    if (!vendor_is_like_cuda) places[0] = expose(SHARED);
    run_on(places, 1, unexposed);
    a_stream_is_ordered_from_its_first_raw_use_to_after_its_last();
    OK(gpurt_raw_stream_create(DEVICE, 0, &places[1].raw));
    places[1].stream = gpurt_stream_of(places[1].raw);
    run_on(places, 2, unexposed);
    places[2] = expose(create(GPURT_STREAM_HIGH_PRIORITY));
    device_memory_is_reused_in_order(places[1].raw, places[2].raw, SHARED);
    places[3] = adopt();
    run_on(places, 4, unexposed);

    const Place apart = expose(create(GPURT_STREAM_NON_BLOCKING));
    copies_and_fills_are_ordered(apart.raw, apart.stream);
    device_memory_is_reused_in_order(apart.raw, places[1].raw, SHARED);
    device_memory_is_reused_in_order(places[0].raw, apart.raw, apart.stream);
    the_host_waits(apart.raw);
    a_non_blocking_stream_overlaps(places[1].stream, apart.stream);

    HOLDS(gpurt_stream_of(places[3].raw) == places[3].stream && gpurt_stream_of(NULL) == SHARED);
    OK(gpurt_stream_destroy(places[3].stream));
    FAILS(gpurt_stream_synchronize(gpurt_stream_of(places[3].raw)), INVALID_VALUE, "not a live stream");
    vendor_wait(places[3].raw);
    vendor_stream_destroy(places[3].raw);
    FAILS(gpurt_stream_synchronize(gpurt_stream_of(&context)), INVALID_VALUE, "gpurt_stream_adopt");
    OK(gpurt_device_synchronize(DEVICE));
    puts("implicit ordering: ok");
}
