// What C99's <math.h> has beyond the compiler's own functions.
#ifndef GPU_MATH_H
#define GPU_MATH_H

#ifndef M_PI
#define M_PI 3.14159265358979323846
#endif
#ifndef M_E
#define M_E 2.7182818284590452354
#define M_LOG2E 1.4426950408889634074
#define M_LOG10E 0.43429448190325182765
#define M_LN2 0.69314718055994530942
#define M_LN10 2.30258509299404568402
#define M_PI_2 1.57079632679489661923
#define M_PI_4 0.78539816339744830962
#define M_1_PI 0.31830988618379067154
#define M_2_PI 0.63661977236758134308
#define M_2_SQRTPI 1.12837916709551257390
#define M_SQRT2 1.41421356237309504880
#define M_SQRT1_2 0.70710678118654752440
#endif
#ifdef __CUDACC_RTC__
#define GPU_INFINITY (1.0f / 0.0f)
#define GPU_NAN (0.0f / 0.0f)
#else
#define GPU_INFINITY __builtin_inff()
#define GPU_NAN __builtin_nanf("")
#endif
// The prelude's own are not constant expressions.
#ifndef __OPENCL_VERSION__
#undef INFINITY
#define INFINITY GPU_INFINITY
#undef NAN
#define NAN GPU_NAN
#endif
#ifndef HUGE_VALF
#define HUGE_VALF INFINITY
#endif
#ifndef HUGE_VAL
#define HUGE_VAL ((double)INFINITY)
#endif
#ifndef FP_NAN
#define FP_NAN 0
#define FP_INFINITE 1
#define FP_ZERO 2
#define FP_SUBNORMAL 3
#define FP_NORMAL 4
#endif

#ifdef __OPENCL_VERSION__
// gpu_real converts a number to the type in which maths is done.
#if HAS_DOUBLE
typedef double gpu_widest_real;
__GPU_INLINE double gpu_real(double a) { return a; }
#else
typedef float gpu_widest_real;
#endif
__GPU_INLINE float gpu_real(float a) { return a; }
__GPU_INLINE gpu_widest_real gpu_real(int a) { return a; }
__GPU_INLINE gpu_widest_real gpu_real(uint a) { return a; }
__GPU_INLINE gpu_widest_real gpu_real(long a) { return a; }
__GPU_INLINE gpu_widest_real gpu_real(ulong a) { return a; }

#define GPU_REAL_FUNCTIONS(T)                                                                                          \
    __GPU_INLINE T gpu_nearbyint(T a) { return rint(a); }                                                              \
    __GPU_INLINE long gpu_lrint(T a) { return (long)rint(a); }                                                         \
    __GPU_INLINE long gpu_lround(T a) { return (long)round(a); }                                                       \
    __GPU_INLINE T gpu_scalbn(T a, long power) { return ldexp(a, (int)max(-9999L, min(power, 9999L))); }               \
    __GPU_INLINE int gpu_fpclassify(T a) {                                                                             \
        return isnan(a) ? FP_NAN : isinf(a) ? FP_INFINITE : a == 0 ? FP_ZERO : isnormal(a) ? FP_NORMAL : FP_SUBNORMAL; \
    }
GPU_REAL_FUNCTIONS(float)
#if HAS_DOUBLE
GPU_REAL_FUNCTIONS(double)
#endif
#define nearbyint(a) gpu_nearbyint(gpu_real(a))
#define lrint(a) gpu_lrint(gpu_real(a))
#define lround(a) gpu_lround(gpu_real(a))
#define llrint(a) lrint(a)
#define llround(a) lround(a)
#define scalbn(a, power) gpu_scalbn(gpu_real(a), power)
#define scalbln(a, power) scalbn(a, power)
#define fpclassify(a) gpu_fpclassify(gpu_real(a))

