//! `replay`: repeats the allocations and frees of a log on a device, and reports the time and memory that they took.

use std::fs::File;
use std::io::{BufReader, Write};
use std::path::Path;

use anyhow::{Context, Result};
use gpu_runtime::Device;
use indicatif::HumanBytes;

pub fn run(device: &Device, log: &Path, out: &mut impl Write) -> Result<()> {
    let context = || format!("cannot replay {}", log.display());
    let reader = BufReader::new(File::open(log).with_context(context)?);
    let replayed = gpu_runtime::adaptors::replay(reader, device).with_context(context)?;
    let peak = HumanBytes(replayed.peak_used as u64);
    let reserved = HumanBytes(device.pool_stats()?.reserved() as u64);
    writeln!(out, "{}", device.info())?;
    writeln!(out, "{} operations in {:.2?}", replayed.operations, replayed.elapsed)?;
    writeln!(out, "at most {peak} in use; {reserved} of device memory reserved at the end")?;
    Ok(())
}
