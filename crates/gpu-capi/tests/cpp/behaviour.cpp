// Tests gpu_runtime.hpp on the device that GPU_RUNTIME_DEVICE names. It is built once for each error mode.
// With an argument, it runs one of the cases that end the process instead.
#include "expect.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <list>
#include <numeric>
#include <thread>

using gpurt::Buffer;
using gpurt::Device;
using gpurt::DeviceSpan;
using gpurt::HostSpan;
using gpurt::Stream;
using Ints = std::vector<int>;

// other_mode.cpp is built in the opposite error mode. This returns the code of a failure that it has handled.
gpurt_error_t overflow_in_other_mode();

static const char* const SOURCE = R"(
typedef struct { i32 a, b, c; } Triple;

KERNEL void add(GLOBAL i32* x, i32 amount, u64 n) { GRID_LOOP(i, n) x[i] += amount; }
KERNEL void is_null(GLOBAL i32* out, GLOBAL const float* x) { out[0] = x == 0; }
KERNEL void combine(GLOBAL i32* out, GLOBAL const Triple* x, Triple y) { out[0] = x[1].c + y.b; }
KERNEL void numbers(GLOBAL i32* out, i8 a, u8 b, i16 c, u16 d, i32 e, u32 f, i64 g, u64 h, float i) {
    out[0] = a + b + c + d + e + (i32)f + (i32)g + (i32)h + (i32)i;
}
KERNEL void position(GLOBAL i32* out) {
    out[global_id(1) * global_size(0) + global_id(0)] = (i32)(10 * group_id(1) + group_id(0));
}
KERNEL void reverse(GLOBAL i32* x, SHARED_ARRAY(i32) copy) {
    copy[local_id(0)] = x[local_id(0)];
    group_barrier();
    x[local_id(0)] = copy[local_size(0) - 1 - local_id(0)];
}
)";

// It has no default constructor, and its size is not a power of two.
struct Triple {
    Triple(int first, int second, int third) : a(first), b(second), c(third) {}
    bool operator==(const Triple& other) const { return a == other.a && b == other.b && c == other.c; }
    int a, b, c;
};

template <class T>
constexpr bool is_move_only = std::is_nothrow_move_constructible_v<T> && std::is_nothrow_move_assignable_v<T> &&
                              !std::is_copy_constructible_v<T> && !std::is_copy_assignable_v<T>;
static_assert(is_move_only<Device> && is_move_only<Stream> && is_move_only<gpurt::Event>);
static_assert(is_move_only<Buffer<int>> && is_move_only<gpurt::Module> && is_move_only<gpurt::Kernel>);
static_assert(std::is_trivially_copyable_v<DeviceSpan<int>>);

// These are constructed before any device opens, so they are destroyed after the library has shut down.
static std::optional<Device> static_device;
static std::optional<Stream> static_stream;
static Buffer<int> static_buffer;
static std::optional<gpurt::PinnedVector<int>> static_vector;

static void skip(const char* what) { std::printf("behaviour: skipped %s, which the device does not support\n", what); }

template <class Condition>
static void wait_until(Condition condition) {
    while (!condition()) std::this_thread::yield();
}

static bool is_open(gpurt_device_t* device) {
    const char* name = nullptr;
    return gpurt_device_name(device, &name) == GPURT_SUCCESS;
}

static void devices_open_with_options() {
    HOLDS(Device::count("host") == 1 && Device::count() >= 1);
    HOLDS(Device("host").selector().find("host") == 0);
    HOLDS(Device(nullptr).selector() == gpurt::default_device().selector());
    FAILS(NO_DEVICE, "host:99", Device missing("host:99"));

    gpurt::DeviceOptions options;
    options.pool_limit = std::size_t{64} << 20;
    options.explicit_ordering = true;
    options.staging = false;
    const Device limited(options);
    HOLDS(!limited.name().empty() && limited.attribute(GPURT_COMPUTE_UNITS) > 0);
    HOLDS(Buffer<char>(limited.stream(), 1000).size() == 1000);
    FAILS(OUT_OF_MEMORY, "", Buffer<char> large(limited.stream(), std::size_t{128} << 20));
}

