//! Enqueueing a command without asking for an event.
//!
//! The bindings' own functions always ask for one, which makes a command slower to enqueue on NVIDIA's platform.

use opencl3::error_codes::{CL_SUCCESS, DLOPEN_FUNCTION_NOT_AVAILABLE, DLOPEN_RUNTIME_LOAD_FAILED};

/// Calls a `clEnqueue` function, given the arguments before its wait list, and returns a `Result<()>`. The wait list is
/// empty, or is the one event that follows `after`.
macro_rules! enqueue {
    ($function:ident($($argument:expr),*) $(after $event:expr)?) => {{
        let wait_list: &[opencl3::types::cl_event] = &[$($event)?];
        // An empty list must be null.
        let first = wait_list.first().map_or(std::ptr::null(), std::ptr::from_ref);
        let status = $crate::enqueue::call(|opencl| {
            opencl.$function($($argument,)* wait_list.len() as u32, first, std::ptr::null_mut())
        });
        $crate::status::Checked::during(status, stringify!($function))
    }};
}
pub(crate) use enqueue;

/// Makes one call to the OpenCL loader. `function` returns `None` if the loader lacks it.
///
/// # Safety
/// The call is sound. The loader's functions are not marked `unsafe`, so this one is.
#[inline]
pub(crate) unsafe fn call(
    function: impl FnOnce(&cl3::OpenClRuntime) -> Option<i32>,
) -> Result<(), i32> {
    let opencl = cl3::load_library().as_ref().or(Err(DLOPEN_RUNTIME_LOAD_FAILED))?;
    match function(opencl).ok_or(DLOPEN_FUNCTION_NOT_AVAILABLE)? {
        CL_SUCCESS => Ok(()),
        code => Err(code),
    }
}
