//! NVIDIA's real compilers, over the fake driver. `cargo xtask ci vendors` installs each release and runs this
//! with `CUDA_PATH` at its folder and `NVRTC_MAJOR` as its major version, so it is ignored otherwise.

use std::env;

use gpu_algorithms::__private::Form;
use gpu_runtime::{Checks, Device, ErrorKind, KernelCache, Language, Source};

use crate::installation::{CUDA, with};

const BUILT_IN_KERNELS: &str = include_str!("../../crates/gpu-runtime/src/transfer/kernels.c");
const SUITE: [&str; 3] = [
    include_str!("../kernels/algorithms.c"),
    include_str!("../kernels/builtins.c"),
    include_str!("../kernels/exact.c"),
];

/// Runs `body` with a fake driver of the same major version as NVRTC, and a GPU of that major compute capability.
#[track_caller]
fn with_nvrtc(capability: &str, body: impl FnOnce(Device, u32)) {
    let major: u32 = env::var("NVRTC_MAJOR").expect("NVRTC_MAJOR is set").parse().unwrap();
    let version = (major * 1000 + 20).to_string();
    let variables = [("FAKE_VERSION", version.as_str()), ("FAKE_CAPABILITY", capability)];
    with(&[CUDA], &variables, || body(Device::open("cuda:0").unwrap(), major));
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_the_prelude_and_the_built_in_kernels() {
    // No release knows sm_190, so that device gets PTX.
    for (capability, is_cubin) in [("9", true), ("19", false)] {
        with_nvrtc(capability, |device, major| {
            let check = format!("static_assert(__CUDACC_VER_MAJOR__ == {major}, \"\");\n");
            let built_in = device.compile(check + BUILT_IN_KERNELS).unwrap();
            assert!(built_in.kernel("rows_16").is_ok() && built_in.kernel("batch").is_ok());
            assert_eq!(built_in.binary().starts_with(b"\x7fELF"), is_cubin);

            let suite = device.compile(Source::new(SUITE.concat()).contract_fma(false)).unwrap();
            assert_eq!(suite.kernel("reduce").unwrap().checks(), Checks::Types);
            assert!(suite.kernel("atomics_i64").is_ok() && suite.kernel("exact_f64").is_ok());
        });
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_the_algorithms() {
    with_nvrtc("9", |device, _| {
        for source in gpu_tests::algorithm_sources(Form::SinglePass) {
            let module = device.compile(source).unwrap();
            assert!(
                module
                    .kernel_names()
                    .all(|it| module.kernel(it).unwrap().checks() == Checks::Types)
            );
        }
    });
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_cxx17_unless_the_user_asks_for_another_standard() {
    with_nvrtc("8", |device, _| {
        let source = |standard: u32| {
            let text = "#include \"empty.h\"
                static_assert(__cplusplus / 100 == STANDARD, \"\");
                __global__ void k(int* out) { register int one = 1; *out = one; }";
            Source::new(text)
                .language(Language::Cuda)
                .header("empty.h", "")
                .define("STANDARD", standard)
        };
        for source in
            [source(2017), source(2014).option("-std=c++14"), source(2014).option("--std=c++14")]
        {
            assert!(device.compile(source).unwrap().kernel("k").is_ok());
        }
        let error = device.compile("\nKERNEL void k() { undeclared; }").unwrap_err();
        assert!(
            error.kind() == ErrorKind::Compile && error.message().contains("kernel.c(2)"),
            "{error}"
        );
    });
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_c99_and_the_supplied_headers() {
    with_nvrtc("8", |device, _| {
        for (text, language, kernel) in [
            (include_str!("../kernels/c99.c"), Language::Portable, "normalize"),
            (include_str!("../kernels/group.c"), Language::Portable, "chain"),
            (include_str!("../kernels/formats.c"), Language::Portable, "philox"),
            (include_str!("../kernels/result_types.c"), Language::Portable, "k"),
            (include_str!("../kernels/library.cu"), Language::Cuda, "k"),
            (include_str!("../kernels/no_includes.cu"), Language::Cuda, "k"),
            ("KERNEL void k(GLOBAL float* x) { *x = pow(*x, R + I); }", Language::Portable, "k"),
        ] {
            let module = device.compile(
                Source::new(text)
                    .language(language)
                    .fast_divide_sqrt(true)
                    .option("-DR=1")
                    .option("-DI=2"),
            );
            assert_eq!(
                module
                    .and_then(|it| it.kernel(kernel))
                    .unwrap_or_else(|error| panic!("{error}"))
                    .checks(),
                Checks::Types
            );
        }
    });
}

#[test]
#[ignore = "needs NVRTC"]
fn the_setting_for_division_and_sqrt_chooses_the_instructions() {
    // No release knows sm_190, so the binary is PTX.
    with_nvrtc("19", |device, _| {
        let text = "KERNEL void k(GLOBAL float* x) { x[0] = sqrt(x[1]) / x[2]; }";
        for (fast, instructions) in
            [(false, ["div.rn", "sqrt.rn"]), (true, ["div.full", "sqrt.approx"])]
        {
            let module = device.compile(Source::new(text).fast_divide_sqrt(fast)).unwrap();
            let ptx = String::from_utf8_lossy(module.binary());
            assert!(instructions.iter().all(|it| ptx.contains(it)), "{ptx}");
        }
    });
}

#[test]
#[ignore = "needs NVRTC"]
fn the_toolkits_headers_are_found_in_pypis_packages_and_cached() {
    with_nvrtc("8", |_, _| {
        let cache = tempfile::tempdir().unwrap();
        let device = Device::builder()
            .select("cuda:0")
            .kernel_cache(KernelCache::at(&cache))
            .open()
            .unwrap();
        let text = "#include <stdint.h>\n#include <cuda_runtime.h>\n#include \"cuda_fp16.h\"\n#include <cuda_bf16.h>
            #include <cuda/std/limits>\n#include <climits>\n#include <tuple>
            __global__ void k(__half* out, const __nv_bfloat16* in, int64_t* most) {
                *out = __float2half(std::get<0>(std::make_tuple(__bfloat162float(*in))));
                *most = cuda::std::numeric_limits<int64_t>::max() - INT_MAX;
            }";
        let compile = |text: &str| device.compile(Source::new(text).language(Language::Cuda));
        let was_cached =
            [(); 2].map(|()| compile(text).unwrap_or_else(|error| panic!("{error}")).was_cached());
        assert_eq!(was_cached, [false, true]);

        let error = compile("#include <cuda_absent.h>").unwrap_err().to_string();
        let root = env::var("CUDA_PATH").unwrap();
        assert!(
            error.contains("cuda_absent.h")
                && error.contains(&format!("{root}/"))
                && error.contains("/usr/local/cuda"),
            "{error}"
        );
    });
}
