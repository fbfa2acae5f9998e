//! The headers that NVRTC and hiprtc lack, but that kernels written for nvcc and hipcc include.

use gpu_core::Language;
use gpu_core::headers::{self, Header};

/// Builds a header that includes another, and makes names from it available in `std`.
macro_rules! in_std {
    ($name:literal includes $other:literal $(, $using:literal)*) => {
        ($name, concat!("#include <", $other, ">\n", $("namespace std { using ", $using, "; }\n"),*))
    };
}

const BOTH: [Header; 20] = [
    ("algorithm", include_str!("../include/algorithm")),
    ("cmath", include_str!("../include/cmath")),
    ("cstddef", include_str!("../include/cstddef")),
    ("cstdint", include_str!("../include/cstdint")),
    ("limits", include_str!("../include/limits")),
    ("type_traits", include_str!("../include/type_traits")),
    ("utility", include_str!("../include/utility")),
    in_std!("cassert" includes "assert.h"),
    in_std!("cfloat" includes "float.h"),
    in_std!("climits" includes "limits.h"),
    in_std!("cinttypes" includes "cstdint"),
    in_std!("cstdio" includes "cstddef", "::printf"),
    in_std!("cstdlib" includes "cstddef", "::abs", "::labs", "::llabs", "::malloc", "::free"),
    in_std!("cstring" includes "cstddef", "::memcpy", "::memset"),
    in_std!("inttypes.h" includes "stdint.h"),
    // The compiler has the functions of these that a kernel can call.
    in_std!("stdlib.h" includes "stddef.h"),
    in_std!("string.h" includes "stddef.h"),
    in_std!("cuda.h" includes "stdint.h"),
    in_std!("device_launch_parameters.h" includes "stddef.h"),
    in_std!("cuda_runtime.h" includes "stddef.h"),
];

/// These come from libcu++, which is among the toolkit's headers.
const NVRTC: [Header; 5] = [
    in_std!("array" includes "cuda/std/array", "::cuda::std::array"),
    in_std!("complex" includes "cuda/std/complex", "::cuda::std::complex"),
    in_std!("functional" includes "cuda/std/functional", "::cuda::std::plus", "::cuda::std::multiplies", "::cuda::std::less", "::cuda::std::greater"),
    in_std!("tuple" includes "cuda/std/tuple", "::cuda::std::tuple", "::cuda::std::get", "::cuda::std::make_tuple", "::cuda::std::tie"),
    // NVRTC has its contents built in.
    ("initializer_list", "\n"),
];

/// hiprtc has the contents of HIP's main headers built in.
const HIPRTC: [Header; 4] = [
    in_std!("hip/hip_runtime.h" includes "stdint.h"),
    in_std!("hip/hip_fp16.h" includes "stdint.h"),
    in_std!("hip/hip_runtime_api.h" includes "stdint.h"),
    in_std!("cuda_fp16.h" includes "stdint.h"),
];

/// Returns the headers to supply for a source in `language`.
pub(crate) fn supplied(language: Language, is_nvrtc: bool) -> impl Iterator<Item = Header> {
    let portable: &[_] = if language == Language::Portable { &headers::PORTABLE } else { &[] };
    let vendors: &[_] = if is_nvrtc { &NVRTC } else { &HIPRTC };
    portable.iter().chain(&headers::STANDARD).chain(&BOTH).chain(vendors).copied()
}

/// Returns the text of the headers that this crate adds to those of `gpu_core`.
pub(crate) fn all_text() -> String {
    BOTH.iter().chain(&NVRTC).chain(&HIPRTC).flat_map(|&(name, text)| [name, text]).collect()
}
