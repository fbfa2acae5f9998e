//! The temporary folders in which kernels are compiled, and from which they are loaded.

use std::{env, io};

use gpu_core::{Error, Result};

use crate::error::system_error;

pub(crate) fn private_folder() -> Result<tempfile::TempDir> {
    gpu_cxx::private_folder().map_err(scratch_error)
}

pub(crate) fn scratch_error(error: io::Error) -> Error {
    system_error(&format!("cannot use the temporary folder {}", env::temp_dir().display()), &error)
        .with_hint("set TMPDIR to a folder that can be written and executed from")
}
