// The C interface of gpu-runtime. This file is generated from the sources of the gpu-capi crate.
//
// Threads: any thread may call any function.
//
// Errors: nearly every function returns GPURT_SUCCESS or an error code, and `gpurt_last_message` describes the
// failure. Results are stored through output pointers, which must not be null unless the function says otherwise.
//
// Pointers: "the library's memory" is memory that this library has allocated, adopted or registered. "The vendor's
// memory" is anything else that the CUDA or HIP driver knows, such as memory from `cudaMalloc`. "Ordinary host memory"
// is the rest. Handles and pointers to the library's memory are checked, so one that is null, has been freed or did not
// come from this library returns an error. Any other pointer must be null or valid for its use, until the work on it
// has finished. Strings are UTF-8 and NUL-terminated.

#ifndef GPU_RUNTIME_H
#define GPU_RUNTIME_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Handles that are always valid, so that a program needs no setup. The default device is opened at its first use, as by
// `gpurt_device_open_with` with no options. A thread can choose another with `gpurt_set_device` or
// `gpurt_device_make_current`. The default stream is that device's shared stream.
#define GPURT_DEFAULT_DEVICE ((gpurt_device_t*)1)
#define GPURT_DEFAULT_STREAM ((gpurt_stream_t*)2)

// The initialiser for a gpurt_options_t.
#define GPURT_OPTIONS_DEFAULT {sizeof(gpurt_options_t), NULL, NULL, 0, 0, 0, 0, 0}

// Initialisers for a gpurt_arg_t, one for each GPURT_ARG_* kind. The argument of GPURT_VALUE must be an lvalue.
#define GPURT_VALUE(variable) {GPURT_ARG_VALUE, &(variable), sizeof(variable)}
#define GPURT_POINTER(pointer) {GPURT_ARG_POINTER, (pointer), 0}
#define GPURT_SHARED(bytes) {GPURT_ARG_SHARED, NULL, (bytes)}

// The major version of this header.
#define GPURT_VERSION_MAJOR 0

// The minor version of this header.
#define GPURT_VERSION_MINOR 1

// The patch version of this header.
#define GPURT_VERSION_PATCH 1

// The version of this header as one number, for comparisons.
#define GPURT_VERSION (((GPURT_VERSION_MAJOR * 1000000) + (GPURT_VERSION_MINOR * 1000)) + GPURT_VERSION_PATCH)

// A flag of `gpurt_options_t`: turn implicit ordering off. Other libraries' work must then be in foreign calls (see
// `gpurt_foreign_begin`).
#define GPURT_OPEN_EXPLICIT_ORDERING 1

// A flag of `gpurt_options_t`: pin no memory for staging, and leave every copy to the driver.
#define GPURT_OPEN_NO_STAGING 2

// A flag for creating a stream: give it the highest priority. It has no effect on a device that has no priorities.
#define GPURT_STREAM_HIGH_PRIORITY 1

// A flag for creating a stream: let its work overlap with the program's own work on other streams, in spite of
// implicit ordering. Work on its raw handle is still ordered with its own operations, with frees and with waits for
// the device.
#define GPURT_STREAM_NON_BLOCKING 2

// An argument that is passed by value: the `size` bytes at `pointer`. `size` must be the size of the kernel's
// parameter.
#define GPURT_ARG_VALUE 0

// A pointer argument: `pointer` is null, or any address inside the library's memory or the vendor's. The kernel may
// access that allocation from there to its end.
#define GPURT_ARG_POINTER 1

// An argument that is an array of `size` bytes in each group's shared memory.
#define GPURT_ARG_SHARED 2

// An element type: `int8_t`.
#define GPURT_TYPE_I8 256

// An element type: `uint8_t`.
#define GPURT_TYPE_U8 512

// An element type: `int16_t`.
#define GPURT_TYPE_I16 768

// An element type: `uint16_t`.
#define GPURT_TYPE_U16 1024

// An element type: `int32_t`.
#define GPURT_TYPE_I32 1280

// An element type: `uint32_t`.
#define GPURT_TYPE_U32 1536

// An element type: `int64_t`.
#define GPURT_TYPE_I64 1792

// An element type: `uint64_t`.
#define GPURT_TYPE_U64 2048

// An element type: `half`.
#define GPURT_TYPE_F16 2304

// An element type: `bfloat16`.
#define GPURT_TYPE_BF16 2560

// An element type: `float`.
#define GPURT_TYPE_F32 2816

// An element type: `double`.
#define GPURT_TYPE_F64 3072

// An element type: a struct or an array. With GPURT_ARG_POINTER, `size` is the size of one element.
#define GPURT_TYPE_OTHER 3328

// A flag of `gpurt_compile`: the source is CUDA C++, and is compiled without the portable prelude.
#define GPURT_SOURCE_CUDA 1

// A flag of `gpurt_compile`: the source is HIP C++, and is compiled without the portable prelude.
#define GPURT_SOURCE_HIP 2

// A flag of `gpurt_compile`: the source is OpenCL C, and is compiled without the portable prelude.
#define GPURT_SOURCE_OPENCL 4

// A flag of `gpurt_compile`: never fuse a multiplication and an addition, except where the source calls `fma`.
#define GPURT_NO_CONTRACTION 8

