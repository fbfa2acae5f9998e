//! Maps a safetensors file, puts every tensor on the device, and verifies each one's checksum there.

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

/// Each item of the kernel sums about this many bytes.
const BYTES_PER_ITEM: usize = 4096;

/// Loads a model's weights onto the device that GPU_RUNTIME_DEVICE names, or else the best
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
    // SAFETY: nothing else changes the file while this program runs.
    let mapped = File::open(file).and_then(|opened| unsafe { Mmap::map(&opened) });
    let mapped = mapped.with_context(|| format!("cannot map {}", file.display()))?;
    let model = SafeTensors::deserialize(&mapped).with_context(|| {
        format!("{} is cut short, or is not a safetensors file", file.display())
    })?;
    let mut tensors = model.tensors();
    tensors.sort_by_key(|(_, tensor)| tensor.data().as_ptr());

    let device = Device::open_default()?;
    let (stream, start) = (device.stream(), Instant::now());
    let buffers: Vec<Buffer<u8>> = tensors
        .iter()
        .map(|(name, tensor)| {
            stream.upload(tensor.data()).with_context(|| format!("cannot load `{name}`"))
        })
        .collect::<Result<_>>()?;
    stream.synchronize()?;
    let (elapsed, bytes) = (start.elapsed(), buffers.iter().map(Buffer::len).sum::<usize>());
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
        let grid = Grid::for_len(buffer.len().div_ceil(BYTES_PER_ITEM));
        // SAFETY: the kernel reads that many bytes, and writes one sum.
        unsafe { stream.launch(&kernel, grid, (buffer, buffer.len() as u64, sum)) }?;
    }
    for ((name, tensor), sum) in tensors.iter().zip(stream.download(&sums)?) {
        ensure!(
            sum == checksum(tensor.data()),
            "`{name}` is not on the device as it is in the file"
        );
    }
    println!("all {} checksums match the file", tensors.len());
    Ok(())
}

fn checksum(bytes: &[u8]) -> u32 {
    let term = |(index, &byte): (usize, &u8)| u32::from(byte).wrapping_mul((2 * index + 1) as u32);
    bytes.iter().enumerate().map(term).fold(0, u32::wrapping_add)
}
