//! Compiling kernels with the instrumentation, and linking them with the hooks.

use std::fs;

use gpu_core::{Result, Source};

use crate::invocation::Invocation;
use crate::scratch::scratch_error;

/// What goes into the prelude before `fibers.h`, and what goes after `prelude.h`.
pub(crate) const DECLARATIONS: [&str; 2] =
    [include_str!("declarations.h"), include_str!("entry.h")];
const HOOKS: &str = include_str!("hooks.cpp");

/// The section of the library that holds the source's name on one line, and then its text. Reports quote from it.
pub(super) const SOURCE_SECTION: &str = ".gpu_source";

/// Reports need the debugging information and the frame pointers.
const FLAGS: [&str; 6] = [
    "-c",
    "-gdwarf-4",
    "-gz=none",
    "-fno-omit-frame-pointer",
    "-fno-optimize-sibling-calls",
    "-fsanitize=thread,integer-divide-by-zero,shift-exponent,alignment",
];
/// A barrier is known by its address, and a read that the source does not make could be a false report. So the compiler
/// must not duplicate or move code. GCC needs `-Og` to inline at all.
const GCC_FLAGS: [&str; 6] = [
    "-Og",
    "-fno-var-tracking",
    "-fno-thread-jumps",
    "-fsanitize=bounds",
    "--param=tsan-instrument-func-entry-exit=0",
    "-Wno-tsan",
];
const CLANG_FLAGS: [&str; 6] = [
    "-O0",
    "-fsanitize=array-bounds",
    "-mllvm",
    "-tsan-instrument-func-entry-exit=0",
    "-mllvm",
    "-tsan-instrument-read-before-write",
];
const LINK_FLAGS: [&str; 3] =
    ["kernels+.o", "hooks+.o", "-Wl,--wrap=memcpy,--wrap=memmove,--wrap=memset"];

/// Returns what every checked library is built from, besides the prelude, for the kernel cache's key.
pub(crate) fn fixed_inputs() -> String {
    format!("{FLAGS:?} {GCC_FLAGS:?} {CLANG_FLAGS:?} {LINK_FLAGS:?}\n{HOOKS}")
}

/// Returns an expression for the function that checks the kernel at `address`.
pub(crate) fn checked_entry(address: &str) -> String {
    format!("&gpu_host::Checked<{address}>::run")
}

/// Builds `unit` into a checked library. `compile` and `link` are the flags that an unchecked one would get.
pub(crate) fn build_library(
    compiler: Invocation<'_>,
    is_clang: bool,
    unit: &str,
    compile: &[&str],
    link: &[&str],
) -> Result<Vec<u8>> {
    let Invocation { folder, source, .. } = compiler;
    let write =
        |name: &str, bytes: &[u8]| fs::write(folder.join(name), bytes).map_err(scratch_error);
    write("source+.txt", format!("{}\n{}", source.name, source.text).as_bytes())?;
    let unit = format!(
        "asm(\".pushsection {SOURCE_SECTION}\\n.incbin \\\"source+.txt\\\"\\n.popsection\");\n{unit}"
    );
    let own_flags: &[&str] = if is_clang { &CLANG_FLAGS } else { &GCC_FLAGS };
    // These flags come after the source's options, which may set another level of optimisation.
    write("kernels+.o", &compiler.build(&unit, compile, &[&FLAGS, own_flags].concat())?)?;
    let without_options = Invocation { source: &Source::new(""), ..compiler };
    write("hooks+.o", &without_options.build(HOOKS, &["-c", "-O2"], &[])?)?;
    compiler.build("", &[link, &LINK_FLAGS].concat(), &[])
}
