//! Converting the operating system's errors.

use gpu_core::{Error, ErrorKind};

/// Creates an error that says `what` failed, followed by its cause.
pub(crate) fn system_error(what: &str, cause: &dyn std::error::Error) -> Error {
    let cause = cause.source().unwrap_or(cause);
    Error::new(ErrorKind::Driver, format!("{what}: {cause}"))
}
