// What checked mode adds to the prelude. It goes before fibers.h.
#define __GPU_CHECKED 1
#define __GPU_UNCHECKED __attribute__((no_sanitize("thread")))

// hooks.cpp defines these.
extern "C" {
void gpu_host_check_start(void* checker, u32 item, const void* stack_top);
void gpu_host_check_finish();
void gpu_host_check_stop();
void gpu_host_check_wait(bool at_barrier);
void gpu_host_check_resume(u32 item);
void* __wrap_memcpy(void*, const void*, __SIZE_TYPE__);
void* __wrap_memset(void*, int, __SIZE_TYPE__);
}
// GCC would expand these in place, with no instrumentation.
#define __builtin_memcpy __wrap_memcpy
#define __builtin_memset __wrap_memset

// These use only the scheduler's own state. Leaving them out halves the time of a short kernel.
namespace gpu_host {
__GPU_UNCHECKED inline void set_item(u32, u32, u32, u32, u32, bool, bool);
__GPU_UNCHECKED inline void wait_for_warp();
__GPU_UNCHECKED inline u64 first_axis_id();
__GPU_UNCHECKED inline u64 share_start(u64, u64);
__GPU_UNCHECKED inline u64 loop_start(u64);
__GPU_UNCHECKED inline u64 loop_end(u64);
__GPU_UNCHECKED inline void* running_checker();
}
__GPU_UNCHECKED DEVICE void group_barrier();
__GPU_UNCHECKED DEVICE u32 gpu_flat_id();
__GPU_UNCHECKED DEVICE u32 local_id(u32);
__GPU_UNCHECKED DEVICE u32 local_size(u32);
__GPU_UNCHECKED DEVICE u32 group_id(u32);
__GPU_UNCHECKED DEVICE u32 group_count(u32);
