//! Builds the two libraries that `gpu-runtime run` embeds. The first page of `gpu-accelerate` says what they are.

use std::env;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use object::{Object, ObjectSymbol};

const TARGET: &str = "x86_64-unknown-linux-gnu";
const LIBRARY: &str = "libgpu_accelerate.so";
const DRIVER_LINK: &str = "libgpu_accelerate_driver.so";
const PREFIX: &str = "gpu_accelerate_";

fn main() -> Result<()> {
    println!("cargo:rerun-if-changed=build.rs");
    println!("cargo:rustc-check-cfg=cfg(has_run)");
    if env::var("TARGET")? != TARGET || env::var_os("CARGO_FEATURE_CUDA").is_none() {
        return Ok(());
    }
    println!("cargo:rustc-cfg=has_run");
    let out = PathBuf::from(env::var_os("OUT_DIR").context("OUT_DIR is not set")?);
    let library = build_library(&out)?;
    fs::copy(&library, out.join(LIBRARY))?;
    link_jumps(&out, &intercepted_functions(&fs::read(&library)?)?)
}

/// Runs a second Cargo, because a stable Cargo cannot give a build script another package's shared library.
fn build_library(out: &Path) -> Result<PathBuf> {
    let profile = env::var("PROFILE")?;
    // Builds with other features, and clippy, each get an `OUT_DIR`. They share this folder, and so the work.
    let profile_folder = out.ancestors().find(|it| it.ends_with("build")).and_then(Path::parent);
    let target_folder = profile_folder.unwrap_or(out).join("accelerate");
    let mut cargo = Command::new(env::var_os("CARGO").context("CARGO is not set")?);
    cargo.args(["rustc", "--locked", "--package=gpu-accelerate", "--crate-type=cdylib"]);
    cargo.args(["--target", TARGET, "--target-dir"]).arg(&target_folder);
    cargo.args((profile == "release").then_some("--release"));
    // The library starts threads and registers handlers, so it must never be unloaded.
    let link = format!("-Clink-arg=-Wl,-soname,{LIBRARY},-z,nodelete");
    cargo.args(["--", "-Cstrip=symbols", &link]);
    cargo.env_remove("RUSTC_WORKSPACE_WRAPPER").env("CARGO_BUILD_BUILD_DIR", &target_folder);
    run(&mut cargo)?;

    let library = target_folder.join(TARGET).join(profile).join(LIBRARY);
    // Cargo lists the library's sources after a colon, with a backslash before each space in a path.
    let sources = fs::read_to_string(library.with_extension("d"))?.replace("\\ ", "\0");
    for source in sources.split_whitespace().skip(1) {
        println!("cargo:rerun-if-changed={}", source.replace('\0', " "));
    }
    println!("cargo:rerun-if-changed=../../Cargo.lock");
    Ok(library)
}

fn intercepted_functions(library: &[u8]) -> Result<Vec<String>> {
    let library = object::File::parse(library)?;
    let names = library.dynamic_symbols().filter_map(|it| it.name().ok()?.strip_prefix(PREFIX));
    Ok(names.filter(|name| name.starts_with("cu")).map(str::to_owned).collect())
}

/// Links `libcuda.so.1`, in which each of the `functions` jumps to the library's.
fn link_jumps(out: &Path, functions: &[String]) -> Result<()> {
    let mut source = ".section .note.GNU-stack,\"\",@progbits\n.text\n".to_owned();
    fs::write(out.join("empty.s"), &source)?;
    for name in functions {
        writeln!(source, ".globl {name}\n.type {name},@function")?;
        writeln!(source, "{name}: endbr64; jmp *{PREFIX}{name}@GOTPCREL(%rip)")?;
    }
    fs::write(out.join("jumps.s"), source)?;

    let link = |name: &str, arguments: &[&str]| {
        let mut linker = Command::new(env::var_os("RUSTC_LINKER").unwrap_or("cc".into()));
        linker.current_dir(out).args(["-shared", "-nostdlib", "-o", name]);
        run(linker.arg(format!("-Wl,-soname,{name}")).args(arguments))
    };
    // An empty library of the right name makes the linker record a dependency on the real driver.
    link(DRIVER_LINK, &["empty.s"])?;
    let flags = "-Wl,--no-as-needed,--enable-new-dtags,-rpath,$ORIGIN,-z,nodelete";
    link("libcuda.so.1", &["jumps.s", flags, DRIVER_LINK, LIBRARY])
}

fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot start {command:?}"))?;
    ensure!(status.success(), "{command:?} failed");
    Ok(())
}
