//! Memory-maps a safetensors file, uploads every tensor, and verifies each tensor's checksum on the device.

use std::fs::File;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use gpu_runtime::{Buffer, Device, Grid};
use indicatif::HumanBytes;
use memmap2::Mmap;
use safetensors::SafeTensors;

/// Each thread of the kernel sums about this many bytes.
const BYTES_PER_THREAD: usize = 4096;

/// Loads a model's weights onto the device that GPU_RUNTIME_DEVICE names, or onto the best device
#[derive(Parser)]
struct Options {
    /// A .safetensors file
    file: PathBuf,
}

fn main() -> ExitCode {
    let Err(error) = run(&Options::parse()) else { return ExitCode::SUCCESS };
    eprintln!("load_weights: {error:#}");
    ExitCode::FAILURE
}

fn run(Options { file }: &Options) -> Result<()> {
    // SAFETY: this example assumes that no other process changes the file while this program runs.
    let mapped = File::open(file).and_then(|opened| unsafe { Mmap::map(&opened) });
    let mapped = mapped.with_context(|| format!("cannot map {}", file.display()))?;
    let model = SafeTensors::deserialize(&mapped).with_context(|| {
        format!("{} is cut short, or is not a safetensors file", file.display())
    })?;
    let mut tensors = model.tensors();
    tensors.sort_by_key(|(_, tensor)| tensor.data().as_ptr());

    let device = Device::open_default()?;
    let stream = device.stream();
    let start = Instant::now();
    let buffers: Vec<Buffer<u8>> = tensors
        .iter()
        .map(|(name, tensor)| {
            stream.upload(tensor.data()).with_context(|| format!("cannot load `{name}`"))
        })
        .collect::<Result<_>>()?;
    stream.synchronize()?;
    let elapsed = start.elapsed();
    let bytes: usize = buffers.iter().map(Buffer::len).sum();
    let rate = bytes as f64 / elapsed.as_secs_f64() / 1e9;
    println!(
        "{} tensors, {}, onto {} in {elapsed:.1?}: {rate:.1} GB/s",
        buffers.len(),
        HumanBytes(bytes as u64),
        device.info()
    );

    let kernel = device.compile(include_str!("load_weights.c"))?.kernel("checksum")?;
    let mut sums = stream.zeros::<u32>(buffers.len())?;
    for (buffer, sum) in buffers.iter().zip(sums.chunks_mut(1)) {
        let grid = Grid::for_len(buffer.len().div_ceil(BYTES_PER_THREAD));
        // SAFETY: the kernel reads `buffer.len()` bytes of `buffer`, and writes the one element of `sum`.
        unsafe { stream.launch(&kernel, grid, (buffer, buffer.len() as u64, sum)) }?;
    }
    for ((name, tensor), sum) in tensors.iter().zip(stream.download(&sums)?) {
        ensure!(
            sum == checksum(tensor.data()),
            "the checksum of `{name}` on the device differs from the file's"
        );
    }
    println!("all {} checksums match the file", tensors.len());
    Ok(())
}

fn checksum(bytes: &[u8]) -> u32 {
    let term = |(index, &byte): (usize, &u8)| u32::from(byte).wrapping_mul((2 * index + 1) as u32);
    bytes.iter().enumerate().map(term).fold(0, u32::wrapping_add)
}
