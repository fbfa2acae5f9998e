// The C interface of gpu-runtime. This file is generated from the sources of the gpu-capi crate.
//
// Any thread may make any call. A handle or a pointer to the library's memory is checked, so a null, foreign or
// freed one gives an error. Any other pointer is null or valid for its use, and text is UTF-8 with a NUL at its end.

#ifndef GPU_RUNTIME_H
#define GPU_RUNTIME_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Initialisers of a gpurt_arg_t. A value must be an lvalue.
#define GPURT_VALUE(variable) {GPURT_ARG_VALUE, &(variable), sizeof(variable)}
#define GPURT_POINTER(pointer) {GPURT_ARG_POINTER, (pointer), 0}
#define GPURT_SHARED(bytes) {GPURT_ARG_SHARED, NULL, (bytes)}

// The call waits for nothing, and is ordered as one operation of its stream.
#define GPURT_FOREIGN_ASYNC 1

// The library uses no null stream, so that need not be ordered.
#define GPURT_FOREIGN_NO_NULL_STREAM 2

// The source is CUDA C++, with no prelude. With none of these three flags it is portable C.
#define GPURT_SOURCE_CUDA 1

#define GPURT_SOURCE_HIP 2

#define GPURT_SOURCE_OPENCL 4

// A product and a sum are never fused, except by `fma`.
#define GPURT_NO_CONTRACTION 8

// `size` bytes at `pointer`, which must be the parameter's size.
#define GPURT_ARG_VALUE 0

// Null, or an address anywhere in the library's memory. The kernel may use the rest of that allocation.
#define GPURT_ARG_POINTER 1

// An array of `size` bytes in each group's shared memory.
#define GPURT_ARG_SHARED 2

// An open device, with a pool of memory of its own.
typedef struct gpurt_device_t gpurt_device_t;

// A point in a stream's work.
typedef struct gpurt_event_t gpurt_event_t;

// A kernel, which keeps its module's code.
typedef struct gpurt_kernel_t gpurt_kernel_t;

// The kernels of one source.
typedef struct gpurt_module_t gpurt_module_t;

// Work that runs in order. Where two streams touch the same bytes and one writes, the later waits for the earlier.
typedef struct gpurt_stream_t gpurt_stream_t;

// What nearly every function returns. A later release may add codes.
typedef int gpurt_error_t;

// The direction of a copy, which the addresses must bear out. Memory that both sides reach fits either.
typedef int gpurt_memcpy_kind_t;

// Where memory lives.
typedef int gpurt_memory_kind_t;

// One copy as it would reach the driver, so a large one comes in pieces. A 1D copy has one row.
typedef struct gpurt_copy_t {
  void *dst;
  size_t dst_pitch;
  const void *src;
  size_t src_pitch;
  size_t width;
  size_t rows;
  // Never GPURT_INFERRED.
  gpurt_memcpy_kind_t kind;
  // Where a routine's own copy must be enqueued. On the host it is null, and only the default can copy.
  void *raw_stream;
} gpurt_copy_t;

// Routines that replace a device's own. Each may be null, and is called from any thread. The only functions of this
// library that they may call are `gpurt_default_malloc`, `gpurt_default_free` and `gpurt_default_copy`.
typedef struct gpurt_routines_t {
  // `sizeof(gpurt_routines_t)`, so that later releases can add to it.
  size_t size;
  // What each routine is given first.
  void *user;
  // Gets the pool a chunk, at a multiple of 256. It comes with `release`.
  gpurt_error_t (*allocate)(void *user, gpurt_memory_kind_t kind, size_t bytes, void **pointer);
  // Frees what `allocate` gave, once the work on it has finished.
  gpurt_error_t (*release)(void *user, gpurt_memory_kind_t kind, size_t bytes, void *pointer);
  // Gives the pitch for rows of `width` bytes.
  size_t (*pitch)(void *user, size_t width);
  // Enqueues a copy.
  gpurt_error_t (*copy)(void *user, const struct gpurt_copy_t *copy);
} gpurt_routines_t;

// A fact about a device. Sizes are in bytes, and what it is or has is 0 or 1.
typedef int gpurt_attribute_t;

// Memory as another library takes it.
typedef struct gpurt_span_t {
  // What a kernel takes.
  void *device_pointer;
  // On OpenCL, the `cl_mem` that it lies in; otherwise null.
  void *cl_mem;
  // Bytes into that.
  size_t cl_offset;
} gpurt_span_t;

