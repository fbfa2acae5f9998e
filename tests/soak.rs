//! A long run of random programs. The data must stay correct, and memory use must not grow after the first tenth.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use gpu_core::{Allocator, Memory, Span};
use gpu_runtime::{Device, FaultInjector, MemoryKind};
use gpu_tests::Program;

const THREADS: u64 = 8;
/// Each thread ends after this many operations, so that the run also creates and ends many threads.
const STEPS: u64 = 500;

#[derive(Parser)]
struct Options {
    #[arg(long)]
    device: String,
    /// End after this many operations
    #[arg(long, default_value_t = u64::MAX)]
    operations: u64,
    /// End after this many seconds
    #[arg(long, default_value_t = u64::MAX)]
    seconds: u64,
    /// Use the strict host
    #[arg(long)]
    strict: bool,
    /// Use an expandable pool
    #[arg(long)]
    expandable: bool,
}

/// Each measured quantity, and how much it may grow. Pool chunks and staging slots are allocated in large steps.
const GAUGES: [(&str, usize); 5] = [
    ("heap KiB", 12 << 10),
    ("resident KiB, less pinned", 32 << 10),
    ("device KiB", 24 << 10),
    ("pinned KiB", 32 << 10),
    ("driver handles", 40),
];

/// Writes all of each pinned allocation. A GPU's driver makes pinned memory resident at once, but the host backend
/// does not, so subtracting the pinned bytes from the resident bytes would hide growth elsewhere.
struct Resident(Arc<dyn Allocator>);

// SAFETY: every allocation is the inner allocator's.
unsafe impl Allocator for Resident {
    fn allocate(&self, kind: MemoryKind, bytes: usize) -> gpu_core::Result<Memory> {
        let memory = self.0.allocate(kind, bytes)?;
        if let Some(start) = memory.host_pointer().filter(|_| kind == MemoryKind::Pinned) {
            // SAFETY: the allocation has that many bytes, and nothing uses it yet.
            unsafe { start.write_bytes(0, bytes) };
        }
        Ok(memory)
    }

    unsafe fn free(&self, memory: Memory) -> gpu_core::Result<()> {
        // SAFETY: it came from the inner allocator.
        unsafe { self.0.free(memory) }
    }

    fn page_size(&self) -> Option<usize> {
        self.0.page_size()
    }

    fn reserve_addresses(&self, bytes: usize) -> gpu_core::Result<Memory> {
        self.0.reserve_addresses(bytes)
    }

    unsafe fn map_pages(&self, pages: Span<'_>) -> gpu_core::Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { self.0.map_pages(pages) }
    }

    unsafe fn unmap_pages(&self, pages: Span<'_>) -> gpu_core::Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { self.0.unmap_pages(pages) }
    }

    unsafe fn release_addresses(&self, range: Memory) -> gpu_core::Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { self.0.release_addresses(range) }
    }
}

fn main() -> Result<()> {
    // glibc raises this threshold as it goes, and each of its arenas (eight per CPU) then keeps megabytes of
    // freed memory that `malloc_trim` does not reach. Setting the threshold fixes it at its initial value.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: the call has no preconditions.
    unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, 128 << 10)
    };
    let options = Options::parse();
    let faults = FaultInjector::new();
    let mut builder =
        Device::builder().select(&options.device).stage_large_copies(true).fault_injector(&faults);
    if options.strict {
        builder = builder.backend(Arc::new(gpu_host::Host::strict(1)));
    }
    let device = builder.expandable_pool(options.expandable).allocator(Resident).open()?;
    let program = Program::new(device.clone(), false)?;
    let start = Instant::now();
    // The peak of each gauge in the first tenth of the run, and in the last tenth.
    let mut peaks = [[0; GAUGES.len()]; 2];
    for seed in 0.. {
        program.run(seed, THREADS, STEPS)?;
        let done = (program.operations() as f64 / options.operations as f64)
            .max(start.elapsed().as_secs_f64() / options.seconds as f64);
        let pinned = faults.held(MemoryKind::Pinned) >> 10;
        let (heap, resident) = host_memory()?;
        let now = [
            heap,
            resident.saturating_sub(pinned),
            faults.held(MemoryKind::Device) >> 10,
            pinned,
            faults.live_handles(),
        ];
        if done <= 0.1 || done >= 0.9 {
            peaks[usize::from(done > 0.5)]
                .iter_mut()
                .zip(now)
                .for_each(|(peak, now)| *peak = now.max(*peak));
        }
        if done >= 1.0 {
            break;
        }
    }
    println!(
        "{} operations from {THREADS} threads on {} in {:.0?}, with correct data",
        program.operations(),
        device.info(),
        start.elapsed()
    );
    let mut grown = Vec::new();
    for (((name, slack), early), late) in GAUGES.into_iter().zip(peaks[0]).zip(peaks[1]) {
        println!("{name}: at most {early} in the first tenth, and {late} in the last");
        let is_measured = cfg!(target_env = "gnu") || !name.starts_with("heap");
        ensure!(
            !is_measured || (early > 0 && late > 0),
            "`{name}` read zero, so it is not being measured"
        );
        if late > early + slack {
            grown.push(name);
        }
    }
    ensure!(grown.is_empty(), "these grew: {grown:?}");
    Ok(())
}

/// Trims the heap, and returns the KiB allocated with `malloc`, including by drivers, and the KiB that are resident.
fn host_memory() -> Result<(usize, usize)> {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: the calls have no preconditions.
    let heap = unsafe { (libc::malloc_trim(0), libc::mallinfo2()).1 };
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    let heap = heap.uordblks + heap.hblkhd;
    #[cfg(not(all(target_os = "linux", target_env = "gnu")))]
    let heap = 0;
    let status = std::fs::read_to_string("/proc/self/status")?;
    let resident = status.split_once("VmRSS:").and_then(|(_, rest)| rest.split_whitespace().next());
    Ok((heap >> 10, resident.context("no VmRSS")?.parse()?))
}
