// A random program of copies and kernels over several threads and streams. A copy of each buffer on the CPU follows
// every step, so the program checks itself, and its output depends only on the seed.
// usage: random SEED
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <random>
#include <thread>
#include <vector>

constexpr size_t WORDS = 6 << 20;
constexpr int THREADS = 4, STEPS = 150;

#define OK(call) do { if (int status = (call)) std::fprintf(stderr, "line %d: %d\n", __LINE__, status), std::_Exit(1); } while (0)

// The delay keeps the stream busy, so that a copy that is out of order shows.
__global__ void scramble(uint32_t* words, size_t count, uint32_t key, long long delay) {
    for (const long long start = clock64(); clock64() - start < delay;) {}
    for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) words[i] = words[i] * 5 + key;
}

static uint64_t run_thread(uint64_t seed) {
    std::mt19937_64 random(seed);
    std::vector<uint32_t> model(WORDS), pageable(WORDS);
    uint32_t *device, *pinned;
    cudaStream_t streams[] = {nullptr, cudaStreamLegacy, cudaStreamPerThread, nullptr, nullptr};
    cudaEvent_t event;
    OK(seed % 2 ? cudaMalloc(&device, WORDS * 4) : cudaMallocAsync(&device, WORDS * 4, nullptr));
    OK(cudaMallocHost(&pinned, WORDS * 4));
    OK(cudaStreamCreate(&streams[3]));
    OK(cudaStreamCreateWithFlags(&streams[4], cudaStreamNonBlocking));
    OK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    OK(cudaMemsetAsync(device, 0, WORDS * 4));

    cudaStream_t stream = nullptr;
    uint64_t digest = 0;
    for (int step = 0; step < STEPS; step++) {
        // The next stream is ordered after the last one by an event alone. The last one may then be replaced.
        OK(cudaEventRecord(event, stream));
        if (stream == streams[4] && random() % 2) {
            OK(cudaStreamDestroy(stream));
            OK(cudaStreamCreateWithFlags(&streams[4], cudaStreamNonBlocking));
        }
        stream = streams[random() % 5];
        OK(cudaStreamWaitEvent(stream, event));

        const size_t span = random() % 4 ? WORDS / 4 + random() % (WORDS / 2) : 1 + random() % 100000;
        const size_t first = random() % (WORDS - span);
        const bool has_rows = span > 100000 && random() % 3 == 0;
        const size_t pitch = has_rows ? 64 + random() % 3000 : span, rows = span / pitch;
        const size_t width = has_rows ? pitch - random() % 9 : span;
        const bool is_pinned = random() % 6 == 0, is_async = stream || random() % 2, is_inferred = random() % 2;
        uint32_t* const host = is_pinned ? pinned : pageable.data();
        const auto copy = [&](uint32_t* dst, size_t dst_pitch, uint32_t* src, size_t src_pitch, cudaMemcpyKind kind) {
            if (is_inferred) kind = cudaMemcpyDefault;
            if (has_rows && is_async) OK(cudaMemcpy2DAsync(dst, dst_pitch * 4, src, src_pitch * 4, width * 4, rows, kind, stream));
            else if (has_rows) OK(cudaMemcpy2D(dst, dst_pitch * 4, src, src_pitch * 4, width * 4, rows, kind));
            else if (is_async) OK(cudaMemcpyAsync(dst, src, span * 4, kind, stream));
            else OK(cudaMemcpy(dst, src, span * 4, kind));
            if (is_pinned) OK(cudaStreamSynchronize(stream));
        };

        const uint32_t key = random();
        switch (random() % 3) {
            case 0:
                scramble<<<64, 256, 0, stream>>>(device + first, span, key, random() % 3000000);
                for (size_t i = first; i < first + span; i++) model[i] = model[i] * 5 + key;
                break;
            case 1:
                for (size_t i = 0; i < rows * width; i++) host[i] = (key + i) * 2654435761u;
                for (size_t y = 0; y < rows; y++) std::memcpy(&model[first + y * pitch], host + y * width, width * 4);
                copy(device + first, pitch, host, width, cudaMemcpyHostToDevice);
                std::memset(host + rows * width / 2, 0xee, rows * width * 2);
                break;
            default:
                copy(host, width, device + first, pitch, cudaMemcpyDeviceToHost);
                for (size_t y = 0; y < rows; y++) OK(std::memcmp(&model[first + y * pitch], host + y * width, width * 4));
                digest = digest * 31 + host[rows * width - 1];
        }
    }
    OK(cudaMemcpyAsync(pageable.data(), device, WORDS * 4, cudaMemcpyDeviceToHost, stream));
    OK(pageable != model);
    return digest;
}

int main(int, char** arguments) {
    for (int life = 0; life < 2; life++) {
        std::vector<std::thread> threads;
        uint64_t digests[THREADS];
        for (int i = 0; i < THREADS; i++) {
            threads.emplace_back([&, i] { digests[i] = run_thread(std::atoi(arguments[1]) * 100 + life * THREADS + i); });
        }
        for (auto& thread : threads) thread.join();
        for (const uint64_t digest : digests) std::printf("%016llx\n", static_cast<unsigned long long>(digest));
        OK(cudaDeviceReset());
    }
}
