//! Kernel arguments that have the right size, but the wrong number format, alignment or kind.

use bytemuck::Pod;
use gpu_runtime::{
    Buffer, ByValue, Device, ErrorKind, Grid, Kernel, KernelArgs, KernelCache, Language, Result,
    SharedArray, Source, Untyped,
};
use gpu_tests::{Case, Skip, Target, cases};
use half::{bf16, f16};

use crate::refused;

/// Launches one item and waits for it.
fn launch(device: &Device, kernel: &Kernel, args: impl KernelArgs) -> Result<()> {
    // SAFETY: no kernel of this file touches more than the first element of an argument.
    unsafe { device.stream().launch(kernel, Grid::new([1], [1]), args) }?;
    device.stream().synchronize()
}

/// Compiles an empty kernel for each parameter list, in the device's native language if it has one.
fn kernels<const N: usize>(device: &Device, head: &str, lists: [&str; N]) -> [Kernel; N] {
    let language = device.info().native_language().unwrap_or(Language::Portable);
    let (kernel, global) = match language {
        Language::OpenCl => ("__kernel", "__global"),
        Language::Portable => ("KERNEL", ""),
        _ => ("__global__", ""),
    };
    let mut text = format!("{head}\n");
    for (index, list) in lists.iter().enumerate() {
        text += &format!("{kernel} void k{index}({}) {{}}\n", list.replace("GLOBAL", global));
    }
    let mut source = Source::new(text).language(language);
    if head.contains("<cuda_") {
        source = source.include_path(cuda_headers());
    }
    let module = device.compile(source).unwrap();
    std::array::from_fn(|index| module.kernel(&format!("k{index}")).unwrap())
}

fn cuda_headers() -> std::path::PathBuf {
    let root = std::env::var_os("CUDA_PATH").unwrap_or("/usr/local/cuda".into());
    std::path::Path::new(&root).join("include")
}

fn one<T: Pod>(device: &Device) -> Buffer<T> {
    device.stream().zeros(1).unwrap()
}

#[track_caller]
fn assert_takes<T: Pod>(device: &Device, kernel: &Kernel) {
    launch(device, kernel, (&one::<T>(device),)).unwrap();
}

#[track_caller]
fn assert_refuses<T: Pod>(device: &Device, kernel: &Kernel, mention: &str) {
    let launched = launch(device, kernel, (&one::<T>(device),));
    refused(launched, ErrorKind::ArgumentMismatch, &["parameter 1", mention]);
}

/// The host has no vector types until the source declares them.
fn vector_types(target: &Target) -> &'static str {
    match target.backend {
        "host" => {
            "struct alignas(8) float2 { float x, y; }; struct alignas(4) uchar4 { u8 x, y, z, w; };
             typedef float float4 __attribute__((vector_size(16)));"
        }
        _ => "",
    }
}

fn needs_opencl(target: &Target) -> Result<(), Skip> {
    if target.backend == "opencl" { Ok(()) } else { Err(Skip("the types are OpenCL's")) }
}

#[derive(Clone, Copy, Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Complex {
    real: f32,
    imaginary: f32,
}

pub const CASES: &[Case] = cases![
    a_bool_and_a_size_t_are_arguments,
    a_raw_address_is_checked_and_ordered_as_a_view_is,
    half_is_told_from_bfloat16,
    cudas_small_floats_take_only_their_own_format_or_bits,
    a_vector_refuses_floats_of_another_format,
    a_pointer_is_aligned_for_its_elements_even_from_the_cache,
    a_shared_array_is_aligned_for_its_elements,
    a_number_is_no_sampler,
    a_buffer_is_no_image,
    a_buffer_is_no_pipe,
];

fn half_is_told_from_bfloat16(target: &Target) -> Result<(), Skip> {
    let device = target.open();
    let head = match target.backend {
        "opencl" => "typedef half Half;",
        "host" if cfg!(target_arch = "x86_64") => "typedef _Float16 Half;",
        "host" => "typedef __fp16 Half;",
        _ if device.info().name().contains("NVIDIA") && !cuda_headers().exists() => {
            return Err(Skip("CUDA's headers are not installed"));
        }
        _ if device.info().name().contains("NVIDIA") => {
            "#include <cuda_fp16.h>\ntypedef __half Half;"
        }
        _ => "typedef __half Half;",
    };
    let [halves] = kernels(&device, head, ["GLOBAL const Half* x"]);
    assert_refuses::<bf16>(&device, &halves, "bf16");
    assert_takes::<f16>(&device, &halves);
    assert_takes::<u16>(&device, &halves);
    assert_takes::<i16>(&device, &halves);
    Ok(())
}

