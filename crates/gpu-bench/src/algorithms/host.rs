//! Sums, scans and sorts of `u32` on the host backend, beside rayon. This suite needs no GPU.

use anyhow::{Result, ensure};
use gpu_algorithms::Algorithms;
use gpu_runtime::Device;
use rayon::prelude::*;

use crate::report::{print_pair, print_table_header};
use crate::sampling::{Samples, interleaved};

/// The elements in each rayon task: enough for the inner loop to be vectorised.
const TASK_LEN: usize = 1 << 15;

pub fn run(rounds: usize) -> Result<()> {
    let stream = Device::open("host")?.stream();
    print_table_header(
        "Algorithms on the host backend",
        "rayon sums chunks in vectorised loops, scans in two passes over chunks, and sorts with `par_sort_unstable`.",
        "Work on random `u32` | gpu-algorithms | rayon | Ratio",
    );
    for (len, calls) in [(1usize << 20, 20), (1 << 26, 1)] {
        let name = |work: &str| format!("{work} of 2^{}", len.ilog2());
        let mut our_x = stream.alloc::<u32>(len)?;
        stream.fill_uniform(&mut our_x, .., 1)?;
        let x = stream.download(&our_x)?;
        let mut our_out = stream.zeros::<u32>(len)?;
        let mut out = vec![0; len];

        let mut samples: [Samples; 2] = Default::default();
        let mut sums = [0; 2];
        for index in interleaved(rounds, samples.len()) {
            samples[index].time(calls, || {
                for _ in 0..calls {
                    sums[index] = match index {
                        0 => stream.sum(&our_x)?,
                        _ => x.par_chunks(TASK_LEN).map(sum).reduce(|| 0, u32::wrapping_add),
                    };
                }
                Ok(())
            })?;
        }
        ensure!(sums[0] == sums[1], "the sums differ");
        print_pair(&name("Sum"), &samples);

        let mut samples: [Samples; 2] = Default::default();
        for index in interleaved(rounds, samples.len()) {
            samples[index].time(calls, || {
                for _ in 0..calls {
                    match index {
                        0 => stream
                            .inclusive_sum(&mut our_out, &our_x)
                            .and_then(|()| stream.synchronize())?,
                        _ => scan(&mut out, &x),
                    }
                }
                Ok(())
            })?;
        }
        ensure!(stream.download(&our_out)? == out, "the scans differ");
        print_pair(&name("Scan"), &samples);

        let mut samples: [Samples; 2] = Default::default();
        for index in interleaved(rounds, samples.len()) {
            if index == 0 {
                stream.copy(&mut our_out, &our_x).and_then(|()| stream.synchronize())?;
                samples[0].time(1, || {
                    Ok(stream.sort(&mut our_out).and_then(|()| stream.synchronize())?)
                })?;
            } else {
                out.copy_from_slice(&x);
                samples[1].time(1, || {
                    out.par_sort_unstable();
                    Ok(())
                })?;
            }
        }
        ensure!(stream.download(&our_out)? == out, "the sorts differ");
        print_pair(&name("Sort"), &samples);
    }
    Ok(())
}

fn sum(chunk: &[u32]) -> u32 {
    chunk.iter().copied().fold(0, u32::wrapping_add)
}

fn scan(out: &mut [u32], x: &[u32]) {
    let mut starts: Vec<u32> = x.par_chunks(TASK_LEN).map(sum).collect();
    starts
        .iter_mut()
        .fold(0u32, |before, total| before.wrapping_add(std::mem::replace(total, before)));
    out.par_chunks_mut(TASK_LEN).zip(x.par_chunks(TASK_LEN)).zip(starts).for_each(
        |((out, x), mut running)| {
            for (out, &x) in out.iter_mut().zip(x) {
                running = running.wrapping_add(x);
                *out = running;
            }
        },
    );
}
