//! `gpu-runtime run`, which starts a program so that it loads `gpu-accelerate` in place of NVIDIA's driver.

mod child;
mod driver;
mod installation;
mod private_folder;
mod report;

use std::env;
use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Command};

use anyhow::{Context, Result};
use gpu_accelerate::report::{Counts, VARIABLE};

pub use self::child::is_ignored;
use self::driver::Driver;

const SEARCH_PATH: &str = "LD_LIBRARY_PATH";

/// The exit statuses of `env` and `timeout` for their own failures.
const SETUP_FAILED: i32 = 125;
const CANNOT_RUN: i32 = 126;
const NOT_FOUND: i32 = 127;

/// Ends this process as the command ends.
pub fn run(words: &[OsString], wants_report: bool, was_sigpipe_ignored: bool) -> ! {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    if was_sigpipe_ignored {
        child::ignore_in_child(&mut command, libc::SIGPIPE);
    }
    let start_error = match start(&mut command, wants_report) {
        Ok(error) => error,
        Err(error) => fail(SETUP_FAILED, &error),
    };
    let status = if start_error.kind() == io::ErrorKind::NotFound { NOT_FOUND } else { CANNOT_RUN };
    fail(
        status,
        &anyhow::Error::new(start_error).context(format!("cannot run {}", words[0].display())),
    )
}

/// Returns only if something fails. The inner error is from starting the command.
fn start(command: &mut Command, wants_report: bool) -> Result<io::Error> {
    let folder = match driver::find() {
        Driver::Real(driver) => Some(installation::install(&driver)?),
        Driver::StandIn(folder) => Some(folder),
        Driver::Missing => None,
    };
    if let Some(folder) = &folder {
        command.env(SEARCH_PATH, search_path_with(folder));
    }
    if !wants_report {
        return Ok(command.exec());
    }

    let shared = folder.map(share_counts).transpose()?;
    if let Some((file, _)) = &shared {
        command.env(VARIABLE, file.path());
    }
    let status = match child::run_and_wait(command) {
        Ok(status) => status,
        Err(error) => return Ok(error),
    };
    // The command's status matters more than a report that cannot be written.
    let _ = report::print(shared.map(|(_, counts)| counts), &mut io::stderr());
    child::end_like(status)
}

fn search_path_with(folder: &Path) -> OsString {
    let mut path = OsString::from(folder);
    // An empty entry would stand for the current folder.
    if let Some(rest) = env::var_os(SEARCH_PATH).filter(|rest| !rest.is_empty()) {
        path.push(":");
        path.push(rest);
    }
    path
}

fn share_counts(folder: PathBuf) -> Result<(tempfile::NamedTempFile, &'static Counts)> {
    let create = || {
        let file = tempfile::Builder::new().prefix("report").tempfile_in(&folder)?;
        let counts = Counts::create(file.as_file())?;
        io::Result::Ok((file, counts))
    };
    create().with_context(|| format!("cannot write the report's file in {}", folder.display()))
}

fn fail(status: i32, error: &anyhow::Error) -> ! {
    let _ = writeln!(io::stderr(), "gpu-runtime: {error:#}");
    process::exit(status)
}
