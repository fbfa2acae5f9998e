// What a file written for nvcc or hipcc commonly includes. The kernel writes 7.
#include <algorithm>
#include <cassert>
#include <cfloat>
#include <climits>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <cuda.h>
#include <cuda_runtime.h>
#include <device_launch_parameters.h>
#include <limits>
#include <stdint.h>
#include <type_traits>
#include <utility>

static_assert(std::is_same_v<std::make_unsigned_t<std::int32_t>, uint32_t> && std::is_signed_v<float>, "");
static_assert(std::is_same<std::common_type_t<int, const float&>, float>::value && !std::is_integral<float>::value, "");
static_assert(std::is_same_v<std::decay_t<const int (&)[2]>, const int*> && std::is_convertible_v<int, double>, "");
static_assert(std::is_same_v<std::conditional_t<std::is_pointer_v<int* const>, char, int>, char>, "");
static_assert(std::numeric_limits<int64_t>::lowest() == LLONG_MIN && std::numeric_limits<uint8_t>::digits == 8, "");
static_assert(std::numeric_limits<float>::infinity() > FLT_MAX && std::numeric_limits<double>::epsilon() == DBL_EPSILON, "");
static_assert(std::make_index_sequence<3>::size() == 3 && std::min(3, 2) == 2 && UINT32_MAX == 0xffffffff, "");

struct Pair { int a; float b; };
static_assert(offsetof(Pair, b) == 4, "");

constexpr float LOWEST = -INFINITY;
constexpr int rounded_up(int value, int step) { return (value + step - 1) / step * step; }

template <class T> __device__ std::enable_if_t<std::is_floating_point<T>::value, T> root(T value) { return std::sqrt(value); }

__global__ void k(std::uint32_t* out, const int32_t* in) {
    auto both = std::make_pair(in[1], in[9]);
    std::swap(both.first, both.second);
    Pair copy;
    const Pair pair = {std::move(both.first), std::max(LOWEST, 2.0f)};
    std::memcpy(&copy, &pair, sizeof copy);
    assert(!std::isnan(copy.b));
    *out = root((float)copy.a) + std::abs(-copy.b) + rounded_up(in[1], 2) + std::lround(M_PI) - 3;
}
