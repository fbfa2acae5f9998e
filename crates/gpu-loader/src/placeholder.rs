//! For a backend's build script: letting the bindings' `-l` flag succeed on a machine with no driver.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

/// Puts an empty `lib{name}` on the link search path, unless the linker can find a real one there or in
/// the `folders` of an SDK: at `default_root`, or where `variables` say. An empty one would hide a real
/// one from other crates that link it.
pub fn link_placeholder_unless_found(
    name: &str,
    variables: &[&str],
    default_root: &str,
    folders: &[&str],
) -> io::Result<()> {
    println!("cargo:rerun-if-changed=build.rs");
    variables.iter().for_each(|variable| println!("cargo:rerun-if-env-changed={variable}"));
    let file = format!("lib{name}.so");
    let named: Vec<_> = variables.iter().filter_map(env::var_os).collect();
    let mut roots: Vec<PathBuf> = named.iter().flat_map(env::split_paths).collect();
    // The bindings look no further than a root that is named.
    if roots.is_empty() {
        roots.push(default_root.into());
    }
    let in_sdk = roots
        .iter()
        .any(|root| folders.iter().any(|folder| root.join(folder).join(&file).exists()));
    let on_linker_path =
        Command::new("cc").arg(format!("-print-file-name={file}")).output().is_ok_and(|output| {
            Path::new(String::from_utf8_lossy(&output.stdout).trim()).is_absolute()
        });
    if !in_sdk && !on_linker_path && env::var_os("CARGO_CFG_UNIX").is_some() {
        let out = PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default());
        // An archive, since Cargo puts this folder on the run-time search path too.
        fs::write(out.join(format!("lib{name}.a")), "!<arch>\n")?;
        println!("cargo:rustc-link-search=native={}", out.display());
    }
    Ok(())
}