// The shape of a launch. An axis that is not used has 1 in both arrays.
typedef struct gpurt_grid_t {
  size_t groups[3];
  size_t group_size[3];
  // For the `extern __shared__` array of a CUDA or HIP kernel.
  size_t shared_bytes;
} gpurt_grid_t;

// One argument of a launch.
typedef struct gpurt_arg_t {
  int kind;
  const void *pointer;
  size_t size;
} gpurt_arg_t;

#define GPURT_HOST_TO_HOST 0

#define GPURT_HOST_TO_DEVICE 1

#define GPURT_DEVICE_TO_HOST 2

#define GPURT_DEVICE_TO_DEVICE 3

// Whichever the addresses say. One that is not the library's is ordinary host memory.
#define GPURT_INFERRED 4

#define GPURT_TOTAL_MEMORY 0

#define GPURT_FREE_MEMORY 1

#define GPURT_MAX_ALLOCATION 2

#define GPURT_COMPUTE_UNITS 3

#define GPURT_MAX_GROUP_SIZE 4

#define GPURT_SHARED_MEMORY 5

#define GPURT_LANE_COUNT 6

#define GPURT_IS_GPU 7

#define GPURT_HAS_DOUBLE 8

#define GPURT_HAS_ADDRESSES 9

#define GPURT_HAS_MAPPED_MEMORY 10

#define GPURT_HAS_MANAGED_MEMORY 11

#define GPURT_HAS_GLOBALS 12

#define GPURT_SUCCESS 0

#define GPURT_ERROR_NO_DRIVER 1

#define GPURT_ERROR_NO_DEVICE 2

#define GPURT_ERROR_OUT_OF_MEMORY 3

#define GPURT_ERROR_SIZE_OVERFLOW 4

#define GPURT_ERROR_OUT_OF_BOUNDS 5

#define GPURT_ERROR_LENGTH_MISMATCH 6

#define GPURT_ERROR_OVERLAP 7

#define GPURT_ERROR_MISALIGNED 8

#define GPURT_ERROR_WRONG_DEVICE 9

#define GPURT_ERROR_INVALID_VALUE 10

#define GPURT_ERROR_IN_USE 11

#define GPURT_ERROR_IO 12

#define GPURT_ERROR_COMPILE 13

#define GPURT_ERROR_INVALID_BINARY 14

#define GPURT_ERROR_NOT_FOUND 15

#define GPURT_ERROR_ARGUMENT_MISMATCH 16

#define GPURT_ERROR_INVALID_GRID 17

#define GPURT_ERROR_NOT_READY 18

#define GPURT_ERROR_UNSUPPORTED 19

#define GPURT_ERROR_DEVICE_LOST 20

#define GPURT_ERROR_SHUTTING_DOWN 21

#define GPURT_ERROR_FORKED 22

#define GPURT_ERROR_FOREIGN 23

#define GPURT_ERROR_DRIVER 24

// On the device.
#define GPURT_MEMORY_DEVICE 0

// In the host's RAM, for asynchronous copies.
#define GPURT_MEMORY_PINNED 1

// Pinned, and reached by kernels too.
#define GPURT_MEMORY_MAPPED 2

// Moved by the driver to whoever uses it.
#define GPURT_MEMORY_MANAGED 3

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Copies in the stream's order. It is finished with ordinary host memory when it returns, and does not wait otherwise.
gpurt_error_t gpurt_memcpy(struct gpurt_stream_t *stream,
                           void *dst,
                           const void *src,
                           size_t bytes,
                           gpurt_memcpy_kind_t kind);

// Copies `rows` of `width` bytes, as `gpurt_memcpy` copies one.
gpurt_error_t gpurt_memcpy_2d(struct gpurt_stream_t *stream,
                              void *dst,
                              size_t dst_pitch,
                              const void *src,
                              size_t src_pitch,
                              size_t width,
                              size_t rows,
                              gpurt_memcpy_kind_t kind);

// Counts the devices of a backend, such as "cuda"; or with null, of all. With no driver there are none.
gpurt_error_t gpurt_device_count(const char *backend, size_t *count);

// Opens a device such as "cuda:1", "opencl:0:1", "host", "gpu" or "local-rank". With a null selector, it is the one that
// GPU_RUNTIME_DEVICE names, or else the best. `routines` may be null.
gpurt_error_t gpurt_device_open(const char *selector,
                                const struct gpurt_routines_t *routines,
                                struct gpurt_device_t **device);

// Waits for the device's work, and releases it with all its memory, streams, events and modules. Null is no error.
gpurt_error_t gpurt_device_close(struct gpurt_device_t *device);

