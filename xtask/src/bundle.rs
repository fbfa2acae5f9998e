//! Gathering release binaries for a GPU host that has no Rust.

use std::path::Path;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::gpt2::GPT2;
use crate::vendors::{HIP_FIXTURE, HIPBLAS_FIXTURE};
use crate::{BENCH, artifacts, examples, install, python};

const BUNDLE: &str = "target/bundle";
/// The contents of the bundle's archive, uncompressed.
const PROGRAMS: &str = "target/bundle-programs";
const MAX_BYTES: u64 = 60 << 20;

pub fn run(sh: &Shell) -> Result<()> {
    sh.remove_path(BUNDLE)?;
    sh.remove_path(PROGRAMS)?;
    let programs = Path::new(PROGRAMS);
    let builds = [
        cmd!(
            sh,
            "cargo build --release --locked --workspace --exclude xtask --exclude gpu-python --lib --bins --example dlpack_library --test conformance"
        ),
        cmd!(sh, "cargo build --release --locked {BENCH...}"),
        examples::cargo(sh, "build")?.arg("--release"),
        cmd!(sh, "cargo build --release --locked {GPT2...}"),
    ];
    for build in builds {
        for (name, executable) in artifacts::executables(build)? {
            let destination = programs.join(name);
            sh.create_dir(destination.parent().unwrap_or(programs))?;
            cmd!(sh, "strip -o {destination} {executable}").quiet().run()?;
        }
    }
    // The HIP backend finds these in place of ROCm's, when `run.sh` puts the folder on its path.
    let fixture = sh.create_dir(programs.join("hip-on-cuda"))?;
    for name in ["libamdhip64.so.6", "libhiprtc.so.6", "libamd_comgr.so.3"] {
        cmd!(sh, "cc -std=gnu11 -O2 -shared -fPIC {HIP_FIXTURE} -o {fixture}/{name}")
            .quiet()
            .run()?;
    }
    cmd!(sh, "cc -std=gnu11 -O2 -shared -fPIC {HIPBLAS_FIXTURE} -o {fixture}/libhipblas.so.2")
        .quiet()
        .run()?;
    let built = crate::target_folder(sh).join("release");
    install::lay_out(sh, &built, &programs.join("c"))?;
    cmd!(sh, "cp -r crates/gpu-capi/tests {programs}/c-tests").quiet().run()?;
    cmd!(sh, "cp -r crates/gpu-cli/tests/programs {programs}/run-tests").quiet().run()?;
    cmd!(sh, "cp -r crates/gpu-bench/unmodified {programs}").quiet().run()?;
    cmd!(sh, "cp crates/gpu-runtime/examples/dlpack_library.py crates/gpu-bench/loaders.py crates/gpu-bench/python_package.py crates/gpu-bench/traces.py crates/gpu-bench/pools.cpp crates/gpu-bench/cub.cu examples/gpt2/compare_with_nsight.py examples/gpt2/compare_with_transformers.py crates/gpu-bench/c_library.cu {programs}").quiet().run()?;
    cmd!(sh, "strip -o {programs}/libdlpack_library.so {built}/examples/libdlpack_library.so")
        .quiet()
        .run()?;
    let package = python::PACKAGE;
    cmd!(sh, "python3 -m pip wheel --quiet --wheel-dir {programs} ./{package}").run()?;
    cmd!(sh, "cp -r --parents {package}/tests docs/python.md README.md {programs}")
        .quiet()
        .run()?;
    sh.create_dir(BUNDLE)?;
    sh.copy_file("xtask/run-bundle.sh", format!("{BUNDLE}/run.sh"))?;
    let archive = format!("{BUNDLE}/programs.tar.gz");
    cmd!(sh, "tar -C {PROGRAMS} -czf {archive} .").quiet().run()?;
    let bytes = sh.current_dir().join(archive).metadata()?.len();
    ensure!(bytes <= MAX_BYTES, "the bundle has {bytes} bytes, over its limit of {MAX_BYTES}");
    println!(
        "{BUNDLE} has {:.1} MiB; on the GPU host, run {BUNDLE}/run.sh",
        bytes as f64 / f64::from(1 << 20)
    );
    Ok(())
}
