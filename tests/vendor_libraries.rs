//! AMD's real libraries on a machine with no GPU. `cargo xtask ci vendors` installs them and
//! runs these, so they are ignored otherwise. Those named `any_hiprtc` also run on ROCm 5.

use gpu_algorithms::__private::Form;
use gpu_core::{Language, ParamKind, Scalar, Source};
use gpu_runtime::{Device, ErrorKind, Mirror};

const HISTOGRAM: &str = include_str!("../crates/gpu-runtime/examples/histogram.c");

const BIGNUM: &str = include_str!("../crates/gpu-runtime/examples/bignum_axpy.c");
const STENCIL: &str = include_str!("../crates/gpu-runtime/examples/brick_stencil.c");
const BUILT_IN_KERNELS: &str = include_str!("../crates/gpu-runtime/src/transfer/kernels.c");

/// The same structure as in the stencil example.
#[derive(Mirror)]
struct Field {
    adjacency: Vec<[i32; 6]>,
    bricks: Vec<[f32; 512]>,
}

#[derive(Mirror)]
struct Problem {
    weights: [f32; 2],
    fields: [Field; 2],
}

const WHOLE_PRELUDE: &str = "
CONSTANT i16 TABLE[2] = {1, 2};
VARIABLE u32 counter;
UNIFORM u32 setting;
DEVICE __attribute__((noinline)) u32 ids(u32 axis) { return local_id(axis) + local_size(axis) + group_id(axis) + group_count(axis); }
KERNEL void everything(i8 a, u16 b, i64 c, GLOBAL const u8* bytes, GLOBAL u32* total, GLOBAL i32* signed_total) {
    SHARED u32 tile[64];
    tile[local_id(0)] = ids(0) + ids(1) + ids(2) + global_id(1) + global_size(2);
    group_barrier();
    GRID_LOOP(i, c) atomic_add(total, tile[i % 64] + bytes[i] + b + counter + setting);
    atomic_add(signed_total, a + TABLE[b % 2]);
}";

#[test]
#[ignore = "needs ROCm's libraries and no AMD GPU"]
fn amds_runtime_says_that_it_has_no_device() {
    let hip = gpu_runtime::backends().into_iter().find(|it| it.name() == "hip").unwrap();
    let problem = &hip.problems()[0];
    assert!(hip.devices().is_empty() && problem.kind() == ErrorKind::NoDevice, "{problem}");
    assert!(
        problem.name().unwrap().starts_with("hipError") && problem.hint().is_some(),
        "{problem}"
    );
    assert_eq!(Device::open("hip").unwrap_err().kind(), ErrorKind::NoDevice);
}

#[test]
#[ignore = "needs ROCm's libraries"]
fn hiprtc_compiles_the_prelude_and_the_examples() {
    for architecture in ["gfx90a", "gfx942", "gfx1100", "gfx90a:sramecc+:xnack-"] {
        let source = [
            &Problem::c_declaration(),
            HISTOGRAM,
            BIGNUM,
            STENCIL,
            BUILT_IN_KERNELS,
            WHOLE_PRELUDE,
        ]
        .concat();
        let binary = gpu_hip::compile_for(architecture, &Source::new(&source)).unwrap();
        let kernels = binary.kernels.unwrap();
        let names: Vec<&str> = kernels.iter().map(|it| it.name.as_str()).collect();
        assert_eq!(
            (&names[..4], names.len()),
            (&["axpy", "batch", "count_bytes", "everything"][..], 10)
        );
        let words = &kernels[2].params.as_ref().unwrap()[0];
        assert_eq!((words.kind, words.scalar), (ParamKind::ConstPointer, Some(Scalar::U64)));
        assert!(
            String::from_utf8_lossy(&binary.image)
                .contains(&format!("amdgcn-amd-amdhsa--{architecture}"))
        );
    }
}

