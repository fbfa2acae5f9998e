//! The checks that every change must pass. None needs a GPU or an SDK.

use anyhow::{Result, ensure};
use clap::ValueEnum;
use xshell::{Shell, cmd};

use crate::{BENCH, vendors};

const BACKENDS: [&str; 4] = ["host", "cuda", "hip", "opencl"];

#[derive(Clone, Copy, ValueEnum)]
pub enum Step {
    /// rustfmt, on both workspaces
    Fmt,
    /// clippy, on all code
    Clippy,
    /// Each backend alone, all together, and none, which must not compile
    Matrix,
    /// rustdoc, with warnings as errors
    Docs,
    /// The README's test command, which must find the host and PoCL
    Test,
    /// The suite on Oclgrind, and AMD's real libraries
    Vendors,
    /// The command with every backend, which must link no driver and run with none
    Binary,
}

pub fn run(sh: &Shell, steps: &[Step]) -> Result<()> {
    for step in if steps.is_empty() { Step::value_variants() } else { steps } {
        match step {
            Step::Fmt => fmt(sh),
            Step::Clippy => clippy(sh),
            Step::Matrix => matrix(sh),
            Step::Docs => docs(sh),
            Step::Test => test(sh),
            Step::Vendors => vendors::run(sh),
            Step::Binary => binary(sh),
        }?;
    }
    Ok(())
}

fn fmt(sh: &Shell) -> Result<()> {
    let manifest = &BENCH[..2];
    cmd!(sh, "cargo fmt --all --check").run()?;
    Ok(cmd!(sh, "cargo fmt {manifest...} --check").run()?)
}

fn clippy(sh: &Shell) -> Result<()> {
    cmd!(sh, "cargo clippy --locked --workspace --all-targets --all-features -- -D warnings")
        .run()?;
    Ok(cmd!(sh, "cargo clippy --locked {BENCH...} --all-targets -- -D warnings").run()?)
}

fn matrix(sh: &Shell) -> Result<()> {
    let check = || cmd!(sh, "cargo check --locked -p gpu-runtime --no-default-features");
    for features in BACKENDS.into_iter().chain([BACKENDS.join(",").as_str()]) {
        check().args(["--features", features]).run()?;
    }
    let none = check().ignore_status().output()?;
    let log = String::from_utf8_lossy(&none.stderr);
    ensure!(
        !none.status.success() && log.contains("needs a backend"),
        "with no backend, expected a refusal:\n{log}"
    );
    Ok(())
}

fn docs(sh: &Shell) -> Result<()> {
    let doc = cmd!(sh, "cargo doc --locked --workspace --lib --no-deps --all-features");
    Ok(doc.env("RUSTDOCFLAGS", "-D warnings").run()?)
}

fn test(sh: &Shell) -> Result<()> {
    Ok(cmd!(sh, "cargo test").env("GPU_RUNTIME_TEST_REQUIRE", "host,staged,opencl,nosvm").run()?)
}

fn binary(sh: &Shell) -> Result<()> {
    cmd!(sh, "cargo build --locked --release -p gpu-cli --features hip,cuda,opencl").run()?;
    let needed = cmd!(sh, "readelf --dynamic target/release/gpu-runtime").read()?;
    for driver in ["libcuda", "libnvrtc", "libamdhip64", "libhiprtc", "libOpenCL"] {
        ensure!(!needed.contains(driver), "the command links {driver}:\n{needed}");
    }
    let no_platforms = sh.create_temp_dir()?;
    for command in ["info", "check"] {
        cmd!(sh, "target/release/gpu-runtime {command}")
            .env("OCL_ICD_VENDORS", no_platforms.path())
            .run()?;
    }
    Ok(())
}
