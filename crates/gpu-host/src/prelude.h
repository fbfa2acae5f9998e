// Only kernels and variables are exported: that is how they are found.
#define KERNEL __attribute__((visibility("default")))
// A thread runs one group at a time.
#define SHARED static thread_local
#define CONSTANT const
#define VARIABLE __attribute__((visibility("default")))
#define UNIFORM VARIABLE
typedef __SIZE_TYPE__ size_t;

namespace gpu_host {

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
template <class T> struct Read<gpu_shared_array<T>> {
    static gpu_shared_array<T> from(const u8* bytes) { return {Read<u32>::from(bytes)}; }
};

// Calls Task::run with the launch's arguments.
template <class Task, class Signature, class... Done> struct WithArguments;
template <class Task, class... Done> struct WithArguments<Task, void (*)(), Done...> {
    __attribute__((always_inline)) static void run(u32 item, Done... done) { Task::template run<Done...>(item, done...); }
};
template <class Task, class Next, class... Rest, class... Done> struct WithArguments<Task, void (*)(Next, Rest...), Done...> {
    __attribute__((always_inline)) static void run(u32 item, Done... done) {
        WithArguments<Task, void (*)(Rest...), Done..., Next>::run(
            item, done..., Read<Next>::from(here::group->arguments[sizeof...(Done)]));
    }
};
template <class... T> auto without_noexcept(void (*)(T...)) -> void (*)(T...);

// The first fiber, which runs groups and their items in a loop. If an item waits, it is the last: the later ones of
// its group get fibers. A group's first item shows whether the others can run without GRID_LOOP's bounds tests.
template <auto kernel> struct FirstFiber {
    template <class... Values> __attribute__((noinline, flatten)) static void run_rest(Values... values) {
        const u32 width = here::size_x, height = here::size_y, depth = here::size_z;
        for (u32 z = 0, row_start = 0; z < depth; z++) {
            for (u32 y = 0; y < height; y++, row_start += width) {
                for (u32 x = row_start == 0; x < width; x++) {
                    set_item(x, y, z, row_start + x, 0, false, false);
                    kernel(values...);
                    if (here::has_waited) finish_item();
                }
            }
        }
    }
    template <class... Values> __attribute__((always_inline, flatten)) static void run_rest_one_each(u32 items, Values... values) {
        // Starting the long loop at a round number keeps its vectors from crossing cache lines.
        for (u32 first = 1, end = items > 128 ? 16 : items; first < items; first = end, end = items) {
            for (u32 x = first; x < end; x++) {
                set_item(x, 0, 0, x, 0, true, false);
                kernel(values...);
                if (here::has_waited) finish_item();
            }
        }
    }
    template <class... Values> __attribute__((always_inline, flatten)) static void run(u32, Values... values) {
        Group* group = here::group;
        const u32 items = group->items, end = group->end_group;
        const bool has_rows = items > group->group_size[0];
        for (u32 index = group->group[0]; index < end; index++) {
            here::group_x = group->group[0] = index;
            here::uneven = has_rows;
            set_item(0, 0, 0, 0, 0, false, false);
            kernel(values...);
            if (here::has_waited) finish_item();
            here::uneven ? run_rest<Values...>(values...) : run_rest_one_each<Values...>(items, values...);
        }
        switch_to(group, 0, WORKER);
        __builtin_unreachable();
    }
    __attribute__((flatten)) static void start(u32) { WithArguments<FirstFiber, decltype(without_noexcept(kernel))>::run(0); }
};

// The fiber of one later item.
template <auto kernel> struct OtherFiber {
    // Clang's `flatten` inlines only direct calls.
    template <class... Values> __attribute__((always_inline, flatten)) static void run(u32 item, Values... values) {
        const u32 width = here::size_x, height = here::size_y;
        if (item < width) set_item(item, 0, 0, item, 0, false, false);
        else set_item(item % width, item / width % height, item / width / height, item, 0, false, false);
        kernel(values...);
    }
    __attribute__((flatten)) static void start(u32 item) {
        WithArguments<OtherFiber, decltype(without_noexcept(kernel))>::run(item);
        finish_item();
    }
};

// Runs the groups along axis 0, from `group->group` up to `group->end_group`.
__attribute__((noinline)) inline void run_groups(Group* group, Start first, Start other) {
    here::group = group;
    here::shared = group->shared;
    here::groups_x = group->groups[0], here::groups_y = group->groups[1], here::groups_z = group->groups[2];
    here::size_x = group->group_size[0], here::size_y = group->group_size[1], here::size_z = group->group_size[2];
    here::group_y = group->group[1], here::group_z = group->group[2];
    group->items = group->group_size[0] * group->group_size[1] * group->group_size[2];
    group->start_other = other;
    for (; group->group[0] < group->end_group; group->group[0]++) {
        group->switching = false;
#ifdef __GPU_SWITCHES_INLINE
        prepare(group->contexts[0], group->first_stack, first);
        switch_to(group, WORKER, 0);
#else
        group->run_fibers(group, first, other);
#endif
        if (group->failure != NONE) return;
    }
}

// `waits` is false if no kernel of the source has a barrier or a shuffle, which saves compiling time.
template <auto kernel, bool waits> void entry(Group* group) {
    if constexpr (waits) run_groups(group, FirstFiber<kernel>::start, OtherFiber<kernel>::start);
    else run_groups(group, FirstFiber<kernel>::start, nullptr);
}

// The same as `Export` in module.rs.
struct Export {
    void (*call)(Group*);
    const char* name;
};

// Each item takes one contiguous share of a GRID_LOOP: striding, as on a GPU, would defeat the caches.
inline u64 first_axis_id() { return (u64)here::group_x * here::size_x + here::x; }
inline u64 share_start(u64 item, u64 count) {
    const u64 items = (u64)here::groups_x * here::size_x;
    here::uneven |= count > items || count < (here::group_x + 1ull) * here::size_x;
    const u64 start = count <= items ? item : item * ((count - 1) / items + 1);
    return start < count ? start : count;
}
inline u64 loop_start(u64 count) { return here::one_each ? first_axis_id() : share_start(first_axis_id(), count); }
inline u64 loop_end(u64 count) { return here::one_each ? 0 : share_start(first_axis_id() + 1, count); }

}  // namespace gpu_host

#define __GPU_AXIS(prefix) (axis == 0 ? +gpu_host::here::prefix##x : axis == 1 ? +gpu_host::here::prefix##y : +gpu_host::here::prefix##z)
DEVICE u32 local_id(u32 axis) { return __GPU_AXIS(); }
DEVICE u32 local_size(u32 axis) { return __GPU_AXIS(size_); }
DEVICE u32 group_id(u32 axis) { return __GPU_AXIS(group_); }
DEVICE u32 group_count(u32 axis) { return __GPU_AXIS(groups_); }
DEVICE u64 global_id(u32 axis) { return (u64)group_id(axis) * local_size(axis) + local_id(axis); }
DEVICE u64 global_size(u32 axis) { return (u64)group_count(axis) * local_size(axis); }
DEVICE u8* gpu_shared_start() { return gpu_host::here::shared; }

#define GRID_LOOP(i, n)                                                                                      \
    for (u64 i##_count_ = (n), i = gpu_host::loop_start(i##_count_), i##_end_ = gpu_host::loop_end(i##_count_), \
             i##_once_ = gpu_host::here::one_each;                                                       \
         i##_once_ || i < i##_end_; i##_once_ = 0, i++)
