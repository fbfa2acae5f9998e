//! Checks that the cost per operation stays level at 100 times as many operations, and that memory stays bounded.
//!
//! Each sample runs in a new process, so that its memory and thread counts do not include earlier samples.

mod workloads;

use anyhow::{Context, Result, ensure};
use gpu_runtime::{Device, KernelCache};

use self::workloads::{WORKLOADS, Workload};
use crate::report::{describe_device, print_table_header};
use crate::sampling::{Samples, interleaved, peak_memory_added, status};

const FACTOR: usize = 100;
const WORST_RATIO: f64 = 3.0;
/// Each sample's process has to initialise the GPU driver, which is slow, so a GPU gets at most this many rounds.
const MAX_GPU_ROUNDS: usize = 5;
/// Every workload may add this much memory and this many threads, on top of its allowance per operation.
const FIXED_BYTES: usize = 32 << 20;
const FIXED_THREADS: usize = 4;

/// Times the measured part of a workload, and records the memory and threads that it adds to the process.
pub struct Meter {
    device: Device,
    seconds: f64,
    bytes: usize,
    threads: usize,
}

pub fn run(selector: &str, rounds: usize) -> Result<()> {
    let device = Device::open(selector)?;
    let is_host = device.info().backend() == "host";
    let rounds = if is_host { rounds } else { rounds.min(MAX_GPU_ROUNDS) };
    let note = format!(
        "There are {rounds} rounds, and each sample runs in a new process. The ratio is the time per operation at the\n\
        large count divided by that at the small count, so lower is better. Memory is the growth of the peak resident\n\
        size plus, on a GPU, the growth of the pool. Memory and threads are the most that any sample added."
    );
    print_table_header(
        "Cost per operation at 100 times the count",
        &format!("{}\n\n{note}", describe_device(&device)),
        "Operation | Small count | Time each | Large count | Time each | Ratio | Memory added | Threads added",
    );
    let mut failed = Vec::new();
    for (index, workload) in WORKLOADS.iter().enumerate() {
        if workload.needs_deep_queue && !is_host {
            println!(
                "| {} | skipped: a paused GPU stream cannot queue this many commands |",
                workload.name
            );
        } else if !compare(selector, index, workload, rounds)? {
            failed.push(workload.name);
        }
    }
    ensure!(
        failed.is_empty(),
        "these workloads exceeded their bounds on time, memory or threads: {failed:?}"
    );
    Ok(())
}

/// Measures a workload at both sizes and prints its row. Returns whether it stayed within its bounds.
fn compare(selector: &str, index: usize, workload: &Workload, rounds: usize) -> Result<bool> {
    let few = workload.few;
    let many = few * FACTOR;
    let sizes = [few, many];
    let mut samples: [Samples; 2] = Default::default();
    let mut bytes = 0;
    let mut threads = 0;
    for which in interleaved(rounds, sizes.len()) {
        let sample = format!("--scaling-sample={index},{}", sizes[which]);
        let printed = crate::child::run(|child| child.args(["--device", selector, &sample]))
            .context(workload.name)?;
        let numbers: Vec<f64> =
            printed.split_whitespace().map(str::parse).collect::<Result<_, _>>()?;
        let [seconds, added_bytes, added_threads] = numbers[..].try_into()?;
        samples[which].push(seconds / sizes[which] as f64);
        bytes = bytes.max(added_bytes as usize);
        threads = threads.max(added_threads as usize);
    }
    let ratio = samples[1].median() / samples[0].median();
    let [small, large] =
        samples.map(|times| times.summary(|seconds| format!("{:.2} µs", seconds * 1e6)));
    println!(
        "| {} | {few} | {small} | {many} | {large} | {ratio:.2} | {:.1} MiB | {threads} |",
        workload.name,
        bytes as f64 / f64::from(1 << 20)
    );
    Ok(ratio <= WORST_RATIO
        && bytes <= FIXED_BYTES + many * workload.bytes_each
        && threads <= FIXED_THREADS + many * workload.threads_each)
}

/// Takes one sample in a child process, and prints its seconds, added bytes and added threads.
pub fn run_child(selector: &str, index: usize, size: usize) -> Result<()> {
    let cache = tempfile::tempdir()?;
    let builder = Device::builder().select(selector).kernel_cache(KernelCache::at(cache.path()));
    let mut meter = Meter { device: builder.open()?, seconds: 0.0, bytes: 0, threads: 0 };
    (WORKLOADS.get(index).context("there is no such workload")?.run)(&mut meter, size)?;
    println!("{} {} {}", meter.seconds, meter.bytes, meter.threads);
    Ok(())
}

impl Meter {
    /// Runs and measures `work`. Its result is still alive when memory and threads are counted.
    fn measure<T>(&mut self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let threads = status("Threads:")?;
        let pooled = self.pooled_device_bytes()?;
        let (resident, output) = peak_memory_added(|| {
            let start = std::time::Instant::now();
            let output = work()?;
            self.seconds = start.elapsed().as_secs_f64();
            Ok(output)
        })?;
        self.bytes = resident + self.pooled_device_bytes()?.saturating_sub(pooled);
        self.threads = status("Threads:")?.saturating_sub(threads);
        Ok(output)
    }

    /// Returns the bytes that the pool has reserved, or 0 if they are host RAM and so already counted as resident.
    fn pooled_device_bytes(&self) -> Result<usize> {
        let is_resident = self.device.info().has_unified_memory();
        Ok(if is_resident { 0 } else { self.device.pool_stats()?.reserved() })
    }
}