fn cudas_small_floats_take_only_their_own_format_or_bits(target: &Target) -> Result<(), Skip> {
    let device = target.open();
    let head = match target.backend {
        "cuda" if cuda_headers().exists() => {
            "#include <cuda_fp16.h>\n#include <cuda_bf16.h>\n#include <cuda_fp8.h>"
        }
        // These structs mangle like CUDA's types, and the check sees only the mangled names.
        "host" => {
            "struct __nv_bfloat16 { u16 x; }; struct alignas(4) __nv_bfloat162 { u16 x, y; };
                       struct alignas(4) __half2 { u16 x, y; }; struct __nv_fp8x2_e4m3 { u16 x; };"
        }
        _ => return Err(Skip("it needs CUDA's headers")),
    };
    let [values, brains, brain_pairs, half_pairs, eights] = kernels(
        &device,
        head,
        [
            "__nv_bfloat16 x",
            "__nv_bfloat16* x",
            "__nv_bfloat162* x",
            "const __half2* x",
            "__nv_fp8x2_e4m3* x",
        ],
    );
    refused(
        launch(&device, &values, (f16::ONE,)),
        ErrorKind::ArgumentMismatch,
        &["parameter 1", "__nv_bfloat16", "f16"],
    );
    launch(&device, &values, (bf16::ONE,)).unwrap();
    launch(&device, &values, (Untyped(&[0u8; 2][..]),)).unwrap();
    assert_refuses::<f16>(&device, &brains, "__nv_bfloat16");
    assert_takes::<bf16>(&device, &brains);
    assert_refuses::<[f16; 2]>(&device, &brain_pairs, "__nv_bfloat162");
    assert_takes::<[bf16; 2]>(&device, &brain_pairs);
    assert_refuses::<[bf16; 2]>(&device, &half_pairs, "__half2");
    assert_refuses::<f32>(&device, &half_pairs, "__half2");
    assert_takes::<[f16; 2]>(&device, &half_pairs);
    assert_takes::<u32>(&device, &half_pairs);
    assert_refuses::<f16>(&device, &eights, "__nv_fp8x2_e4m3");
    assert_takes::<[u8; 2]>(&device, &eights);
    Ok(())
}

fn a_vector_refuses_floats_of_another_format(target: &Target) {
    let device = target.open();
    let head = format!("{}\ntypedef float2 Pair;", vector_types(target));
    let [pairs, renamed, quads, pixels, value] = kernels(
        &device,
        &head,
        ["GLOBAL float2* x", "GLOBAL Pair* x", "GLOBAL float4* x", "GLOBAL uchar4* x", "float2 x"],
    );
    for kernel in [&pairs, &renamed] {
        assert_refuses::<f64>(&device, kernel, "f64");
        assert_takes::<[i32; 2]>(&device, kernel);
        assert_takes::<[f32; 2]>(&device, kernel);
        assert_takes::<Complex>(&device, kernel);
        assert_takes::<[u8; 8]>(&device, kernel);
    }
    assert_refuses::<[f64; 2]>(&device, &quads, "f32");
    assert_takes::<[f32; 4]>(&device, &quads);
    assert_takes::<f32>(&device, &pixels);
    assert_takes::<u32>(&device, &pixels);
    refused(launch(&device, &value, (1f64,)), ErrorKind::ArgumentMismatch, &["parameter 1", "f64"]);
    launch(&device, &value, (ByValue([1f32; 2]),)).unwrap();
}

fn a_pointer_is_aligned_for_its_elements_even_from_the_cache(target: &Target) {
    let folder = tempfile::tempdir().unwrap();
    let head = format!(
        "{}\ntypedef struct __attribute__((aligned(16))) {{ float x[4]; }} Wide; typedef struct {{ float x[4]; }} Loose;",
        vector_types(target),
    );
    for _cold_then_warm in 0..2 {
        let device = target.builder().kernel_cache(KernelCache::at(&folder)).open().unwrap();
        let [quads, wide, loose, floats] = kernels(
            &device,
            &head,
            [
                "int n, GLOBAL float4* x",
                "int n, GLOBAL const Wide* x",
                "int n, GLOBAL Loose* x",
                "int n, GLOBAL float* x",
            ],
        );
        let buffer = device.stream().zeros::<f32>(8).unwrap();
        let quad_at =
            |start: usize| buffer.slice(start..start + 4).unwrap().cast::<[f32; 4]>().unwrap();
        let odd_bytes = Untyped(buffer.cast::<u8>().unwrap().slice(1..).unwrap());
        let misaligned = [
            (launch(&device, &quads, (0, quad_at(1))), "16 bytes"),
            (launch(&device, &wide, (0, quad_at(2))), "16 bytes"),
            (launch(&device, &floats, (0, odd_bytes)), "4 bytes"),
        ];
        for (launched, needed) in misaligned {
            if device.info().has_addresses() {
                refused(launched, ErrorKind::Misaligned, &["parameter 2", needed]);
            } else {
                // The kernel is given an aligned copy.
                launched.unwrap();
            }
        }
        launch(&device, &quads, (0, quad_at(4))).unwrap();
        launch(&device, &loose, (0, quad_at(1))).unwrap();
    }
}

