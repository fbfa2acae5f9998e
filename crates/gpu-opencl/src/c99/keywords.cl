// OpenCL C forbids these types as a kernel's parameters. signature.rs knows the typedefs.
typedef uchar __gpu_bool;
typedef ulong __gpu_size_t, __gpu_uintptr_t;
typedef long __gpu_ptrdiff_t, __gpu_intptr_t;
#define size_t __gpu_size_t
#define uintptr_t __gpu_uintptr_t
#define ptrdiff_t __gpu_ptrdiff_t
#define intptr_t __gpu_intptr_t

// NVIDIA's compiler cannot describe a kernel that has no parameters, so such a kernel gets a hidden one.
#if GPU_TAKES_PTX
typedef int __gpu_hidden;
#define __GPU_NO_PARAMETERS __gpu_hidden __gpu_unused
#else
#define __GPU_NO_PARAMETERS void
#endif

#define register
// C99 makes no definition of a function that is only `inline`, so a call that was not inlined would not link.
#undef inline
#define inline __attribute__((always_inline))
// `static DEVICE` says `static` twice, and some platforms print a count of the warnings to standard error.
#pragma clang diagnostic ignored "-Wduplicate-decl-specifier"
#pragma clang diagnostic ignored "-Wmacro-redefined"