static void the_default_device_needs_no_setup() {
    Buffer<int> x(3);
    gpurt::default_stream().fill(x, 7);
    HOLDS(gpurt::default_stream().download(x) == Ints(3, 7));
    HOLDS(gpurt::default_device().handle() == GPURT_DEFAULT_DEVICE);
}

static void a_current_device_becomes_the_default() {
    const Stream first = gpurt::default_stream();
    std::optional<Device> device(std::in_place);
    gpurt_device_t* const handle = device->handle();
    device->make_current();
    HOLDS(gpurt::default_stream().handle() == device->stream().handle());
    Buffer<int> x(1);
    HOLDS(first.download(first.upload(Ints{1})) == Ints{1});
    FAILS(WRONG_DEVICE, "", first.fill(x, 0));

    device.reset();
    HOLDS(is_open(handle));
    x = {};
    HOLDS(!is_open(handle) && gpurt::default_stream().handle() == first.handle());
}

static void children_keep_their_device_open() {
    std::optional<Device> device(std::in_place);
    gpurt_device_t* const handle = device->handle();
    std::optional<Stream> stream(std::in_place, *device);
    std::optional<gpurt::PinnedVector<int>> pinned(std::in_place, 2, 5, *device);
    gpurt::Kernel add = device->compile(SOURCE).kernel("add");
    device.reset();

    Buffer<int> x = stream->upload(*pinned);
    stream->launch(add, 2, x, 1, std::uint64_t{2});
    HOLDS(stream->download(x) == Ints(2, 6));
    gpurt::Event event = stream->record();

    stream.reset();
    add = {};
    x = {};
    event.synchronize();
    event = {};
    HOLDS(is_open(handle));
    pinned.reset();
    HOLDS(!is_open(handle));
}

static void moves_transfer_ownership(const Stream& stream) {
    Buffer<int> first = stream.upload(Ints{1, 2});
    Buffer<int> second(stream, 5);
    const int* const replaced = second.raw();
    second = std::move(first);
    HOLDS(first.empty() && first.size() == 0 && first.raw() == nullptr);
    HOLDS(!gpurt_allocation_at(replaced, nullptr, nullptr, nullptr));
    Buffer<int>& same = second;
    second = std::move(same);
    HOLDS(stream.download(second) == Ints{1, 2});

    Device device;
    Stream created(device);
    const Device moved_device = std::move(device);
    const Stream moved_stream = std::move(created);
    FAILS(INVALID_VALUE, "", device.synchronize());
    FAILS(INVALID_VALUE, "", device.stream().synchronize());
    FAILS(INVALID_VALUE, "", created.fill(second, 1));
    FAILS(INVALID_VALUE, "", stream.launch(gpurt::Kernel(), 1));
    FAILS(WRONG_DEVICE, "", moved_stream.fill(second, 0));
}

static void copies_take_every_range(const Stream& stream) {
    Buffer<int> x(stream, 4);
    const int plain[] = {1, 2, 3, 4};
    std::array<int, 4> array{};
    stream.copy(x, plain);
    stream.copy(array, x);
    HOLDS(array == std::array<int, 4>{1, 2, 3, 4});

    stream.upload(x.subspan(2), HostSpan(plain, 2));
    stream.download(HostSpan(array.data() + 1, 3), x.subspan(1, 3));
    HOLDS(array == std::array<int, 4>{1, 2, 1, 2});

    Buffer<int> y = stream.upload(Ints(4, 0));
    const DeviceSpan<const int> source = x.span();
    stream.copy(y.subspan(1, 2), source.subspan(2));
    HOLDS(stream.download(y) == Ints{0, 1, 2, 0});
    stream.set(y, 3, 9);
    HOLDS(stream.get(y, 3) == 9 && stream.get(y.subspan(1), 1) == 2);

    stream.copy(array, plain);
    HOLDS(array[3] == 4);
    HOLDS(stream.download(stream.upload(Ints())).empty());
    HOLDS(stream.download(x.subspan(4)).empty());
}

