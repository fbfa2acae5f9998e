//! A portable source means what C99 says on every backend, and what compiled with release 0.1.0 still compiles.

use std::fs;

use gpu_runtime::{Device, ErrorKind, Grid, Kernel, Language, SharedArray, Source};
use gpu_tests::{Case, Skip, Target, cases};

use crate::compiling::byte_order_mark;
use crate::kernels::kernel;
use crate::processes::child;
use crate::refused;

const C99: &str = include_str!("../kernels/c99.c");
const START: &str = "KERNEL void k(GLOBAL u32* out, GLOBAL const i32* in)";

pub const CASES: &[Case] = cases![
    types_keywords_names_and_standard_headers_are_c99s,
    compound_literals_and_designators_work_in_headers_too,
    long_long_has_64_bits_in_every_kind_of_header_and_macro,
    a_latin_1_comment_is_harmless,
    a_shared_array_is_a_pointer,
    a_kernel_needs_no_parameters,
    a_plain_helper_gets_its_own_groups_shared_memory,
    the_prelude_takes_no_name_that_a_source_had,
    a_macro_may_have_a_name_that_the_prelude_or_a_header_uses,
    a_backends_own_features_still_compile,
    a_sources_own_header_wins_over_a_supplied_one,
    a_missing_headers_error_says_where_it_looked,
    a_cuda_file_gets_the_c_and_cxx_headers,
    fast_division_is_close,
    no_cache_confuses_fast_and_exact_division,
    no_division_and_no_private_array_ends_the_process,
    printf_prints_and_a_failed_assertion_says_where,
];

/// Runs a kernel that takes the parameters of `START` as one item, and returns the start of `out`.
fn run(kernel: &Kernel, device: &Device) -> gpu_runtime::Result<[u32; 2]> {
    let stream = device.stream();
    let mut out = stream.zeros::<u32>(2)?;
    let input = stream.upload(&(0..256).collect::<Vec<i32>>())?;
    // SAFETY: the kernels of this module stay within two results and 256 inputs.
    unsafe { stream.launch(kernel, Grid::new([1], [1]), (&mut out, &input)) }?;
    Ok([stream.get(&out, 0)?, stream.get(&out, 1)?])
}

/// Returns the first result of the source's kernel `k`.
#[track_caller]
fn result(device: &Device, source: impl Into<Source>) -> u32 {
    let kernel = device.compile(source.into()).and_then(|module| module.kernel("k"));
    kernel.and_then(|kernel| run(&kernel, device)).unwrap_or_else(|error| panic!("{error}"))[0]
}

fn types_keywords_names_and_standard_headers_are_c99s(target: &Target) {
    let device = target.open();
    let module = device.compile(C99).unwrap_or_else(|error| panic!("{error}"));
    let mut checks = 0;
    for name in module.kernel_names() {
        assert!(
            C99.contains(&format!("({name})")) || C99.contains(&format!("void {name}(")),
            "{name}"
        );
        let [count, failed_line] = run(&module.kernel(name).unwrap(), &device).unwrap();
        assert_eq!(failed_line, 0, "in {name}");
        checks += count as usize;
    }
    assert_eq!(checks, C99.matches(" CHECK(").count() - 1);
}

fn compound_literals_and_designators_work_in_headers_too(target: &Target) -> Result<(), Skip> {
    let device = target.open();
    if target.backend == "hip" && device.info().architecture().starts_with("sm_") {
        return Err(Skip("the HIP fixture compiles with NVRTC, which is not hiprtc in this"));
    }
    let folder = tempfile::tempdir().unwrap();
    let header = "#pragma once\ntypedef struct { i32 x, y, z; } P;\nDEVICE P swapped(P p) { return (P){p.y, p.x, p.z}; }";
    fs::write(folder.path().join("p.h"), header).unwrap();
    let text = format!(
        "#include \"p.h\"\n#include <p.h>\n{START} {{ const P p = swapped((P){{.x = in[1], .z = in[3]}}); *out = 100 * p.x + 10 * p.y + p.z; }}"
    );
    assert_eq!(result(&device, Source::new(text).include_path(folder.path())), 13);
    Ok(())
}

