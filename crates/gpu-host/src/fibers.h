// Switching between the items of a group.
//
// A group's items run in a loop on one stack until one of them has to wait, at a barrier or a shuffle. Each later item
// then gets a fiber of its own. The lanes of a warp take turns, in order, until all are at a barrier or have finished,
// and then the next warp runs. When the last warp stops, the barrier opens. So a wait costs one switch for each item,
// and a warp's stacks stay in the CPU's cache.
namespace gpu_host {

#if defined(__x86_64__) && defined(__LP64__) && defined(__linux__) && !defined(GPU_HOST_PORTABLE_FIBERS)
#define __GPU_SWITCHES_INLINE 1
#endif

// WORKER stands for the thread's own stack, where a group starts and ends.
enum : u32 { MAX_ITEMS = 1024, WORKER = MAX_ITEMS, FINISHED = ~0u, RESULTS = 64, LOOKS_BACK = 16 };
enum Failure : u32 { NONE, STRAY_BARRIER, NO_STACKS, ASSERTION, CHECK };
typedef void (*Start)(u32 item);

struct Context {
    void *stack, *resume, *rbp, *rbx;
};

struct Group {
    // These are the same as `Group` in group.rs.
    const u8* const* arguments;
    u8* shared;
    u8* first_stack;
    u8* const* (*borrow_stacks)(Group* group, const void* stack_pointer);
    void (*run_fibers)(Group* group, Start first, Start other);
    void (*switch_fiber)(Group* group, u32 from, u32 to);
    void* checker;
    const char *condition, *file;
    u32 groups[3], group_size[3], group[3], end_group;
    Failure failure;
    u32 failed_item, line;

