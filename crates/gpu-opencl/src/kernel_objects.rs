//! The `cl_kernel` objects of one kernel.
//!
//! On NVIDIA's platform, a parameter that has once had an SVM pointer accepts nothing else: a launch that gives it null or a
//! buffer object is refused. So each choice of parameters that are not given SVM pointers gets an object of its own there.

use std::ffi::CStr;

use gpu_core::{Argument, Result};
use opencl3::kernel::{
    CL_KERNEL_FUNCTION_NAME, CL_KERNEL_PROGRAM, create_kernel, get_kernel_data, release_kernel,
};
use smallvec::SmallVec;

use crate::info::number_from;
use crate::program::Owned;
use crate::status::Checked;

/// A kernel with many optional buffers could otherwise get an object for each of their combinations.
const MAX_COPIES: usize = 16;

/// The indices of the pointer parameters that a launch gives null or a buffer object.
type WithoutSvm = SmallVec<[usize; 4]>;

pub(crate) struct KernelObjects {
    pub(crate) original: Owned,
    /// It is `None` where one object takes any arguments.
    copies: Option<Vec<(WithoutSvm, Owned)>>,
}

impl KernelObjects {
    pub(crate) fn new(original: Owned, needs_copies: bool) -> Self {
        Self { original, copies: needs_copies.then(Vec::new) }
    }

    /// Returns an object that accepts these arguments.
    pub(crate) fn for_arguments(&mut self, arguments: &[Argument<'_>]) -> Result<&Owned> {
        let Some(copies) = &mut self.copies else { return Ok(&self.original) };
        let is_without_svm = |&index: &usize| match &arguments[index] {
            Argument::Null => true,
            Argument::Pointer(span) => span.memory.device_address().is_none(),
            _ => false,
        };
        let without_svm: WithoutSvm = (0..arguments.len()).filter(is_without_svm).collect();
        if without_svm.is_empty() {
            return Ok(&self.original);
        }
        if let Some(found) = copies.iter().position(|(it, _)| *it == without_svm) {
            return Ok(&copies[found].1);
        }
        let copy = copy_of(&self.original)?;
        if copies.len() == MAX_COPIES {
            // An enqueued launch retains its object.
            copies.remove(0);
        }
        Ok(&copies.push_mut((without_svm, copy)).1)
    }
}

/// Unlike `clCloneKernel`, this does not copy the arguments.
fn copy_of(kernel: &Owned) -> Result<Owned> {
    let ask = |what| get_kernel_data(kernel.0, what).during("clGetKernelInfo");
    let program = number_from(&ask(CL_KERNEL_PROGRAM)?) as usize;
    let name = ask(CL_KERNEL_FUNCTION_NAME)?;
    let name = CStr::from_bytes_until_nul(&name).unwrap_or_default();
    Ok(Owned(create_kernel(program as _, name).during("clCreateKernel")?, release_kernel))
}
