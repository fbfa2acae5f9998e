//! The error type that the runtime and all backends share.

use std::borrow::Cow;
use std::fmt;

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The category of an [`Error`]. The categories are the same on every backend.
#[doc(alias("cudaError_t", "CUresult", "hipError_t"))]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The backend is not compiled in, or its driver is missing, too old or a stub.
    NoDriver,
    /// No device matches the selector.
    NoDevice,
    /// The device does not have enough free memory, or the request exceeds its capacity.
    OutOfMemory,
    /// A size in bytes does not fit in `usize`.
    SizeOverflow,
    /// A range lies outside its buffer or its file.
    OutOfBounds,
    /// The source and the destination of a copy differ in length.
    LengthMismatch,
    /// The source and the destination of a copy overlap.
    Overlap,
    /// A view's offset or size does not suit the element type of a cast or of a kernel's parameter.
    Misaligned,
    /// A buffer, kernel or event belongs to another device.
    WrongDevice,
    /// A value is invalid for a reason that no other kind covers.
    InvalidValue,
    /// The host is accessing the memory through a guard, or the memory is on loan to another library.
    InUse,
    /// A write went past the end of a buffer, or before its start.
    Overrun,
    /// A file could not be read or written.
    Io,
    /// Kernel source does not compile; the message holds the compiler's log.
    Compile,
    /// The device cannot load a compiled kernel.
    InvalidBinary,
    /// A module has no kernel or variable with the given name.
    NotFound,
    /// A launch's arguments do not match the kernel's parameters.
    ArgumentMismatch,
    /// A launch's grid exceeds a limit of the device or the kernel.
    InvalidGrid,
    /// The queried work has not finished.
    NotReady,
    /// The device, its driver or this machine does not support the operation.
    Unsupported,
    /// A fault has made the device unusable for the rest of the process. On AMD GPUs and on a CPU, an invalid memory
    /// access in a kernel ends the process instead.
    DeviceLost,
    /// The process is exiting, or the driver is unloading.
    ShuttingDown,
    /// The device was opened before this process was forked.
    Forked,
    /// A foreign library or a host function that the runtime called has failed.
    Foreign,
    /// A condition that the program asked to have checked does not hold.
    CheckFailed,
    /// Any other failure of the driver or the operating system.
    Driver,
    /// A file was read, but its contents do not follow its format.
    InvalidData,
    /// Checked mode has found a bug in a kernel. [`Error::name`] says which kind, such as `OUT_OF_BOUNDS`. The device is
    /// lost, but opening it again gives a new one.
    KernelFault,
}

/// An error from the runtime or a backend, with all that is known about its cause.
///
/// It prints as `operation failed on backend: message (NAME, code N)`, followed by the hint on a new line. Missing
/// parts are left out.
#[doc(alias("cudaError_t", "CUresult", "hipError_t"))]
#[derive(Clone, thiserror::Error)]
#[error(transparent)]
#[must_use]
pub struct Error(Box<Details>);

#[derive(Clone, Debug, thiserror::Error)]
struct Details {
    kind: ErrorKind,
    message: Cow<'static, str>,
    backend: Option<&'static str>,
    status: Option<(i32, Cow<'static, str>)>,
    operation: Option<&'static str>,
    hint: Option<Cow<'static, str>>,
}

impl Error {
    /// Creates an error of the given kind. `message` states the cause.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<Cow<'static, str>>) -> Self {
        let message = message.into();
        Self(Box::new(Details {
            kind,
            message,
            backend: None,
            status: None,
            operation: None,
            hint: None,
        }))
    }

    /// Creates an [`Unsupported`](ErrorKind::Unsupported) error with the message "this device cannot `what`".
    #[cold]
    pub fn unsupported(what: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Unsupported, format!("this device cannot {what}"))
    }

    /// Sets the name of the backend that failed.
    pub fn with_backend(mut self, backend: &'static str) -> Self {
        self.0.backend = Some(backend);
        self
    }

    /// Adds the driver's status code and its symbolic name.
    pub fn with_status(mut self, code: i32, name: impl Into<Cow<'static, str>>) -> Self {
        self.0.status = Some((code, name.into()));
        self
    }

    /// Sets the operation that failed, unless one is already set. The first one set is the most specific.
    pub fn with_operation(mut self, operation: &'static str) -> Self {
        self.0.operation.get_or_insert(operation);
        self
    }

    /// Adds advice on how to fix the problem.
    pub fn with_hint(mut self, hint: impl Into<Cow<'static, str>>) -> Self {
        self.0.hint = Some(hint.into());
        self
    }

    /// Puts `context` in front of the message.
    pub fn with_context(mut self, context: impl fmt::Display) -> Self {
        self.0.message = format!("{context}: {}", self.0.message).into();
        self
    }

    /// Returns the error's category.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Returns the description of the cause.
    #[doc(alias("cudaGetErrorString", "hipGetErrorString"))]
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// Returns the name of the backend that failed, such as `cuda`.
    pub fn backend(&self) -> Option<&str> {
        self.0.backend
    }

    /// Returns the driver's own status code, or the system's error number if a file could not be read or written.
    pub fn code(&self) -> Option<i32> {
        self.0.status.as_ref().map(|(code, _)| *code)
    }

    /// Returns the driver's symbolic name for the status code, such as `CUDA_ERROR_OUT_OF_MEMORY`.
    #[doc(alias("cudaGetErrorName", "hipGetErrorName"))]
    pub fn name(&self) -> Option<&str> {
        self.0.status.as_ref().map(|(_, name)| name.as_ref())
    }

    /// Returns the name of the driver call or runtime operation that failed.
    pub fn operation(&self) -> Option<&str> {
        self.0.operation
    }

    /// Returns advice on how to fix the problem.
    pub fn hint(&self) -> Option<&str> {
        self.0.hint.as_deref()
    }

    /// Returns whether the error means that the open device cannot be used again.
    pub fn is_fatal(&self) -> bool {
        matches!(
            self.kind(),
            ErrorKind::DeviceLost
                | ErrorKind::KernelFault
                | ErrorKind::ShuttingDown
                | ErrorKind::Forked
        )
    }
}

// `unwrap` and `main` print this form, so it must be as readable as `Display`, compiler logs included.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl fmt::Display for Details {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.operation, self.backend) {
            (Some(operation), Some(backend)) => write!(f, "{operation} failed on {backend}: ")?,
            (Some(operation), None) => write!(f, "{operation} failed: ")?,
            (None, Some(backend)) => write!(f, "{backend}: ")?,
            (None, None) => {}
        }
        f.write_str(&self.message)?;
        if let Some((code, name)) = &self.status {
            write!(f, " ({name}, code {code})")?;
        }
        if let Some(hint) = &self.hint {
            write!(f, "\nhint: {hint}")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prints_every_part_and_keeps_the_innermost_operation() {
        let error = Error::new(ErrorKind::OutOfMemory, "out of memory")
            .with_status(2, "CUDA_ERROR_OUT_OF_MEMORY")
            .with_backend("cuda")
            .with_operation("cuMemAlloc")
            .with_operation("alloc")
            .with_context("8 bytes")
            .with_hint("free some");
        assert_eq!(
            error.to_string(),
            "cuMemAlloc failed on cuda: 8 bytes: out of memory (CUDA_ERROR_OUT_OF_MEMORY, code 2)\nhint: free some"
        );
        assert_eq!((error.code(), error.is_fatal()), (Some(2), false));
    }

    #[test]
    fn a_result_stays_one_word() {
        assert_eq!(size_of::<Result<()>>(), size_of::<usize>());
    }
}
