// A drop-in replacement for the common runtime_* shim, for programs that are written against it. The library chooses
// the backend at run time: it uses the backend of the device that the environment variable GPU_RUNTIME_DEVICE names,
// or of the best device if that is not set.
#ifndef GPU_RUNTIME_SHIM_H
#define GPU_RUNTIME_SHIM_H

#include "gpu_runtime.h"

typedef gpurt_error_t runtime_error_t;

#define RUNTIME_ERROR_SUCCESS GPURT_SUCCESS

// Selects the device for runtime_init. `platform` applies only to OpenCL. A negative number lets the library choose.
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

// Does nothing if `error` is success. Otherwise it prints `domain`, the error's name and its message to stderr, and
// exits with status 1.
static inline void runtime_fatal_errmsg(runtime_error_t error, const char* domain) {
    gpurt_shim_exit_on(error, domain);
}

// runtime_init opens the process's device. runtime_fini closes it, and frees any memory that is still allocated.
// Calling either twice in a row returns an error. runtime_init may be called again after runtime_fini.
static inline runtime_error_t runtime_init(runtime_init_info_t info) {
    return gpurt_shim_init(info.platform, info.device);
}
static inline runtime_error_t runtime_fini(void) { return gpurt_shim_fini(); }

// Return the handles to use with the functions of gpu_runtime.h. Both are null before runtime_init and after
// runtime_fini.
static inline gpurt_device_t* runtime_device(void) { return gpurt_shim_device(); }
static inline gpurt_stream_t* runtime_stream(void) { return gpurt_shim_stream(); }

// Allocates device memory.
static inline runtime_error_t runtime_malloc(void** pointer, size_t size) {
    return gpurt_shim_malloc(pointer, size, false);
}
// Allocates shared (managed) memory, which both the host and kernels can access. It starts out zeroed and mapped for
// the host.
static inline runtime_error_t runtime_malloc_shared(void** pointer, size_t size) {
    return gpurt_shim_malloc(pointer, size, true);
}
// Frees either kind of memory. A null pointer is ignored.
static inline runtime_error_t runtime_free(void* pointer) { return gpurt_free(pointer); }

// Copy from the host to the device, and from the device to the host. Both accept pointers into the middle of an
// allocation, and return only when the copy has finished.
static inline runtime_error_t runtime_memcpy_htod(void* dst, const void* src, size_t size) {
    return gpurt_shim_memcpy(dst, src, size, GPURT_HOST_TO_DEVICE);
}
static inline runtime_error_t runtime_memcpy_dtoh(void* dst, const void* src, size_t size) {
    return gpurt_shim_memcpy(dst, src, size, GPURT_DEVICE_TO_HOST);
}

// Map shared memory for the host, and unmap it for the device. Each applies to the whole allocation that contains
// `pointer`, and repeating it has no further effect.
static inline runtime_error_t runtime_svm_map(void* pointer, size_t size) { return gpurt_map(pointer, size); }
static inline runtime_error_t runtime_svm_unmap(void* pointer) { return gpurt_unmap(pointer); }

#define GPURT_QUOTE(text) #text
#define GPURT_CALL_SITE(line) __FILE__ ":" GPURT_QUOTE(line)

// Evaluates an expression that launches kernels, exactly once. While it is evaluated, the device is current, shared
// memory is unmapped, and tracking is suspended (see gpurt_tracking_is_suspended). The macro then waits for the device
// and maps shared memory again. If the driver reports an error, it prints the call site and exits.
//
// Before runtime_init and after runtime_fini, it only evaluates the expression. The expression must never throw or
// jump out of the macro.
#define call_kernel(...)                                                                       \
    do {                                                                                       \
        gpurt_shim_exit_on(gpurt_shim_call_begin(), GPURT_CALL_SITE(__LINE__) ": " #__VA_ARGS__); \
        __VA_ARGS__;                                                                           \
        gpurt_shim_exit_on(gpurt_shim_call_end(), GPURT_CALL_SITE(__LINE__) ": " #__VA_ARGS__);   \
    } while (0)

#endif
