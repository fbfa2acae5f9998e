//! The pool beside RMM's and PyTorch's, from many threads, and how much more than is in use it reserves.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Barrier;

use anyhow::{Result, ensure};
use gpu_runtime::{Buffer, Device, Stream};

use crate::allocation::{churn, mixed};
use crate::sampling::{Samples, interleaved, print_heading};

const THREADS: usize = 8;

/// What `pools.cpp` exports. It tells whether the buffers that were alive together were apart.
type Churn = unsafe extern "C" fn(sizes: *const usize, len: usize) -> bool;

pub fn run(stream: &Stream, libraries: &[PathBuf], rounds: usize) -> Result<()> {
    beside_others(stream, libraries, rounds)?;
    from_threads(stream.device(), rounds)
}

fn beside_others(stream: &Stream, libraries: &[PathBuf], rounds: usize) -> Result<()> {
    print_heading(
        "Other pools, on sizes from 256 B to 16 MiB",
        "Pool | gpu-runtime | That pool | Ratio",
    );
    let sizes = mixed(4000);
    for path in libraries {
        // SAFETY: the library is built from pools.cpp, and stays loaded.
        let theirs: Churn =
            unsafe { *Box::leak(Box::new(libloading::Library::new(path)?)).get("churn")? };
        let mut samples: [Samples; 2] = Default::default();
        for index in interleaved(rounds, samples.len()) {
            samples[index].time(sizes.len(), || {
                if index == 0 {
                    return churn(&sizes, |size| Ok(stream.alloc::<u8>(size)?), || Ok(()));
                }
                // SAFETY: the list is that long.
                let apart = unsafe { theirs(sizes.as_ptr(), sizes.len()) };
                ensure!(apart, "two live buffers overlap");
                Ok(())
            })?;
        }
        let [ours, theirs] =
            samples.each_ref().map(|it| it.show(|seconds| format!("{:.0} ns", seconds * 1e9)));
        let name = path.file_stem().unwrap_or_default().display();
        println!(
            "| {name} | {ours} | {theirs} | {:.1} |",
            samples[1].median() / samples[0].median()
        );
    }
    Ok(())
}

fn from_threads(device: &Device, rounds: usize) -> Result<()> {
    let (sizes, mut samples) = (mixed(200_000), <[Samples; 2]>::default());
    let streams: Vec<Stream> =
        (0..THREADS).map(|_| device.new_stream()).collect::<Result<_, _>>()?;
    for index in interleaved(rounds, samples.len()) {
        let streams = &streams[..[1, THREADS][index]];
        let gate = Barrier::new(streams.len() + 1);
        std::thread::scope(|scope| {
            for stream in streams {
                scope.spawn(|| {
                    gate.wait();
                    churn(&sizes, |size| Ok(stream.alloc::<u8>(size)?), || Ok(()))
                        .unwrap_or_else(crate::give_up);
                    gate.wait();
                });
            }
            samples[index].time(streams.len() * sizes.len(), || Ok((gate.wait(), gate.wait())))
        })?;
    }
    print_heading(
        "Allocate and free from threads, a stream each",
        "One thread | Eight together | Ratio",
    );
    let [one, all] =
        samples.each_ref().map(|it| it.show(|seconds| format!("{:.0} million/s", 1e-6 / seconds)));
    println!("| {one} | {all} | {:.1} |", samples[0].median() / samples[1].median());
    Ok(())
}

/// Each step frees a buffer at random, once that many are alive, and allocates another.
pub fn overhead(selector: &str) -> Result<()> {
    print_heading(
        "Pool overhead, on sizes from 256 B to 16 MiB",
        "Buffers alive | Peak in use | Peak reserved | Ratio | Ideal best fit",
    );
    for most in [100, 1000, 10_000] {
        let held = gpu_runtime::FaultInjector::new();
        let stream = Device::builder().select(selector).fault_injector(&held).open()?.stream();
        let (mut alive, mut rng) = (Vec::<(Buffer<u8>, usize)>::new(), fastrand::Rng::with_seed(2));
        let (mut used, mut peak, mut reserved, mut ideal) = (0, 0, 0, BestFit::default());
        for size in mixed(100_000) {
            if alive.len() == most {
                let (buffer, place) = alive.swap_remove(rng.usize(..most));
                used -= buffer.len();
                ideal.give(place, buffer.len());
            }
            alive.push((stream.alloc(size)?, ideal.take(size)));
            used += size;
            (peak, reserved) =
                (used.max(peak), held.held(gpu_runtime::MemoryKind::Device).max(reserved));
        }
        println!(
            "| {most} | {} MiB | {} MiB | {:.2} | {:.2} |",
            peak >> 20,
            reserved >> 20,
            reserved as f64 / peak as f64,
            ideal.peak as f64 / peak as f64
        );
    }
    Ok(())
}

/// A model of best fit with no rounding, in one range that grows by the byte. What it wastes is lost between
/// buffers that cannot move.
#[derive(Default)]
struct BestFit {
    /// The length of each hole, by its start.
    holes: BTreeMap<usize, usize>,
    end: usize,
    peak: usize,
}

impl BestFit {
    fn take(&mut self, size: usize) -> usize {
        let best = self.holes.iter().filter(|(_, len)| **len >= size).min_by_key(|(_, len)| **len);
        let Some((&start, &len)) = best else {
            self.end += size;
            self.peak = self.peak.max(self.end);
            return self.end - size;
        };
        self.holes.remove(&start);
        self.holes.extend((len > size).then_some((start + size, len - size)));
        start
    }

    fn give(&mut self, start: usize, size: usize) {
        let end = start + size + self.holes.remove(&(start + size)).unwrap_or(0);
        let before = self.holes.range(..start).next_back().filter(|(at, len)| *at + *len == start);
        let start = before.map_or(start, |(&at, _)| at);
        if end == self.end {
            self.holes.remove(&start);
            self.end = start;
        } else {
            self.holes.insert(start, end - start);
        }
    }
}
