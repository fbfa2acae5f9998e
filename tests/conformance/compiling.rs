//! A source's settings, native languages, signatures, and ready-made binaries.

use std::fs;

use gpu_runtime::{
    ByValue, Checks, Device, ErrorKind, Grid, Kernel, KernelArg, Language, SharedArray, Source,
};
use gpu_tests::{Case, Skip, Target, cases};

use crate::refused;

pub const GIVES_VALUE: &str = "KERNEL void k(GLOBAL i32* out) { *out = VALUE; }";

/// Launches a kernel that takes one pointer to `i32`, and returns the value that it wrote.
pub fn output(device: &Device, kernel: &Kernel) -> i32 {
    let stream = device.stream();
    let one = Grid::new([1], [1]);
    let mut out = stream.zeros::<i32>(1).unwrap();
    // SAFETY: one item writes the one element.
    unsafe { stream.launch(kernel, one, (&mut out,)) }.unwrap();
    stream.get(&out, 0).unwrap()
}

fn value(device: &Device, source: Source) -> i32 {
    output(device, &device.compile(source).unwrap().kernel("k").unwrap())
}

const DISGUISED: &str = "
    typedef float real;
    typedef GLOBAL const real* Input;
    typedef struct { float x, y, z; } Point;
    typedef struct Hidden Hidden;
    #define COUNT(name) unsigned short /* not, a parameter */ name
    KERNEL void
    k(real a, // , int b
      Input x, COUNT(n), Point origin, GLOBAL Point* points, GLOBAL void* anything, SHARED_ARRAY(real) tile) {}
    KERNEL void opaque(GLOBAL Hidden* it) {}";

/// Replaces each correct argument of `DISGUISED` in turn with a wrong one, and checks that the launch fails.
fn check_disguised(device: &Device, kernel: &Kernel) {
    let stream = device.stream();
    let floats = stream.zeros::<f32>(1).unwrap();
    let ints = stream.zeros::<i32>(1).unwrap();
    let points = stream.zeros::<[f32; 3]>(1).unwrap();
    let quads = stream.zeros::<[f32; 4]>(1).unwrap();
    let right = || -> Vec<Box<dyn KernelArg>> {
        vec![
            Box::new(1f32),
            Box::new(&floats),
            Box::new(1u16),
            Box::new(ByValue([0f32; 3])),
            Box::new(&points),
            Box::new(&ints),
            Box::new(SharedArray::<f32>::new(1)),
        ]
    };
    let wrong: [(usize, Box<dyn KernelArg>, &[&str]); 8] = [
        (0, Box::new(1i32), &["parameter 1", "f32", "a value of i32"]),
        (0, Box::new(ByValue([1u8; 4])), &["parameter 1", "[u8; 4]"]),
        (1, Box::new(&ints), &["parameter 2", "f32", "a buffer of i32"]),
        (2, Box::new(1i16), &["parameter 3", "u16", "a value of i16"]),
        (3, Box::new(ByValue([0f32; 4])), &["parameter 4", "Point", "12 bytes", "16 bytes"]),
        (4, Box::new(&quads), &["parameter 5", "Point", "12 bytes", "16 bytes"]),
        (5, Box::new(0u64), &["parameter 6", "a value of u64"]),
        (6, Box::new(&floats), &["parameter 7", "a buffer"]),
    ];
    // SAFETY: the kernel does nothing.
    let launch = |args: &[Box<dyn KernelArg + '_>]| unsafe {
        stream.launch(kernel, Grid::new([1], [1]), args)
    };
    for (index, arg, mentions) in wrong {
        let mut args = right();
        args[index] = arg;
        refused(launch(&args), ErrorKind::ArgumentMismatch, &[mentions, &["kernel `k`"]].concat());
    }
    launch(&right()).and_then(|()| stream.synchronize()).unwrap();
    assert_eq!(kernel.checks(), Checks::Types);
}

const PTX: &str = "\u{feff}.version 7.0\r\n.target sm_70\r\n.address_size 64\r\n
    .visible .entry k(.param .u64 out) { .reg .b64 %a; ld.param.u64 %a, [out]; st.global.u32 [%a], 41; ret; }";

