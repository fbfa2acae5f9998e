// Only kernels and variables are exported: that is how they are found.
#define KERNEL __attribute__((visibility("default")))
// A worker thread runs one group at a time.
#define SHARED static thread_local
#define CONSTANT const
#define VARIABLE __attribute__((visibility("default")))
#define UNIFORM VARIABLE
#define LANE_COUNT 32u
typedef __SIZE_TYPE__ size_t;

namespace gpu_host {

// The same as `Items` in execute.rs: a run of consecutive items of one group.
struct Items {
    const u8* const* arguments;
    void (*suspend)(Items* items, bool shuffling);
    const void* fiber;
    u8* shared;
    u32 groups[3], group_size[3], group[3];
    u32 first, end;
    bool one_each, strayed;
};

// Its address is never taken, so the compiler can keep it in registers, and vectorise a loop over items.
struct Position {
    Items* items;
    u8* shared;
    u32 groups[3], group_size[3], group[3], item[3];
    // Whether GRID_LOOP is known to give each item of the group one turn, and whether one has not.
    bool one_each, uneven;
};
static thread_local Position here;

template <class T> struct Read {
    static T from(const u8* bytes) {
        alignas(T) u8 aligned[sizeof(T)];
        __builtin_memcpy(aligned, bytes, sizeof(T));
        return *(T*)aligned;
    }
};
template <class T> struct Read<T&> {
    static T& from(const u8* bytes) { return *Read<T*>::from(bytes); }
};

template <auto kernel, bool one_each, class... Values>
__attribute__((always_inline)) inline void run(Items* items, Values... values) {
    here.items = items;
    here.shared = items->shared;
    here.uneven = items->group_size[1] * items->group_size[2] > 1;
    for (int axis = 0; axis < 3; axis++) {
        here.groups[axis] = items->groups[axis];
        here.group_size[axis] = items->group_size[axis];
        here.group[axis] = items->group[axis];
    }
    const u32 width = items->group_size[0], height = items->group_size[1], end = items->end;
    for (u32 next = items->first; next < end;) {
        const u32 row = next < width ? 0 : next / width, start = next - row * width;
        const u32 stop = end - next < width - start ? start + (end - next) : width;
        here.item[1] = row < height ? row : row % height;
        here.item[2] = row < height ? 0 : row / height;
        for (u32 x = start; x < stop; x++) {
            here.item[0] = x;
            here.one_each = one_each;
            kernel(values...);
        }
        next += stop - start;
    }
    items->one_each = !here.uneven;
}

template <auto kernel, class... Values> __attribute__((flatten)) void run_one_each(Items* items, Values... values) {
    run<kernel, true, Values...>(items, values...);
}

template <auto kernel, class Signature, class... Done> struct Entry;
template <auto kernel, class... Done> struct Entry<kernel, void (*)(), Done...> {
    static void call(Items* items, Done... done) {
        items->one_each ? run_one_each<kernel, Done...>(items, done...) : run<kernel, false, Done...>(items, done...);
    }
};
template <auto kernel, class Next, class... Rest, class... Done>
struct Entry<kernel, void (*)(Next, Rest...), Done...> {
    static void call(Items* items, Done... done) {
        Entry<kernel, void (*)(Rest...), Done..., Next>::call(
            items, done..., Read<Next>::from(items->arguments[sizeof...(Done)]));
    }
};

// The same as `Export` in module.rs.
struct Export {
    void (*call)(Items*);
    const char* name;
};
template <class... T> auto without_noexcept(void (*)(T...)) -> void (*)(T...);
template <auto kernel> constexpr auto entry = Entry<kernel, decltype(without_noexcept(kernel))>::call;

inline void suspend(bool shuffling) {
    const Position saved = here;
    saved.items->suspend(saved.items, shuffling);
    here = saved;
}

}  // namespace gpu_host

DEVICE u32 local_id(u32 axis) { return gpu_host::here.item[axis]; }
DEVICE u32 local_size(u32 axis) { return gpu_host::here.group_size[axis]; }
DEVICE u32 group_id(u32 axis) { return gpu_host::here.group[axis]; }
DEVICE u32 group_count(u32 axis) { return gpu_host::here.groups[axis]; }
DEVICE u64 global_id(u32 axis) { return (u64)group_id(axis) * local_size(axis) + local_id(axis); }
DEVICE u64 global_size(u32 axis) { return (u64)group_count(axis) * local_size(axis); }
DEVICE u8* gpu_shared_start() { return gpu_host::here.shared; }

// Each item takes one contiguous share: striding, as on a GPU, would defeat the caches.
namespace gpu_host {
inline u64 share_start(u64 item, u64 count) {
    const u64 items = global_size(0);
    here.uneven |= count > items || count < (group_id(0) + 1ull) * local_size(0);
    const u64 start = count <= items ? item : item * ((count - 1) / items + 1);
    return start < count ? start : count;
}
inline u64 loop_start(u64 count) { return here.one_each ? global_id(0) : share_start(global_id(0), count); }
inline u64 loop_end(u64 count) { return here.one_each ? 0 : share_start(global_id(0) + 1, count); }
}
#define GRID_LOOP(i, n)                                                                                      \
    for (u64 i##_count_ = (n), i = gpu_host::loop_start(i##_count_), i##_end_ = gpu_host::loop_end(i##_count_), \
             i##_once_ = gpu_host::here.one_each;                                                            \
         i##_once_ || i < i##_end_; i##_once_ = 0, i++)

DEVICE void group_barrier() { gpu_host::suspend(false); }
DEVICE void memory_fence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
DEVICE u32 gpu_exchange(Lanes, u32 value, u32 lane) {
    static thread_local u32 offered[1024];
    const u32 item = (local_id(2) * local_size(1) + local_id(1)) * local_size(0) + local_id(0);
    offered[item] = value;
    gpu_host::suspend(true);
    const u32 other = offered[item - item % LANE_COUNT + lane];
    gpu_host::suspend(true);
    return other;
}

#define GPU_UPDATE(T, name, result)                                                                  \
    DEVICE T name(T* at, T value) {                                                                  \
        T old, next;                                                                                 \
        __atomic_load(at, &old, __ATOMIC_RELAXED);                                                   \
        do next = result;                                                                            \
        while (!__atomic_compare_exchange(at, &old, &next, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED)); \
        return old;                                                                                  \
    }
#define GPU_FETCH(T, op) DEVICE T atomic##op(T* at, T value) { return __atomic_fetch##op(at, value, __ATOMIC_RELAXED); }
#define GPU_ATOMICS(T)                                                                               \
    GPU_FETCH(T, _add) GPU_FETCH(T, _sub) GPU_FETCH(T, _and) GPU_FETCH(T, _or) GPU_FETCH(T, _xor)    \
    GPU_UPDATE(T, atomic_min, value < old ? value : old)                                             \
    GPU_UPDATE(T, atomic_max, value > old ? value : old)                                             \
    DEVICE T atomic_xchg(T* at, T value) { return __atomic_exchange_n(at, value, __ATOMIC_RELAXED); } \
    DEVICE T atomic_cmpxchg(T* at, T expected, T value) {                                            \
        __atomic_compare_exchange_n(at, &expected, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED); \
        return expected;                                                                             \
    }
GPU_ATOMICS(u32) GPU_ATOMICS(i32) GPU_ATOMICS(u64) GPU_ATOMICS(i64)
GPU_UPDATE(float, atomic_add, old + value)
GPU_UPDATE(double, atomic_add, old + value)