// A flag of `gpurt_compile`: `float` division and `sqrt` may be approximate, which is faster on a GPU.
#define GPURT_FAST_DIVIDE_SQRT 16

// A flag of `gpurt_foreign_begin`: order the foreign call as one operation of its stream, instead of waiting before
// and after it.
#define GPURT_FOREIGN_ASYNC 1

// A flag of `gpurt_foreign_begin`: the other library does not use CUDA's or HIP's null stream, so work on that stream
// need not be ordered.
#define GPURT_FOREIGN_NO_NULL_STREAM 2

// An open device. Each has its own memory pool.
typedef struct gpurt_device_t gpurt_device_t;

// A point in a stream's work, which can be waited for and timed.
typedef struct gpurt_event_t gpurt_event_t;

// A kernel. It keeps its module's code loaded, so it may outlive the module's handle.
typedef struct gpurt_kernel_t gpurt_kernel_t;

// The kernels and global variables of one compiled source or loaded binary.
typedef struct gpurt_module_t gpurt_module_t;

// A queue of work that runs in order. Streams are also ordered with each other automatically: if two of them access
// the same bytes and at least one writes, the operation that was submitted later waits for the earlier one.
typedef struct gpurt_stream_t gpurt_stream_t;

// The status that nearly every function returns: GPURT_SUCCESS or a GPURT_ERROR_* code. A later release may add codes.
typedef int gpurt_error_t;

// The kind of an allocation: one of the GPURT_MEMORY_* constants.
typedef int gpurt_memory_kind_t;

// The direction of a copy. The call fails if the addresses contradict it. Pinned, mapped and managed memory count as
// either host or device memory.
typedef int gpurt_memcpy_kind_t;

// One copy that a `copy` routine must enqueue. It is the copy that the driver would receive, so a large `gpurt_memcpy`
// arrives as several pieces. `width` and the pitches are in bytes, and a one-dimensional copy has one row.
typedef struct gpurt_copy_t {
  void *dst;
  size_t dst_pitch;
  const void *src;
  size_t src_pitch;
  size_t width;
  size_t rows;
  // The direction, which is never GPURT_INFERRED.
  gpurt_memcpy_kind_t kind;
  // The driver's stream on which the routine must enqueue the copy. On the host backend it is null, and the routine
  // must call `gpurt_default_copy`.
  void *raw_stream;
} gpurt_copy_t;

// Routines that replace a device's own, for `gpurt_device_open`. A null routine keeps the default. The routines may be
// called from any thread. The only functions of this library that they may call are `gpurt_default_malloc`,
// `gpurt_default_free` and `gpurt_default_copy`.
typedef struct gpurt_routines_t {
  // Must be `sizeof(gpurt_routines_t)`. It lets later releases add fields.
  size_t size;
  // Passed to each routine as its first argument.
  void *user;
  // Allocates a chunk of memory, which the pool divides among many `gpurt_malloc` calls. The address must be a
  // multiple of 256. `allocate` and `release` must both be set or both be null.
  gpurt_error_t (*allocate)(void *user, gpurt_memory_kind_t kind, size_t bytes, void **pointer);
  // Frees a chunk that `allocate` returned. It is called only after the work on the chunk has finished.
  gpurt_error_t (*release)(void *user, gpurt_memory_kind_t kind, size_t bytes, void *pointer);
  // Returns the pitch in bytes that `gpurt_malloc_pitched` uses for rows of `width` bytes.
  size_t (*pitch)(void *user, size_t width);
  // Enqueues a copy.
  gpurt_error_t (*copy)(void *user, const struct gpurt_copy_t *copy);
} gpurt_routines_t;

// The options of `gpurt_device_open_with`. Start from GPURT_OPTIONS_DEFAULT.
//
// A number that is zero is taken from the environment variable that its comment names, if that is set. There a size
// may have a unit, as in 512M or 2GiB. GPU_RUNTIME_POOL=off gives each allocation a driver allocation of its own, so
// that compute-sanitizer sees overruns. `gpurt_free` then waits. GPU_RUNTIME_POOL=expandable, GPU_RUNTIME_CHECK=1 and
// GPU_RUNTIME_TRACE=FILE work as they do from Rust.
typedef struct gpurt_options_t {
  // Must be `sizeof(gpurt_options_t)`. It lets later releases add fields.
  size_t size;
  // The device, such as "cuda:1", "opencl:0:1", "host", "gpu" or "local-rank". If it is null, the device is the one
  // that GPU_RUNTIME_DEVICE names, or else the best one (see `gpurt_set_default_backend`).
  const char *selector;
  // Replaces the device's allocation and copy routines. It may be null.
  const struct gpurt_routines_t *routines;
  // A combination of GPURT_OPEN_* flags.
  unsigned int flags;
  // The most device memory that the pool may hold, in bytes (GPU_RUNTIME_POOL_LIMIT). The default is no limit.
  size_t pool_limit;
  // The most threads that work on one large copy (GPU_RUNTIME_TRANSFER_THREADS). The default is 12, and 16
  // for a read of a file.
  size_t transfer_threads;
  // The most pinned memory for staging copies, in bytes (GPU_RUNTIME_STAGING_LIMIT). The default is 96 MiB.
  size_t staging_limit;
  // The bytes of a known value to put on each side of every allocation (GPU_RUNTIME_GUARD_BYTES). `gpurt_free` then
  // waits and checks them, and the next `gpurt_device_synchronize` returns GPURT_ERROR_OVERRUN if they have changed.
  size_t guard_bytes;
} gpurt_options_t;

