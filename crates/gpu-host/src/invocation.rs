//! One run of the C++ compiler on a translation unit.

use std::ffi::OsString;
use std::path::Path;
use std::{fs, io};

use gpu_core::{Error, ErrorKind, Result, Source};

use crate::cxx::Cxx;
use crate::scratch::scratch_error;

/// The source's folder within the scratch folder. The compiler resolves an include relative to the source first. The
/// deep nesting keeps `#include "../x.h"` from finding a file in the system's temporary folder, to which any user can
/// write.
pub(crate) const NESTING: &str = "s/c/r/a/t/c/h/_";

/// The folder of the headers that the runtime supplies, relative to the source's.
pub(crate) const SUPPLIED: &str = "../supplied";

/// The file that the compiler takes the table of kernels to be in. The name explains an error there.
pub(crate) const TABLE_FILE: &str =
    "the table of kernels, each of which must return void and have its own name";

pub(crate) const FLAGS: [&str; 13] = [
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

/// A compiler, the folder that it runs in, and the source whose options it gets.
#[derive(Clone, Copy)]
pub(crate) struct Invocation<'a> {
    pub(crate) cxx: &'a Cxx,
    pub(crate) folder: &'a Path,
    pub(crate) source: &'a Source,
}

impl Invocation<'_> {
    /// Compiles `unit`, and returns the contents of the output file. The source's options can override `flags`, but not
    /// `last_flags`.
    pub(crate) fn build(self, unit: &str, flags: &[&str], last_flags: &[&str]) -> Result<Vec<u8>> {
        let Self { cxx, folder, source } = self;
        fs::write(folder.join("unit+.cpp"), unit).map_err(scratch_error)?;
        let paths =
            source.include_paths.iter().flat_map(|path| [OsString::from("-I"), path.into()]);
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
                .args(last_flags)
                .args(["-isystem", SUPPLIED])
                .current_dir(folder)
        })?;
        if outcome.is_known_failure() {
            return Err(source.rejected(&outcome.log));
        }
        // A child inherits an ignored SIGCHLD. GCC resets the signal for itself, but Clang does not.
        if outcome.status.is_none() && outcome.log.contains("waiting for child process") {
            let message = format!(
                "{cxx} cannot wait for its own children, since this process ignores SIGCHLD"
            );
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
}
