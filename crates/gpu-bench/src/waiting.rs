//! Measures the CPU time that the host uses while it waits for a slow kernel.

use std::time::Instant;

use anyhow::{Result, ensure};
use gpu_runtime::{Grid, Stream};

use crate::report::print_table_header;
use crate::sampling::cpu_seconds;

const SLOW: &str = "
KERNEL void slow(GLOBAL u32* state, u32 steps) {
    u32 x = 1;
    for (u32 i = 0; i < steps; i++) x = (x ^ x >> 7) * 1664525u + 1;
    state[0] = x;
}";
const STEPS: u32 = 30_000_000;

pub fn run(stream: &Stream) -> Result<()> {
    let slow = stream.device().compile(SLOW)?.kernel("slow")?;
    let mut state = stream.zeros::<u32>(1)?;
    let expected =
        (0..STEPS).fold(1_u32, |x, _| (x ^ x >> 7).wrapping_mul(1_664_525).wrapping_add(1));
    print_table_header(
        "Waiting for a slow kernel",
        "Each row is a single sample.",
        "Call | Waited | CPU time",
    );
    for (name, awaited) in [("`synchronize`", false), ("`synchronize_async`", true)] {
        stream.fill(&mut state, 0)?;
        // SAFETY: the kernel writes only the buffer's one element.
        unsafe { stream.launch(&slow, Grid::new([1], [1]), (&mut state, STEPS)) }?;
        let start = Instant::now();
        let cpu_before = cpu_seconds();
        if awaited {
            pollster::block_on(stream.synchronize_async())
        } else {
            stream.synchronize()
        }?;
        let waited = start.elapsed().as_secs_f64();
        let used = cpu_seconds() - cpu_before;
        ensure!(stream.get(&state, 0)? == expected, "the kernel computed a wrong result");
        println!("| {name} | {:.0} ms | {:.1} ms |", waited * 1e3, used * 1e3);
    }
    Ok(())
}
