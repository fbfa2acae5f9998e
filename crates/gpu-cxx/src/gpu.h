// Kernels are not extern "C": the mangled name is the quick way to learn their signature.
#define KERNEL __global__
#define SHARED __shared__
#define CONSTANT __constant__ const
#define VARIABLE __device__
#define UNIFORM __constant__

#define GPU_AXIS(vector, axis) ((axis) == 0 ? (u32)vector.x : (axis) == 1 ? (u32)vector.y : (u32)vector.z)
DEVICE u32 local_id(u32 axis) { return GPU_AXIS(threadIdx, axis); }
DEVICE u32 local_size(u32 axis) { return GPU_AXIS(blockDim, axis); }
DEVICE u32 group_id(u32 axis) { return GPU_AXIS(blockIdx, axis); }
DEVICE u32 group_count(u32 axis) { return GPU_AXIS(gridDim, axis); }
#undef GPU_AXIS
DEVICE u64 global_id(u32 axis) { return (u64)group_id(axis) * local_size(axis) + local_id(axis); }
DEVICE u64 global_size(u32 axis) { return (u64)group_count(axis) * local_size(axis); }

#define GRID_LOOP(i, n) for (u64 i = ::global_id(0), i##_end_ = (n); i < i##_end_; i += ::global_size(0))

extern __shared__ __attribute__((aligned(16))) u8 gpu_shared_memory[];
DEVICE u8* gpu_shared_start() { return gpu_shared_memory; }

DEVICE void group_barrier() { __syncthreads(); }
DEVICE void memory_fence() { __threadfence(); }
#ifdef __CUDACC_RTC__
#define GPU_TAKES_PTX 1
DEVICE u32 gpu_exchange(Lanes, u32 value, u32 lane) { return __shfl_sync(~0u, value, lane); }
#else
DEVICE u32 gpu_exchange(Lanes, u32 value, u32 lane) { return __shfl(value, lane); }
// Before ROCm 5.7, hiprtc has these only for other types. A template gives way to a release that has them.
#define GPU_SIGNED_LIMIT(name, beats)                                    \
    template <class = void> DEVICE i64 name(i64* at, i64 value) {        \
        u64 seen = 0, expected;                                          \
        do {                                                             \
            expected = seen;                                             \
            const u64 winner = value beats (i64)seen ? (u64)value : seen; \
            seen = atomicCAS((u64*)at, expected, winner);                \
        } while (seen != expected);                                      \
        return (i64)seen;                                                \
    }
GPU_SIGNED_LIMIT(atomicMin, <)
GPU_SIGNED_LIMIT(atomicMax, >)
#undef GPU_SIGNED_LIMIT
#endif

#define GPU_ATOMICS(T, Bits)                                                                             \
    DEVICE T atomic_add(T* at, T value) { return atomicAdd((Bits*)at, (Bits)value); }                    \
    DEVICE T atomic_sub(T* at, T value) { return atomicAdd((Bits*)at, (Bits)0 - (Bits)value); }          \
    DEVICE T atomic_and(T* at, T value) { return atomicAnd((Bits*)at, (Bits)value); }                    \
    DEVICE T atomic_or(T* at, T value) { return atomicOr((Bits*)at, (Bits)value); }                      \
    DEVICE T atomic_xor(T* at, T value) { return atomicXor((Bits*)at, (Bits)value); }                    \
    DEVICE T atomic_min(T* at, T value) { return atomicMin(at, value); }                                 \
    DEVICE T atomic_max(T* at, T value) { return atomicMax(at, value); }                                 \
    DEVICE T atomic_xchg(T* at, T value) { return atomicExch((Bits*)at, (Bits)value); }                  \
    DEVICE T atomic_cmpxchg(T* at, T expected, T value) { return atomicCAS((Bits*)at, (Bits)expected, (Bits)value); }
GPU_ATOMICS(u32, u32)
GPU_ATOMICS(i32, u32)
GPU_ATOMICS(u64, u64)
GPU_ATOMICS(i64, u64)
#undef GPU_ATOMICS
DEVICE float atomic_add(float* at, float value) { return atomicAdd(at, value); }
#if !defined(__CUDACC_RTC__) || __CUDA_ARCH__ >= 600
DEVICE double atomic_add(double* at, double value) { return atomicAdd(at, value); }
#endif

DEVICE u32 popcount(u32 value) { return __popc(value); }
DEVICE u64 popcount(u64 value) { return __popcll(value); }
DEVICE u32 clz(u32 value) { return __clz((i32)value); }
DEVICE u64 clz(u64 value) { return __clzll((i64)value); }
DEVICE u32 mul_hi(u32 a, u32 b) { return __umulhi(a, b); }
DEVICE u64 mul_hi(u64 a, u64 b) { return __umul64hi(a, b); }

// Names the C library's function for floats or for doubles.
#define __GPU_LIBM(name) name
