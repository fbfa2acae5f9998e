// A drop-in replacement for the common runtime_* shim, for programs that are written against it. It needs no runtime.c.
//
// The device has implicit ordering (see gpurt_device_open_with). Its backend is that of the device that the environment
// variable GPU_RUNTIME_DEVICE names. If that is not set, the backend is:
//
// - OpenCL, if USE_OPENCL is 1 and <CL/cl.h> is installed;
// - CUDA, if the program links the CUDA runtime. Without USE_CUDA, that holds only if there is a CUDA device;
// - otherwise that of the best device.
//
// The program may replace malloc with one that calls runtime_malloc_shared. If it defines obj_tracker_internal_enter
// and obj_tracker_internal_leave, they are called around call_kernel and around every function of the library.
#ifndef GPU_RUNTIME_SHIM_H
#define GPU_RUNTIME_SHIM_H

#include "gpu_runtime.h"

#if defined(USE_CUDA) && USE_CUDA + 0
#define GPURT_SHIM_USES_CUDA (gpurt_weak_cudaGetErrorName != NULL)
#if __has_include(<cuda_runtime.h>)
#include <cuda.h>
#include <cuda_runtime.h>
#endif

#elif defined(USE_OPENCL) && USE_OPENCL + 0 && __has_include(<CL/cl.h>)
#define GPURT_SHIM_USES_CUDA false
#define GPURT_SHIM_OPENCL
#include <CL/cl.h>
// The device's context and its shared queue. They are null before runtime_init, after runtime_fini, and on another
// backend.
__attribute__((weak)) cl_context opencl_ctx;
__attribute__((weak)) cl_command_queue opencl_cmd_queue;

#else
#define GPURT_SHIM_USES_CUDA false
#endif

GPURT_WEAK(void, obj_tracker_internal_enter, (void));
GPURT_WEAK(void, obj_tracker_internal_leave, (void));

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

// The functions on errors also take the vendor's codes. A negative code is OpenCL's. With USE_CUDA, a code that this
// library has not returned is the CUDA runtime's.
static inline bool gpurt_shim_is_cuda_code(runtime_error_t error) {
    return GPURT_SHIM_USES_CUDA && error > 0 && !gpurt_shim_has_returned(error);
}
static inline const char* runtime_error_name(runtime_error_t error) {
    if (error < 0) return gpurt_shim_opencl_error_name(error);
    return gpurt_shim_is_cuda_code(error) ? gpurt_weak_cudaGetErrorName(error) : gpurt_error_name(error);
}
static inline const char* runtime_error_string(runtime_error_t error) {
    if (error < 0) return gpurt_shim_opencl_error_name(error);
    return gpurt_shim_is_cuda_code(error) ? gpurt_weak_cudaGetErrorString(error) : gpurt_error_string(error);
}

// Does nothing if `error` is success. Otherwise it prints `domain`, the error's name and its message to stderr, and
// exits with status 1.
static inline void runtime_fatal_errmsg(runtime_error_t error, const char* domain) {
    if (error < 0 || gpurt_shim_is_cuda_code(error)) {
        error = gpurt_vendor_error(error, runtime_error_name(error), error < 0 ? NULL : runtime_error_string(error));
    }
    gpurt_shim_exit_on(error, domain);
}

// Returns whether the open device's backend is `name`.
static inline bool gpurt_shim_backend_is(const char* name) {
    const char* selector = "";
    if (gpurt_shim_stream()) gpurt_device_selector(gpurt_shim_device(), &selector);
    while (selector && *name && *name == *selector) name++, selector++;
    return !*name;
}

// runtime_init opens the process's device, which also becomes GPURT_DEFAULT_DEVICE. runtime_fini closes it, and frees
// the device memory that is still allocated. Shared memory that is still allocated stays valid for the host until the
// process exits, and can no longer be freed.
//
// Calling either twice in a row returns an error. runtime_init may be called again after runtime_fini.
static inline runtime_error_t runtime_init(runtime_init_info_t info) {
    runtime_error_t error;
    if (gpurt_weak_obj_tracker_internal_enter) {
        gpurt_tracking_set_hooks(gpurt_weak_obj_tracker_internal_enter, gpurt_weak_obj_tracker_internal_leave);
    }
#ifndef GPURT_SHIM_OPENCL
    // Naming the backend also keeps the library from loading another vendor's runtime to look for devices.
    error = gpurt_shim_init_on(gpurt_weak_cudaGetLastError ? "cuda" : NULL, info.platform, info.device);
    if (error && gpurt_weak_cudaGetLastError && !GPURT_SHIM_USES_CUDA) {
        error = gpurt_shim_init(info.platform, info.device);
    }
#else
    error = gpurt_shim_init_on("opencl", info.platform, info.device);
    if (!error && gpurt_shim_backend_is("opencl")) {
        void *context = NULL, *queue = NULL;
        error = gpurt_raw_context(gpurt_shim_device(), &context);
        if (!error) error = gpurt_raw_stream(gpurt_shim_stream(), &queue);
        opencl_ctx = (cl_context)context;
        opencl_cmd_queue = (cl_command_queue)queue;
    }
#endif
    return error;
}
static inline runtime_error_t runtime_fini(void) {
#ifdef GPURT_SHIM_OPENCL
    opencl_ctx = NULL;
    opencl_cmd_queue = NULL;
#endif
    return gpurt_shim_fini();
}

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

// Takes the CUDA runtime's last error, which is where <<<>>> reports a launch that it has refused. On HIP the library
// does that itself.
static inline runtime_error_t gpurt_shim_launch_error(void) {
    return gpurt_weak_cudaGetLastError && gpurt_shim_backend_is("cuda") ? gpurt_launch_error() : GPURT_SUCCESS;
}

#define GPURT_QUOTE(text) #text
#define GPURT_CALL_SITE(line) __FILE__ ":" GPURT_QUOTE(line)

// Evaluates an expression that launches kernels, exactly once. While it is evaluated, the device is current, shared
// memory is unmapped, and tracking is suspended (see gpurt_tracking_is_suspended). The macro then waits for the device
// and maps shared memory again. If a launch in the expression is refused or the driver reports an error, it prints the
// call site and exits. It clears an earlier error of the CUDA or HIP runtime.
//
// Before runtime_init and after runtime_fini, it only evaluates the expression. The expression must never throw or
// jump out of the macro.
#define call_kernel(...)                                                                            \
    do {                                                                                            \
        gpurt_shim_exit_on(gpurt_shim_call_begin(), GPURT_CALL_SITE(__LINE__) ": " #__VA_ARGS__);   \
        (void)gpurt_shim_launch_error();                                                            \
        __VA_ARGS__;                                                                                \
        gpurt_shim_exit_on(gpurt_shim_launch_error(), GPURT_CALL_SITE(__LINE__) ": " #__VA_ARGS__); \
        gpurt_shim_exit_on(gpurt_shim_call_end(), GPURT_CALL_SITE(__LINE__) ": " #__VA_ARGS__);     \
    } while (0)

#endif
