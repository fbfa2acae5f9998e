//! Fills a cust buffer with gpu-runtime. Because it calls cust directly, this program links against the CUDA driver.

use anyhow::{Result, ensure};
use cust::memory::{CopyDestination, DeviceBuffer};
use gpu_runtime::{Device, RawMemory};

fn main() -> Result<()> {
    let _context = cust::quick_init()?;
    let cust_buffer = DeviceBuffer::from_slice(&[1_u32, 2, 3])?;
    cust::context::CurrentContext::synchronize()?;

    let stream = Device::open("cuda:0")?.stream();
    // SAFETY: both libraries use the primary context, cust's work has finished, and its buffer outlives `adopted`.
    let mut adopted = unsafe {
        stream.adopt::<u32>(RawMemory::Address(cust_buffer.as_device_ptr().as_raw()), 3, ())
    }?;
    stream.fill(&mut adopted.slice_mut(1..)?, 7)?;
    drop(adopted);

    let mut back = [0; 3];
    cust_buffer.copy_to(&mut back)?;
    ensure!(back == [1, 7, 7], "cust read {back:?}");
    println!("cust and gpu-runtime share a buffer on {}", stream.device().info());
    Ok(())
}
