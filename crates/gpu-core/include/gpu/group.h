// Reductions, scans, broadcasts and votes over a warp or a group, and ordered accesses for talking between groups.
//
// Every item of the warp, or of the group, must reach a call. The items are in the order of their flat index, in which
// axis 0 varies fastest. No call is a memory barrier.
//
// Each kind of device has a section that defines WARP_SIZE, Group, DECLARE_GROUP and these macros:
//   GPU_COMBINING(T, op)  gpu_warp_scan_op, gpu_group_scan_op, warp_op and group_op. A scan returns the combination of
//                         the earlier items' values, or `none` for the first item.
//   GPU_BROADCASTS(T)     warp_broadcast and group_broadcast.
#ifndef GPU_GROUP_H
#define GPU_GROUP_H

#define gpu_group_items() (local_size(0) * local_size(1) * local_size(2))
#define warp_lane() (gpu_flat_id() % WARP_SIZE)
#define warp_id() (gpu_flat_id() / WARP_SIZE)
#define warp_count() ((gpu_group_items() + WARP_SIZE - 1) / WARP_SIZE)

#define gpu_combine_sum(a, b) ((a) + (b))
#define gpu_combine_min(a, b) ((b) < (a) || (a) != (a) ? (b) : (a))
#define gpu_combine_max(a, b) ((a) < (b) || (a) != (a) ? (b) : (a))

#ifdef __GPU_HOST
// The items of a group take turns on one thread, in order, so each adds its value to a running result. A scan then
// needs no switch between items, and the other operations need one.
#define WARP_SIZE 32u
struct Group {};
#define DECLARE_GROUP(name) const Group name = {}

#define GPU_COMBINING(T, op)                                                  \
    __GPU_INLINE T gpu_warp_scan##op(T value, T none) {                       \
        T& result = *(T*)gpu_host::row_for_later_lanes();                     \
        const T before = warp_lane() == 0 ? none : result;                    \
        result = warp_lane() == 0 ? value : gpu_combine##op(before, value);   \
        return before;                                                        \
    }                                                                         \
    __GPU_INLINE T warp##op(T value) {                                        \
        T& result = gpu_host::warp_result<T>();                               \
        result = warp_lane() == 0 ? value : gpu_combine##op(result, value);   \
        gpu_host::wait_for_warp();                                            \
        return result;                                                        \
    }                                                                         \
    __GPU_INLINE T gpu_group_scan##op(Group, T value, T none) {               \
        T& result = gpu_host::group_result<T>();                              \
        const T before = gpu_flat_id() == 0 ? none : result;                  \
        result = gpu_flat_id() == 0 ? value : gpu_combine##op(before, value); \
        return before;                                                        \
    }                                                                         \
    __GPU_INLINE T group##op(Group, T value) {                                \
        T& result = gpu_host::group_result<T>();                              \
        result = gpu_flat_id() == 0 ? value : gpu_combine##op(result, value); \
        group_barrier();                                                      \
        return result;                                                        \
    }
#define GPU_BROADCASTS(T)                                                                           \
    __GPU_INLINE T warp_broadcast(T value, u32 lane) { return shuffle_from(Lanes(), value, lane); } \
    __GPU_INLINE T group_broadcast(Group, T value, u32 item) {                                      \
        T& result = gpu_host::group_result<T>();                                                    \
        if (gpu_flat_id() == item) result = value;                                                  \
        group_barrier();                                                                            \
        return result;                                                                              \
    }

#else
#ifdef __OPENCL_VERSION__
#define gpu_local_barrier() barrier(CLK_LOCAL_MEM_FENCE)
#else
#define gpu_local_barrier() group_barrier()
#define __GPU_LOAD_ONCE(T, at) (*(T*)(at))
#endif
typedef SHARED_PTR u64* Group;

#if GPU_TAKES_PTX || !defined(__OPENCL_VERSION__)
// Warps shuffle in hardware. Each leaves its result in shared memory, where every item combines those that it needs.
#define WARP_SIZE LANE_COUNT
#define DECLARE_GROUP(name) SHARED u64 name[1024 / LANE_COUNT]
#define gpu_warp_items() (gpu_group_items() - warp_id() * WARP_SIZE)

