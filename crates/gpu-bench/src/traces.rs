//! Replays allocation logs through the pool and through PyTorch's allocator, in both modes of each.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use gpu_runtime::{Buffer, Device, FaultInjector, MemoryKind};

use crate::report::print_table_header;
use crate::sampling::{Samples, interleaved};

const MIB: usize = 1 << 20;

/// Allocates `bytes` for a buffer, or frees the buffer if `bytes` is zero. The layout must match `Step` in pools.cpp.
#[derive(Clone, Copy)]
#[repr(C)]
struct Step {
    buffer: usize,
    bytes: usize,
}

struct Trace {
    steps: Vec<Step>,
    /// Buffers are numbered from zero, and a number is reused once its buffer is freed.
    buffers: usize,
    peak_live: usize,
}

/// The function that `pools.cpp` exports for PyTorch. It starts from an empty pool, and returns the peak of reserved bytes.
type Replay = unsafe extern "C" fn(
    steps: *const Step,
    len: usize,
    buffers: usize,
    expandable: bool,
    seconds: &mut f64,
) -> usize;

pub fn run(selector: &str, logs: &[PathBuf], libraries: &[PathBuf], rounds: usize) -> Result<()> {
    if !logs.is_empty() {
        let pytorch = libraries.iter().find(|path| path.file_stem() == Some("PyTorch".as_ref()));
        let pytorch = pytorch.context("--trace needs --pool PyTorch.so")?;
        // SAFETY: the library is built from pools.cpp, and stays loaded.
        let theirs: Replay =
            unsafe { *Box::leak(Box::new(libloading::Library::new(pytorch)?)).get("replay")? };
        against_pytorch(selector, logs, theirs, rounds)?;
    }
    under_a_limit(selector)
}

fn against_pytorch(selector: &str, logs: &[PathBuf], theirs: Replay, rounds: usize) -> Result<()> {
    let note = "Each sample replays a whole trace from an empty pool, so its time includes the driver's calls. Sizes are peaks,\n\
        in MiB. In the expandable rows, PyTorch has `expandable_segments`.";
    print_table_header(
        "Allocation traces",
        note,
        "Trace | Mode | Live | Reserved | PyTorch reserved | Share of PyTorch's | Time | PyTorch's time | Ratio",
    );
    for log in logs {
        let trace = Trace::read(log).with_context(|| format!("cannot read {}", log.display()))?;
        for (mode, expandable) in [("Default", false), ("Expandable", true)] {
            let open = || Device::builder().select(selector).expandable_pool(expandable);
            let counter = FaultInjector::new();
            let reserved = trace.verify(&open().fault_injector(&counter).open()?, &counter)?;
            let mut their_reserved = 0;
            let mut samples: [Samples; 2] = Default::default();
            for index in interleaved(rounds, samples.len()) {
                if index == 0 {
                    trace.time(&open().open()?, &mut samples[0])?;
                    continue;
                }
                let mut seconds = 0.0;
                // SAFETY: the pointer and the length describe the steps, whose buffers are numbered below that count.
                their_reserved = unsafe {
                    theirs(
                        trace.steps.as_ptr(),
                        trace.steps.len(),
                        trace.buffers,
                        expandable,
                        &mut seconds,
                    )
                };
                samples[1].push(seconds);
            }
            let [time, their_time] = samples
                .each_ref()
                .map(|it| it.summary(|seconds| format!("{:.1} ms", seconds * 1e3)));
            println!(
                "| {} | {mode} | {} | {} | {} | {:.3} | {time} | {their_time} | {:.2} |",
                log.file_stem().unwrap_or_default().display(),
                trace.peak_live / MIB,
                reserved / MIB,
                their_reserved / MIB,
                reserved as f64 / their_reserved as f64,
                samples[1].median() / samples[0].median()
            );
        }
    }
    Ok(())
}