static void lengths_are_checked(const Stream& stream) {
    Buffer<int> x = stream.upload(Ints{1, 2, 3});
    Ints two(2);
    FAILS(LENGTH_MISMATCH, "has 3 elements, and the source has 2", stream.copy(x, two));
    FAILS(LENGTH_MISMATCH, "has 2 elements, and the source has 3", stream.copy(two, x));
    FAILS(OVERLAP, "", stream.copy(x.subspan(1), x.subspan(0, 2)));
    FAILS(OUT_OF_BOUNDS, "offset 4", x.subspan(4));
    FAILS(OUT_OF_BOUNDS, "span of 3", x.subspan(1, SIZE_MAX));
    FAILS(OUT_OF_BOUNDS, "offset 3", (void)stream.get(x, 3));
    FAILS(OUT_OF_BOUNDS, "offset 3", stream.set(x, 3, 0));
    FAILS(OUT_OF_BOUNDS, "", stream.fill(DeviceSpan(x.raw(), 4), 0));

    // The size of this many ints wraps around to 4 bytes.
    const std::size_t wraps = SIZE_MAX / 4 + 2;
    FAILS(SIZE_OVERFLOW, "of 4 bytes", Buffer<int> large(stream, wraps));
    FAILS(SIZE_OVERFLOW, "of 4 bytes", stream.fill(DeviceSpan(x.raw(), wraps), 0));
    FAILS(SIZE_OVERFLOW, "of 4 bytes", stream.copy(DeviceSpan(x.raw(), wraps), HostSpan(two.data(), wraps)));
    FAILS(OUT_OF_MEMORY, "", Buffer<char> large(stream, std::size_t{1} << 50));
    HOLDS(stream.download(x) == Ints{1, 2, 3});
}

template <class T>
static void check_fill(const Stream& stream, std::size_t count, T outside, T inside) {
    std::vector<T> values(count + 2, outside);
    Buffer<T> x = stream.upload(values);
    stream.fill(x.subspan(1, count), inside);
    stream.copy(values, x);
    HOLDS(values.front() == outside && values.back() == outside && stream.get(x, 0) == outside);
    HOLDS(static_cast<std::size_t>(std::count(values.begin(), values.end(), inside)) == count);
}

static void fills_take_any_type(const Stream& stream) {
    for (const std::size_t count : {0u, 1u, 1000u, 16385u, 16386u, 100003u}) {
        check_fill<char>(stream, count, 1, 2);
        check_fill<int>(stream, count, 1, -1);
        check_fill<int>(stream, count, 1, 0x01010102);
        check_fill<double>(stream, count, 1.0, -0.5);
        check_fill<Triple>(stream, count, {0, 0, 0}, {1, 2, 3});
    }
}

static void launches_pass_every_argument(const Stream& stream, const gpurt::Module& kernels) {
    Buffer<int> out = stream.upload(Ints{1, 2, 3, 4, 5, 6, 7, 8});
    // NVIDIA's OpenCL cannot build a kernel that has no parameters, so this one runs on the host.
    const Device host("host");
    host.stream().launch(host.compile("KERNEL void nothing() {}").kernel("nothing"), 1);
    stream.launch(kernels.kernel("add"), 2, out.subspan(6), 10, std::uint64_t{2});
    stream.launch(kernels.kernel("reverse"), {1, 8}, out, gpurt::SharedArray<int>(8));
    HOLDS(stream.download(out) == Ints{18, 17, 6, 5, 4, 3, 2, 1});
    stream.launch(kernels.kernel("position"), gpurt::Grid({2, 2}, {2, 1}), out);
    HOLDS(stream.download(out) == Ints{0, 0, 1, 1, 10, 10, 11, 11});

    const gpurt::Grid one(1, 1);
    enum class Level : std::uint16_t { high = 8 };
    stream.launch(kernels.kernel("numbers"), one, out, std::int8_t{-1}, std::uint8_t{2}, short{-4}, Level::high, -16,
                  32u, -64ll, 128ull, 256.0f);
    HOLDS(stream.get(out, 0) == 341);
    const Buffer<Triple> triples = stream.upload(std::vector<Triple>{{1, 2, 3}, {4, 5, 6}});
    stream.launch(kernels.kernel("combine"), one, out, triples, Triple(10, 20, 30));
    HOLDS(stream.get(out, 0) == 26);

    const gpurt::Kernel is_null = kernels.kernel("is_null");
    const Buffer<float> floats(stream, 1);
    stream.launch(is_null, one, out, nullptr);
    stream.launch(is_null, one, out.subspan(1), floats.subspan(1));
    stream.launch(is_null, one, out.subspan(2), floats);
    HOLDS(stream.download(out.subspan(0, 3)) == Ints{1, 1, 0});
}