// A property that `gpurt_device_attribute` can query. The GPURT_IS_* and GPURT_HAS_* attributes are 0 or 1.
typedef int gpurt_attribute_t;

// Where `gpurt_prefetch` moves managed memory.
typedef int gpurt_location_t;

// A hint for `gpurt_advise`. It affects only speed.
typedef int gpurt_advice_t;

// One copy of `gpurt_memcpy_batch`.
typedef struct gpurt_batched_copy_t {
  void *dst;
  const void *src;
  size_t bytes;
} gpurt_batched_copy_t;

// The shape of a launch. An unused axis has 1 in both arrays.
typedef struct gpurt_grid_t {
  // The number of groups along each axis, like CUDA's `gridDim`.
  size_t groups[3];
  // The number of threads in a group along each axis, like CUDA's `blockDim`.
  size_t group_size[3];
  // The size of the `extern __shared__` array of a CUDA or HIP kernel.
  size_t shared_bytes;
} gpurt_grid_t;

// One argument of a launch. Initialise it with GPURT_VALUE, GPURT_POINTER or GPURT_SHARED.
typedef struct gpurt_arg_t {
  // One of the GPURT_ARG_* constants, which says how `pointer` and `size` are used. It may be combined with one
  // GPURT_TYPE_* constant, to have the type of the value or of the elements checked.
  int kind;
  const void *pointer;
  size_t size;
} gpurt_arg_t;

// A range of memory, in the forms that other libraries accept.
typedef struct gpurt_span_t {
  // The address to pass to a kernel.
  void *device_pointer;
  // On OpenCL, the `cl_mem` that contains the range. It is null on other backends.
  void *cl_mem;
  // The offset of the range in `cl_mem`, in bytes.
  size_t cl_offset;
} gpurt_span_t;

// The call succeeded.
#define GPURT_SUCCESS 0

// The backend is not compiled into the library, or its driver is missing.
#define GPURT_ERROR_NO_DRIVER 1

// No device matches the selector.
#define GPURT_ERROR_NO_DEVICE 2

// There is not enough memory, even after the pool has released its unused memory.
#define GPURT_ERROR_OUT_OF_MEMORY 3

// Computing a size overflowed.
#define GPURT_ERROR_SIZE_OVERFLOW 4

// A range of bytes extends outside its allocation.
#define GPURT_ERROR_OUT_OF_BOUNDS 5

// Two lengths that must be equal differ.
#define GPURT_ERROR_LENGTH_MISMATCH 6

// The source and the destination of a copy overlap.
#define GPURT_ERROR_OVERLAP 7

// An address is not aligned as required.
#define GPURT_ERROR_MISALIGNED 8

// Objects from different devices were used together.
#define GPURT_ERROR_WRONG_DEVICE 9

// An argument is null, has been freed, did not come from this library, or is otherwise unusable.
#define GPURT_ERROR_INVALID_VALUE 10

// The memory is currently open for host access.
#define GPURT_ERROR_IN_USE 11

// A file could not be read or written.
#define GPURT_ERROR_IO 12

// The source does not compile. `gpurt_last_message` returns the compiler's log.
#define GPURT_ERROR_COMPILE 13

// The device cannot load the binary.
#define GPURT_ERROR_INVALID_BINARY 14

// The module has no kernel or variable of that name.
#define GPURT_ERROR_NOT_FOUND 15

// The arguments of a launch do not match the kernel's parameters.
#define GPURT_ERROR_ARGUMENT_MISMATCH 16

// The grid of a launch exceeds a limit of the device or the kernel.
#define GPURT_ERROR_INVALID_GRID 17

// The work has not finished yet.
#define GPURT_ERROR_NOT_READY 18

// The device does not support the operation.
#define GPURT_ERROR_UNSUPPORTED 19

// A fault has made the device unusable.
#define GPURT_ERROR_DEVICE_LOST 20

// The process is exiting, so the library does not call the driver.
#define GPURT_ERROR_SHUTTING_DOWN 21

// This process was forked from one that had already used a device.
#define GPURT_ERROR_FORKED 22

// One of the program's own routines, or another library, failed.
#define GPURT_ERROR_FOREIGN 23

// The driver or the operating system failed. See `gpurt_last_driver_code`.
#define GPURT_ERROR_DRIVER 24

// Something has written to the guard bytes around an allocation.
#define GPURT_ERROR_OVERRUN 25

// Checked mode (GPU_RUNTIME_CHECK=1) has found a bug in a kernel. `gpurt_last_message` describes it. The device must be
// closed, and may be opened again.
#define GPURT_ERROR_KERNEL_FAULT 26

// Memory on the device, which the host cannot access directly.
#define GPURT_MEMORY_DEVICE 0

// Page-locked host memory, for asynchronous copies.
#define GPURT_MEMORY_PINNED 1

