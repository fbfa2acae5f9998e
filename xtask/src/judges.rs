//! Checks by independent tools, and long runs. They take too long for CI.

use anyhow::Result;
use clap::ValueEnum;
use xshell::{Cmd, Shell, cmd};

use crate::{outside, vendors};

/// With an explicit target, Cargo does not apply `RUSTFLAGS` to build scripts and procedural macros.
const TARGET: &str = "--target=x86_64-unknown-linux-gnu";

/// The cases to skip under a sanitizer. Kernels and child processes are not instrumented, and a sanitizer multiplies
/// the memory and the address space in use.
const SANITIZER_SKIPS: [&str; 8] = [
    "--skip=opencl::",
    "--skip=nosvm::",
    "--skip=processes::",
    "--skip=histogram::",
    "--skip=examples::",
    "--skip=4_gib",
    "--skip=small_address_space",
    "--skip=a_queued_fill_is_small",
];

#[derive(Clone, Copy, ValueEnum)]
pub enum Judge {
    /// Ten million random operations from eight threads, two million with an expandable pool, and half a million on the strict host
    Soak,
    /// Thousands of schedules of the hand-offs between threads
    Shuttle,
    /// The host's suite under AddressSanitizer
    Address,
    /// The host's suite under ThreadSanitizer
    Thread,
    /// Three minutes of libFuzzer on the parsers
    Fuzz,
    /// `cargo check` for Windows, macOS and aarch64 Linux
    Platforms,
    /// The last commit as a new user meets it: installed, by git URL, and packaged
    Outside,
}

pub fn run(sh: &Shell, judges: &[Judge]) -> Result<()> {
    for judge in if judges.is_empty() { Judge::value_variants() } else { judges } {
        match judge {
            Judge::Soak => soak(sh),
            Judge::Shuttle => Ok(cargo(sh, "shuttle", "--cfg shuttle")
                .args(["test", "-p", "gpu-runtime", "--test", "interleavings"])
                .run()?),
            Judge::Address => address(sh),
            Judge::Thread => thread(sh),
            Judge::Fuzz => fuzz(sh),
            Judge::Platforms => platforms(sh),
            Judge::Outside => outside::run(sh),
        }?;
    }
    Ok(())
}

/// Returns a Cargo command that builds into its own folder under `target`, with `flags` for rustc.
///
/// A judge runs for much longer than it builds, so it optimises. ThreadSanitizer's suppressions name functions that
/// are inlined into dependencies, so those need line tables too.
fn cargo<'a>(sh: &'a Shell, folder: &str, flags: &str) -> Cmd<'a> {
    let target = crate::target_folder(sh).join(folder);
    cmd!(sh, "cargo")
        .args(["--config", "profile.dev.opt-level=1"])
        .args(["--config", "profile.dev.package.'*'.debug='line-tables-only'"])
        .env("CARGO_TARGET_DIR", target)
        .env("RUSTFLAGS", flags)
        .env("RUSTC_BOOTSTRAP", "1")
}

fn suite(cargo: Cmd<'_>) -> Cmd<'_> {
    let only_the_host = ["-p", "gpu-tests", "--no-default-features", "--features", "host"];
    cargo
        .args(["test", TARGET, "--test", "conformance"])
        .args(only_the_host)
        .args(["--", "--format=terse"])
        .args(SANITIZER_SKIPS)
        .env("GPU_RUNTIME_TEST_REQUIRE", "host,staged")
}

fn soak(sh: &Shell) -> Result<()> {
    let soak = || cmd!(sh, "cargo run --release --bin soak -- --device host");
    soak().args(["--operations", "10000000"]).run()?;
    soak().args(["--operations", "2000000", "--expandable"]).run()?;
    Ok(soak().args(["--operations", "500000", "--strict"]).run()?)
}

fn address(sh: &Shell) -> Result<()> {
    // The portable fibers are abandoned, not unwound, which leaves their redzones poisoned on stacks that are reused.
    let suite = suite(cargo(sh, "address", "-Zsanitizer=address"))
        .arg("--skip=the_other_ways_to_run_a_group");
    // The suite leaks on purpose, where it forgets a guard or loses a device.
    Ok(suite.env("ASAN_OPTIONS", "detect_leaks=0").run()?)
}

/// Makes `cargo` build the standard library from source.
fn with_own_std<'a>(sh: &Shell, cargo: Cmd<'a>) -> Result<Cmd<'a>> {
    let package = concat!("rust-src=", env!("CARGO_PKG_RUST_VERSION"));
    let source = vendors::install(sh, "rust-src", &["--no-deps", package])?;
    let library = source.join("lib/rustlib/src/rust/library");
    Ok(cargo.arg("-Zbuild-std").env("__CARGO_TESTS_ONLY_SRC_ROOT", library))
}