fn long_long_has_64_bits_in_every_kind_of_header_and_macro(target: &Target) {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().join("a folder");
    fs::create_dir_all(root.join("include/sub")).unwrap();
    for (path, text) in [
        ("include/sub/first.h", "#include \"beside.h\"\n#include \"../../above.h\"\n"),
        ("include/sub/beside.h", &format!("{}typedef long long A;\r\n", byte_order_mark(target))),
        ("above.h", "#define B 1LL"),
        ("include/by_macro.h", "typedef unsigned long long C;"),
        ("absolute.h", "typedef long long D;"),
    ] {
        fs::write(root.join(path), text).unwrap();
    }
    let text = format!(
        "#include <sub/first.h>\n#include CHOSEN\n#include \"{}/absolute.h\"\n#include \"named.h\"
         {START} {{ *out = sizeof(A) + sizeof(B) + sizeof(C) + sizeof(D) + sizeof(E) + sizeof(F) + sizeof(G); }}",
        root.display()
    );
    let source = Source::new(text)
        .include_path(root.join("include"))
        .define("CHOSEN", "\"by_macro.h\"")
        .header("named.h", "typedef long long E;")
        .define("F", "unsigned long long")
        .option("-DG=1ULL");
    assert_eq!(result(&target.open(), source), 7 * 8);
}

fn a_latin_1_comment_is_harmless(target: &Target) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("k.c");
    fs::write(folder.path().join("h.h"), b"/* 5 \xb5m */ #define FIVE 5ULL // \xe9\n").unwrap();
    fs::write(
        &path,
        [b"// caf\xe9\n#include \"h.h\"\n", START.as_bytes(), b"{ *out = FIVE; }"].concat(),
    )
    .unwrap();
    assert_eq!(result(&target.open(), Source::from_file(path).unwrap()), 5);
}

fn a_shared_array_is_a_pointer(target: &Target) {
    let device = target.open();
    let stream = device.stream();
    let source = "
        KERNEL void k(GLOBAL u32* out, SHARED_ARRAY(u32) words, SHARED_ARRAY(u32) others) {
            SHARED u32 declared[2];
            SHARED_PTR u32* start = out[0] ? declared : words;
            for (u32 value = 10; value < 18; value++) *words++ = value;
            words -= 3;
            out[0] = *--words;
            words += 2;
            out[1] = words - start;
            out[2] = ((SHARED_PTR u8*)words)[4];
            others = words;
            words = declared;
            *words = 99;
            out[3] = declared[0] + *others;
        }";
    let mut out = stream.zeros::<u32>(4).unwrap();
    let array = SharedArray::<u32>::new(8);
    // SAFETY: the item writes four results, and eight elements of the array.
    unsafe {
        stream.launch(&kernel(&device, source), Grid::new([1], [1]), (&mut out, array, array))
    }
    .unwrap();
    assert_eq!(stream.download(&out).unwrap(), [14, 6, 17, 99 + 16]);
}

fn a_kernel_needs_no_parameters(target: &Target) {
    let device = target.open();
    let stream = device.stream();
    let module = device.compile("KERNEL void empty() {} KERNEL void also(void) {}").unwrap();
    // SAFETY: the compiler has just made the binary.
    let loaded = unsafe { device.load_binary(module.binary()) }.unwrap();
    let one = Grid::new([1], [1]);
    for kernel in [module.kernel("empty"), module.kernel("also"), loaded.kernel("empty")] {
        // SAFETY: the kernels do nothing.
        unsafe { stream.launch(&kernel.unwrap(), one, ()) }.unwrap();
    }
    stream.synchronize().unwrap();
    // SAFETY: as above.
    refused(
        unsafe { stream.launch(&module.kernel("also").unwrap(), one, (1,)) },
        ErrorKind::ArgumentMismatch,
        &["takes 0"],
    );
}

