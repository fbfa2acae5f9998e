//! The OpenCL backend beside opencl3's plain calls, on the first OpenCL GPU.

use std::ptr::null_mut;

use anyhow::{Context as _, Result, ensure};
use opencl3::command_queue::CommandQueue;
use opencl3::context::Context;
use opencl3::device::{CL_DEVICE_TYPE_GPU, Device, get_all_devices};
use opencl3::memory::{Buffer, CL_MEM_READ_WRITE};
use opencl3::types::{CL_BLOCKING, CL_NON_BLOCKING};

use crate::allocation::{churn, workloads};
use crate::sampling::{Samples, interleaved, print_heading};
use crate::transfer::{self, Contender, Pace};

struct Plain {
    context: Context,
    queue: CommandQueue,
}

pub fn run(sizes: &[usize], rounds: usize) -> Result<()> {
    let ours = gpu_runtime::Device::open("opencl:gpu")?.new_stream()?;
    let id = *get_all_devices(CL_DEVICE_TYPE_GPU)?.first().context("opencl3 finds no GPU")?;
    let context = Context::from_device(&Device::new(id))?;
    let plain = Plain { queue: CommandQueue::create_default(&context, 0)?, context };
    println!("\n{}, {}.", ours.device().info(), ours.device().info().driver_version());

    let measure_size = |&size: &usize| {
        let (mut ours, mut plain) =
            ((&ours, ours.alloc::<u8>(size)?), (&plain, plain.buffer(size)?));
        transfer::measure(&mut [&mut ours, &mut plain], None, size, rounds, Pace::BackToBack)
    };
    let rows: Vec<_> = sizes.iter().map(measure_size).collect::<Result<_>>()?;
    transfer::print(", on OpenCL", &["gpu-runtime", "opencl3"], 1, sizes, &rows);
    allocation(&ours, &plain, rounds)
}

/// A driver finds the memory for a buffer only when it is first used, so each is touched.
fn allocation(ours: &gpu_runtime::Stream, plain: &Plain, rounds: usize) -> Result<()> {
    print_heading(
        "Allocate, touch and free, on OpenCL",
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
            "a touch was lost"
        );

        let mut samples: [Samples; 2] = Default::default();
        for index in interleaved(rounds, samples.len()) {
            samples[index].time(sizes.len(), || match index {
                0 => churn(&sizes, touch_ours, || Ok(ours.synchronize()?)),
                _ => churn(&sizes, touch_plain, || Ok(plain.queue.finish()?)),
            })?;
        }
        let figures =
            samples.each_ref().map(|it| it.show(|seconds| format!("{:.1} µs", seconds * 1e6)));
        println!(
            "| {name} | {} | {:.1} |",
            figures.join(" | "),
            samples[1].median() / samples[0].median()
        );
    }
    Ok(())
}

static TOUCH: [u8; 4] = [1, 2, 3, 4];

impl Plain {
    fn buffer(&self, size: usize) -> Result<Buffer<u8>> {
        // SAFETY: no host pointer is given.
        Ok(unsafe { Buffer::create(&self.context, CL_MEM_READ_WRITE, size, null_mut()) }?)
    }
}

impl Contender for (&Plain, Buffer<u8>) {
    fn upload(&mut self, src: &[u8]) -> Result<()> {
        // SAFETY: the slice fits the buffer, and stays borrowed until the queue has drained.
        unsafe { self.0.queue.enqueue_write_buffer(&mut self.1, CL_NON_BLOCKING, 0, src, &[]) }?;
        Ok(self.0.queue.finish()?)
    }

    fn download(&mut self, dst: &mut [u8]) -> Result<()> {
        // SAFETY: the slice fits the buffer, and the call blocks.
        unsafe { self.0.queue.enqueue_read_buffer(&self.1, CL_BLOCKING, 0, dst, &[]) }?;
        Ok(())
    }
}
