//! Installing the C library, with its headers and its pkg-config and CMake files.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

const CRATE: &str = "crates/gpu-capi";

#[derive(clap::Args)]
pub struct Options {
    /// The folder in which to create `include` and `lib`
    #[arg(long)]
    prefix: PathBuf,
}

pub fn run(sh: &Shell, options: &Options) -> Result<()> {
    ensure!(cfg!(target_os = "linux"), "the C library is installed only on Linux");
    cmd!(sh, "cargo build --locked --release -p gpu-capi --features hip").run()?;
    let prefix = std::path::absolute(&options.prefix)?;
    lay_out(sh, &crate::target_folder(sh).join("release"), &prefix)?;
    println!("installed in {}", prefix.display());
    Ok(())
}

/// Installs the headers, and the libraries that Cargo built in the folder `built`, under `prefix`.
pub fn lay_out(sh: &Shell, built: &Path, prefix: &Path) -> Result<()> {
    let include = sh.create_dir(prefix.join("include/gpu-runtime"))?;
    let lib = sh.create_dir(prefix.join("lib"))?;
    for header in ["gpu_runtime.h", "runtime.h"] {
        sh.copy_file(Path::new(CRATE).join("include").join(header), &include)?;
    }
    for file in sh.read_dir(Path::new(CRATE).join("install"))? {
        let folder = if file.extension().is_some_and(|it| it == "pc") {
            "pkgconfig"
        } else {
            "cmake/gpu-runtime"
        };
        let text = sh.read_file(&file)?.replace("@VERSION@", env!("CARGO_PKG_VERSION"));
        sh.write_file(lib.join(folder).join(file.file_name().unwrap_or_default()), text)?;
    }
    // Remove the old libraries rather than overwrite them, since a running program may have them mapped.
    for old in ["libgpu_runtime.so.1", "libgpu_runtime.so", "libgpu_runtime.a"] {
        sh.remove_path(lib.join(old))?;
    }
    cmd!(sh, "strip -o {lib}/libgpu_runtime.so.1 {built}/libgpu_capi.so").quiet().run()?;
    // A linker script works like a symbolic link here, and survives copying by tools that drop links.
    sh.write_file(lib.join("libgpu_runtime.so"), "INPUT(libgpu_runtime.so.1)\n")?;

    // Rust's archive exports its whole runtime and the drivers' names, which would clash with a program's own.
    let symbols = exports(sh, &lib.join("libgpu_runtime.so.1"))?;
    let scratch = sh.create_temp_dir()?;
    let roots = symbols.iter().map(|name| format!("-u{name}"));
    let object = scratch.path().join("gpu_runtime.o");
    cmd!(
        sh,
        "ld -r --gc-sections --force-group-allocation {roots...} {built}/libgpu_capi.a -o {object}"
    )
    .quiet()
    .run()?;
    let only_ours = [
        "--wildcard",
        "--keep-global-symbol=gpurt_*",
        "--strip-unneeded",
        "-R.llvmbc",
        "-R.llvmcmd",
    ];
    cmd!(sh, "objcopy {only_ours...} {object}").quiet().run()?;
    Ok(cmd!(sh, "ar rcs {lib}/libgpu_runtime.a {object}").quiet().run()?)
}

fn exports(sh: &Shell, library: &Path) -> Result<Vec<String>> {
    Ok(cmd!(sh, "nm -D --defined-only -j {library}")
        .quiet()
        .read()?
        .lines()
        .map(str::to_owned)
        .collect())
}
