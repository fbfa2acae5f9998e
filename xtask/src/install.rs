//! Installing the C library, with its headers and its pkg-config and CMake files.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

pub const CRATE: &str = "crates/gpu-capi";

/// Cargo's flags for the library with every backend.
pub const PACKAGE: [&str; 2] = ["--package=gpu-capi", "--features=hip"];

/// The files by which pkg-config and CMake find the library, each with its folder under `lib`.
const PACKAGE_FILES: [(&str, &str); 3] = [
    ("pkgconfig", "gpu-runtime.pc"),
    ("cmake/gpu-runtime", "gpu-runtime-config.cmake"),
    ("cmake/gpu-runtime", "gpu-runtime-config-version.cmake"),
];

#[derive(clap::Args)]
pub struct Options {
    /// The folder in which to create `include` and `lib`
    #[arg(long)]
    prefix: PathBuf,
}

pub fn run(sh: &Shell, options: &Options) -> Result<()> {
    let prefix = std::path::absolute(&options.prefix)?;
    lay_out(sh, &build(sh)?, &prefix)?;
    println!("installed in {}", prefix.display());
    Ok(())
}

/// Builds the optimised libraries, and returns their folder.
pub fn build(sh: &Shell) -> Result<PathBuf> {
    ensure!(cfg!(target_os = "linux"), "the C library is installed only on Linux");
    cmd!(sh, "cargo build --locked --release {PACKAGE...}").run()?;
    Ok(crate::target_folder(sh).join("release"))
}

/// Installs the headers, and the libraries that Cargo built in the folder `built`, under `prefix`.
pub fn lay_out(sh: &Shell, built: &Path, prefix: &Path) -> Result<()> {
    let include = sh.create_dir(prefix.join("include/gpu-runtime"))?;
    for header in sh.read_dir(Path::new(CRATE).join("include"))? {
        sh.copy_file(header, &include)?;
    }
    let lib = prefix.join("lib");
    for (folder, name) in PACKAGE_FILES {
        let template = sh.read_file(Path::new(CRATE).join("install").join(name))?;
        let text = template.replace("@VERSION@", env!("CARGO_PKG_VERSION"));
        sh.write_file(lib.join(folder).join(name), text)?;
    }
    Ok(cmd!(sh, "sh {CRATE}/install/libraries.sh {built} {lib}").quiet().run()?)
}