#[test]
#[ignore = "needs ROCm's libraries"]
fn hiprtc_compiles_the_suites_kernels_for_each_wavefront_width() {
    for (architecture, lanes) in [("gfx90a", 64), ("gfx942", 64), ("gfx1100", 32)] {
        let check = format!(
            "static_assert(LANE_COUNT == {lanes} && LANE_COUNT == __AMDGCN_WAVEFRONT_SIZE, \"\");\n"
        );
        let texts = [
            &check,
            include_str!("kernels/algorithms.c"),
            include_str!("kernels/builtins.c"),
            include_str!("kernels/exact.c"),
        ];
        let mut source = Source::new(texts.concat());
        source.contracts = false;
        let kernels = gpu_hip::compile_for(architecture, &source).unwrap().kernels.unwrap();
        let reduce =
            kernels.iter().find(|it| it.name == "reduce").unwrap().params.as_ref().unwrap();
        assert_eq!(
            (kernels.len(), reduce[2].kind, reduce[2].scalar),
            (18, ParamKind::Shared, Some(Scalar::I64))
        );
    }
}

#[test]
#[ignore = "needs ROCm's libraries"]
fn hiprtc_compiles_the_algorithms() {
    // With no host compiler and no OpenCL platform, this tries hiprtc alone.
    for source in gpu_tests::algorithm_sources(Form::MultiPass) {
        let by_hiprtc =
            source.try_compilers().into_iter().find(|it| it.backend() == "hip").unwrap();
        assert!(!by_hiprtc.signatures().unwrap().is_empty());
    }
}

#[test]
#[ignore = "needs ROCm's libraries"]
fn native_hip_gives_its_types_and_its_code_object_gives_sizes() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("on_disk.h"), "struct Point { float x, y, z; };").unwrap();
    let mut source = Source::new(
        "#include \"named.h\"
         extern \"C\" __global__ void plain(Point origin, const REAL* x, short n) {}
         template <class T> __global__ void generic(T* x) { x[threadIdx.x] = blockDim.x; }",
    );
    source.language = Language::Hip;
    source.headers.push(("named.h".into(), "#include <on_disk.h>".into()));
    source.include_paths.push(folder.path().into());
    source.defines.push(("REAL".into(), "double".into()));
    source.instances.push("generic<REAL>".into());
    let binary = gpu_hip::compile_for("gfx90a", &source).unwrap();
    let sizes = |kernels: &[gpu_core::KernelInfo], name: &str| -> Vec<_> {
        let params = kernels.iter().find(|it| it.name == name).unwrap().params.iter().flatten();
        params.map(|it| (it.kind, it.size.unwrap())).collect()
    };
    let compiled = binary.kernels.as_ref().unwrap();
    assert_eq!(
        sizes(compiled, "plain"),
        [(ParamKind::Value, 12), (ParamKind::ConstPointer, 8), (ParamKind::Value, 2)]
    );
    assert_eq!(sizes(compiled, "generic<REAL>"), [(ParamKind::MutPointer, 8)]);

    let id = "hipv4-amdgcn-amd-amdhsa--gfx90a";
    let header =
        [1, 24 + 32 + id.len(), binary.image.len(), id.len()].map(|it| (it as u64).to_le_bytes());
    let bundle =
        [b"__CLANG_OFFLOAD_BUNDLE__", header.as_flattened(), id.as_bytes(), &binary.image].concat();
    let loaded = gpu_hip::kernels(gpu_hip::unbundle(&bundle, "gfx90a:xnack-").unwrap()).unwrap();
    assert_eq!(sizes(&loaded, "plain"), [12, 8, 2].map(|size| (ParamKind::Opaque, size)));
    assert!(gpu_hip::unbundle(&bundle, "gfx942").unwrap_err().message().contains("it has: gfx90a"));
    assert!(
        gpu_hip::unbundle(&bundle[..999], "gfx90a").unwrap_err().message().contains("cut short")
    );
}

/// ROCm 5 knows these two architectures, and before 5.7 it has no signed 64-bit `atomicMin` or `atomicMax`.
#[test]
#[ignore = "needs ROCm's libraries"]
fn any_hiprtc_compiles_every_builtin_and_the_runtimes_kernels() {
    for architecture in ["gfx90a", "gfx1030"] {
        let source = Source::new(
            [include_str!("kernels/builtins.c"), BUILT_IN_KERNELS, WHOLE_PRELUDE].concat(),
        );
        let kernels = gpu_hip::compile_for(architecture, &source).unwrap().kernels.unwrap();
        for name in ["atomics_i64", "batch", "everything"] {
            assert!(kernels.iter().any(|it| it.name == name), "{name}");
        }
    }
}

