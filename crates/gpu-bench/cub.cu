// CUB's algorithms on `uint32_t`, as a shared library for gpu-bench to compare with.
#include <cstdint>

#include <cub/cub.cuh>

// The same as the two types in src/algorithms/gpu.rs.
enum class Work : int { Sum, Scan, SelectFlagged, SelectIf, SortKeys, SortPairs };
struct Addresses {
    uint32_t *x, *values, *out, *spare_values;
    uint8_t* flags;
    int64_t* count;
};

struct IsOdd {
    __device__ bool operator()(uint32_t x) const { return x & 1; }
};

static cudaError_t enqueue(Work work, const Addresses& at, int len, void* scratch, size_t& bytes, cudaStream_t stream) {
    // With double buffers, the sorts need the least memory. Four passes leave the result where the input was.
    cub::DoubleBuffer<uint32_t> keys(at.x, at.out), values(at.values, at.spare_values);
    switch (work) {
        case Work::Sum: return cub::DeviceReduce::Sum(scratch, bytes, at.x, at.out, len, stream);
        case Work::Scan: return cub::DeviceScan::InclusiveSum(scratch, bytes, at.x, at.out, len, stream);
        case Work::SelectFlagged: return cub::DeviceSelect::Flagged(scratch, bytes, at.x, at.flags, at.out, at.count, len, stream);
        case Work::SelectIf: return cub::DeviceSelect::If(scratch, bytes, at.x, at.out, at.count, len, IsOdd{}, stream);
        case Work::SortKeys: return cub::DeviceRadixSort::SortKeys(scratch, bytes, keys, len, 0, 32, stream);
        case Work::SortPairs: return cub::DeviceRadixSort::SortPairs(scratch, bytes, keys, values, len, 0, 32, stream);
    }
    return cudaErrorInvalidValue;
}

// Runs the work and waits for it. The scratch memory is the caller's, so it is never allocated or measured here.
extern "C" int run_and_wait(Work work, const Addresses* at, int len, void* scratch, size_t bytes, cudaStream_t stream) {
    const cudaError_t status = enqueue(work, *at, len, scratch, bytes, stream);
    return status ? status : cudaStreamSynchronize(stream);
}
