// The C++17 interface of gpu-runtime. It is header-only, and built on gpu_runtime.h, whose comments apply here too.
//
// Ownership: Device, Stream, Event, Module, Kernel and Buffer are move-only, and may be destroyed in any order. A
// device closes when the last object that came from it has been destroyed. Spans own nothing.
//
// Errors: a call that fails throws gpurt::Error. If exceptions are disabled, or GPURT_NO_EXCEPTIONS is defined, see
// ErrorScope instead. A destructor never throws. It prints a failure to stderr, unless the process is exiting.
//
// Threads: any thread may use any object, but not while another thread assigns to that object or destroys it.

#ifndef GPU_RUNTIME_HPP
#define GPU_RUNTIME_HPP

#if __cplusplus < 201703L && (!defined(_MSVC_LANG) || _MSVC_LANG < 201703L)
#error "gpu_runtime.hpp needs C++17 or later"
#endif

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <iterator>
#include <map>
#include <memory>
#include <mutex>
#include <new>
#include <optional>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#ifdef __HIP__
#include <hip/hip_runtime.h>
#endif

#include "gpu_runtime.h"

#if !defined(GPURT_NO_EXCEPTIONS) && !defined(__cpp_exceptions) && !defined(__EXCEPTIONS) && !defined(_CPPUNWIND)
#define GPURT_NO_EXCEPTIONS
#endif