fn a_plain_helper_gets_its_own_groups_shared_memory(target: &Target) -> Result<(), Skip> {
    target.needs_speed()?;
    let device = target.open();
    let stream = device.stream();
    let source = "
        static u32 total(SHARED_PTR u32* all, u32 own) {
            all[local_id(0)] = own;
            group_barrier();
            u32 sum = 0;
            for (u32 at = 0; at < 64; at++) sum += all[at];
            group_barrier();
            return sum;
        }
        KERNEL void k(GLOBAL u32* out) {
            SHARED u32 tile[64];
            out[global_id(0)] = total(tile, total(tile, group_id(0)));
        }";
    let groups = 5000;
    let mut out = stream.zeros::<u32>(64 * groups).unwrap();
    // SAFETY: each item has an element.
    unsafe { stream.launch(&kernel(&device, source), Grid::new([groups], [64]), (&mut out,)) }
        .unwrap();
    assert!(
        stream
            .download(&out)
            .unwrap()
            .into_iter()
            .eq((0..64 * groups as u32).map(|it| it / 64 * 4096))
    );
    Ok(())
}

fn the_prelude_takes_no_name_that_a_source_had(target: &Target) -> Result<(), Skip> {
    target.needs_own_compiler()?;
    let device = target.open();
    for (declarations, seven) in [
        (
            "typedef u16 f16, bf16; typedef struct { float x; } f32x4, Group; CONSTANT i32 WARP_SIZE = 3;
             DEVICE u32 group_sum(u32 a) { return a + WARP_SIZE; } typedef u16 uint8_t;",
            "group_sum(2) + sizeof(uint8_t)",
        ),
        ("#define restrict\n#define min(a, b) ((a) + (b))", "min(in[3], 4)"),
        ("OVERLOADED u32 size(long a) { return 7; } OVERLOADED u32 size(long long a) { return 0; }", "size(1L)"),
        ("DEVICE float atomic_max(GLOBAL volatile float* at, float a) { return a + 1; }", "atomic_max((GLOBAL float*)out, 6.0f)"),
        ("typedef struct { i32 min, max, abs, step; } S; CONSTANT S LIMITS = {1, 7, 0, 0};", "max(LIMITS.min, LIMITS.max)"),
    ] {
        let text = format!("{declarations}\n{START} {{ *out = {seven}; }}");
        assert_eq!(result(&device, &text), 7, "{text}");
    }
    Ok(())
}

fn a_macro_may_have_a_name_that_the_prelude_or_a_header_uses(target: &Target) {
    let text = format!(
        "#include <gpu/group.h>\n#include <gpu/random.h>\n#include <math.h>\n{START} {{ *out = (T)pow(A + R + I, 1) + NONE + lane_id(); }}"
    );
    let options = ["-DA=1", "-DR=2", "-DI", "-DNONE=3"];
    // NVRTC's own built-in header has a `T`, which an option would replace.
    let source = Source::new(text).define("T", "float");
    assert_eq!(result(&target.open(), options.into_iter().fold(source, Source::option)), 7);
}

