//! Building programs, and giving their kernels arguments.

use std::ffi::{CString, c_void};
use std::ptr::{null, null_mut};

use gpu_core::{
    Argument, Binary, Compiler, Error, ErrorKind, KernelHandle, KernelInfo, LoadedKernel,
    ModuleHandle, Result, Source, Span,
};
use opencl3::error_codes::CL_BUILD_PROGRAM_FAILURE;
use opencl3::kernel::*;
use opencl3::memory::{CL_BUFFER_CREATE_TYPE_REGION, create_sub_buffer, release_mem_object};
use opencl3::program::*;
use opencl3::types::cl_kernel;
use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::context::ClContext;
use crate::device::{number_from, text};
use crate::status::Checked;

const PRELUDE: &str = include_str!("prelude.cl");

/// A kernel object holds its arguments, so one lock covers setting them and enqueueing.
pub(crate) struct Kernel(Mutex<Owned>);

/// The kernels keep their program alive.
struct Module {
    kernels: Vec<Kernel>,
}

/// An object, and the call that releases it.
struct Owned(*mut c_void, unsafe fn(*mut c_void) -> Result<(), i32>);

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: this is our one reference. Releasing a valid object fails only if the driver has.
        let _ = unsafe { self.1(self.0) };
    }
}

// SAFETY: a platform compiles and loads without running the source's code, and reports the parameters.
unsafe impl Compiler for ClContext {
    fn compile(&self, source: &Source<'_>) -> Result<Binary> {
        let _turn = self.turn();
        let program = create_program_with_source(self.raw(), &[&source.after(PRELUDE)]);
        let program = Owned(program.during("clCreateProgramWithSource")?, release_program);
        match build_program(
            program.0,
            &[self.device.id()],
            c"-cl-kernel-arg-info",
            None,
            null_mut(),
        ) {
            Err(CL_BUILD_PROGRAM_FAILURE) => {
                let log = get_program_build_data(program.0, self.device.id(), CL_PROGRAM_BUILD_LOG);
                return Err(source
                    .rejected(&renumber(&text(&log.during("clGetProgramBuildInfo")?), source)));
            }
            built => built.during("clBuildProgram")?,
        }

        let ask = |what| get_program_data(program.0, what).during("clGetProgramInfo");
        // PoCL gives junk for the names of no kernels.
        if number_from(&ask(CL_PROGRAM_NUM_KERNELS)?) == 0 {
            return Ok(Binary::new(Vec::new(), Vec::new()));
        }
        let names = text(&ask(CL_PROGRAM_KERNEL_NAMES)?);
        let mut names: Vec<&str> = names.split(';').collect();
        names.sort_unstable();
        let describe = |name: &str| {
            let params = crate::signature::params(kernel_named(&program, name)?.0);
            Ok(KernelInfo::new(name.to_owned(), name.to_owned(), params))
        };
        let kernels: Vec<KernelInfo> = names.into_iter().map(describe).collect::<Result<_>>()?;
        let images = get_program_info(program.0, CL_PROGRAM_BINARIES).during("clGetProgramInfo")?;
        Ok(Binary::new(Vec::<Vec<u8>>::from(images).pop().unwrap_or_default(), kernels))
    }

    unsafe fn load(&self, binary: &Binary) -> Result<(ModuleHandle, Vec<LoadedKernel>)> {
        let _turn = self.turn();
        let (mut module, mut limits) = (Box::new(Module { kernels: Vec::new() }), Vec::new());
        if !binary.kernels.is_empty() {
            let devices = [self.device.id()];
            // SAFETY: the caller vouches for the image.
            let program =
                unsafe { create_program_with_binary(self.raw(), &devices, &[&binary.image]) };
            let program = Owned(program.during("clCreateProgramWithBinary")?, release_program);
            build_program(program.0, &devices, c"", None, null_mut()).during("clBuildProgram")?;
            for info in &binary.kernels {
                let kernel = kernel_named(&program, &info.symbol)?;
                let limit =
                    get_kernel_work_group_data(kernel.0, devices[0], CL_KERNEL_WORK_GROUP_SIZE);
                limits.push(number_from(&limit.during("clGetKernelWorkGroupInfo")?) as u32);
                module.kernels.push(Kernel(Mutex::new(kernel)));
            }
        }
        let handles =
            module.kernels.iter().map(|kernel| KernelHandle(std::ptr::from_ref(kernel) as usize));
        let kernels =
            handles.zip(limits).map(|(handle, limit)| LoadedKernel::new(handle, limit)).collect();
        Ok((ModuleHandle(Box::into_raw(module) as usize), kernels))
    }

