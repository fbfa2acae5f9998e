//! Launching a small kernel with three buffers: one at a time, and as a graph.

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
use crate::sampling::{Samples, interleaved, print_heading};

pub const ADD: &str = r#"
extern "C" __global__ void add(const unsigned* a, const unsigned* b, unsigned* sum) {
    sum[threadIdx.x] += a[threadIdx.x] * b[threadIdx.x];
}"#;
pub const LEN: usize = 32;
pub const ONE_GROUP: LaunchConfig =
    LaunchConfig { grid_dim: (1, 1, 1), block_dim: (LEN as u32, 1, 1), shared_mem_bytes: 0 };

/// Few enough that the driver's queue never fills, so the time is the host's.
const BATCH: usize = 100;

pub struct Ours {
    stream: Stream,
    kernel: Kernel,
    ones: [Buffer<u32>; 2],
    sum: Buffer<u32>,
}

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
    // SAFETY: the image is a cubin with that kernel.
    let function = unsafe {
        let loaded = result::module::load_data(module.binary().as_ptr().cast())?;
        result::module::get_function(loaded, c"add".into())?
    };

    // The raw launch goes on our stream, so that only our own work differs.
    let (our_stream, replayer) =
        (peers.ours.raw_stream()?.cast(), peers.ours.device().new_stream()?);
    raw.stream.synchronize()?;

    let names = [
        "Raw `cuLaunchKernel`",
        "gpu-runtime",
        "gpu-runtime, on a thread with no current context",
        "cudarc",
        "cudarc with event tracking off",
        "gpu-runtime, a graph of 100",
    ];
    let (mut issued, mut finished): ([Samples; 6], [Samples; 6]) = Default::default();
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
                _ => Ok(replayer.replay(&graph)?),
            })?;
            match index {
                4 => Ok(untracked.stream.synchronize()?),
                3 => Ok(tracked.stream.synchronize()?),
                // SAFETY: the stream is live.
                0 => Ok(unsafe { result::stream::synchronize(our_stream) }?),
                5 => Ok(replayer.synchronize()?),
                _ => Ok(ours.stream.synchronize()?),
            }
        })?;
    }
    raw.stream.context().bind_to_thread()?;
    let each = (rounds + 1) * BATCH;
    ours.verify(2 * each).and(recorded.verify(each))?;
    [raw, tracked, untracked].iter().try_for_each(|it| it.verify(each))?;

    print_heading(
        "Launches",
        "For each kernel | Until the call returns | × raw | Until it has run | × cudarc",
    );
    let unit = |seconds: f64| format!("{:.0} ns", seconds * 1e9);
    for (index, name) in names.iter().enumerate() {
        println!(
            "| {name} | {} | {:.2} | {} | {:.2} |",
            issued[index].show(unit),
            issued[0].median() / issued[index].median(),
            finished[index].show(unit),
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
        // SAFETY: each buffer has an element for each item.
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
            // SAFETY: as in `launch`.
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
        // SAFETY: each buffer has an element for each item.
        unsafe { launch.launch(ONE_GROUP) }?;
        Ok(())
    }

    pub fn verify(&self, launches: usize) -> Result<()> {
        ensure!(self.stream.clone_dtoh(&self.sum)? == [launches as u32; LEN], "a launch was lost");
        Ok(())
    }

    fn launch_raw(&self, function: sys::CUfunction, stream: sys::CUstream) -> Result<()> {
        let mut addresses =
            [&self.ones[0], &self.ones[1], &self.sum].map(|it| it.device_ptr(&self.stream).0);
        let mut params = addresses.each_mut().map(|it| std::ptr::from_mut(it).cast::<c_void>());
        let none = std::ptr::null_mut();
        for _ in 0..BATCH {
            let params = params.as_mut_ptr();
            // SAFETY: as in `launch`.
            unsafe {
                sys::cuLaunchKernel(function, 1, 1, 1, LEN as u32, 1, 1, 0, stream, params, none)
            }
            .result()?;
        }
        Ok(())
    }
}