fn a_backends_own_features_still_compile(target: &Target) -> Result<(), Skip> {
    target.needs_own_compiler()?;
    let cxx = [
        ("DEVICE i32 twice(i32 restrict) { return 2 * restrict; }", "twice(in[3]) + 1"),
        (
            "struct V { float x; }; DEVICE V max(V a, V b) { return {::max(a.x, b.x)}; }",
            "max(V{7}, V{2}).x",
        ),
        (
            "DEVICE float pow(float a, u32 b) { return a + b; } DEVICE u32 popcount(i32) { return 2; }",
            "pow(3.0f, 2u) + popcount(in[1])",
        ),
        ("", "clamp<i32>(-in[1], 7, 9u)"),
    ];
    let host = [
        (
            "#include <algorithm>\n#include <cmath>\nusing namespace std;",
            "max(in[2], 5) + sqrt(abs(-4))",
        ),
        ("DEVICE i32 undefined(); DEVICE i32 unused() { return undefined(); }", "*max(in + 7, in)"),
    ];
    let opencl = [
        ("", "max((float4)(4), 1.0f).y + abs((int2)(-1)).x + abs(-2.0f)"),
        ("", "sqrt(((float4)(49)).xy).y + (sizeof(1ULL) - 8)"),
        (
            "typedef struct { float x; } V; DEVICE float length(V a) { return a.x; }",
            "dot((float2)(1, 2), (float2)(1, 3))",
        ),
    ];
    let all = match target.backend {
        "opencl" => opencl.to_vec(),
        "host" => [&cxx[..], &host].concat(),
        _ => cxx.to_vec(),
    };
    let device = target.open();
    for (declarations, seven) in all {
        let text = format!("{declarations}\n{START} {{ *out = {seven}; }}");
        assert_eq!(result(&device, &text), 7, "{text}");
    }
    Ok(())
}

fn a_sources_own_header_wins_over_a_supplied_one(target: &Target) {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("assert.h"), "#define THREE 3").unwrap();
    let source = Source::new(format!(
        "#include <gpu/half.h>\n#include <assert.h>\n{START} {{ *out = THREE + FOUR; }}"
    ))
    .header("gpu/half.h", "#define FOUR 4")
    .include_path(folder.path());
    assert_eq!(result(&target.open(), source), 7);
}

fn a_missing_headers_error_says_where_it_looked(target: &Target) {
    let folder = tempfile::tempdir().unwrap();
    let source =
        Source::new("#include <stdint.h>\n#include \"absent.h\"").include_path(folder.path());
    let path = folder.path().to_str().unwrap();
    refused(target.open().compile(source), ErrorKind::Compile, &["absent.h", "looked for", path]);
}

fn a_cuda_file_gets_the_c_and_cxx_headers(target: &Target) -> Result<(), Skip> {
    if !["cuda", "hip"].contains(&target.backend) {
        return Err(Skip("it takes no CUDA C++"));
    }
    let source = Source::new(include_str!("../kernels/library.cu")).language(Language::Cuda);
    let device = target.open();
    assert_eq!(result(&device, source), 7);
    let includes_nothing = concat!("extern \"C\" ", include_str!("../kernels/no_includes.cu"));
    assert_eq!(result(&device, Source::new(includes_nothing).language(Language::Cuda)), 7);
    Ok(())
}

fn fast_division_is_close(target: &Target) {
    let text = format!("{START} {{ *out = as_uint(sqrt((float)in[10]) / in[7]); }}");
    let exact = (10f32.sqrt() / 7.0).to_bits();
    let device = target.open();
    assert_eq!(result(&device, &text), exact);
    assert!(result(&device, Source::new(text).fast_divide_sqrt(true)).abs_diff(exact) <= 6);
}

fn no_cache_confuses_fast_and_exact_division(target: &Target) {
    let device = target.open();
    // The reference divides in `double`. The tiny term keeps a compiler from turning that into a `float` division.
    let inexact = |first: u32, fast: bool| {
        let text = format!(
            "{START} {{ for (int i = {first}; i < 256; i++) for (int j = 1; j < 256; j++) \
             *out += (float)in[i] / in[j] != (float)(in[i] / (in[j] + 1e-13)); }}"
        );
        result(&device, Source::new(text).fast_divide_sqrt(fast))
    };
    let exact_first = [inexact(1, false), inexact(1, true)];
    let fast_first = [inexact(2, true), inexact(2, false)];
    assert_eq!([exact_first[0], fast_first[1]], [0, 0]);
    if target.name == "cuda" {
        assert!(exact_first[1] > 0 && fast_first[0] > 0, "{exact_first:?} {fast_first:?}");
    }
}