    unsafe fn unload(&self, module: ModuleHandle) -> Result<()> {
        let _turn = self.turn();
        // SAFETY: this is the box that `load` made, and its kernels are idle.
        drop(unsafe { Box::from_raw(module.0 as *mut Module) });
        Ok(())
    }
}

/// Oclgrind and NVIDIA ignore `#line`, and count the prelude's lines under a file name of their own.
fn renumber(log: &str, source: &Source<'_>) -> String {
    let prelude_lines = Source::new("x").after(PRELUDE).trim_end().lines().count() - 1;
    let renumbered = |line: &str| {
        let place = line.strip_prefix("input.cl:").or(line.strip_prefix("<kernel>:"))?;
        let (number, rest) = place.split_once(':')?;
        let number =
            number.parse::<usize>().ok()?.checked_sub(prelude_lines).filter(|&it| it > 0)?;
        Some(format!("{}:{number}:{rest}", source.name))
    };
    log.lines().map(|line| renumbered(line).unwrap_or(line.to_owned()) + "\n").collect()
}

fn kernel_named(program: &Owned, name: &str) -> Result<Owned> {
    let name =
        CString::new(name).map_err(|error| Error::new(ErrorKind::NotFound, error.to_string()))?;
    Ok(Owned(create_kernel(program.0, &name).during("clCreateKernel")?, release_kernel))
}

impl Kernel {
    /// # Safety
    /// The arguments match the parameters, and their memory is live and aligned as the device asks.
    pub(crate) unsafe fn with_arguments(
        &self,
        arguments: &[Argument<'_>],
        enqueue: impl FnOnce(cl_kernel) -> Result<()>,
    ) -> Result<()> {
        const HANDLE: usize = size_of::<usize>();
        let kernel = self.0.lock();
        // An enqueued command keeps these for as long as it needs them.
        let mut sub_buffers: SmallVec<[Owned; 8]> = SmallVec::new();
        for (index, argument) in (0..).zip(arguments) {
            // SAFETY: passed on to the caller. Each value is copied before the call returns.
            unsafe {
                match argument {
                    Argument::Value(bytes) | Argument::Reaching(bytes, _) => {
                        set_kernel_arg(kernel.0, index, bytes.len(), bytes.as_ptr().cast())
                    }
                    Argument::Null => set_kernel_arg(kernel.0, index, HANDLE, null()),
                    Argument::Pointer(span) if span.memory.device_address().is_some() => {
                        set_kernel_arg_svm_pointer(kernel.0, index, span.address() as _)
                    }
                    Argument::Pointer(span) => {
                        let part = sub_buffer(span)?;
                        let handle = part.0;
                        sub_buffers.push(part);
                        set_kernel_arg(kernel.0, index, HANDLE, (&raw const handle).cast())
                    }
                }
            }
            .during("clSetKernelArg")
            .map_err(|error| error.with_context(format_args!("parameter {}", index + 1)))?;
        }
        let reached = arguments.iter().filter_map(|it| {
            if let Argument::Reaching(_, span) = it { Some(span.address()) } else { None }
        });
        let reached: SmallVec<[usize; 2]> = reached.collect();
        if !reached.is_empty() {
            // SAFETY: the list is of live SVM addresses, and is copied before the call returns.
            unsafe {
                set_kernel_exec_info(
                    kernel.0,
                    CL_KERNEL_EXEC_INFO_SVM_PTRS,
                    reached.len() * HANDLE,
                    reached.as_ptr().cast(),
                )
            }
            .during("clSetKernelExecInfo")?;
        }
        enqueue(kernel.0)
    }
}

/// # Safety
/// The span is in a live buffer object, and aligned as the device asks.
unsafe fn sub_buffer(span: &Span<'_>) -> Result<Owned> {
    let region: [usize; 2] = [span.offset, span.bytes];
    // SAFETY: passed on to the caller; the pair has the layout of `cl_buffer_region`.
    let part = unsafe {
        create_sub_buffer(
            span.memory.handle() as _,
            0,
            CL_BUFFER_CREATE_TYPE_REGION,
            region.as_ptr().cast(),
        )
    };
    Ok(Owned(part.during("clCreateSubBuffer")?, release_mem_object))
}
