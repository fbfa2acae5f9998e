//! The temporary folders in which kernels are compiled, and from which they are loaded.

use std::{env, io};

use gpu_core::{Error, Result};

use crate::error::system_error;

/// Creates a folder with a path that has never been used before. No other user can write to it, whatever the umask is.
pub(crate) fn private_folder() -> Result<tempfile::TempDir> {
    let prefix = gpu_core::scratch::unique_prefix();
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    builder.prefix(&prefix).tempdir().map_err(scratch_error)
}

pub(crate) fn scratch_error(error: io::Error) -> Error {
    system_error(&format!("cannot use the temporary folder {}", env::temp_dir().display()), &error)
        .with_hint("set TMPDIR to a folder that can be written and executed from")
}