// Gives the product name, which lives as long as the device.
gpurt_error_t gpurt_device_name(struct gpurt_device_t *device, const char **name);

// Gives the selector that opens it, such as "cuda:0", which lives as long as the device.
gpurt_error_t gpurt_device_selector(struct gpurt_device_t *device, const char **selector);

// Gives one fact about it.
gpurt_error_t gpurt_device_attribute(struct gpurt_device_t *device, gpurt_attribute_t attribute, uint64_t *value);

// Gives its shared stream, which lives as long as it does.
gpurt_error_t gpurt_device_stream(struct gpurt_device_t *device, struct gpurt_stream_t **stream);

// Waits for all its streams, and reports any error that a release has met since the last call.
gpurt_error_t gpurt_device_synchronize(struct gpurt_device_t *device);

// Gives the pool's unused memory back to the driver.
gpurt_error_t gpurt_device_trim(struct gpurt_device_t *device);

// The name of a code, such as "GPURT_ERROR_OUT_OF_MEMORY". It is never null.
const char *gpurt_error_name(gpurt_error_t error);

// What a code means. It is never null.
const char *gpurt_error_string(gpurt_error_t error);

// The cause of this thread's last failure, with a hint or a compiler's log. It is valid until the next.
const char *gpurt_last_message(void);

// The driver's own status in this thread's last failure, or zero.
int gpurt_last_driver_code(void);

// The driver's name for that status, or "". It is valid until the next failure.
const char *gpurt_last_driver_name(void);

// Gives the `CUcontext` or the `cl_context`, or null.
gpurt_error_t gpurt_raw_context(struct gpurt_device_t *device, void **context);

// Gives the `CUdevice`, HIP's device number, or the `cl_device_id`.
gpurt_error_t gpurt_raw_device(struct gpurt_device_t *device, size_t *raw);

// Gives the `CUstream`, `hipStream_t` or `cl_command_queue`, or on the host null. Put work on it only in a foreign call.
gpurt_error_t gpurt_raw_stream(struct gpurt_stream_t *stream,
                               void **raw);

// Begins a call into another library on this thread: it makes the device current, and suspends tracking. With no
// flags it waits for the stream now, and for the whole device at the end. Calls nest.
gpurt_error_t gpurt_foreign_begin(struct gpurt_stream_t *stream, unsigned int flags);

// Names memory that the library will read, or write too, so that it is ordered with other streams' work.
gpurt_error_t gpurt_foreign_use(void *pointer, size_t bytes, bool write, struct gpurt_span_t *span);

// Ends this thread's latest foreign call, and reports the driver's error.
gpurt_error_t gpurt_foreign_end(void);

// Whether this thread is in a foreign call or in this library, where a replaced `malloc` should stand aside.
bool gpurt_tracking_is_suspended(void);

// Compiles a source, or finds it in the cache. The options, such as "-DN=4", go to the backend's compiler.
gpurt_error_t gpurt_compile(struct gpurt_device_t *device,
                            const char *source,
                            unsigned int flags,
                            const char *const *options,
                            size_t option_count,
                            struct gpurt_module_t **module);

// Loads PTX, a cubin, a fatbin, a code object or an OpenCL binary. The driver trusts it to be as a compiler made it.
gpurt_error_t gpurt_module_load(struct gpurt_device_t *device,
                                const void *binary,
                                size_t bytes,
                                struct gpurt_module_t **module);

// Releases a module. Its kernels stay valid. Null is no error.
gpurt_error_t gpurt_module_destroy(struct gpurt_module_t *module);

// Finds a kernel by name.
gpurt_error_t gpurt_module_kernel(struct gpurt_module_t *module, const char *name, struct gpurt_kernel_t **kernel);

// Releases a kernel. Its launches go on. Null is no error.
gpurt_error_t gpurt_kernel_destroy(struct gpurt_kernel_t *kernel);

// Sets all of a module's variable, in order with its launches.
gpurt_error_t gpurt_global_write(struct gpurt_stream_t *stream,
                                 struct gpurt_module_t *module,
                                 const char *name,
                                 const void *src,
                                 size_t bytes);

// Reads all of a module's variable.
gpurt_error_t gpurt_global_read(struct gpurt_stream_t *stream,
                                struct gpurt_module_t *module,
                                const char *name,
                                void *dst,
                                size_t bytes);

// Runs a kernel, without waiting for it. The number of arguments, which are pointers, and each value's size are checked.
// Memory counts as written unless its parameter is const.
gpurt_error_t gpurt_launch(struct gpurt_stream_t *stream,
                           struct gpurt_kernel_t *kernel,
                           const struct gpurt_grid_t *grid,
                           const struct gpurt_arg_t *args,
                           size_t arg_count);

