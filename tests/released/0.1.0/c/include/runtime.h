// A drop-in for programs that are written to the common runtime_* shim. The library chooses the backend: the one of
// the device that GPU_RUNTIME_DEVICE names, or else of the best.
#ifndef GPU_RUNTIME_SHIM_H
#define GPU_RUNTIME_SHIM_H

#include "gpu_runtime.h"

typedef gpurt_error_t runtime_error_t;

#define RUNTIME_ERROR_SUCCESS GPURT_SUCCESS

// Only OpenCL has platforms. A negative number leaves the choice to the library.
typedef struct {
    int platform;
    int device;
} runtime_init_info_t;

#if !defined(__cplusplus)
#define RUNTIME_INIT_INFO_DEFAULT ((runtime_init_info_t){-1, -1})
#else
#define RUNTIME_INIT_INFO_DEFAULT (runtime_init_info_t{-1, -1})
#endif

static inline bool runtime_is_error(runtime_error_t error) { return error != RUNTIME_ERROR_SUCCESS; }
static inline const char* runtime_error_name(runtime_error_t error) { return gpurt_error_name(error); }
static inline const char* runtime_error_string(runtime_error_t error) { return gpurt_error_string(error); }

// Does nothing on success. Otherwise it prints the domain and the cause, and exits with status 1.
static inline void runtime_fatal_errmsg(runtime_error_t error, const char* domain) { gpurt_shim_exit_on(error, domain); }

// A second init is an error, and so is a second fini. Init may follow fini, which frees whatever is left.
static inline runtime_error_t runtime_init(runtime_init_info_t info) { return gpurt_shim_init(info.platform, info.device); }
static inline runtime_error_t runtime_fini(void) { return gpurt_shim_fini(); }

// For the rest of gpu_runtime.h. They are null before init and after fini.
static inline gpurt_device_t* runtime_device(void) { return gpurt_shim_device(); }
static inline gpurt_stream_t* runtime_stream(void) { return gpurt_shim_stream(); }

static inline runtime_error_t runtime_malloc(void** pointer, size_t size) { return gpurt_shim_malloc(pointer, size, false); }
// The memory starts zeroed and mapped.
static inline runtime_error_t runtime_malloc_shared(void** pointer, size_t size) { return gpurt_shim_malloc(pointer, size, true); }
// Null is no error.
static inline runtime_error_t runtime_free(void* pointer) { return gpurt_free(pointer); }

// Both take interior pointers, and have finished when they return.
static inline runtime_error_t runtime_memcpy_htod(void* dst, const void* src, size_t size) {
    return gpurt_shim_memcpy(dst, src, size, GPURT_HOST_TO_DEVICE);
}
static inline runtime_error_t runtime_memcpy_dtoh(void* dst, const void* src, size_t size) {
    return gpurt_shim_memcpy(dst, src, size, GPURT_DEVICE_TO_HOST);
}

// Each acts on the whole allocation, and does nothing a second time.
static inline runtime_error_t runtime_svm_map(void* pointer, size_t size) { return gpurt_map(pointer, size); }
static inline runtime_error_t runtime_svm_unmap(void* pointer) { return gpurt_unmap(pointer); }

#define GPURT_QUOTE(text) #text
#define GPURT_CALL_SITE(line) __FILE__ ":" GPURT_QUOTE(line)

// Evaluates an expression that launches kernels, once, with the device current, shared memory unmapped and tracking
// suspended. It then waits for the device and maps shared memory again. On the driver's error it prints the call site
// and exits. Before init and after fini it only evaluates the expression, which must not throw or jump out.
#define call_kernel(...)                                                                       \
    do {                                                                                       \
        gpurt_shim_exit_on(gpurt_shim_call_begin(), GPURT_CALL_SITE(__LINE__) ": " #__VA_ARGS__); \
        __VA_ARGS__;                                                                           \
        gpurt_shim_exit_on(gpurt_shim_call_end(), GPURT_CALL_SITE(__LINE__) ": " #__VA_ARGS__);   \
    } while (0)

#endif
