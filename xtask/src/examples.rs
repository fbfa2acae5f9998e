//! Builds and runs the examples that need other libraries. They have their own workspace, as a user's project would.

use std::path::Path;

use anyhow::Result;
use xshell::{Cmd, Shell, cmd};

pub const MANIFEST: [&str; 2] = ["--manifest-path", "examples/Cargo.toml"];

/// Returns a Cargo command for that workspace. cust must link against a CUDA driver, so this builds the fake one.
pub fn cargo<'a>(sh: &'a Shell, subcommand: &str) -> Result<Cmd<'a>> {
    let target = crate::target_folder(sh);
    let toolkit = target.join("fake-cuda");
    let lib = sh.create_dir(target.join("fake-cuda/lib64"))?;
    for name in ["libcuda.so", "libcuda.so.1"] {
        cmd!(
            sh,
            "cc -shared -fPIC -Wl,-soname,libcuda.so.1 tests/fixtures/fake_cuda.c -o {lib}/{name}"
        )
        .quiet()
        .run()?;
    }
    Ok(cmd!(sh, "cargo {subcommand} --locked {MANIFEST...} --target-dir {target}")
        .env("CUDA_LIBRARY_PATH", toolkit))
}

pub fn run(sh: &Shell) -> Result<()> {
    cargo(sh, "build")?.run()?;
    run_built(sh, &crate::target_folder(sh).join("debug"))
}

/// Runs the programs in `folder` that need no GPU.
pub fn run_built(sh: &Shell, folder: &Path) -> Result<()> {
    let target = crate::target_folder(sh);
    cmd!(sh, "{folder}/with_cust").env("LD_LIBRARY_PATH", target.join("fake-cuda/lib64")).run()?;
    for (ranks, device) in [("1", "host"), ("3", "host"), ("3", "opencl:local-rank")] {
        cmd!(sh, "mpirun --allow-run-as-root --oversubscribe -n {ranks} {folder}/heat_mpi --device {device}").run()?;
    }
    Ok(())
}