static void launches_check_types(const Device& device, const gpurt::Module& kernels) {
    const Stream stream = device.stream();
    const gpurt::Kernel add = kernels.kernel("add");
    const gpurt::Kernel reverse = kernels.kernel("reverse");
    Buffer<int> ints(stream, 8);
    Buffer<float> floats(stream, 8);
    const std::uint64_t n = 8;
    FAILS(ARGUMENT_MISMATCH, "parameter 1", stream.launch(add, n, floats, 1, n));
    FAILS(ARGUMENT_MISMATCH, "parameter 1", stream.launch(add, n, Buffer<float>(), 1, n));
    FAILS(ARGUMENT_MISMATCH, "parameter 2", stream.launch(add, n, ints, 1.0f, n));
    FAILS(ARGUMENT_MISMATCH, "parameter 2", stream.launch(add, n, ints, 1u, n));
    FAILS(ARGUMENT_MISMATCH, "3 arguments", stream.launch(add, n, ints, 1));
    FAILS(ARGUMENT_MISMATCH, "parameter 2", stream.launch(kernels.kernel("combine"), 1, ints, ints, Triple(1, 2, 3)));
    FAILS(ARGUMENT_MISMATCH, "parameter 2", stream.launch(reverse, {1, 8}, ints, gpurt::SharedArray<float>(8)));
    FAILS(SIZE_OVERFLOW, "", stream.launch(reverse, {1, 8}, ints, gpurt::SharedArray<int>(SIZE_MAX / 2)));
    FAILS(INVALID_GRID, "", stream.launch(add, {1, 1u << 30}, ints, 1, n));
    FAILS(NOT_FOUND, "absent", kernels.kernel("absent"));
    // An OpenCL compiler may also print its errors to stderr, so this case uses the host.
    FAILS(COMPILE, "misspelt", Device("host").compile("KERNEL void k(GLOBAL i32* x) { x[0] = misspelt; }"));
    FAILS(INVALID_BINARY, "", device.load_binary("not a binary", 12));

    const char* const source = "KERNEL void k(GLOBAL i32* x) { x[0] = N; }";
    stream.launch(device.compile(source, GPURT_NO_CONTRACTION, {"-DN=4"}).kernel("k"), {1, 1}, ints);
    HOLDS(stream.get(ints, 0) == 4);
}

template <gpurt::Memory Kind>
static void vectors_work(const Device& device, const gpurt::Module& kernels) {
    using Allocator = gpurt::Allocator<int, Kind>;
    using Vector = std::vector<int, Allocator>;
    const Stream stream(device);
    Vector x(device);
    for (int i = 0; i < 100; i++) x.push_back(i);
    gpurt_memory_kind_t kind = GPURT_MEMORY_DEVICE;
    HOLDS(gpurt_allocation_at(x.data(), nullptr, nullptr, &kind) && kind == static_cast<int>(Kind));

    Buffer<int> buffer = stream.upload(x);
    stream.set(buffer, 0, 50);
    stream.copy(x, buffer);
    stream.synchronize();
    HOLDS(x[0] == 50 && x[99] == 99);
    stream.set(buffer, 0, 60);
    device.stream().copy(x, buffer);
    HOLDS(x[0] == 60);

    if constexpr (Kind != gpurt::Memory::pinned) {
        const gpurt::Kernel add = kernels.kernel("add");
        stream.launch(add, x.size(), x, 1, std::uint64_t{x.size()});
        stream.synchronize();
        HOLDS(x[99]++ == 100);
        stream.launch(add, 1, DeviceSpan(x).subspan(99), 1, std::uint64_t{1});
        device.synchronize();
        HOLDS(x[98] == 99 && x[99] == 102);
        stream.fill(x, 258);
        gpurt::synchronize(x);
        HOLDS(std::count(x.begin(), x.end(), 258) == 100);
    }

    const Vector copied = x;
    const Vector moved = std::move(x);
    HOLDS(copied == moved && x.get_allocator() == Allocator(device) && Allocator() != Allocator(device));
    x.assign(3, 1);
    gpurt::reserve(x, 1000);
    HOLDS(x.capacity() >= 1000 && x.size() == 3 && x[2] == 1);

    // A list rebinds the allocator to its node type.
    const std::list<int, Allocator> list({1, 2, 3}, Allocator(device));
    HOLDS(std::accumulate(list.begin(), list.end(), 0) == 6 && list.get_allocator() == Allocator(device));
}

