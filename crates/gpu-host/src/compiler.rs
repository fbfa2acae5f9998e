//! Compiling kernels into a shared library with the system's C++ compiler.
//!
//! There are two passes. The first is unoptimised; it checks the source and reveals its kernels. The second appends a
//! table with an entry point for each kernel. An entry point is a loop over items, into which the kernel is inlined.
//!
//! The text of this crate's `.h` files is part of the kernel cache's key, so even editing a comment in one makes
//! every cached kernel miss.

use std::ffi::{CStr, OsString};
use std::path::Path;
use std::{env, fs, io};

use gpu_core::{
    Binary, Compiler, CompilerEnvironment, Error, ErrorKind, KernelInfo, LoadedKernel, Memory,
    ModuleHandle, Result, Source, headers,
};
use gpu_cxx::if_rejected;
use gpu_cxx::probe::{self, Naming};

use crate::context::HostContext;
use crate::cxx::{Cxx, FOR_THIS_CPU};
use crate::frames;
use crate::module::{Module, TABLE_SYMBOL};
use crate::scratch::{private_folder, scratch_error};

const FLAGS: [&str; 13] = [
    "-std=c++17",
    "-fPIC",
    "-fvisibility=hidden",
    "-fvisibility-inlines-hidden",
    "-fno-exceptions",
    "-fno-rtti",
    // C allows both.
    "-Wno-narrowing",
    "-Wno-register",
    // As on every GPU, though not on ARM.
    "-fsigned-char",
    // GPU code often views one buffer as several types.
    "-fno-strict-aliasing",
    // On a GPU, maths functions neither set errno nor trap. Either would also keep a loop from being vectorised.
    "-fno-math-errno",
    "-fno-trapping-math",
    // A large stack frame must hit the fiber's guard page rather than jump over it.
    "-fstack-clash-protection",
];

/// The source's folder within the scratch folder. The compiler resolves an include relative to the source first. The
/// deep nesting keeps `#include "../x.h"` from finding a file in the system's temporary folder, to which any user can
/// write.
const NESTING: &str = "s/c/r/a/t/c/h/_";

/// The folder of the headers that the runtime supplies, relative to the source's.
const SUPPLIED: &str = "../supplied";

const PRELUDE: [&str; 6] = [
    "#define __GPU_HOST 1\n#define __GPU_FUNCTION\n#define __GPU_SHARED_OFFSET i64\n#define LANE_COUNT 32u\n",
    gpu_cxx::CXX_PRELUDE,
    include_str!("fibers.h"),
    include_str!("prelude.h"),
    include_str!("builtins.h"),
    gpu_cxx::OVERLOADS,
];
const DIVISION: &str = include_str!("division.h");

// SAFETY: opening the library runs its constructors, which are the user's code, but only an unsafe call opens it.
// Signatures are read from the compiler's symbols.
unsafe impl Compiler for HostContext {
    fn compile(&self, source: &Source) -> Result<Binary> {
        let cxx = self.toolchain.command();
        let scratch = private_folder()?;
        let folder = &scratch.path().join(NESTING);
        fs::create_dir_all(folder).map_err(scratch_error)?;
        // The compiler reads this file to quote the faulty lines in its log.
        fs::write(folder.join(&source.name), &source.text).map_err(scratch_error)?;
        source.write_headers(folder).map_err(scratch_error)?;
        write_supplied_headers(&folder.join(SUPPLIED)).map_err(scratch_error)?;
        let first_pass = |keywords: &str| {
            let setup =
                "#define GPU_PROBE_FUNCTION\n#define GPU_PROBE_KERNEL __attribute__((used))\n";
            let unit =
                source.unit(&[keywords, setup, probe::DECLARATIONS].concat(), &PRELUDE.concat());
            build(&cxx, folder, source, &unit, &["-c"]).map(|object| (unit, object))
        };
        let (unit, object) = first_pass("")
            .or_else(|error| if_rejected(error, || first_pass(gpu_cxx::C99_KEYWORDS)))?;
        let mut kernels = gpu_cxx::kernels_in_object(&object)?;
        let named = |name: &String| KernelInfo::new(name.clone(), name.clone(), None);
        kernels.extend(source.instances.iter().map(named));

        // The first pass does not instantiate templates, so it does not show whether they wait.
        let waits = !source.instances.is_empty()
            || gpu_cxx::symbols_in_object(&object)?.iter().any(|it| it.contains("start_switching"));
        let second_pass = |naming: Naming, is_guarded: bool| {
            let mut flags = [&["-shared", "-O3"], FOR_THIS_CPU].concat();
            if cfg!(target_os = "linux") {
                flags.extend([
                    "-fno-semantic-interposition",
                    "-fno-plt",
                    "-Wl,-Bsymbolic",
                    "-Wl,--no-undefined",
                ]);
            }
            let mut whole = [unit.clone(), table(&kernels, naming, waits)].concat();
            whole += &probe::questions(&kernels, naming, |_| true);
            if is_guarded {
                flags.extend(guard_flags(&object));
                whole.insert_str(0, DIVISION);
            }
            build(&cxx, folder, source, &whole, &flags)
        };
        // An old or unusual toolchain may reject the guards, and then the kernels run without them.
        let mut image = second_pass(Naming::Name, true)
            .or_else(|error| if_rejected(error, || second_pass(Naming::Signature, true)))
            .or_else(|error| if_rejected(error, || second_pass(Naming::Name, false)))?;
        probe::read_answers(gpu_cxx::symbols_in_object(&image)?, &mut kernels);
        frames::append_note(&mut image, folder).map_err(scratch_error)?;
        Ok(Binary::new(image, Some(kernels)))
    }