fn a_shared_array_is_aligned_for_its_elements(target: &Target) -> Result<(), Skip> {
    if target.backend != "host" {
        return Err(Skip("a GPU's accesses to shared memory need no more than 16 bytes"));
    }
    let device = target.open();
    let source = "
        struct alignas(64) Line { float x[16]; };
        KERNEL void k(GLOBAL u64* out, SHARED_ARRAY(u8) bytes, SHARED_ARRAY(Line) lines) {
            *out = (u64)(Line*)lines;
        }";
    let kernel = crate::kernels::kernel(&device, source);
    let mut out = one::<u64>(&device);
    launch(
        &device,
        &kernel,
        (&mut out, SharedArray::<u8>::new(1), SharedArray::<[f32; 16]>::new(1)),
    )
    .unwrap();
    assert_eq!(device.stream().get(&out, 0).unwrap() % 64, 0);
    Ok(())
}

fn a_number_is_no_sampler(target: &Target) -> Result<(), Skip> {
    needs_opencl(target)?;
    let device = target.open();
    for kernel in
        kernels(&device, "typedef sampler_t How;", ["int n, sampler_t how", "int n, How how"])
    {
        refused(
            launch(&device, &kernel, (0, 3u64)),
            ErrorKind::ArgumentMismatch,
            &["parameter 2", "sampler"],
        );
        refused(
            launch(&device, &kernel, (0, 3u32)),
            ErrorKind::ArgumentMismatch,
            &["parameter 2", "sampler"],
        );
    }
    Ok(())
}

fn a_buffer_is_no_image(target: &Target) -> Result<(), Skip> {
    needs_opencl(target)?;
    let device = target.open();
    let lists = ["read_only image2d_t x", "write_only image1d_buffer_t x", "Picture x"];
    for kernel in kernels(&device, "typedef image3d_t Picture;", lists) {
        assert_refuses::<u64>(&device, &kernel, "image");
        assert_refuses::<f32>(&device, &kernel, "image");
        refused(
            launch(&device, &kernel, (None::<&Buffer<u64>>,)),
            ErrorKind::ArgumentMismatch,
            &["image"],
        );
    }
    Ok(())
}

fn a_buffer_is_no_pipe(target: &Target) -> Result<(), Skip> {
    needs_opencl(target)?;
    let device = target.open();
    let source = Source::new("__kernel void k(read_only pipe int x) {}")
        .language(Language::OpenCl)
        .option("-cl-std=CL2.0");
    let module = device.compile(source).map_err(|_| Skip("the platform has no pipes"))?;
    assert_refuses::<i32>(&device, &module.kernel("k").unwrap(), "pipe");
    Ok(())
}

fn a_bool_and_a_size_t_are_arguments(target: &Target) {
    let device = target.open();
    let stream = device.stream();
    let source = "#include <stddef.h>
        KERNEL void k(const bool negate, size_t n, ptrdiff_t step, GLOBAL i64* out) { *out = negate ? -n : n + step; }";
    let kernel = crate::kernels::kernel(&device, source);
    let one = Grid::new([1], [1]);
    let mut out = stream.zeros::<i64>(1).unwrap();
    // SAFETY: the one item writes the one element.
    unsafe {
        for (negate, expected) in [(true, -5 << 32), (false, (5 << 32) - 1)] {
            stream.launch(&kernel, one, (negate, 5usize << 32, -1isize, &mut out)).unwrap();
            assert_eq!(stream.get(&out, 0).unwrap(), expected);
        }
        refused(
            stream.launch(&kernel, one, (1u32, 5usize, 1isize, &mut out)),
            ErrorKind::ArgumentMismatch,
            &["parameter 1 is `bool`"],
        );
        refused(
            stream.launch(&kernel, one, (true, true, 1isize, &mut out)),
            ErrorKind::ArgumentMismatch,
            &["parameter 2", "value of bool"],
        );
    }
}

fn a_raw_address_is_checked_and_ordered_as_a_view_is(target: &Target) -> Result<(), Skip> {
    let device = target.open();
    let stream = device.stream();
    let other = device.new_stream().unwrap();
    let copy = crate::kernels::kernel(
        &device,
        "KERNEL void k(GLOBAL const u32* from, GLOBAL u32* to) { *to = from ? *from : 9; }",
    );
    let mut words = stream.zeros::<u32>(4).unwrap();
    let start =
        words.as_view().device_address().ok_or(Skip("its buffers have no addresses"))? as *mut u32;
    let at = |index: usize| start.wrapping_add(index);
    let one = Grid::new([1], [1]);
    let stall = gpu_tests::Stall::new(&stream);
    stream.fill(&mut words, 7).unwrap();
    // SAFETY: each address that is launched is null or an element of `words`, which outlives the launches.
    unsafe {
        other.launch(&copy, one, (std::ptr::null::<u32>(), at(1))).unwrap();
        other.launch(&copy, one, (at(1).cast_const(), Untyped(at(3).cast::<u8>()))).unwrap();
        refused(
            other.launch(&copy, one, (at(0).cast::<f32>(), at(1))),
            ErrorKind::ArgumentMismatch,
            &["parameter 1", "f32"],
        );
        let mut on_the_host = 0u32;
        refused(
            other.launch(&copy, one, (at(0), &raw mut on_the_host)),
            ErrorKind::InvalidValue,
            &["parameter 2", "not in this device's memory"],
        );
    }
    drop(stall);
    assert_eq!(stream.download(&words).unwrap(), [7, 9, 7, 9]);
    Ok(())
}