/// Runs ThreadSanitizer, which needs an instrumented standard library.
fn thread(sh: &Shell) -> Result<()> {
    let suppressions = sh.current_dir().join("tests/fixtures/thread_sanitizer.txt");
    let cargo = with_own_std(sh, cargo(sh, "thread", "-Zsanitizer=thread"))?
        .env("TSAN_OPTIONS", format!("suppressions={}", suppressions.display()));
    // ThreadSanitizer does not follow fiber switches, so its shadow stack overflows after many thousands of groups.
    Ok(suite(cargo).arg("--skip=prelude::").run()?)
}

fn fuzz(sh: &Shell) -> Result<()> {
    let corpus = sh.create_dir(crate::target_folder(sh).join("fuzz/corpus"))?;
    let texts = [
        "opencl:0:1",
        "GPU-abababab-abab-abab-abab-abababababab",
        "0000:3b:00.0",
        "alloc 1 1 device 9\nfree 1",
        "#include <a.h>",
        ".version 7.0\n.visible .entry k(.param .u64 a) {}",
        "_Z1kPKf16gpu_shared_arrayIfE",
        "_Z13gpu_signatureILi0E8gpu_listIJ9gpu_paramIPfLi4EEEEEvv",
        "__CLANG_OFFLOAD_BUNDLE__\x01\0\0\0\0\0\0\0",
        "CCOB\x01\0\x01\0\x04\0\0\0\0\0\0\0\0\0\0\0",
    ];
    for (number, text) in texts.iter().enumerate() {
        sh.write_file(corpus.join(format!("seed-{number}")), text)?;
    }
    cmd!(sh, "cc -c -DKERNEL_OBJECT tests/fixtures/fake_nvrtc.c -o {corpus}/seed-object").run()?;
    let coverage = ["level=4", "inline-8bit-counters", "pc-table", "trace-compares"]
        .map(|it| format!("-Cllvm-args=-sanitizer-coverage-{it}"));
    let flags = format!("--cfg fuzzing -Cpasses=sancov-module {}", coverage.join(" "));
    let run =
        cargo(sh, "fuzz", &flags).args(["run", TARGET, "--manifest-path", "fuzz/Cargo.toml", "--"]);
    let found = format!("-artifact_prefix={}/../", corpus.display());
    Ok(run.arg(&corpus).args(["-max_total_time=180", "-timeout=10", &found]).run()?)
}

fn platforms(sh: &Shell) -> Result<()> {
    let all = "host,cuda,hip,opencl";
    for (target, backends) in [
        ("x86_64-pc-windows-msvc", all),
        ("aarch64-unknown-linux-gnu", all),
        ("aarch64-apple-darwin", "host,opencl"),
    ] {
        let features = format!("--features={backends},dlpack,nvtx,roctx,safetensors");
        with_own_std(sh, cargo(sh, "platforms", "-Dwarnings"))?
            .args(["check", "--locked", "-p", "gpu-runtime", "--target", target, &features])
            .args(["-p", "gpu-algorithms"])
            .run()?;
    }
    Ok(())
}
