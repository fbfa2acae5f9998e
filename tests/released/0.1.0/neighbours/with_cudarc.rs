//! One context, one stream and each other's buffers, shared with cudarc, so that a program can move over in steps.

use std::mem::ManuallyDrop;

use anyhow::{Result, ensure};
use cudarc::driver::{CudaContext, DevicePtr};
use gpu_runtime::{Device, Grid, RawMemory};

const LEN: usize = 1 << 20;
const TWICE: &str = "KERNEL void twice(GLOBAL u32* x, u64 n) { GRID_LOOP(i, n) x[i] *= 2; }";

fn main() -> Result<()> {
    let (context, device) = (CudaContext::new(0)?, Device::open("cuda:0")?);
    ensure!(device.raw_context()? == context.cu_ctx().cast(), "the contexts differ");
    let theirs = context.new_stream()?;
    // SAFETY: the stream is this device's, and the clone keeps it.
    let ours = unsafe { device.adopt_stream(theirs.cu_stream().cast(), theirs.clone()) }?;

    // Their buffer, in our kernel.
    let slice = theirs.clone_htod(&vec![21_u32; LEN])?;
    let (address, twice) = (slice.device_ptr(&theirs).0, device.compile(TWICE)?.kernel("twice")?);
    // SAFETY: the slice's work is on this stream, and the buffer owns it. The kernel stays within it.
    let doubled = unsafe {
        let mut adopted = ours.adopt::<u32>(RawMemory::Address(address), LEN, slice)?;
        ours.launch(&twice, Grid::for_len(LEN), (&mut adopted, LEN as u64))?;
        adopted
    };

    // Our buffer, in their copy.
    let mut copy = ours.alloc::<u32>(LEN)?;
    device.stream().copy(&mut copy, &doubled)?;
    let back = ours.foreign().run(|call| {
        let span = call.read(&copy)?;
        // SAFETY: the span has that many elements until the call ends, and cudarc never frees it.
        let slice = ManuallyDrop::new(unsafe {
            theirs.upgrade_device_ptr::<u32>(span.device_ptr() as u64, LEN)
        });
        Ok(theirs.clone_dtoh(&*slice)?)
    })?;
    ensure!(back.iter().all(|&it| it == 42), "cudarc read something else");
    println!("cudarc and gpu-runtime share a context, a stream and buffers on {}", device.info());
    Ok(())
}
