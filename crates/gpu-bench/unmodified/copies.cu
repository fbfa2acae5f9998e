// An ordinary CUDA program, which compare.py runs with and without `gpu-runtime run`.
// It reads lines of `WORK BYTES CHECK`, and answers each with the seconds for one copy and a digest of the result.
// Its argument is the size of its buffers, a power of two. With none, it only creates a context.
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <string>
#include <vector>

constexpr size_t MAX_PINNED = 256 << 20;

static void check(cudaError_t status) {
    if (status == cudaSuccess) return;
    std::fprintf(stderr, "%s\n", cudaGetErrorString(status));
    std::exit(1);
}

__global__ void add_words(const uint32_t* words, size_t count, unsigned long long* sum) {
    unsigned long long own = 0;
    for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) own += words[i] * (i + 1);
    atomicAdd(sum, own);
}

static uint64_t digest_on_device(const void* memory, size_t bytes) {
    static unsigned long long* sum;
    unsigned long long result;
    if (!sum) check(cudaMalloc(&sum, sizeof *sum));
    check(cudaMemset(sum, 0, sizeof *sum));
    add_words<<<256, 256>>>(static_cast<const uint32_t*>(memory), bytes / 4, sum);
    check(cudaMemcpy(&result, sum, sizeof result, cudaMemcpyDeviceToHost));
    return result;
}

static uint64_t digest_on_host(const void* memory, size_t bytes) {
    uint64_t sum = 0;
    for (size_t i = 0; i < bytes / 4; i++) sum += static_cast<const uint32_t*>(memory)[i] * (i + 1);
    return sum;
}

__global__ void spin(long long cycles) {
    for (const long long start = clock64(); clock64() - start < cycles;) {}
}

int main(int count, char** arguments) {
    if (count == 1) return check(cudaFree(nullptr)), 0;
    const size_t capacity = std::stoull(arguments[1]), pinned_capacity = std::min(capacity, MAX_PINNED);
    std::vector<uint32_t> pageable_source(capacity / 4), pageable_destination(capacity / 4);
    for (size_t i = 0; i < pageable_source.size(); i++) pageable_source[i] = (i + 1) * 2654435761u;
    void *pinned_source, *pinned_destination, *device_source, *device_destination;
    check(cudaMallocHost(&pinned_source, pinned_capacity));
    check(cudaMallocHost(&pinned_destination, pinned_capacity));
    check(cudaMalloc(&device_source, capacity));
    check(cudaMalloc(&device_destination, capacity));
    // This goes through pinned memory, so that the first large pageable copy is one that was asked for.
    for (size_t at = 0; at < capacity; at += pinned_capacity) {
        std::memcpy(pinned_source, &pageable_source[at / 4], pinned_capacity);
        check(cudaMemcpy(static_cast<char*>(device_source) + at, pinned_source, pinned_capacity, cudaMemcpyHostToDevice));
    }

    std::string work;
    size_t bytes;
    for (bool checks; std::cin >> work >> bytes >> checks;) {
        const auto has = [&](const char* word) { return work.find(word) != std::string::npos; };
        const bool from_host = has("up"), to_host = has("down"), pinned = has("pinned"), idle = has("idle"), has_kernel = has("kernel");
        const size_t width = has("wide") ? 4000 : has("narrow") ? 16 : 0, pitch = has("wide") ? 4096 : 32;
        void* dst = !to_host ? device_destination : pinned ? pinned_destination : pageable_destination.data();
        void* const new_memory = has("new") ? dst = std::malloc(bytes) : nullptr;
        const void* src = !from_host ? device_source : pinned ? pinned_source : pageable_source.data();
        const auto kind = from_host ? cudaMemcpyHostToDevice : to_host ? cudaMemcpyDeviceToHost : cudaMemcpyDefault;
        const size_t span = width && !to_host ? bytes / width * pitch : bytes;
        // The GPU switches between the two processes at their first work, which must not be timed.
        check(cudaMemcpy(dst, src, 4, kind));
        if (checks && to_host) std::memset(dst, 0, bytes);
        if (checks && !to_host) check(cudaMemset(dst, 0, span));
        check(cudaDeviceSynchronize());
        if (idle) usleep(2000);

        const size_t copies = idle || has("first") ? 1 : std::clamp<size_t>((32 << 20) / bytes, 1, 200);
        const auto start = std::chrono::steady_clock::now();
        for (size_t i = 0; i < copies; i++) {
            if (has_kernel) spin<<<1, 1>>>(1000000);
            if (width) check(cudaMemcpy2D(dst, to_host ? width : pitch, src, from_host ? width : pitch, width, bytes / width, kind));
            else if (has_kernel) check(cudaMemcpyAsync(dst, src, bytes, kind));
            else check(cudaMemcpy(dst, src, bytes, kind));
        }
        check(cudaDeviceSynchronize());
        const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
        const uint64_t digest = !checks ? 0 : to_host ? digest_on_host(dst, bytes) : digest_on_device(dst, span);
        std::free(new_memory);
        std::cout << taken.count() / copies << ' ' << digest << std::endl;
    }
}
