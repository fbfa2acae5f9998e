//! A table in which each library runs with the best of its settings.

use std::time::Instant;

use anyhow::Result;

use super::disk;
use crate::report::print_table_header;
use crate::sampling::{Samples, interleaved};

/// One library with one setting.
pub struct Contender<'a> {
    library: String,
    setting: String,
    /// Does the work once, checks the result, and returns the seconds that the work took.
    run: Box<dyn FnMut() -> Result<f64> + 'a>,
}

pub struct Contest<'a> {
    pub title: &'a str,
    pub note: &'a str,
    pub bytes: usize,
    /// How often each setting is tried before a library's best is chosen. The trials also serve as the warm-up.
    pub trials: usize,
    pub rounds: usize,
    /// Runs before each sample, and is not timed.
    pub prepare: &'a dyn Fn() -> Result<()>,
}

impl<'a> Contender<'a> {
    pub fn new(library: &str, setting: &str, run: impl FnMut() -> Result<f64> + 'a) -> Self {
        Self { library: library.to_owned(), setting: setting.to_owned(), run: Box::new(run) }
    }
}

impl Contest<'_> {
    /// Prints the table. The first contender is gpu-runtime's, and a library's settings are next to each other.
    pub fn run(&self, mut contenders: Vec<Contender<'_>>) -> Result<()> {
        let mut finalists = Vec::new();
        for settings in contenders.chunk_by_mut(|a, b| a.library == b.library) {
            let mut best = (f64::INFINITY, 0);
            for index in (0..self.trials).flat_map(|_| 0..settings.len()).collect::<Vec<_>>() {
                let seconds = self.sample(&mut settings[index])?.0;
                if seconds < best.0 {
                    best = (seconds, index);
                }
            }
            if best.0.is_finite() {
                let mut samples = Samples::default();
                samples.push(best.0);
                finalists.push((&mut settings[best.1], samples, 0));
            }
        }
        for index in interleaved(self.rounds - 1, finalists.len()) {
            let (contender, samples, most_read) = &mut finalists[index];
            let (seconds, read) = self.sample(contender)?;
            samples.push(seconds);
            *most_read = read.max(*most_read);
        }

        let note = format!("{} There are {} rounds.", self.note, self.rounds);
        let columns = "Contender | Best setting | Rate | Time | Ratio | Most read from the disk";
        print_table_header(self.title, &note, columns);
        let ours = finalists[0].1.median();
        for (Contender { library, setting, .. }, samples, most_read) in finalists {
            let rate =
                samples.summary(|seconds| format!("{:.2} GB/s", self.bytes as f64 / seconds / 1e9));
            let seconds = samples.median();
            println!(
                "| {library} | {setting} | {rate} | {:.1} ms | {:.2} | {} MiB |",
                seconds * 1e3,
                seconds / ours,
                most_read >> 20
            );
        }
        Ok(())
    }

    /// Returns the contender's seconds, and the bytes read from disks meanwhile, which show what was really cached.
    fn sample(&self, contender: &mut Contender<'_>) -> Result<(f64, usize)> {
        (self.prepare)()?;
        let before = disk::bytes_read()?;
        let seconds = (contender.run)()?;
        Ok((seconds, disk::bytes_read()? - before))
    }
}

/// Returns the seconds that `work` takes, and its result.
pub fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(f64, T)> {
    let start = Instant::now();
    let output = work()?;
    Ok((start.elapsed().as_secs_f64(), output))
}
