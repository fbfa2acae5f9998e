// This has no include guard, because each inclusion follows NDEBUG as it is then.
#undef assert
#ifdef NDEBUG
#define assert(condition) ((void)0)
#elif defined(__GPU_HOST)
#define assert(condition) ((condition) ? (void)0 : gpu_host::fail_assertion(#condition, __FILE__, __LINE__))
#elif defined(__CUDACC_RTC__)
#define assert(condition) ((condition) ? (void)0 : __assertfail(#condition, __FILE__, __LINE__, __func__, 1))
#else
#ifndef GPU_ASSERT_H
#define GPU_ASSERT_H
#ifndef __OPENCL_VERSION__
#define gpu_trap() __builtin_trap()
#elif GPU_TAKES_PTX
__GPU_INLINE void gpu_trap(void) { asm volatile("trap;"); }
#else
// OpenCL has no way to stop a kernel. A trap on a CPU would end the process.
#define gpu_trap() ((void)0)
#endif
#endif
#define assert(condition) \
    ((condition) ? (void)0 : (printf("%s:%d: assertion `%s` failed\n", __FILE__, __LINE__, #condition), gpu_trap()))
#endif
