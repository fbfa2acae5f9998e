//! How many of this process's CPUs are idle, from Linux's `/proc`.
//!
//! `/proc/loadavg` gives the number of threads that are running at this moment, on the whole machine. If the process may
//! use only some CPUs, the load on the others is taken off, as an average from `/proc/stat`.

use std::fs::{self, File};
use std::io::Read;
use std::time::{Duration, Instant};

/// `/proc/stat` counts in ticks of 10 ms, so an average over a shorter time would be too coarse.
const AVERAGE_OVER: Duration = Duration::from_millis(100);

/// It keeps no file open, because a program may close descriptors that are not its own.
pub(crate) struct LoadMeter {
    /// The numbers of the CPUs that the process may run on.
    allowed: Vec<usize>,
    last_reading: Option<Instant>,
    ticks: Vec<Ticks>,
    ticks_read: Instant,
    average: Option<Average>,
}

/// One CPU's time since the machine started.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Ticks {
    cpu: usize,
    idle: u64,
    total: u64,
}

/// Mean numbers of CPUs, between two readings of `/proc/stat`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Average {
    allowed_and_idle: f64,
    others_busy: f64,
}

impl LoadMeter {
    /// It returns `None` on a system that does not report its load.
    pub(crate) fn new() -> Option<Self> {
        let ticks = read_ticks()?;
        let mut allowed = parse_allowed(&fs::read_to_string("/proc/thread-self/status").ok()?)?;
        // The list can name CPUs that are offline.
        allowed.retain(|&cpu| ticks.iter().any(|it| it.cpu == cpu));
        (!allowed.is_empty()).then(|| Self {
            allowed,
            last_reading: None,
            ticks,
            ticks_read: Instant::now(),
            average: None,
        })
    }

    /// Returns how many more threads could each have a CPU, or, if it is negative, how many are waiting for one. It
    /// returns `None` if the last reading is younger than `max_age`, or a new one fails.
    pub(crate) fn spare_cpus(&mut self, max_age: Duration) -> Option<isize> {
        if self.last_reading.is_some_and(|time| time.elapsed() < max_age) {
            return None;
        }
        self.last_reading = Some(Instant::now());
        let running = read_running()?;
        let is_restricted = self.allowed.len() < self.ticks.len();
        if is_restricted && self.ticks_read.elapsed() >= AVERAGE_OVER {
            let ticks = read_ticks()?;
            self.average = Some(average(&self.ticks, &ticks, &self.allowed));
            self.ticks = ticks;
            self.ticks_read = Instant::now();
        }
        Some(spare(self.allowed.len(), self.ticks.len(), running, self.average))
    }
}

/// The spare CPUs among `allowed`, of a machine that has `all` and runs `running` threads.
fn spare(allowed: usize, all: usize, running: usize, average: Option<Average>) -> isize {
    let allowed = allowed as f64;
    let running = running as f64;
    let spare = match average {
        // Without an average, the threads other than the caller are taken to be spread evenly.
        None => allowed - 1.0 - (running - 1.0) * allowed / all as f64,
        // Many threads may be waiting for the other CPUs, which would make ours look busy. Their idle time does not.
        Some(Average { allowed_and_idle, others_busy }) if others_busy >= 1.0 => {
            (allowed - running + others_busy).max(allowed_and_idle - 1.0)
        }
        Some(Average { others_busy, .. }) => allowed - running + others_busy,
    };
    spare.min(allowed - 1.0).round() as isize
}

fn average(before: &[Ticks], after: &[Ticks], allowed: &[usize]) -> Average {
    let mut sum = Average::default();
    for (before, after) in before.iter().zip(after) {
        let total = after.total.saturating_sub(before.total);
        let idle = match total {
            0 => 1.0,
            _ => (after.idle.saturating_sub(before.idle) as f64 / total as f64).min(1.0),
        };
        if allowed.binary_search(&after.cpu).is_ok() {
            sum.allowed_and_idle += idle;
        } else {
            sum.others_busy += 1.0 - idle;
        }
    }
    sum
}

/// This runs often, so it makes only one read.
fn read_running() -> Option<usize> {
    let mut text = [0; 128];
    let length = File::open("/proc/loadavg").ok()?.read(&mut text).ok()?;
    parse_running(str::from_utf8(&text[..length]).ok()?)
}

fn read_ticks() -> Option<Vec<Ticks>> {
    Some(parse_ticks(&fs::read_to_string("/proc/stat").ok()?)).filter(|ticks| !ticks.is_empty())
}

fn parse_running(loadavg: &str) -> Option<usize> {
    loadavg.split_whitespace().nth(3)?.split_once('/')?.0.parse().ok()
}

fn parse_allowed(status: &str) -> Option<Vec<usize>> {
    let list = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"))?;
    let mut cpus = Vec::new();
    for range in list.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cpus.extend(first.parse::<usize>().ok()?..=last.parse().ok()?);
    }
    Some(cpus)
}

fn parse_ticks(stat: &str) -> Vec<Ticks> {
    let parse_line = |line: &str| {
        let (cpu, times) = line.strip_prefix("cpu")?.split_once(' ')?;
        // The fourth time is idle, and the fifth is idle with I/O pending. Those after the eighth repeat earlier ones.
        let times: Vec<u64> = times.split(' ').take(8).map_while(|it| it.parse().ok()).collect();
        let idle = times.get(3)? + times.get(4)?;
        Some(Ticks { cpu: cpu.parse().ok()?, idle, total: times.iter().sum() })
    };
    stat.lines().filter_map(parse_line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_files_of_proc_are_parsed() {
        assert_eq!(parse_running("0.52 0.58 0.59 3/1143 27081\n"), Some(3));
        let status = "Cpus_allowed:\t0d\nCpus_allowed_list:\t0,2-3\n";
        assert_eq!(parse_allowed(status), Some(vec![0, 2, 3]));
        let stat = "cpu  9 9 9 9 9 9 9 9 0 0\ncpu2 1 0 2 30 4 0 0 0 1 0\nintr 5 0\n";
        assert_eq!(parse_ticks(stat), [Ticks { cpu: 2, idle: 34, total: 37 }]);
    }

    #[test]
    fn with_every_cpu_allowed_each_running_thread_takes_one() {
        assert_eq!([1, 5, 16, 20].map(|running| spare(16, 16, running, None)), [15, 11, 0, -4]);
    }

    #[test]
    fn only_the_load_on_the_allowed_cpus_counts() {
        let ticks = |idle: [u64; 4], total| {
            let of_cpu = |(cpu, idle)| Ticks { cpu, idle, total };
            idle.into_iter().enumerate().map(of_cpu).collect::<Vec<_>>()
        };
        let spare_of_first_two = |idle, running| {
            let average = average(&ticks([5; 4], 50), &ticks(idle, 60), &[0, 1]);
            spare(2, 4, running, Some(average))
        };
        assert_eq!(spare_of_first_two([15, 15, 15, 15], 1), 1);
        assert_eq!(spare_of_first_two([5, 5, 15, 15], 3), -1);
        assert_eq!(spare_of_first_two([5, 15, 5, 5], 3), 1);
        assert_eq!(spare_of_first_two([15, 15, 5, 5], 40), 1);
        assert_eq!(spare_of_first_two([5, 5, 5, 5], 4), 0);
    }
}
