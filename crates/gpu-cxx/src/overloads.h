// Makes the built-in functions take every number type, and mixed ones by C's usual arithmetic conversions.
//
// The compiler, the C++ library and the source may all have overloads of their own. So everything here is a template,
// which gives way to a function with the same parameters. Most also end in an empty pack, `None...`, with which they
// give way to another template.
namespace __gpu {
template <bool, class T> struct If {};
template <class T> struct If<true, T> { typedef T Type; };

template <class T> struct Kind { enum { integer = __is_enum(T), real = 0 }; };
template <> struct Kind<float> { enum { integer = 0, real = 1 }; };
template <> struct Kind<double> { enum { integer = 0, real = 1 }; };
#define __GPU_INTEGER(T) template <> struct Kind<T> { enum { integer = 1, real = 0 }; };
#define __GPU_EACH_INTEGER(F) F(bool) F(char) F(long) F(unsigned long) F(i8) F(i16) F(i32) F(i64) F(u8) F(u16) F(u32) F(u64)
__GPU_EACH_INTEGER(__GPU_INTEGER)

// Common<A, B, C>::Type is the type to which the arguments convert, and Real is the one in which maths is done. Neither
// exists if an argument is not a number, or if the pack is not empty.
template <class T> struct AsReal { typedef double Type; };
template <> struct AsReal<float> { typedef float Type; };
template <bool, class A, class B, class C, class = void> struct Converted {};
template <class A, class B, class C> struct Converted<true, A, B, C, decltype(void(A() + B() + C()))> {
    typedef decltype(true ? (true ? A() : B()) : C()) Same;
    typedef decltype(A() + B() + C()) Type;
    typedef typename AsReal<Type>::Type Real;
};
template <class T> struct IsNumber { enum { value = Kind<T>::integer || Kind<T>::real }; };
template <class A, class B, class C, class... None>
struct Common : Converted<IsNumber<A>::value && IsNumber<B>::value && IsNumber<C>::value && !sizeof...(None), A, B, C> {};
// `float`, if the arguments mix floats with the integer I.
template <class I, class Other = float>
using FloatWith = typename If<Kind<I>::integer && sizeof(typename Common<I, Other, float>::Real) == 4, float>::Type;
// The common type of integer arguments. Arguments of one narrow type keep it.
template <class A, class B, class... None>
using Integer = typename If<Kind<A>::integer && Kind<B>::integer, typename Common<A, B, B, None...>::Same>::Type;

template <class T> DEVICE bool is_nan(const T&) { return false; }
DEVICE bool is_nan(float value) { return value != value; }
DEVICE bool is_nan(double value) { return value != value; }
template <class T> DEVICE T magnitude(T value) { return value < 0 ? (T)(0 - (u64)value) : value; }
DEVICE float magnitude(float value) { return __GPU_LIBM(fabsf)(value); }
DEVICE double magnitude(double value) { return __GPU_LIBM(fabs)(value); }
template <class T> DEVICE u64 bits_of(T value) { return (u64)value & ~0ull >> (64 - 8 * sizeof(T)); }
}

