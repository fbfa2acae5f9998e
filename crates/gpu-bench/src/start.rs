//! Measures how long a new process takes to turn source text into a kernel that is ready to launch.

use std::time::Instant;

use anyhow::Result;
use clap::ValueEnum;
use gpu_runtime::{Device, Language, Source};

use crate::launches::{ADD, Cudarc, Ours};
use crate::report::{print_pair, print_table_header};
use crate::sampling::{Samples, interleaved};

/// The library that a child process measures.
#[derive(Clone, Copy, ValueEnum)]
pub enum Library {
    Ours,
    Cudarc,
}

pub fn run(rounds: usize) -> Result<()> {
    let cache = tempfile::tempdir()?;
    let mut samples: [Samples; 2] = Default::default();
    // The warm-up round fills gpu-runtime's kernel cache, and the driver's JIT cache for cudarc's PTX.
    for index in interleaved(rounds.min(3), samples.len()) {
        let library = ["ours", "cudarc"][index];
        let printed = crate::child::run(|child| {
            child.args(["--start-as", library]).env("GPU_RUNTIME_CACHE", cache.path())
        })?;
        samples[index].push(printed.trim().parse()?);
    }
    let note = "The device is already open. gpu-runtime loads the kernel from its cache, and cudarc compiles and\n\
        loads it. There are at most three rounds.";
    print_table_header("A kernel in a new process", note, "Work | gpu-runtime | cudarc | Ratio");
    print_pair("From source to ready", &samples);
    Ok(())
}

/// Takes one sample in a child process. Prints the time in seconds, after checking that the kernel works.
pub fn run_child(library: Library) -> Result<()> {
    let elapsed;
    match library {
        Library::Ours => {
            let device = Device::open("cuda:0")?;
            let start = Instant::now();
            let kernel =
                device.compile(Source::new(ADD).language(Language::Cuda))?.kernel("add")?;
            elapsed = start.elapsed();
            let mut ours = Ours::new(&device.stream(), kernel)?;
            ours.launch().and_then(|()| ours.verify(1))?;
        }
        Library::Cudarc => {
            let context = cudarc::driver::CudaContext::new(0)?;
            let start = Instant::now();
            let kernel =
                context.load_module(cudarc::nvrtc::compile_ptx(ADD)?)?.load_function("add")?;
            elapsed = start.elapsed();
            let mut theirs = Cudarc::new(&context.default_stream(), kernel)?;
            theirs.launch().and_then(|()| theirs.verify(1))?;
        }
    }
    println!("{}", elapsed.as_secs_f64());
    Ok(())
}
