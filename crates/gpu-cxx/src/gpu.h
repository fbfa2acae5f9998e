// Kernels are not extern "C": the mangled name is how their signature is learnt.
#define KERNEL __global__
#define DEVICE __device__ inline
#define GLOBAL
#define SHARED __shared__
#define CONSTANT __constant__ const
#define VARIABLE __device__
#define UNIFORM __constant__
#define OVERLOADED DEVICE

#define GPU_AXIS(vector, axis) ((axis) == 0 ? (u32)vector.x : (axis) == 1 ? (u32)vector.y : (u32)vector.z)
DEVICE u32 local_id(u32 axis) { return GPU_AXIS(threadIdx, axis); }
DEVICE u32 local_size(u32 axis) { return GPU_AXIS(blockDim, axis); }
DEVICE u32 group_id(u32 axis) { return GPU_AXIS(blockIdx, axis); }
DEVICE u32 group_count(u32 axis) { return GPU_AXIS(gridDim, axis); }
#undef GPU_AXIS
DEVICE u64 global_id(u32 axis) { return (u64)group_id(axis) * local_size(axis) + local_id(axis); }
DEVICE u64 global_size(u32 axis) { return (u64)group_count(axis) * local_size(axis); }

#define GRID_LOOP(i, n) for (u64 i = ::global_id(0), i##_end_ = (n); i < i##_end_; i += ::global_size(0))

DEVICE void group_barrier() { __syncthreads(); }
DEVICE u32 atomic_add(u32* target, u32 value) { return atomicAdd(target, value); }
DEVICE i32 atomic_add(i32* target, i32 value) { return atomicAdd(target, value); }