// Pinned host memory that kernels can also access.
#define GPURT_MEMORY_MAPPED 2

// Memory that the driver migrates between the host and the device as each uses it.
#define GPURT_MEMORY_MANAGED 3

// A copy from host memory to host memory.
#define GPURT_HOST_TO_HOST 0

// A copy from host memory to device memory.
#define GPURT_HOST_TO_DEVICE 1

// A copy from device memory to host memory.
#define GPURT_DEVICE_TO_HOST 2

// A copy from device memory to device memory.
#define GPURT_DEVICE_TO_DEVICE 3

// The direction is inferred from the addresses. An address that the library and the driver do not know is ordinary
// host memory.
#define GPURT_INFERRED 4

// The size of the device's memory, in bytes.
#define GPURT_TOTAL_MEMORY 0

// The bytes of device memory that are free. The query returns GPURT_ERROR_UNSUPPORTED if the driver cannot tell.
#define GPURT_FREE_MEMORY 1

// The size of the largest single allocation, in bytes.
#define GPURT_MAX_ALLOCATION 2

// The number of compute units, which CUDA calls multiprocessors.
#define GPURT_COMPUTE_UNITS 3

// The maximum number of threads in a group, which CUDA calls a thread block.
#define GPURT_MAX_GROUP_SIZE 4

// The bytes of shared memory that a kernel may declare for each group.
#define GPURT_SHARED_MEMORY 5

// The number of threads in a warp or wavefront.
#define GPURT_LANE_COUNT 6

// Whether the device is a GPU.
#define GPURT_IS_GPU 7

// Whether kernels can use `double`.
#define GPURT_HAS_DOUBLE 8

// Whether device memory has addresses, which GPURT_MEMORY_DEVICE needs. On OpenCL it has them only with SVM.
#define GPURT_HAS_ADDRESSES 9

// Whether GPURT_MEMORY_MAPPED can be allocated.
#define GPURT_HAS_MAPPED_MEMORY 10

// Whether GPURT_MEMORY_MANAGED can be allocated.
#define GPURT_HAS_MANAGED_MEMORY 11

// Whether `gpurt_global_write` and `gpurt_global_read` are supported.
#define GPURT_HAS_GLOBALS 12

// Whether `gpurt_prefetch` and `gpurt_advise` are supported.
#define GPURT_HAS_ADVICE 13

// Whether `gpurt_host_register` is supported.
#define GPURT_HAS_HOST_REGISTER 14

// The bytes of device memory in live allocations, each rounded up to the size of its block.
#define GPURT_POOL_USED 15

// The bytes of device memory that the pool has allocated from the driver.
#define GPURT_POOL_RESERVED 16

// The bytes in the pool's largest free range.
#define GPURT_POOL_LARGEST_FREE 17

// To the host's RAM.
#define GPURT_TO_HOST 0

// To the memory of the stream's device.
#define GPURT_TO_DEVICE 1

// Clears earlier advice.
#define GPURT_ADVISE_RESET 0

// The memory is rarely written, so the host and the device may each keep a copy.
#define GPURT_ADVISE_READ_MOSTLY 1

// The memory should stay on the host, even when the device accesses it.
#define GPURT_ADVISE_PREFER_HOST 2

// The memory should stay on the device, even when the host accesses it.
#define GPURT_ADVISE_PREFER_DEVICE 3

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Returns the GPURT_VERSION of the library that is running, which may be newer than the program's header.
uint32_t gpurt_version(void);

// Returns the name of an error code, such as "GPURT_ERROR_OUT_OF_MEMORY". The string is static, and never null.
const char *gpurt_error_name(gpurt_error_t error);

// Returns a short description of an error code. The string is static, and never null.
const char *gpurt_error_string(gpurt_error_t error);

// Returns the full message of this thread's last error, including any hint or compiler log. It is "" if no call has
// failed. The string is valid until another call fails on this thread.
const char *gpurt_last_message(void);

// Returns the driver's own status code for this thread's last error, or the value of `errno` if a file could not be
// read or written. Otherwise it returns zero.
int gpurt_last_driver_code(void);

// Returns the driver's name for `gpurt_last_driver_code()`, or "" if there is none. The string is valid until another
// call fails on this thread.
const char *gpurt_last_driver_name(void);

// Turns the status of a vendor's call into an error of this library. If `status` is zero, it returns GPURT_SUCCESS.
// Otherwise it returns GPURT_ERROR_DRIVER, and makes the status, its name and its text this thread's last error. The
// two strings may be null.
gpurt_error_t gpurt_vendor_error(int status, const char *name, const char *text);

// Counts the devices of one backend ("hip", "cuda", "opencl" or "host"), or of all backends if `backend` is null. A
// backend whose driver is missing has zero devices.
gpurt_error_t gpurt_device_count(const char *backend, size_t *count);

// Opens a device. `options` may be null.
//
// The device has implicit ordering, unless a flag turns it off. The library's work is then ordered with the program's
// own, such as kernels launched with <<<>>>, on the vendor's null stream, on the raw handle of any of the device's
// streams, and on adopted streams:
//
// - Every copy, fill and launch runs after the work that is on those streams, and before their later work.
// - Freed memory is used again only after that work, and `gpurt_map` and `gpurt_device_synchronize` wait for it.
// - On CUDA and HIP, the device's shared stream is the null stream itself. The device becomes the calling thread's
//   current one, unless the thread has chosen another.
gpurt_error_t gpurt_device_open_with(const struct gpurt_options_t *options, struct gpurt_device_t **device);

