#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define HAS_DOUBLE 1
#else
#define HAS_DOUBLE 0
#endif

typedef char i8;
typedef uchar u8;
typedef short i16;
typedef ushort u16;
typedef int i32;
typedef uint u32;
typedef long i64;
typedef ulong u64;

#define KERNEL __kernel
// Unless it is inlined, PoCL may move a kernel's shared array into a function that is given it, and there every
// group has the same one.
#define DEVICE static __inline __attribute__((always_inline))
#define GLOBAL __global
#define SHARED __local
#define SHARED_PTR __local
#define SHARED_ARRAY(T) __local T*
#define CONSTANT __constant
#define OVERLOADED DEVICE __attribute__((overloadable))
#define __GPU_INLINE OVERLOADED

#define local_id(axis) ((u32)get_local_id(axis))
#define local_size(axis) ((u32)get_local_size(axis))
#define group_id(axis) ((u32)get_group_id(axis))
#define group_count(axis) ((u32)get_num_groups(axis))
// From their parts, since some compilers work these out in 32 bits.
#define global_id(axis) ((u64)group_id(axis) * local_size(axis) + local_id(axis))
#define global_size(axis) ((u64)group_count(axis) * local_size(axis))

#define GRID_LOOP(i, n) for (u64 i = global_id(0), i##_end_ = (n); i < i##_end_; i += global_size(0))

#define group_barrier() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)

// The fence must order accesses as the whole device sees them. mem_fence promises that only within a group.
#if GPU_TAKES_PTX
DEVICE void memory_fence(void) { asm volatile("membar.gl;" ::: "memory"); }
#elif __OPENCL_C_VERSION__ == 200 || (__OPENCL_C_VERSION__ > 200 && defined(__opencl_c_atomic_scope_device) && defined(__opencl_c_atomic_order_seq_cst))
#define memory_fence() atomic_work_item_fence(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE, memory_order_seq_cst, memory_scope_device)
#elif __OPENCL_C_VERSION__ > 200 && defined(__opencl_c_atomic_scope_device)
#define memory_fence() atomic_work_item_fence(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE, memory_order_acq_rel, memory_scope_device)
#else
#define memory_fence() mem_fence(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#endif

// Reads shared memory. Rather than keep a value across a barrier, PoCL 7 may load it again, when it has been overwritten.
#if __GPU_REPEATS_LOADS
#define __GPU_LOAD_ONCE(T, at) (*(volatile __local T*)(at))
#else
#define __GPU_LOAD_ONCE(T, at) (*(__local T*)(at))
#endif

#if GPU_TAKES_PTX
typedef int Lanes;
#define DECLARE_LANES(name) const Lanes name = 0
DEVICE u32 gpu_exchange(Lanes lanes, u32 value, u32 lane) {
    asm volatile("shfl.sync.idx.b32 %0, %1, %2, 31, -1;" : "=r"(value) : "r"(value), "r"(lane));
    return value;
}
#else
// Only a kernel can declare shared memory, which is why shuffles take a handle.
typedef __local u32* Lanes;
#define DECLARE_LANES(name) __local u32 name[GPU_MAX_GROUP_SIZE]
DEVICE u32 gpu_exchange(Lanes lanes, u32 value, u32 lane) {
    const u32 item = (local_id(2) * local_size(1) + local_id(1)) * local_size(0) + local_id(0);
    lanes[item] = value;
    barrier(CLK_LOCAL_MEM_FENCE);
    const u32 other = __GPU_LOAD_ONCE(u32, lanes + (item - item % LANE_COUNT + lane));
    barrier(CLK_LOCAL_MEM_FENCE);
    return other;
}
#endif

// The built-in atomics have one name for 32 bits and another for 64, and none for floats.
#define GPU_ATOMIC(space, T, family, op) \
    OVERLOADED T gpu_atomic##op(volatile space T* at, T value) { return family##op(at, value); }
#define GPU_ATOMICS(space, T, family)                                                                   \
    GPU_ATOMIC(space, T, family, _add) GPU_ATOMIC(space, T, family, _sub) GPU_ATOMIC(space, T, family, _and) \
    GPU_ATOMIC(space, T, family, _or) GPU_ATOMIC(space, T, family, _xor) GPU_ATOMIC(space, T, family, _min)  \
    GPU_ATOMIC(space, T, family, _max) GPU_ATOMIC(space, T, family, _xchg)                              \
    OVERLOADED T gpu_atomic_cmpxchg(volatile space T* at, T expected, T value) { return family##_cmpxchg(at, expected, value); }
#define GPU_ATOMIC_REAL(space, T, Bits)                                                                 \
    OVERLOADED T gpu_atomic_add(volatile space T* at, T value) {                                        \
        Bits seen = 0, expected;                                                                        \
        do {                                                                                            \
            expected = seen;                                                                            \
            seen = gpu_atomic_cmpxchg((volatile space Bits*)at, expected, as_##Bits(as_##T(expected) + value)); \
        } while (seen != expected);                                                                     \
        return as_##T(seen);                                                                            \
    }
GPU_ATOMICS(__global, u32, atomic) GPU_ATOMICS(__local, u32, atomic)
GPU_ATOMICS(__global, i32, atomic) GPU_ATOMICS(__local, i32, atomic)
GPU_ATOMIC_REAL(__global, float, uint) GPU_ATOMIC_REAL(__local, float, uint)
#if defined(cl_khr_int64_base_atomics) && defined(cl_khr_int64_extended_atomics)
#define __GPU_HAS_64_BIT_ATOMICS 1
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#pragma OPENCL EXTENSION cl_khr_int64_extended_atomics : enable
GPU_ATOMICS(__global, u64, atom) GPU_ATOMICS(__local, u64, atom)
GPU_ATOMICS(__global, i64, atom) GPU_ATOMICS(__local, i64, atom)
#if HAS_DOUBLE
GPU_ATOMIC_REAL(__global, double, ulong) GPU_ATOMIC_REAL(__local, double, ulong)
#endif
#endif
#undef atomic_add
#define atomic_add gpu_atomic_add
#undef atomic_sub
#define atomic_sub gpu_atomic_sub
#undef atomic_and
#define atomic_and gpu_atomic_and
#undef atomic_or
#define atomic_or gpu_atomic_or
#undef atomic_xor
#define atomic_xor gpu_atomic_xor
#undef atomic_min
#define atomic_min gpu_atomic_min
#undef atomic_max
#define atomic_max gpu_atomic_max
#undef atomic_xchg
#define atomic_xchg gpu_atomic_xchg
#undef atomic_cmpxchg
#define atomic_cmpxchg gpu_atomic_cmpxchg
