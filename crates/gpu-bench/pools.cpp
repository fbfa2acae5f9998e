// A shared library that runs the allocate-and-free loop of allocation.rs on another library's pool.
// It uses RMM's pool if built with -DRMM, and PyTorch's otherwise. For PyTorch it also replays the traces of traces.rs.
#include <chrono>
#include <cstddef>
#include <vector>

#ifdef RMM
#include <rmm/cuda_stream.hpp>
#include <rmm/mr/cuda_memory_resource.hpp>
#include <rmm/mr/pool_memory_resource.hpp>

struct Pool {
    rmm::cuda_stream stream;
    rmm::mr::pool_memory_resource pool{rmm::mr::cuda_memory_resource{}, size_t{1} << 30};
    void* allocate(size_t bytes) { return pool.allocate(stream.value(), bytes, 256); }
    void deallocate(void* pointer, size_t bytes) { pool.deallocate(stream.value(), pointer, bytes, 256); }
};
#else
#include <c10/core/AllocatorConfig.h>
#include <c10/cuda/CUDACachingAllocator.h>

struct Pool {
    Pool() { c10::cuda::CUDACachingAllocator::init(1); }
    void* allocate(size_t bytes) { return c10::cuda::CUDACachingAllocator::raw_alloc(bytes); }
    void deallocate(void* pointer, size_t) { c10::cuda::CUDACachingAllocator::raw_delete(pointer); }
};

// Allocates `bytes` for a buffer, or frees the buffer if `bytes` is zero.
struct Step { size_t buffer, bytes; };

// Times the steps from an empty pool, and returns the peak of reserved bytes. It leaves the pool empty, in its default mode.
extern "C" size_t replay(const Step* steps, size_t len, size_t count, bool expandable, double* seconds) {
    namespace torch = c10::cuda::CUDACachingAllocator;
    Pool pool;
    std::vector<void*> buffers(count);
    torch::emptyCache();
    torch::resetPeakStats(0);
    c10::CachingAllocator::setAllocatorSettings(expandable ? "expandable_segments:True" : "expandable_segments:False");

    const auto start = std::chrono::steady_clock::now();
    for (const Step* step = steps; step < steps + len; step++) {
        void*& buffer = buffers[step->buffer];
        if (buffer) pool.deallocate(buffer, 0);
        buffer = step->bytes ? pool.allocate(step->bytes) : nullptr;
    }
    *seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();

    for (void* buffer : buffers) {
        if (buffer) pool.deallocate(buffer, 0);
    }
    torch::emptyCache();
    c10::CachingAllocator::setAllocatorSettings("expandable_segments:False");
    return torch::getDeviceStats(0).reserved_bytes[0].peak;
}
#endif

// Returns false if any two of the allocations that are live at the end overlap.
extern "C" bool churn(const size_t* sizes, size_t len) {
    enum { ALIVE = 8 };
    static Pool& pool = *new Pool;
    struct Allocation { char* start; size_t bytes; } alive[ALIVE] = {};
    for (size_t step = 0; step < len; step++) {
        const Allocation old = alive[step % ALIVE];
        alive[step % ALIVE] = {(char*)pool.allocate(sizes[step]), sizes[step]};
        if (old.start) pool.deallocate(old.start, old.bytes);
    }
    bool disjoint = true;
    for (const Allocation& a : alive) {
        for (const Allocation& b : alive) {
            disjoint &= &a == &b || a.start + a.bytes <= b.start || b.start + b.bytes <= a.start;
        }
    }
    for (const Allocation& last : alive) pool.deallocate(last.start, last.bytes);
    return disjoint;
}