#define GPU_COMBINING(T, op)                                                                                      \
    __GPU_INLINE T gpu_warp_running##op(T value) {                                                                \
        DECLARE_LANES(lanes);                                                                                     \
        for (u32 distance = 1; distance < WARP_SIZE; distance *= 2) {                                             \
            const T below = shuffle_up(lanes, value, distance);                                                   \
            if (warp_lane() >= distance) value = gpu_combine##op(below, value);                                   \
        }                                                                                                         \
        return value;                                                                                             \
    }                                                                                                             \
    __GPU_INLINE T gpu_warp_scan##op(T value, T none) {                                                           \
        DECLARE_LANES(lanes);                                                                                     \
        const T before = shuffle_up(lanes, gpu_warp_running##op(value), 1);                                       \
        return warp_lane() == 0 ? none : before;                                                                  \
    }                                                                                                             \
    __GPU_INLINE T warp##op(T value) {                                                                            \
        const u32 items = gpu_warp_items() < WARP_SIZE ? gpu_warp_items() : WARP_SIZE;                            \
        return warp_broadcast(gpu_warp_running##op(value), items - 1);                                            \
    }                                                                                                             \
    __GPU_INLINE T gpu_over_warps##op(Group group, T running, u32 warps) {                                        \
        SHARED_PTR T* of_warp = (SHARED_PTR T*)group;                                                             \
        if (warp_lane() == WARP_SIZE - 1 || gpu_flat_id() == gpu_group_items() - 1) of_warp[warp_id()] = running; \
        gpu_local_barrier();                                                                                      \
        T result = of_warp[0];                                                                                    \
        for (u32 warp = 1; warp < warps; warp++) result = gpu_combine##op(result, of_warp[warp]);                 \
        gpu_local_barrier();                                                                                      \
        return result;                                                                                            \
    }                                                                                                             \
    __GPU_INLINE T gpu_group_scan##op(Group group, T value, T none) {                                             \
        DECLARE_LANES(lanes);                                                                                     \
        const T running = gpu_warp_running##op(value), in_warp = shuffle_up(lanes, running, 1);                   \
        const T earlier_warps = gpu_over_warps##op(group, running, warp_id());                                    \
        if (warp_id() == 0) return warp_lane() == 0 ? none : in_warp;                                             \
        return warp_lane() == 0 ? earlier_warps : gpu_combine##op(earlier_warps, in_warp);                        \
    }                                                                                                             \
    __GPU_INLINE T group##op(Group group, T value) {                                                              \
        return gpu_over_warps##op(group, gpu_warp_running##op(value), warp_count());                              \
    }
#define GPU_WARP_BROADCAST(T)                          \
    __GPU_INLINE T warp_broadcast(T value, u32 lane) { \
        DECLARE_LANES(lanes);                          \
        return shuffle_from(lanes, value, lane);       \
    }

#else
// OpenCL C 1.2 cannot synchronise fewer items than a group, so a warp is one item. The group's values go to shared
// memory, in segments. One item scans each segment, and then every item combines the segments that it needs.
#define WARP_SIZE 1u
#define DECLARE_GROUP(name) SHARED u64 name[GPU_MAX_GROUP_SIZE]
#ifndef GPU_SEGMENTS
#define GPU_SEGMENTS (__GPU_IS_CPU ? 1u : 32u)
#endif

