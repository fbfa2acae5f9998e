//! Compiling kernels into a shared library with the system's C++ compiler.
//!
//! A first, unoptimised pass checks the source and shows which kernels it has. The second adds a table
//! with a loop over items for each, into which the kernel is inlined.

use std::ffi::{CStr, OsString};
use std::path::Path;
use std::{env, fs, io};

use gpu_core::{
    Binary, Compiler, CompilerEnvironment, Error, ErrorKind, KernelInfo, LoadedKernel, Memory,
    ModuleHandle, Result, Source,
};
use gpu_cxx::probe;

use crate::backend::HostContext;
use crate::cxx::Cxx;
use crate::module::{Module, TABLE_SYMBOL};
use crate::scratch::{private_folder, scratch_error};

const FLAGS: [&str; 10] = [
    "-std=c++17",
    "-fPIC",
    "-fvisibility=hidden",
    "-fvisibility-inlines-hidden",
    "-fno-exceptions",
    "-fno-rtti",
    // GPU code often views one buffer as several types.
    "-fno-strict-aliasing",
    // As on a GPU, where maths sets no errno and traps nothing. Either would keep a loop from being vectorised.
    "-fno-math-errno",
    "-fno-trapping-math",
    // A large frame must hit a fiber's guard page, not jump over it.
    "-fstack-clash-protection",
];

/// Where the source lies within the scratch folder. The compiler looks beside the source first, and an
/// `#include "../x.h"` must not find a stray file in the temporary folder, which any user can write.
const NESTING: &str = "s/c/r/a/t/c/h/_";

pub(crate) const FOR_THIS_CPU: &[&str] =
    if cfg!(target_arch = "x86_64") { &["-march=native"] } else { &[] };

// SAFETY: the library, whose constructors are the user's code, is opened only by an unsafe call. Signatures
// are read from the compiler's symbols.
unsafe impl Compiler for HostContext {
    fn compile(&self, source: &Source) -> Result<Binary> {
        let cxx = self.toolchain.command();
        let scratch = private_folder()?;
        let folder = &scratch.path().join(NESTING);
        fs::create_dir_all(folder).map_err(scratch_error)?;
        // The compiler quotes faulty lines from the file that the log names.
        fs::write(folder.join(&source.name), &source.text).map_err(scratch_error)?;
        source.write_headers(folder).map_err(scratch_error)?;
        let setup = "#define GPU_PROBE_FUNCTION\n#define GPU_PROBE_KERNEL __attribute__((used))\n";
        let mut unit = source.unit(&format!("{setup}{}", probe::DECLARATIONS), &prelude());
        let mut kernels =
            gpu_cxx::kernels_in_object(&build(&cxx, folder, source, &unit, &["-c"])?)?;
        let named = |name: &String| KernelInfo::new(name.clone(), name.clone(), None);
        kernels.extend(source.instances.iter().map(named));

        let exports: String = kernels
            .iter()
            .map(|KernelInfo { name, .. }| {
                format!("{{gpu_host::entry<&{name}>, R\"({name})\"}},\n")
            })
            .collect();
        unit += "#line 1 \"the table of kernels, each of which must return void and have its own name\"\n";
        unit += &format!(
            "extern \"C\" KERNEL const gpu_host::Export {TABLE_SYMBOL}[] = {{\n{exports}{{}}}};\n"
        );
        unit += &probe::questions(&kernels, |_| true);
        let mut flags = [&["-shared", "-O3"], FOR_THIS_CPU].concat();
        if cfg!(target_os = "linux") {
            flags.extend(["-fno-semantic-interposition", "-Wl,-Bsymbolic", "-Wl,--no-undefined"]);
        }
        let image = build(&cxx, folder, source, &unit, &flags)?;
        probe::read_answers(gpu_cxx::symbols_in_object(&image)?, &mut kernels);
        Ok(Binary::new(image, Some(kernels)))
    }

    fn identity(&self) -> Option<String> {
        let macros = &self.toolchain.describe().ok()?.macros;
        let variables = ["CXX", "CPATH", "CPLUS_INCLUDE_PATH"].map(env::var_os);
        Some(format!("{variables:?} {FLAGS:?} {macros:?}\n{}", prelude()))
    }

    fn environment(&self) -> Result<CompilerEnvironment> {
        Ok(self.toolchain.describe()?.environment.clone())
    }

    unsafe fn load(&self, binary: &Binary) -> Result<(ModuleHandle, Vec<LoadedKernel>)> {
        // SAFETY: passed on to the caller.
        let (module, kernels) = unsafe { Module::new(binary) }?;
        Ok((ModuleHandle(Box::into_raw(Box::new(module)) as usize), kernels))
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

fn prelude() -> String {
    [
        "#define DEVICE inline\n",
        gpu_cxx::CXX_PRELUDE,
        include_str!("prelude.h"),
        include_str!("maths.h"),
    ]
    .concat()
}

fn build(cxx: &Cxx, folder: &Path, source: &Source, unit: &str, flags: &[&str]) -> Result<Vec<u8>> {
    fs::write(folder.join("unit+.cpp"), unit).map_err(scratch_error)?;
    let paths = source.include_paths.iter().flat_map(|path| [OsString::from("-I"), path.into()]);
    let built = folder.join("unit+.out");
    let outcome = cxx.run(|command| {
        command
            .args(FLAGS)
            .args(flags)
            .args((!source.contracts).then_some("-ffp-contract=off"))
            .arg("-I.")
            .args(paths)
            .args(["unit+.cpp", "-o", "unit+.out"])
            .args(&source.options)
            .current_dir(folder)
    })?;
    if outcome.is_known_failure() {
        return Err(source.rejected(&outcome.log));
    }
    // GCC restores the signal for itself, and Clang does not.
    if outcome.status.is_none() && outcome.log.contains("waiting for child process") {
        let message =
            format!("{cxx} cannot wait for its own children, since this process ignores SIGCHLD");
        return Err(Error::new(ErrorKind::Unsupported, message)
            .with_hint("restore SIGCHLD while compiling, or name g++ in CXX"));
    }
    // Where the status is not known, the output tells: a compiler that fails leaves none.
    match fs::read(&built) {
        Ok(image) => fs::remove_file(&built).map(|()| image).map_err(scratch_error),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            Err(source.rejected(&format!("{}the compiler wrote no output", outcome.log)))
        }
        Err(error) => Err(scratch_error(error)),
    }
}
