// A library to preload. It replaces malloc with one that uses shared memory, as a BLAS offloader does, and so tests
// that runtime.h neither re-enters it nor frees memory that the C library still uses.
#define _DEFAULT_SOURCE
#include <runtime.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void *__libc_malloc(size_t), *__libc_realloc(void*, size_t), __libc_free(void*);

enum { LARGE = 16 << 20 };
static bool is_tracking;
// glibc requires this model in a replacement for malloc, since reading any other kind may call malloc or free.
#define THREAD_LOCAL __thread __attribute__((tls_model("initial-exec")))
static THREAD_LOCAL int suspensions;
static THREAD_LOCAL bool is_main_thread;
static _Atomic size_t tracked;

void obj_tracker_internal_enter(void) { suspensions++; }
void obj_tracker_internal_leave(void) { suspensions--; }

static void require(bool condition, const char* what) {
    if (condition) return;
    (void)!write(STDERR_FILENO, what, strlen(what));
    _exit(2);
}

void* malloc(size_t bytes) {
    void* memory;
    if (!is_tracking || suspensions || !bytes) return __libc_malloc(bytes);
    require(!gpurt_tracking_is_suspended(), "the library called malloc without suspending the tracker\n");
    // An OpenCL driver's thread that allocated shared memory would wait for itself to map it.
    if (!is_main_thread) return __libc_malloc(bytes);
    require(!runtime_malloc_shared(&memory, bytes), "runtime_malloc_shared failed\n");
    tracked++;
    return memory;
}

// After runtime_fini, freeing returns an error, and the memory is left alone.
void free(void* memory) {
    if (gpurt_allocation_at(memory, NULL, NULL, NULL)) (void)runtime_free(memory);
    else if (is_tracking) __libc_free(memory);
}

void* realloc(void* memory, size_t bytes) {
    size_t old;
    if (!gpurt_allocation_at(memory, NULL, &old, NULL)) return __libc_realloc(memory, bytes);
    void* moved = memcpy(malloc(bytes), memory, old < bytes ? old : bytes);
    free(memory);
    return moved;
}

__attribute__((constructor)) static void start(void) {
    static char ordinary[LARGE];
    void* on_device;
    // A compiler that the driver starts must not load this library too.
    unsetenv("LD_PRELOAD");
    runtime_fatal_errmsg(runtime_init(RUNTIME_INIT_INFO_DEFAULT), "runtime_init");
    is_tracking = is_main_thread = true;
    setvbuf(stdout, malloc(BUFSIZ), _IOFBF, BUFSIZ);

    // A large copy starts the library's own threads.
    char* shared = malloc(LARGE);
    ordinary[LARGE - 1] = 7;
    runtime_fatal_errmsg(runtime_malloc(&on_device, LARGE), "runtime_malloc");
    runtime_fatal_errmsg(runtime_memcpy_htod(on_device, ordinary, LARGE), "runtime_memcpy_htod");
    runtime_fatal_errmsg(runtime_memcpy_dtoh(shared, on_device, LARGE), "runtime_memcpy_dtoh");
    require(tracked >= 2 && shared[LARGE - 1] == 7, "malloc did not return shared memory that copies can use\n");
    free(shared);
    call_kernel(require(suspensions > 0, "call_kernel did not suspend the tracker\n"));
    require(suspensions == 0, "the tracker was left suspended\n");
}

// The program's output is still in stdout's buffer, which is shared memory.
__attribute__((destructor)) static void stop(void) {
    require(!runtime_fini(), "runtime_fini failed\n");
    is_tracking = false;
}
