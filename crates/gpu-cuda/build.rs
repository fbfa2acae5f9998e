//! Lets the `-lcuda` that `cust` asks for succeed on a machine with no driver.

use std::path::{Path, PathBuf};
use std::{env, fs, io, process::Command};

fn main() -> io::Result<()> {
    println!("cargo:rerun-if-changed=build.rs");
    println!("cargo:rerun-if-env-changed=CUDA_LIBRARY_PATH");
    // An empty library would hide a real one from other crates that link it.
    if env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux") && !real_library_exists() {
        let out = PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default());
        // An archive, since Cargo puts this folder on the run-time search path too.
        fs::write(out.join("libcuda.a"), "!<arch>\n")?;
        println!("cargo:rustc-link-search=native={}", out.display());
    }
    Ok(())
}

fn real_library_exists() -> bool {
    let named = env::var_os("CUDA_LIBRARY_PATH").unwrap_or_default();
    let in_toolkit = env::split_paths(&named)
        .chain(["/usr/local/cuda".into(), "/opt/cuda".into()])
        .any(|root| {
            ["lib64/libcuda.so", "lib64/stubs/libcuda.so"]
                .iter()
                .any(|file| root.join(file).exists())
        });
    let on_linker_path =
        Command::new("cc").arg("-print-file-name=libcuda.so").output().is_ok_and(|output| {
            Path::new(String::from_utf8_lossy(&output.stdout).trim()).is_absolute()
        });
    in_toolkit || on_linker_path
}