// Opens a device with GPURT_OPEN_EXPLICIT_ORDERING. The two arguments are those of `gpurt_options_t`, and may be null.
//
// WARNING: this device's copies, frees and waits ignore a kernel that is launched with <<<>>> outside a foreign call,
// which gives wrong results with no error. A program that launches its own kernels should use
// `gpurt_device_open_with`.
gpurt_error_t gpurt_device_open(const char *selector,
                                const struct gpurt_routines_t *routines,
                                struct gpurt_device_t **device);

// Names the backend on which a device with implicit ordering is opened if neither a selector nor GPU_RUNTIME_DEVICE
// names one. Opening then fails if that backend has no device. Null lets the library choose again. In a file that nvcc
// or hipcc compiles, this header makes the call as the program starts.
gpurt_error_t gpurt_set_default_backend(const char *backend);

// Makes the device the calling thread's GPURT_DEFAULT_DEVICE, and its current CUDA or HIP device. Passing
// GPURT_DEFAULT_DEVICE goes back to the process's default.
gpurt_error_t gpurt_device_make_current(struct gpurt_device_t *device);

// Like `gpurt_device_make_current`, for the device with that number on the default device's backend. Every thread that
// passes the same number gets the same device, which is opened at the first call.
gpurt_error_t gpurt_set_device(int number);

// Waits for the device's work, then releases the device with all its memory, streams, events, modules and kernels. A
// null device is ignored. The default device can be closed too, and its next use opens it again.
gpurt_error_t gpurt_device_close(struct gpurt_device_t *device);

// Gets the device's product name. The string is valid until the device is closed.
gpurt_error_t gpurt_device_name(struct gpurt_device_t *device, const char **name);

// Gets the selector that opens this device, such as "cuda:0". The string is valid until the device is closed.
gpurt_error_t gpurt_device_selector(struct gpurt_device_t *device, const char **selector);

// Gets one attribute of the device.
gpurt_error_t gpurt_device_attribute(struct gpurt_device_t *device, gpurt_attribute_t attribute, uint64_t *value);

// Gets the device's shared stream. Every call returns the same stream, which is valid until the device is closed.
gpurt_error_t gpurt_device_stream(struct gpurt_device_t *device, struct gpurt_stream_t **stream);

// Waits for all the device's streams, and with implicit ordering for the program's own work too. It also returns the
// first error, if any, that has occurred while releasing a resource since the previous call.
gpurt_error_t gpurt_device_synchronize(struct gpurt_device_t *device);

// Returns the unused memory of the device's pool to the driver.
gpurt_error_t gpurt_device_trim(struct gpurt_device_t *device);

// Creates a stream. `flags` is zero or a combination of GPURT_STREAM_* flags.
gpurt_error_t gpurt_stream_create_with(struct gpurt_device_t *device,
                                       unsigned int flags,
                                       struct gpurt_stream_t **stream);

// Creates a stream, with GPURT_STREAM_HIGH_PRIORITY or with no flag.
gpurt_error_t gpurt_stream_create(struct gpurt_device_t *device, bool high_priority, struct gpurt_stream_t **stream);

// Releases a stream. Work that was already submitted to it still runs. A null stream is ignored. Passing a device's
// shared stream returns an error.
gpurt_error_t gpurt_stream_destroy(struct gpurt_stream_t *stream);

// Waits for all the work that has been submitted to the stream. It returns an error if a kernel has faulted.
gpurt_error_t gpurt_stream_synchronize(struct gpurt_stream_t *stream);

// Checks, without waiting, whether all the work that has been submitted to the stream has finished.
gpurt_error_t gpurt_stream_is_idle(struct gpurt_stream_t *stream, bool *idle);

// Makes the work that is submitted to the stream after this call wait for `event`.
gpurt_error_t gpurt_stream_wait(struct gpurt_stream_t *stream, struct gpurt_event_t *event);

// Creates an event that completes when all the work submitted to the stream so far has finished. Release it with
// `gpurt_event_destroy`.
gpurt_error_t gpurt_event_record(struct gpurt_stream_t *stream, struct gpurt_event_t **event);

// Waits until the event has completed.
gpurt_error_t gpurt_event_synchronize(struct gpurt_event_t *event);

// Checks, without waiting, whether the event has completed.
gpurt_error_t gpurt_event_is_complete(struct gpurt_event_t *event, bool *complete);

// Gets the time from `start` to `end`, as measured on the device. It returns GPURT_ERROR_NOT_READY until both events
// have completed, and GPURT_ERROR_INVALID_VALUE if `start` is the later one.
gpurt_error_t gpurt_event_elapsed(struct gpurt_event_t *start, struct gpurt_event_t *end, double *seconds);

// Releases an event. A null event is ignored.
gpurt_error_t gpurt_event_destroy(struct gpurt_event_t *event);

