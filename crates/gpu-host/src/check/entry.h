// What checked mode adds to the prelude after prelude.h.

// The alignment leaves a gap after each variable, so that an overrun does not land in the next one. `used` keeps the
// compiler from replacing a read of a variable that is never written with zero.
#undef SHARED
#define SHARED __attribute__((used, aligned(65536))) static thread_local

namespace gpu_host {

inline void* running_checker() { return here::group->checker; }

// `run` stands for the kernel in the table, and tells the checker when an item starts and finishes.
template <auto kernel, class = decltype(without_noexcept(kernel))> struct Checked;
template <auto kernel, class... Values> struct Checked<kernel, void (*)(Values...)> {
    // GCC does not instrument a struct that is passed to a call or returned from it, so every call is inlined.
    __attribute__((noinline, flatten)) static void body(Values... values) { kernel(values...); }
    __attribute__((noinline)) static void run(Values... values) {
        gpu_host_check_start(running_checker(), gpu_flat_id(), __builtin_dwarf_cfa());
        body(values...);
        gpu_host_check_finish();
    }
};

}  // namespace gpu_host

extern "C" void gpu_host_leave_kernel() { gpu_host::fail(gpu_host::CHECK); }
