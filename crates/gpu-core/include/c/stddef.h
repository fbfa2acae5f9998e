// Every compiler declares size_t itself.
#ifndef GPU_STDDEF_H
#define GPU_STDDEF_H

// Of the compilers, only hiprtc 5 lacks it.
#ifdef __HIP_DEVICE_COMPILE__
typedef __PTRDIFF_TYPE__ ptrdiff_t;
#endif

#ifndef NULL
#define NULL 0
#endif

#ifndef offsetof
#ifdef __clang__
#define offsetof(type, member) __builtin_offsetof(type, member)
#else
#define offsetof(type, member) ((size_t)__INTADDR__(&((type*)0)->member))
#endif
#endif

#endif
