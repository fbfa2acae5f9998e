//! Benchmarks gpu-runtime against other libraries, on the same GPU in the same run, and prints a Markdown report.

mod algorithms;
mod allocation;
mod batches;
mod child;
mod crowding;
mod debugging;
mod files;
mod graphs;
mod growth;
mod host;
mod launches;
mod opencl;
mod overlap;
mod peers;
mod plot;
mod pools;
mod report;
mod rows;
mod sampling;
mod scaling;
mod scans;
mod start;
mod traces;
mod transfer;
mod waiting;

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};

use crate::peers::Peers;
use crate::transfer::Pace;

#[derive(Parser)]
#[command(about)]
struct Options {
    /// The suites to run; all of them by default
    suites: Vec<Suite>,
    /// The number of samples for each figure
    #[arg(long, default_value_t = 11, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Transfer sizes in bytes, instead of the default sizes
    #[arg(long, value_delimiter = ',')]
    sizes: Vec<std::num::NonZeroUsize>,
    /// Also plot the results of the `transfer` suite to this file
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    /// A library built from pools.cpp, for the `pools` and `traces` suites to compare with
    #[arg(long, value_name = "FILE")]
    pool: Vec<PathBuf>,
    /// An allocation log from traces.py, for the `traces` suite to replay
    #[arg(long, value_name = "FILE")]
    trace: Vec<PathBuf>,
    /// The library built from cub.cu, for the `algorithms` suite to compare with
    #[arg(long, value_name = "FILE")]
    cub: Option<PathBuf>,
    #[command(flatten)]
    files: files::Options,
    /// The device that the `overhead`, `traces`, `growth` and `scaling` suites use
    #[arg(long, default_value = "cuda")]
    device: String,
    /// Run as a child process of the `scaling` suite, given a workload's index and a size
    #[arg(long, hide = true, value_delimiter = ',')]
    scaling_sample: Vec<usize>,
    /// Run as a child process of the `start` suite
    #[arg(long, hide = true)]
    start_as: Option<start::Library>,
    /// Run as a child process of the `tracing` suite, given a device
    #[arg(long, hide = true)]
    launch_sample: Option<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Suite {
    /// Uploads and downloads, back to back
    Transfer,
    /// Single copies after 2 ms of idle time, when the copy workers are asleep
    ColdTransfer,
    /// Downloads that allocate a new Vec
    NewVec,
    /// Copies with only one or two CPUs, and from many threads at once
    Crowding,
    /// Copies on the HIP and OpenCL backends, compared with the CUDA backend
    Backends,
    /// Allocating and freeing
    Allocation,
    /// The pool compared with other pools, and allocating from many threads
    Pools,
    /// The memory that the pool reserves, compared with the memory in use
    Overhead,
    /// Whole traces of allocations, compared with PyTorch's allocator
    Traces,
    /// A buffer that grows from 1 MiB to 8 GiB
    Growth,
    /// 2D copies, compared with the driver's
    Rows,
    /// Many small uploads, and a mirror of many small vectors
    Batches,
    /// A loop of upload, kernel and download, on one stream and on three
    Overlap,
    /// Copies and allocations on OpenCL, compared with opencl3
    Opencl,
    /// Loading and saving a model, and writing a file
    Files,
    /// Launches and graphs
    Launches,
    /// A graph with a cuBLAS call, which is updated before each replay
    Graphs,
    /// Loading a cached kernel in a new process
    Start,
    /// The CPU time that waiting for the GPU uses
    Waiting,
    /// Kernels on the host backend, compared with rayon and PoCL
    Host,
    /// Sums, scans, selections and sorts, compared with CUB, and on OpenCL and HIP
    Algorithms,
    /// Matrix products, compared with calling cuBLAS
    Gemm,
    /// Sums, scans and sorts on the host backend, compared with rayon
    HostAlgorithms,
    /// Kernels on the host backend in checked mode, compared with the same kernels unchecked
    Checked,
    /// Launches with a trace, compared with launches without one
    Tracing,
    /// The cost per operation at 100 times the count; fails if time or memory grows faster than the count
    Scaling,
}

fn main() -> Result<()> {
    child::save_environment();
    let options = Options::parse();
    if let Some(library) = options.start_as {
        return start::run_child(library);
    }
    if let Some(selector) = &options.launch_sample {
        return debugging::run_child(selector);
    }
    if let [workload, size] = options.scaling_sample[..] {
        return scaling::run_child(&options.device, workload, size);
    }
    let suites = if options.suites.is_empty() { Suite::value_variants() } else { &options.suites };
    report::print_preamble(&command_line(), options.rounds.into())?;

    let mut peers = None;
    if suites.iter().any(|suite| suite.needs_peers()) {
        let opened = peers.insert(Peers::open()?);
        println!("\n{}", report::describe_device(opened.ours.device()));
    }
    let mut section = "";
    for suite in suites {
        if suite.section() != section {
            section = suite.section();
            report::print_section(section);
        }
        suite.run(&options, peers.as_ref())?;
    }
    Ok(())
}

impl Options {
    /// Returns the transfer sizes that the user chose, or else `default`.
    fn sizes_or(&self, default: &[usize]) -> Vec<usize> {
        if self.sizes.is_empty() {
            return default.to_vec();
        }
        self.sizes.iter().map(|size| size.get()).collect()
    }
}

impl Suite {
    /// Whether the suite needs [`Peers`], and therefore an NVIDIA GPU.
    fn needs_peers(self) -> bool {
        !matches!(
            self,
            Self::Host
                | Self::HostAlgorithms
                | Self::Checked
                | Self::Overhead
                | Self::Traces
                | Self::Growth
                | Self::Scaling
        )
    }