pub const CASES: &[Case] = cases![
    defines_headers_include_paths_and_options_reach_the_compiler,
    a_file_compiles_beside_its_headers_and_errors_name_their_own_file,
    bad_settings_are_refused_by_name,
    typedefs_macros_and_comments_hide_no_type,
    templates_are_made_by_name,
    native_source_gets_no_prelude_and_is_checked,
    a_modules_binary_loads_again_and_junk_does_not,
    ptx_cubins_and_fatbins_from_nvcc_load_with_their_sizes_checked,
];

fn defines_headers_include_paths_and_options_reach_the_compiler(target: &Target) {
    let device = target.open();
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join("it's a $(folder) ü; -x");
    fs::create_dir_all(folder.join("deep")).unwrap();
    let mark = byte_order_mark(target);
    fs::write(folder.join("deep/outer.h"), format!("{mark}// größe\r\n#include \"inner.h\""))
        .unwrap();
    fs::write(folder.join("deep/inner.h"), "#define ON_DISK 1000").unwrap();
    let source =
        Source::new(format!("#include \"lib/named.h\"\n#include <deep/outer.h>\n{GIVES_VALUE}"))
            .header(
                "lib/named.h",
                "\u{feff}DEVICE i32 named() { return 200; }\r\n// no final newline",
            )
            .include_path(&folder)
            .define("TWICE(x)", "(2 * (x))")
            .define(
                "VALUE",
                "ON_DISK + named() + TWICE(15) + RAW + sizeof(\"`exit` $(exit) ; \\\"\") * 0",
            )
            .name("$(exit) `x` \"ü\".c")
            .option("-DRAW=4");
    assert_eq!(value(&device, source), 1234);
}

fn a_file_compiles_beside_its_headers_and_errors_name_their_own_file(target: &Target) {
    let device = target.open();
    let folder = tempfile::tempdir().unwrap();
    let main = folder.path().join("my kernel.c");
    let header = folder.path().join("beside.h");
    fs::write(&main, format!("\u{feff}#include \"beside.h\"\r\n{GIVES_VALUE}")).unwrap();
    fs::write(&header, "#define VALUE 5").unwrap();
    assert_eq!(value(&device, Source::from_file(&main).unwrap()), 5);

    let shows = |source, file: &str| {
        let log = refused(device.compile(source), ErrorKind::Compile, &["undeclared"]);
        assert!(
            log.contains(&format!("{file}:2")) || log.contains(&format!("{file}(2)")),
            "{file}: {log}"
        );
    };
    const BAD: &str = "\nDEVICE int f() { return undeclared; }\n";
    fs::write(&header, format!("{BAD}#define VALUE 5")).unwrap();
    shows(Source::from_file(&main).unwrap(), header.to_str().unwrap());
    shows(Source::new("#include \"named.h\"").header("named.h", BAD), "named.h");
    fs::write(&main, BAD).unwrap();
    shows(Source::from_file(&main).unwrap().define("A", 1).contract_fma(false), "my kernel.c");

    let utf_16: Vec<u8> = "\u{feff}int a;".encode_utf16().flat_map(u16::to_le_bytes).collect();
    fs::write(&main, utf_16).unwrap();
    refused(
        device.compile(Source::from_file(&main).unwrap()),
        ErrorKind::Compile,
        &["my kernel.c", "UTF-16"],
    );
    refused(Source::from_file(folder.path().join("absent.c")), ErrorKind::Io, &["absent.c"]);
}

fn bad_settings_are_refused_by_name(target: &Target) {
    let device = target.open();
    let source = || Source::new(GIVES_VALUE).define("VALUE", 1);
    for (source, mention) in [
        (source().define("1st", 1), "1st"),
        (source().define("A B", 1), "A B"),
        (source().define("A", "1\n#error"), "one line"),
        (source().header("../up.h", ""), "../up.h"),
        (source().header("/etc/x.h", ""), "/etc/x.h"),
        (source().header("a.h", "").header("a.h", ""), "two headers"),
        (source().include_path(""), "include path"),
        (source().option("-Da\0"), "one line"),
        (Source::new(" ".repeat((64 << 20) + 1)), "limit is 67108864"),
    ] {
        refused(device.compile(source), ErrorKind::InvalidValue, &[mention]);
    }
    refused(
        device.compile(source().option("--no-such-option")),
        ErrorKind::Compile,
        &["no-such-option"],
    );
    let other = if target.backend == "opencl" { Language::Cuda } else { Language::OpenCl };
    refused(
        device.compile(source().language(other)),
        ErrorKind::Unsupported,
        &[&other.to_string(), "portable C"],
    );
}

