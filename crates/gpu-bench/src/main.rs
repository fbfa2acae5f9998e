//! gpu-runtime's ordinary calls beside its peers', on one GPU in one run. It prints Markdown tables.

mod allocation;
mod batches;
mod crowding;
mod host;
mod launches;
mod opencl;
mod overlap;
mod peers;
mod plot;
mod pools;
mod rows;
mod sampling;
mod scaling;
mod start;
mod transfer;
mod waiting;
mod weights;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, ValueEnum};

use crate::peers::Peers;

#[derive(Parser)]
#[command(about)]
struct Options {
    /// What to measure; everything by default
    suites: Vec<Suite>,
    /// Samples of each figure
    #[arg(long, default_value_t = 11, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Transfer sizes in bytes, in place of the usual ones
    #[arg(long, value_delimiter = ',')]
    sizes: Vec<std::num::NonZeroUsize>,
    /// Also plot the `transfer` suite
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    /// A library built from pools.cpp, for the `pools` suite
    #[arg(long, value_name = "FILE")]
    pool: Vec<PathBuf>,
    /// The device of the `overhead` and `scaling` suites
    #[arg(long, default_value = "cuda")]
    device: String,
    /// Be a new process of the `scaling` suite, for a workload's number and a size
    #[arg(long, hide = true, value_delimiter = ',')]
    scaling_sample: Vec<usize>,
    /// Be the new process of the `start` suite
    #[arg(long, hide = true)]
    start_as: Option<start::Starter>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Suite {
    /// Copies back to back
    Transfer,
    /// Single copies after a pause, which find the helper threads asleep
    ColdTransfer,
    /// Downloads that allocate their Vec
    NewVec,
    /// Copies with few CPUs, and from many threads
    Crowding,
    /// Copies on HIP and OpenCL, beside ours on CUDA
    Backends,
    /// Allocating and freeing
    Allocation,
    /// Other pools, and allocating from many threads
    Pools,
    /// The memory that the pool reserves, beside what is in use
    Overhead,
    /// 2D copies, beside the driver's own
    Rows,
    /// Many small uploads, and a mirror of many small vectors
    Batches,
    /// An upload, kernel and download loop on one stream and on three
    Overlap,
    /// Copies and allocations on OpenCL, beside opencl3
    Opencl,
    /// A model's weights, from a mapped file
    Weights,
    /// Launches and graphs
    Launches,
    /// A cached kernel in a new process
    Start,
    /// The CPU time of a wait
    Waiting,
    /// A kernel on the host backend, beside rayon
    Host,
    /// The cost of one operation among a hundred times as many; it fails if that or memory outgrows the work
    Scaling,
}

fn main() -> Result<()> {
    let options = Options::parse();
    if let Some(starter) = options.start_as {
        return start::time(starter);
    }
    if let [workload, size] = options.scaling_sample[..] {
        return scaling::sample(&options.device, workload, size);
    }
    let rounds = usize::from(options.rounds);
    let sizes: Vec<usize> = options.sizes.iter().map(|size| size.get()).collect();
    let few = if sizes.is_empty() { transfer::FEW_SIZES.to_vec() } else { sizes.clone() };
    let sizes = if sizes.is_empty() { transfer::usual_sizes() } else { sizes };
    let suites = if options.suites.is_empty() { Suite::value_variants() } else { &options.suites };
    let cpus = std::thread::available_parallelism()?;
    println!("{cpus} CPUs. Medians of {rounds} rounds, ± half the interquartile range.");
    let without_peers = |suite: &Suite| match suite {
        Suite::Overhead => pools::overhead(&options.device),
        Suite::Scaling => scaling::run(&options.device, rounds),
        _ => host::run(rounds),
    };
    if suites.iter().all(|it| matches!(it, Suite::Host | Suite::Overhead | Suite::Scaling)) {
        return suites.iter().try_for_each(without_peers);
    }

    let peers = Peers::open()?;
    let info = peers.ours.device().info();
    println!("{info}, {}.", info.driver_version());
    suites.iter().try_for_each(|suite| match suite {
        Suite::Transfer => {
            let rows = transfer::run(&peers, &sizes, rounds, transfer::Pace::BackToBack)?;
            options.svg.iter().try_for_each(|path| plot::draw(path, &sizes, &rows))
        }
        Suite::ColdTransfer => {
            transfer::run(&peers, &few, rounds, transfer::Pace::AfterPause).map(drop)
        }
        Suite::NewVec => transfer::into_new_vec(&peers, rounds),
        Suite::Crowding => crowding::run(&peers, rounds),
        Suite::Backends => transfer::across_backends(&peers, rounds),
        Suite::Pools => pools::run(&peers.ours, &options.pool, rounds),
        Suite::Allocation => allocation::run(&peers, rounds),
        Suite::Rows => rows::run(&peers, rounds),
        Suite::Batches => batches::run(&peers, rounds),
        Suite::Overlap => overlap::run(peers.ours.device(), rounds),
        Suite::Opencl => opencl::run(&few, rounds),
        Suite::Launches => launches::run(&peers, rounds),
        Suite::Weights => weights::run(&peers, rounds),
        Suite::Start => start::run(rounds),
        Suite::Waiting => waiting::run(&peers.ours),
        Suite::Host | Suite::Overhead | Suite::Scaling => without_peers(suite),
    })
}

fn give_up(error: anyhow::Error) {
    eprintln!("gpu-bench: {error:#}");
    std::process::exit(1);
}
