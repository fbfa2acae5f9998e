/* Programs on CUDA's driver API. Each prints the statuses and the bytes that it sees, which must be the same with and
 * without `gpu-runtime run`. With no argument, it lists the scenarios, and what the report must say about each. */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "driver.h"

#define MIB ((size_t)1 << 20)
/* The size of most copies, and of every buffer. */
#define BYTES (5 * MIB + 3)
#define CAPACITY (40 * MIB)

#define SHOW(call) printf("%s: %d\n", #call, (int)(call))
#define MUST(condition) do { if (!(condition)) fprintf(stderr, "line %d: not %s\n", __LINE__, #condition), _exit(1); } while (0)
#define OK(call) MUST((call) == 0)

static void* context;
static char *host, *back, *device;

static char* new_host_buffer(void) { return mmap(NULL, CAPACITY, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }

static void fill(char* memory, size_t bytes, uint64_t seed) {
    for (size_t i = 0; i < (bytes + 7) / 8; i++) ((uint64_t*)memory)[i] = (seed + i) * 0x9e3779b97f4a7c15 >> 3;
}

static void show_bytes(const char* memory, size_t bytes) {
    uint64_t hash = 0;
    for (size_t i = 0; i < bytes / 8; i++) hash = hash * 1000003 + ((const uint64_t*)memory)[i];
    printf("bytes: %016llx\n", (unsigned long long)hash);
}

/* Reads the device's buffer in copies that are too small to be staged. */
static void show_device(size_t bytes) {
    static char seen[CAPACITY] __attribute__((aligned(8)));
    OK(cuCtxSynchronize());
    for (size_t at = 0; at < bytes; at += MIB) OK(cuMemcpyDtoH_v2(seen + at, device + at, MIB));
    show_bytes(seen, bytes);
}

/* Some libraries load the driver by its path, and so call it behind the stand-in's back. */
static void* in_real_driver(const char* name) {
    Dl_info driver;
    MUST(dladdr(dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuInit"), &driver));
    return dlsym(dlopen(driver.dli_fname, RTLD_NOW), name);
}

static int (*retain)(void**, int) = cuDevicePrimaryCtxRetain;

static void open_device(int ordinal) {
    void *before, *after;
    OK(cuInit(0));
    OK(cuCtxGetCurrent(&before));
    OK(retain(&context, ordinal));
    OK(cuCtxGetCurrent(&after));
    MUST(after == before);
    OK(cuCtxSetCurrent(context));
    OK(cuMemAlloc_v2(&device, CAPACITY));
    OK(cuMemsetD8Async(device, 0xd, CAPACITY, NULL));
    OK(cuCtxSynchronize());
}

static void* new_stream(void) {
    void* stream;
    OK(cuStreamCreate(&stream, 1));
    return stream;
}

static void round_trip(void) {
    static int seed;
    fill(host, BYTES, ++seed);
    OK(cuMemcpyHtoD_v2(device, host, BYTES));
    OK(cuMemcpyDtoH_v2(back, device, BYTES));
    OK(memcmp(host, back, BYTES));
}

/* Counts the threads whose name and state hold `words`. */
static int count_threads(const char* words) {
    int count = 0;
    DIR* tasks = opendir("/proc/self/task");
    for (struct dirent* task; (task = readdir(tasks));) {
        char text[300];
        snprintf(text, sizeof text, "/proc/self/task/%s/stat", task->d_name);
        FILE* file = fopen(text, "r");
        if (!file) continue;
        count += fgets(text, sizeof text, file) && strstr(text, words);
        fclose(file);
    }
    return closedir(tasks), count;
}

static void await_no_threads(const char* words) {
    for (int tries = 0; count_threads(words) > 0; tries++) {
        MUST(tries < 1000);
        usleep(10000);
    }
}

/* Every function, found in every way. */

/* Finds a function as the CUDA runtime does, through the lookup function's answer for itself. */
static void* look_up(const char* name, int version, int flags) {
    int (*lookup)(const char*, void**, int, unsigned long long, int*);
    void* function;
    OK(cuGetProcAddress("cuGetProcAddress", (void**)&lookup, 12000, 0));
    OK(lookup(name, &function, version, flags, NULL));
    return function;
}

static void* find(const char* name, int is_async, int way) {
    char symbol[64];
    const int is_per_thread = way & 1;
    if (way & 2) {
        snprintf(symbol, sizeof symbol, "%s%s", name, is_async ? "Async" : "");
        return look_up(symbol, 12000, is_per_thread ? PER_THREAD : 0);
    }
    const char* stream_suffix = !is_per_thread ? "" : is_async ? "_ptsz" : "_ptds";
    snprintf(symbol, sizeof symbol, "%s%s%s%s", name, is_async ? "Async" : "", strcmp(name, "cuMemcpy") ? "_v2" : "", stream_suffix);
    return dlsym(dlopen("libcuda.so.1", RTLD_NOW), symbol);
}

/* A function that takes no stream ignores that argument. */
typedef int (*Linear)(char*, const char*, size_t, void*);
typedef int (*Shaped)(const void*, void*);

static void linear(void) {
    for (int i = 0; i < 16; i++) {
        const int way = i % 4, is_async = i / 4 % 2, is_unified = i / 8;
        fill(host, BYTES + 16, i);
        SHOW(((Linear)find(is_unified ? "cuMemcpy" : "cuMemcpyHtoD", is_async, way))(device + 1, host + i, BYTES, NULL));
        SHOW(((Linear)find(is_unified ? "cuMemcpy" : "cuMemcpyDtoH", is_async, way))(back + 3, device + 1, BYTES, NULL));
        OK(memcmp(host + i, back + 3, BYTES));
        show_device(6 * MIB);
    }
}

static Base base(int type, char* address) { return type == HOST ? (Base){type, address, NULL, NULL} : (Base){type, NULL, address, NULL}; }

static void rows(void) {
    for (int i = 0; i < 12; i++) {
        const int way = i % 4, is_async = i / 4 == 1, has_gaps = 1 + i % 3;
        const Shaped copy = find(i / 4 == 2 ? "cuMemcpy2DUnaligned" : "cuMemcpy2D", is_async, way);
        const Side2d on_device = {has_gaps & 1 ? 7 : 0, 2, base(way & 1 ? UNIFIED : DEVICE, device), has_gaps & 1 ? 1024 : 1001};
        Side2d on_host = {has_gaps & 2 ? 5 : 0, 3, base(way & 2 ? UNIFIED : HOST, host), has_gaps & 2 ? 1100 : 1001};
        fill(host, 11 * MIB, i);
        SHOW(copy(&(Copy2d){on_host, on_device, 1001, 9000}, NULL));
        on_host.base = base(on_host.base.type, back);
        SHOW(copy(&(Copy2d){on_device, on_host, 1001, 9000}, NULL));
        show_bytes(back, 11 * MIB);
        show_device(10 * MIB);
    }
}

static void layers(void) {
    for (int i = 0; i < 8; i++) {
        const Shaped copy = find("cuMemcpy3D", i / 4, i % 4);
        const Side3d on_device = {8, 1, 2, 0, base(DEVICE, device), NULL, 2048, 510};
        Side3d on_host = {3, 2, 1, 0, base(HOST, host), NULL, 2000, 503};
        fill(host, 8 * MIB, i);
        SHOW(copy(&(Copy3d){on_host, on_device, 1990, 500, 6}, NULL));
        on_host.base = base(HOST, back);
        SHOW(copy(&(Copy3d){on_device, on_host, 1990, 500, 6}, NULL));
        show_bytes(back, 8 * MIB);
        show_device(9 * MIB);
    }
}

/* Ordering. */

static void fill_late(void* start) { usleep(50000), fill(start, BYTES, 77); }
static void be_late(void* unused) { (void)unused, usleep(50000); }

static void ordering(void) {
    void* const streams[] = {NULL, (void*)LEGACY, (void*)PER_THREAD, new_stream()};
    for (size_t i = 0; i < 5; i++) {
        void* const stream = i < 4 ? streams[i] : (void*)PER_THREAD;
        const Linear copy = i < 4 ? cuMemcpyAsync : cuMemcpyAsync_ptsz;
        void* const given = i < 4 ? stream : NULL;

        /* An upload comes after earlier work, and has finished with its source when it returns. */
        fill(host, BYTES, i);
        OK(cuLaunchHostFunc(stream, be_late, NULL));
        OK(cuMemsetD8Async(device, 1, BYTES, stream));
        SHOW(copy(device, host, BYTES, given));
        memset(host, 0, BYTES);
        OK(cuMemsetD8Async(device + BYTES - 100, 2, 10, stream));
        show_device(6 * MIB);

        /* So does a download, whose bytes are there when it returns. */
        OK(cuLaunchHostFunc(stream, be_late, NULL));
        OK(cuMemsetD8Async(device + 7, 3 + i, BYTES, stream));
        SHOW(copy(back, device, BYTES, given));
        show_bytes(back, BYTES);
    }
    /* A synchronous upload reads its source only after earlier work. */
    OK(cuLaunchHostFunc(NULL, fill_late, host));
    SHOW(cuMemcpyHtoD_v2(device, host, BYTES));
    show_device(6 * MIB);
    /* An asynchronous one does so for all but the first 2 MiB. */
    OK(cuLaunchHostFunc(streams[3], fill_late, host + 3 * MIB));
    SHOW(cuMemcpyAsync(device, host, BYTES, streams[3]));
    show_device(6 * MIB);
}

static _Atomic int may_go_on;
static void wait_for_permission(void* unused) { for ((void)unused; !may_go_on;) usleep(1000); }

static void beside_a_blocked_stream(void) {
    OK(cuLaunchHostFunc(new_stream(), wait_for_permission, NULL));
    round_trip();
    may_go_on = 1;
    OK(cuCtxSynchronize());
}

static void reused_stream_handles(void) {
    fill(host, CAPACITY, 1);
    for (size_t i = 0; i < 7; i++) {
        void* stream = new_stream();
        OK(cuLaunchHostFunc(stream, be_late, NULL));
        SHOW(cuMemcpyAsync(device + i * BYTES, host + i * BYTES, BYTES, stream));
        OK(cuStreamDestroy_v2(stream));
        if (i % 2) SHOW(cuMemcpyAsync(device + 7 * BYTES, host + i, 4 * MIB, NULL));
    }
    show_device(CAPACITY);
}

static void* copy_on_own_stream(void* index) {
    char *from = new_host_buffer(), *to = new_host_buffer(), *memory;
    OK(cuCtxSetCurrent(context));
    OK(cuMemAlloc_v2(&memory, CAPACITY));
    void* const stream = (size_t)index % 2 ? new_stream() : (void*)PER_THREAD;
    for (size_t round = 0; round < 6; round++) {
        const size_t bytes = 4 * MIB + round * round * 345678;
        fill(from, bytes, (size_t)index * 100 + round);
        if (round % 2) OK(cuLaunchHostFunc(stream, be_late, NULL));
        OK(cuMemcpyAsync(memory, from, bytes, stream));
        OK(cuMemcpyAsync(to, memory, bytes, stream));
        OK(memcmp(from, to, bytes));
    }
    return NULL;
}

static void threads(void) {
    pthread_t all[6];
    for (size_t i = 0; i < 6; i++) OK(pthread_create(&all[i], NULL, copy_on_own_stream, (void*)i));
    for (size_t i = 0; i < 6; i++) OK(pthread_join(all[i], NULL));
}

/* Idle threads use no CPU time. */
static void sleeping_workers(void) {
    round_trip();
    await_no_threads("(gpu-transfer) R");
}

static void new_destination(void) {
    fill(host, CAPACITY, 1);
    OK(cuMemcpyHtoD_v2(device, host, CAPACITY));
    back[0] = back[CAPACITY - 1] = 9;
    OK(cuMemcpyDtoH_v2(back + 1, device, CAPACITY - 2));
    show_bytes(back, CAPACITY);
}

static void two_devices(void) {
    int count;
    OK(cuDeviceGetCount(&count));
    if (count < 2) exit(77);
    round_trip();
    void* const stream = new_stream();
    char* const first = device;
    open_device(1);
    round_trip();
    /* The first device's stream and memory, while the second is current, and then its memory alone. */
    SHOW(cuMemcpyAsync(back, first, BYTES, stream));
    show_bytes(back, BYTES);
    SHOW(cuMemcpy(first, host, BYTES));
}

/* Copies that are passed on. */

static void both_ways(char* memory, size_t bytes) {
    fill(memory, bytes, 5);
    SHOW(cuMemcpy(device, memory, bytes));
    show_device(9 * MIB);
    SHOW(cuMemcpy(memory, device + 8, bytes));
    OK(cuCtxSynchronize());
    show_bytes(memory, bytes);
}

static void small(void) { both_ways(host, 4 * MIB - 1); }

static void pinned_and_managed(void) {
    char* memory;
    OK(cuMemHostAlloc(&memory, 6 * MIB, 0));
    both_ways(memory, BYTES);
    OK(cuMemAllocManaged(&memory, 6 * MIB, 1));
    both_ways(memory, BYTES);
}

static void partly_registered(void) {
    for (size_t offset = 0; offset < 8 * MIB; offset += 3 * MIB) {
        OK(cuMemHostRegister_v2(host + offset, 2 * MIB, 0));
        both_ways(host, 7 * MIB);
        OK(cuMemHostUnregister(host + offset));
    }
    both_ways(host, 7 * MIB);
}

static void same_side_and_narrow_rows(void) {
    fill(host, CAPACITY, 1);
    SHOW(cuMemcpy(back, host, BYTES));
    SHOW(cuMemcpy(device + 8 * MIB, device, BYTES));
    SHOW(cuMemcpy2D_v2(&(Copy2d){{0, 0, base(HOST, host), 15}, {0, 0, base(DEVICE, device), 32}, 15, 280000}));
    show_bytes(back, BYTES);
    show_device(14 * MIB);
}

static void repeated_copies_on_the_device(void) {
    for (size_t i = 0; i < 70; i++) OK(cuMemcpy(device + 8 * MIB + i, device + i, 4 * MIB));
    both_ways(host, BYTES);
}

static void capture(void) {
    void *stream = new_stream(), *other = new_stream(), *graph;
    size_t nodes;
    fill(host, CAPACITY, 1);
    OK(cuStreamBeginCapture_v2(stream, 0));
    SHOW(cuMemcpyAsync(device, host, BYTES, stream));
    SHOW(cuMemcpyAsync(device + 8 * MIB, host, 20 * MIB, other));
    SHOW(cuMemcpyAsync(back, device + 8 * MIB, BYTES, other));
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuGraphGetNodes(graph, NULL, &nodes));
    SHOW(nodes);
    show_bytes(back, BYTES);
    show_device(28 * MIB);
}

static void capture_with_a_ready_device(void) { capture(); }

/* The stand-in opens its device in this retain, which must not break the capture. */
static void retain_during_capture(void) {
    void *stream = new_stream(), *graph;
    OK(cuStreamBeginCapture_v2(stream, 0));
    SHOW(cuDevicePrimaryCtxRetain(&context, 0));
    SHOW(cuStreamEndCapture(stream, &graph));
    round_trip();
}

static void other_context(void) {
    round_trip();
    OK(cuCtxCreate_v2(&context, 0, 0));
    OK(cuMemAlloc_v2(&device, CAPACITY));
    round_trip();
}

/* A bad pointer to host memory is a fault in the driver too. */
static void on_fault(int signal) { _exit(signal != SIGSEGV); }

static void unmapped_source(void) {
    round_trip();
    signal(SIGSEGV, on_fault);
    OK(munmap(host + 3 * MIB, MIB));
    SHOW(cuMemcpyHtoD_v2(device, host, BYTES));
    exit(1);
}

static void bad_arguments(void) {
    char* freed;
    OK(cuMemAlloc_v2(&freed, CAPACITY));
    OK(cuMemFree_v2(freed));
    fill(host, CAPACITY, 1);
    SHOW(cuMemcpyHtoD_v2(device, NULL, BYTES));
    SHOW(cuMemcpyHtoD_v2(NULL, host, BYTES));
    SHOW(cuMemcpyDtoH_v2(NULL, device, BYTES));
    SHOW(cuMemcpyHtoD_v2(freed, host, BYTES));
    SHOW(cuMemcpyHtoD_v2(device + CAPACITY - BYTES + 1, host, BYTES));
    SHOW(cuMemcpyDtoH_v2(back, device + CAPACITY - BYTES + 1, BYTES));
    SHOW(cuMemcpyHtoD_v2(device, host, (size_t)1 << 62));
    SHOW(cuMemcpyHtoD_v2(device, host, SIZE_MAX / 2));
    SHOW(cuMemcpy2D_v2(&(Copy2d){{0, 0, base(HOST, host), 999}, {0, 0, base(DEVICE, device), 1024}, 1000, 9000}));
    SHOW(cuMemcpy2D_v2(&(Copy2d){{0, 0, base(HOST, host), 1000}, {0, 0, base(DEVICE, device), 8192}, 1000, 9000}));
    show_device(CAPACITY);
    show_bytes(back, BYTES);
    OK(cuCtxSetCurrent(NULL));
    SHOW(cuMemcpyHtoD_v2(device, host, BYTES));
}

static void* spin(void* unused) {
    while (!may_go_on) {}
    return unused;
}

static void busy_machine(void) {
    pthread_t spinner;
    unsetenv("GPU_RUNTIME_TRANSFER_THREADS");
    for (long i = 0; i < 2 * sysconf(_SC_NPROCESSORS_ONLN); i++) OK(pthread_create(&spinner, NULL, spin, NULL));
    for (int i = 0; i < 3; i++) round_trip();
    new_destination();
    may_go_on = 1;
}

/* Makes the stand-in open its device again, with the environment as it is now. */
static void reopen_device(void) {
    OK(cuDevicePrimaryCtxRelease_v2(0));
    open_device(0);
}

static void busy_with_a_ready_device(void) {
    unsetenv("GPU_RUNTIME_TRANSFER_THREADS");
    reopen_device();
    busy_machine();
}

static void stop_spinning(void* unused) { (void)unused, usleep(50000), may_go_on = 1; }

/* The machine is busy as the copy starts. It may or may not stay so, and the bytes are the same either way. */
static void load_that_ends(void) {
    pthread_t spinner;
    unsetenv("GPU_RUNTIME_TRANSFER_THREADS");
    fill(host, CAPACITY, 1);
    for (long i = 0; i < 2 * sysconf(_SC_NPROCESSORS_ONLN); i++) OK(pthread_create(&spinner, NULL, spin, NULL));
    OK(cuLaunchHostFunc(NULL, stop_spinning, NULL));
    SHOW(cuMemcpyHtoD_v2(device, host + 1, CAPACITY - 1));
    show_device(CAPACITY);
}

/* The life of a context and of a process. */

static void resets(void) {
    for (int i = 0; i < 5; i++) {
        round_trip();
        OK(((int (*)(int))look_up("cuDevicePrimaryCtxReset", 12000, 0))(0));
        await_no_threads("(gpu-transfer)");
        open_device(0);
    }
}

static void reset_unseen(void) {
    round_trip();
    OK(((int (*)(int))in_real_driver("cuDevicePrimaryCtxReset_v2"))(0));
    open_device(0);
    round_trip();
}

static void last_release(void) {
    unsigned flags;
    int is_active;
    OK(cuDevicePrimaryCtxRetain(&context, 0));
    for (int i = 0; i < 2; i++) {
        round_trip();
        OK(cuDevicePrimaryCtxRelease_v2(0));
        OK(cuDevicePrimaryCtxGetState(0, &flags, &is_active));
        SHOW(is_active);
    }
    open_device(0);
    round_trip();
}

static void forks(void) {
    int status;
    round_trip();
    if (fork() == 0) {
        SHOW(cuMemcpyHtoD_v2(device, host, BYTES));
        SHOW(cuDevicePrimaryCtxRelease_v2(0));
        exit(0);
    }
    MUST(wait(&status) > 0 && status == 0);
    round_trip();
}

/* Threads that the stand-in starts must not take a signal that the program has blocked. */
static void blocked_signal(void) {
    sigset_t only;
    int signal;
    sigemptyset(&only);
    sigaddset(&only, SIGUSR1);
    /* The driver's own threads started while it was blocked. */
    OK(pthread_sigmask(SIG_UNBLOCK, &only, NULL));
    round_trip();
    OK(pthread_sigmask(SIG_BLOCK, &only, NULL));
    OK(kill(getpid(), SIGUSR1));
    usleep(50000);
    OK(sigwait(&only, &signal));
}

/* A handler runs before the stand-in's own if it was registered after the device was opened, and otherwise after it. */
static void copy_at_exit(void) {
    atexit(round_trip);
    round_trip();
    OK(cuLaunchHostFunc(NULL, be_late, NULL));
    OK(cuMemcpyAsync(device, host + 8 * MIB, BYTES, NULL));
}

static void copy_early_in_exit(void) { copy_at_exit(); }

static void* upload_for_ever(void* unused) {
    OK(cuCtxSetCurrent(context));
    while (cuMemcpyHtoD_v2(device, host, CAPACITY) == 0) may_go_on = 1;
    return pause(), unused;
}

static void exit_during_a_copy(void) {
    pthread_t thread;
    OK(pthread_create(&thread, NULL, upload_for_ever, NULL));
    wait_for_permission(NULL);
}

/* These need the fake driver. */

static void failing(const char* order) {
    if (!getenv("FAKE_FEATURES")) exit(77);
    setenv("FAKE_FAIL", order, 1);
    fill(host, CAPACITY, 1);
    SHOW(cuMemcpyHtoD_v2(device, host, BYTES));
    SHOW(cuMemcpy2D_v2(&(Copy2d){{0, 0, base(DEVICE, device), 1024}, {0, 0, base(HOST, back), 1000}, 1000, 5000}));
    show_device(6 * MIB);
    show_bytes(back, BYTES);
}

static void no_pinned_memory(void) { failing("cuMemHostAlloc 2"); }
static void first_copy_pins_nothing(void) { failing("cuMemHostAlloc 999"); }
static void engine_fails(void) { failing("cuEventCreate 999"); }

/* The failure must not reach the program's retain, nor stop a later copy from pinning. */
static void no_pinned_memory_at_the_start(void) {
    if (!getenv("FAKE_FEATURES")) exit(77);
    setenv("FAKE_FAIL", "cuMemHostAlloc 2", 1);
    reopen_device();
    unsetenv("FAKE_FAIL");
    round_trip();
}

/* Every copy fails as it does after a kernel has faulted, until a reset. */
static void lost_device(void) {
    if (!getenv("FAKE_FEATURES")) exit(77);
    round_trip();
    setenv("FAKE_FAIL", "copy 700", 1);
    SHOW(cuMemcpyHtoD_v2(device, host, BYTES));
    SHOW(cuMemcpyDtoH_v2(back, device, BYTES));
    OK(cuDevicePrimaryCtxReset_v2(0));
    unsetenv("FAKE_FAIL");
    open_device(0);
    round_trip();
}

/* Host memory takes the addresses of an allocation that the stand-in remembers. */
static void reused_addresses(void) {
    if (!getenv("FAKE_FEATURES")) exit(77);
    char* memory;
    int (*add)(char*, size_t) = in_real_driver("fake_add_device_memory");
    OK(add(memory = new_host_buffer(), CAPACITY));
    SHOW(cuMemcpy(device, memory, BYTES));
    OK(cuMemHostUnregister(memory));
    fill(memory, CAPACITY, 1);
    SHOW(cuMemcpy(device, memory, CAPACITY));
    for (size_t i = 0; i < 262; i++) OK(cuMemcpy(device + i, memory, 4 * MIB));
    show_device(6 * MIB);
}

/* The real driver may crash on a stream that is not valid, so it cannot be asked for its error. */
static void bad_stream(void) {
    if (!getenv("FAKE_FEATURES")) exit(77);
    SHOW(cuMemcpyAsync(device, host, BYTES, (void*)-1));
    SHOW(cuMemcpyAsync(back, device, BYTES, (void*)-1));
}

static void later_driver(void) {
    if (!getenv("FAKE_FEATURES")) exit(77);
    SHOW(((Linear)look_up("cuMemcpyAsync", 99000, 0))(device, host, BYTES, NULL));
}

/* A line of the report is a number of copies and some of the line's words. */
#define SCENARIO(name, report) {#name, name, report, 0}
/* The context is created behind the stand-in's back, so that the scenario itself makes it open its device. */
#define OPENS_LATE(name, report) {#name, name, report, 1}
#define STAGED(to, from) #to " staged to;" #from " staged from"
static const struct { const char* name; void (*run)(void); const char* report; int opens_late; } scenarios[] = {
    SCENARIO(linear, STAGED(16, 16)),
    SCENARIO(rows, STAGED(12, 12)),
    SCENARIO(layers, STAGED(8, 8)),
    SCENARIO(ordering, STAGED(7, 5)),
    SCENARIO(beside_a_blocked_stream, STAGED(1, 1)),
    SCENARIO(reused_stream_handles, STAGED(10, 0)),
    SCENARIO(threads, STAGED(36, 36)),
    SCENARIO(sleeping_workers, STAGED(1, 1)),
    SCENARIO(new_destination, STAGED(1, 1)),
    SCENARIO(two_devices, STAGED(2, 3) ";1 primary context"),
    SCENARIO(small, STAGED(0, 0) ";11 small"),
    SCENARIO(pinned_and_managed, STAGED(0, 0) ";2 pinned;2 managed"),
    SCENARIO(partly_registered, STAGED(1, 1) ";2 pinned;4 partly registered"),
    SCENARIO(same_side_and_narrow_rows, STAGED(0, 0) ";2 not between;1 narrow rows"),
    SCENARIO(repeated_copies_on_the_device, STAGED(1, 1) ";70 not between"),
    OPENS_LATE(retain_during_capture, STAGED(1, 1)),
    OPENS_LATE(capture, STAGED(1, 1) ";1 graph capture"),
    SCENARIO(capture_with_a_ready_device, STAGED(1, 1) ";1 graph capture"),
    SCENARIO(other_context, STAGED(1, 1) ";2 primary context"),
    SCENARIO(unmapped_source, STAGED(1, 1)),
    SCENARIO(bad_arguments, STAGED(0, 0) ";10 bad argument;1 bad pitch"),
    OPENS_LATE(busy_machine, STAGED(0, 0) ";8 no idle CPU"),
    SCENARIO(busy_with_a_ready_device, STAGED(0, 0) ";8 no idle CPU"),
    OPENS_LATE(load_that_ends, "0 staged from"),
    SCENARIO(resets, STAGED(5, 5)),
    SCENARIO(reset_unseen, STAGED(2, 2)),
    SCENARIO(last_release, STAGED(3, 3)),
    SCENARIO(forks, STAGED(2, 2) ";1 bad argument"),
    OPENS_LATE(blocked_signal, STAGED(1, 1)),
    OPENS_LATE(copy_at_exit, STAGED(2, 1) ";2 during exit"),
    SCENARIO(copy_early_in_exit, STAGED(3, 2)),
    SCENARIO(exit_during_a_copy, "0 staged from"),
    OPENS_LATE(no_pinned_memory, STAGED(1, 1)),
    SCENARIO(no_pinned_memory_at_the_start, STAGED(1, 1)),
    SCENARIO(first_copy_pins_nothing, STAGED(1, 1)),
    OPENS_LATE(engine_fails, "1 staging failed"),
    SCENARIO(lost_device, STAGED(2, 2) ";2 staging failed"),
    SCENARIO(reused_addresses, STAGED(7, 0) ";257 not between"),
    SCENARIO(bad_stream, STAGED(0, 0) ";2 bad argument"),
    SCENARIO(later_driver, STAGED(0, 0)),
};

int main(int count, char** arguments) {
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, SIGUSR1);
    OK(pthread_sigmask(SIG_BLOCK, &only, NULL));
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (size_t i = 0; i < sizeof scenarios / sizeof *scenarios; i++) {
        if (count == 1) printf("%s %s\n", scenarios[i].name, scenarios[i].report);
        if (count == 1 || strcmp(arguments[1], scenarios[i].name)) continue;
        host = new_host_buffer();
        back = new_host_buffer();
        if (scenarios[i].opens_late) retain = in_real_driver("cuDevicePrimaryCtxRetain");
        open_device(0);
        scenarios[i].run();
        return 0;
    }
    return count != 1;
}
