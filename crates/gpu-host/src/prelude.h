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

// Runs the items from `first` up to `end`. If one of them waits, this does not return: the later items have fibers.
template <auto kernel, bool one_each, class... Values>
__attribute__((always_inline)) inline void run(u32 first, u32 end, Values... values) {
    const u32 width = here.group_size[0], height = here.group_size[1];
    for (u32 next = first; next < end;) {
        const u32 row = next < width ? 0 : next / width, start = next - row * width;
        const u32 stop = end - next < width - start ? start + (end - next) : width;
        here.item.id[1] = row < height ? row : row % height;
        here.item.id[2] = row < height ? 0 : row / height;
        for (u32 x = start; x < stop; x++) {
            here.item.id[0] = x;
            here.item.flat_id = row * width + x;
            here.item.results = 0;
            here.item.one_each = one_each;
            here.item.has_waited = false;
            kernel(values...);
            if (here.item.has_waited) finish_item();
        }
        next += stop - start;
    }
}

// Calls Task::run with the launch's arguments.
template <class Task, class Signature, class... Done> struct WithArguments;
template <class Task, class... Done> struct WithArguments<Task, void (*)(), Done...> {
    __attribute__((always_inline)) static void run(u32 item, Done... done) { Task::template run<Done...>(item, done...); }
};
template <class Task, class Next, class... Rest, class... Done> struct WithArguments<Task, void (*)(Next, Rest...), Done...> {
    __attribute__((always_inline)) static void run(u32 item, Done... done) {
        WithArguments<Task, void (*)(Rest...), Done..., Next>::run(
            item, done..., Read<Next>::from(here.state->arguments[sizeof...(Done)]));
    }
};
template <class... T> auto without_noexcept(void (*)(T...)) -> void (*)(T...);

// The group's first fiber. The first item shows whether the others can run without GRID_LOOP's bounds tests.
template <auto kernel> struct FirstFiber {
    template <class... Values> __attribute__((noinline)) static void run_any(u32 first, u32 end, Values... values) {
        gpu_host::run<kernel, false, Values...>(first, end, values...);
    }
    template <class... Values> __attribute__((noinline, flatten)) static void run_one_each(u32 first, u32 end, Values... values) {
        gpu_host::run<kernel, true, Values...>(first, end, values...);
    }
    template <class... Values> static void run(u32, Values... values) {
        here.uneven = here.group_size[1] * here.group_size[2] > 1;
        run_any<Values...>(0, 1, values...);
        const u32 items = here.state->items;
        here.uneven ? run_any<Values...>(1, items, values...) : run_one_each<Values...>(1, items, values...);
    }
    static void start(u32) {
        WithArguments<FirstFiber, decltype(without_noexcept(kernel))>::run(0);
        leave_for(WORKER);
    }
};

// The fiber of one later item.
template <auto kernel> struct OtherFiber {
    template <class... Values> static void run(u32 item, Values... values) {
        const u32 width = here.group_size[0], height = here.group_size[1];
        here.item = {{item, 0, 0}, item, 0, false, false};
        if (item >= width) here.item = {{item % width, item / width % height, item / width / height}, item, 0, false, false};
        kernel(values...);
    }
    __attribute__((flatten)) static void start(u32 item) {
        WithArguments<OtherFiber, decltype(without_noexcept(kernel))>::run(item);
        finish_item();
    }
};

__attribute__((noinline)) inline void run_group(Group* group, Start first, Start other) {
    here.state = group;
    here.shared = group->shared;
    for (int axis = 0; axis < 3; axis++) {
        here.groups[axis] = group->groups[axis];
        here.group_size[axis] = group->group_size[axis];
        here.group[axis] = group->group[axis];
    }
    group->items = group->group_size[0] * group->group_size[1] * group->group_size[2];
    group->start_other = other;
    group->switching = false;
#ifdef __GPU_SWITCHES_INLINE
    prepare(group->contexts[0], group->first_stack, first);
    switch_to(group, WORKER, 0);
#else
    group->run_fibers(group, first, other);
#endif
}

// Runs one group. `waits` is false if no kernel of the source has a barrier or a shuffle, which saves compiling time.
template <auto kernel, bool waits> void entry(Group* group) {
    if constexpr (waits) run_group(group, FirstFiber<kernel>::start, OtherFiber<kernel>::start);
    else run_group(group, FirstFiber<kernel>::start, nullptr);
}

// The same as `Export` in module.rs.
struct Export {
    void (*call)(Group*);
    const char* name;
};

// Each item takes one contiguous share of a GRID_LOOP: striding, as on a GPU, would defeat the caches.
inline u64 first_axis_id() { return (u64)here.group[0] * here.group_size[0] + here.item.id[0]; }
inline u64 share_start(u64 item, u64 count) {
    const u64 items = (u64)here.groups[0] * here.group_size[0];
    here.uneven |= count > items || count < (here.group[0] + 1ull) * here.group_size[0];
    const u64 start = count <= items ? item : item * ((count - 1) / items + 1);
    return start < count ? start : count;
}
inline u64 loop_start(u64 count) { return here.item.one_each ? first_axis_id() : share_start(first_axis_id(), count); }
inline u64 loop_end(u64 count) { return here.item.one_each ? 0 : share_start(first_axis_id() + 1, count); }

}  // namespace gpu_host

DEVICE u32 local_id(u32 axis) { return gpu_host::here.item.id[axis]; }
DEVICE u32 local_size(u32 axis) { return gpu_host::here.group_size[axis]; }
DEVICE u32 group_id(u32 axis) { return gpu_host::here.group[axis]; }
DEVICE u32 group_count(u32 axis) { return gpu_host::here.groups[axis]; }
DEVICE u64 global_id(u32 axis) { return (u64)group_id(axis) * local_size(axis) + local_id(axis); }
DEVICE u64 global_size(u32 axis) { return (u64)group_count(axis) * local_size(axis); }
DEVICE u8* gpu_shared_start() { return gpu_host::here.shared; }

#define GRID_LOOP(i, n)                                                                                      \
    for (u64 i##_count_ = (n), i = gpu_host::loop_start(i##_count_), i##_end_ = gpu_host::loop_end(i##_count_), \
             i##_once_ = gpu_host::here.item.one_each;                                                       \
         i##_once_ || i < i##_end_; i##_once_ = 0, i++)
