//! The checks that every change must pass. None needs a GPU or an SDK.

use std::thread;

use anyhow::{Result, anyhow, ensure};
use clap::ValueEnum;
use xshell::{Cmd, Shell, cmd};

use crate::gpt2::GPT2;
use crate::{BENCH, api, c_library, compat, examples, gpt2, layers, python, vendors};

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
    /// actionlint, on the GitHub workflows
    Workflows,
    /// The README's test command with its slow cases, on the host and PoCL, and the compile-fail tests
    Test,
    /// The suite's correct kernels, the examples and the algorithms in checked mode, which must report nothing
    Checked,
    /// The suite on Oclgrind, and AMD's real libraries
    Vendors,
    /// The command with every backend, which must link no driver and run with none
    Binary,
    /// The installed C library, from C and C++
    C,
    /// The examples beside MPI and cust
    Examples,
    /// The GPT-2 example, on distilgpt2
    Gpt2,
    /// The programs and stored files of each release, against today's code
    Compat,
    /// The ways in which a project outside this repository gets the C library
    Cmake,
    /// The Python package, built from a git URL and tested on the host and PoCL
    Python,
    /// The public Rust, C and Python interfaces, against their snapshots
    Api,
}

pub fn run(sh: &Shell, steps: &[Step]) -> Result<()> {
    use Step::*;
    if !steps.is_empty() {
        return steps.iter().try_for_each(|&step| run_step(sh, step));
    }
    run(sh, &[Fmt, Layers, Clippy, Matrix, Docs, Workflows])?;
    test(sh, &[Python])?;
    run(sh, &[Checked, Vendors, Binary])?;
    // These steps seldom use more than one CPU.
    side_by_side(sh, |sh| run(sh, &[C, Examples, Compat]), |sh| run(sh, &[Cmake, Gpt2]))?;
    // This step comes last because it sets `RUSTC_BOOTSTRAP`. That reruns the build script of `proc-macro2`, so the
    // next step would rebuild every procedural macro, and every crate that uses one.
    run(sh, &[Api])
}

fn run_step(sh: &Shell, step: Step) -> Result<()> {
    match step {
        Step::Fmt => fmt(sh),
        Step::Layers => layers::run(sh),
        Step::Clippy => clippy(sh),
        Step::Matrix => matrix(sh),
        Step::Docs => docs(sh),
        Step::Workflows => workflows(sh),
        Step::Test => test(sh, &[]),
        Step::Checked => checked(sh),
        Step::Vendors => vendors::run(sh),
        Step::Binary => binary(sh),
        Step::C => c_library::run(sh),
        Step::Examples => examples::run(sh),
        Step::Gpt2 => gpt2::run(sh),
        Step::Compat => compat::run(sh),
        Step::Cmake => crate::consumer::run(sh),
        Step::Python => python::run(sh),
        Step::Api => api::run(sh),
    }
}

/// Runs both to their end, each on a thread of its own.
fn side_by_side(
    sh: &Shell,
    first: impl FnOnce(&Shell) -> Result<()>,
    second: impl FnOnce(&Shell) -> Result<()> + Send + 'static,
) -> Result<()> {
    let beside = sh.clone();
    let other = thread::spawn(move || second(&beside));
    let outcome = first(sh);
    other.join().map_err(|_| anyhow!("a step's thread panicked"))?.and(outcome)
}

fn fmt(sh: &Shell) -> Result<()> {
    cmd!(sh, "cargo fmt --all --check").run()?;
    for manifest in
        [&BENCH[..2], &GPT2[..2], &examples::MANIFEST, &["--manifest-path", "fuzz/Cargo.toml"]]
    {
        cmd!(sh, "cargo fmt {manifest...} --check").run()?;
    }
    let tools = vendors::install(sh, "python-tools", &["ruff=0.16.9", "mypy=2.3.0"])?;
    let scripts = [
        "crates/gpu-runtime/examples",
        "crates/gpu-bench/loaders.py",
        "crates/gpu-bench/python_package.py",
        "crates/gpu-bench/traces.py",
        "crates/gpu-bench/unmodified",
        "crates/gpu-python/python/gpu_runtime",
        "examples/gpt2/compare_with_nsight.py",
        "examples/gpt2/compare_with_transformers.py",
        "xtask/python_api.py",
    ];
    cmd!(sh, "{tools}/bin/ruff check --no-cache .").run()?;
    Ok(cmd!(
        sh,
        "{tools}/bin/mypy --strict --ignore-missing-imports --cache-dir {tools}/cache {scripts...}"
    )
    .run()?)
}

