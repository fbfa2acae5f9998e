//! Checks that the programs and stored files of each release still work with the current code.
//!
//! The Rust programs are given to rustc with the libraries that the other steps have built. A Cargo project of
//! their own would build those again, and would need a lock file kept in step.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::{Cmd, Shell, cmd};

use crate::{artifacts, c_library, ci, examples, install};

const RELEASE: &str = "tests/released/0.1.0";
/// The examples in the docs of release 0.1.1, which cover what it added.
const MANUAL: &str = "tests/released/0.1.1/manual";
const DEVICES: [&str; 2] = ["host", "opencl"];

pub fn run(sh: &Shell) -> Result<()> {
    let out = sh.create_temp_dir()?;
    let _cache = sh.push_env("GPU_RUNTIME_CACHE", out.path().join("cache"));
    rust_examples(sh, out.path())?;
    neighbours(sh, out.path())?;
    let prefix = out.path().join("prefix");
    install::lay_out(sh, &crate::target_folder(sh).join("debug"), &prefix)?;
    manual_in_c(sh, &prefix)?;
    c_programs(sh, &prefix)?;
    stored_files(sh)
}

fn rust_examples(sh: &Shell, out: &Path) -> Result<()> {
    let crates = [
        "anyhow",
        "clap",
        "fastrand",
        "gpu_algorithms",
        "gpu_core",
        "gpu_runtime",
        "half",
        "indicatif",
        "memmap2",
        "num_bigint",
        "safetensors",
        "tempfile",
    ];
    let libraries = rustc_flags(sh, ci::build_command(sh), &crates)?;
    for name in ["bignum_axpy", "brick_stencil", "histogram", "load_weights", "mandelbrot_area"] {
        rustc(sh, &format!("{RELEASE}/examples/{name}.rs"), &libraries, out).run()?;
    }
    // Running this one needs PyTorch.
    let dlpack_library = format!("{RELEASE}/examples/dlpack_library.rs");
    rustc(sh, &dlpack_library, &libraries, out).arg("--crate-type=cdylib").run()?;
    rustc(sh, &format!("{MANUAL}/examples.rs"), &libraries, out).run()?;
    sh.cmd(out.join("examples")).env("GPU_RUNTIME_DEVICE", "host").run()?;

    let header = br#"{"t":{"dtype":"U8","shape":[3],"data_offsets":[0,3]}}"#;
    let weights = out.join("weights.safetensors");
    sh.write_file(&weights, [&(header.len() as u64).to_le_bytes()[..], header, b"abc"].concat())?;
    let bytes = out.join("bytes");
    sh.write_file(&bytes, [0, 0, 0, 1, 1, 2])?;
    for device in DEVICES {
        let example = |name| sh.cmd(out.join(name)).env("GPU_RUNTIME_DEVICE", device);
        expect(example("bignum_axpy"), " match ")?;
        expect(example("brick_stencil"), " match ")?;
        expect(example("histogram").arg("--counts").arg(&bytes), "3\n2\n1\n0\n")?;
        expect(example("load_weights").arg(&weights), "checksums match the file")?;
        expect(example("mandelbrot_area").arg("4"), "2.3089221574735")?;
    }
    Ok(())
}

fn neighbours(sh: &Shell, out: &Path) -> Result<()> {
    let crates = ["anyhow", "clap", "cudarc", "cust", "gpu_runtime", "mpi"];
    let libraries = rustc_flags(sh, examples::cargo(sh, "build")?, &crates)?;
    // Running `with_cudarc` needs a GPU.
    for name in ["heat_mpi", "with_cudarc", "with_cust"] {
        rustc(sh, &format!("{RELEASE}/neighbours/{name}.rs"), &libraries, out).run()?;
    }
    examples::run_built(sh, out)
}

/// Builds the released C programs twice: with the current headers to check the API, and with theirs to check the ABI.
fn c_programs(sh: &Shell, prefix: &Path) -> Result<()> {
    cmd!(sh, "{RELEASE}/c/programs/check.sh {prefix} host").run()?;
    for header in sh.read_dir(format!("{RELEASE}/c/include"))? {
        sh.copy_file(header, prefix.join("include/gpu-runtime"))?;
    }
    Ok(cmd!(sh, "{RELEASE}/c/programs/check.sh {prefix} {DEVICES...}").run()?)
}

fn manual_in_c(sh: &Shell, prefix: &Path) -> Result<()> {
    let _device = sh.push_env("GPU_RUNTIME_DEVICE", "host");
    c_library::run_examples(sh, prefix, |extension| {
        manual_files(sh, extension)?.iter().map(|file| Ok(sh.read_file(file)?)).collect()
    })
}

/// Returns the released docs' examples that have this extension.
pub fn manual_files(sh: &Shell, extension: &str) -> Result<Vec<PathBuf>> {
    let mut files = sh.read_dir(MANUAL)?;
    files.retain(|file| file.extension() == Some(extension.as_ref()));
    ensure!(!files.is_empty(), "{MANUAL} has no `.{extension}` file");
    Ok(files)
}

fn stored_files(sh: &Shell) -> Result<()> {
    expect(cmd!(sh, "cargo test --locked --test conformance -- host::stored::"), "host::stored::")
}

/// Runs a Cargo build, and returns the flags that let rustc link `crates` from its output.
fn rustc_flags(sh: &Shell, build: Cmd<'_>, crates: &[&str]) -> Result<Vec<String>> {
    let messages = artifacts::messages(build)?;
    let strings = |list: &Value| -> Vec<String> {
        list.as_array().into_iter().flatten().filter_map(Value::as_str).map(str::to_owned).collect()
    };
    let deps = crate::target_folder(sh).join("debug/deps");
    let mut flags = vec![format!("-Ldependency={}", deps.display())];
    flags.extend(
        messages.iter().flat_map(|it| strings(&it["linked_paths"])).map(|path| format!("-L{path}")),
    );
    for name in crates {
        let built = messages.iter().filter(|it| it["target"]["name"] == *name);
        // A crate that a build script uses too may have a second build, which has no debug info.
        let built = built.max_by_key(|it| it["profile"]["debuginfo"] != 0);
        let mut files = built.into_iter().flat_map(|it| strings(&it["filenames"]));
        let library = files.find(|file| file.ends_with(".rlib"));
        let library = library
            .with_context(|| format!("the released programs need `{name}`, which was not built"))?;
        flags.push(format!("--extern={name}={library}"));
    }
    Ok(flags)
}

/// Returns the command that compiles a released program. Lints are off, since a new warning breaks no program.
fn rustc<'a>(sh: &'a Shell, file: &str, libraries: &[String], out: &Path) -> Cmd<'a> {
    eprintln!("building {file}");
    cmd!(sh, "rustc --edition=2024 --cap-lints=allow {file} {libraries...} --out-dir {out}").quiet()
}

fn expect(command: Cmd<'_>, words: &str) -> Result<()> {
    eprintln!("$ {command}");
    let output = command.read()?;
    ensure!(output.contains(words), "`{command}` did not print {words:?}:\n{output}");
    Ok(())
}
