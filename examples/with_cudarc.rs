//! Shares a context, a stream and buffers with cudarc, so that a cudarc program can migrate step by step.

use std::mem::ManuallyDrop;

use anyhow::{Result, ensure};
use cudarc::driver::{CudaContext, DevicePtr};
use gpu_runtime::{Device, Grid, RawMemory};

const LEN: usize = 1 << 20;
const TWICE: &str = "KERNEL void twice(GLOBAL u32* x, u64 n) { GRID_LOOP(i, n) x[i] *= 2; }";

fn main() -> Result<()> {
    let context = CudaContext::new(0)?;
    let device = Device::open("cuda:0")?;
    ensure!(device.raw_context()? == context.cu_ctx().cast(), "the contexts differ");
    let cudarc_stream = context.new_stream()?;
    // SAFETY: cudarc's stream belongs to this device, and the clone keeps it alive.
    let stream =
        unsafe { device.adopt_stream(cudarc_stream.cu_stream().cast(), cudarc_stream.clone()) }?;

    // Run a gpu-runtime kernel on a buffer that cudarc allocated.
    let slice = cudarc_stream.clone_htod(&vec![21_u32; LEN])?;
    let address = slice.device_ptr(&cudarc_stream).0;
    let twice = device.compile(TWICE)?.kernel("twice")?;
    // SAFETY: all earlier work on the slice is on this stream, and the adopted buffer owns the slice. The kernel stays
    // within its `LEN` elements.
    let doubled = unsafe {
        let mut adopted = stream.adopt::<u32>(RawMemory::Address(address), LEN, slice)?;
        stream.launch(&twice, Grid::for_len(LEN), (&mut adopted, LEN as u64))?;
        adopted
    };

    // Let cudarc download a buffer that gpu-runtime allocated.
    let mut copy = stream.alloc::<u32>(LEN)?;
    device.stream().copy(&mut copy, &doubled)?;
    let back = stream.foreign().run(|call| {
        let span = call.read(&copy)?;
        // SAFETY: the span has `LEN` elements until the call ends, and `ManuallyDrop` stops cudarc from freeing it.
        let slice = ManuallyDrop::new(unsafe {
            cudarc_stream.upgrade_device_ptr::<u32>(span.device_ptr() as u64, LEN)
        });
        Ok(cudarc_stream.clone_dtoh(&*slice)?)
    })?;
    ensure!(back.iter().all(|&value| value == 42), "cudarc read the wrong values");
    println!("cudarc and gpu-runtime share a context, a stream and buffers on {}", device.info());
    Ok(())
}