fn typedefs_macros_and_comments_hide_no_type(target: &Target) {
    let device = target.open();
    let module = device.compile(DISGUISED).unwrap();
    check_disguised(&device, &module.kernel("k").unwrap());
    assert_eq!(module.kernel("opaque").unwrap().checks(), Checks::Numbers);
    if target.backend != "opencl" {
        check_disguised(
            &device,
            &device.compile(format!("extern \"C\" {{{DISGUISED}}}")).unwrap().kernel("k").unwrap(),
        );
    }
}

fn templates_are_made_by_name(target: &Target) -> Result<(), Skip> {
    let device = target.open();
    let source = Source::new(
        "namespace lib { template <class T, int N> KERNEL void k(GLOBAL T* out) { *out = N; } }",
    )
    .instantiate("lib::k<i32, 6 * 7>")
    .instantiate("lib::k<float,1>")
    .instantiate("lib::k<float, 1>");
    if target.backend == "opencl" {
        refused(device.compile(source), ErrorKind::Unsupported, &["no templates"]);
        return Ok(());
    }
    let module = device.compile(source.clone()).unwrap();
    assert_eq!(output(&device, &module.kernel("lib::k<i32,6*7>").unwrap()), 42);
    let ints = device.stream().zeros::<i32>(1).unwrap();
    // SAFETY: the call fails before any kernel code runs.
    let launched = unsafe {
        device.stream().launch(
            &module.kernel("lib::k<float, 1>").unwrap(),
            Grid::for_len(1),
            (&ints,),
        )
    };
    refused(launched, ErrorKind::ArgumentMismatch, &["float", "i32"]);
    refused(module.kernel("lib::k"), ErrorKind::NotFound, &["lib::k<float,1>, lib::k<i32, 6 * 7>"]);
    refused(device.compile(source.instantiate("absent<int>")), ErrorKind::Compile, &["absent"]);
    Ok(())
}

fn native_source_gets_no_prelude_and_is_checked(target: &Target) -> Result<(), Skip> {
    let device = target.open();
    let language = device.info().native_language().ok_or(Skip("the host has only portable C"))?;
    let stream = device.stream();
    let opencl = language == Language::OpenCl;
    let text = if opencl {
        "typedef float u32;
             __kernel __attribute__((reqd_work_group_size(8, 1, 1))) void reverse(__global u32* x, __local u32* tile) {
                 tile[get_local_id(0)] = x[get_local_id(0)]; barrier(CLK_LOCAL_MEM_FENCE); x[get_local_id(0)] = tile[7 - get_local_id(0)];
             }"
    } else {
        "typedef float u32;
             extern \"C\" __global__ void reverse(u32* x) {
                 extern __shared__ u32 tile[]; tile[threadIdx.x] = x[threadIdx.x]; __syncthreads(); x[threadIdx.x] = tile[7 - threadIdx.x];
             }"
    };
    let reverse =
        device.compile(Source::new(text).language(language)).unwrap().kernel("reverse").unwrap();
    let x = stream.upload(&[0f32, 1., 2., 3., 4., 5., 6., 7.]).unwrap();
    // SAFETY: eight items have eight elements of each kind of memory.
    let launch = |x: &dyn KernelArg, grid: Grid| unsafe {
        stream.launch(
            &reverse,
            grid.with_shared_memory(32),
            &[x, &SharedArray::<f32>::new(8)][..1 + usize::from(opencl)],
        )
    };
    refused(
        launch(&x.cast::<u32>().unwrap(), Grid::new([1], [8])),
        ErrorKind::ArgumentMismatch,
        &["f32"],
    );
    if opencl {
        refused(launch(&&x, Grid::new([1], [4])), ErrorKind::InvalidGrid, &["only [8, 1, 1]"]);
    }
    launch(&&x, if opencl { Grid::for_len(8) } else { Grid::new([1], [8]) }).unwrap();
    assert_eq!(stream.download(&x).unwrap(), [7., 6., 5., 4., 3., 2., 1., 0.]);
    Ok(())
}

