//! Building a `cl_program`, and creating its kernels.

use std::ffi::{CStr, CString, c_void};
use std::ptr::null_mut;

use gpu_core::{Error, ErrorKind, Result};
use opencl3::error_codes::{CL_BUILD_PROGRAM_FAILURE, CL_INVALID_BUILD_OPTIONS};
use opencl3::kernel::{create_kernel, get_kernel_work_group_data, release_kernel};
use opencl3::program::*;

use crate::context::ClContext;
use crate::info::{number_from, text};
use crate::status::Checked;

/// One reference to an OpenCL object, and the function that releases it on drop.
pub(crate) struct Owned(
    pub(crate) *mut c_void,
    pub(crate) unsafe fn(*mut c_void) -> Result<(), i32>,
);

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: this value owns one reference. Releasing a valid object fails only if the driver itself has failed.
        let _ = unsafe { self.1(self.0) };
    }
}

pub(crate) struct Program<'a> {
    context: &'a ClContext,
    object: Owned,
}

impl<'a> Program<'a> {
    pub(crate) fn from_source(context: &'a ClContext, unit: &str) -> Result<Self> {
        let program = create_program_with_source(context.raw(), &[unit]);
        Ok(Self {
            context,
            object: Owned(program.during("clCreateProgramWithSource")?, release_program),
        })
    }

    /// # Safety
    /// The image is well formed.
    pub(crate) unsafe fn from_binary(context: &'a ClContext, image: &[u8]) -> Result<Self> {
        // SAFETY: passed on to the caller.
        let program =
            unsafe { create_program_with_binary(context.raw(), &[context.device.id()], &[image]) };
        Ok(Self {
            context,
            object: Owned(program.during("clCreateProgramWithBinary")?, release_program),
        })
    }

    /// Builds the program. If the compiler rejects it, `rejected` turns the build log into the error.
    pub(crate) fn built(
        self,
        options: &CStr,
        rejected: impl FnOnce(&str) -> Error,
    ) -> Result<Self> {
        let device = self.context.device.id();
        match build_program(self.object.0, &[device], options, None, null_mut()) {
            Err(status @ (CL_BUILD_PROGRAM_FAILURE | CL_INVALID_BUILD_OPTIONS)) => {
                let log = get_program_build_data(self.object.0, device, CL_PROGRAM_BUILD_LOG);
                let mut log = text(&log.unwrap_or_default());
                if status == CL_INVALID_BUILD_OPTIONS {
                    log += &format!("\nthe platform rejects the options {options:?}");
                }
                Err(rejected(&log))
            }
            built => built.during("clBuildProgram").map(|()| self),
        }
    }

    pub(crate) fn kernel_names(&self) -> Result<Vec<String>> {
        let ask = |what| get_program_data(self.object.0, what).during("clGetProgramInfo");
        // PoCL returns garbage as the names if the program has no kernels.
        if number_from(&ask(CL_PROGRAM_NUM_KERNELS)?) == 0 {
            return Ok(Vec::new());
        }
        Ok(text(&ask(CL_PROGRAM_KERNEL_NAMES)?).split(';').map(str::to_owned).collect())
    }

    pub(crate) fn image(&self) -> Result<Vec<u8>> {
        let images =
            get_program_info(self.object.0, CL_PROGRAM_BINARIES).during("clGetProgramInfo")?;
        Ok(Vec::<Vec<u8>>::from(images).pop().unwrap_or_default())
    }

    /// Creates a kernel object, which keeps the program alive.
    pub(crate) fn kernel(&self, name: &str) -> Result<Owned> {
        let name = CString::new(name)
            .map_err(|error| Error::new(ErrorKind::NotFound, error.to_string()))?;
        Ok(Owned(create_kernel(self.object.0, &name).during("clCreateKernel")?, release_kernel))
    }

    /// Calls `clGetKernelWorkGroupInfo`, whose result is up to three numbers. Missing numbers are zero.
    pub(crate) fn work_group_info(&self, kernel: &Owned, what: u32) -> Result<[u32; 3]> {
        let bytes = get_kernel_work_group_data(kernel.0, self.context.device.id(), what);
        let bytes = bytes.during("clGetKernelWorkGroupInfo")?;
        let mut numbers = bytes.chunks(size_of::<usize>()).map(|number| number_from(number) as u32);
        Ok(std::array::from_fn(|_| numbers.next().unwrap_or(0)))
    }
}
