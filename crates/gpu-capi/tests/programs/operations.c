// Tests 3D, batched and peer copies, files, registered and managed memory, typed arguments and callbacks, on the
// default device.
#define _DEFAULT_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <gpu_runtime.h>
#include <semaphore.h>
#include <unistd.h>

#include "expect.h"

#define DEVICE GPURT_DEFAULT_DEVICE
#define STREAM GPURT_DEFAULT_STREAM

enum { N = 4096, INT = sizeof(int) };
static int sent[N], back[N];

static bool has(gpurt_attribute_t which, const char* what) {
    uint64_t value;
    OK(gpurt_device_attribute(DEVICE, which, &value));
    if (!value) printf("skipped %s; ", what);
    return value;
}

static int* upload(gpurt_stream_t* stream) {
    void* memory;
    OK(gpurt_malloc(stream, GPURT_MEMORY_DEVICE, sizeof sent, &memory));
    OK(gpurt_memcpy(stream, memory, sent, sizeof sent, GPURT_HOST_TO_DEVICE));
    return memory;
}

// `cube` is 16 elements along each axis.
static void a_box_is_copied(void) {
    int* cube = upload(STREAM);
    const size_t row = 16 * INT, layer = 256 * INT;
    OK(gpurt_memcpy_3d(STREAM, cube + 8, row, layer, cube + 273, row, layer, 2 * INT, 3, 4, GPURT_DEVICE_TO_DEVICE));
    OK(gpurt_memcpy_3d(STREAM, back, 2 * INT, 6 * INT, cube + 8, row, layer, 2 * INT, 3, 4, GPURT_INFERRED));
    for (int i = 0; i < 24; i++) HOLDS(back[i] == 273 + i % 2 + i / 2 % 3 * 16 + i / 6 * 256);
    FAILS(gpurt_memcpy_3d(STREAM, cube, row, layer, cube + 256, row, layer, INT, 1, 2, GPURT_INFERRED), OVERLAP, "share");
    FAILS(gpurt_memcpy_3d(STREAM, cube, row, layer, sent, row, row, INT, 1, 17, GPURT_INFERRED), OUT_OF_BOUNDS, "destination");
    FAILS(gpurt_memcpy_3d(STREAM, cube, row, row, sent, row, layer, INT, 2, 2, GPURT_INFERRED), INVALID_VALUE, "layer pitch");
    OK(gpurt_memcpy_3d(STREAM, NULL, 0, 0, NULL, 0, 0, INT, 1, 0, GPURT_INFERRED) | gpurt_free(cube));
}

static void a_batch_is_done_whole_or_not_at_all(void) {
    enum { EACH = 100 };
    gpurt_batched_copy_t copies[3 * EACH + 1] = {{NULL, NULL, 0}};
    int* x = upload(STREAM);
    for (int i = 0; i < EACH; i++) {
        copies[3 * i + 1] = (gpurt_batched_copy_t){x + 2 * i, sent + 3000 + i, INT};
        copies[3 * i + 2] = (gpurt_batched_copy_t){back + i, x + 1000 + 3 * i, INT};
        copies[3 * i + 3] = (gpurt_batched_copy_t){x + 2 * i + 1, x + 1000, INT};
    }
    OK(gpurt_memcpy_batch(STREAM, copies, 3 * EACH + 1) | gpurt_memcpy_batch(STREAM, NULL, 0));
    OK(gpurt_memcpy(STREAM, back + EACH, x, 2 * EACH * INT, GPURT_INFERRED));
    for (int i = 0; i < EACH; i++) HOLDS(back[i] == 1000 + 3 * i && back[EACH + 2 * i] == 3000 + i && back[EACH + 2 * i + 1] == 1000);

    gpurt_batched_copy_t bad[] = {{x, x + 500, INT}, {x + N - 1, sent, 2 * INT}};
    FAILS(gpurt_memcpy_batch(STREAM, bad, 2), OUT_OF_BOUNDS, "copy 1");
    bad[1] = (gpurt_batched_copy_t){back, x, INT};
    FAILS(gpurt_memcpy_batch(STREAM, bad, 2), OVERLAP, "writes");
    bad[1].src = NULL;
    FAILS(gpurt_memcpy_batch(STREAM, bad, 2), INVALID_VALUE, "copy 1");
    OK(gpurt_memcpy(STREAM, back, x, INT, GPURT_INFERRED) | gpurt_free(x));
    HOLDS(back[0] == 3000);
}

