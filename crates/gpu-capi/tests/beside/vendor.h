// What a program does with the vendor's own runtime. Each vendor_*.c or .cu file implements it for one runtime.
#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

// Whether the runtime is like CUDA's: it has a null stream and variables, and the driver knows every allocation.
extern const bool vendor_is_like_cuda;

// Takes the device's raw context and raw device.
void vendor_open(void* context, size_t device);

// Kernels, which are launched on a raw stream. A slow one takes long enough for any unordered work to overtake it.
void vendor_store(void* stream, int* dst, int value);
void vendor_slow_store(void* stream, int* dst, int value);
void vendor_copy(void* stream, int* dst, const int* src);

// The stream does not synchronise with the null stream.
void* vendor_stream_create(void);
void vendor_stream_destroy(void* stream);
void vendor_wait(void* stream);

int* vendor_malloc(size_t bytes);
void vendor_free(int* memory);

// The rest exist only if vendor_is_like_cuda.
bool vendor_is_idle(void* stream);
int* vendor_malloc_pinned(size_t bytes);
int* vendor_malloc_managed(size_t bytes);
// Returns whether the runtime agrees to free the memory.
bool vendor_try_free(int* memory);
// The host's address of a `__constant__ int[4]`, and a kernel that copies its last element.
const void* vendor_constant(void);
void vendor_copy_constant(int* dst);
// A launch with too many threads, which the runtime refuses.
void vendor_bad_launch(void);

#ifdef __cplusplus
}
#endif
