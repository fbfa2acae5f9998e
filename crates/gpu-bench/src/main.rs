//! gpu-runtime's ordinary calls beside its peers', on one GPU in one run. It prints Markdown tables.

mod allocation;
mod batches;
mod opencl;
mod overlap;
mod peers;
mod rows;
mod sampling;
mod transfer;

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
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Suite {
    /// Copies back to back
    Transfer,
    /// Single copies after a pause, which find the helper threads asleep
    ColdTransfer,
    /// Allocating and freeing
    Allocation,
    /// 2D copies, beside the driver's own
    Rows,
    /// Many small uploads, and a mirror of many small vectors
    Batches,
    /// An upload, kernel and download loop on one stream and on three
    Overlap,
    /// Copies and allocations on OpenCL, beside opencl3
    Opencl,
}

fn main() -> Result<()> {
    let options = Options::parse();
    let wanted = |suite: Suite| options.suites.is_empty() || options.suites.contains(&suite);
    let rounds = usize::from(options.rounds);
    let sizes: Vec<usize> = options.sizes.iter().map(|size| size.get()).collect();
    let sizes = if sizes.is_empty() { transfer::usual_sizes() } else { sizes };

    let peers = Peers::open()?;
    let info = peers.ours.device().info();
    let cpus = std::thread::available_parallelism()?;
    println!(
        "{info}, {}, {cpus} CPUs. Medians of {rounds} rounds, ± half the interquartile range.",
        info.driver_version()
    );
    if wanted(Suite::Transfer) {
        transfer::run(&peers, &sizes, rounds, transfer::Pace::BackToBack)?;
    }
    if wanted(Suite::ColdTransfer) {
        transfer::run(&peers, &sizes, rounds, transfer::Pace::AfterPause)?;
    }
    if wanted(Suite::Allocation) {
        allocation::run(&peers, rounds)?;
    }
    if wanted(Suite::Rows) {
        rows::run(&peers, rounds)?;
    }
    if wanted(Suite::Batches) {
        batches::run(&peers, rounds)?;
    }
    if wanted(Suite::Overlap) {
        overlap::run(peers.ours.device(), rounds)?;
    }
    if wanted(Suite::Opencl) {
        opencl::run(&sizes, rounds)?;
    }
    Ok(())
}