#define GPU_COMBINING(T, op)                                                                                                              \
    __GPU_INLINE T gpu_warp_scan##op(T value, T none) { return none; }                                                                    \
    __GPU_INLINE T warp##op(T value) { return value; }                                                                                    \
    __GPU_INLINE T gpu_up_to##op(Group group, T value, u32 last) {                                                                        \
        SHARED_PTR T* all = (SHARED_PTR T*)group;                                                                                         \
        const u32 items = gpu_group_items(), span = (items + GPU_SEGMENTS - 1) / GPU_SEGMENTS;                                            \
        all[gpu_flat_id()] = value;                                                                                                       \
        gpu_local_barrier();                                                                                                              \
        if (gpu_flat_id() < GPU_SEGMENTS && gpu_flat_id() * span < items) {                                                               \
            const u32 start = gpu_flat_id() * span, end = start + span < items ? start + span : items;                                    \
            T running = all[start];                                                                                                       \
            for (u32 at = start + 1; at < end; at++) all[at] = running = gpu_combine##op(running, all[at]);                               \
        }                                                                                                                                 \
        gpu_local_barrier();                                                                                                              \
        T result = __GPU_LOAD_ONCE(T, all + last);                                                                                        \
        if (GPU_SEGMENTS > 1)                                                                                                             \
            for (u32 end = last / span * span; end > 0; end -= span) result = gpu_combine##op(__GPU_LOAD_ONCE(T, all + end - 1), result); \
        gpu_local_barrier();                                                                                                              \
        return result;                                                                                                                    \
    }                                                                                                                                     \
    __GPU_INLINE T gpu_group_scan##op(Group group, T value, T none) {                                                                     \
        const T before = gpu_up_to##op(group, value, gpu_flat_id() - (gpu_flat_id() > 0));                                                \
        return gpu_flat_id() == 0 ? none : before;                                                                                        \
    }                                                                                                                                     \
    __GPU_INLINE T group##op(Group group, T value) { return gpu_up_to##op(group, value, gpu_group_items() - 1); }
#define GPU_WARP_BROADCAST(T) __GPU_INLINE T warp_broadcast(T value, u32 lane) { return value; }
#endif

#define GPU_BROADCASTS(T)                                            \
    GPU_WARP_BROADCAST(T)                                            \
    __GPU_INLINE T group_broadcast(Group group, T value, u32 item) { \
        if (gpu_flat_id() == item) *(SHARED_PTR T*)group = value;    \
        gpu_local_barrier();                                         \
        const T result = __GPU_LOAD_ONCE(T, group);                  \
        gpu_local_barrier();                                         \
        return result;                                               \
    }
#endif

// An inclusive scan does not combine the first value with `none`, which would replace a NaN or a negative zero.
#define GPU_OPERATION(T, op, none)                                                                                   \
    GPU_COMBINING(T, op)                                                                                             \
    __GPU_INLINE T warp_exclusive##op(T value) { return gpu_warp_scan##op(value, (T)(none)); }                       \
    __GPU_INLINE T group_exclusive##op(Group group, T value) { return gpu_group_scan##op(group, value, (T)(none)); } \
    __GPU_INLINE T warp_inclusive##op(T value) {                                                                     \
        const T before = warp_exclusive##op(value);                                                                  \
        return warp_lane() == 0 ? value : gpu_combine##op(before, value);                                            \
    }                                                                                                                \
    __GPU_INLINE T group_inclusive##op(Group group, T value) {                                                       \
        const T before = group_exclusive##op(group, value);                                                          \
        return gpu_flat_id() == 0 ? value : gpu_combine##op(before, value);                                          \
    }
// An operation's name starts with an underscore because `min` may be a macro.
#define GPU_OPERATIONS(T, lowest, highest) \
    GPU_BROADCASTS(T) GPU_OPERATION(T, _sum, 0) GPU_OPERATION(T, _min, highest) GPU_OPERATION(T, _max, lowest)

// An acquire load that sees a release store also sees every write that came before that store, in any group.
#if defined(__GPU_HOST) || defined(__HIP_DEVICE_COMPILE__)
#define GPU_ORDERED(T)                                                                         \
    __GPU_INLINE T load_acquire(const T* at) { return __atomic_load_n(at, __ATOMIC_ACQUIRE); } \
    __GPU_INLINE void store_release(T* at, T value) { __atomic_store_n(at, value, __ATOMIC_RELEASE); }
