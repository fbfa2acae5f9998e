//! Compiling kernels into a shared library with the system's C++ compiler.
//!
//! There are two passes. The first is unoptimised; it checks the source and reveals its kernels. The second appends a
//! table with an entry point for each kernel. An entry point is a loop over items, into which the kernel is inlined.
//!
//! The text of this crate's `.h` files is part of the kernel cache's key, so even editing a comment in one makes
//! every cached kernel miss.

use std::ffi::CStr;
use std::path::Path;
use std::{env, fs, io};

use gpu_core::{
    Binary, Compiler, CompilerEnvironment, KernelInfo, LoadedKernel, Memory, ModuleHandle, Result,
    Source, headers,
};
use gpu_cxx::if_rejected;
use gpu_cxx::probe::{self, Naming};

use crate::context::HostContext;
use crate::cxx::FOR_THIS_CPU;
use crate::invocation::{FLAGS, Invocation, NESTING, SUPPLIED, TABLE_FILE};
use crate::module::{Module, TABLE_SYMBOL};
use crate::scratch::{private_folder, scratch_error};
use crate::{check, frames};

const LINK_FLAGS: &[&str] = if cfg!(target_os = "linux") {
    &["-shared", "-Wl,-Bsymbolic", "-Wl,--no-undefined"]
} else {
    &["-shared"]
};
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
        let compiler = Invocation { cxx: &cxx, folder, source };
        let is_checked = self.checked.is_some();
        let first_pass = |keywords: &str| {
            let setup =
                "#define GPU_PROBE_FUNCTION\n#define GPU_PROBE_KERNEL __attribute__((used))\n";
            let unit =
                source.unit(&[keywords, setup, probe::DECLARATIONS].concat(), &prelude(is_checked));
            compiler.build(&unit, &["-c"], &[]).map(|object| (unit, object))
        };
        let (unit, object) = first_pass("")
            .or_else(|error| if_rejected(error, || first_pass(gpu_cxx::C99_KEYWORDS)))?;
        let mut kernels = gpu_cxx::kernels_in_object(&object)?;
        let named = |name: &String| KernelInfo::new(name.clone(), name.clone(), None);
        kernels.extend(source.instances.iter().map(named));

        // The first pass does not instantiate templates, so it does not show whether they wait.
        let waits = !source.instances.is_empty()
            || gpu_cxx::symbols_in_object(&object)?.iter().any(|it| it.contains("start_switching"));
        // A compiler names itself in its output.
        let is_clang = object.windows(13).any(|bytes| bytes == b"clang version");
        let second_pass = |naming: Naming, is_guarded: bool| {
            let mut flags = [&["-O3"], FOR_THIS_CPU].concat();
            if cfg!(target_os = "linux") {
                flags.extend(["-fno-semantic-interposition", "-fno-plt"]);
            }
            let mut whole = [unit.clone(), table(&kernels, naming, waits, is_checked)].concat();
            whole += &probe::questions(&kernels, naming, |_| true);
            if is_guarded {
                flags.extend(guard_flags(is_clang));
                whole.insert_str(0, DIVISION);
            }
            if is_checked {
                check::build_library(compiler, is_clang, &whole, &flags, LINK_FLAGS)
            } else {
                compiler.build(&whole, &[LINK_FLAGS, &flags].concat(), &[])
            }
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
        let prelude = prelude(self.checked.is_some());
        let checks = self.checked.as_ref().map(|_| check::fixed_inputs()).unwrap_or_default();
        Some(format!("{variables:?} {FLAGS:?} {macros:?}\n{DIVISION}{prelude}{checks}"))
    }

    fn environment(&self) -> Result<CompilerEnvironment> {
        Ok(self.toolchain.describe()?.environment.clone())
    }

    unsafe fn load(&self, binary: &Binary) -> Result<(ModuleHandle, Vec<LoadedKernel>)> {
        // SAFETY: passed on to the caller.
        let (module, kernels) = unsafe { Module::new(binary, self.checked.is_some()) }?;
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

fn prelude(is_checked: bool) -> String {
    let [before_fibers, after_prelude] = if is_checked { check::DECLARATIONS } else { [""; 2] };
    [
        "#define __GPU_HOST 1\n#define __GPU_FUNCTION\n#define __GPU_SHARED_OFFSET i64\n#define LANE_COUNT 32u\n",
        gpu_cxx::CXX_PRELUDE,
        before_fibers,
        include_str!("fibers.h"),
        include_str!("prelude.h"),
        after_prelude,
        include_str!("builtins.h"),
        gpu_cxx::OVERLOADS,
    ]
    .concat()
}

/// Returns the code of the library's table of kernels. `waits` is whether any of them may reach a barrier or a shuffle.
fn table(kernels: &[KernelInfo], naming: Naming, waits: bool, is_checked: bool) -> String {
    let row = |kernel: &KernelInfo| {
        let address = naming.address(kernel, kernels);
        let address = if is_checked { check::checked_entry(&address) } else { address };
        format!("{{gpu_host::entry<{address}, {waits}>, R\"({})\"}},\n", kernel.name)
    };
    let rows: String = kernels.iter().map(row).collect();
    format!(
        "#line 1 \"{TABLE_FILE}\"\n\
         extern \"C\" KERNEL const gpu_host::Export {TABLE_SYMBOL}[] = {{\n{rows}{{}}}};\n"
    )
}

fn write_supplied_headers(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder.join("gpu"))?;
    let mut supplied = headers::PORTABLE.iter().chain([&headers::ASSERT]);
    supplied.try_for_each(|(name, text)| fs::write(folder.join(name), text))
}

/// Returns the flags that keep a large private array or a division by zero from ending the process.
fn guard_flags(is_clang: bool) -> &'static [&'static str] {
    match (cfg!(all(target_os = "linux", target_arch = "x86_64")), is_clang) {
        // Clang's own assembler does not apply the macros of `division.h` to generated code.
        (true, true) => &["-fstack-usage", "-fno-integrated-as"],
        // GCC would turn a division that it knows to be by zero into a trap.
        (true, false) => &["-fstack-usage", "-fno-isolate-erroneous-paths-dereference"],
        (false, _) => &["-fstack-usage"],
    }
}
