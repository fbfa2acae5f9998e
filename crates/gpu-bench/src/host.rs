//! Compares a kernel on the host backend with the same loop on rayon. This suite needs no GPU.

use anyhow::{Result, ensure};
use gpu_runtime::{Device, Grid};
use rayon::prelude::*;

use crate::report::{print_pair, print_table_header};
use crate::sampling::{Samples, interleaved};

const SAXPY: &str = "
KERNEL void saxpy(float a, GLOBAL const float* x, GLOBAL float* y, u64 n) {
    GRID_LOOP(i, n) y[i] += a * x[i];
}";

/// The number of launches in a sample, which ends with one `synchronize`.
const BATCH: usize = 10;
/// The elements in each rayon task: enough for the inner loop to be vectorised.
const TASK_LEN: usize = 1 << 12;

pub fn run(rounds: usize) -> Result<()> {
    let device = Device::open("host")?;
    let stream = device.stream();
    let saxpy = device.compile(SAXPY)?.kernel("saxpy")?;
    print_table_header(
        "saxpy on the host backend",
        "The kernel runs on the CPUs, and rayon runs the same loop.",
        "Elements | gpu-runtime | rayon | Ratio",
    );
    for len in [100_000, 1 << 20, 10_000_001, 1 << 26] {
        let x: Vec<f32> = (0..len).map(|i| (i % 7) as f32).collect();
        let mut y = vec![0.0; len];
        let our_x = stream.upload(&x)?;
        let mut our_y = stream.upload(&y)?;
        let mut samples: [Samples; 2] = Default::default();
        for index in interleaved(rounds, samples.len()) {
            samples[index].time(BATCH, || {
                for _ in 0..BATCH {
                    if index == 0 {
                        let args = (2.0f32, &our_x, &mut our_y, len as u64);
                        // SAFETY: both buffers have `len` elements.
                        unsafe { stream.launch(&saxpy, Grid::for_len(len), args) }?;
                    } else {
                        y.par_chunks_mut(TASK_LEN).zip(x.par_chunks(TASK_LEN)).for_each(
                            |(y, x)| y.iter_mut().zip(x).for_each(|(y, x)| *y += 2.0 * x),
                        );
                    }
                }
                Ok(stream.synchronize()?)
            })?;
        }
        ensure!(stream.download(&our_y)? == y, "the kernel and rayon computed different results");
        print_pair(&len.to_string(), &samples);
    }
    Ok(())
}
