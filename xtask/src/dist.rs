//! Packing the C library and the command into an archive that works from any folder and needs no Rust.

use std::collections::BTreeSet;
use std::env::consts::ARCH;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Shell, cmd};

use crate::install::{self, CRATE, PACKAGE};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Cargo's flags for the command with every backend.
const COMMAND: [&str; 2] = ["--package=gpu-cli", "--features=hip"];

/// How the names of the files that hold a crate's licence terms start, in upper case.
const LICENCE_FILES: [&str; 5] = ["LICENSE", "LICENCE", "COPYING", "COPYRIGHT", "NOTICE"];

pub fn run(sh: &Shell) -> Result<()> {
    let built = install::build(sh)?;
    cmd!(sh, "cargo build --locked --release {COMMAND...}").run()?;
    let archive = pack(sh, &built, &crate::target_folder(sh).join("dist"))?;
    let glibc = glibc_needed(sh, &[built.join("libgpu_capi.so"), built.join("gpu-runtime")])?;
    cmd!(sh, "sha256sum {archive}").quiet().run()?;
    println!("the archive needs {ARCH} Linux with glibc {glibc} or later");
    Ok(())
}

/// Packs the libraries and the command that Cargo built in the folder `built` into an archive in `folder`, and returns its path.
pub fn pack(sh: &Shell, built: &Path, folder: &Path) -> Result<PathBuf> {
    let name = format!("gpu-runtime-{VERSION}-{ARCH}-linux");
    let scratch = sh.create_temp_dir()?;
    let root = scratch.path().join(&name);
    install::lay_out(sh, built, &root)?;
    let bin = sh.create_dir(root.join("bin"))?;
    cmd!(sh, "strip -o {bin}/gpu-runtime {built}/gpu-runtime").quiet().run()?;
    sh.copy_file(format!("{CRATE}/install/archive.cmake"), root.join("CMakeLists.txt"))?;
    let share = sh.create_dir(root.join("share/gpu-runtime"))?;
    sh.copy_file(format!("{CRATE}/install/subproject.cmake"), &share)?;
    for licence in ["LICENSE-APACHE", "LICENSE-MIT"] {
        sh.copy_file(licence, &root)?;
    }
    third_party_licences(sh, &share.join("third-party"))?;

    let archive = sh.create_dir(folder)?.join(format!("{name}.tar.gz"));
    let scratch = scratch.path();
    let neutral = ["--sort=name", "--owner=0", "--group=0", "--numeric-owner", "--mode=u+w,go=rX"];
    cmd!(sh, "tar -C {scratch} {neutral...} -czf {archive} {name}").quiet().run()?;
    Ok(archive)
}

/// Lists the other crates that are linked into the library or the command, and copies the licence files that they come with.
fn third_party_licences(sh: &Shell, folder: &Path) -> Result<()> {
    let tree = cmd!(
        sh,
        "cargo tree --locked {PACKAGE...} {COMMAND...} --edges=normal,no-proc-macro --prefix=none"
    )
    .read()?;
    let linked: BTreeSet<_> = tree.lines().map(|line| line.trim_end_matches(" (*)")).collect();
    let host = cmd!(sh, "rustc --print host-tuple").read()?;
    let metadata = cmd!(
        sh,
        "cargo metadata --locked --format-version=1 --all-features --filter-platform={host}"
    )
    .read()?;
    let metadata: Value = serde_json::from_str(&metadata)?;

    let mut index = "Rust standard library: MIT OR Apache-2.0\n".to_owned();
    for package in metadata["packages"].as_array().context("Cargo listed no packages")? {
        let field = |key: &str| package[key].as_str().unwrap_or_default();
        let (name, version) = (field("name"), field("version"));
        // `cargo tree` prints a path after each of this repository's crates, so they do not match.
        if !linked.contains(format!("{name} v{version}").as_str()) {
            continue;
        }
        index += &format!("{name} {version}: {} {}\n", field("license"), field("repository"));
        for file in sh.read_dir(Path::new(field("manifest_path")).with_file_name(""))? {
            let file_name = file.file_name().unwrap_or_default().to_string_lossy().to_uppercase();
            if file.is_file() && LICENCE_FILES.iter().any(|start| file_name.starts_with(start)) {
                sh.copy_file(&file, sh.create_dir(folder.join(format!("{name}-{version}")))?)?;
            }
        }
    }
    Ok(sh.write_file(folder.join("index.txt"), index)?)
}

/// Returns the newest version of glibc whose symbols `files` use.
fn glibc_needed(sh: &Shell, files: &[PathBuf]) -> Result<String> {
    let listing = cmd!(sh, "readelf --version-info {files...}").read()?;
    let minor = listing
        .split_whitespace()
        .filter_map(|word| word.strip_prefix("GLIBC_2.")?.parse::<u32>().ok())
        .max()
        .context("the files name no version of glibc")?;
    Ok(format!("2.{minor}"))
}
