//! A program object, and its kernels.

use std::ffi::{CStr, CString, c_void};
use std::ptr::null_mut;

use gpu_core::{Error, ErrorKind, Result};
use opencl3::error_codes::{CL_BUILD_PROGRAM_FAILURE, CL_INVALID_BUILD_OPTIONS};
use opencl3::kernel::{create_kernel, get_kernel_work_group_data, release_kernel};
use opencl3::program::*;

use crate::context::ClContext;
use crate::device::{number_from, text};
use crate::status::Checked;

/// An object, and the call that releases it.
pub(crate) struct Owned(
    pub(crate) *mut c_void,
    pub(crate) unsafe fn(*mut c_void) -> Result<(), i32>,
);

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: this is our one reference. Releasing a valid object fails only if the driver has.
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

    /// Builds it, and has `rejected` make the error from the log of a compiler that refuses.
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
                    log += &format!("\nthe platform refuses the options {options:?}");
                }
                Err(rejected(&log))
            }
            built => built.during("clBuildProgram").map(|()| self),
        }
    }

    pub(crate) fn kernel_names(&self) -> Result<Vec<String>> {
        let ask = |what| get_program_data(self.object.0, what).during("clGetProgramInfo");
        // PoCL gives junk for the names of no kernels.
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

    /// The kernel keeps the program alive.
    pub(crate) fn kernel(&self, name: &str) -> Result<Owned> {
        let name = CString::new(name)
            .map_err(|error| Error::new(ErrorKind::NotFound, error.to_string()))?;
        Ok(Owned(create_kernel(self.object.0, &name).during("clCreateKernel")?, release_kernel))
    }

    /// One of a kernel's facts on this device, which is up to three numbers.
    pub(crate) fn fact(&self, kernel: &Owned, what: u32) -> Result<[u32; 3]> {
        let bytes = get_kernel_work_group_data(kernel.0, self.context.device.id(), what);
        let bytes = bytes.during("clGetKernelWorkGroupInfo")?;
        let mut numbers = bytes.chunks(size_of::<usize>()).map(|it| number_from(it) as u32);
        Ok(std::array::from_fn(|_| numbers.next().unwrap_or(0)))
    }
}