#[test]
#[ignore = "needs ROCm's libraries"]
fn any_hiprtc_compiles_cxx17_unless_the_user_asks_for_another_standard() {
    for (standard, options) in [(2017, vec![]), (2014, vec!["-std=c++14".to_owned()])] {
        let mut source = Source::new(format!(
            "static_assert(__cplusplus / 100 == {standard}, \"\");
             KERNEL void k(GLOBAL i32* out) {{ register i32 one = 1; *out = one; }}"
        ));
        source.options = options;
        assert_eq!(gpu_hip::compile_for("gfx90a", &source).unwrap().kernels.unwrap()[0].name, "k");
    }
}

#[test]
#[ignore = "needs ROCm's libraries"]
fn any_hiprtc_takes_an_empty_header() {
    let mut source = Source::new("#include \"lib/empty.h\"\nKERNEL void k() {}");
    source.headers.push(("lib/empty.h".into(), String::new()));
    assert_eq!(gpu_hip::compile_for("gfx90a", &source).unwrap().kernels.unwrap()[0].name, "k");
}

#[test]
#[ignore = "needs ROCm's libraries"]
fn any_hiprtc_refuses_bad_input_clearly() {
    let error = gpu_hip::compile_for("gfx9999", &Source::new(HISTOGRAM)).unwrap_err();
    assert!(
        error.kind() == ErrorKind::Unsupported && error.message().contains("gfx90a"),
        "{error}"
    );
    let error = gpu_hip::compile_for("gfx90a", &Source::new("\nKERNEL void k() { undeclared; }"))
        .unwrap_err();
    assert!(
        error.kind() == ErrorKind::Compile && error.message().contains("kernel.c:2"),
        "{error}"
    );
}

#[test]
#[ignore = "needs ROCm's libraries"]
fn any_hiprtc_compiles_c99_and_the_supplied_headers() {
    let hip = "#include <hip/hip_runtime.h>\n#include <hip/hip_fp16.h>\n#include <stdint.h>
        __global__ void k(__half* x, uint32_t i) { x[threadIdx.x] = __float2half(i); }";
    for (text, language, kernel) in [
        (include_str!("kernels/c99.c"), Language::Portable, "normalize"),
        (include_str!("kernels/group.c"), Language::Portable, "chain"),
        (include_str!("kernels/formats.c"), Language::Portable, "philox"),
        (include_str!("kernels/library.cu"), Language::Cuda, "k"),
        (include_str!("kernels/no_includes.cu"), Language::Cuda, "k"),
        (hip, Language::Hip, "k"),
        (
            "__global__ void k(float* x, uint8_t i) { x[i] = std::sqrt(INFINITY); }",
            Language::Hip,
            "k",
        ),
    ] {
        for (architecture, is_fast) in [("gfx90a", false), ("gfx1030", true)] {
            let mut source = Source::new(text);
            source.language = language;
            source.fast_divide_sqrt = is_fast;
            let binary = gpu_hip::compile_for(architecture, &source)
                .unwrap_or_else(|error| panic!("{error}"));
            let kernels = binary.kernels.unwrap();
            assert!(kernels.iter().any(|it| it.name == kernel && it.params.is_some()), "{kernel}");
            assert!(!kernels.iter().any(|it| it.name == "external"));
        }
    }
}

/// No AMD GPU runs the generated test, so this checks what can be known without one: that each call has one meaning,
/// and the right type.
#[test]
#[ignore = "needs ROCm's libraries"]
fn any_hiprtc_resolves_the_builtins_for_every_mix_of_types() {
    let source = Source::new(include_str!("kernels/result_types.c"));
    gpu_hip::compile_for("gfx90a", &source).unwrap_or_else(|error| panic!("{error}"));
}
