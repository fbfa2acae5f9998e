//! Compares a double-buffered loop of upload, kernel and download on three streams with the same loop on one stream.

use anyhow::{Result, ensure};
use gpu_runtime::{Device, Grid, MemoryKind};

use crate::report::{print_pair, print_table_header};
use crate::sampling::{Samples, interleaved};

const STEPS: usize = 16;
const WORDS: usize = 4 << 20;
/// The iterations of the kernel's inner loop: enough that the kernel takes about as long as a copy.
const ITERATIONS: u32 = 500;

const SOURCE: &str = "
KERNEL void churn(GLOBAL const u32* in, GLOBAL u32* out, u64 n, u32 rounds) {
    GRID_LOOP(i, n) {
        u32 value = in[i];
        for (u32 round = 0; round < rounds; round++) value = (value * value + round) ^ (value >> 7);
        out[i] = value;
    }
}";

pub fn run(device: &Device, rounds: usize) -> Result<()> {
    let churn = device.compile(SOURCE)?.kernel("churn")?;
    let a = device.new_stream()?;
    let b = device.new_stream()?;
    let c = device.new_stream()?;
    let pinned = || a.alloc_shared::<u32>(MemoryKind::Pinned, STEPS * WORDS);
    let mut input = pinned()?;
    let mut output = pinned()?;
    let mut sets =
        [(a.alloc::<u32>(WORDS)?, a.alloc::<u32>(WORDS)?), (a.alloc(WORDS)?, a.alloc(WORDS)?)];
    let mut samples: [Samples; 2] = Default::default();
    for index in interleaved(rounds, 2) {
        let seed = fastrand::u32(..);
        input.write()?.iter_mut().zip(0..).for_each(|(word, at)| *word = seed ^ at);
        let [up, run, down] = if index == 0 { [&a, &b, &c] } else { [&a; 3] };
        samples[index].time(1, || {
            for (step, (src, mut dst)) in
                input.as_view().chunks(WORDS).zip(output.chunks_mut(WORDS)).enumerate()
            {
                let (before, after) = &mut sets[step % 2];
                up.copy(before, &src)?;
                // SAFETY: both buffers have `WORDS` elements.
                unsafe {
                    run.launch(
                        &churn,
                        Grid::for_len(WORDS),
                        (&*before, &mut *after, WORDS as u64, ITERATIONS),
                    )?
                };
                down.copy(&mut dst, after)?;
            }
            Ok(device.synchronize()?)
        })?;
        let expected = |&word: &u32| {
            (0..ITERATIONS).fold(word, |value, round| {
                value.wrapping_mul(value).wrapping_add(round) ^ (value >> 7)
            })
        };
        let sent = input.read()?;
        let received = output.read()?;
        let mut checked = sent.iter().zip(received.iter()).step_by(9973);
        ensure!(
            checked.all(|(word, &result)| expected(word) == result),
            "the loop computed a wrong result"
        );
    }
    let note = "A double-buffered loop uploads from pinned memory, runs a kernel and downloads to pinned memory.\n\
        It records no events itself. The ratio is the speed-up from using three streams.";
    print_table_header("Overlap", note, "Work | Three streams | One stream | Ratio");
    print_pair("16 steps of 16 MiB", &samples);
    Ok(())
}