// Calls `callback` once, on a thread of the library, when the work that is on the stream now has finished or failed.
// The stream does not wait for the callback, which may call any function. If `status` is an error,
// `gpurt_last_message` describes it there.
gpurt_error_t gpurt_stream_on_complete(struct gpurt_stream_t *stream,
                                       void (*callback)(void *user, gpurt_error_t status),
                                       void *user);

// Runs `function` as one operation of the stream, on a thread of the library. Later work on the stream waits for it,
// so it must not call this library or the vendor's runtime. It is not called if the stream's earlier work has failed.
gpurt_error_t gpurt_stream_run_on_host(struct gpurt_stream_t *stream, void (*function)(void *user), void *user);

// Allocates `bytes` bytes from the pool of the stream's device. The address is a multiple of 256, or null if `bytes`
// is zero. Pinned, mapped and managed memory starts out zeroed and accessible to the host, as after `gpurt_map`.
gpurt_error_t gpurt_malloc(struct gpurt_stream_t *stream, gpurt_memory_kind_t kind, size_t bytes, void **pointer);

// Allocates device memory for `rows` rows of `width` bytes each. `pitch` receives the distance in bytes from the start
// of one row to the start of the next.
gpurt_error_t gpurt_malloc_pitched(struct gpurt_stream_t *stream,
                                   size_t width,
                                   size_t rows,
                                   void **pointer,
                                   size_t *pitch);

// Makes the program's own device memory, such as from `cudaMalloc` or `clSVMAlloc`, count as the library's. Streams
// that use it are then ordered with each other. The program's earlier work on it must have finished, or be on the
// stream.
//
// `gpurt_free` waits for the work on the memory and ends that, but does not free it. It must stay valid until then.
gpurt_error_t gpurt_memory_adopt(struct gpurt_stream_t *stream, void *pointer, size_t bytes);

// Pins the program's own host memory in place, after which it counts as the library's pinned memory.
//
// `gpurt_free` waits for the work on the memory and unpins it, but does not free it. It must stay valid until then.
gpurt_error_t gpurt_host_register(struct gpurt_stream_t *stream, void *pointer, size_t bytes);

// Frees an allocation of any kind. `pointer` must be its start, and a null pointer is ignored. The call does not wait
// for unfinished work on the memory: if the memory is allocated again, the new work on it is ordered after the old.
//
// Never pass the library's memory to `cudaFree`, or the vendor's memory to this function.
gpurt_error_t gpurt_free(void *pointer);

// Makes pinned, mapped or managed memory accessible to the host. It waits for the work on the allocation that contains
// the `bytes` bytes at `pointer`, and maps that whole allocation. The host may access it until it is passed to
// `gpurt_unmap`, a launch, `gpurt_foreign_use`, or a copy or a fill that does not wait for it.
gpurt_error_t gpurt_map(void *pointer, size_t bytes);

// Ends the host's access to the allocation that contains `pointer`. It does nothing if `pointer` is null or the
// allocation is not mapped. Passing device memory returns an error.
gpurt_error_t gpurt_unmap(void *pointer);

// Sets `bytes` bytes at `dst` to `value`, in stream order. `dst` must point into the library's memory or the vendor's.
// It waits in the same cases as `gpurt_memcpy` does for the library's memory.
gpurt_error_t gpurt_memset(struct gpurt_stream_t *stream, void *dst, uint8_t value, size_t bytes);

// Returns whether `address` lies inside a live allocation. If it does, `base`, `bytes` and `kind` receive the
// allocation's start, size and kind. Any of the three may be null. This function never allocates or starts a driver,
// so a program's replacement for `free` may call it.
bool gpurt_allocation_at(const void *address, void **base, size_t *bytes, gpurt_memory_kind_t *kind);

// Moves the `bytes` bytes of managed memory at `pointer`, in stream order. See GPURT_HAS_ADVICE.
gpurt_error_t gpurt_prefetch(struct gpurt_stream_t *stream, const void *pointer, size_t bytes, gpurt_location_t to);

// Gives advice on the `bytes` bytes of managed memory at `pointer`, for the stream's device. See GPURT_HAS_ADVICE.
gpurt_error_t gpurt_advise(struct gpurt_stream_t *stream, const void *pointer, size_t bytes, gpurt_advice_t advice);

// Copies `bytes` bytes from `src` to `dst`, in stream order. Either may point into the middle of an allocation, and
// may be the library's memory, the vendor's memory or ordinary host memory.
//
// When the call returns, it has finished with host memory that is not the library's: a source may be reused, and a
// destination holds the data. On the shared stream of a device with implicit ordering, the same goes for the library's
// pinned, mapped and managed memory, as with `cudaMemcpy`. Otherwise the call does not wait for the copy.
gpurt_error_t gpurt_memcpy(struct gpurt_stream_t *stream,
                           void *dst,
                           const void *src,
                           size_t bytes,
                           gpurt_memcpy_kind_t kind);

// Copies `rows` rows of `width` bytes each. A pitch is the distance in bytes from the start of one row to the start of
// the next. It is ordered, and waits, like `gpurt_memcpy`.
gpurt_error_t gpurt_memcpy_2d(struct gpurt_stream_t *stream,
                              void *dst,
                              size_t dst_pitch,
                              const void *src,
                              size_t src_pitch,
                              size_t width,
                              size_t rows,
                              gpurt_memcpy_kind_t kind);