    /// Returns the title of the report's section that holds the suite's tables. docs/performance.md links to these.
    fn section(self) -> &'static str {
        match self {
            Self::Transfer
            | Self::ColdTransfer
            | Self::NewVec
            | Self::Crowding
            | Self::Backends => "Copies",
            Self::Allocation | Self::Pools | Self::Overhead | Self::Traces | Self::Growth => {
                "Allocation"
            }
            Self::Rows | Self::Batches | Self::Overlap => "2D copies, batches and overlap",
            Self::Opencl => "OpenCL",
            Self::Files => "Files",
            Self::Launches | Self::Graphs | Self::Start | Self::Waiting | Self::Host => "Kernels",
            Self::Algorithms | Self::Gemm | Self::HostAlgorithms => "Algorithms",
            Self::Checked | Self::Tracing => "Debugging",
            Self::Scaling => "Scaling",
        }
    }

    fn run(self, options: &Options, peers: Option<&Peers>) -> Result<()> {
        let rounds = usize::from(options.rounds);
        let peers = || peers.context("this suite needs an NVIDIA GPU");
        let few_sizes = options.sizes_or(&transfer::FEW_SIZES);
        match self {
            Self::Transfer => {
                let sizes = options.sizes_or(&transfer::default_sizes());
                let rows = transfer::run(peers()?, &sizes, rounds, Pace::BackToBack)?;
                match &options.svg {
                    Some(path) => plot::draw(path, &sizes, &rows),
                    None => Ok(()),
                }
            }
            Self::ColdTransfer => {
                transfer::run(peers()?, &few_sizes, rounds, Pace::AfterIdle).map(drop)
            }
            Self::NewVec => transfer::into_new_vec(peers()?, rounds),
            Self::Crowding => crowding::run(peers()?, rounds),
            Self::Backends => transfer::across_backends(peers()?, rounds),
            Self::Allocation => allocation::run(peers()?, rounds),
            Self::Pools => pools::run(&peers()?.ours, &options.pool, rounds),
            Self::Overhead => pools::overhead(&options.device),
            Self::Traces => traces::run(&options.device, &options.trace, &options.pool, rounds),
            Self::Growth => growth::run(&options.device, rounds),
            Self::Graphs => graphs::run(&peers()?.ours, rounds),
            Self::Rows => rows::run(peers()?, rounds),
            Self::Batches => batches::run(peers()?, rounds),
            Self::Overlap => overlap::run(peers()?.ours.device(), rounds),
            Self::Opencl => opencl::run(&few_sizes, rounds),
            Self::Files => files::run(peers()?, &options.files, rounds),
            Self::Launches => launches::run(peers()?, rounds),
            Self::Start => start::run(rounds),
            Self::Waiting => waiting::run(&peers()?.ours),
            Self::Host => host::run(rounds).and_then(|()| scans::run(rounds)),
            Self::Algorithms => algorithms::on_gpu(&peers()?.ours, options.cub.as_deref(), rounds),
            Self::Gemm => algorithms::gemm(&peers()?.ours, rounds),
            Self::HostAlgorithms => algorithms::on_host(rounds),
            Self::Checked => debugging::checked_mode(rounds),
            Self::Tracing => debugging::trace(&["cuda", "opencl:gpu", "host"], rounds),
            Self::Scaling => scaling::run(&options.device, rounds),
        }
    }
}

/// Returns this process's command line, for the report's header. Paths are cut to their file names, because the folders
/// mean nothing on another machine.
fn command_line() -> String {
    let shorten = |word: OsString| {
        let word = word.to_string_lossy();
        let (option, value) = word.split_at(word.find('=').map_or(0, |equals| equals + 1));
        format!("{option}{}", value.rsplit('/').next().unwrap_or(value))
    };
    std::env::args_os().map(shorten).collect::<Vec<_>>().join(" ")
}

/// Ends the process from a benchmark's thread. Returning the error would leave the other threads stuck at a barrier.
fn exit_with_error(error: anyhow::Error) {
    eprintln!("gpu-bench: {error:#}");
    std::process::exit(1);
}