static void a_failed_reserve_leaves_the_vector_unchanged() {
    gpurt::PinnedVector<int> x(3, 1, Device("host"));
    FAILS(OUT_OF_MEMORY, "", gpurt::reserve(x, std::size_t{1} << 48));
    FAILS(SIZE_OVERFLOW, "", gpurt::reserve(x, SIZE_MAX / 2));
#ifndef GPURT_NO_EXCEPTIONS
    FAILS(OUT_OF_MEMORY, "", x.resize(std::size_t{1} << 48));
#endif
    HOLDS(x.size() == 3 && x[2] == 1);
}

// check.sh links with --wrap=gpurt_map, so that the calls can be seen on devices that work without them too.
static const void* last_mapped = nullptr;
extern "C" gpurt_error_t __real_gpurt_map(void* pointer, std::size_t bytes);
extern "C" gpurt_error_t __wrap_gpurt_map(void* pointer, std::size_t bytes) {
    last_mapped = pointer;
    return __real_gpurt_map(pointer, bytes);
}

static void waiting_maps_managed_memory_on_opencl(const Device& device, const gpurt::Module& kernels) {
    const Stream stream(device);
    gpurt::ManagedVector<int> x(4, 0, device);
    const void* const expected = device.selector().find("opencl") == 0 ? x.data() : nullptr;
    const auto launch = [&] {
        last_mapped = nullptr;
        stream.launch(kernels.kernel("add"), 1, DeviceSpan(x).subspan(3), 1, std::uint64_t{1});
    };
    launch();
    Stream(device).synchronize();
    HOLDS(last_mapped == nullptr);
    stream.synchronize();
    HOLDS(last_mapped == expected && x[3] == 1);
    launch();
    device.synchronize();
    HOLDS(last_mapped == expected && x[3] == 2);
    launch();
    HOLDS(device.stream().get(x, 3) == 3 && last_mapped == expected && x[3] == 3);
}

static void prefetching_keeps_the_contents(const Device& device) {
    const Stream stream = device.stream();
    if (!device.attribute(GPURT_HAS_ADVICE)) {
        FAILS(UNSUPPORTED, "prefetch", stream.prefetch(Buffer<int>(stream, 1), GPURT_TO_DEVICE));
        return skip("prefetching");
    }
    if (!device.attribute(GPURT_HAS_MANAGED_MEMORY)) return skip("prefetching");
    const gpurt::ManagedVector<int> x(1000, 3, device);
    stream.prefetch(x, GPURT_TO_DEVICE);
    HOLDS(stream.get(x, 999) == 3);
    stream.prefetch(x, GPURT_TO_HOST);
    stream.synchronize();
    HOLDS(x[999] == 3);
}

