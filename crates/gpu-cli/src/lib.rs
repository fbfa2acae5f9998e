//! The `gpu-runtime` command, which the executable and the Python package share. This library is internal to this project.

mod bench;
mod check;
mod compile;
mod info;
mod plot;
mod replay;
#[cfg(has_run)]
mod run;
mod trace;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Args, Parser};
use gpu_runtime::{Device, KernelCache};
use indicatif::HumanBytes;

#[derive(Parser)]
#[command(name = "gpu-runtime", version, about)]
enum Command {
    /// Lists each backend's devices, or explains why it has none
    Info {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Tests a device's memory, copies, streams and kernels; exits non-zero on a failure
    Check(DeviceOption),
    /// Tries a kernel file on every compiler that is installed, and prints the kernels' signatures or the errors; needs
    /// no GPU, and exits non-zero on an error
    Compile(compile::Options),
    /// Measures a device's transfers, allocations and launches
    Bench {
        #[command(flatten)]
        device: DeviceOption,
        /// Print JSON instead of the table
        #[arg(long)]
        json: bool,
        /// Also write an SVG plot of bandwidth against transfer size
        #[arg(long, value_name = "FILE")]
        svg: Option<PathBuf>,
        /// The largest transfer, in MiB
        #[arg(long, value_name = "MIB", default_value_t = 256, value_parser = clap::value_parser!(u16).range(1..))]
        max_size: u16,
    },
    /// Replays an allocation log on a device, as a benchmark
    Replay {
        #[command(flatten)]
        device: DeviceOption,
        /// A log file written by AllocationLog
        log: PathBuf,
    },
    /// Runs an unmodified CUDA program, and its children, with faster copies between ordinary memory and the GPU
    Run {
        /// At the end, print which copies were staged, which were left to the driver and why
        #[arg(long)]
        report: bool,
        /// The program and its arguments
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<OsString>,
    },
    /// Prints a trace as tables of time by kernel, by copy and by wait
    Trace {
        /// A file that a program has written under GPU_RUNTIME_TRACE=FILE
        file: PathBuf,
    },
    /// Shows the folder and the size of the cache of compiled kernels
    Cache {
        /// Empty the cache first
        #[arg(long)]
        clear: bool,
    },
}

#[derive(Args)]
struct DeviceOption {
    /// The device to use: cuda:0, hip:0, opencl:0:1, host, gpu, a UUID or a PCI address [default: the value of
    /// GPU_RUNTIME_DEVICE, or the best device]
    #[arg(short, long, value_name = "SELECTOR")]
    device: Option<String>,
}

impl DeviceOption {
    fn open(&self) -> gpu_runtime::Result<Device> {
        self.device.as_deref().map_or_else(Device::open_default, Device::open)
    }
}

/// Runs the command, and returns its exit status. `arguments` start with the program's name.
///
/// `run` ends the process itself, and passes on to its program whether the process was started with SIGPIPE ignored.
pub fn main(arguments: impl IntoIterator<Item = OsString>, was_sigpipe_ignored: bool) -> u8 {
    let command = Command::parse_from(arguments);
    let Err(error) = run(command, was_sigpipe_ignored, &mut io::stdout().lock()) else { return 0 };
    // A closed pipe, as with `gpu-runtime info | head`, needs no message.
    let io_kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
    if io_kind != Some(io::ErrorKind::BrokenPipe) {
        eprintln!("gpu-runtime: {error:#}");
    }
    1
}

/// Returns whether SIGPIPE is ignored now. Where there is no `run`, nothing depends on that, and it returns `false`.
pub fn is_sigpipe_ignored() -> bool {
    #[cfg(has_run)]
    return run::is_ignored(libc::SIGPIPE);
    #[cfg(not(has_run))]
    false
}

#[cfg_attr(not(has_run), allow(unused_variables))]
fn run(command: Command, was_sigpipe_ignored: bool, out: &mut impl Write) -> Result<()> {
    match command {
        Command::Info { json: true } => print_json(&info::Report::gather(), out),
        Command::Info { json: false } => Ok(info::Report::gather().print(out)?),
        Command::Replay { device, log } => replay::run(&device.open()?, &log, out),
        #[cfg(has_run)]
        Command::Run { report, command } => run::run(&command, report, was_sigpipe_ignored),
        #[cfg(not(has_run))]
        Command::Run { .. } => anyhow::bail!(
            "`run` needs x86-64 Linux with glibc, and a build with the `cuda` feature"
        ),
        Command::Trace { file } => trace::run(&file, out),
        Command::Cache { clear } => show_cache(clear, out),
        Command::Check(device) => check::run(&device.open()?, out),
        Command::Compile(options) => compile::run(&options, out),
        Command::Bench { device, json, svg, max_size } => {
            let report = bench::Report::measure(&device.open()?, u64::from(max_size) << 20)?;
            if json {
                print_json(&report, out)?;
            } else {
                report.print(out)?;
            }
            let Some(path) = svg else { return Ok(()) };
            std::fs::write(&path, plot::draw(&report)?)
                .with_context(|| format!("cannot write {}", path.display()))
        }
    }
}

fn show_cache(clear: bool, out: &mut impl Write) -> Result<()> {
    let cache = KernelCache::default();
    let Some(folder) = cache.folder() else { return Ok(writeln!(out, "the kernel cache is off")?) };
    if clear {
        cache.clear()?;
    }
    Ok(writeln!(out, "{} in {}", HumanBytes(cache.size()?), folder.display())?)
}

fn print_json(report: &impl serde::Serialize, out: &mut impl Write) -> Result<()> {
    Ok(writeln!(out, "{}", serde_json::to_string_pretty(report)?)?)
}
