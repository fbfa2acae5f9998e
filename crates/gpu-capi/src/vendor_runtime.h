#ifndef GPU_RUNTIME_VENDOR_H
#define GPU_RUNTIME_VENDOR_H

// Some state is in the program's own copy of the CUDA or HIP runtime, which the library cannot reach. So the functions
// below are inline. They use weak references, which are null unless the program links that runtime.
#if defined(__GNUC__) && defined(__ELF__)
#define GPURT_WEAK(result, name, parameters) static result gpurt_weak_##name parameters __attribute__((weakref(#name)))
#else
#define GPURT_WEAK(result, name, parameters) static result(*const gpurt_weak_##name) parameters = 0
#endif

GPURT_WEAK(int, cudaGetLastError, (void));
GPURT_WEAK(const char*, cudaGetErrorName, (int));
GPURT_WEAK(const char*, cudaGetErrorString, (int));
GPURT_WEAK(int, hipGetLastError, (void));
GPURT_WEAK(const char*, hipGetErrorName, (int));
GPURT_WEAK(const char*, hipGetErrorString, (int));
GPURT_WEAK(int, hipGetSymbolAddress, (void**, const void*));
#ifndef __NVCC__  // nvcc allows no weak reference to a function that it overloads.
GPURT_WEAK(int, cudaGetSymbolAddress, (void**, const void*));
#endif

// Kernels that nvcc or hipcc has compiled run only on that vendor's devices, so the default device must be one of them.
#if (defined(__CUDACC__) || defined(__HIPCC__)) && defined(__ELF__)
GPURT_WEAK(gpurt_error_t, gpurt_set_default_backend, (const char*));
__attribute__((constructor(101))) static void gpurt_choose_backend(void) {
#ifdef __CUDACC__
    if (gpurt_weak_gpurt_set_default_backend) gpurt_weak_gpurt_set_default_backend("cuda");
#else
    if (gpurt_weak_gpurt_set_default_backend) gpurt_weak_gpurt_set_default_backend("hip");
#endif
}
#endif

// Returns and clears the error of this thread's last failed <<<>>> launch or other call of the CUDA or HIP runtime, as
// `cudaGetLastError` does. A failure is GPURT_ERROR_DRIVER, and `gpurt_last_message` has the runtime's own words.
static inline gpurt_error_t gpurt_launch_error(void) {
    int status;
    if (gpurt_weak_hipGetLastError && (status = gpurt_weak_hipGetLastError()) != 0) {
        return gpurt_vendor_error(status, gpurt_weak_hipGetErrorName(status), gpurt_weak_hipGetErrorString(status));
    }
    if (gpurt_weak_cudaGetLastError && (status = gpurt_weak_cudaGetLastError()) != 0) {
        return gpurt_vendor_error(status, gpurt_weak_cudaGetErrorName(status), gpurt_weak_cudaGetErrorString(status));
    }
    return GPURT_SUCCESS;
}

// Given `&variable` for a `__constant__` or `__device__` variable that nvcc or hipcc has linked, returns its address on
// the current device, which copies and fills accept. For any other address it returns null, and
// `gpurt_launch_error` says why.
static inline void* gpurt_symbol_address(const void* variable) {
    void* address = NULL;
    if (gpurt_weak_hipGetSymbolAddress && gpurt_weak_hipGetSymbolAddress(&address, variable) == 0) return address;
#ifdef __NVCC__
    if (cudaGetSymbolAddress(&address, variable) == cudaSuccess) return address;
#else
    if (gpurt_weak_cudaGetSymbolAddress && gpurt_weak_cudaGetSymbolAddress(&address, variable) == 0) return address;
#endif
    return NULL;
}

#endif  // GPU_RUNTIME_VENDOR_H