static void events_order_and_time_work(const Device& device) {
    const Stream first(device, GPURT_STREAM_HIGH_PRIORITY);
    const Stream second(device, GPURT_STREAM_NON_BLOCKING);
    std::atomic<bool> released{false};
    const gpurt::Event start = first.record();
    first.run_on_host([&] { wait_until([&] { return released.load(); }); });
    const gpurt::Event end = first.record();
    second.wait(end);
    HOLDS(!end.is_complete() && !first.is_idle() && !second.record().is_complete());
    released = true;
    HOLDS(end.seconds_since(start) >= 0 && end.is_complete());
    second.synchronize();
    HOLDS(second.is_idle());
    FAILS(INVALID_VALUE, "", gpurt::Event().synchronize());
}

static void callbacks_run_once_and_release_their_captures(const Device& device) {
    const Stream stream(device);
    const auto calls = std::make_shared<std::atomic<int>>(0);
    gpurt::PinnedVector<int> pinned(1, 0, device);
    Buffer<int> x(stream, 1);
    stream.run_on_host([calls, slot = pinned.data(), value = std::make_unique<int>(5)] {
        *slot = *value;
        *calls += 1;
    });
    stream.copy(x, pinned);
    stream.on_complete([calls, step = std::make_unique<int>(10)](gpurt_error_t status) mutable {
        HOLDS(status == GPURT_SUCCESS);
        *calls += *std::exchange(step, nullptr);
    });
    HOLDS(stream.get(x, 0) == 5);
    wait_until([&] { return calls.use_count() == 1; });
    HOLDS(*calls == 11);

    Stream empty(device);
    const Stream moved = std::move(empty);
    FAILS(INVALID_VALUE, "", empty.on_complete([calls](gpurt_error_t) { *calls += 1; }));
    FAILS(INVALID_VALUE, "", empty.run_on_host([calls] { *calls += 1; }));
    HOLDS(calls.use_count() == 1 && *calls == 11);
}

static void a_callback_may_be_the_last_owner_of_its_device() {
    const auto released = std::make_shared<std::atomic<bool>>(false);
    gpurt_device_t* handle = nullptr;
    {
        const Device device;
        handle = device.handle();
        device.stream().on_complete([released, x = Buffer<int>(device.stream(), 1)](gpurt_error_t) {
            wait_until([&] { return released->load(); });
        });
    }
    HOLDS(is_open(handle));
    *released = true;
    wait_until([&] { return !is_open(handle); });
}

static void streams_and_memory_can_be_adopted(const Device& device) {
    const Stream owner(device);
    void* const raw = owner.raw();
    if (device.selector().find("host") == 0) {
        HOLDS(raw == nullptr);
        int values[4] = {};
        {
            Buffer<int> adopted = Buffer<int>::adopt(owner, values, 4);
            owner.fill(adopted.subspan(1), 3);
            owner.synchronize();
        }
        HOLDS(values[0] == 0 && values[3] == 3 && !gpurt_allocation_at(values, nullptr, nullptr, nullptr));
        return skip("adopting a stream");
    }
    const Stream adopted = Stream::adopt(device, raw);
    HOLDS(raw != nullptr && static_cast<void*>(adopted.raw()) == raw);
    HOLDS(adopted.download(adopted.upload(Ints{1, 2})) == Ints{1, 2});
}

static void the_pool_reports_its_use() {
    const Device device;
    const std::size_t bytes = std::size_t{1} << 20;
    Buffer<char> x(device.stream(), bytes);
    const gpurt::PoolStatistics in_use = device.pool_statistics();
    HOLDS(in_use.used >= bytes && in_use.reserved >= in_use.used + in_use.largest_free);
    x = {};
    device.synchronize();
    device.trim();
    HOLDS(device.pool_statistics().used == 0 && device.pool_statistics().reserved < in_use.reserved);
}

static void checks_name_the_call() {
    enum class LibraryStatus { success, busy = 7 };
    int calls = 0;
    GPURT_CHECK(++calls == 1 ? LibraryStatus::success : LibraryStatus::busy);
    GPURT_CHECK(gpurt_free(nullptr));
    HOLDS(calls == 1);

    const std::string place = "behaviour.cpp:" + std::to_string(__LINE__ + 1) + ": `gpurt_free(&calls)` failed: 0x";
    FAILS(INVALID_VALUE, place.c_str(), GPURT_CHECK(gpurt_free(&calls)));
    const auto error = failure_of([] { GPURT_CHECK(LibraryStatus::busy); });
    HOLDS(error && error->code() == GPURT_ERROR_FOREIGN && error->driver_code() == 7);
}

