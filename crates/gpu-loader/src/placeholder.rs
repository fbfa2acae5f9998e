//! A helper for a backend's build script, which lets the bindings' `-l` flag succeed on a machine with no driver.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

/// Puts an empty `lib{name}` on the link search path, unless a real library exists. An empty library would hide the
/// real one from other crates that link to it.
///
/// It looks for the real library on the linker's path and in the `folders` of an SDK. The SDK's root is given by the
/// environment `variables`, or else is `default_root`.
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
    // The bindings search the default root only if no variable names another.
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
        // It is a static archive because Cargo also puts this folder on the run-time search path, where an empty shared
        // library would be loaded instead of the driver.
        fs::write(out.join(format!("lib{name}.a")), "!<arch>\n")?;
        println!("cargo:rustc-link-search=native={}", out.display());
    }
    Ok(())
}
