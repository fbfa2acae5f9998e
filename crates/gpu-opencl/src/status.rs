//! Converting OpenCL's status codes to errors. OpenCL has no function that describes a code, so the texts are here.

use gpu_core::{Error, ErrorKind, Result};
use opencl3::error_codes::*;

pub(crate) trait Checked<T> {
    /// Converts a failed status to an error that names `operation`, the call that returned it.
    fn during(self, operation: &'static str) -> Result<T>;
}

impl<T> Checked<T> for Result<T, i32> {
    #[inline]
    fn during(self, operation: &'static str) -> Result<T> {
        self.map_err(|code| match (code, operation) {
            // This is how NVIDIA reports a kernel fault. The queue was valid when the commands were enqueued.
            (CL_INVALID_COMMAND_QUEUE, "clFinish" | "clFlush") => {
                Error::new(ErrorKind::DeviceLost, "an earlier command has failed")
                    .with_status(code, error_text(code))
                    .with_operation(operation)
            }
            _ => error(code).with_operation(operation),
        })
    }
}

#[cold]
fn error(code: i32) -> Error {
    use ErrorKind::*;
    let name = error_text(code);
    let (kind, text) = match code {
        DLOPEN_RUNTIME_LOAD_FAILED => {
            let tried = if cfg!(windows) { "OpenCL.dll" } else { "libOpenCL.so.1" };
            return Error::new(
                NoDriver,
                format!("the OpenCL loader could not be loaded; tried {tried}"),
            )
            .with_hint("install it (Debian: ocl-icd-libopencl1) and your device's OpenCL driver");
        }
        DLOPEN_FUNCTION_NOT_AVAILABLE => {
            return Error::new(Unsupported, "the OpenCL loader lacks this function")
                .with_hint("update it");
        }
        CL_PLATFORM_NOT_FOUND_KHR => (NoDevice, "no OpenCL platform is installed"),
        CL_DEVICE_NOT_FOUND => (NoDevice, "the platform has no device"),
        CL_COMPILER_NOT_AVAILABLE => (Unsupported, "the platform has no compiler"),
        CL_MEM_OBJECT_ALLOCATION_FAILURE => {
            (OutOfMemory, "the device has no memory for the buffer")
        }
        CL_OUT_OF_HOST_MEMORY => (OutOfMemory, "the driver has run out of host memory"),
        CL_INVALID_BUFFER_SIZE => (OutOfMemory, "the buffer is larger than the device allows"),
        CL_OUT_OF_RESOURCES => (Driver, "the device is out of resources, or a kernel has faulted"),
        CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST => {
            (DeviceLost, "an earlier command has failed")
        }
        CL_INVALID_BINARY => (InvalidBinary, "the device cannot load the binary"),
        CL_INVALID_KERNEL_NAME => (NotFound, "the program has no such kernel"),
        CL_INVALID_ARG_SIZE => {
            (ArgumentMismatch, "an argument's size differs from its parameter's")
        }
        CL_INVALID_ARG_INDEX | CL_INVALID_ARG_VALUE | CL_INVALID_KERNEL_ARGS => {
            (ArgumentMismatch, "the arguments do not match the kernel's parameters")
        }
        CL_INVALID_WORK_GROUP_SIZE | CL_INVALID_WORK_ITEM_SIZE | CL_INVALID_GLOBAL_WORK_SIZE => {
            (InvalidGrid, "the kernel cannot run with this grid")
        }
        CL_INVALID_VALUE => (InvalidValue, "the driver rejected a value"),
        _ => (Driver, ""),
    };
    let in_words = || name.trim_start_matches("CL_").replace('_', " ").to_lowercase();
    let error = Error::new(kind, if text.is_empty() { in_words() } else { text.to_owned() })
        .with_status(code, name);
    match code {
        CL_PLATFORM_NOT_FOUND_KHR => error.with_hint(
            "install your device's OpenCL driver, or PoCL for the CPU; \
             OCL_ICD_VENDORS and OCL_ICD_FILENAMES say where to look",
        ),
        _ => error,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_status_of_opencl_3_has_a_name_and_a_text() {
        for code in (-72..=-30).chain(-19..=-1).chain([-1001]) {
            let error = error(code);
            assert!(
                error.name().unwrap().starts_with("CL_") && !error.message().is_empty(),
                "{error}"
            );
            assert_eq!(error.code(), Some(code));
        }
        assert_eq!(error(-34).message(), "invalid context");
        assert_eq!(error(-9999).code(), Some(-9999));
    }
}
