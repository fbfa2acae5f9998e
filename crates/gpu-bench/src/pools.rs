//! The pool beside RMM's and PyTorch's, from many threads, and how much more than is in use it reserves.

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
    from_threads(stream.device(), rounds)?;
    overhead(stream.device().info().selector())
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
fn overhead(selector: &str) -> Result<()> {
    print_heading(
        "Pool overhead, on sizes from 256 B to 16 MiB",
        "Buffers alive | Peak in use | Peak reserved | Ratio",
    );
    for most in [100, 1000, 10_000] {
        let held = gpu_runtime::FaultInjector::new();
        let stream = Device::builder().select(selector).fault_injector(&held).open()?.stream();
        let (mut alive, mut rng) = (Vec::<Buffer<u8>>::new(), fastrand::Rng::with_seed(2));
        let (mut used, mut peak, mut reserved) = (0, 0, 0);
        for size in mixed(100_000) {
            if alive.len() == most {
                used -= alive.swap_remove(rng.usize(..most)).len();
            }
            alive.push(stream.alloc(size)?);
            used += size;
            (peak, reserved) =
                (used.max(peak), held.held(gpu_runtime::MemoryKind::Device).max(reserved));
        }
        println!(
            "| {most} | {} MiB | {} MiB | {:.2} |",
            peak >> 20,
            reserved >> 20,
            reserved as f64 / peak as f64
        );
    }
    Ok(())
}
