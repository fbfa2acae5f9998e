// Measures the C library, with implicit ordering, against the CUDA runtime in the same process. Prints a Markdown
// table.
#include <runtime.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <numeric>
#include <vector>

using Call = std::function<void()>;

static const int ROUNDS = 15;

static void check(int status) {
    if (status == 0) return;
    std::fprintf(stderr, "a call returned %d: %s\n", status, gpurt_last_message());
    std::exit(1);
}

// The time of one call, including its share of the wait for the device.
static double microseconds(const Call& call, int repeats) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < repeats; i++) call();
    check(cudaDeviceSynchronize());
    return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() / repeats;
}

// Prints the medians of rounds that alternate between the two, after a round that warms both up.
static void compare(const char* work, int repeats, const Call& ours, const Call& theirs) {
    std::vector<double> times[2];
    for (int round = -1; round < ROUNDS; round++) {
        for (int side : {round & 1, ~round & 1}) {
            const double time = microseconds(side ? theirs : ours, repeats);
            if (round >= 0) times[side].push_back(time);
        }
    }
    for (auto& side : times) std::sort(side.begin(), side.end());
    const double our_time = times[0][ROUNDS / 2], their_time = times[1][ROUNDS / 2];
    std::printf("| %s | %.2f | %.2f | %.2f |\n", work, our_time, their_time, their_time / our_time);
}

__global__ void increment(unsigned* x) { ++*x; }

int main() {
    const size_t large = 256 << 20, medium = 4 << 20;
    std::vector<unsigned> sent(large / 4), back(large / 4);
    std::iota(sent.begin(), sent.end(), 1);
    unsigned *ours, *theirs;
    void* memory;
    check(runtime_init(RUNTIME_INIT_INFO_DEFAULT));
    gpurt_stream_t* const stream = GPURT_DEFAULT_STREAM;
    check(gpurt_malloc(stream, GPURT_MEMORY_DEVICE, large, (void**)&ours));
    check(cudaMalloc(&theirs, large));

    const auto copy = [&](void* dst, const void* src, size_t bytes, int kind) -> Call {
        return [=] { check(gpurt_memcpy(stream, dst, src, bytes, kind)); };
    };
    const auto cuda_copy = [&](void* dst, const void* src, size_t bytes, int kind) -> Call {
        return [=] { check(cudaMemcpy(dst, src, bytes, cudaMemcpyKind(kind))); };
    };
    // Each direction is checked against the other library, before the other library has written the same place.
    const auto compare_copies = [&](const char* up, const char* down, unsigned* target, size_t bytes, int repeats, bool infer) {
        const int to_device = infer ? GPURT_INFERRED : GPURT_HOST_TO_DEVICE;
        const int to_host = infer ? GPURT_INFERRED : GPURT_DEVICE_TO_HOST;
        const Call upload = copy(target, sent.data(), bytes, to_device), download = copy(back.data(), target, bytes, to_host);
        check(cudaMemset(target, 0, bytes));
        upload();
        for (const Call& read : {cuda_copy(back.data(), target, bytes, to_host), download}) {
            std::fill_n(back.begin(), bytes / 4, 0);
            read();
            check(!std::equal(back.begin(), back.begin() + bytes / 4, sent.begin()));
        }
        compare(up, repeats, upload, cuda_copy(theirs, sent.data(), bytes, to_device));
        compare(down, repeats, download, cuda_copy(back.data(), theirs, bytes, to_host));
    };

    std::puts("| Work | gpu-runtime, µs | CUDA runtime, µs | Speed-up |\n|---|--:|--:|--:|");
    compare_copies("Upload 256 MiB", "Download 256 MiB", ours, large, 2, false);
    compare_copies("Upload 256 MiB to `cudaMalloc` memory", "Download 256 MiB from `cudaMalloc` memory", theirs, large, 2, true);
    void* pinned;
    check(cudaMallocHost(&pinned, large));
    compare("Upload 256 MiB, against pinned memory", 2, copy(ours, sent.data(), large, GPURT_HOST_TO_DEVICE),
            cuda_copy(theirs, pinned, large, GPURT_HOST_TO_DEVICE));
    compare("Download 256 MiB, against pinned memory", 2, copy(back.data(), ours, large, GPURT_DEVICE_TO_HOST),
            cuda_copy(pinned, theirs, large, GPURT_DEVICE_TO_HOST));
    compare_copies("Upload 4 bytes", "Download 4 bytes", ours, 4, 1000, false);
    compare_copies("Upload 4 bytes, direction inferred", "Download 4 bytes, direction inferred", ours, 4, 1000, true);
    compare("Upload 4 bytes with `runtime_memcpy_htod`", 1000, [&] { check(runtime_memcpy_htod(ours, sent.data(), 4)); },
            cuda_copy(theirs, sent.data(), 4, GPURT_HOST_TO_DEVICE));
    compare("Download 4 bytes with `runtime_memcpy_dtoh`", 1000, [&] { check(runtime_memcpy_dtoh(back.data(), ours, 4)); },
            cuda_copy(back.data(), theirs, 4, GPURT_DEVICE_TO_HOST));

    const auto round_trip = [&](unsigned* x, const Call& upload, const Call& download) -> Call {
        return [=, &back] {
            upload();
            increment<<<1, 1>>>(x);
            download();
            check(back[0] != 2);
        };
    };
    compare("Upload 4 bytes, `<<<1, 1>>>`, download", 1000,
            round_trip(ours, copy(ours, sent.data(), 4, GPURT_HOST_TO_DEVICE), copy(back.data(), ours, 4, GPURT_DEVICE_TO_HOST)),
            round_trip(theirs, cuda_copy(theirs, sent.data(), 4, GPURT_HOST_TO_DEVICE), cuda_copy(back.data(), theirs, 4, GPURT_DEVICE_TO_HOST)));

    const Call allocate_and_free = [&] {
        check(gpurt_malloc(stream, GPURT_MEMORY_DEVICE, medium, &memory));
        check(gpurt_free(memory));
    };
    const Call cuda_allocate_and_free = [&] {
        check(cudaMalloc(&memory, medium));
        check(cudaFree(memory));
    };
    compare("Allocate and free 4 MiB", 100, allocate_and_free, cuda_allocate_and_free);
    compare("The same, against `cudaMallocAsync`", 1000, allocate_and_free, [&] {
        check(cudaMallocAsync(&memory, medium, 0));
        check(cudaFreeAsync(memory, 0));
    });

    void* raw[2];
    for (void*& it : raw) check(gpurt_raw_stream_create(GPURT_DEFAULT_DEVICE, 0, &it));
    compare("Allocate and free 4 MiB, beside two raw streams", 100, allocate_and_free, cuda_allocate_and_free);
    compare_copies("Upload 4 bytes, beside two raw streams", "Download 4 bytes, beside two raw streams", ours, 4, 1000, false);
}
