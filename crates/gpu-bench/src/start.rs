//! From source text to a kernel that is ready to launch, in a new process whose device is already open.

use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use gpu_runtime::{Device, Language, Source};

use crate::launches::{ADD, Cudarc, Ours};
use crate::sampling::{Samples, interleaved, print_heading, print_pair};

#[derive(Clone, Copy, ValueEnum)]
pub enum Starter {
    Ours,
    Cudarc,
}

pub fn run(rounds: usize) -> Result<()> {
    let cache = tempfile::tempdir()?;
    let mut samples: [Samples; 2] = Default::default();
    // The warm-up round fills our cache, and the driver's own for cudarc's PTX.
    for index in interleaved(rounds.min(3), samples.len()) {
        let output = Command::new(std::env::current_exe()?)
            .args(["--start-as", ["ours", "cudarc"][index]])
            .env("GPU_RUNTIME_CACHE", cache.path())
            .output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        samples[index].push(String::from_utf8(output.stdout)?.trim().parse()?);
    }
    print_heading("A kernel in a new process", "Work | gpu-runtime | cudarc | Ratio");
    print_pair("From source to ready", &samples);
    Ok(())
}

/// The new process. It prints its time, once the kernel has been seen to work.
pub fn time(starter: Starter) -> Result<()> {
    let elapsed;
    match starter {
        Starter::Ours => {
            let device = Device::open("cuda:0")?;
            let start = Instant::now();
            let kernel =
                device.compile(Source::new(ADD).language(Language::Cuda))?.kernel("add")?;
            elapsed = start.elapsed();
            let mut ours = Ours::new(&device.stream(), kernel)?;
            ours.launch().and_then(|()| ours.verify(1))?;
        }
        Starter::Cudarc => {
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
