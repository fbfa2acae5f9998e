// Including <math.h> would take ten times as long as compiling a kernel does. The forms for float are
// templates, so that they give way if the source includes it after all.
namespace gpu_host {
template <class T> struct IfFloat {};
template <> struct IfFloat<float> { typedef float Float; };
}
#define GPU_FLOAT template <class T> DEVICE typename gpu_host::IfFloat<T>::Float
#define GPU_MATHS_1(name)                    \
    extern "C" double name(double) noexcept; \
    GPU_FLOAT name(T a) { return __builtin_##name##f(a); }
#define GPU_MATHS_2(name)                            \
    extern "C" double name(double, double) noexcept; \
    GPU_FLOAT name(T a, T b) { return __builtin_##name##f(a, b); }
GPU_MATHS_1(sqrt) GPU_MATHS_1(cbrt) GPU_MATHS_1(exp) GPU_MATHS_1(exp2) GPU_MATHS_1(expm1)
GPU_MATHS_1(log) GPU_MATHS_1(log2) GPU_MATHS_1(log10) GPU_MATHS_1(log1p)
GPU_MATHS_1(sin) GPU_MATHS_1(cos) GPU_MATHS_1(tan) GPU_MATHS_1(asin) GPU_MATHS_1(acos) GPU_MATHS_1(atan)
GPU_MATHS_1(sinh) GPU_MATHS_1(cosh) GPU_MATHS_1(tanh) GPU_MATHS_1(asinh) GPU_MATHS_1(acosh) GPU_MATHS_1(atanh)
GPU_MATHS_1(erf) GPU_MATHS_1(erfc) GPU_MATHS_1(tgamma) GPU_MATHS_1(lgamma)
GPU_MATHS_1(fabs) GPU_MATHS_1(floor) GPU_MATHS_1(ceil) GPU_MATHS_1(trunc) GPU_MATHS_1(round) GPU_MATHS_1(rint)
GPU_MATHS_2(pow) GPU_MATHS_2(atan2) GPU_MATHS_2(hypot) GPU_MATHS_2(fmod) GPU_MATHS_2(remainder)
GPU_MATHS_2(fmin) GPU_MATHS_2(fmax) GPU_MATHS_2(fdim) GPU_MATHS_2(copysign) GPU_MATHS_2(nextafter)
extern "C" double fma(double, double, double) noexcept;
GPU_FLOAT fma(T a, T b, T c) { return __builtin_fmaf(a, b, c); }
extern "C" double ldexp(double, int) noexcept;
GPU_FLOAT ldexp(T a, int power) { return __builtin_ldexpf(a, power); }

template <class T> DEVICE T rsqrt(T a) { return 1 / sqrt(a); }
template <class T> DEVICE bool isnan(T a) { return __builtin_isnan(a); }
template <class T> DEVICE bool isinf(T a) { return __builtin_isinf(a); }
template <class T> DEVICE bool isfinite(T a) { return __builtin_isfinite(a); }
template <class T> DEVICE T abs(T a) { return a < 0 ? -a : a; }
template <class A, class B> DEVICE auto min(A a, B b) { return b < a ? b : a; }
template <class A, class B> DEVICE auto max(A a, B b) { return a < b ? b : a; }

DEVICE u32 popcount(u32 value) { return __builtin_popcount(value); }
DEVICE u64 popcount(u64 value) { return __builtin_popcountll(value); }
DEVICE u32 clz(u32 value) { return value ? __builtin_clz(value) : 32; }
DEVICE u64 clz(u64 value) { return value ? __builtin_clzll(value) : 64; }
DEVICE u32 mul_hi(u32 a, u32 b) { return (u64)a * b >> 32; }
DEVICE u64 mul_hi(u64 a, u64 b) { return (unsigned __int128)a * b >> 64; }

// Spelt as <math.h> does, which then accepts them.
#define INFINITY (__builtin_inff ())
#define NAN (__builtin_nanf (""))
