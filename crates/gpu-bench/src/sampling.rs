//! Timing, and summing up samples.

use std::time::Instant;

use anyhow::Result;

/// Seconds for one operation, once for each round: by the clock, and of CPU time.
#[derive(Clone, Default)]
pub struct Samples(Vec<f64>, Vec<f64>);

impl Samples {
    /// Times `work`, which does `operations` of them.
    pub fn time<T>(&mut self, operations: usize, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let (used, start) = (cpu_seconds(), Instant::now());
        let output = work()?;
        self.push(start.elapsed().as_secs_f64() / operations as f64);
        self.1.push((cpu_seconds() - used) / operations as f64);
        Ok(output)
    }

    pub fn push(&mut self, seconds: f64) {
        self.0.push(seconds);
    }

    pub fn median(&self) -> f64 {
        self.quartile(2)
    }

    pub fn median_cpu(&self) -> f64 {
        Self(self.1.clone(), Vec::new()).median()
    }

    /// The median as `unit` prints it, and the spread.
    pub fn show(&self, unit: impl Fn(f64) -> String) -> String {
        let spread = (self.quartile(3) - self.quartile(1)) / 2.0 / self.median();
        format!("{} ±{:.0}%", unit(self.median()), spread * 100.0)
    }

    /// The first sample is a warm-up, and is left out.
    fn quartile(&self, which: usize) -> f64 {
        let mut sorted = self.0[1..].to_vec();
        sorted.sort_by(f64::total_cmp);
        sorted[((sorted.len() - 1) * which + 2) / 4]
    }
}

/// Whose turn it is, through a warm-up round and `rounds` more. Each round starts with another contender.
pub fn interleaved(rounds: usize, contenders: usize) -> impl Iterator<Item = usize> {
    (0..=rounds).flat_map(move |round| (0..contenders).map(move |turn| (round + turn) % contenders))
}

/// What all the threads of this process have used so far.
pub fn cpu_seconds() -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a local.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

pub fn size_name(bytes: usize) -> String {
    match [(30, "GiB"), (20, "MiB"), (10, "KiB")]
        .into_iter()
        .find(|(shift, _)| bytes.trailing_zeros() >= *shift)
    {
        Some((shift, unit)) => format!("{} {unit}", bytes >> shift),
        None => format!("{bytes} B"),
    }
}

/// `columns` has ` | ` between the names.
pub fn print_heading(title: &str, columns: &str) {
    println!("\n### {title}\n\n| {columns} |\n|{}", "--:|".repeat(columns.split('|').count()));
}

/// A row of two times and their ratio.
pub fn print_pair(name: &str, samples: &[Samples; 2]) {
    let unit = |seconds: f64| {
        if seconds < 1e-3 {
            format!("{:.1} µs", seconds * 1e6)
        } else {
            format!("{:.2} ms", seconds * 1e3)
        }
    };
    let [ours, theirs] = samples;
    println!(
        "| {name} | {} | {} | {:.2} |",
        ours.show(unit),
        theirs.show(unit),
        theirs.median() / ours.median()
    );
}
