// Tests gpu_runtime.hpp beside `<<<>>>` kernels. It compiles as CUDA and as HIP, in both error modes.
// With INDEX_ON_HOST defined it must not compile.
#include "expect.hpp"

#ifdef __HIP__
#include <hip/hip_fp16.h>
#define VENDOR(name) hip##name
#else
#include <cuda_fp16.h>
#define VENDOR(name) cuda##name
#endif

using gpurt::Buffer;
using gpurt::Device;
using gpurt::DeviceSpan;
using gpurt::Stream;
using Ints = std::vector<int>;

__device__ int table[4];

__global__ void add(DeviceSpan<int> y, DeviceSpan<const int> x) {
    const std::size_t i = std::size_t{blockIdx.x} * blockDim.x + threadIdx.x;
    if (i < y.size()) y[i] += x[i];
}

template <class T>
__global__ void sum_after_first(DeviceSpan<T> x) {
    const DeviceSpan<const T> rest = x.subspan(1);
    x[0] = 0;
    for (const T& value : rest) x[0] += value;
}

// Spins for some tens of milliseconds before it writes, so work that is not ordered after it sees the old values.
__global__ void slowly_add(int* x, std::size_t count, int amount) {
    const long long start = clock64();
    while (clock64() - start < 50000000) {
    }
    for (std::size_t i = 0; i < count; i++) x[i] += amount;
}

static void spans_are_kernel_arguments() {
    const Stream stream = gpurt::default_stream();
    const Buffer<int> x = stream.upload(Ints{1, 2, 3, 4});
    Buffer<int> y = stream.upload(Ints{10, 20, 30, 40});
    GPURT_CHECK_LAUNCH(add<<<1, 32>>>(y, x));
    GPURT_CHECK_LAUNCH(sum_after_first<<<1, 1>>>(y.subspan(1)));
    HOLDS(stream.download(y) == Ints{11, 77, 33, 44});
#ifdef INDEX_ON_HOST
    y.span()[0] = 1;
#endif
}

static void managed_vectors_are_kernel_arguments() {
    const gpurt::ManagedVector<int> x(100, 2);
    gpurt::ManagedVector<int> y(100, 1);
    GPURT_CHECK_LAUNCH(slowly_add<<<1, 1>>>(y.data(), y.size(), 10));
    GPURT_CHECK_LAUNCH(add<<<1, 128>>>(y, x));
    gpurt::default_stream().synchronize();
    HOLDS(y[0] == 13 && y[99] == 13);
    GPURT_CHECK_LAUNCH(slowly_add<<<1, 1>>>(y.data(), y.size(), 10));
    gpurt::synchronize(y);
    HOLDS(y[99] == 23);
}

// `raw` is the driver's stream for the `<<<>>>` launches, and the library's work goes to `stream`.
static void work_is_ordered_with_kernels(const Device& device, const Stream& stream, VENDOR(Stream_t) raw) {
    const char* const source = "KERNEL void twice(GLOBAL i32* x) { x[local_id(0)] *= 2; }";
    const gpurt::Kernel twice = device.compile(source).kernel("twice");
    Buffer<int> x(stream, 4);
    stream.fill(x, 1);
    GPURT_CHECK_LAUNCH(slowly_add<<<1, 1, 0, raw>>>(x.raw(), x.size(), 2));
    stream.launch(twice, {1, 4}, x);
    GPURT_CHECK_LAUNCH(slowly_add<<<1, 1, 0, raw>>>(x.raw(), x.size(), 1));
    HOLDS(stream.download(x) == Ints(4, 7));

    // The next allocation may reuse the freed memory, which the kernel is still to write.
    GPURT_CHECK_LAUNCH(slowly_add<<<1, 1, 0, raw>>>(x.raw(), x.size(), 1));
    x = {};
    const Buffer<int> next = stream.upload(Ints(4, 0));
    device.synchronize();
    HOLDS(stream.download(next) == Ints(4, 0));
}

static void every_stream_is_ordered_with_kernels(const Device& device) {
    work_is_ordered_with_kernels(device, device.stream(), nullptr);
    const Stream created(device, GPURT_STREAM_NON_BLOCKING);
    work_is_ordered_with_kernels(device, created, created.raw());

    VENDOR(Stream_t) raw = nullptr;
    GPURT_CHECK(VENDOR(StreamCreateWithFlags)(&raw, VENDOR(StreamNonBlocking)));
    work_is_ordered_with_kernels(device, Stream::adopt(device, raw), raw);
    GPURT_CHECK(VENDOR(StreamDestroy)(raw));
}

static void events_follow_kernels(const Device& device) {
    const Stream stream(device);
    gpurt::MappedVector<int> x(1, 0, device);
    const gpurt::Event start = stream.record();
    GPURT_CHECK_LAUNCH(slowly_add<<<1, 1, 0, stream.raw()>>>(x.data(), x.size(), 5));
    HOLDS(stream.record().seconds_since(start) > 0);
    HOLDS(x[0] == 5);
}

static void the_vendors_memory_works(const Device& device) {
    const Stream stream = device.stream();
    int* pointer = nullptr;
    GPURT_CHECK(VENDOR(Malloc)(&pointer, 4 * sizeof(int)));
    stream.fill(DeviceSpan(pointer, 4), 258);
    GPURT_CHECK_LAUNCH(slowly_add<<<1, 1>>>(pointer, 4, 1));
    HOLDS(stream.download(DeviceSpan(pointer, 4)) == Ints(4, 259));
    {
        Buffer<int> adopted = Buffer<int>::adopt(stream, pointer, 4);
        stream.set(adopted, 3, 1);
    }
    int last = 0;
    GPURT_CHECK(VENDOR(Memcpy)(&last, pointer + 3, sizeof last, VENDOR(MemcpyDeviceToHost)));
    HOLDS(last == 1);
    GPURT_CHECK(VENDOR(Free)(pointer));

    const DeviceSpan<int> variable(static_cast<int*>(gpurt_symbol_address(&table)), 4);
    stream.upload(variable, Ints{0, 1, 2, 3});
    GPURT_CHECK_LAUNCH(sum_after_first<<<1, 1>>>(variable));
    HOLDS(stream.get(variable, 0) == 6);
}

static void halves_are_checked(const Device& device) {
    const Stream stream = device.stream();
    const gpurt::Kernel kernel = device.compile("KERNEL void k(GLOBAL float* x) { x[0] = 1; }").kernel("k");
    FAILS(ARGUMENT_MISMATCH, "f16", stream.launch(kernel, 1, Buffer<__half>(stream, 2)));
}

static void failed_launches_are_reported() {
    const auto error = failure_of([] { GPURT_CHECK_LAUNCH(slowly_add<<<1, 4096>>>(nullptr, 0, 0)); });
    HOLDS(error && std::strstr(error->what(), "kernels.cu:") && std::strstr(error->what(), "slowly_add"));
    GPURT_CHECK(gpurt_launch_error());
    FAILS(FOREIGN, "SetDevice", GPURT_CHECK(VENDOR(SetDevice)(-1)));
}

int main() {
    spans_are_kernel_arguments();
    managed_vectors_are_kernel_arguments();
    const Device device;
    device.make_current();
    every_stream_is_ordered_with_kernels(device);
    events_follow_kernels(device);
    the_vendors_memory_works(device);
    halves_are_checked(device);
    failed_launches_are_reported();
    std::puts("kernels: ok");
}
