//! A kernel on the host backend, beside the same loop on rayon. It needs no GPU.

use anyhow::{Result, ensure};
use gpu_runtime::{Device, Grid};
use rayon::prelude::*;

use crate::sampling::{Samples, interleaved, print_heading, print_pair};

const SAXPY: &str = "
KERNEL void saxpy(float a, GLOBAL const float* x, GLOBAL float* y, u64 n) {
    GRID_LOOP(i, n) y[i] += a * x[i];
}";

/// Launches between two waits.
const BATCH: usize = 10;
/// Long enough for rayon's inner loop to be vectorised.
const CHUNK: usize = 1 << 12;

pub fn run(rounds: usize) -> Result<()> {
    let device = Device::open("host")?;
    let (stream, saxpy) = (device.stream(), device.compile(SAXPY)?.kernel("saxpy")?);
    print_heading("saxpy on the host backend", "Elements | gpu-runtime | rayon | Ratio");
    for len in [100_000, 1 << 20, 10_000_001, 1 << 26] {
        let (x, mut y): (Vec<f32>, _) =
            ((0..len).map(|i| (i % 7) as f32).collect(), vec![0.0; len]);
        let (our_x, mut our_y) = (stream.upload(&x)?, stream.upload(&y)?);
        let mut samples: [Samples; 2] = Default::default();
        for index in interleaved(rounds, samples.len()) {
            samples[index].time(BATCH, || {
                for _ in 0..BATCH {
                    if index == 0 {
                        let args = (2.0f32, &our_x, &mut our_y, len as u64);
                        // SAFETY: both buffers have `len` elements.
                        unsafe { stream.launch(&saxpy, Grid::for_len(len), args) }?;
                    } else {
                        y.par_chunks_mut(CHUNK).zip(x.par_chunks(CHUNK)).for_each(|(y, x)| {
                            y.iter_mut().zip(x).for_each(|(y, x)| *y += 2.0 * x)
                        });
                    }
                }
                Ok(stream.synchronize()?)
            })?;
        }
        ensure!(stream.download(&our_y)? == y, "the two loops disagree");
        print_pair(&len.to_string(), &samples);
    }
    Ok(())
}
