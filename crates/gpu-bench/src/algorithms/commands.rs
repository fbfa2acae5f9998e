//! The time of a short algorithm's commands when they do no work, which shows how much of a call is the driver's.

use std::ffi::c_void;
use std::ptr::{null, null_mut};

use anyhow::{Context as _, Result, ensure};
use cl3::OpenClRuntime;
use gpu_runtime::{Buffer, Grid, Kernel, Stream};
use opencl3::command_queue::CommandQueue;
use opencl3::memory::{CL_MEM_READ_WRITE, svm_alloc};
use opencl3::program::Program;

use crate::opencl::Plain;
use crate::report::{microseconds, print_table_header};
use crate::sampling::{Samples, interleaved};

/// Each sequence, with its numbers of fills and of launches.
const SEQUENCES: [(&str, usize, usize); 4] = [
    ("A launch", 0, 1),
    ("Two launches", 0, 2),
    ("A fill and a launch, as in a scan or a selection", 1, 1),
    ("A fill and five launches, as in a sort", 1, 5),
];
const BYTES: usize = 256;
const CALLS: usize = 100;

trait Contender {
    fn run_and_wait(&mut self, fills: usize, launches: usize) -> Result<()>;
}

pub fn run(cuda: &Stream, opencl: &Stream, rounds: usize) -> Result<()> {
    print_table_header(
        "Commands that do nothing",
        "Each sequence is followed by a wait. The direct calls ask for no events and do not flush.",
        "Commands | CUDA | OpenCL | Direct OpenCL calls | Their speed against CUDA",
    );
    let contenders: [&mut dyn Contender; 3] =
        [&mut Ours::new(cuda)?, &mut Ours::new(opencl)?, &mut Direct::new()?];
    for (name, fills, launches) in SEQUENCES {
        let mut samples: [Samples; 3] = Default::default();
        for index in interleaved(rounds, samples.len()) {
            let mut call = || contenders[index].run_and_wait(fills, launches);
            // The first call after another contender's pays for the GPU's switch of context.
            call()?;
            samples[index].time(CALLS, || (0..CALLS).try_for_each(|_| call()))?;
        }
        let times = samples.each_ref().map(|it| it.summary(microseconds));
        let ratio = samples[0].median() / samples[2].median();
        println!("| {name} | {} | {ratio:.2} |", times.join(" | "));
    }
    Ok(())
}

struct Ours {
    stream: Stream,
    kernel: Kernel,
    buffer: Buffer<u8>,
}

impl Ours {
    fn new(stream: &Stream) -> Result<Self> {
        let module = stream.device().compile("KERNEL void nothing(GLOBAL u8* unused) {}")?;
        let (kernel, buffer) = (module.kernel("nothing")?, stream.alloc(BYTES)?);
        Ok(Self { stream: stream.clone(), kernel, buffer })
    }
}

impl Contender for Ours {
    fn run_and_wait(&mut self, fills: usize, launches: usize) -> Result<()> {
        for _ in 0..fills {
            self.stream.fill(&mut self.buffer, 0)?;
        }
        for _ in 0..launches {
            // SAFETY: the kernel does nothing.
            unsafe { self.stream.launch(&self.kernel, Grid::new([1], [1]), (&mut self.buffer,)) }?;
        }
        Ok(self.stream.synchronize()?)
    }
}

/// It calls the loader itself, because opencl3 asks for an event with every command.
struct Direct {
    opencl: &'static OpenClRuntime,
    kernel: opencl3::kernel::Kernel,
    queue: CommandQueue,
    /// SVM that is never freed.
    buffer: *mut c_void,
}

impl Direct {
    fn new() -> Result<Self> {
        let Plain { context, queue } = Plain::open()?;
        let source = "kernel void nothing(global uchar* unused) {}";
        let program = Program::create_and_build_from_source(&context, source, "")
            .map_err(anyhow::Error::msg)?;
        Ok(Self {
            opencl: cl3::load_library().as_ref().ok().context("OpenCL is not installed")?,
            kernel: opencl3::kernel::Kernel::create(&program, "nothing")?,
            queue,
            // SAFETY: the context is live.
            buffer: unsafe { svm_alloc(context.get(), CL_MEM_READ_WRITE, BYTES, 0) }
                .map_err(opencl3::error_codes::ClError)?,
        })
    }
}

impl Contender for Direct {
    fn run_and_wait(&mut self, fills: usize, launches: usize) -> Result<()> {
        let Self { opencl, buffer, .. } = *self;
        let (queue, kernel) = (self.queue.get(), self.kernel.get());
        let (zero, no_list, no_event) = (c"".as_ptr().cast(), null(), null_mut());
        let check = |status| {
            ensure!(status == Some(0), "OpenCL returned {status:?}");
            Ok(())
        };
        for _ in 0..fills {
            check(opencl.clEnqueueSVMMemFill(queue, buffer, zero, 1, BYTES, 0, no_list, no_event))?;
        }
        for _ in 0..launches {
            check(opencl.clSetKernelArgSVMPointer(kernel, 0, buffer))?;
            check(opencl.clEnqueueNDRangeKernel(
                queue,
                kernel,
                1,
                null(),
                &1,
                &1,
                0,
                no_list,
                no_event,
            ))?;
        }
        Ok(self.queue.finish()?)
    }
}