    // These are in its `scratch`.
    alignas(64) Start start_other;
    u32 items;
    // Whether the items have fibers yet.
    bool switching;
    // The number of barriers that have opened, and of turns that a whole warp has had.
    u32 barriers, turns;
    // What a warp's lanes offer each other. A turn writes one half while it reads the other.
    u64 lanes[2][LANE_COUNT], warp_results[2];
    // What they offer to later lanes only, which read it in the same turn.
    u64 for_later_lanes[LOOKS_BACK][LANE_COUNT];
    u64 group_results[RESULTS];
    // An item can run once this many barriers have opened.
    u32 runs_after[MAX_ITEMS + 1];
    alignas(64) Context contexts[MAX_ITEMS + 1];
};
static_assert(sizeof(Group) <= 44 << 10, "group.rs allocates this much");

// The running item. No address here is ever taken, so the compiler knows that a kernel's stores leave these alone. It can
// then keep them in registers, and vectorise a loop over items. They are not one struct or array, because GCC would
// merge stores to neighbours, and that counts as taking the address.
namespace here {
static thread_local Group* group;
static thread_local u8* shared;
static thread_local u32 groups_x, groups_y, groups_z, size_x, size_y, size_z, group_x, group_y, group_z;
static thread_local u32 x, y, z, flat_id;
// How many of the group's results it has used, and how many rows of `for_later_lanes` in this turn.
static thread_local u32 results, looks_back;
// Whether GRID_LOOP is known to give it one turn, and whether one does not give each item of the group one turn.
static thread_local bool one_each, uneven;
static thread_local bool has_waited;
}

inline void set_item(u32 x, u32 y, u32 z, u32 flat_id, u32 results, bool one_each, bool has_waited) {
    here::x = x;
    here::y = y;
    here::z = z;
    here::flat_id = flat_id;
    here::results = results;
    here::looks_back = 0;
    here::one_each = one_each;
    here::has_waited = has_waited;
}

// Suspends `from` and runs `to`. If `to` has not started, its number is its start function's argument.
__attribute__((always_inline)) inline void switch_to(Group* group, u32 from, u32 to) {
#ifdef __GPU_SWITCHES_INLINE
    // Declaring the registers clobbered makes the compiler save only those that are live. It cannot spare rbp or rbx.
    Context *save = group->contexts + from, *load = group->contexts + to;
    asm volatile("lea 1f(%%rip), %%rax\n mov %%rsp, (%1)\n mov %%rax, 8(%1)\n mov %%rbp, 16(%1)\n mov %%rbx, 24(%1)\n"
                 "mov (%2), %%rsp\n mov 16(%2), %%rbp\n mov 24(%2), %%rbx\n jmp *8(%2)\n1:"
                 : "+D"(to), "+S"(save), "+d"(load)
                 :
                 : "memory", "cc", "rax", "rcx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "st", "st(1)",
                   "st(2)", "st(3)", "st(4)", "st(5)", "st(6)", "st(7)", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5",
                   "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15"
#ifdef __AVX512F__
                   , "xmm16", "xmm17", "xmm18", "xmm19", "xmm20", "xmm21", "xmm22", "xmm23", "xmm24", "xmm25", "xmm26",
                   "xmm27", "xmm28", "xmm29", "xmm30", "xmm31", "k0", "k1", "k2", "k3", "k4", "k5", "k6", "k7"
#endif
#ifdef __APX_F__
                   , "r16", "r17", "r18", "r19", "r20", "r21", "r22", "r23", "r24", "r25", "r26", "r27", "r28", "r29",
                   "r30", "r31"
#endif
    );
#else
    group->switch_fiber(group, from, to);
#endif
}

// A function starts with its return address pushed. A fiber never returns, so the address is not written.
inline void prepare(Context& context, u8* stack_top, Start start) {
    context.stack = stack_top - sizeof(void*);
    context.resume = (void*)start;
}

// Leaves the running fiber for good. The fibers' frames own nothing, so they need no unwinding.
[[noreturn]] __attribute__((always_inline)) inline void leave_for(u32 to) {
    switch_to(here::group, here::flat_id, to);
    __builtin_unreachable();
}

[[noreturn]] inline void fail(Failure failure) {
#ifdef __GPU_CHECKED
    gpu_host_check_stop();
#endif
    here::group->failure = failure;
    here::group->failed_item = here::flat_id;
    leave_for(WORKER);
}

[[noreturn]] __attribute__((noinline)) inline void fail_assertion(const char* condition, const char* file, u32 line) {
    here::group->condition = condition;
    here::group->file = file;
    here::group->line = line;
    fail(ASSERTION);
}

// Gives a fiber to each item after `item`, which is the first to wait. compiler.rs looks for this function's symbol.
__attribute__((noinline)) inline void start_switching(Group* group, u32 item, bool at_barrier) {
    if (at_barrier && item > 0) fail(STRAY_BARRIER);
    u8* const* stacks = group->borrow_stacks(group, __builtin_frame_address(0));
    if (!stacks) fail(NO_STACKS);
    const u32 items = group->items;
    const Start start = group->start_other;
    group->switching = true;
    group->barriers = 0;
    for (u32 other = 0; other < items; other++) group->runs_after[other] = other < item ? FINISHED : 0;
    group->runs_after[items] = FINISHED;
    for (u32 other = item + 1; other < items; other++) {
        prepare(group->contexts[other], stacks[other - 1], start);
        // A vectorised loop would use scatter instructions, which are slower.
        asm volatile("");
    }
}

__attribute__((noinline)) inline u32 search_after(Group* group, u32 item) {
    const u32 items = group->items, first_lane = item - item % LANE_COUNT;
    const u32* runs_after = group->runs_after;
    for (u32 next = item + 1; next % LANE_COUNT != 0 && next < items; next++)
        if (runs_after[next] <= group->barriers) return next;
    group->turns++;
    for (u32 next = first_lane; next < items; next++)
        if (runs_after[next] <= group->barriers) return next;
    group->barriers++;
    for (u32 next = 0; next < items; next++)
        if (runs_after[next] != FINISHED) return next;
    return WORKER;
}

// Returns the item that runs after `item`, or WORKER if all have finished.
__attribute__((always_inline)) inline u32 next_after(Group* group, u32 item) {
    const u32 next = item + 1;
    const bool is_ready = next % LANE_COUNT != 0 && group->runs_after[next] <= group->barriers;
    return __builtin_expect(is_ready, true) ? next : search_after(group, item);
}

__attribute__((always_inline)) inline void wait(bool at_barrier) {
    Group* group = here::group;
    const u32 x = here::x, y = here::y, z = here::z;
    const u32 flat_id = here::flat_id, results = here::results;
    const bool one_each = here::one_each;
#ifdef __GPU_CHECKED
    gpu_host_check_wait(at_barrier);
#endif
    if (__builtin_expect(!group->switching, false)) start_switching(group, flat_id, at_barrier);
    if (at_barrier) group->runs_after[flat_id] = group->barriers + 1;
    switch_to(group, flat_id, next_after(group, flat_id));
    set_item(x, y, z, flat_id, results, one_each, true);
#ifdef __GPU_CHECKED
    gpu_host_check_resume(flat_id);
#endif
}

[[noreturn]] __attribute__((always_inline)) inline void finish_item() {
    here::group->runs_after[here::flat_id] = FINISHED;
    leave_for(next_after(here::group, here::flat_id));
}

inline void wait_for_warp() { wait(false); }

// Returns the place for the result of the warp's next operation. It is valid until the second wait from now.
template <class T> inline T& warp_result() { return *(T*)(here::group->warp_results + here::group->turns % 2); }

// Returns a row for an operation in which lanes read only earlier ones. Those have run already, so it need not wait.
inline u64* row_for_later_lanes() {
    if (here::looks_back == LOOKS_BACK) wait_for_warp();
    return here::group->for_later_lanes[here::looks_back++];
}

// Returns the place for the result of the group's next operation. A scan does not wait, so an item may run ahead of the
// others. The barrier keeps it from reusing a place that they still need.
template <class T> inline T& group_result() {
    const u32 used = here::results++;
    if (used % (RESULTS / 2) == RESULTS / 2 - 1) wait(true);
    return *(T*)(here::group->group_results + used % RESULTS);
}

}  // namespace gpu_host

DEVICE u32 gpu_flat_id() { return gpu_host::here::flat_id; }
DEVICE void group_barrier() { gpu_host::wait(true); }
// `shuffle_up` marks its lane with these high bits, which no real lane has.
#define __GPU_EARLIER_LANE 0xa5a5a5c0u
DEVICE u32 gpu_lane_below(u32 distance) {
    const u32 own = gpu_flat_id() % LANE_COUNT;
    return __GPU_EARLIER_LANE | (distance <= own ? own - distance : own) % LANE_COUNT;
}
DEVICE u64 shuffle_from(Lanes, u64 value, u32 lane) {
    const u32 own = gpu_flat_id() % LANE_COUNT;
    if (lane - lane % LANE_COUNT == __GPU_EARLIER_LANE) {
        u64* row = gpu_host::row_for_later_lanes();
        row[own] = value;
        return row[lane % LANE_COUNT];
    }
    gpu_host::Group* group = gpu_host::here::group;
    u64* offered = group->lanes[group->turns % 2];
    const u64* wanted = offered + (lane < LANE_COUNT && gpu_flat_id() - own + lane < group->items ? lane : own);
    offered[own] = value;
    gpu_host::wait_for_warp();
    return *wanted;
}
DEVICE u32 shuffle_from(Lanes lanes, u32 value, u32 lane) { return (u32)shuffle_from(lanes, (u64)value, lane); }
