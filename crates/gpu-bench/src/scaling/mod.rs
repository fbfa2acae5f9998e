//! Whether one operation costs the same when there are a hundred times as many, and whether memory stays bounded.
//!
//! Each sample runs in a new process, so that its memory and its threads are its own.

mod workloads;

use std::process::Command;

use anyhow::{Context, Result, ensure};
use gpu_runtime::{Device, KernelCache};

use self::workloads::{WORKLOADS, Workload};
use crate::sampling::{Samples, interleaved, print_heading};

const FACTOR: usize = 100;
const WORST_RATIO: f64 = 3.0;
/// Any workload may add this much memory and this many threads, besides what its live objects need.
const FIXED_BYTES: usize = 32 << 20;
const FIXED_THREADS: usize = 4;

/// Times the part of a workload that it is given, and notes what that adds to the process.
pub struct Meter {
    device: Device,
    seconds: f64,
    bytes: usize,
    threads: usize,
}

pub fn run(selector: &str, rounds: usize) -> Result<()> {
    let device = Device::open(selector)?;
    print_heading(
        &format!("Cost at a hundred times the size, on {}", device.info()),
        "Operation | Few | Each | Many | Each | Ratio | Memory added | Threads added",
    );
    let mut failed = Vec::new();
    for (index, workload) in WORKLOADS.iter().enumerate() {
        if workload.needs_deep_queue && device.info().backend() != "host" {
            println!(
                "| {} | skipped: a GPU's queue cannot hold so much behind a pause |",
                workload.name
            );
        } else if !compare(selector, index, workload, rounds)? {
            failed.push(workload.name);
        }
    }
    ensure!(failed.is_empty(), "these outgrow their work: {failed:?}");
    Ok(())
}

/// Prints a workload's row, and tells whether it keeps within the bounds.
fn compare(selector: &str, index: usize, workload: &Workload, rounds: usize) -> Result<bool> {
    let sizes @ [few, many] = [workload.few, workload.few * FACTOR];
    let (mut samples, mut bytes, mut threads) = (<[Samples; 2]>::default(), 0, 0);
    for which in interleaved(rounds, sizes.len()) {
        let sample = format!("--scaling-sample={index},{}", sizes[which]);
        let child = Command::new(std::env::current_exe()?)
            .args(["--device", selector, &sample])
            .output()?;
        ensure!(
            child.status.success(),
            "{}: {}",
            workload.name,
            String::from_utf8_lossy(&child.stderr)
        );
        let printed = String::from_utf8(child.stdout)?;
        let numbers: Vec<f64> =
            printed.split_whitespace().map(str::parse).collect::<Result<_, _>>()?;
        let [seconds, added_bytes, added_threads] = numbers[..].try_into()?;
        samples[which].push(seconds / sizes[which] as f64);
        bytes = bytes.max(added_bytes as usize);
        threads = threads.max(added_threads as usize);
    }
    let ratio = samples[1].median() / samples[0].median();
    let [small, large] = samples.map(|it| it.show(|seconds| format!("{:.2} µs", seconds * 1e6)));
    println!(
        "| {} | {few} | {small} | {many} | {large} | {ratio:.2} | {:.1} MiB | {threads} |",
        workload.name,
        bytes as f64 / f64::from(1 << 20)
    );
    Ok(ratio <= WORST_RATIO
        && bytes <= FIXED_BYTES + many * workload.bytes_each
        && threads <= FIXED_THREADS + many * workload.threads_each)
}

/// Is the new process of one sample.
pub fn sample(selector: &str, index: usize, size: usize) -> Result<()> {
    let cache = tempfile::tempdir()?;
    let builder = Device::builder().select(selector).kernel_cache(KernelCache::at(cache.path()));
    let mut meter = Meter { device: builder.open()?, seconds: 0.0, bytes: 0, threads: 0 };
    (WORKLOADS.get(index).context("there is no such workload")?.run)(&mut meter, size)?;
    println!("{} {} {}", meter.seconds, meter.bytes, meter.threads);
    Ok(())
}

impl Meter {
    /// What `work` returns is still alive when memory and threads are counted.
    fn measure<T>(&mut self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let (resident, threads) = (status("VmRSS:")?, status("Threads:")?);
        let pooled = self.pooled_off_the_host()?;
        // This resets the peak of resident memory.
        std::fs::write("/proc/self/clear_refs", "5").ok();
        let start = std::time::Instant::now();
        let output = work()?;
        self.seconds = start.elapsed().as_secs_f64();
        self.bytes = status("VmHWM:").or_else(|_| status("VmRSS:"))?.saturating_sub(resident)
            * 1024
            + self.pooled_off_the_host()?.saturating_sub(pooled);
        self.threads = status("Threads:")?.saturating_sub(threads);
        Ok(output)
    }

    fn pooled_off_the_host(&self) -> Result<usize> {
        let is_resident = self.device.info().has_unified_memory();
        Ok(if is_resident { 0 } else { self.device.pool_stats()?.reserved() })
    }
}

fn status(field: &str) -> Result<usize> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let value = status.split_once(field).and_then(|(_, rest)| rest.split_whitespace().next());
    Ok(value.with_context(|| format!("the process's status has no {field}"))?.parse()?)
}
