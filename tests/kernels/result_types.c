// Asserts the result type of each kind of built-in function, for every mix of types. It is for the C++ backends.
template <class A, class B> constexpr bool is = false;
template <class A> constexpr bool is<A, A> = true;
template <class T> struct Maths { typedef double Type; };
template <> struct Maths<float> { typedef float Type; };

template <class A, class B> DEVICE void check_two(A a, B b) {
    typedef typename Maths<decltype(a + b)>::Type Real;
    static_assert(is<decltype(pow(a, b)), Real> && is<decltype(fmin(a, b)), Real> && is<decltype(atan2(a, b)), Real>, "");
    static_assert(is<decltype(copysign(a, b)), Real> && is<decltype(fma(a, b, a)), Real> && is<decltype(fma(b, a, 1)), Real>, "");
    typedef decltype(true ? A() : B()) Common;
    static_assert(is<decltype(min(a, b)), Common> && is<decltype(max(a, b)), Common> && is<decltype(clamp(a, b, b)), Common>, "");
}
template <class A, class... All> DEVICE void check_one(A a, All... all) {
    typedef typename Maths<A>::Type Real;
    static_assert(is<decltype(sqrt(a)), Real> && is<decltype(rsqrt(a)), Real> && is<decltype(ldexp(a, 1)), Real>, "");
    static_assert(is<decltype(abs(a)), A> && sizeof(isnan(a)) <= 4, "");
    (check_two(a, all), ...);
}
template <class... All> DEVICE void check(All... all) { (check_one(all, all...), ...); }

KERNEL void k() { check(i8(), u8(), i16(), u16(), i32(), u32(), i64(), u64(), 0l, 0ul, 0.0f, 0.0); }
