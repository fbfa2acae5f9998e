//! Measures a graph of kernels and a cuBLAS call, with one value changed before each replay, against the same work on a
//! stream.

use std::ffi::c_void;

use anyhow::{Context, Result, ensure};
use gpu_runtime::{Buffer, Enqueue, Graph, Grid, Kernel, LaunchId, Stream};
use libloading::Library;

use crate::report::{print_pair, print_table_header};
use crate::sampling::{Samples, interleaved};

const SOURCE: &str = "
KERNEL void set(GLOBAL float* x, float value) { x[global_id(0)] = value; }
KERNEL void add(GLOBAL float* sum, GLOBAL const float* term) { sum[global_id(0)] += term[global_id(0)]; }";
const KERNELS: usize = 100;
/// The product is N x N, and its inner dimension is K. With so long a K, cuBLAS needs a workspace.
const N: usize = 64;
const K: usize = 1024;
const WORKSPACE: usize = 4 << 20;
/// The steps in one sample.
const STEPS: usize = 8;

type Handle = *mut c_void;
type Floats = *mut f32;

/// The cuBLAS functions that a step calls.
#[derive(Clone, Copy)]
struct Cublas {
    create: unsafe extern "C" fn(&mut usize) -> i32,
    destroy: unsafe extern "C" fn(usize) -> i32,
    set_stream: unsafe extern "C" fn(usize, Handle) -> i32,
    set_workspace: unsafe extern "C" fn(usize, *mut u8, usize) -> i32,
    sgemm: unsafe extern "C" fn(
        usize,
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
    ) -> i32,
}

struct CublasHandle(Cublas, usize);

/// One step sets a matrix to a value, multiplies it by itself, and adds the product to `sum` 99 times.
struct Model {
    cublas: Cublas,
    has_workspace: bool,
    set: Kernel,
    add: Kernel,
    matrix: Buffer<f32>,
    product: Buffer<f32>,
    sum: Buffer<f32>,
}

pub fn run(stream: &Stream, rounds: usize) -> Result<()> {
    let note = "A step is 100 small kernels and one `cublasSgemm`, and one kernel's value changes before each step. The time is for\n\
        one step, until it has run, and there are 20 times as many rounds. One function serves both contenders.";
    print_table_header("A graph that changes", note, "Loop | Updated graph | Stream | Ratio");
    let cublas = Cublas::load()?;
    for (name, has_workspace, waits) in [
        ("Steps back to back", true, false),
        ("A wait after each step", true, true),
        ("A wait after each step, and no workspace for cuBLAS", false, true),
    ] {
        let mut model = Model::new(stream, cublas, has_workspace)?;
        let (graph, launch) = model.record(stream)?;
        let mut samples: [Samples; 2] = Default::default();
        for index in interleaved(rounds * 20, samples.len()) {
            stream.fill(&mut model.sum, 0.0).and_then(|()| stream.synchronize())?;
            samples[index].time(STEPS, || {
                for value in (1..=STEPS).map(|step| step as f32) {
                    if index == 0 {
                        // SAFETY: any value is sound.
                        unsafe { graph.update_argument(launch, 1, value) }?;
                        stream.replay(&graph)?;
                    } else {
                        model.step(stream, value)?;
                    }
                    if waits {
                        stream.synchronize()?;
                    }
                }
                Ok(stream.synchronize()?)
            })?;
            // Every partial sum is a multiple of K that a float holds exactly.
            let squares: usize = (1..=STEPS).map(|step| step * step).sum();
            let expected = ((KERNELS - 1) * K * squares) as f32;
            ensure!(stream.download(&model.sum)? == [expected; N * N], "a step was wrong");
        }
        print_pair(name, &samples);
    }
    Ok(())
}

impl Model {
    fn new(stream: &Stream, cublas: Cublas, has_workspace: bool) -> Result<Self> {
        let module = stream.device().compile(SOURCE)?;
        Ok(Self {
            cublas,
            has_workspace,
            set: module.kernel("set")?,
            add: module.kernel("add")?,
            matrix: stream.alloc(N * K)?,
            product: stream.alloc(N * N)?,
            sum: stream.alloc(N * N)?,
        })
    }

    fn record(&mut self, stream: &Stream) -> Result<(Graph, LaunchId)> {
        let builder = stream.new_graph();
        let launch = self.step(&builder, 0.0)?.context("no launch was recorded")?;
        Ok((builder.build()?, launch))
    }

    /// Returns the launch that takes `value`, if it was recorded.
    fn step(&mut self, target: &impl Enqueue, value: f32) -> Result<Option<LaunchId>> {
        let one_each = |len: usize| Grid::new([len / 256], [256]);
        // SAFETY: the buffer has an element for each item.
        unsafe { target.launch(&self.set, one_each(N * K), (&mut self.matrix, value)) }?;
        let launch = target.last_launch();
        self.multiply(target)?;
        for _ in 1..KERNELS {
            // SAFETY: both buffers have an element for each item.
            unsafe { target.launch(&self.add, one_each(N * N), (&mut self.sum, &self.product)) }?;
        }
        Ok(launch)
    }

    fn multiply(&mut self, target: &impl Enqueue) -> Result<()> {
        let cublas = self.cublas;
        let mut step = target.foreign_step();
        let handle = step.local(|| {
            let mut handle = 0;
            // SAFETY: the reference is to a local.
            check(unsafe { (cublas.create)(&mut handle) }).map(|()| CublasHandle(cublas, handle))
        })?;
        let matrix = step.read(&self.matrix)?;
        let product = step.write(&mut self.product)?;
        let workspace = step.scratch(if self.has_workspace { WORKSPACE } else { 0 })?;
        // SAFETY: only this thread uses the handle, and the spans have the sizes that the calls are given.
        Ok(step.submit(move |stream| unsafe {
            check((cublas.set_stream)(handle.1, stream))?;
            if !workspace.is_empty() {
                check((cublas.set_workspace)(handle.1, workspace.device_ptr(), workspace.len()))?;
            }
            let [n, k] = [N as i32, K as i32];
            let a = matrix.device_ptr();
            check((cublas.sgemm)(
                handle.1,
                0,
                0,
                n,
                n,
                k,
                &1.0,
                a,
                n,
                a,
                k,
                &0.0,
                product.device_ptr(),
                n,
            ))
        })?)
    }
}

impl Cublas {
    fn load() -> Result<Self> {
        // SAFETY: this is NVIDIA's library, which stays loaded, and the fields have its functions' types.
        unsafe {
            let library =
                Library::new("libcublas.so.13").or_else(|_| Library::new("libcublas.so.12"))?;
            let library = Box::leak(Box::new(library));
            Ok(Self {
                create: *library.get("cublasCreate_v2")?,
                destroy: *library.get("cublasDestroy_v2")?,
                set_stream: *library.get("cublasSetStream_v2")?,
                set_workspace: *library.get("cublasSetWorkspace_v2")?,
                sgemm: *library.get("cublasSgemm_v2")?,
            })
        }
    }
}

impl Drop for CublasHandle {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and its work has finished.
        unsafe { (self.0.destroy)(self.1) };
    }
}

fn check(status: i32) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    if status == 0 { Ok(()) } else { Err(format!("cuBLAS returned {status}").into()) }
}
