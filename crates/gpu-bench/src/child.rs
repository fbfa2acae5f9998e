//! Starts this program again, for the samples that need a new process.

use std::ffi::OsString;
use std::process::Command;
use std::sync::LazyLock;

use anyhow::{Result, ensure};

/// The environment before any driver started. An OpenCL loader may truncate `OCL_ICD_FILENAMES` in place.
static ENVIRONMENT: LazyLock<Vec<(OsString, OsString)>> =
    LazyLock::new(|| std::env::vars_os().collect());

/// Saves the environment that children will get. Call it before opening a device.
pub fn save_environment() {
    LazyLock::force(&ENVIRONMENT);
}

/// Runs a child with the arguments and variables that `set_up` adds, and returns what it printed.
pub fn run(set_up: impl FnOnce(&mut Command) -> &mut Command) -> Result<String> {
    let mut command = Command::new(std::env::current_exe()?);
    let output = set_up(command.envs(ENVIRONMENT.iter().cloned())).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}
