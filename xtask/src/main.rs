//! The project's automation.

mod api;
mod artifacts;
mod bundle;
mod c_library;
mod ci;
mod compat;
mod consumer;
mod dist;
mod examples;
mod gpt2;
mod install;
mod judges;
mod layers;
mod outside;
mod python;
mod vendors;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Parser;
use xshell::Shell;

/// Cargo's flags for the benchmarks' workspace. It builds into the main `target` folder, to share dependencies.
const BENCH: [&str; 4] =
    ["--manifest-path", "crates/gpu-bench/Cargo.toml", "--target-dir", "target"];

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about)]
enum Task {
    /// Runs what CI runs: formatting, lints, each set of backends, docs and tests
    Ci {
        /// Only these steps
        steps: Vec<ci::Step>,
    },
    /// Gathers the tests, examples and benchmarks into target/bundle, for a GPU host with no Rust
    Bundle,
    /// Measures this machine's NVIDIA GPU, into target/bench/results.md and bandwidth.svg
    Bench {
        /// Only these suites of gpu-bench
        suites: Vec<String>,
    },
    /// Runs the checks that take too long for CI
    Judge {
        /// Only these judges
        judges: Vec<judges::Judge>,
    },
    /// Builds and installs the C library
    Install(install::Options),
    /// Packs the C library and the command into an archive in target/dist, for use with no Rust
    Dist,
}

fn main() -> Result<()> {
    let sh = Shell::new()?;
    sh.change_dir(
        Path::new(env!("CARGO_MANIFEST_DIR")).parent().context("the xtask folder has no parent")?,
    );
    match Task::parse() {
        Task::Ci { steps } => ci::run(&sh, &steps),
        Task::Judge { judges } => judges::run(&sh, &judges),
        Task::Bench { suites } => {
            bundle::run(&sh)?;
            let bench = sh.cmd("target/bundle/run.sh").arg("bench");
            Ok(bench.env("RESULTS", "target/bench").env("BENCH_ARGS", suites.join(" ")).run()?)
        }
        Task::Bundle => bundle::run(&sh),
        Task::Install(options) => install::run(&sh, &options),
        Task::Dist => dist::run(&sh),
    }
}

fn target_folder(sh: &Shell) -> PathBuf {
    sh.current_dir().join(sh.var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}
