//! Checks against real vendors' libraries that need no GPU.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

pub const HIP_FIXTURE: &str = "tests/fixtures/hip_on_cuda.c";

const ROCM: &str = "hip-runtime-amd=6.3.3";

pub fn run(sh: &Shell) -> Result<()> {
    oclgrind(sh)?;
    hip_headers(sh)?;
    rocm(sh)
}

/// OpenCL 1.2 with no SVM, on a simulator that reports every bad access and API misuse.
fn oclgrind(sh: &Shell) -> Result<()> {
    let library = ["/usr/lib/oclgrind", "/usr/local/lib"]
        .map(|folder| PathBuf::from(folder).join("liboclgrind-rt-icd.so"))
        .into_iter()
        .find(|path| path.exists())
        .context("Oclgrind is not installed; on Debian, install `oclgrind`")?;
    let output = cmd!(sh, "cargo test --locked --test conformance -- opencl::")
        .env("OCL_ICD_VENDORS", library)
        .env("GPU_RUNTIME_TEST_REQUIRE", "opencl")
        .ignore_status()
        .output()?;
    let log = String::from_utf8_lossy(&output.stderr);
    print!("{log}{}", String::from_utf8_lossy(&output.stdout));
    ensure!(
        output.status.success() && log.contains("opencl: Oclgrind"),
        "the suite did not pass on Oclgrind"
    );
    let faults = ["Invalid ", "divergence", "data race", "OpenCL runtime error"];
    ensure!(!faults.iter().any(|it| log.contains(it)), "Oclgrind reported a fault");
    Ok(())
}

/// The fixture's definitions must be those that AMD declares. The headers are unpacked rather than
/// installed, which would bring a HIP runtime onto the machine.
fn hip_headers(sh: &Shell) -> Result<()> {
    let folder = sh.create_temp_dir()?;
    let (fixture, _inside) = (sh.current_dir().join(HIP_FIXTURE), sh.push_dir(folder.path()));
    cmd!(sh, "apt-get download --quiet libamdhip64-dev").run()?;
    let package = sh.read_dir(".")?;
    cmd!(sh, "dpkg --extract {package...} .").run()?;
    let flags = ["-std=gnu11", "-Wall", "-Werror", "-DREAL_HEADERS", "-D__HIP_PLATFORM_AMD__"];
    Ok(cmd!(sh, "cc -fsyntax-only {flags...} -isystem usr/include {fixture}").run()?)
}

fn rocm(sh: &Shell) -> Result<()> {
    let root = install(sh, "rocm", &[ROCM])?;
    Ok(cmd!(sh, "cargo test --locked --test vendor_libraries -- --ignored")
        .env("ROCM_PATH", &root)
        .run()?)
}

/// Puts packages of conda-forge in a folder under `target`, unless they are there.
pub fn install(sh: &Shell, name: &str, packages: &[&str]) -> Result<PathBuf> {
    let root = crate::target_folder(sh).join(name);
    if !root.join("conda-meta").exists() {
        cmd!(
            sh,
            "micromamba create --yes --quiet --prefix {root} --channel conda-forge {packages...}"
        )
        .run()
        .with_context(|| format!("{packages:?} are installed with micromamba"))?;
    }
    Ok(root)
}