fn under_a_limit(selector: &str) -> Result<()> {
    const STEP: usize = 16 << 10;
    print_table_header(
        "A regrown cache under a limit of 2,048 MiB",
        "Each step replaces each of 64 buffers with one that is 16 KiB longer, until an allocation fails.",
        "Mode | Live at the end",
    );
    for (mode, expandable) in [("Default", false), ("Expandable", true)] {
        let builder = Device::builder().select(selector).expandable_pool(expandable);
        let stream = builder.pool_limit(2048 * MIB).open()?.stream();
        let mut buffers: Vec<Buffer<u8>> =
            (0..64).map(|_| stream.alloc(STEP)).collect::<Result<_, _>>()?;
        let mut index = 0;
        while let Ok(longer) = stream.alloc(buffers[index].len() + STEP) {
            buffers[index] = longer;
            index = (index + 1) % buffers.len();
        }
        println!("| {mode} | {} MiB |", buffers.iter().map(Buffer::len).sum::<usize>() / MIB);
    }
    Ok(())
}

impl Trace {
    /// Reads a log of device memory on one stream, as `traces.py` writes it.
    fn read(path: &Path) -> Result<Self> {
        let text = std::fs::read_to_string(path)?;
        let mut trace = Self { steps: Vec::new(), buffers: 0, peak_live: 0 };
        let mut live = HashMap::new();
        let mut live_bytes = 0;
        let mut unused = Vec::new();
        for line in text.lines().skip(1) {
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                ["alloc", id, _, "device", bytes] => {
                    let step = Step {
                        buffer: unused.pop().unwrap_or(trace.buffers),
                        bytes: bytes.parse()?,
                    };
                    ensure!(step.bytes > 0, "an empty allocation: {line}");
                    live.insert(id, step);
                    live_bytes += step.bytes;
                    trace.buffers = trace.buffers.max(step.buffer + 1);
                    trace.peak_live = trace.peak_live.max(live_bytes);
                    trace.steps.push(step);
                }
                ["free", id] => {
                    let step = live.remove(id).with_context(|| format!("not allocated: {line}"))?;
                    live_bytes -= step.bytes;
                    unused.push(step.buffer);
                    trace.steps.push(Step { bytes: 0, ..step });
                }
                _ => bail!("not an allocation or a free of device memory: {line}"),
            }
        }
        Ok(trace)
    }

    fn time(&self, device: &Device, samples: &mut Samples) -> Result<()> {
        let stream = device.stream();
        let mut buffers: Vec<Option<Buffer<u8>>> = (0..self.buffers).map(|_| None).collect();
        samples.time(1, || {
            for &Step { buffer, bytes } in &self.steps {
                buffers[buffer] = if bytes > 0 { Some(stream.alloc(bytes)?) } else { None };
            }
            Ok(())
        })
    }

    /// Replays the trace untimed, checks that no two live buffers overlap and that each one's last byte is usable, and
    /// returns the peak of the bytes that the driver has allocated.
    fn verify(&self, device: &Device, counter: &FaultInjector) -> Result<usize> {
        let stream = device.stream();
        let mut buffers: Vec<Option<(u64, Buffer<u8>)>> = (0..self.buffers).map(|_| None).collect();
        let mut ends = std::collections::BTreeMap::new();
        let mut reserved = 0;
        for &Step { buffer, bytes } in &self.steps {
            if let Some((start, _)) = buffers[buffer].take() {
                ends.remove(&start);
                continue;
            }
            let mut new = stream.alloc::<u8>(bytes)?;
            let start = new.as_view().device_address().context("the device has no addresses")?;
            let end = start + bytes as u64;
            ensure!(
                ends.range(..end).next_back().is_none_or(|(_, &other)| other <= start),
                "two live buffers overlap"
            );
            ends.insert(start, end);
            stream.fill(&mut new.slice_mut(bytes - 1..)?, 1)?;
            buffers[buffer] = Some((start, new));
            reserved = counter.held(MemoryKind::Device).max(reserved);
        }
        stream.synchronize()?;
        Ok(reserved)
    }
}
