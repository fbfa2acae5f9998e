// Maths functions for the arguments that C++ converts to double, but that NVRTC finds ambiguous. Each ends in an empty
// pack, with which it gives way to a template of the source's own.
#ifdef __CUDACC_RTC__
#include <type_traits>
template <class _Tp, class _Up, class... _None>
using __gpu_promoted = typename std::enable_if<
    !sizeof...(_None) && std::is_arithmetic<_Tp>::value && std::is_arithmetic<_Up>::value &&
        std::is_integral<_Tp>::value == std::is_integral<_Up>::value,
    double>::type;
#define __GPU_PROMOTE(name)              \
    template <class _Tp, class... _None> \
    __device__ __gpu_promoted<_Tp, int, _None...> name(_Tp __a, _None...) { return name((double)__a); }
__GPU_PROMOTE(sqrt) __GPU_PROMOTE(cbrt) __GPU_PROMOTE(exp) __GPU_PROMOTE(exp2) __GPU_PROMOTE(expm1) __GPU_PROMOTE(log)
__GPU_PROMOTE(log2) __GPU_PROMOTE(log10) __GPU_PROMOTE(log1p) __GPU_PROMOTE(sin) __GPU_PROMOTE(cos) __GPU_PROMOTE(tan)
__GPU_PROMOTE(asin) __GPU_PROMOTE(acos) __GPU_PROMOTE(atan) __GPU_PROMOTE(sinh) __GPU_PROMOTE(cosh) __GPU_PROMOTE(tanh)
__GPU_PROMOTE(asinh) __GPU_PROMOTE(acosh) __GPU_PROMOTE(atanh) __GPU_PROMOTE(erf) __GPU_PROMOTE(erfc)
__GPU_PROMOTE(tgamma) __GPU_PROMOTE(lgamma) __GPU_PROMOTE(fabs) __GPU_PROMOTE(floor) __GPU_PROMOTE(ceil)
__GPU_PROMOTE(trunc) __GPU_PROMOTE(round) __GPU_PROMOTE(rint)
#undef __GPU_PROMOTE
#define __GPU_PROMOTE(name)                         \
    template <class _Tp, class _Up, class... _None> \
    __device__ __gpu_promoted<_Tp, _Up, _None...> name(_Tp __a, _Up __b, _None...) { return name((double)__a, (double)__b); }
__GPU_PROMOTE(pow) __GPU_PROMOTE(atan2) __GPU_PROMOTE(hypot) __GPU_PROMOTE(fmod) __GPU_PROMOTE(remainder)
__GPU_PROMOTE(fmin) __GPU_PROMOTE(fmax) __GPU_PROMOTE(fdim) __GPU_PROMOTE(copysign)
#undef __GPU_PROMOTE
#endif
