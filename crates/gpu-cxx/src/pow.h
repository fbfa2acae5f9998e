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
    if ((u32)b.value > 8) return pow((R)a, (R)b.value);
    // NVRTC 11 cannot link its own pow(float, int).
    const R x = (R)a, square = x * x, fourth = square * square;
    if (b.value == 8) return fourth * fourth;
    return (b.value & 1 ? x : 1) * (b.value & 2 ? square : 1) * (b.value & 4 ? fourth : 1);
}
#define pow(a, b) pow(a, __gpu::__exponent(b))
