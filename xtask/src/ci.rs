//! The checks that every change must pass. None needs a GPU or an SDK.

use anyhow::{Result, ensure};
use clap::ValueEnum;
use xshell::{Cmd, Shell, cmd};

use crate::{BENCH, api, compat, examples, install, layers, vendors};

const BACKENDS: [&str; 4] = ["host", "cuda", "hip", "opencl"];

#[derive(Clone, Copy, ValueEnum)]
pub enum Step {
    /// rustfmt, on every workspace, and ruff and mypy
    Fmt,
    /// The imports between modules, which must point to lower layers
    Layers,
    /// clippy, on all code
    Clippy,
    /// Each backend alone, all together, and none, which must not compile
    Matrix,
    /// rustdoc, with warnings as errors
    Docs,
    /// The public Rust and C interfaces, against their snapshots
    Api,
    /// The README's test command, which must find the host and PoCL
    Test,
    /// The suite on Oclgrind, and AMD's real libraries
    Vendors,
    /// The command with every backend, which must link no driver and run with none
    Binary,
    /// The installed C library, from C and C++
    C,
    /// The examples beside MPI and cust
    Examples,
    /// The programs and stored files of the last release, against today's code
    Compat,
}

pub fn run(sh: &Shell, steps: &[Step]) -> Result<()> {
    for step in if steps.is_empty() { Step::value_variants() } else { steps } {
        match step {
            Step::Fmt => fmt(sh),
            Step::Layers => layers::run(sh),
            Step::Clippy => clippy(sh),
            Step::Matrix => matrix(sh),
            Step::Docs => docs(sh),
            Step::Api => api::run(sh),
            Step::Test => test(sh),
            Step::Vendors => vendors::run(sh),
            Step::Binary => binary(sh),
            Step::C => c_library(sh),
            Step::Examples => examples::run(sh),
            Step::Compat => compat::run(sh),
        }?;
    }
    Ok(())
}

fn fmt(sh: &Shell) -> Result<()> {
    cmd!(sh, "cargo fmt --all --check").run()?;
    for manifest in [&BENCH[..2], &examples::MANIFEST, &["--manifest-path", "fuzz/Cargo.toml"]] {
        cmd!(sh, "cargo fmt {manifest...} --check").run()?;
    }
    let tools = vendors::install(sh, "python-tools", &["ruff=0.16.9", "mypy=2.3.0"])?;
    let scripts = "crates/gpu-runtime/examples";
    cmd!(sh, "{tools}/bin/ruff check --no-cache .").run()?;
    Ok(cmd!(
        sh,
        "{tools}/bin/mypy --strict --ignore-missing-imports --cache-dir {tools}/cache {scripts}"
    )
    .run()?)
}

fn clippy(sh: &Shell) -> Result<()> {
    cmd!(sh, "cargo clippy --locked --workspace --all-targets --all-features -- -D warnings")
        .run()?;
    examples::cargo(sh, "clippy")?.args(["--", "-D", "warnings"]).run()?;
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

fn c_library(sh: &Shell) -> Result<()> {
    build(sh)?;
    let folder = sh.create_temp_dir()?;
    let prefix = folder.path();
    install::lay_out(sh, &crate::target_folder(sh).join("debug"), prefix)?;
    let page = sh.read_file("docs/c-api.md")?;
    sh.write_file(
        prefix.join("manual.c"),
        page.split("```").find_map(|it| it.strip_prefix("c\n")).unwrap_or_default(),
    )?;
    cmd!(sh, "cc -Wall -Werror {prefix}/manual.c -I{prefix}/include/gpu-runtime {prefix}/lib/libgpu_runtime.a -lm -o {prefix}/manual").run()?;
    sh.cmd(prefix.join("manual")).run()?;
    Ok(cmd!(sh, "crates/gpu-capi/tests/programs/check.sh {prefix} host opencl").run()?)
}

fn binary(sh: &Shell) -> Result<()> {
    build(sh)?;
    let needed = cmd!(sh, "readelf --dynamic target/debug/gpu-runtime target/debug/libgpu_capi.so")
        .read()?;
    for driver in ["libcuda", "libnvrtc", "libamdhip64", "libhiprtc", "libOpenCL"] {
        ensure!(!needed.contains(driver), "{driver} is linked:\n{needed}");
    }
    let no_platforms = sh.create_temp_dir()?;
    for command in ["info", "check"] {
        cmd!(sh, "target/debug/gpu-runtime {command}")
            .env("OCL_ICD_VENDORS", no_platforms.path())
            .run()?;
    }
    Ok(())
}

fn build(sh: &Shell) -> Result<()> {
    Ok(build_command(sh).run()?)
}

/// Naming a test gives each crate the features that `cargo test` does, which has built them, and so every backend.
pub fn build_command(sh: &Shell) -> Cmd<'_> {
    cmd!(sh, "cargo build --locked --workspace --lib --bin gpu-runtime --test header")
}