// As `gpurt_launch`, with a grid of at least `len` items along one axis.
gpurt_error_t gpurt_launch_for(struct gpurt_stream_t *stream,
                               struct gpurt_kernel_t *kernel,
                               size_t len,
                               const struct gpurt_arg_t *args,
                               size_t arg_count);

// Allocates from the pool, at a multiple of 256. No bytes give null. Memory that the host reaches starts zeroed and mapped.
gpurt_error_t gpurt_malloc(struct gpurt_stream_t *stream,
                           gpurt_memory_kind_t kind,
                           size_t bytes,
                           void **pointer);

// Allocates `rows` of `width` bytes on the device, and gives the distance from one row to the next.
gpurt_error_t gpurt_malloc_pitched(struct gpurt_stream_t *stream,
                                   size_t width,
                                   size_t rows,
                                   void **pointer,
                                   size_t *pitch);

// Frees memory of any kind, without waiting: its next owner is ordered after the work on it. Null is no error.
gpurt_error_t gpurt_free(void *pointer);

// Waits for the work on the allocation that these bytes lie in, and opens all of it to the host. That lasts until
// `gpurt_unmap`, or until it is given to a copy, a fill, a launch or a foreign call.
gpurt_error_t gpurt_map(void *pointer, size_t bytes);

// Gives an allocation back to the device. If it is not mapped, this does nothing.
gpurt_error_t gpurt_unmap(void *pointer);

// Sets bytes of the library's memory, in the stream's order.
gpurt_error_t gpurt_memset(struct gpurt_stream_t *stream, void *dst, uint8_t value, size_t bytes);

// Tells whether an address lies in a live allocation, and gives that one's start, size and kind to the places that
// are not null. It never allocates or starts a driver, so a replaced `free` may call it.
bool gpurt_allocation_at(const void *address, void **base, size_t *bytes, gpurt_memory_kind_t *kind);

// In `allocate`, gets memory as the device would have.
gpurt_error_t gpurt_default_malloc(gpurt_memory_kind_t kind, size_t bytes, void **pointer);

// In `release`, frees what `gpurt_default_malloc` gave.
gpurt_error_t gpurt_default_free(void *pointer);

// In `copy`, makes that copy as the device would have.
gpurt_error_t gpurt_default_copy(void);

// The functions from here on serve runtime.h, which describes them.
gpurt_error_t gpurt_shim_init(int platform, int device);

gpurt_error_t gpurt_shim_fini(void);

struct gpurt_device_t *gpurt_shim_device(void);

struct gpurt_stream_t *gpurt_shim_stream(void);

gpurt_error_t gpurt_shim_malloc(void **pointer, size_t bytes, bool shared);

gpurt_error_t gpurt_shim_memcpy(void *dst, const void *src, size_t bytes, gpurt_memcpy_kind_t kind);

gpurt_error_t gpurt_shim_call_begin(void);

gpurt_error_t gpurt_shim_call_end(void);

void gpurt_shim_exit_on(gpurt_error_t error, const char *domain);

// Makes a stream.
gpurt_error_t gpurt_stream_create(struct gpurt_device_t *device, bool high_priority, struct gpurt_stream_t **stream);

// Releases a stream. Its work goes on. Null is no error, and a device's shared stream is.
gpurt_error_t gpurt_stream_destroy(struct gpurt_stream_t *stream);

// Waits for its work so far, and reports a kernel's fault.
gpurt_error_t gpurt_stream_synchronize(struct gpurt_stream_t *stream);

// Tells whether its work so far has finished.
gpurt_error_t gpurt_stream_is_idle(struct gpurt_stream_t *stream, bool *idle);

// Makes its later work wait for an event.
gpurt_error_t gpurt_stream_wait(struct gpurt_stream_t *stream, struct gpurt_event_t *event);

// Makes an event that completes when the stream's work so far has finished.
gpurt_error_t gpurt_event_record(struct gpurt_stream_t *stream, struct gpurt_event_t **event);

// Waits for an event.
gpurt_error_t gpurt_event_synchronize(struct gpurt_event_t *event);

// Gives the device's time between two events that have completed.
gpurt_error_t gpurt_event_elapsed(struct gpurt_event_t *start, struct gpurt_event_t *end, double *seconds);

// Releases an event. Null is no error.
gpurt_error_t gpurt_event_destroy(struct gpurt_event_t *event);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* GPU_RUNTIME_H */