#elif GPU_TAKES_PTX && __CUDA_ARCH__ >= 700
__GPU_INLINE u64 gpu_load_acquire(const void* at, size_t bytes) {
    u64 value;
    if (bytes == 4) asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=l"(value) : "l"(at) : "memory");
    else asm volatile("ld.acquire.gpu.u64 %0, [%1];" : "=l"(value) : "l"(at) : "memory");
    return value;
}
__GPU_INLINE void gpu_store_release(void* at, u64 value, size_t bytes) {
    if (bytes == 4) asm volatile("st.release.gpu.u32 [%0], %1;" ::"l"(at), "r"((u32)value) : "memory");
    else asm volatile("st.release.gpu.u64 [%0], %1;" ::"l"(at), "l"(value) : "memory");
}
#define GPU_ORDERED(T)                                                                      \
    __GPU_INLINE T load_acquire(const T* at) { return (T)gpu_load_acquire(at, sizeof(T)); } \
    __GPU_INLINE void store_release(T* at, T value) { gpu_store_release(at, (u64)value, sizeof(T)); }
#else
// On NVIDIA's GPUs, a volatile access bypasses the caches that are not coherent. Elsewhere only an atomic is sure to.
#if GPU_TAKES_PTX
#define gpu_coherent_load(T, at) (*(GLOBAL const volatile T*)(at))
#define gpu_coherent_store(T, at, value) (*(GLOBAL volatile T*)(at) = (value))
#else
#define gpu_coherent_load(T, at) atomic_or((GLOBAL T*)(at), (T)0)
#define gpu_coherent_store(T, at, value) atomic_xchg(at, value)
#endif
#define GPU_ORDERED(T)                                       \
    __GPU_INLINE T load_acquire(GLOBAL const T* at) {        \
        const T value = gpu_coherent_load(T, at);            \
        memory_fence();                                      \
        return value;                                        \
    }                                                        \
    __GPU_INLINE void store_release(GLOBAL T* at, T value) { \
        memory_fence();                                      \
        gpu_coherent_store(T, at, value);                    \
    }
#endif

GPU_OPERATIONS(i32, -0x7fffffff - 1, 0x7fffffff) GPU_ORDERED(i32)
GPU_OPERATIONS(u32, 0, ~0u) GPU_ORDERED(u32)
GPU_OPERATIONS(i64, (u64)1 << 63, ~(u64)0 >> 1)
GPU_OPERATIONS(u64, 0, ~(u64)0)
#if __GPU_HAS_64_BIT_ATOMICS
GPU_ORDERED(i64) GPU_ORDERED(u64)
#endif
#ifdef __cplusplus
GPU_OPERATIONS(long, ~(~0ul >> 1), ~0ul >> 1) GPU_ORDERED(long)
GPU_OPERATIONS(unsigned long, 0, ~0ul) GPU_ORDERED(unsigned long)
#endif
GPU_OPERATIONS(float, -INFINITY, INFINITY)
#if HAS_DOUBLE
GPU_OPERATIONS(double, -INFINITY, INFINITY)
#endif

// Bit i of the result is lane i's vote.
__GPU_INLINE u64 warp_ballot(bool vote) {
#if GPU_TAKES_PTX
    u32 votes;
    asm volatile("{ .reg .pred vote; setp.ne.u32 vote, %1, 0; vote.sync.ballot.b32 %0, vote, -1; }" : "=r"(votes) : "r"((u32)vote));
    return votes;
#elif defined(__HIP_DEVICE_COMPILE__)
    return __ballot(vote);
#else
    return warp_sum((u64)vote << warp_lane());
#endif
}
__GPU_INLINE bool warp_any(bool vote) { return warp_ballot(vote) != 0; }
__GPU_INLINE bool warp_all(bool vote) { return warp_ballot(!vote) == 0; }

// Bit i of the result is the vote of item 64 * word + i. Every item passes the same `word`.
__GPU_INLINE u64 group_ballot(Group group, bool vote, u32 word) {
    return group_sum(group, (u64)(vote && gpu_flat_id() / 64 == word) << gpu_flat_id() % 64);
}
__GPU_INLINE bool group_any(Group group, bool vote) { return group_sum(group, (u32)vote) != 0; }
__GPU_INLINE bool group_all(Group group, bool vote) { return !group_any(group, !vote); }

#endif