    fn identity(&self) -> Option<String> {
        let macros = &self.toolchain.describe().ok()?.macros;
        let variables = ["CXX", "CPATH", "CPLUS_INCLUDE_PATH"].map(env::var_os);
        Some(format!("{variables:?} {FLAGS:?} {macros:?}\n{DIVISION}{}", PRELUDE.concat()))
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
        // SAFETY: a live handle is the box that `load` created. The caller guarantees that the constructors are sound.
        unsafe { (*(module.0 as *const Module)).global(&name.to_string_lossy()) }
    }

    unsafe fn unload(&self, module: ModuleHandle) -> Result<()> {
        // SAFETY: the handle is the box that `load` created, and its kernels are idle.
        drop(unsafe { Box::from_raw(module.0 as *mut Module) });
        Ok(())
    }
}

/// Returns the code of the library's table of kernels. `waits` is whether any of them may reach a barrier or a shuffle.
fn table(kernels: &[KernelInfo], naming: Naming, waits: bool) -> String {
    let row = |kernel: &KernelInfo| {
        let address = naming.address(kernel, kernels);
        format!("{{gpu_host::entry<{address}, {waits}>, R\"({})\"}},\n", kernel.name)
    };
    let rows: String = kernels.iter().map(row).collect();
    format!(
        "#line 1 \"the table of kernels, each of which must return void and have its own name\"\n\
         extern \"C\" KERNEL const gpu_host::Export {TABLE_SYMBOL}[] = {{\n{rows}{{}}}};\n"
    )
}

fn write_supplied_headers(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder.join("gpu"))?;
    let mut supplied = headers::PORTABLE.iter().chain([&headers::ASSERT]);
    supplied.try_for_each(|(name, text)| fs::write(folder.join(name), text))
}

/// Returns the flags that keep a large private array or a division by zero from ending the process. `object` is the
/// compiler's output, in which it names itself.
fn guard_flags(object: &[u8]) -> &'static [&'static str] {
    let is_clang = object.windows(13).any(|bytes| bytes == b"clang version");
    match (cfg!(all(target_os = "linux", target_arch = "x86_64")), is_clang) {
        // Clang's own assembler does not apply the macros of `division.h` to generated code.
        (true, true) => &["-fstack-usage", "-fno-integrated-as"],
        // GCC would turn a division that it knows to be by zero into a trap.
        (true, false) => &["-fstack-usage", "-fno-isolate-erroneous-paths-dereference"],
        (false, _) => &["-fstack-usage"],
    }
}

/// Compiles `unit` in `folder`, and returns the contents of the output file.
fn build(cxx: &Cxx, folder: &Path, source: &Source, unit: &str, flags: &[&str]) -> Result<Vec<u8>> {
    fs::write(folder.join("unit+.cpp"), unit).map_err(scratch_error)?;
    let paths = source.include_paths.iter().flat_map(|path| [OsString::from("-I"), path.into()]);
    let built = folder.join("unit+.out");
    let contraction: &[&str] = if source.contracts { &[] } else { &["-ffp-contract=off"] };
    let outcome = cxx.run(|command| {
        command
            .args(FLAGS)
            .args(flags)
            .args(contraction)
            .arg("-I.")
            .args(paths)
            .args(["unit+.cpp", "-o", "unit+.out"])
            .args(&source.options)
            .args(["-isystem", SUPPLIED])
            .current_dir(folder)
    })?;
    if outcome.is_known_failure() {
        return Err(source.rejected(&outcome.log));
    }
    // A child inherits an ignored SIGCHLD. GCC resets the signal for itself, but Clang does not.
    if outcome.status.is_none() && outcome.log.contains("waiting for child process") {
        let message =
            format!("{cxx} cannot wait for its own children, since this process ignores SIGCHLD");
        return Err(Error::new(ErrorKind::Unsupported, message)
            .with_hint("restore SIGCHLD while compiling, or name g++ in CXX"));
    }
    // If the exit status is unknown, the output file decides: a compiler that fails writes none.
    match fs::read(&built) {
        Ok(image) => fs::remove_file(&built).map(|()| image).map_err(scratch_error),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            Err(source.rejected(&format!("{}the compiler wrote no output", outcome.log)))
        }
        Err(error) => Err(scratch_error(error)),
    }
}
