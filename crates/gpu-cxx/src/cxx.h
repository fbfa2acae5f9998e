typedef signed char i8;
typedef unsigned char u8;
typedef short i16;
typedef unsigned short u16;
typedef int i32;
typedef unsigned int u32;
typedef long long i64;
typedef unsigned long long u64;

// __GPU_FUNCTION marks a function that kernels call, and __GPU_INLINE one in the runtime's headers.
#define __GPU_INLINE __GPU_FUNCTION inline
#define DEVICE __GPU_INLINE
#define _Bool bool
#define __GPU_HAS_64_BIT_ATOMICS 1
#define GLOBAL
#define SHARED_PTR
#define OVERLOADED DEVICE
#define HAS_DOUBLE 1

// The launch passes where the array starts in its shared memory. This type acts as a pointer to it. It cannot be one,
// because a kernel's signature must show which parameters are shared arrays.
DEVICE u8* gpu_shared_start();
template <class T> struct gpu_shared_array {
    __GPU_SHARED_OFFSET offset;
    DEVICE operator T*() const { return (T*)(gpu_shared_start() + offset); }
    template <class Other> DEVICE explicit operator Other*() const { return (Other*)(gpu_shared_start() + offset); }
    DEVICE T* operator->() const { return *this; }
    DEVICE gpu_shared_array& operator=(T* to) { return offset = (const u8*)to - gpu_shared_start(), *this; }
    DEVICE gpu_shared_array& operator+=(i64 count) { return offset += count * (i64)sizeof(T), *this; }
    DEVICE gpu_shared_array& operator-=(i64 count) { return *this += -count; }
    DEVICE gpu_shared_array& operator++() { return *this += 1; }
    DEVICE gpu_shared_array& operator--() { return *this -= 1; }
    DEVICE T* operator++(int) { return (T*)++*this - 1; }
    DEVICE T* operator--(int) { return (T*)--*this + 1; }
};
#define SHARED_ARRAY(T) gpu_shared_array<T>

struct Lanes {};
#define DECLARE_LANES(name) const Lanes name = {}

template <class To, class From> DEVICE To gpu_bits(From value) {
    static_assert(sizeof(To) == sizeof(From), "an as_ function keeps the size");
    union { From from; To to; } both = {value};
    return both.to;
}
template <class T> DEVICE u32 as_uint(T value) { return gpu_bits<u32>(value); }
template <class T> DEVICE u64 as_ulong(T value) { return gpu_bits<u64>(value); }
template <class T> DEVICE float as_float(T value) { return gpu_bits<float>(value); }
template <class T> DEVICE double as_double(T value) { return gpu_bits<double>(value); }
