//! Measures the cost of launching a small kernel with three buffers, both directly and from a graph.

use std::ffi::c_void;
use std::sync::Arc;

use anyhow::{Result, ensure};
use cudarc::driver::{
    CudaContext, CudaFunction, CudaSlice, CudaStream, DevicePtr, LaunchConfig, PushKernelArg,
    result, sys,
};
use cudarc::nvrtc::Ptx;
use gpu_runtime::{Buffer, Graph, Grid, Kernel, Language, Source, Stream};

use crate::peers::Peers;
use crate::report::print_table_header;
use crate::sampling::{Samples, interleaved};

pub const ADD: &str = r#"
extern "C" __global__ void add(const unsigned* a, const unsigned* b, unsigned* sum) {
    sum[threadIdx.x] += a[threadIdx.x] * b[threadIdx.x];
}"#;
pub const LEN: usize = 32;
pub const ONE_GROUP: LaunchConfig =
    LaunchConfig { grid_dim: (1, 1, 1), block_dim: (LEN as u32, 1, 1), shared_mem_bytes: 0 };

/// The launches in one sample. They never fill the driver's queue, so a launch call does not wait for the GPU.
const BATCH: usize = 100;

/// The kernel and its buffers in gpu-runtime. Each launch adds 1 to every element of `sum`.
pub struct Ours {
    stream: Stream,
    kernel: Kernel,
    ones: [Buffer<u32>; 2],
    sum: Buffer<u32>,
}

/// The same kernel and buffers in cudarc.
pub struct Cudarc {
    stream: Arc<CudaStream>,
    kernel: CudaFunction,
    ones: [CudaSlice<u32>; 2],
    sum: CudaSlice<u32>,
}

pub fn run(peers: &Peers, rounds: usize) -> Result<()> {
    let rounds = rounds * 20;
    let module = peers.ours.device().compile(Source::new(ADD).language(Language::Cuda))?;
    let mut ours = Ours::new(&peers.ours, module.kernel("add")?)?;
    let mut recorded = Ours::new(&peers.ours, module.kernel("add")?)?;
    let graph = recorded.graph()?;
    let cudarc_on = |stream: Arc<CudaStream>| {
        let loaded = stream.context().load_module(Ptx::from_binary(module.binary().to_vec()))?;
        Cudarc::new(&stream, loaded.load_function("add")?)
    };
    let mut untracked = cudarc_on(peers.cudarc.clone())?;
    let mut tracked = cudarc_on(CudaContext::new(0)?.new_stream()?)?;
    let raw = cudarc_on(peers.cudarc.clone())?;
    // SAFETY: the image is the compiler's output for `ADD`, which defines this kernel.
    let function = unsafe {
        let loaded = result::module::load_data(module.binary().as_ptr().cast())?;
        result::module::get_function(loaded, c"add".into())?
    };

    // Raw launches use gpu-runtime's stream, so that the only difference is gpu-runtime's own overhead.
    let our_stream = peers.ours.raw_stream()?.cast();
    let graph_stream = peers.ours.device().new_stream()?;
    raw.stream.synchronize()?;

    let names = [
        "Raw `cuLaunchKernel`",
        "gpu-runtime",
        "gpu-runtime, on a thread with no current context",
        "cudarc",
        "cudarc with event tracking off",
        "gpu-runtime, a graph of 100",
    ];
    let mut issued: [Samples; 6] = Default::default();
    let mut finished: [Samples; 6] = Default::default();
    for index in interleaved(rounds, names.len()) {
        let context = if index == 2 { std::ptr::null_mut() } else { raw.stream.context().cu_ctx() };
        // SAFETY: the context is live, or null.
        unsafe { result::ctx::set_current(context) }?;
        finished[index].time(BATCH, || {
            issued[index].time(BATCH, || match index {
                0 => raw.launch_raw(function, our_stream),
                1 | 2 => (0..BATCH).try_for_each(|_| ours.launch()),
                3 => (0..BATCH).try_for_each(|_| tracked.launch()),
                4 => (0..BATCH).try_for_each(|_| untracked.launch()),
                _ => Ok(graph_stream.replay(&graph)?),
            })?;
            match index {
                4 => Ok(untracked.stream.synchronize()?),
                3 => Ok(tracked.stream.synchronize()?),
                // SAFETY: the stream is live.
                0 => Ok(unsafe { result::stream::synchronize(our_stream) }?),
                5 => Ok(graph_stream.synchronize()?),
                _ => Ok(ours.stream.synchronize()?),
            }
        })?;
    }
    raw.stream.context().bind_to_thread()?;
    let launches = (rounds + 1) * BATCH;
    ours.verify(2 * launches).and(recorded.verify(launches))?;
    [raw, tracked, untracked].iter().try_for_each(|contender| contender.verify(launches))?;

    let note = "A sample launches a small kernel with three buffers 100 times, and there are 20 times as many rounds.\n\
        With event tracking off, cudarc does not order streams that share a buffer. gpu-runtime always does.\n\
        A column with × is the named row's time divided by this row's, for the time to its left.";
    print_table_header(
        "Launches",
        note,
        "Per kernel | Until the call returns | × raw | Until it has run | × cudarc",
    );
    let unit = |seconds: f64| format!("{:.0} ns", seconds * 1e9);
    for (index, name) in names.iter().enumerate() {
        println!(
            "| {name} | {} | {:.2} | {} | {:.2} |",
            issued[index].summary(unit),
            issued[0].median() / issued[index].median(),
            finished[index].summary(unit),
            finished[3].median() / finished[index].median(),
        );
    }
    Ok(())
}