#define GPU_FLOAT_1(name) __GPU_INLINE float name##f(float a) { return name(a); }
#define GPU_FLOAT_2(name) __GPU_INLINE float name##f(float a, float b) { return name(a, b); }
GPU_FLOAT_1(sqrt) GPU_FLOAT_1(cbrt) GPU_FLOAT_1(exp) GPU_FLOAT_1(exp2) GPU_FLOAT_1(expm1) GPU_FLOAT_1(log)
GPU_FLOAT_1(log2) GPU_FLOAT_1(log10) GPU_FLOAT_1(log1p) GPU_FLOAT_1(logb) GPU_FLOAT_1(sin) GPU_FLOAT_1(cos)
GPU_FLOAT_1(tan) GPU_FLOAT_1(asin) GPU_FLOAT_1(acos) GPU_FLOAT_1(atan) GPU_FLOAT_1(sinh) GPU_FLOAT_1(cosh)
GPU_FLOAT_1(tanh) GPU_FLOAT_1(asinh) GPU_FLOAT_1(acosh) GPU_FLOAT_1(atanh) GPU_FLOAT_1(erf) GPU_FLOAT_1(erfc)
GPU_FLOAT_1(tgamma) GPU_FLOAT_1(lgamma) GPU_FLOAT_1(fabs) GPU_FLOAT_1(floor) GPU_FLOAT_1(ceil) GPU_FLOAT_1(trunc)
GPU_FLOAT_1(round) GPU_FLOAT_1(rint) GPU_FLOAT_1(nearbyint)
GPU_FLOAT_2(pow) GPU_FLOAT_2(atan2) GPU_FLOAT_2(hypot) GPU_FLOAT_2(fmod) GPU_FLOAT_2(remainder) GPU_FLOAT_2(fmin)
GPU_FLOAT_2(fmax) GPU_FLOAT_2(fdim) GPU_FLOAT_2(copysign) GPU_FLOAT_2(nextafter)
#define fmaf(a, b, c) fma((float)(a), (float)(b), (float)(c))
#define ldexpf(a, power) ldexp((float)(a), (int)(power))
#define scalbnf(a, power) scalbn((float)(a), power)
#define scalblnf(a, power) scalbn((float)(a), power)
#define ilogbf(a) ilogb((float)(a))
#define lrintf(a) lrint((float)(a))
#define llrintf(a) lrint((float)(a))
#define lroundf(a) lround((float)(a))
#define llroundf(a) lround((float)(a))
#define frexpf(a, power) frexp((float)(a), power)
#define modff(a, whole) modf((float)(a), whole)
#define remquof(a, b, quotient) remquo((float)(a), (float)(b), quotient)

#else
// Each template's empty pack makes it give way to any function that the compiler has for the same types.
template <class _Tp> struct gpu_as_real { typedef double Type; };
template <> struct gpu_as_real<float> { typedef float Type; };
#define GPU_ANY_NUMBER(name)                                         \
    template <class _Tp, class = decltype(_Tp() % 1), class... None> \
    __device__ auto name(_Tp a, None...) -> decltype(name(0.0)) { return name((double)a); }
GPU_ANY_NUMBER(nearbyint) GPU_ANY_NUMBER(logb) GPU_ANY_NUMBER(ilogb) GPU_ANY_NUMBER(signbit)
GPU_ANY_NUMBER(lrint) GPU_ANY_NUMBER(llrint) GPU_ANY_NUMBER(lround) GPU_ANY_NUMBER(llround)
template <class _Tp, class = decltype(_Tp() % 1), class... None>
__device__ double scalbn(_Tp a, int power, None...) { return scalbn((double)a, power); }
template <class _Tp, class = decltype(_Tp() % 1), class... None>
__device__ double scalbln(_Tp a, long power, None...) { return scalbln((double)a, power); }
template <class _Tp, class... None> __device__ int fpclassify(_Tp value, None...) {
    const typename gpu_as_real<_Tp>::Type a = value;
    const double least = sizeof a == 4 ? 1.17549435082228751e-38 : 2.2250738585072014e-308;
    return isnan(a) ? FP_NAN : isinf(a) ? FP_INFINITE : a == 0 ? FP_ZERO : fabs(a) < least ? FP_SUBNORMAL : FP_NORMAL;
}
template <class _Tp, class... None> __device__ bool isnormal(_Tp a, None...) { return fpclassify(a) == FP_NORMAL; }
#define GPU_COMPARISON(name, result) \
    template <class _Ap, class _Bp, class... None> __device__ bool name(_Ap a, _Bp b, None...) { return result; }
GPU_COMPARISON(isgreater, a > b) GPU_COMPARISON(isgreaterequal, a >= b) GPU_COMPARISON(islessgreater, a < b || a > b)
GPU_COMPARISON(isless, a < b) GPU_COMPARISON(islessequal, a <= b) GPU_COMPARISON(isunordered, a != a || b != b)
#endif

#endif
