//! What waiting for a slow kernel costs the host's CPUs.

use std::time::Instant;

use anyhow::{Result, ensure};
use gpu_runtime::{Grid, Stream};

use crate::sampling::{cpu_seconds, print_heading};

const SLOW: &str = "
KERNEL void slow(GLOBAL u32* state, u32 steps) {
    u32 x = 1;
    for (u32 i = 0; i < steps; i++) x = (x ^ x >> 7) * 1664525u + 1;
    state[0] = x;
}";
const STEPS: u32 = 30_000_000;

pub fn run(stream: &Stream) -> Result<()> {
    let (slow, mut state) =
        (stream.device().compile(SLOW)?.kernel("slow")?, stream.zeros::<u32>(1)?);
    let expected =
        (0..STEPS).fold(1_u32, |x, _| (x ^ x >> 7).wrapping_mul(1_664_525).wrapping_add(1));
    print_heading("Waiting for a slow kernel", "Way | Waited | CPU time");
    for (name, awaited) in [("`synchronize`", false), ("`synchronize_async`", true)] {
        stream.fill(&mut state, 0)?;
        // SAFETY: the kernel writes the one element.
        unsafe { stream.launch(&slow, Grid::new([1], [1]), (&mut state, STEPS)) }?;
        let (start, used) = (Instant::now(), cpu_seconds());
        if awaited {
            pollster::block_on(stream.synchronize_async())
        } else {
            stream.synchronize()
        }?;
        let (waited, used) = (start.elapsed().as_secs_f64(), cpu_seconds() - used);
        ensure!(stream.get(&state, 0)? == expected, "the kernel went wrong");
        println!("| {name} | {:.0} ms | {:.1} ms |", waited * 1e3, used * 1e3);
    }
    Ok(())
}
