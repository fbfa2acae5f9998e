//! Measures the pool: its speed against RMM and PyTorch, its speed from many threads, and its memory overhead.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Barrier;

use anyhow::{Result, ensure};
use gpu_runtime::{Buffer, Device, Stream};

use crate::allocation::{churn, mixed};
use crate::report::{describe_device, print_table_header};
use crate::sampling::{Samples, interleaved};

const THREADS: usize = 8;

/// The function that `pools.cpp` exports. It returns false if two live buffers overlapped.
type Churn = unsafe extern "C" fn(sizes: *const usize, len: usize) -> bool;

pub fn run(stream: &Stream, libraries: &[PathBuf], rounds: usize) -> Result<()> {
    if !libraries.is_empty() {
        against_other_pools(stream, libraries, rounds)?;
    }
    from_threads(stream.device(), rounds)
}

fn against_other_pools(stream: &Stream, libraries: &[PathBuf], rounds: usize) -> Result<()> {
    print_table_header(
        "Other pools, on sizes from 256 B to 16 MiB",
        "Each other pool runs the same allocate-and-free loop from C++.",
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
                // SAFETY: the pointer and the length describe `sizes`.
                let disjoint = unsafe { theirs(sizes.as_ptr(), sizes.len()) };
                ensure!(disjoint, "two live buffers overlap");
                Ok(())
            })?;
        }
        let [ours, theirs] = samples
            .each_ref()
            .map(|times| times.summary(|seconds| format!("{:.0} ns", seconds * 1e9)));
        let name = path.file_stem().unwrap_or_default().display();
        println!(
            "| {name} | {ours} | {theirs} | {:.1} |",
            samples[1].median() / samples[0].median()
        );
    }
    Ok(())
}

fn from_threads(device: &Device, rounds: usize) -> Result<()> {
    let sizes = mixed(200_000);
    let mut samples: [Samples; 2] = Default::default();
    let streams: Vec<Stream> =
        (0..THREADS).map(|_| device.new_stream()).collect::<Result<_, _>>()?;
    for index in interleaved(rounds, samples.len()) {
        let threads = if index == 0 { 1 } else { THREADS };
        let streams = &streams[..threads];
        let barrier = Barrier::new(streams.len() + 1);
        std::thread::scope(|scope| {
            for stream in streams {
                scope.spawn(|| {
                    barrier.wait();
                    churn(&sizes, |size| Ok(stream.alloc::<u8>(size)?), || Ok(()))
                        .unwrap_or_else(crate::exit_with_error);
                    barrier.wait();
                });
            }
            // The first wait starts the threads, and the second returns when all of them have finished.
            samples[index]
                .time(streams.len() * sizes.len(), || Ok((barrier.wait(), barrier.wait())))
        })?;
    }
    print_table_header(
        "Allocate and free from many threads",
        "Each thread has its own stream. The rates count the allocations of all threads, and the ratio compares them.",
        "One thread | Eight threads | Ratio",
    );
    let [one, all] = samples
        .each_ref()
        .map(|times| times.summary(|seconds| format!("{:.0} million/s", 1e-6 / seconds)));
    println!("| {one} | {all} | {:.1} |", samples[0].median() / samples[1].median());
    Ok(())
}

/// Compares the memory that the pool reserves with the memory in use, and with an ideal allocator.
pub fn overhead(selector: &str) -> Result<()> {
    let device = describe_device(&Device::open(selector)?);
    let note = "Each of 100,000 steps allocates a buffer, after freeing a random one if the given number are alive.\n\
        The ratio is peak reserved over peak in use, so lower is better. The last column is that ratio for\n\
        best fit with no rounding, in one address range that grows by the byte.";
    print_table_header(
        "Pool overhead, on sizes from 256 B to 16 MiB",
        &format!("{device}\n\n{note}"),
        "Buffers alive | Peak in use | Peak reserved | Ratio | Ideal best fit",
    );
    for max_alive in [100, 1000, 10_000] {
        // The injector fails nothing here. It only counts the bytes that the backend has allocated.
        let counter = gpu_runtime::FaultInjector::new();
        let stream = Device::builder().select(selector).fault_injector(&counter).open()?.stream();
        // Each live buffer, with its offset in `ideal`.
        let mut alive: Vec<(Buffer<u8>, usize)> = Vec::new();
        let mut rng = fastrand::Rng::with_seed(2);
        let mut used = 0;
        let mut peak = 0;
        let mut reserved = 0;
        let mut ideal = BestFit::default();
        for size in mixed(100_000) {
            if alive.len() == max_alive {
                let (buffer, offset) = alive.swap_remove(rng.usize(..max_alive));
                used -= buffer.len();
                ideal.free(offset, buffer.len());
            }
            alive.push((stream.alloc(size)?, ideal.allocate(size)));
            used += size;
            peak = used.max(peak);
            reserved = counter.held(gpu_runtime::MemoryKind::Device).max(reserved);
        }
        println!(
            "| {max_alive} | {} MiB | {} MiB | {:.2} | {:.2} |",
            peak >> 20,
            reserved >> 20,
            reserved as f64 / peak as f64,
            ideal.peak as f64 / peak as f64
        );
    }
    Ok(())
}

/// A model of an ideal best-fit allocator: sizes are not rounded, and its one address range grows by the byte.
///
/// Its only waste is the holes between live buffers, which it cannot move.
#[derive(Default)]
struct BestFit {
    /// Maps the offset of each hole to its length.
    holes: BTreeMap<usize, usize>,
    end: usize,
    peak: usize,
}

impl BestFit {
    /// Returns the offset of the new allocation.
    fn allocate(&mut self, size: usize) -> usize {
        let best = self.holes.iter().filter(|(_, len)| **len >= size).min_by_key(|(_, len)| **len);
        let Some((&start, &len)) = best else {
            self.end += size;
            self.peak = self.peak.max(self.end);
            return self.end - size;
        };
        self.holes.remove(&start);
        if len > size {
            self.holes.insert(start + size, len - size);
        }
        start
    }

    fn free(&mut self, start: usize, size: usize) {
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