// Copies `layers` layers of `rows` rows of `width` bytes each. A layer pitch is the distance in bytes from the start
// of one layer to the start of the next. In other respects it is like `gpurt_memcpy_2d`.
gpurt_error_t gpurt_memcpy_3d(struct gpurt_stream_t *stream,
                              void *dst,
                              size_t dst_pitch,
                              size_t dst_layer_pitch,
                              const void *src,
                              size_t src_pitch,
                              size_t src_layer_pitch,
                              size_t width,
                              size_t rows,
                              size_t layers,
                              gpurt_memcpy_kind_t kind);

// Copies `bytes` bytes from `src`, which belongs to `src_device`, to `dst`, which belongs to the stream's device. The
// devices may have different backends. If they are two devices, the call returns when `src` has been read.
gpurt_error_t gpurt_memcpy_peer(struct gpurt_stream_t *stream,
                                void *dst,
                                struct gpurt_device_t *src_device,
                                const void *src,
                                size_t bytes);

// Does `count` copies, each as `gpurt_memcpy` with GPURT_INFERRED would, in any order. Small copies from and to
// ordinary host memory are packed together, which is far faster than a call for each.
//
// No destination may share a byte with another destination or with a source. If any copy is invalid, none is done.
gpurt_error_t gpurt_memcpy_batch(struct gpurt_stream_t *stream,
                                 const struct gpurt_batched_copy_t *copies,
                                 size_t count);

// Reads `bytes` bytes at `offset` of the open file `fd` into `dst`, in stream order. `dst` must point into the
// library's memory or the vendor's. The call returns once the file has been read, and does not change the file's
// position or flags. For a `FILE*`, call `fflush` and pass `fileno`.
//
// A range past the end of the file is GPURT_ERROR_OUT_OF_BOUNDS, and a pipe is GPURT_ERROR_INVALID_VALUE. After
// GPURT_ERROR_IO, a part of `dst` may have been written, and `gpurt_last_driver_code` is the value of `errno`, if any.
gpurt_error_t gpurt_read_file(struct gpurt_stream_t *stream, void *dst, size_t bytes, int fd, uint64_t offset);

// Writes the `bytes` bytes at `src` to `offset` of the open file `fd`, in stream order. The call returns once the
// system has all the bytes. A file that was opened for appending is GPURT_ERROR_INVALID_VALUE. In other respects it is
// like `gpurt_read_file`.
gpurt_error_t gpurt_write_file(struct gpurt_stream_t *stream, int fd, uint64_t offset, const void *src, size_t bytes);

// Launches a kernel on the stream, without waiting for it.
//
// The call checks the number of arguments, that pointers are passed for exactly the pointer parameters, the size of
// each value, and each type that is given. It cannot check that the kernel stays within its arguments' memory. For
// ordering between streams, a pointer argument counts as written unless its parameter points to const.
gpurt_error_t gpurt_launch(struct gpurt_stream_t *stream,
                           struct gpurt_kernel_t *kernel,
                           const struct gpurt_grid_t *grid,
                           const struct gpurt_arg_t *args,
                           size_t arg_count);

// Like `gpurt_launch`, but chooses a one-dimensional grid of at least `len` threads.
gpurt_error_t gpurt_launch_for(struct gpurt_stream_t *stream,
                               struct gpurt_kernel_t *kernel,
                               size_t len,
                               const struct gpurt_arg_t *args,
                               size_t arg_count);

// Compiles `source` for the device, or loads the result from the kernel cache.
//
// `flags` combines at most one GPURT_SOURCE_* flag with GPURT_NO_CONTRACTION and GPURT_FAST_DIVIDE_SQRT. Without a
// GPURT_SOURCE_* flag, the source is portable C, which runs on every backend. `options`, such as "-DN=4", are passed
// to the backend's compiler.
gpurt_error_t gpurt_compile(struct gpurt_device_t *device,
                            const char *source,
                            unsigned int flags,
                            const char *const *options,
                            size_t option_count,
                            struct gpurt_module_t **module);

// Loads PTX, a cubin, a fatbin, an AMD code object or an OpenCL binary. Drivers trust a binary, so it must be exactly
// as a compiler produced it.
gpurt_error_t gpurt_module_load(struct gpurt_device_t *device,
                                const void *binary,
                                size_t bytes,
                                struct gpurt_module_t **module);

// Releases a module. Kernels that were obtained from it stay valid. A null module is ignored.
gpurt_error_t gpurt_module_destroy(struct gpurt_module_t *module);

// Looks up a kernel by name. Release it with `gpurt_kernel_destroy`.
gpurt_error_t gpurt_module_kernel(struct gpurt_module_t *module, const char *name, struct gpurt_kernel_t **kernel);

// Releases a kernel. Launches that were already submitted still run. A null kernel is ignored.
gpurt_error_t gpurt_kernel_destroy(struct gpurt_kernel_t *kernel);

