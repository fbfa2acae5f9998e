//! Compiling kernels into a shared library with the system's C++ compiler.
//!
//! A first, unoptimised pass checks the source and shows which kernels it has. The second adds a table
//! with a loop over items for each, into which the kernel is inlined.

use std::ffi::CStr;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs, io};

use gpu_core::{
    Binary, Compiler, Error, ErrorKind, LoadedKernel, Memory, ModuleHandle, Result, Source,
};

use crate::backend::{HostContext, system_error};
use crate::module::{Module, TABLE_SYMBOL};

const PRELUDE: &str = include_str!("prelude.h");

const FLAGS: [&str; 7] = [
    "-std=c++17",
    "-fPIC",
    "-fvisibility=hidden",
    "-fno-exceptions",
    "-fno-rtti",
    // GPU code often views one buffer as several types.
    "-fno-strict-aliasing",
    // A large frame must hit a fiber's guard page, not jump over it.
    "-fstack-clash-protection",
];

// SAFETY: the library, whose constructors are the user's code, is opened only by an unsafe call. Signatures
// are read from the compiler's symbols.
unsafe impl Compiler for HostContext {
    fn compile(&self, source: &Source<'_>) -> Result<Binary> {
        let folder = tempfile::tempdir().map_err(scratch_error)?;
        // The compiler quotes faulty lines from the file that the log names.
        fs::write(folder.path().join(source.name), source.text).map_err(scratch_error)?;
        let mut unit = source.after(&format!("{}{PRELUDE}", gpu_cxx::TYPES));
        let kernels = gpu_cxx::kernels_in_object(&build(folder.path(), source, &unit, &["-c"])?)?;

        let exports: String = kernels
            .iter()
            .map(|kernel| format!("gpu_host::exported<&::{}>,\n", kernel.name))
            .collect();
        unit += "#line 1 \"the table of kernels, each of which must return void and have its own name\"\n";
        unit += &format!(
            "extern \"C\" KERNEL const gpu_host::Export {TABLE_SYMBOL}[] = {{\n{exports}{{}}}};\n"
        );
        let mut flags = vec!["-shared", "-O3"];
        if cfg!(target_arch = "x86_64") {
            flags.push("-march=native");
        }
        if cfg!(target_os = "linux") {
            flags.extend(["-fno-semantic-interposition", "-Wl,-Bsymbolic", "-Wl,--no-undefined"]);
        }
        Ok(Binary::new(build(folder.path(), source, &unit, &flags)?, kernels))
    }

    unsafe fn load(&self, binary: &Binary) -> Result<(ModuleHandle, Vec<LoadedKernel>)> {
        let module = Box::new(Module::new(binary));
        let kernels = module.kernels();
        Ok((ModuleHandle(Box::into_raw(module) as usize), kernels))
    }

    unsafe fn global(&self, module: ModuleHandle, name: &CStr) -> Result<Memory> {
        // SAFETY: a live handle is the box that `load` made. The caller vouches for the constructors.
        unsafe { (*(module.0 as *const Module)).global(&name.to_string_lossy()) }
    }

    unsafe fn unload(&self, module: ModuleHandle) -> Result<()> {
        // SAFETY: this is the box that `load` made, and its kernels are idle.
        drop(unsafe { Box::from_raw(module.0 as *mut Module) });
        Ok(())
    }
}

fn build(folder: &Path, source: &Source<'_>, unit: &str, flags: &[&str]) -> Result<Vec<u8>> {
    fs::write(folder.join("unit+.cpp"), unit).map_err(scratch_error)?;
    let compiler =
        env::var("CXX").ok().filter(|name| !name.trim().is_empty()).unwrap_or("c++".into());
    // As for make, CXX may be a wrapper or carry flags.
    let mut words = compiler.split_whitespace();
    let output = Command::new(words.next().unwrap_or_default())
        .args(words)
        .args(FLAGS)
        .args(flags)
        .args(["unit+.cpp", "-o", "unit+.out"])
        .current_dir(folder)
        .stdin(Stdio::null())
        .output()
        .map_err(|error| {
            Error::new(
                ErrorKind::Unsupported,
                format!("cannot run the C++ compiler `{compiler}`: {error}"),
            )
            .with_hint("kernels on the host need g++ or clang++; install one, or name it in CXX")
        })?;
    if !output.status.success() {
        return Err(source.rejected(&String::from_utf8_lossy(&output.stderr)));
    }
    fs::read(folder.join("unit+.out")).map_err(scratch_error)
}

pub(crate) fn scratch_error(error: io::Error) -> Error {
    system_error(&format!("cannot use the temporary folder {}", env::temp_dir().display()), &error)
        .with_hint("set TMPDIR to a folder that can be written and executed from")
}