fn no_division_and_no_private_array_ends_the_process(target: &Target) -> Result<(), Skip> {
    if target.name != "host" {
        return Err(Skip("it is about the host's own code"));
    }
    let device = target.open();
    let divisions = format!(
        "#define ALL(T, lowest) {{ volatile T zero = 0, minus_one = -1, least = lowest, nine = 9, two = -2, sink; \\
            sink = nine / zero; sink = nine % zero; sink = least / minus_one; sink = least % minus_one; \\
            out[0] += (T)(nine / minus_one) == (T)((T)-1 < 0 ? -9 : 0) && nine % two == ((T)-1 < 0 ? 1 : 9); }}
        {START} {{
            ALL(i8, -128) ALL(u8, 0) ALL(i16, -32768) ALL(u16, 0) ALL(i32, 1u << 31) ALL(u32, 0) ALL(i64, 1ull << 63) ALL(u64, 0)
            const i32 divisor = in[1] ? 0 : in[2];
            out[1] = in[9] / divisor;
        }}"
    );
    assert_eq!(result(&device, divisions), 8);

    let array = |len: u64, waits: &str| {
        format!(
            "{START} {{ volatile i32 big[{len}]; for (u64 at = 0; at < {len}; at += 999) big[at] = in[7]; {waits} *out = big[999]; }}"
        )
    };
    assert_eq!(result(&device, array(3 << 20, "")), 7);
    let stream = device.stream();
    let mut out = stream.zeros::<u32>(1).unwrap();
    let input = stream.upload(&[7; 8]).unwrap();
    // SAFETY: the items read `in[7]`, and all write the same result.
    unsafe {
        stream.launch(
            &kernel(&device, &array(1 << 20, "group_barrier();")),
            Grid::new([4], [8]),
            (&mut out, &input),
        )
    }
    .unwrap();
    assert_eq!(stream.get(&out, 0).unwrap(), 7);
    refused(
        run(&kernel(&device, &array(400 << 20, "")), &device),
        ErrorKind::OutOfMemory,
        &["private", "MiB"],
    );
    assert_eq!(result(&device, array(1000, "")), 7);
    Ok(())
}

pub fn print_and_fail_an_assertion(selector: &str) {
    let device = Device::open(selector).unwrap();
    let includes = "#include <assert.h>\n#include <stdio.h>\n";
    let prints = format!(
        "{includes}{START} {{ printf(\"%d %lld %llu %.1f\\n\", in[5], -1LL << 40, (u64)sizeof(u64), 0.5f); }}"
    );
    result(&device, prints);
    let fails = format!("{includes}{START} {{\nassert(in[1] == 1);\nassert(in[1] == 2); }}");
    result(&device, Source::new(&fails).define("NDEBUG", 1));
    if let Err(error) = run(&kernel(&device, &fails), &device) {
        println!("{:?}: {error}", error.kind());
    }
}

fn printf_prints_and_a_failed_assertion_says_where(target: &Target) -> Result<(), Skip> {
    target.needs_own_compiler()?;
    let output = child(target, "print").output().unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && printed.contains("5 -1099511627776 8 0.5\n"), "{printed}");
    // NVIDIA's OpenCL may lose a kernel's output when the kernel stops.
    let is_nvidias_opencl =
        target.backend == "opencl" && target.open().info().architecture().starts_with("sm_");
    assert!(is_nvidias_opencl || printed.contains("in[1] == 2"), "{printed}");
    assert!(target.backend == "opencl" || printed.contains("kernel.c:5"), "{printed}");
    // Its error depends on which call first sees the fault.
    let is_lost = printed.contains("DeviceLost")
        || is_nvidias_opencl && printed.contains("CL_OUT_OF_RESOURCES");
    assert_eq!(is_lost, target.backend != "opencl" || is_nvidias_opencl, "{printed}");
    Ok(())
}
