// Only kernels and variables are exported: that is how they are found.
#define KERNEL __attribute__((visibility("default")))
#define DEVICE inline
#define GLOBAL
// A worker thread runs one group at a time.
#define SHARED static thread_local
#define CONSTANT const
#define VARIABLE __attribute__((visibility("default")))
#define UNIFORM VARIABLE
#define OVERLOADED DEVICE
typedef __SIZE_TYPE__ size_t;

namespace gpu_host {

// The same as `Items` in execute.rs: a run of consecutive items of one group.
struct Items {
    const u8* const* arguments;
    void (*suspend)(const void* fiber);
    const void* fiber;
    u32 groups[3], group_size[3], group[3];
    u32 first, end;
};

struct Position {
    const Items* items;
    u32 groups[3], group_size[3], group[3], item[3];
};
static thread_local Position here;

template <class T> struct Read {
    static T from(const u8* bytes) {
        alignas(T) u8 aligned[sizeof(T)];
        __builtin_memcpy(aligned, bytes, sizeof(T));
        return *(T*)aligned;
    }
    enum { size = sizeof(T) };
};
template <class T> struct Read<T&> {
    static T& from(const u8* bytes) { return *Read<T*>::from(bytes); }
    enum { size = sizeof(T*) };
};

template <auto kernel, class... Values> inline void run(const Items* items, Values... values) {
    here.items = items;
    for (int axis = 0; axis < 3; axis++) {
        here.groups[axis] = items->groups[axis];
        here.group_size[axis] = items->group_size[axis];
        here.group[axis] = items->group[axis];
    }
    const u32 width = items->group_size[0], height = items->group_size[1], end = items->end;
    for (u32 next = items->first; next < end;) {
        const u32 row = next / width, start = next % width;
        const u32 stop = end - next < width - start ? start + (end - next) : width;
        here.item[1] = row % height;
        here.item[2] = row / height;
        for (u32 x = start; x < stop; x++) {
            here.item[0] = x;
            kernel(values...);
        }
        next += stop - start;
    }
}

template <auto kernel, class Signature, class... Done> struct Entry;
template <auto kernel, class... Done> struct Entry<kernel, void (*)(), Done...> {
    static void call(const Items* items, Done... done) { run<kernel, Done...>(items, done...); }
    static constexpr u64 sizes[] = {sizeof...(Done), (u64)Read<Done>::size...};
};
template <auto kernel, class Next, class... Rest, class... Done>
struct Entry<kernel, void (*)(Next, Rest...), Done...> : Entry<kernel, void (*)(Rest...), Done..., Next> {
    static void call(const Items* items, Done... done) {
        Entry<kernel, void (*)(Rest...), Done..., Next>::call(
            items, done..., Read<Next>::from(items->arguments[sizeof...(Done)]));
    }
};

// The same as `Export` in module.rs.
struct Export {
    void (*call)(const Items*);
    const u64* sizes;
};
template <auto kernel> constexpr Export exported = {
    Entry<kernel, decltype(kernel)>::call, Entry<kernel, decltype(kernel)>::sizes};

}  // namespace gpu_host

DEVICE u32 local_id(u32 axis) { return gpu_host::here.item[axis]; }
DEVICE u32 local_size(u32 axis) { return gpu_host::here.group_size[axis]; }
DEVICE u32 group_id(u32 axis) { return gpu_host::here.group[axis]; }
DEVICE u32 group_count(u32 axis) { return gpu_host::here.groups[axis]; }
DEVICE u64 global_id(u32 axis) { return (u64)group_id(axis) * local_size(axis) + local_id(axis); }
DEVICE u64 global_size(u32 axis) { return (u64)group_count(axis) * local_size(axis); }

// Each item takes one contiguous share: striding, as on a GPU, would defeat the caches.
namespace gpu_host {
inline u64 share_start(u64 item, u64 count) {
    const u64 items = global_size(0);
    const u64 start = count <= items ? item : item * ((count - 1) / items + 1);
    return start < count ? start : count;
}
}
#define GRID_LOOP(i, n)                                                    \
    for (u64 i##_count_ = (n), i = gpu_host::share_start(::global_id(0), i##_count_), \
             i##_end_ = gpu_host::share_start(::global_id(0) + 1, i##_count_);        \
         i < i##_end_; i++)

DEVICE void group_barrier() {
    const gpu_host::Position saved = gpu_host::here;
    saved.items->suspend(saved.items->fiber);
    gpu_host::here = saved;
}
DEVICE u32 atomic_add(u32* target, u32 value) { return __atomic_fetch_add(target, value, __ATOMIC_RELAXED); }
DEVICE i32 atomic_add(i32* target, i32 value) { return __atomic_fetch_add(target, value, __ATOMIC_RELAXED); }
