//! Measures allocating and freeing, with several buffers alive at a time.

use std::hint::black_box;

use anyhow::{Result, ensure};
use cust::memory::DeviceBuffer;

use crate::peers::Peers;
use crate::report::{print_table_header, size_name};
use crate::sampling::{Samples, interleaved};

const ALIVE: usize = 8;

/// Returns named lists of `len` allocation sizes: three that repeat one size, and one of mixed sizes.
pub fn workloads(len: usize) -> impl Iterator<Item = (String, Vec<usize>)> {
    let fixed = [4 << 10, 1 << 20, 64 << 20].map(|size| (size_name(size), vec![size; len]));
    fixed.into_iter().chain([("256 B to 16 MiB".to_owned(), mixed(len))])
}

/// Returns `len` sizes, log-uniform from 256 B to 16 MiB. They are the same in every run.
pub fn mixed(len: usize) -> Vec<usize> {
    let mut rng = fastrand::Rng::with_seed(1);
    (0..len).map(|_| 2_f64.powf(8.0 + 16.0 * rng.f64()) as usize).collect()
}

pub fn run(peers: &Peers, rounds: usize) -> Result<()> {
    print_table_header(
        "Allocate and free",
        "Eight buffers stay alive. Each step allocates one buffer and frees the oldest.",
        "Size | gpu-runtime | cudarc | cust | × cudarc",
    );
    for (name, sizes) in workloads(4000) {
        verify(peers, &sizes[..100])?;
        let mut samples: [Samples; 3] = Default::default();
        for index in interleaved(rounds, samples.len()) {
            // cust calls the driver for every allocation, and would take minutes over the whole list.
            let sizes = if index == 2 { &sizes[..100] } else { &sizes[..] };
            // SAFETY: the peers' uninitialised buffers are never read.
            samples[index].time(sizes.len(), || unsafe {
                match index {
                    0 => churn(
                        sizes,
                        |size| Ok(peers.ours.alloc::<u8>(size)?),
                        || Ok(peers.ours.synchronize()?),
                    ),
                    1 => churn(
                        sizes,
                        |size| Ok(peers.cudarc.alloc::<u8>(size)?),
                        || Ok(peers.cudarc.synchronize()?),
                    ),
                    _ => {
                        churn(sizes, |size| Ok(DeviceBuffer::<u8>::uninitialized(size)?), || Ok(()))
                    }
                }
            })?;
        }
        let figures = samples
            .each_ref()
            .map(|times| times.summary(|seconds| format!("{:.0} ns", seconds * 1e9)));
        println!(
            "| {name} | {} | {:.1} |",
            figures.join(" | "),
            samples[1].median() / samples[0].median()
        );
    }
    Ok(())
}

/// Allocates a buffer of each size in turn, freeing the oldest once `ALIVE` are live. Then frees the rest and calls
/// `finish`.
pub fn churn<B>(
    sizes: &[usize],
    alloc: impl Fn(usize) -> Result<B>,
    finish: impl Fn() -> Result<()>,
) -> Result<()> {
    let mut alive: [Option<B>; ALIVE] = Default::default();
    for (step, &size) in sizes.iter().enumerate() {
        alive[step % ALIVE] = Some(black_box(alloc(size)?));
    }
    drop(alive);
    finish()
}

/// Runs the loop of [`churn`] untimed, and checks each buffer's first and last byte to detect overlapping buffers.
fn verify(peers: &Peers, sizes: &[usize]) -> Result<()> {
    let mut alive: [Option<(u8, gpu_runtime::Buffer<u8>)>; ALIVE] = Default::default();
    for (step, &size) in sizes.iter().enumerate() {
        let mut buffer = peers.ours.alloc(size)?;
        peers.ours.fill(&mut buffer, step as u8)?;
        if let Some((value, old)) = alive[step % ALIVE].replace((step as u8, buffer)) {
            for offset in [0, old.len() - 1] {
                ensure!(
                    peers.ours.download(&old.slice(offset..=offset)?)? == [value],
                    "two live buffers overlap"
                );
            }
        }
    }
    Ok(())
}