// Checks the status of a call, and fails with a message that names the call, the file and the line. The status is a
// gpurt_error_t, or another library's enum in which zero means success, such as cudaError_t or cublasStatus_t.
#define GPURT_CHECK(...) \
    (::gpurt::detail::is_skipping() ? void() \
                                    : ::gpurt::detail::check_at((__VA_ARGS__), #__VA_ARGS__, __FILE__, __LINE__))

#if defined(__CUDACC__) || defined(__HIP__)
// Runs a `kernel<<<...>>>(...)` launch and checks it like GPURT_CHECK. It does not wait for the kernel.
#define GPURT_CHECK_LAUNCH(...) \
    do { \
        if (!::gpurt::detail::is_skipping()) { \
            __VA_ARGS__; \
            ::gpurt::detail::check_at(gpurt_launch_error(), #__VA_ARGS__, __FILE__, __LINE__); \
        } \
    } while (false)
#define GPURT_HOST_DEVICE __host__ __device__
#else
#define GPURT_HOST_DEVICE
#endif

// The vendors' types that this header recognises. Declaring them avoids including the vendors' headers.
struct CUstream_st;
struct ihipStream_t;
struct _cl_command_queue;
struct __half;
struct __nv_bfloat16;
#ifdef __HIP__
struct __hip_bfloat16;
#endif

namespace gpurt {

// A failure. `what()` is the name of the code followed by the full message, including any hint or compiler log.
class Error : public std::runtime_error {
public:
    Error(gpurt_error_t code, const std::string& message, int driver_code = 0)
        : std::runtime_error(gpurt_error_name(code) + (": " + message)), code_(code), driver_code_(driver_code) {}

    // One of the GPURT_ERROR_* constants.
    gpurt_error_t code() const noexcept { return code_; }
    // The status of the driver or the other library that failed, or zero.
    int driver_code() const noexcept { return driver_code_; }

private:
    gpurt_error_t code_;
    int driver_code_;
};

// How to open a device. Zero selects the default of each number. `gpurt_options_t` describes the fields in full.
struct DeviceOptions {
    // Such as "cuda:1" or "host". If it is empty, GPU_RUNTIME_DEVICE names the device, or else the best one is used.
    std::string selector;
    // Turns implicit ordering off. Work on raw handles must then be inside a foreign call (`gpurt_foreign_begin`).
    bool explicit_ordering = false;
    // Whether large copies of ordinary host memory go through pinned staging buffers.
    bool staging = true;
    std::size_t pool_limit = 0;
    std::size_t transfer_threads = 0;
    std::size_t staging_limit = 0;
    std::size_t guard_bytes = 0;
    const gpurt_routines_t* routines = nullptr;
};

// The state of a device's memory pool, in bytes.
struct PoolStatistics {
    // The memory in live allocations.
    std::uint64_t used = 0;
    // The memory that the pool has obtained from the driver.
    std::uint64_t reserved = 0;
    // The largest block that the pool has free.
    std::uint64_t largest_free = 0;
};

// The kinds of memory that the host can access.
enum class Memory {
    // Page-locked host memory, for asynchronous copies. Kernels cannot access it.
    pinned = GPURT_MEMORY_PINNED,
    // Pinned host memory that kernels can also access.
    mapped = GPURT_MEMORY_MAPPED,
    // Memory that the driver migrates between the host and the device.
    managed = GPURT_MEMORY_MANAGED,
};

// The shape of a launch, in the order of `<<<groups, group_size, shared_bytes>>>`. For example: `Grid(10, 64)` or
// `Grid({4, 4}, {16, 16})`. `shared_bytes` is the size of the `extern __shared__` array of a CUDA or HIP kernel.
class Grid {
public:
    // A size along one, two or three axes.
    class Size {
    public:
        constexpr Size(std::size_t x, std::size_t y = 1, std::size_t z = 1) noexcept : x_(x), y_(y), z_(z) {}

    private:
        friend Grid;
        std::size_t x_, y_, z_;
    };

    constexpr Grid(Size groups, Size group_size, std::size_t shared_bytes = 0) noexcept
        : grid_{{groups.x_, groups.y_, groups.z_}, {group_size.x_, group_size.y_, group_size.z_}, shared_bytes} {}

    // The same grid for the C API.
    constexpr operator gpurt_grid_t() const noexcept { return grid_; }

private:
    gpurt_grid_t grid_;
};

// The argument for a `SHARED_ARRAY(T)` parameter: an array of `size` elements in each group's shared memory.
template <class T>
class SharedArray {
public:
    constexpr explicit SharedArray(std::size_t size) noexcept : size_(size) {}
    constexpr std::size_t size() const noexcept { return size_; }

private:
    std::size_t size_;
};

// A driver's stream. It converts to `cudaStream_t`, `hipStream_t`, `cl_command_queue` and `void*`.
class RawStream {
public:
    explicit RawStream(void* raw) noexcept : raw_(raw) {}
    operator CUstream_st*() const noexcept { return static_cast<CUstream_st*>(raw_); }
    operator ihipStream_t*() const noexcept { return static_cast<ihipStream_t*>(raw_); }
    operator _cl_command_queue*() const noexcept { return static_cast<_cl_command_queue*>(raw_); }
    operator void*() const noexcept { return raw_; }

private:
    void* raw_;
};

// Everything that can fail is in a namespace named after the error mode, so one program may contain both modes.
#ifdef GPURT_NO_EXCEPTIONS
inline namespace without_exceptions {
#else
inline namespace with_exceptions {
#endif

class Device;
class Stream;
template <class T>
class Buffer;
template <class T>
class DeviceSpan;
template <class T, Memory Kind>
class Allocator;

// Vectors that the device can use directly. `ManagedVector<float> x(n)` is on the default device, and
// `ManagedVector<float> x(n, device)` is on `device`.
//
// A launch, a fill or a copy may still be using a vector when it returns. Before the host reads, writes or resizes
// the vector, call `synchronize` on that stream or on the device, or call `gpurt::synchronize(vector)`.
template <class T>
using ManagedVector = std::vector<T, Allocator<T, Memory::managed>>;
template <class T>
using MappedVector = std::vector<T, Allocator<T, Memory::mapped>>;
template <class T>
using PinnedVector = std::vector<T, Allocator<T, Memory::pinned>>;

// Nothing in this namespace is part of the interface.
namespace detail {

[[noreturn]] inline void abort_with(const Error& error) noexcept {
    std::fprintf(stderr, "gpu-runtime: %s\n", error.what());
    std::abort();
}

#ifdef GPURT_NO_EXCEPTIONS
// Where this thread's innermost ErrorScope stores a failure, or null if there is no scope.
inline thread_local std::optional<Error>* scope_error = nullptr;

inline bool is_skipping() noexcept { return scope_error != nullptr && scope_error->has_value(); }

inline void fail(const Error& error) {
    if (scope_error == nullptr) abort_with(error);
    if (!scope_error->has_value()) scope_error->emplace(error);
}
#else
constexpr bool is_skipping() noexcept { return false; }

inline void fail(const Error& error) { throw error; }
#endif

inline Error last_error(gpurt_error_t code) { return Error(code, gpurt_last_message(), gpurt_last_driver_code()); }

// Calls a function of the C API, and returns whether it ran and succeeded.
template <class Function, class... Args>
bool call(Function function, Args... args) {
    if (is_skipping()) return false;
    const gpurt_error_t code = function(args...);
    if (code != GPURT_SUCCESS) fail(last_error(code));
    return code == GPURT_SUCCESS;
}

template <class Status>
void check_at(Status status, const char* text, const char* file, int line) {
    static_assert(std::is_same_v<Status, gpurt_error_t> || std::is_enum_v<Status>,
                  "GPURT_CHECK needs a call that returns gpurt_error_t or a status enum");
    const int code = static_cast<int>(status);
    if (code == 0) return;
    const std::string place = std::string(file) + ":" + std::to_string(line) + ": `" + text + "` failed: ";
    if constexpr (std::is_enum_v<Status>) {
        fail(Error(GPURT_ERROR_FOREIGN, place + "it returned status " + std::to_string(code), code));
    } else {
        fail(Error(code, place + gpurt_last_message(), gpurt_last_driver_code()));
    }
}

// Prints a failure that a destructor met.
inline void report_release(gpurt_error_t code) noexcept {
    if (code == GPURT_SUCCESS || code == GPURT_ERROR_SHUTTING_DOWN || code == GPURT_ERROR_FORKED) return;
    std::fprintf(stderr, "gpu-runtime: in a destructor: %s: %s\n", gpurt_error_name(code), gpurt_last_message());
}

inline Error size_overflow(std::size_t count, std::size_t element_size) {
    const std::string request = std::to_string(count) + " elements of " + std::to_string(element_size) + " bytes";
    return Error(GPURT_ERROR_SIZE_OVERFLOW, request + " overflow the address space");
}

// Returns whether the size in bytes of `count` elements fits in a size_t, and fails if it does not.
template <class T>
bool check_count(std::size_t count) {
    const bool fits = count <= SIZE_MAX / sizeof(T);
    if (!fits) fail(size_overflow(count, sizeof(T)));
    return fits;
}

// Returns whether `count` elements at `offset` lie within `size` elements, and fails if they do not.
GPURT_HOST_DEVICE inline bool check_range(std::size_t offset, std::size_t count, std::size_t size) {
    const bool fits = offset <= size && count <= size - offset;
    if (!fits) {
#if defined(__HIP_DEVICE_COMPILE__)
        __builtin_trap();
#elif defined(__CUDA_ARCH__)
        __trap();
#else
        const std::string request = std::to_string(count) + " elements at offset " + std::to_string(offset);
        fail(Error(GPURT_ERROR_OUT_OF_BOUNDS, request + " do not fit in a span of " + std::to_string(size)));
#endif
    }
    return fits;
}

// An open device, which every object that came from it shares.
//
// It also tracks managed memory on OpenCL. There, giving managed memory to the device may unmap it, and the host must
// not touch it until it is mapped again. `synchronize` does that, so that vectors behave as they do on CUDA.
class DeviceState {
public:
    DeviceState(gpurt_device_t* device, gpurt_stream_t* stream) noexcept : handle(device), shared_stream(stream) {
        const char* selector = "";
        tracks_mappings_ =
            gpurt_device_selector(device, &selector) == GPURT_SUCCESS && std::strncmp(selector, "opencl", 6) == 0;
    }

    DeviceState(const DeviceState&) = delete;
    DeviceState& operator=(const DeviceState&) = delete;
    ~DeviceState() { report_release(gpurt_device_close(handle)); }

    // Returns the start of the allocation around `pointer` if the device may unmap it, and otherwise null.
    void* unmappable_allocation(const void* pointer) const noexcept {
        void* base = nullptr;
        gpurt_memory_kind_t kind = GPURT_MEMORY_DEVICE;
        if (!tracks_mappings_ || !gpurt_allocation_at(pointer, &base, nullptr, &kind)) return nullptr;
        return kind == GPURT_MEMORY_MANAGED ? base : nullptr;
    }

    void note_use(const void* pointer, gpurt_stream_t* user) {
        if (void* base = unmappable_allocation(pointer)) {
            const std::lock_guard<std::mutex> lock(mutex_);
            last_users_[base] = user;
        }
    }

    void forget(void* base) noexcept {
        if (!tracks_mappings_) return;
        const std::lock_guard<std::mutex> lock(mutex_);
        last_users_.erase(base);
    }

    // Maps the allocations that `user` was the last stream to use, or all that were used if `user` is null.
    void map_used_by(gpurt_stream_t* user) {
        if (!tracks_mappings_) return;
        while (void* base = take_used_by(user)) {
            // Mapping waits, so the lock is not held, and another thread may have freed the allocation since.
            const gpurt_error_t code = gpurt_map(base, 1);
            if (code != GPURT_SUCCESS && code != GPURT_ERROR_INVALID_VALUE) return fail(last_error(code));
        }
    }

    gpurt_device_t* const handle;
    gpurt_stream_t* const shared_stream;

private:
    void* take_used_by(gpurt_stream_t* user) noexcept {
        const std::lock_guard<std::mutex> lock(mutex_);
        for (auto entry = last_users_.begin(); entry != last_users_.end(); ++entry) {
            if (user == nullptr || entry->second == user) return last_users_.extract(entry).key();
        }
        return nullptr;
    }

    bool tracks_mappings_ = false;
    std::mutex mutex_;
    // The stream that last used each allocation that may be unmapped.
    std::map<void*, gpurt_stream_t*> last_users_;
};

using SharedDevice = std::shared_ptr<DeviceState>;

// The open devices. The default device may be one that a Device owns (see `make_current`), and what is created on it
// must then share that ownership.
class DeviceTable {
public:
    // The table is never destroyed, so static objects may use it until the process ends.
    static DeviceTable& get() {
        static DeviceTable* const table = new DeviceTable();
        return *table;
    }

    // Takes ownership of a device that has just been opened.
    SharedDevice add(gpurt_device_t* device, gpurt_stream_t* shared_stream) {
        auto state = std::make_shared<DeviceState>(device, shared_stream);
        const std::lock_guard<std::mutex> lock(mutex_);
        for (auto entry = entries_.begin(); entry != entries_.end();) {
            entry = entry->state.expired() ? entries_.erase(entry) : entry + 1;
        }
        entries_.push_back({shared_stream, state});
        return state;
    }

    // Returns the calling thread's default device, or null if that cannot be opened.
    SharedDevice find_default() {
        gpurt_stream_t* shared_stream = nullptr;
        const gpurt_error_t code = gpurt_device_stream(GPURT_DEFAULT_DEVICE, &shared_stream);
        if (code != GPURT_SUCCESS) {
            fail(last_error(code));
            return nullptr;
        }
        const std::lock_guard<std::mutex> lock(mutex_);
        for (const Entry& entry : entries_) {
            if (entry.shared_stream != shared_stream) continue;
            if (SharedDevice state = entry.state.lock()) return state;
        }
        never_closed_.push_back(std::make_shared<DeviceState>(GPURT_DEFAULT_DEVICE, shared_stream));
        entries_.push_back({shared_stream, never_closed_.back()});
        return never_closed_.back();
    }

private:
    struct Entry {
        // Identifies the device, because the C API gives out no other handle for the default device.
        gpurt_stream_t* shared_stream;
        std::weak_ptr<DeviceState> state;
    };

    std::mutex mutex_;
    std::vector<Entry> entries_;
    // The default devices that the C library opened.
    std::vector<SharedDevice> never_closed_;
};

// A handle or an allocation of the C API, which is released before its share of the device.
template <class T>
class Owned {
public:
    using Release = gpurt_error_t (*)(T*);

    Owned() noexcept = default;
    // `release` is null for a handle that the device owns.
    Owned(SharedDevice owner, T* pointer, Release release) noexcept
        : device_(std::move(owner)), pointer_(pointer), release_(release) {}
    Owned(Owned&& other) noexcept { swap(other); }

    Owned& operator=(Owned&& other) noexcept {
        Owned(std::move(other)).swap(*this);
        return *this;
    }

    ~Owned() {
        if (pointer_ != nullptr && release_ != nullptr) report_release(release_(pointer_));
    }

    T* get() const noexcept { return pointer_; }
    const SharedDevice& device() const noexcept { return device_; }

private:
    void swap(Owned& other) noexcept {
        device_.swap(other.device_);
        std::swap(pointer_, other.pointer_);
        std::swap(release_, other.release_);
    }

    SharedDevice device_;
    T* pointer_ = nullptr;
    Release release_ = nullptr;
};

// Calls a function of the C API whose last parameter receives a new handle. The result is empty if that fails.
template <class T, class Function, class... Args>
Owned<T> create(const SharedDevice& device, gpurt_error_t (*release)(T*), Function function, Args... args) {
    T* pointer = nullptr;
    if (!call(function, args..., &pointer)) return {};
    return Owned<T>(device, pointer, release);
}

// The element type of a range that the host can access, or void for any other type.
template <class Range, class = void>
struct HostElementOf {
    using type = void;
};
template <class Range>
struct HostElementOf<Range, std::void_t<decltype(std::size(std::declval<Range&>())),
                                        decltype(*std::data(std::declval<Range&>()))>> {
    using type = std::remove_pointer_t<decltype(std::data(std::declval<Range&>()))>;
};
template <class Range>
using HostElement = typename HostElementOf<std::remove_reference_t<Range>>::type;

// The element type of a range that kernels can access, or void for any other type.
template <class Range>
struct DeviceElementOf {
    using type = void;
};
template <class Range>
struct DeviceElementOf<const Range> {
    using Mutable = typename DeviceElementOf<Range>::type;
    using type = std::conditional_t<std::is_void_v<Mutable>, void, const Mutable>;
};
template <class T>
struct DeviceElementOf<DeviceSpan<T>> {
    using type = T;
};
template <class T>
struct DeviceElementOf<const DeviceSpan<T>> {
    using type = T;
};
template <class T>
struct DeviceElementOf<Buffer<T>> {
    using type = T;
};
template <class T, Memory Kind>
struct DeviceElementOf<std::vector<T, Allocator<T, Kind>>> {
    using type = std::conditional_t<Kind == Memory::pinned, void, T>;
};
template <class Range>
using DeviceElement = typename DeviceElementOf<std::remove_reference_t<Range>>::type;

template <class Range>
constexpr bool is_host_range = !std::is_void_v<HostElement<Range>>;
template <class Range>
constexpr bool is_device_range = !std::is_void_v<DeviceElement<Range>>;

// The type of a value to store in `Range`. It is valid for any type, so that misuse reaches a static_assert.
template <class Range>
using ValueFor = std::conditional_t<is_device_range<Range>, DeviceElement<Range>, int>;

// Whether a span of `To` may view elements of `From`.
template <class From, class To>
constexpr bool is_viewable = std::is_same_v<From, To> || std::is_same_v<const From, To>;

// Whether a span of `T` may view a `Range&&` of `From`. As with std::span, a temporary can only be viewed as const.
template <class Range, class From, class T>
constexpr bool can_borrow = is_viewable<From, T> && (std::is_lvalue_reference_v<Range> || std::is_const_v<T>);

template <class T>
struct IsSpan : std::false_type {};
template <class T>
struct IsSpan<DeviceSpan<T>> : std::true_type {};

template <class T>
struct IsSharedArray : std::false_type {};
template <class T>
struct IsSharedArray<SharedArray<T>> : std::true_type {
    using Element = T;
};

} // namespace detail

#ifdef GPURT_NO_EXCEPTIONS
// Catches this thread's failures when there are no exceptions. Outside any scope, a failure prints and aborts.
//
//     gpurt::ErrorScope scope;
//     gpurt::Buffer<float> buffer(count);
//     if (auto error = scope.take()) return report(error->what());
//
// A call that fails stores its error in the innermost scope, and returns an empty object or zero. Until the error is
// taken, later calls are skipped and return the same, so one check can follow several calls. If a scope ends with its
// error not taken, the error goes to the enclosing scope, or prints and aborts. Scopes must be local variables.
class ErrorScope {
public:
    ErrorScope() noexcept : outer_(std::exchange(detail::scope_error, &error_)) {}
    ErrorScope(const ErrorScope&) = delete;
    ErrorScope& operator=(const ErrorScope&) = delete;

    ~ErrorScope() {
        detail::scope_error = outer_;
        if (error_) detail::fail(*error_);
    }

    // Returns the stored error, if there is one, and lets calls run again.
    [[nodiscard]] std::optional<Error> take() noexcept { return std::exchange(error_, std::nullopt); }

private:
    std::optional<Error> error_;
    std::optional<Error>* outer_;
};
#endif

// A pointer and a length in host memory, for use in a copy. Vectors, arrays and other contiguous ranges need no span.
template <class T>
class HostSpan {
public:
    constexpr HostSpan() noexcept = default;
    constexpr HostSpan(T* pointer, std::size_t count) noexcept : pointer_(pointer), size_(count) {}

    template <class Range, std::enable_if_t<detail::can_borrow<Range, detail::HostElement<Range>, T>, int> = 0>
    constexpr HostSpan(Range&& range) noexcept : pointer_(std::data(range)), size_(std::size(range)) {}

    constexpr T* data() const noexcept { return pointer_; }
    constexpr std::size_t size() const noexcept { return size_; }

private:
    T* pointer_ = nullptr;
    std::size_t size_ = 0;
};

template <class Range>
HostSpan(Range&&) -> HostSpan<detail::HostElement<Range>>;

// A range of elements that kernels can access, and the host cannot. A Buffer, a ManagedVector or a MappedVector
// converts to it. A `__global__` function may take it by value, and index it or iterate over it.
template <class T>
class DeviceSpan {
    static_assert(std::is_trivially_copyable_v<T>, "the elements of device memory must be trivially copyable");

public:
    using element_type = T;
    using value_type = std::remove_cv_t<T>;

    constexpr DeviceSpan() noexcept = default;

    // Views `count` elements at a device address, such as one from `cudaMalloc`.
    GPURT_HOST_DEVICE constexpr explicit DeviceSpan(T* pointer, std::size_t count) noexcept
        : pointer_(pointer), size_(count) {}

    template <class U, std::enable_if_t<detail::is_viewable<U, T>, int> = 0>
    GPURT_HOST_DEVICE constexpr DeviceSpan(DeviceSpan<U> other) noexcept
        : pointer_(other.raw()), size_(other.size()) {}

    template <class Range, std::enable_if_t<!detail::IsSpan<std::decay_t<Range>>::value &&
                                                detail::can_borrow<Range, detail::DeviceElement<Range>, T>, int> = 0>
    DeviceSpan(Range&& range) noexcept : size_(range.size()) {
        if constexpr (detail::is_host_range<Range>) {
            pointer_ = range.data();
        } else {
            pointer_ = range.raw();
        }
    }

    // The device address, for a `<<<>>>` launch or a library such as cuBLAS. The host must not dereference it.
    GPURT_HOST_DEVICE constexpr T* raw() const noexcept { return pointer_; }
    GPURT_HOST_DEVICE constexpr std::size_t size() const noexcept { return size_; }
    GPURT_HOST_DEVICE constexpr bool empty() const noexcept { return size_ == 0; }

    // The `count` elements from `offset`. A range that does not fit is an error on the host, and traps in a kernel.
    GPURT_HOST_DEVICE DeviceSpan subspan(std::size_t offset, std::size_t count) const {
        return detail::check_range(offset, count, size_) ? DeviceSpan(pointer_ + offset, count) : DeviceSpan();
    }

    // The elements from `offset` to the end.
    GPURT_HOST_DEVICE DeviceSpan subspan(std::size_t offset) const {
        return subspan(offset, offset < size_ ? size_ - offset : 0);
    }

#if defined(__CUDACC__) || defined(__HIP__)
    // These are for device code only, and do not check the index.
    __device__ T& operator[](std::size_t index) const noexcept { return pointer_[index]; }
    __device__ T* begin() const noexcept { return pointer_; }
    __device__ T* end() const noexcept { return pointer_ + size_; }
#else
    // Compilers quote these lines in their errors.
    T& operator[](std::size_t) const = delete; // The host cannot index device memory: use Stream::get or Stream::set.
    T* begin() const = delete;                 // The host cannot iterate over device memory: use Stream::download.
    T* end() const = delete;                   // The host cannot iterate over device memory: use Stream::download.
#endif

private:
    T* pointer_ = nullptr;
    std::size_t size_ = 0;
};

template <class Range>
DeviceSpan(Range&&) -> DeviceSpan<detail::DeviceElement<Range>>;

namespace detail {

template <class Range>
auto device_span(Range& range) noexcept {
    static_assert(is_device_range<Range>,
                  "expected device memory: a Buffer, a DeviceSpan, a ManagedVector or a MappedVector");
    return DeviceSpan<DeviceElement<Range>>(range);
}

template <class Range>
auto host_span(Range& range) noexcept {
    static_assert(is_host_range<Range>,
                  "expected host memory: a vector, an array, or a HostSpan of a pointer and a length");
    static_assert(std::is_trivially_copyable_v<HostElement<Range>>, "copied elements must be trivially copyable");
    return HostSpan<HostElement<Range>>(range);
}

// The address of either side of a copy.
template <class Range>
auto* address_of(Range& range) noexcept {
    if constexpr (is_device_range<Range>) {
        return device_span(range).raw();
    } else {
        return host_span(range).data();
    }
}

// The GPURT_TYPE_* constant for a kernel argument or its elements.
template <class T>
constexpr int type_code() noexcept {
    if constexpr (std::is_enum_v<T>) {
        return type_code<std::underlying_type_t<T>>();
    } else if constexpr (std::is_integral_v<T> && sizeof(T) == 1) {
        return std::is_signed_v<T> ? GPURT_TYPE_I8 : GPURT_TYPE_U8;
    } else if constexpr (std::is_integral_v<T> && sizeof(T) == 2) {
        return std::is_signed_v<T> ? GPURT_TYPE_I16 : GPURT_TYPE_U16;
    } else if constexpr (std::is_integral_v<T> && sizeof(T) == 4) {
        return std::is_signed_v<T> ? GPURT_TYPE_I32 : GPURT_TYPE_U32;
    } else if constexpr (std::is_integral_v<T> && sizeof(T) == 8) {
        return std::is_signed_v<T> ? GPURT_TYPE_I64 : GPURT_TYPE_U64;
    } else if constexpr (std::is_same_v<T, float>) {
        return GPURT_TYPE_F32;
    } else if constexpr (std::is_same_v<T, double>) {
        return GPURT_TYPE_F64;
    } else if constexpr (std::is_same_v<T, __half>) {
        return GPURT_TYPE_F16;
    } else if constexpr (std::is_same_v<T, __nv_bfloat16>) {
        return GPURT_TYPE_BF16;
#ifdef __HIP__
    } else if constexpr (std::is_same_v<T, __hip_bfloat16>) {
        return GPURT_TYPE_BF16;
#endif
    } else {
        return GPURT_TYPE_OTHER;
    }
}

// Describes one argument of a launch. The result may point to `arg`.
template <class Arg>
gpurt_arg_t describe(const Arg& arg) {
    if constexpr (is_device_range<Arg>) {
        using T = std::remove_cv_t<DeviceElement<Arg>>;
        const auto span = device_span(arg);
        // An empty span may point past the end of its allocation.
        return {GPURT_ARG_POINTER | type_code<T>(), span.empty() ? nullptr : span.raw(), sizeof(T)};
    } else if constexpr (IsSharedArray<Arg>::value) {
        using T = std::remove_cv_t<typename IsSharedArray<Arg>::Element>;
        return {GPURT_ARG_SHARED | type_code<T>(), nullptr, check_count<T>(arg.size()) ? arg.size() * sizeof(T) : 0};
    } else if constexpr (std::is_null_pointer_v<Arg>) {
        return {GPURT_ARG_POINTER, nullptr, 0};
    } else {
        static_assert(!is_host_range<Arg>,
                      "a kernel cannot access ordinary or pinned host memory: upload it, or use a ManagedVector or a "
                      "MappedVector. To pass a small array by value, put it in a struct");
        static_assert(!std::is_pointer_v<Arg>,
                      "a raw pointer may be a host address: pass a device address as DeviceSpan(pointer, count)");
        static_assert(is_host_range<Arg> || std::is_trivially_copyable_v<Arg>,
                      "an argument that is passed by value must be trivially copyable");
        return {GPURT_ARG_VALUE | type_code<Arg>(), std::addressof(arg), sizeof(Arg)};
    }
}

// The functions that the C API calls back. They are noexcept, so an exception terminates instead of crossing into C.
template <class Function>
struct Callback {
    static void run(void* user) noexcept { (*static_cast<Function*>(user))(); }

    static void destroy(void* user, gpurt_error_t) noexcept { delete static_cast<Function*>(user); }

    static void complete(void* user, gpurt_error_t status) noexcept {
        (*static_cast<Function*>(user))(status);
        destroy(user, status);
    }
};

// Memory that `gpurt::reserve` has allocated, and that this thread's next `Allocator::allocate` returns.
inline thread_local void* reserved_block = nullptr;
inline thread_local std::size_t reserved_bytes = 0;

} // namespace detail

// A point in a stream's work, from `Stream::record`.
class Event {
public:
    Event() noexcept = default;

    void synchronize() const { detail::call(gpurt_event_synchronize, handle()); }

    // Does not wait. If the call fails or is skipped it returns true, so that a polling loop ends.
    bool is_complete() const {
        bool complete = false;
        return !detail::call(gpurt_event_is_complete, handle(), &complete) || complete;
    }

    // Waits for both events, and returns the time from `start` to this event as measured on the device.
    double seconds_since(const Event& start) const {
        start.synchronize();
        synchronize();
        double seconds = 0;
        detail::call(gpurt_event_elapsed, start.handle(), handle(), &seconds);
        return seconds;
    }

    // The handle for the C API. Like the `handle` of every other class, it is null if the object is empty.
    gpurt_event_t* handle() const noexcept { return event_.get(); }

private:
    friend Stream;
    detail::Owned<gpurt_event_t> event_;
};

// A kernel, from `Module::kernel`. It may outlive its module.
class Kernel {
public:
    Kernel() noexcept = default;

    gpurt_kernel_t* handle() const noexcept { return kernel_.get(); }

private:
    friend class Module;
    detail::Owned<gpurt_kernel_t> kernel_;
};

// The kernels of one source or binary, from `Device::compile` or `Device::load_binary`.
class Module {
public:
    Module() noexcept = default;

    Kernel kernel(const std::string& name) const {
        Kernel found;
        found.kernel_ =
            detail::create(module_.device(), gpurt_kernel_destroy, gpurt_module_kernel, handle(), name.c_str());
        return found;
    }

    gpurt_module_t* handle() const noexcept { return module_.get(); }

private:
    friend Device;
    detail::Owned<gpurt_module_t> module_;
};

// A queue of work that runs in order.
//
// In the functions below, "device memory" is a Buffer, a DeviceSpan, a ManagedVector or a MappedVector. "Host memory"
// is any contiguous range with `std::data` and `std::size`, such as a vector of any kind, an array or a HostSpan.
class Stream {
public:
    // Creates a stream. `flags` is zero or a combination of GPURT_STREAM_* flags.
    explicit Stream(const Device& device, unsigned flags = 0);

    // Wraps a `cudaStream_t`, `hipStream_t` or `cl_command_queue`. The caller still owns it, and must keep it alive.
    static Stream adopt(const Device& device, void* raw_stream);

    // Copies between any two ranges of host or device memory that have the same element type and length.
    //
    // The call has finished with ordinary host memory when it returns. With implicit ordering, a copy on the device's
    // shared stream has also finished with a pinned, mapped or managed vector. Other copies do not wait.
    template <class Dst, class Src>
    void copy(Dst&& dst, const Src& src) const {
        auto* const to = detail::address_of(dst);
        auto* const from = detail::address_of(src);
        using T = std::remove_pointer_t<decltype(to)>;
        static_assert(!std::is_const_v<T>, "the destination is const");
        static_assert(std::is_same_v<const T, const std::remove_pointer_t<decltype(from)>>,
                      "the two sides of a copy must have the same element type");
        const std::size_t count = std::size(dst);
        if (count != std::size(src)) {
            const std::string lengths = std::to_string(count) + " elements, and the source has " +
                                        std::to_string(std::size(src));
            return detail::fail(Error(GPURT_ERROR_LENGTH_MISMATCH, "the destination has " + lengths));
        }
        if (!detail::check_count<T>(count)) return;
        copy_bytes(to, detail::is_host_range<Dst>, from, detail::is_host_range<const Src>, count * sizeof(T));
    }

    // Like `copy`, but compiles only from host memory to device memory.
    template <class Dst, class Src>
    void upload(Dst&& dst, const Src& src) const {
        copy(detail::device_span(dst), detail::host_span(src));
    }

    // Like `copy`, but compiles only from device memory to host memory.
    template <class Dst, class Src>
    void download(Dst&& dst, const Src& src) const {
        copy(detail::host_span(dst), detail::device_span(src));
    }

    // Returns a new Buffer that holds a copy of host memory. It waits in the same cases as `copy`.
    template <class Src>
    [[nodiscard]] auto upload(const Src& src) const {
        const auto from = detail::host_span(src);
        Buffer<std::remove_cv_t<detail::HostElement<const Src>>> buffer(*this, from.size());
        copy(buffer, from);
        return buffer;
    }

    // Returns a new std::vector that holds a copy of device memory. It has the source's length even if the copy fails.
    template <class Src>
    [[nodiscard]] auto download(const Src& src) const {
        const auto from = detail::device_span(src);
        using T = typename decltype(from)::value_type;
        static_assert(!std::is_same_v<T, bool>, "std::vector<bool> is not contiguous: download into an array");
        std::vector<T> values(detail::check_count<T>(from.size()) ? from.size() : 0);
        copy(values, from);
        return values;
    }

    // Waits for one element of device memory, and returns it.
    template <class Src>
    [[nodiscard]] auto get(const Src& src, std::size_t index) const {
        const auto from = detail::device_span(src).subspan(index, 1);
        using T = typename decltype(from)::value_type;
        // T need not have a default constructor.
        alignas(T) unsigned char bytes[sizeof(T)] = {};
        copy_bytes(bytes, true, from.raw(), false, sizeof(T));
        return *std::launder(reinterpret_cast<T*>(bytes));
    }

    // Sets one element of device memory.
    template <class Dst>
    void set(Dst&& dst, std::size_t index, const detail::ValueFor<Dst>& value) const {
        // `value` may itself be in pinned memory, from which a copy would not have finished on return.
        const auto copied = value;
        copy(detail::device_span(dst).subspan(index, 1), HostSpan(std::addressof(copied), 1));
    }

    // Sets every element of device memory to `value`.
    template <class Dst>
    void fill(Dst&& dst, const detail::ValueFor<Dst>& value) const {
        const auto to = detail::device_span(dst);
        using T = typename decltype(to)::element_type;
        static_assert(!std::is_const_v<T>, "the destination is const");
        if (!detail::check_count<T>(to.size())) return;
        fill_bytes(to.raw(), to.size() * sizeof(T), std::addressof(value), sizeof(T));
    }

    // Launches a kernel without waiting for it. The arguments' types are checked against the kernel's parameters.
    //
    // Pass device memory or `nullptr` for a pointer, a SharedArray for a shared array, and any other value as itself.
    // Numbers are not converted, so a `float` parameter needs `2.0f`. Empty device memory arrives as a null pointer.
    template <class... Args>
    void launch(const Kernel& kernel, const Grid& grid, const Args&... args) const {
        const gpurt_grid_t shape = grid;
        launch_with(gpurt_launch, kernel, &shape, args...);
    }

    // Like the launch above, but chooses a one-dimensional grid of at least `length` threads.
    template <class... Args>
    void launch(const Kernel& kernel, std::size_t length, const Args&... args) const {
        launch_with(gpurt_launch_for, kernel, length, args...);
    }

    // Starts moving managed memory to one side: GPURT_TO_DEVICE or GPURT_TO_HOST. It needs GPURT_HAS_ADVICE.
    template <class Range>
    void prefetch(const Range& range, gpurt_location_t destination) const {
        const auto span = detail::device_span(range);
        using T = typename decltype(span)::value_type;
        if (!detail::check_count<T>(span.size())) return;
        detail::call(gpurt_prefetch, handle(), span.raw(), span.size() * sizeof(T), destination);
    }

    // Waits for the stream's work. Afterwards the host may access the vectors that this stream was the last to use.
    void synchronize() const {
        if (detail::call(gpurt_stream_synchronize, handle())) stream_.device()->map_used_by(handle());
    }

    // Does not wait. If the call fails or is skipped it returns true, so that a polling loop ends.
    bool is_idle() const {
        bool idle = false;
        return !detail::call(gpurt_stream_is_idle, handle(), &idle) || idle;
    }

    // Returns an event that completes when the work submitted so far has finished.
    [[nodiscard]] Event record() const {
        Event event;
        event.event_ = detail::create(stream_.device(), gpurt_event_destroy, gpurt_event_record, handle());
        return event;
    }

    // Makes the stream's later work wait for `event`.
    void wait(const Event& event) const { detail::call(gpurt_stream_wait, handle(), event.handle()); }

    // Calls `function(status)` once on another thread, when the work submitted so far has finished or failed. `status`
    // is a gpurt_error_t. Later work does not wait for the function. As with std::thread, an exception that leaves the
    // function calls std::terminate.
    template <class Function>
    void on_complete(Function function) const {
        static_assert(std::is_invocable_v<Function&, gpurt_error_t>, "the function must take a gpurt_error_t");
        using Callback = detail::Callback<Function>;
        auto stored = std::make_unique<Function>(std::move(function));
        if (detail::call(gpurt_stream_on_complete, handle(), Callback::complete, stored.get())) stored.release();
    }

    // Calls `function()` as a step of the stream, so later work waits for it. It is not called if earlier work has
    // failed, and it must not call this library or the vendor's runtime. An exception calls std::terminate here too.
    template <class Function>
    void run_on_host(Function function) const {
        static_assert(std::is_invocable_v<Function&>, "the function must take no arguments");
        using Callback = detail::Callback<Function>;
        auto stored = std::make_unique<Function>(std::move(function));
        if (!detail::call(gpurt_stream_run_on_host, handle(), Callback::run, stored.get())) return;
        // A second callback destroys the function, because that one is called even if the first is not.
        detail::call(gpurt_stream_on_complete, handle(), Callback::destroy, stored.release());
    }

    // The driver's stream, for a `<<<>>>` launch or a library such as cuBLAS. It is null on the host backend.
    RawStream raw() const {
        void* raw_stream = nullptr;
        detail::call(gpurt_raw_stream, handle(), &raw_stream);
        return RawStream(raw_stream);
    }

    gpurt_stream_t* handle() const noexcept { return stream_.get(); }

private:
    friend Device;
    template <class T>
    friend class Buffer;

    explicit Stream(detail::Owned<gpurt_stream_t> stream) noexcept : stream_(std::move(stream)) {}

    // Comes before the call that uses `pointer`, because a call that fails may also have unmapped it.
    void note_use(const void* pointer) const {
        if (stream_.device()) stream_.device()->note_use(pointer, handle());
    }

    void copy_bytes(void* dst, bool dst_is_host, const void* src, bool src_is_host, std::size_t bytes) const {
        const gpurt_memcpy_kind_t from_host = dst_is_host ? GPURT_HOST_TO_HOST : GPURT_HOST_TO_DEVICE;
        const gpurt_memcpy_kind_t from_device = dst_is_host ? GPURT_DEVICE_TO_HOST : GPURT_DEVICE_TO_DEVICE;
        note_use(dst);
        note_use(src);
        if (!detail::call(gpurt_memcpy, handle(), dst, src, bytes, src_is_host ? from_host : from_device)) return;
        if (handle() != stream_.device()->shared_stream) return;
        // The host may access a vector right after this copy, even if an earlier launch had unmapped it.
        for (const void* side : {static_cast<const void*>(dst), src}) {
            void* const base = stream_.device()->unmappable_allocation(side);
            if (base != nullptr) detail::call(gpurt_map, base, std::size_t{1});
        }
    }

    void fill_bytes(void* dst, std::size_t bytes, const void* value, std::size_t value_size) const {
        const auto* const pattern = static_cast<const unsigned char*>(value);
        note_use(dst);
        if (bytes == 0 || std::memcmp(pattern, pattern + 1, value_size - 1) == 0) {
            detail::call(gpurt_memset, handle(), dst, pattern[0], bytes);
            return;
        }
        // The value's bytes differ. Upload about 64 KiB of values, then double the filled part with device copies.
        const std::size_t seed_limit = (65536 / value_size + 1) * value_size;
        std::vector<unsigned char> seed(bytes < seed_limit ? bytes : seed_limit);
        for (std::size_t offset = 0; offset < seed.size(); offset += value_size) {
            std::memcpy(seed.data() + offset, pattern, value_size);
        }
        if (!detail::call(gpurt_memcpy, handle(), dst, seed.data(), seed.size(), GPURT_HOST_TO_DEVICE)) return;
        for (std::size_t filled = seed.size(); filled < bytes;) {
            const std::size_t step = filled < bytes - filled ? filled : bytes - filled;
            void* const next = static_cast<unsigned char*>(dst) + filled;
            if (!detail::call(gpurt_memcpy, handle(), next, dst, step, GPURT_DEVICE_TO_DEVICE)) return;
            filled += step;
        }
    }

    template <class Function, class Shape, class... Args>
    void launch_with(Function function, const Kernel& kernel, Shape shape, const Args&... args) const {
        // The last element only keeps the array from being empty.
        const gpurt_arg_t list[] = {detail::describe(args)..., gpurt_arg_t{}};
        for (const gpurt_arg_t& arg : list) note_use(arg.pointer);
        detail::call(function, handle(), kernel.handle(), shape, list, sizeof...(Args));
    }

    detail::Owned<gpurt_stream_t> stream_;
};

// An open device, with its own memory pool. Ordering is implicit unless the options turn it off.
class Device {
public:
    // Opens the device that GPU_RUNTIME_DEVICE names, or else the best one. It is separate from `default_device()`.
    Device() : Device(DeviceOptions()) {}

    // Opens the device that `selector` names, such as "cuda:1", "opencl", "host" or "gpu".
    explicit Device(const std::string& selector) : Device(options_for(selector)) {}
    explicit Device(const char* selector) : Device(options_for(selector == nullptr ? "" : selector)) {}

    explicit Device(const DeviceOptions& options) {
        gpurt_options_t settings = GPURT_OPTIONS_DEFAULT;
        settings.selector = options.selector.empty() ? nullptr : options.selector.c_str();
        settings.routines = options.routines;
        if (options.explicit_ordering) settings.flags |= GPURT_OPEN_EXPLICIT_ORDERING;
        if (!options.staging) settings.flags |= GPURT_OPEN_NO_STAGING;
        settings.pool_limit = options.pool_limit;
        settings.transfer_threads = options.transfer_threads;
        settings.staging_limit = options.staging_limit;
        settings.guard_bytes = options.guard_bytes;
        gpurt_device_t* opened = nullptr;
        if (!detail::call(gpurt_device_open_with, &settings, &opened)) return;
        gpurt_stream_t* shared_stream = nullptr;
        const gpurt_error_t code = gpurt_device_stream(opened, &shared_stream);
        state_ = detail::DeviceTable::get().add(opened, shared_stream);
        if (code != GPURT_SUCCESS) detail::fail(detail::last_error(code));
    }

    Device(Device&&) noexcept = default;
    Device& operator=(Device&&) noexcept = default;

    // Counts the devices of one backend ("hip", "cuda", "opencl" or "host"), or of all backends.
    static std::size_t count(const char* backend = nullptr) {
        std::size_t found = 0;
        detail::call(gpurt_device_count, backend, &found);
        return found;
    }

    // The device's shared stream. Every call refers to the same stream.
    Stream stream() const {
        const detail::SharedDevice owner = state();
        return Stream(detail::Owned<gpurt_stream_t>(owner, owner ? owner->shared_stream : nullptr, nullptr));
    }

    // Compiles kernels. `flags` and `options` are those of `gpurt_compile`.
    Module compile(const std::string& source, unsigned flags = 0, const std::vector<std::string>& options = {}) const {
        std::vector<const char*> pointers;
        for (const std::string& option : options) pointers.push_back(option.c_str());
        Module compiled;
        compiled.module_ = detail::create(state(), gpurt_module_destroy, gpurt_compile, handle(), source.c_str(),
                                          flags, pointers.data(), pointers.size());
        return compiled;
    }

    // Loads PTX, a cubin, a fatbin, an AMD code object or an OpenCL binary.
    Module load_binary(const void* binary, std::size_t bytes) const {
        Module loaded;
        loaded.module_ = detail::create(state(), gpurt_module_destroy, gpurt_module_load, handle(), binary, bytes);
        return loaded;
    }

    // Waits for all the device's streams. Afterwards the host may access all the device's vectors.
    void synchronize() const {
        if (detail::call(gpurt_device_synchronize, handle())) state()->map_used_by(nullptr);
    }

    // Makes this the calling thread's default device, and the one that its `<<<>>>` launches and CUDA or HIP calls use.
    void make_current() const { detail::call(gpurt_device_make_current, handle()); }

    std::string name() const { return text(gpurt_device_name); }

    // The selector that opens this device, such as "cuda:0".
    std::string selector() const { return text(gpurt_device_selector); }

    // Gets one attribute, such as GPURT_COMPUTE_UNITS.
    std::uint64_t attribute(gpurt_attribute_t which) const {
        std::uint64_t value = 0;
        detail::call(gpurt_device_attribute, handle(), which, &value);
        return value;
    }

    PoolStatistics pool_statistics() const {
        return {attribute(GPURT_POOL_USED), attribute(GPURT_POOL_RESERVED), attribute(GPURT_POOL_LARGEST_FREE)};
    }

    // Returns the pool's unused memory to the driver.
    void trim() const { detail::call(gpurt_device_trim, handle()); }

    gpurt_device_t* handle() const noexcept {
        if (is_default_) return GPURT_DEFAULT_DEVICE;
        return state_ ? state_->handle : nullptr;
    }

private:
    friend Stream;
    friend Device default_device();
    template <class T, Memory Kind>
    friend class Allocator;

    struct Default {};
    explicit Device(Default) noexcept : is_default_(true) {}

    detail::SharedDevice state() const { return is_default_ ? detail::DeviceTable::get().find_default() : state_; }

    static DeviceOptions options_for(const std::string& selector) {
        DeviceOptions options;
        options.selector = selector;
        return options;
    }

    std::string text(gpurt_error_t (*query)(gpurt_device_t*, const char**)) const {
        const char* value = "";
        detail::call(query, handle(), &value);
        return value;
    }

    detail::SharedDevice state_;
    bool is_default_ = false;
};

// Stands for the calling thread's default device at the time of each call, as GPURT_DEFAULT_DEVICE does. That is the
// process's default device, which opens at its first use, unless the thread has called `make_current` on a device
// that is still open. An object that was created on the default device stays on that device if the default changes.
inline Device default_device() { return Device(Device::Default()); }

// The shared stream of the device that is the default now.
inline Stream default_stream() { return default_device().stream(); }

inline Stream::Stream(const Device& device, unsigned flags)
    : stream_(detail::create(device.state(), gpurt_stream_destroy, gpurt_stream_create_with, device.handle(), flags)) {}

inline Stream Stream::adopt(const Device& device, void* raw_stream) {
    const detail::SharedDevice owner = device.state();
    return Stream(detail::create(owner, gpurt_stream_destroy, gpurt_stream_adopt, device.handle(), raw_stream));
}

// An array in device memory. It converts to a DeviceSpan. It may be destroyed while work still uses it.
template <class T>
class Buffer {
    static_assert(std::is_trivially_copyable_v<T>, "the elements of device memory must be trivially copyable");
    static_assert(!std::is_const_v<T>, "a Buffer's elements cannot be const: use a const Buffer or a const span");
    static_assert(alignof(T) <= 256, "allocations are aligned to only 256 bytes");

public:
    using value_type = T;

    Buffer() noexcept = default;

    // Allocates `count` uninitialised elements on the default device.
    explicit Buffer(std::size_t count) : Buffer(default_stream(), count) {}

    // Allocates `count` uninitialised elements on the stream's device. Any stream of that device may use them.
    Buffer(const Stream& stream, std::size_t count) {
        if (!detail::check_count<T>(count)) return;
        memory_ = detail::create(stream.stream_.device(), gpurt_free, gpurt_malloc, stream.handle(),
                                 GPURT_MEMORY_DEVICE, count * sizeof(T));
        size_ = count;
    }

    // Wraps device memory from another allocator, so that work on it is ordered between streams. The caller still owns
    // the memory, and must keep it alive until the Buffer has been destroyed, which waits for the work on it.
    static Buffer adopt(const Stream& stream, T* pointer, std::size_t count) {
        Buffer adopted;
        if (count == 0 || !detail::check_count<T>(count)) return adopted;
        if (!detail::call(gpurt_memory_adopt, stream.handle(), pointer, count * sizeof(T))) return adopted;
        adopted.memory_ = detail::Owned<void>(stream.stream_.device(), pointer, gpurt_free);
        adopted.size_ = count;
        return adopted;
    }

    // The device address, for a `<<<>>>` launch or a library such as cuBLAS. The host must not dereference it.
    T* raw() noexcept { return static_cast<T*>(memory_.get()); }
    const T* raw() const noexcept { return static_cast<const T*>(memory_.get()); }
    std::size_t size() const noexcept { return empty() ? 0 : size_; }
    bool empty() const noexcept { return memory_.get() == nullptr; }

    DeviceSpan<T> span() noexcept { return *this; }
    DeviceSpan<const T> span() const noexcept { return *this; }
    DeviceSpan<T> subspan(std::size_t offset) { return span().subspan(offset); }
    DeviceSpan<const T> subspan(std::size_t offset) const { return span().subspan(offset); }
    DeviceSpan<T> subspan(std::size_t offset, std::size_t count) { return span().subspan(offset, count); }
    DeviceSpan<const T> subspan(std::size_t offset, std::size_t count) const { return span().subspan(offset, count); }

    // Compilers quote these lines in their errors.
    T& operator[](std::size_t) const = delete; // The host cannot index device memory: use Stream::get or Stream::set.
    T* begin() const = delete;                 // The host cannot iterate over device memory: use Stream::download.
    T* end() const = delete;                   // The host cannot iterate over device memory: use Stream::download.

private:
    detail::Owned<void> memory_;
    // Meaningful only while `memory_` holds an allocation.
    std::size_t size_ = 0;
};

// A standard allocator of pinned, mapped or managed memory. It keeps its device open.
//
// A container cannot be told of a failure without an exception, so in that mode a failed `allocate` prints and aborts,
// even inside an ErrorScope. To handle the failure, call `gpurt::reserve` first.
template <class T, Memory Kind>
class Allocator {
public:
    using value_type = T;
    using propagate_on_container_move_assignment = std::true_type;
    using propagate_on_container_swap = std::true_type;

    template <class U>
    struct rebind {
        using other = Allocator<U, Kind>;
    };

    // Allocates on the device that is the default now, and opens that device if need be.
    Allocator() : Allocator(default_device()) {}
    Allocator(const Device& device) : device_(device.state()) {}
    template <class U>
    Allocator(const Allocator<U, Kind>& other) noexcept : device_(other.device_) {}

    // Moving copies, because the standard requires a moved-from allocator to keep its value.
    Allocator(const Allocator&) noexcept = default;
    Allocator& operator=(const Allocator&) noexcept = default;

    [[nodiscard]] T* allocate(std::size_t count) {
        if (detail::reserved_block != nullptr && count <= detail::reserved_bytes / sizeof(T)) {
            return static_cast<T*>(std::exchange(detail::reserved_block, nullptr));
        }
#ifdef GPURT_NO_EXCEPTIONS
        ErrorScope scope;
        T* const pointer = allocate_or_fail(count);
        if (const auto error = scope.take()) detail::abort_with(*error);
        return pointer;
#else
        return allocate_or_fail(count);
#endif
    }

    void deallocate(T* pointer, std::size_t) noexcept {
        if (device_) device_->forget(pointer);
        detail::report_release(gpurt_free(pointer));
    }

    template <class U>
    bool operator==(const Allocator<U, Kind>& other) const noexcept {
        return device_ == other.device_;
    }

    template <class U>
    bool operator!=(const Allocator<U, Kind>& other) const noexcept {
        return device_ != other.device_;
    }

private:
    template <class U, Memory OtherKind>
    friend class Allocator;
    template <class U, Memory OtherKind>
    friend void reserve(std::vector<U, Allocator<U, OtherKind>>&, std::size_t);

    T* allocate_or_fail(std::size_t count) const {
        static_assert(alignof(T) <= 256, "allocations are aligned to only 256 bytes");
        gpurt_stream_t* const stream = device_ ? device_->shared_stream : nullptr;
        void* pointer = nullptr;
        if (!detail::check_count<T>(count)) return nullptr;
        if (!detail::call(gpurt_malloc, stream, static_cast<int>(Kind), count * sizeof(T), &pointer)) return nullptr;
        return static_cast<T*>(pointer);
    }

    detail::SharedDevice device_;
};

// Like `vector.reserve(count)`, but an ErrorScope can catch its failure, which leaves the vector unchanged.
template <class T, Memory Kind>
void reserve(std::vector<T, Allocator<T, Kind>>& vector, std::size_t count) {
    if (count <= vector.capacity()) return;
    auto allocator = vector.get_allocator();
    T* const block = allocator.allocate_or_fail(count);
    if (block == nullptr) return;
    detail::reserved_block = block;
    detail::reserved_bytes = count * sizeof(T);
    vector.reserve(count);
    // A standard library may ask for more than `count` elements, and then has not taken the block.
    if (std::exchange(detail::reserved_block, nullptr) != nullptr) allocator.deallocate(block, count);
}

// Waits for the work on one vector, on any stream, and lets the host access the vector.
template <class T, Memory Kind>
void synchronize(const std::vector<T, Allocator<T, Kind>>& vector) {
    if (vector.capacity() != 0) detail::call(gpurt_map, const_cast<T*>(vector.data()), vector.size() * sizeof(T));
}

} // inline namespace
} // namespace gpurt

#undef GPURT_HOST_DEVICE

#endif // GPU_RUNTIME_HPP
