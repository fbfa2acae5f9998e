typedef signed char i8;
typedef unsigned char u8;
typedef short i16;
typedef unsigned short u16;
typedef int i32;
typedef unsigned int u32;
typedef long long i64;
typedef unsigned long long u64;

#define GLOBAL
#define SHARED_PTR
#define OVERLOADED DEVICE
#define HAS_DOUBLE 1

// The launch passes where the array starts in its shared memory.
DEVICE u8* gpu_shared_start();
template <class T> struct gpu_shared_array {
    u32 offset;
    DEVICE operator T*() const { return (T*)(gpu_shared_start() + offset); }
    DEVICE T* operator->() const { return *this; }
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
template <class T> DEVICE T clamp(T value, T low, T high) { return value < low ? low : high < value ? high : value; }