#define __GPU_IN(Real, name, ...) \
    (sizeof(Real) == 4 ? (Real)__GPU_LIBM(name##f)(__VA_ARGS__) : (Real)__GPU_LIBM(name)(__VA_ARGS__))
#define __GPU_MATHS_1(name)                                                                     \
    template <class A, class... None, class R = typename __gpu::Common<A, A, A, None...>::Real> \
    DEVICE R name(A a, None...) { return __GPU_IN(R, name, (R)a); }
// The C++ library would compute a float with an integer in double. The forms that name `float` take precedence.
#define __GPU_MATHS_2(name)                                                                                       \
    template <class A, class B, class... None, class R = typename __gpu::Common<A, B, B, None...>::Real>          \
    DEVICE R name(A a, B b, None...) { return __GPU_IN(R, name, (R)a, (R)b); }                                    \
    template <class I> DEVICE __gpu::FloatWith<I> name(float a, I b) { return __GPU_LIBM(name##f)(a, (float)b); } \
    template <class I> DEVICE __gpu::FloatWith<I> name(I a, float b) { return __GPU_LIBM(name##f)((float)a, b); }
#define __GPU_EACH_MATHS_1(F)                                                                                      \
    F(sqrt) F(cbrt) F(exp) F(exp2) F(expm1) F(log) F(log2) F(log10) F(log1p) F(sin) F(cos) F(tan) F(asin) F(acos)  \
    F(atan) F(sinh) F(cosh) F(tanh) F(asinh) F(acosh) F(atanh) F(erf) F(erfc) F(tgamma) F(lgamma) F(fabs) F(floor) \
    F(ceil) F(trunc) F(round) F(rint)
#define __GPU_EACH_MATHS_2(F) \
    F(pow) F(atan2) F(hypot) F(fmod) F(remainder) F(fmin) F(fmax) F(fdim) F(copysign) F(nextafter)
#ifdef __GPU_HOST
__GPU_EACH_MATHS_1(__GPU_DECLARE_1)
__GPU_EACH_MATHS_2(__GPU_DECLARE_2)
#endif
__GPU_EACH_MATHS_1(__GPU_MATHS_1)
__GPU_EACH_MATHS_2(__GPU_MATHS_2)

template <class A, class B, class C, class... None, class R = typename __gpu::Common<A, B, C, None...>::Real>
DEVICE R fma(A a, B b, C c, None...) { return __GPU_IN(R, fma, (R)a, (R)b, (R)c); }
#define __GPU_FLOAT_FMA(A, B, C, result, ...) \
    template <__VA_ARGS__> DEVICE result fma(A a, B b, C c) { return __GPU_LIBM(fmaf)((float)a, (float)b, (float)c); }
__GPU_FLOAT_FMA(float, float, I, __gpu::FloatWith<I>, class I)
__GPU_FLOAT_FMA(float, I, float, __gpu::FloatWith<I>, class I)
__GPU_FLOAT_FMA(I, float, float, __gpu::FloatWith<I>, class I)
__GPU_FLOAT_FMA(float, I, J, __gpu::FloatWith<I>, class I, class J, class = __gpu::FloatWith<J>)
__GPU_FLOAT_FMA(I, float, J, __gpu::FloatWith<I>, class I, class J, class = __gpu::FloatWith<J>)
__GPU_FLOAT_FMA(I, J, float, __gpu::FloatWith<I>, class I, class J, class = __gpu::FloatWith<J>)
template <class A, class... None, class R = typename __gpu::Common<A, A, A, None...>::Real>
DEVICE R ldexp(A a, int power, None...) { return __GPU_IN(R, ldexp, (R)a, power); }

#ifdef __GPU_HOST
// These take any type that has the operators, not only numbers.
template <class T> DEVICE auto rsqrt(T a) { return 1 / sqrt(a); }
template <class T, class... None> DEVICE typename __gpu::If<!sizeof...(None), bool>::Type isnan(T a, None...) { return a != a; }
template <class T, class... None> DEVICE typename __gpu::If<!sizeof...(None), bool>::Type isinf(T a, None...) { return __builtin_isinf(a + 0.0f); }
template <class T, class... None> DEVICE typename __gpu::If<!sizeof...(None), bool>::Type isfinite(T a, None...) { return __builtin_isfinite(a + 0.0f); }
template <class T> DEVICE T abs(T a) {
    if constexpr (__gpu::IsNumber<T>::value) return __gpu::magnitude(a);
    else return a < 0 ? -a : a;
}
template <class A, class B> DEVICE auto min(A a, B b) { return b < a || __gpu::is_nan(a) ? b : a; }
template <class A, class B> DEVICE auto max(A a, B b) { return a < b || __gpu::is_nan(a) ? b : a; }
#else
__GPU_MATHS_1(rsqrt)
#define __GPU_TEST(name)                                                                        \
    template <class A, class... None, class R = typename __gpu::Common<A, A, A, None...>::Real> \
    DEVICE bool name(A a, None...) { return name((R)a); }
__GPU_TEST(isnan) __GPU_TEST(isinf) __GPU_TEST(isfinite)
template <class A, class... None> DEVICE typename __gpu::Common<A, A, A, None...>::Same abs(A a, None...) { return __gpu::magnitude(a); }
template <class A, class B, class... None>
DEVICE typename __gpu::Common<A, B, B, None...>::Same min(A a, B b, None...) { return b < a || __gpu::is_nan(a) ? b : a; }
template <class A, class B, class... None>
DEVICE typename __gpu::Common<A, B, B, None...>::Same max(A a, B b, None...) { return a < b || __gpu::is_nan(a) ? b : a; }
#ifdef __HIP_DEVICE_COMPILE__
// hiprtc would compare mixed types as doubles. The forms that name their first type take precedence.
namespace __gpu {
template <class A, class B> struct Mixed : Common<A, B, B> {};
template <class A> struct Mixed<A, A> {};
}
#define __GPU_MIXED(A)                                                                                                      \
    template <class B> DEVICE typename __gpu::Mixed<A, B>::Type min(A a, B b) { return b < a || __gpu::is_nan(a) ? b : a; } \
    template <class B> DEVICE typename __gpu::Mixed<A, B>::Type max(A a, B b) { return a < b || __gpu::is_nan(a) ? b : a; }
__GPU_EACH_INTEGER(__GPU_MIXED) __GPU_MIXED(float) __GPU_MIXED(double)
#endif
#endif

template <class T> DEVICE T clamp(T value, T low, T high) {
    const T raised = value < low || __gpu::is_nan(value) ? low : value;
    return high < raised || __gpu::is_nan(raised) ? high : raised;
}
// The first template parameter keeps `clamp<T>` from choosing this form.
template <int = 0, class A, class B, class C, class... None, class T = typename __gpu::Common<A, B, C, None...>::Type>
DEVICE T clamp(A value, B low, C high, None...) { return clamp<T>((T)value, (T)low, (T)high); }

template <class A, class... None, class T = __gpu::Integer<A, A, None...>> DEVICE T popcount(A a, None...) {
    return (T)(sizeof a == 8 ? popcount((u64)a) : popcount((u32)__gpu::bits_of(a)));
}
template <class A, class... None, class T = __gpu::Integer<A, A, None...>> DEVICE T clz(A a, None...) {
    return (T)(sizeof a == 8 ? clz((u64)a) : clz((u32)__gpu::bits_of(a)) - (32 - 8 * sizeof a));
}
template <class A, class B, class... None, class T = __gpu::Integer<A, B, None...>> DEVICE T mul_hi(A first, B second, None...) {
    const T a = (T)first, b = (T)second;
    if (sizeof a < 8) return (T)((u64)a * (u64)b >> 8 * sizeof a % 64);
    return (T)(mul_hi((u64)a, (u64)b) - (a < 0 ? (u64)b : 0) - (b < 0 ? (u64)a : 0));
}

// Atomics on volatile memory and on `long`, which is a third type beside i32 and i64.
#define __GPU_ATOMIC(T, Plain, op) \
    template <class = void> DEVICE T atomic##op(volatile T* at, T value) { return atomic##op((Plain*)at, (Plain)value); }
#define __GPU_ATOMICS(T, Plain)                                                                                          \
    __GPU_ATOMIC(T, Plain, _add) __GPU_ATOMIC(T, Plain, _sub) __GPU_ATOMIC(T, Plain, _and) __GPU_ATOMIC(T, Plain, _or)   \
    __GPU_ATOMIC(T, Plain, _xor) __GPU_ATOMIC(T, Plain, _min) __GPU_ATOMIC(T, Plain, _max) __GPU_ATOMIC(T, Plain, _xchg) \
    template <class = void> DEVICE T atomic_cmpxchg(volatile T* at, T expected, T value) {                               \
        return atomic_cmpxchg((Plain*)at, (Plain)expected, (Plain)value);                                                \
    }
__GPU_ATOMICS(i32, i32) __GPU_ATOMICS(u32, u32) __GPU_ATOMICS(i64, i64) __GPU_ATOMICS(u64, u64)
#ifdef __LP64__
__GPU_ATOMICS(long, i64) __GPU_ATOMICS(unsigned long, u64)
#else
__GPU_ATOMICS(long, i32) __GPU_ATOMICS(unsigned long, u32)
#endif
__GPU_ATOMIC(float, float, _add)
#if !defined(__CUDACC_RTC__) || __CUDA_ARCH__ >= 600
__GPU_ATOMIC(double, double, _add)
#endif
