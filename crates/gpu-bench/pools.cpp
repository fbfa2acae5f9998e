// RMM's pool, with -DRMM, or else PyTorch's, as a shared library that does the same churn as allocation.rs.
#include <cstddef>

#ifdef RMM
#include <rmm/cuda_stream.hpp>
#include <rmm/mr/cuda_memory_resource.hpp>
#include <rmm/mr/pool_memory_resource.hpp>

struct Pool {
    rmm::cuda_stream stream;
    rmm::mr::pool_memory_resource pool{rmm::mr::cuda_memory_resource{}, size_t{1} << 30};
    void* take(size_t bytes) { return pool.allocate(stream.value(), bytes, 256); }
    void give(void* pointer, size_t bytes) { pool.deallocate(stream.value(), pointer, bytes, 256); }
};
#else
#include <c10/cuda/CUDACachingAllocator.h>

struct Pool {
    Pool() { c10::cuda::CUDACachingAllocator::init(1); }
    void* take(size_t bytes) { return c10::cuda::CUDACachingAllocator::raw_alloc(bytes); }
    void give(void* pointer, size_t) { c10::cuda::CUDACachingAllocator::raw_delete(pointer); }
};
#endif

extern "C" bool churn(const size_t* sizes, size_t len) {
    enum { ALIVE = 8 };
    static Pool& pool = *new Pool;
    struct Block { char* start; size_t bytes; } alive[ALIVE] = {};
    for (size_t step = 0; step < len; step++) {
        const Block old = alive[step % ALIVE];
        alive[step % ALIVE] = {(char*)pool.take(sizes[step]), sizes[step]};
        if (old.start) pool.give(old.start, old.bytes);
    }
    bool apart = true;
    for (const Block& a : alive) {
        for (const Block& b : alive) apart &= &a == &b || a.start + a.bytes <= b.start || b.start + b.bytes <= a.start;
    }
    for (const Block& block : alive) pool.give(block.start, block.bytes);
    return apart;
}