fn a_modules_binary_loads_again_and_junk_does_not(target: &Target) {
    let device = target.open();
    let binary =
        device.compile(Source::new(GIVES_VALUE).define("VALUE", 9)).unwrap().binary().to_vec();
    // SAFETY: the binary is the compiler's, and the others are refused before any of them runs.
    let load = |bytes: &[u8]| unsafe { device.load_binary(bytes) };
    let module = load(&binary).unwrap();
    let kernel = module.kernel("k").unwrap();
    assert_eq!((output(&device, &kernel), module.kernel_names().count()), (9, 1));
    assert!(
        kernel.checks() >= if target.backend == "opencl" { Checks::Count } else { Checks::Types }
    );
    // SAFETY: the call fails before any kernel code runs.
    refused(
        unsafe { device.stream().launch(&kernel, Grid::for_len(1), ()) },
        ErrorKind::ArgumentMismatch,
        &["takes 1"],
    );
    refused(load(b""), ErrorKind::InvalidBinary, &["empty"]);
    refused(load(&[b'?'; 4096]), ErrorKind::InvalidBinary, &[]);
    if target.backend != "opencl" {
        refused(load(&binary[..binary.len() / 2]), ErrorKind::InvalidBinary, &["cut short"]);
    }
}

fn ptx_cubins_and_fatbins_from_nvcc_load_with_their_sizes_checked(
    target: &Target,
) -> Result<(), Skip> {
    if target.name != "cuda" {
        return Err(Skip("they are CUDA's"));
    }
    let device = target.open();
    let folder = tempfile::tempdir().unwrap();
    // SAFETY: each binary is a compiler's complete output, or is rejected before it runs.
    let load = |bytes: &[u8]| unsafe { device.load_binary(bytes) };
    assert_eq!(output(&device, &load(PTX.as_bytes()).unwrap().kernel("k").unwrap()), 41);
    let architecture = device.info().architecture();
    refused(
        load(PTX.replace("7.0", "99.9").as_bytes()),
        ErrorKind::InvalidBinary,
        &[architecture, "hint: the PTX is newer"],
    );

    let source = r#"
        extern "C" __global__ void k(int* out) { *out = 43; }
        __global__ void typed(int* out) { *out = 44; }"#;
    fs::write(folder.path().join("k.cu"), source).unwrap();
    let nvcc = |sort: &str, architecture: &str| {
        let mut nvcc = gpu_tests::command("nvcc".as_ref());
        let built = nvcc
            .args([sort, "-arch", architecture, "k.cu", "-o", "out"])
            .current_dir(&folder)
            .status();
        assert!(built.map_err(|_| Skip("nvcc is not installed"))?.success());
        Ok(fs::read(folder.path().join("out")).unwrap())
    };
    for sort in ["-ptx", "-cubin", "-fatbin"] {
        let binary = nvcc(sort, architecture)?;
        let [plain, typed] =
            ["k", "typed"].map(|name| load(&binary).unwrap().kernel(name).unwrap());
        assert_eq!((output(&device, &plain), output(&device, &typed)), (43, 44));
        assert_eq!((plain.checks(), typed.checks()), (Checks::Sizes, Checks::Types), "{sort}");
        // SAFETY: the call fails before any kernel code runs.
        refused(
            unsafe { device.stream().launch(&plain, Grid::for_len(1), (1u32,)) },
            ErrorKind::ArgumentMismatch,
            &["8 bytes"],
        );
        if sort != "-ptx" {
            refused(load(&binary[..binary.len() / 2]), ErrorKind::InvalidBinary, &["cut short"]);
        }
    }
    let other = if architecture == "sm_75" { "sm_80" } else { "sm_75" };
    refused(
        load(&nvcc("-cubin", other)?),
        ErrorKind::InvalidBinary,
        &[architecture, "no code for this GPU"],
    );
    Ok(())
}

/// Returns the mark with which to start a header on disk. The HIP fixture hands files to NVRTC, which unlike AMD's
/// compiler rejects one.
pub fn byte_order_mark(target: &Target) -> &'static str {
    let is_fixture = target.backend == "hip" && target.open().info().name().contains("NVIDIA");
    if is_fixture { "" } else { "\u{feff}" }
}
