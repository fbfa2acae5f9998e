//! Starts this program again, for the samples that need a new process.

use std::ffi::OsString;
use std::process::Command;
use std::sync::LazyLock;

use anyhow::Result;

/// The environment before any driver started. An OpenCL loader may truncate `OCL_ICD_FILENAMES` in place.
static ENVIRONMENT: LazyLock<Vec<(OsString, OsString)>> =
    LazyLock::new(|| std::env::vars_os().collect());

/// Saves the environment that children will get. Call it before opening a device.
pub fn save_environment() {
    LazyLock::force(&ENVIRONMENT);
}

pub fn command() -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.envs(ENVIRONMENT.iter().cloned());
    Ok(command)
}