impl Ours {
    pub fn new(stream: &Stream, kernel: Kernel) -> Result<Self> {
        let ones = [stream.upload(&[1; LEN])?, stream.upload(&[1; LEN])?];
        Ok(Self { stream: stream.clone(), kernel, ones, sum: stream.zeros(LEN)? })
    }

    pub fn launch(&mut self) -> Result<()> {
        let args = (&self.ones[0], &self.ones[1], &mut self.sum);
        // SAFETY: each buffer has one element for each of the kernel's `LEN` threads.
        Ok(unsafe { self.stream.launch(&self.kernel, Grid::new([1], [LEN]), args) }?)
    }

    pub fn verify(&self, launches: usize) -> Result<()> {
        ensure!(self.stream.download(&self.sum)? == [launches as u32; LEN], "a launch was lost");
        Ok(())
    }

    fn graph(&mut self) -> Result<Graph> {
        let mut builder = self.stream.new_graph();
        for _ in 0..BATCH {
            let args = (&self.ones[0], &self.ones[1], &mut self.sum);
            // SAFETY: each buffer has one element for each of the kernel's `LEN` threads.
            unsafe { builder.launch(&self.kernel, Grid::new([1], [LEN]), args) }?;
        }
        Ok(builder.build()?)
    }
}

impl Cudarc {
    pub fn new(stream: &Arc<CudaStream>, kernel: CudaFunction) -> Result<Self> {
        let ones = [stream.clone_htod(&[1; LEN])?, stream.clone_htod(&[1; LEN])?];
        Ok(Self { stream: stream.clone(), kernel, ones, sum: stream.alloc_zeros(LEN)? })
    }

    pub fn launch(&mut self) -> Result<()> {
        let mut launch = self.stream.launch_builder(&self.kernel);
        launch.arg(&self.ones[0]).arg(&self.ones[1]).arg(&mut self.sum);
        // SAFETY: each buffer has one element for each of the kernel's `LEN` threads.
        unsafe { launch.launch(ONE_GROUP) }?;
        Ok(())
    }

    pub fn verify(&self, launches: usize) -> Result<()> {
        ensure!(self.stream.clone_dtoh(&self.sum)? == [launches as u32; LEN], "a launch was lost");
        Ok(())
    }

    fn launch_raw(&self, function: sys::CUfunction, stream: sys::CUstream) -> Result<()> {
        let mut addresses = [&self.ones[0], &self.ones[1], &self.sum]
            .map(|buffer| buffer.device_ptr(&self.stream).0);
        let mut params =
            addresses.each_mut().map(|address| std::ptr::from_mut(address).cast::<c_void>());
        let extra = std::ptr::null_mut();
        for _ in 0..BATCH {
            let params = params.as_mut_ptr();
            // SAFETY: each buffer has one element for each of the kernel's `LEN` threads.
            unsafe {
                sys::cuLaunchKernel(function, 1, 1, 1, LEN as u32, 1, 1, 0, stream, params, extra)
            }
            .result()?;
        }
        Ok(())
    }
}