static void memory_is_copied_from_a_peer(const char* selector) {
    gpurt_options_t options = GPURT_OPTIONS_DEFAULT;
    gpurt_device_t* peer;
    gpurt_stream_t* on_peer;
    options.selector = selector;
    OK(gpurt_device_open_with(&options, &peer));
    OK(gpurt_device_stream(peer, &on_peer));
    int *ours = upload(STREAM), *theirs = upload(on_peer);
    OK(gpurt_memcpy_peer(STREAM, ours, peer, theirs + 50, 2 * INT));
    OK(gpurt_memcpy_peer(STREAM, ours + 2, DEVICE, ours + 60, INT));
    OK(gpurt_memcpy(STREAM, back, ours, 4 * INT, GPURT_INFERRED));
    HOLDS(back[0] == 50 && back[1] == 51 && back[2] == 60 && back[3] == 3);
    FAILS(gpurt_memcpy_peer(STREAM, ours, DEVICE, theirs, INT), WRONG_DEVICE, "source");
    FAILS(gpurt_memcpy_peer(STREAM, ours, peer, sent, INT), INVALID_VALUE, "source");
    OK(gpurt_device_close(peer) | gpurt_free(ours));
}

static void host_memory_is_registered(void) {
    gpurt_memory_kind_t kind;
    if (!has(GPURT_HAS_HOST_REGISTER, "registering")) {
        FAILS(gpurt_host_register(STREAM, back, sizeof back), UNSUPPORTED, "register");
        return;
    }
    int* x = upload(STREAM);
    OK(gpurt_host_register(STREAM, back, sizeof back));
    FAILS(gpurt_host_register(STREAM, back + 1, INT), INVALID_VALUE, "already");
    FAILS(gpurt_host_register(STREAM, NULL, INT), INVALID_VALUE, "null");
    OK(gpurt_memcpy(STREAM, back + 1, x + 77, INT, GPURT_DEVICE_TO_HOST));
    HOLDS(back[1] == 77 && gpurt_allocation_at(back + 1, NULL, NULL, &kind) && kind == GPURT_MEMORY_PINNED);
    OK(gpurt_free(back) | gpurt_free(x));
    HOLDS(back[1] == 77 && !gpurt_allocation_at(back, NULL, NULL, NULL));
}

static void managed_memory_takes_advice(void) {
    int *managed, *x = upload(STREAM);
    OK(gpurt_malloc(STREAM, GPURT_MEMORY_MANAGED, sizeof sent, (void**)&managed));
    managed[9] = 9;
    if (has(GPURT_HAS_ADVICE, "advice")) {
        for (int advice = GPURT_ADVISE_PREFER_DEVICE; advice >= GPURT_ADVISE_RESET; advice--) OK(gpurt_advise(STREAM, managed, sizeof sent, advice));
        OK(gpurt_prefetch(STREAM, managed, sizeof sent, GPURT_TO_DEVICE) | gpurt_prefetch(STREAM, managed + 8, 8, GPURT_TO_HOST));
        FAILS(gpurt_prefetch(STREAM, x, INT, GPURT_TO_HOST), INVALID_VALUE, "not Managed");
    } else {
        FAILS(gpurt_prefetch(STREAM, managed, INT, GPURT_TO_HOST), UNSUPPORTED, "prefetch");
    }
    FAILS(gpurt_advise(STREAM, managed, INT, 4), INVALID_VALUE, "advice");
    OK(gpurt_memcpy(STREAM, managed, x + 5, INT, GPURT_INFERRED));
    HOLDS(managed[0] == 5 && managed[9] == 9);
    OK(gpurt_free(managed) | gpurt_free(x));
}

