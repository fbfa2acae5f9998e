//! Times work, and reduces the samples to a median and a spread.

use std::time::Instant;

use anyhow::{Context, Result};

/// The seconds that one operation took in each round. The first round is a warm-up, which the statistics ignore.
#[derive(Clone, Default)]
pub struct Samples {
    wall_clock: Vec<f64>,
    cpu: Vec<f64>,
}

impl Samples {
    /// Runs `work`, which performs `operations` operations, and records the time per operation.
    pub fn time<T>(&mut self, operations: usize, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let cpu_before = cpu_seconds();
        let start = Instant::now();
        let output = work()?;
        self.push(start.elapsed().as_secs_f64() / operations as f64);
        self.cpu.push((cpu_seconds() - cpu_before) / operations as f64);
        Ok(output)
    }

    /// Records a wall-clock time that was measured elsewhere, such as in a child process.
    pub fn push(&mut self, seconds: f64) {
        self.wall_clock.push(seconds);
    }

    pub fn median(&self) -> f64 {
        quartile(&self.wall_clock, 2)
    }

    pub fn median_cpu(&self) -> f64 {
        quartile(&self.cpu, 2)
    }

    /// Formats the median with `format_time`, followed by half the interquartile range as a percentage.
    pub fn summary(&self, format_time: impl Fn(f64) -> String) -> String {
        let range = quartile(&self.wall_clock, 3) - quartile(&self.wall_clock, 1);
        let spread = range / 2.0 / self.median();
        format!("{} ±{:.0}%", format_time(self.median()), spread * 100.0)
    }
}

/// Yields the index of the contender to run next, for a warm-up round and then `rounds` more.
///
/// Each round runs every contender once, and the order rotates so that no contender is always first.
pub fn interleaved(rounds: usize, contenders: usize) -> impl Iterator<Item = usize> {
    (0..=rounds).flat_map(move |round| (0..contenders).map(move |turn| (round + turn) % contenders))
}

/// Returns the CPU time that all threads of this process have used so far.
pub fn cpu_seconds() -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer refers to a local `timespec`.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

/// Runs `work`, and returns the most bytes by which the process's resident memory grew meanwhile, and its result.
pub fn peak_memory_added<T>(work: impl FnOnce() -> Result<T>) -> Result<(usize, T)> {
    let resident = status("VmRSS:")?;
    // This resets the peak of resident memory.
    std::fs::write("/proc/self/clear_refs", "5").ok();
    let output = work()?;
    let peak = status("VmHWM:").or_else(|_| status("VmRSS:"))?;
    Ok((peak.saturating_sub(resident) * 1024, output))
}

/// Reads a numeric field of `/proc/self/status`.
pub fn status(field: &str) -> Result<usize> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let value = status.split_once(field).and_then(|(_, rest)| rest.split_whitespace().next());
    Ok(value.with_context(|| format!("the process's status has no {field}"))?.parse()?)
}

/// Returns quartile 1, 2 or 3 of `samples`, ignoring the warm-up sample.
fn quartile(samples: &[f64], which: usize) -> f64 {
    let mut sorted = samples[1..].to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[((sorted.len() - 1) * which + 2) / 4]
}
