//! Real vendors' libraries on our memory and streams: cuBLAS, CLBlast, and OpenCL itself.

use std::ffi::c_void;
use std::ptr::null_mut;

use gpu_runtime::{Enqueue, ErrorKind, ForeignCall, Grid, RawMemory, RawSpan};
use gpu_tests::{Case, Skip, Stall, Target, cases, let_mistakes_show};
use libloading::Library;

use crate::kernels::kernel;
use crate::refused;

type Handle = *mut c_void;

/// Loads the first of `names` that is installed. It is never unloaded, since it keeps caches in the driver's context.
fn load(names: &[&str]) -> Result<&'static Library, Skip> {
    // SAFETY: these are vendors' libraries.
    let found = names.iter().find_map(|name| unsafe { Library::new(*name) }.ok());
    found.map(|it| &*Box::leak(Box::new(it))).ok_or(Skip("the library is not installed"))
}

/// Runs `y += 2 x` between a stalled stream's write of x and a third stream's read of y.
fn check_saxpy(
    target: &Target,
    saxpy: impl Fn(&ForeignCall<'_>, RawSpan<f32>, RawSpan<f32>) -> i32,
) -> Result<(), Skip> {
    let device = target.open();
    let [writer, stream, reader] = [(); 3].map(|()| device.new_stream().unwrap());
    let mut x = writer.zeros::<f32>(1003).unwrap();
    let mut y = writer.upload(&[1f32; 1001]).unwrap();
    // The first call lets the library load its kernels, which may wait for the whole device.
    for value in [0.0, 5.0] {
        let stall = if value > 0.0 { Some(Stall::new(&writer)?) } else { None };
        writer.fill(&mut x, value).unwrap();
        let called = stream.foreign().run(|call| {
            let x = call.read(x.slice(3..)?)?;
            let y = call.write(&mut y)?;
            Ok(saxpy(call, x, y))
        });
        assert_eq!(called.unwrap(), 0);
        let mut copy = reader.alloc(1001).unwrap();
        reader.copy(&mut copy, &y).unwrap();
        let_mistakes_show();
        stall.into_iter().for_each(Stall::release);
        assert_eq!(
            reader.download(&copy).unwrap(),
            [&[1.0 + 2.0 * value; 1000][..], &[1.0]].concat()
        );
    }
    Ok(())
}

pub const CASES: &[Case] = cases![
    cublas_is_ordered_on_our_stream_and_on_the_null_one,
    cublas_is_captured_with_a_workspace_and_without,
    a_sub_buffer_is_adopted_in_place_and_within_its_bounds,
    clblast_is_ordered_on_our_queue,
];

fn cublas_is_ordered_on_our_stream_and_on_the_null_one(target: &Target) -> Result<(), Skip> {
    if target.backend != "cuda" {
        return Err(Skip("cuBLAS is for CUDA"));
    }
    let library = load(&["libcublas.so.13", "libcublas.so.12"])?;
    let mut handle = null_mut();
    type Saxpy = unsafe extern "C" fn(Handle, i32, &f32, *const f32, i32, *mut f32, i32) -> i32;
    // SAFETY: these are the functions' types, and the spans are long enough.
    unsafe {
        let create =
            library.get::<unsafe extern "C" fn(&mut Handle) -> i32>("cublasCreate_v2").unwrap();
        let set_stream = library
            .get::<unsafe extern "C" fn(Handle, Handle) -> i32>("cublasSetStream_v2")
            .unwrap();
        let saxpy = library.get::<Saxpy>("cublasSaxpy_v2").unwrap();
        assert_eq!(target.open().stream().foreign().run(|_| Ok(create(&mut handle))).unwrap(), 0);
        for null in [true, false] {
            check_saxpy(target, |call, x, y| {
                set_stream(handle, if null { null_mut() } else { call.raw_stream() })
                    | saxpy(handle, x.len() as i32, &2.0, x.device_ptr(), 1, y.device_ptr(), 1)
            })?;
        }
    }
    Ok(())
}

fn cublas_is_captured_with_a_workspace_and_without(target: &Target) -> Result<(), Skip> {
    if target.backend != "cuda" {
        return Err(Skip("cuBLAS is for CUDA"));
    }
    type Floats = *mut f32;
    type Sgemm = unsafe extern "C" fn(
        Handle,
        i32,
        i32,
        i32,
        i32,
        i32,
        &f32,
        Floats,
        i32,
        Floats,
        i32,
        &f32,
        Floats,
        i32,
    ) -> i32;
    struct Cublas(&'static Library, usize);
    impl Drop for Cublas {
        fn drop(&mut self) {
            // SAFETY: this is the function's type, and the handle is live.
            unsafe {
                self.0.get::<unsafe extern "C" fn(usize) -> i32>("cublasDestroy_v2").unwrap()(
                    self.1,
                )
            };
        }
    }
    // With so long an inner dimension, cuBLAS splits the sum, for which it needs a workspace.
    const N: usize = 64;
    const K: usize = 1024;

    let library = load(&["libcublas.so.13", "libcublas.so.12"])?;
    let (builder, probe) = target.probed();
    let stream = builder.open().unwrap().stream();
    let set = kernel(
        stream.device(),
        "KERNEL void set(GLOBAL float* x, float value, u64 n) { GRID_LOOP(i, n) x[i] = value; }",
    );
    for has_workspace in [true, false] {
        let mut a = stream.zeros::<f32>(N * K).unwrap();
        let mut product = stream.zeros::<f32>(N * N).unwrap();
        let mut result = stream.zeros::<f32>(N * N).unwrap();
        let builder = stream.new_graph();
        // SAFETY: these are the functions' types, and the buffers have the sizes that the calls are given.
        unsafe {
            builder.launch(&set, Grid::for_len(N * K), (&mut a, 0f32, N * K)).unwrap();
            let mut step = builder.foreign_step();
            let cublas = step.local(|| {
                let mut handle = 0;
                assert_eq!(
                    library.get::<unsafe extern "C" fn(&mut usize) -> i32>("cublasCreate_v2")?(
                        &mut handle
                    ),
                    0
                );
                Ok(Cublas(library, handle))
            });
            let cublas = cublas.unwrap();
            let a = step.read(&a).unwrap().device_ptr() as usize;
            let c = step.write(&mut product).unwrap();
            let workspace = step.scratch(4 << 20).unwrap();
            let submitted = step.submit(move |stream| {
                let handle = cublas.1 as Handle;
                let mut status = library
                    .get::<unsafe extern "C" fn(Handle, Handle) -> i32>("cublasSetStream_v2")?(
                    handle, stream,
                );
                if has_workspace {
                    let set = library.get::<unsafe extern "C" fn(Handle, *mut u8, usize) -> i32>(
                        "cublasSetWorkspace_v2",
                    )?;
                    status |= set(handle, workspace.device_ptr(), workspace.len());
                }
                let [n, k] = [N as i32, K as i32];
                let sgemm = library.get::<Sgemm>("cublasSgemm_v2")?;
                status |= sgemm(
                    handle,
                    0,
                    0,
                    n,
                    n,
                    k,
                    &1.0,
                    a as _,
                    n,
                    a as _,
                    k,
                    &0.0,
                    c.device_ptr(),
                    n,
                );
                if status == 0 { Ok(()) } else { Err(format!("cuBLAS returned {status}").into()) }
            });
            submitted.and_then(|()| builder.copy(&mut result, &product)).unwrap();
            let launch = builder.last_launch().unwrap();
            let graph = builder.build().unwrap();
            let launched = probe.calls("launch_graph");
            for value in [1f32, 3.0] {
                graph
                    .update_argument(launch, 1, value)
                    .and_then(|()| stream.replay(&graph))
                    .unwrap();
                assert!(stream.download(&result).unwrap() == [value * value * K as f32; N * N]);
            }
            assert!(
                graph.is_native()
                    && (!has_workspace || probe.calls("launch_graph") == launched + 2)
            );
        }
    }
    stream.synchronize().unwrap();
    assert!(stream.device().take_error().is_none());
    Ok(())
}

fn a_sub_buffer_is_adopted_in_place_and_within_its_bounds(target: &Target) -> Result<(), Skip> {
    if target.backend != "opencl" {
        return Err(Skip("sub-buffers are OpenCL's"));
    }
    const REGION: u32 = 0x1220;
    type Create = unsafe extern "C" fn(Handle, u64, u32, &[usize; 2], &mut i32) -> Handle;
    let opencl = load(&["libOpenCL.so.1"])?;
    let device = target.open();
    let stream = device.stream();
    let twice =
        kernel(&device, "KERNEL void twice(GLOBAL u32* p, u64 n) { GRID_LOOP(i, n) p[i] *= 2; }");
    let mut whole = stream.upload(&[1u32; 4096]).unwrap();
    let loan = whole.slice_mut(..).unwrap().lend_mut().unwrap();
    let (parent, offset) = loan.span().cl_mem().unwrap();
    let origin = (offset + 1).next_multiple_of(4096);
    let mut status = 0;
    // SAFETY: these are the functions' types. The sub-buffer lies within the loan, and outlives its adoption.
    unsafe {
        let part = opencl.get::<Create>("clCreateSubBuffer").unwrap()(
            parent,
            0,
            REGION,
            &[origin, 4096],
            &mut status,
        );
        assert_eq!(status, 0);
        refused(
            stream.adopt::<u32>(RawMemory::ClMem(part as usize, 1024), 769, ()),
            ErrorKind::OutOfBounds,
            &["4096"],
        );
        let mut adopted = stream
            .adopt::<u32>(RawMemory::ClMem(part as usize, 1024), 100, ())
            .unwrap_or_else(|error| {
                let is_intels_svm = device.info().driver_version().contains("Intel")
                    && device.info().has_addresses();
                assert!(is_intels_svm && error.message().contains("sub-buffer"), "{error}");
                stream.adopt(RawMemory::ClMem(parent as usize, origin + 1024), 100, ()).unwrap()
            });
        stream.fill(&mut adopted, 4).unwrap();
        stream.launch(&twice, Grid::for_len(100), (&mut adopted, 100u64)).unwrap();
        drop(adopted);
        assert_eq!(
            opencl.get::<unsafe extern "C" fn(Handle) -> i32>("clReleaseMemObject").unwrap()(part),
            0
        );
    }
    drop(loan);
    let mut expected = [1; 4096];
    expected[(origin + 1024 - offset) / 4..][..100].fill(8);
    assert!(stream.download(&whole).unwrap() == expected);
    Ok(())
}

fn clblast_is_ordered_on_our_queue(target: &Target) -> Result<(), Skip> {
    if target.backend != "opencl" {
        return Err(Skip("CLBlast is for OpenCL"));
    }
    target.needs_speed()?;
    type Saxpy = unsafe extern "C" fn(
        usize,
        f32,
        Handle,
        usize,
        usize,
        Handle,
        usize,
        usize,
        &mut Handle,
        *mut Handle,
    ) -> i32;
    // SAFETY: this is the function's type, and the spans are long enough.
    unsafe {
        let saxpy = load(&["libclblast.so.1"])?.get::<Saxpy>("CLBlastSaxpy").unwrap();
        check_saxpy(target, |call, x, y| {
            let (xs, x_at) = x.cl_mem().unwrap();
            let (ys, y_at) = y.cl_mem().unwrap();
            saxpy(
                x.len(),
                2.0,
                xs,
                x_at / 4,
                1,
                ys,
                y_at / 4,
                1,
                &mut call.raw_stream(),
                null_mut(),
            )
        })?;
    }
    Ok(())
}