static void types_are_checked(void) {
    gpurt_module_t* module;
    gpurt_kernel_t* add;
    const gpurt_grid_t one = {{1, 1, 1}, {1, 1, 1}, 0};
    int amount = 5, *x = upload(STREAM);
    OK(gpurt_compile(DEVICE, "KERNEL void add(int amount, GLOBAL int* x, SHARED_ARRAY(int) tile) { *tile = amount; *x += *tile; }", 0, NULL, 0, &module));
    OK(gpurt_module_kernel(module, "add", &add));
    gpurt_arg_t args[] = {GPURT_VALUE(amount), GPURT_POINTER(x + 1), GPURT_SHARED(INT)};
    for (int i = 0; i < 3; i++) {
        args[i].kind |= GPURT_TYPE_F32;
        FAILS(gpurt_launch(STREAM, add, &one, args, 3), ARGUMENT_MISMATCH, "of f32");
        args[i].kind ^= GPURT_TYPE_F32 ^ GPURT_TYPE_I32;
    }
    OK(gpurt_launch(STREAM, add, &one, args, 3));
    OK(gpurt_memcpy(STREAM, back, x + 1, INT, GPURT_INFERRED));
    HOLDS(back[0] == 6);
    args[0].size = 2;
    FAILS(gpurt_launch(STREAM, add, &one, args, 3), ARGUMENT_MISMATCH, "parameter 1");
    args[0].kind = 0x7f00;
    FAILS(gpurt_launch(STREAM, add, &one, args, 3), INVALID_VALUE, "argument kind");
}

static sem_t called;

static void write_first(void* pinned) { *(int*)pinned = 41; }

static void read_back(void* x, gpurt_error_t status) {
    OK(status | gpurt_memcpy(STREAM, back, x, INT, GPURT_INFERRED));
    sem_post(&called);
}

static void callbacks_run_in_stream_order(void) {
    gpurt_stream_t* stream;
    gpurt_event_t* event;
    bool complete = false;
    void* pinned;
    HOLDS(!sem_init(&called, 0, 0));
    OK(gpurt_stream_create_with(DEVICE, 0, &stream));
    int* x = upload(stream);
    OK(gpurt_malloc(stream, GPURT_MEMORY_PINNED, INT, &pinned));
    OK(gpurt_stream_run_on_host(stream, write_first, pinned));
    OK(gpurt_memcpy(stream, x, pinned, INT, GPURT_INFERRED));
    OK(gpurt_event_record(stream, &event));
    OK(gpurt_stream_on_complete(stream, read_back, x));
    HOLDS(!sem_wait(&called) && back[0] == 41);
    OK(gpurt_event_is_complete(event, &complete));
    HOLDS(complete);
    FAILS(gpurt_stream_on_complete(stream, NULL, NULL), INVALID_VALUE, "null");
    FAILS(gpurt_stream_create_with(DEVICE, 4, &stream), INVALID_VALUE, "flags");
}

static void a_file_is_written_and_read(void) {
    FILE* file = tmpfile();
    const int fd = fileno(file);
    int* memory = upload(STREAM);
    OK(gpurt_write_file(STREAM, fd, 3, memory + 1, 4 * INT));
    HOLDS(pread(fd, back, sizeof back, 3) == 4 * INT && back[0] == 1 && back[3] == 4 && lseek(fd, 0, SEEK_CUR) == 0);
    OK(gpurt_read_file(STREAM, memory + 10, 2 * INT, fd, 3 + INT));
    OK(gpurt_memcpy(STREAM, back, memory + 9, 4 * INT, GPURT_INFERRED));
    HOLDS(back[0] == 9 && back[1] == 2 && back[2] == 3 && back[3] == 12);

    FAILS(gpurt_read_file(STREAM, memory, 5 * INT, fd, 3), OUT_OF_BOUNDS, "only 19 bytes");
    FAILS(gpurt_write_file(STREAM, fd, 0, memory + 1, sizeof sent), OUT_OF_BOUNDS, "allocation");
    FAILS(gpurt_read_file(STREAM, back, INT, fd, 0), INVALID_VALUE, "not this library's memory");
    FAILS(gpurt_read_file(STREAM, memory, INT, -1, 0), INVALID_VALUE, "not an open file");
    const int full = open("/dev/full", O_WRONLY);
    FAILS(gpurt_write_file(STREAM, full, 0, memory, INT), IO, "/dev/full");
    HOLDS(gpurt_last_driver_code() == ENOSPC && close(full) == 0 && fclose(file) == 0);
    FAILS(gpurt_write_file(STREAM, full, 0, memory, INT), INVALID_VALUE, "not an open file");
    OK(gpurt_free(memory));
}

int main(void) {
    for (int i = 0; i < N; i++) sent[i] = i;
    printf("operations: ");
    a_box_is_copied();
    a_batch_is_done_whole_or_not_at_all();
    memory_is_copied_from_a_peer(NULL);
    memory_is_copied_from_a_peer("host");
    a_file_is_written_and_read();
    host_memory_is_registered();
    managed_memory_takes_advice();
    types_are_checked();
    callbacks_run_in_stream_order();
    puts("ok");
}