// Copies `src` to the module's global variable `name`, in order with the module's launches. `bytes` must be the size
// of the whole variable.
gpurt_error_t gpurt_global_write(struct gpurt_stream_t *stream,
                                 struct gpurt_module_t *module,
                                 const char *name,
                                 const void *src,
                                 size_t bytes);

// Copies the module's global variable `name` to `dst`, in order with the module's launches. `bytes` must be the size
// of the whole variable.
gpurt_error_t gpurt_global_read(struct gpurt_stream_t *stream,
                                struct gpurt_module_t *module,
                                const char *name,
                                void *dst,
                                size_t bytes);

// Gets the device's `CUcontext`, which is the primary context, or its `cl_context`. It is null on HIP and on the host.
gpurt_error_t gpurt_raw_context(struct gpurt_device_t *device, void **context);

// Gets the device's `CUdevice`, HIP device number or `cl_device_id`.
gpurt_error_t gpurt_raw_device(struct gpurt_device_t *device, size_t *raw);

// Gets the stream's `cudaStream_t`, `hipStream_t` or `cl_command_queue`. It is null on the host. With explicit
// ordering, submit work to it only between `gpurt_foreign_begin` and `gpurt_foreign_end`.
gpurt_error_t gpurt_raw_stream(struct gpurt_stream_t *stream, void **raw);

// Creates a stream as `gpurt_stream_create_with` does, and gives its raw handle, for a program that keeps its streams
// as `cudaStream_t`. Pass `gpurt_stream_of(raw)` to the functions of this library. The host has no raw streams.
gpurt_error_t gpurt_raw_stream_create(struct gpurt_device_t *device, unsigned int flags, void **raw);

// Wraps the program's own `cudaStream_t`, `hipStream_t` or in-order `cl_command_queue` as a stream of the device. It
// must stay valid until `gpurt_stream_destroy`, which does not destroy it.
gpurt_error_t gpurt_stream_adopt(struct gpurt_device_t *device, void *raw, struct gpurt_stream_t **stream);

// Returns the stream whose raw handle is `raw`, or GPURT_DEFAULT_STREAM for one of the vendor's default streams. If
// the library has neither given out nor adopted `raw`, any call with the result returns an error.
struct gpurt_stream_t *gpurt_stream_of(void *raw);

// Begins a foreign call: a section of this thread's code in which another library, such as cuBLAS, submits work. It
// makes the device current and suspends tracking (see `gpurt_tracking_is_suspended`). Foreign calls may nest.
//
// `flags` is zero or a combination of GPURT_FOREIGN_* flags. Without GPURT_FOREIGN_ASYNC, this function waits for the
// stream, and `gpurt_foreign_end` waits for the whole device.
gpurt_error_t gpurt_foreign_begin(struct gpurt_stream_t *stream, unsigned int flags);

// Declares that the current foreign call reads the `bytes` bytes at `pointer`, and also writes them if `write` is
// true. The other library's work is then ordered with other streams' work on those bytes. `span` receives the range in
// the forms that the other library may need.
gpurt_error_t gpurt_foreign_use(void *pointer, size_t bytes, bool write, struct gpurt_span_t *span);

// Ends this thread's innermost foreign call, and returns any error that the driver reports.
gpurt_error_t gpurt_foreign_end(void);

// Allocates memory with the device's own allocator. Only an `allocate` or `release` routine may call this.
gpurt_error_t gpurt_default_malloc(gpurt_memory_kind_t kind, size_t bytes, void **pointer);

// Frees memory that came from `gpurt_default_malloc`, and that nothing uses any more. Only an `allocate` or `release`
// routine may call this.
gpurt_error_t gpurt_default_free(void *pointer);

// Enqueues the current copy with the device's own routine. Only a `copy` routine may call this.
gpurt_error_t gpurt_default_copy(void);

// Returns whether this thread is inside a foreign call or a function of this library. A program that replaces
// `malloc`, for example to put large arrays in managed memory, should make ordinary allocations while this is true.
bool gpurt_tracking_is_suspended(void);

// For a replacement for `malloc` that has a switch of its own. The library calls `suspend` as a thread enters one of
// its functions or a foreign call, and `resume` as it leaves. The calls may nest. If either is null, there are no
// hooks.
void gpurt_tracking_set_hooks(void (*suspend)(void), void (*resume)(void));

// This function and the `gpurt_shim_*` functions after it implement runtime.h, which documents their behaviour.
gpurt_error_t gpurt_shim_init(int platform, int device);

gpurt_error_t gpurt_shim_init_on(const char *backend, int platform, int device);

gpurt_error_t gpurt_shim_fini(void);

struct gpurt_device_t *gpurt_shim_device(void);

struct gpurt_stream_t *gpurt_shim_stream(void);

gpurt_error_t gpurt_shim_malloc(void **pointer, size_t bytes, bool shared);

gpurt_error_t gpurt_shim_memcpy(void *dst, const void *src, size_t bytes, gpurt_memcpy_kind_t kind);

gpurt_error_t gpurt_shim_call_begin(void);

gpurt_error_t gpurt_shim_call_end(void);

void gpurt_shim_exit_on(gpurt_error_t error, const char *domain);

bool gpurt_shim_has_returned(gpurt_error_t error);

const char *gpurt_shim_opencl_error_name(int status);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* GPU_RUNTIME_H */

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