#ifdef GPURT_NO_EXCEPTIONS
static void a_scope_keeps_the_first_error_and_skips_later_calls(const Stream& stream) {
    Buffer<int> x = stream.upload(Ints{1});
    gpurt::ErrorScope scope;
    {
        gpurt::ErrorScope inner;
        const Device missing("host:99");
        HOLDS(missing.handle() == nullptr);
    }
    bool evaluated = false;
    GPURT_CHECK((evaluated = true, GPURT_SUCCESS));
    stream.fill(x, 2);
    HOLDS(!evaluated && Buffer<int>(stream, 1).empty() && x.subspan(9).empty() && stream.get(x, 0) == 0);
    HOLDS(stream.record().is_complete() && stream.download(x).size() == 1);
    std::thread([&] { HOLDS(stream.get(x, 0) == 1); }).join();

    const auto error = scope.take();
    HOLDS(error && error->code() == GPURT_ERROR_NO_DEVICE && !scope.take());
    HOLDS(stream.get(x, 0) == 1);
}
#endif

// Each case must end the process with a message, which check.sh looks for.
static void run_fatal_case(const std::string& name) {
    if (name == "unhandled") Device("host:99").synchronize();
    if (name == "allocator") gpurt::PinnedVector<char>().resize(std::size_t{1} << 50);
#ifdef GPURT_NO_EXCEPTIONS
    if (name == "untaken") {
        gpurt::ErrorScope scope;
        const Device missing("host:99");
    }
#else
    if (name == "callback") {
        gpurt::default_stream().run_on_host([] { throw std::runtime_error("thrown by a callback"); });
        gpurt::default_stream().synchronize();
    }
#endif
}

int main(int argc, char** argv) {
    if (argc > 1) {
        run_fatal_case(argv[1]);
        return 0;
    }
    const Device device;
    const Stream stream = device.stream();
    const gpurt::Module kernels = device.compile(SOURCE);

    devices_open_with_options();
    the_default_device_needs_no_setup();
    a_current_device_becomes_the_default();
    children_keep_their_device_open();
    moves_transfer_ownership(stream);
    copies_take_every_range(stream);
    copies_take_every_range(Stream(device));
    lengths_are_checked(stream);
    fills_take_any_type(stream);
    launches_pass_every_argument(stream, kernels);
    launches_check_types(device, kernels);
    vectors_work<gpurt::Memory::pinned>(device, kernels);
    if (device.attribute(GPURT_HAS_MAPPED_MEMORY)) {
        vectors_work<gpurt::Memory::mapped>(device, kernels);
    } else {
        skip("mapped memory");
    }
    if (device.attribute(GPURT_HAS_MANAGED_MEMORY)) {
        vectors_work<gpurt::Memory::managed>(device, kernels);
        waiting_maps_managed_memory_on_opencl(device, kernels);
    } else {
        skip("managed memory");
    }
    a_failed_reserve_leaves_the_vector_unchanged();
    prefetching_keeps_the_contents(device);
    events_order_and_time_work(device);
    callbacks_run_once_and_release_their_captures(device);
    a_callback_may_be_the_last_owner_of_its_device();
    streams_and_memory_can_be_adopted(device);
    the_pool_reports_its_use();
    checks_name_the_call();
#ifdef GPURT_NO_EXCEPTIONS
    a_scope_keeps_the_first_error_and_skips_later_calls(stream);
#endif
    HOLDS(overflow_in_other_mode() == GPURT_ERROR_SIZE_OVERFLOW);

    // check.sh requires that destroying these prints nothing.
    static_stream.emplace(static_device.emplace());
    static_buffer = Buffer<int>(*static_stream, 100);
    static_stream->fill(static_buffer, 1);
    static_vector.emplace(100);
    static thread_local const Buffer<int> thread_buffer(100);
    std::puts("behaviour: ok");
}
