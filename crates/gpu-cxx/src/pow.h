// CUDA's pow(x, int) multiplies repeatedly, so its error grows with the exponent. No overload can take precedence over it.
// The macro gives an `int` exponent a type of its own instead, and that quick way is kept for small exponents only.
namespace __gpu {
struct Exponent {
    int value;
    DEVICE operator int() const { return value; }
};
template <class T> DEVICE T __exponent(T value) { return value; }
DEVICE Exponent __exponent(int value) { return {value}; }
}
template <class A, class R = typename __gpu::Common<A, A, A>::Real> DEVICE R pow(A a, __gpu::Exponent b) {
    return (u32)b.value <= 8 ? (R)pow((R)a, b.value) : pow((R)a, (R)b.value);
}
#define pow(a, b) pow(a, __gpu::__exponent(b))
