//! Compares the OpenCL backend with direct opencl3 calls, on the first OpenCL GPU.

use std::ptr::null_mut;

use anyhow::{Context as _, Result, ensure};
use opencl3::command_queue::CommandQueue;
use opencl3::context::Context;
use opencl3::device::{CL_DEVICE_TYPE_GPU, Device, get_all_devices};
use opencl3::memory::{Buffer, CL_MEM_READ_WRITE};
use opencl3::types::{CL_BLOCKING, CL_NON_BLOCKING};

use crate::allocation::{churn, workloads};
use crate::report::{describe_device, microseconds, print_table_header};
use crate::sampling::{Samples, interleaved};
use crate::transfer::{self, Contender, Pace};

/// The bytes that are written to each new buffer. They are static because the write does not block.
static TOUCH: [u8; 4] = [1, 2, 3, 4];

/// The GPU, opened directly through opencl3.
pub struct Plain {
    pub context: Context,
    pub queue: CommandQueue,
}

pub fn run(sizes: &[usize], rounds: usize) -> Result<()> {
    let ours = gpu_runtime::Device::open("opencl:gpu")?.new_stream()?;
    let plain = Plain::open()?;
    println!("\n{}", describe_device(ours.device()));

    let measure_size = |&size: &usize| {
        let mut ours = (&ours, ours.alloc::<u8>(size)?);
        let mut plain = (&plain, plain.buffer(size)?);
        transfer::measure(&mut [&mut ours, &mut plain], None, size, rounds, Pace::BackToBack)
    };
    let rows: Vec<_> = sizes.iter().map(measure_size).collect::<Result<_>>()?;
    transfer::print_tables(", on OpenCL", "", &["gpu-runtime", "opencl3"], sizes, &rows);
    allocation(&ours, &plain, rounds)
}

fn allocation(ours: &gpu_runtime::Stream, plain: &Plain, rounds: usize) -> Result<()> {
    let note = "An OpenCL driver allocates a buffer's memory only when it is first used, so each step allocates a\n\
        buffer, writes 4 bytes to it and frees the oldest.";
    print_table_header(
        "Allocate, touch and free, on OpenCL",
        note,
        "Size | gpu-runtime | opencl3 | × opencl3",
    );
    for (name, sizes) in workloads(200) {
        let size = sizes[0];
        let touch_ours = |size| {
            let mut buffer = ours.alloc::<u8>(size)?;
            ours.copy(&mut buffer.slice_mut(..TOUCH.len())?, &TOUCH)?;
            Ok(buffer)
        };
        let touch_plain = |size| {
            let mut buffer = plain.buffer(size)?;
            // SAFETY: the buffer is longer than the source, which is static.
            unsafe {
                plain.queue.enqueue_write_buffer(&mut buffer, CL_NON_BLOCKING, 0, &TOUCH, &[])
            }?;
            Ok(buffer)
        };
        let mut back = [0; TOUCH.len()];
        (plain, touch_plain(size)?).download(&mut back)?;
        ensure!(
            back == TOUCH && ours.download(&touch_ours(size)?.slice(..TOUCH.len())?)? == TOUCH,
            "a write to a new buffer was lost"
        );

        let mut samples: [Samples; 2] = Default::default();
        for index in interleaved(rounds, samples.len()) {
            samples[index].time(sizes.len(), || match index {
                0 => churn(&sizes, touch_ours, || Ok(ours.synchronize()?)),
                _ => churn(&sizes, touch_plain, || Ok(plain.queue.finish()?)),
            })?;
        }
        let figures = samples.each_ref().map(|times| times.summary(microseconds));
        println!(
            "| {name} | {} | {:.1} |",
            figures.join(" | "),
            samples[1].median() / samples[0].median()
        );
    }
    Ok(())
}

impl Plain {
    pub fn open() -> Result<Self> {
        let id = *get_all_devices(CL_DEVICE_TYPE_GPU)?.first().context("opencl3 finds no GPU")?;
        let context = Context::from_device(&Device::new(id))?;
        Ok(Self { queue: CommandQueue::create_default(&context, 0)?, context })
    }

    fn buffer(&self, size: usize) -> Result<Buffer<u8>> {
        // SAFETY: no host pointer is given.
        Ok(unsafe { Buffer::create(&self.context, CL_MEM_READ_WRITE, size, null_mut()) }?)
    }
}

impl Contender for (&Plain, Buffer<u8>) {
    fn upload(&mut self, src: &[u8]) -> Result<()> {
        // SAFETY: the slice fits the buffer, and stays borrowed until the queue is finished below.
        unsafe { self.0.queue.enqueue_write_buffer(&mut self.1, CL_NON_BLOCKING, 0, src, &[]) }?;
        Ok(self.0.queue.finish()?)
    }

    fn download(&mut self, dst: &mut [u8]) -> Result<()> {
        // SAFETY: the slice fits the buffer, and the call blocks.
        unsafe { self.0.queue.enqueue_read_buffer(&self.1, CL_BLOCKING, 0, dst, &[]) }?;
        Ok(())
    }
}