fn clippy(sh: &Shell) -> Result<()> {
    // `--all-targets` leaves out a test that a plain `cargo test` does not run.
    for targets in ["--all-targets", "--test=compile_fail"] {
        cmd!(sh, "cargo clippy --locked --workspace {targets} --all-features -- -D warnings")
            .run()?;
    }
    examples::cargo(sh, "clippy")?.args(["--", "-D", "warnings"]).run()?;
    cmd!(sh, "cargo clippy --locked {GPT2...} -- -D warnings").run()?;
    Ok(cmd!(sh, "cargo clippy --locked {BENCH...} --all-targets -- -D warnings").run()?)
}

fn matrix(sh: &Shell) -> Result<()> {
    let check = || cmd!(sh, "cargo check --locked -p gpu-runtime --no-default-features");
    for features in BACKENDS.into_iter().chain([BACKENDS.join(",").as_str()]) {
        check().args(["--features", features]).run()?;
    }
    cmd!(
        sh,
        "cargo check --locked -p gpu-algorithms --no-default-features --features=gpu-runtime/opencl"
    )
    .run()?;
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

fn workflows(sh: &Shell) -> Result<()> {
    let tools = vendors::install(sh, "actionlint", &["actionlint=1.7.12"])?;
    let files = sh.read_dir(".github/workflows")?;
    Ok(cmd!(sh, "{tools}/bin/actionlint {files...}").run()?)
}

/// Runs the tests. Requiring a target also runs the cases that a plain `cargo test` skips on it as too slow.
///
/// The steps `meanwhile` use the CPU that is free once the shorter half of the tests has ended.
fn test(sh: &Shell, meanwhile: &'static [Step]) -> Result<()> {
    conformance_modules(sh)?;
    cmd!(sh, "cargo test --locked --no-run").run()?;
    // The suite runs one case at a time, which leaves a CPU for the rest.
    let readme_command = |sh: &Shell| {
        Ok(cmd!(sh, "cargo test").env("GPU_RUNTIME_TEST_REQUIRE", "host,opencl").run()?)
    };
    side_by_side(sh, readme_command, move |sh| {
        other_tests(sh)?;
        meanwhile.iter().try_for_each(|&step| run_step(sh, step))
    })
}

/// Runs what a plain `cargo test` leaves out: the suite's variant targets, and the compile-fail tests.
fn other_tests(sh: &Shell) -> Result<()> {
    for variant in ["staged", "nosvm"] {
        cmd!(sh, "cargo test --locked --test conformance -- --format=terse {variant}::")
            .env("GPU_RUNTIME_TEST_REQUIRE", variant)
            .run()?;
    }
    Ok(cmd!(sh, "cargo test --locked --test compile_fail").run()?)
}

/// Runs the modules that are about kernels. The others expect a pool, which checked mode turns off.
fn checked(sh: &Shell) -> Result<()> {
    let others = &[
        "kernels",
        "prelude",
        "c99",
        "headers",
        "arguments",
        "shapes",
        "mirrors",
        "graphs",
        "examples",
        "histogram",
    ];
    side_by_side(sh, |sh| run_checked(sh, others), |sh| run_checked(sh, &["algorithms"]))
}

fn run_checked(sh: &Shell, modules: &[&str]) -> Result<()> {
    // The first takes minutes, and the others have a bug on purpose.
    let skipped =
        &["more_than_2_to_the_32", "a_stray_barrier", "no_division_and", "a_failed_assertion"]
            .map(|it| format!("--skip={it}"));
    for module in modules {
        cmd!(sh, "cargo test --quiet --locked --test conformance -- --format=terse host::{module}:: {skipped...}")
            .env("GPU_RUNTIME_CHECK", "1")
            .run()?;
    }
    Ok(())
}

/// Fails if a file of the conformance suite has no `mod` line, since the compiler would never see its cases.
fn conformance_modules(sh: &Shell) -> Result<()> {
    let main = sh.read_file("tests/conformance/main.rs")?;
    for file in sh.read_dir("tests/conformance")? {
        let name = file.file_stem().unwrap_or_default().to_string_lossy();
        let is_module = file.extension() == Some("rs".as_ref()) && name != "main";
        let declaration = format!("mod {name};");
        ensure!(
            !is_module || main.lines().any(|line| line == declaration),
            "tests/conformance/main.rs lacks `{declaration}`, so that file's cases never run"
        );
    }
    Ok(())
}

fn binary(sh: &Shell) -> Result<()> {
    build_command(sh).run()?;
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

/// Naming a test gives each crate the features that `cargo test` does, which has built them, and so every backend.
pub fn build_command(sh: &Shell) -> Cmd<'_> {
    // The first two run only in the build. Selecting them would add debug info to them, and so rebuild their users.
    let excluded = ["--exclude=gpu-derive", "--exclude=find_cuda_helper", "--exclude=gpu-python"];
    cmd!(sh, "cargo build --locked --workspace {excluded...} --lib --bin gpu-runtime --test header")
}
