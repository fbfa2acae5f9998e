//! Identifying the C++ compiler, for the kernel cache's key.
//!
//! The compiler preprocesses an empty input in verbose mode. Its output shows its predefined macros, its search folders
//! and its real command line, whichever variables or wrappers set them.

use std::ffi::OsString;
use std::io::Read;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;
use std::{env, fs};

use gpu_core::{CompilerEnvironment, Error, ErrorKind, Result};
use parking_lot::Mutex;

use crate::cxx::{Cxx, FOR_THIS_CPU};

/// Environment variables that change which programs and libraries the compiler uses, or the options that it passes to
/// them.
const VARIABLES: [&str; 7] = [
    "CXX",
    "CCC_OVERRIDE_OPTIONS",
    "COMPILER_PATH",
    "GCC_EXEC_PREFIX",
    "LD_RUN_PATH",
    "LIBRARY_PATH",
    "SDKROOT",
];

/// Prefixes of the options that make the compiler read a file that no `#include` names.
const READ_FILES: [&str; 7] =
    ["-include", "-imacros", "-fplugin", "-fpass-plugin", "-fprofile", "-fauto-profile", "-load"];

/// Caches the compiler's description until the compiler or the environment changes.
#[derive(Default)]
pub(crate) struct Toolchain(Mutex<Option<(Inputs, Arc<Description>)>>);

pub(crate) struct Description {
    /// The predefined macros, sorted. They show the compiler's version and the features of this CPU that it uses.
    pub(crate) macros: Vec<String>,
    pub(crate) environment: CompilerEnvironment,
    /// Whether the macros have changed since the device was opened. The runtime calls `Compiler::identity` only once,
    /// so its copy may then be stale.
    has_changed: bool,
}

/// Everything that a description depends on.
struct Inputs {
    cxx: Cxx,
    /// All the environment variables, because a wrapper may read any of them.
    variables: Vec<(OsString, OsString)>,
    /// The size and modification time of each file that the command names.
    files: Vec<(u64, Option<SystemTime>)>,
    /// Set when [`Toolchain::command`] finds that the command resolves to a different program.
    is_superseded: bool,
}

impl Toolchain {
    pub(crate) fn describe(&self) -> Result<Arc<Description>> {
        let mut last = self.0.lock();
        if let Some((_, description)) = last.as_ref().filter(|(inputs, _)| inputs.are_current()) {
            return Ok(description.clone());
        }
        let cxx = Cxx::from_environment();
        let inputs = Inputs {
            variables: env::vars_os().collect(),
            files: file_versions(&cxx),
            cxx,
            is_superseded: false,
        };
        let description = Arc::new(query(&inputs, last.as_ref().map(|(_, earlier)| &**earlier))?);
        *last = Some((inputs, description.clone()));
        Ok(description)
    }

    /// Returns the command to compile with.
    ///
    /// `describe` does not search `PATH` again, because that would slow down a cache hit. So this method detects that
    /// the command resolves to a different program, before that program's output can be stored under the old key.
    pub(crate) fn command(&self) -> Cxx {
        let cxx = Cxx::from_environment();
        if let Some((inputs, _)) = self.0.lock().as_mut().filter(|(inputs, _)| inputs.cxx != cxx) {
            inputs.is_superseded = true;
        }
        cxx
    }
}

impl Inputs {
    fn are_current(&self) -> bool {
        !self.is_superseded
            && self.files == file_versions(&self.cxx)
            && self.variables == env::vars_os().collect::<Vec<_>>()
    }
}

fn file_versions(cxx: &Cxx) -> Vec<(u64, Option<SystemTime>)> {
    let paths = cxx.words.iter().map(Path::new).filter(|path| path.is_absolute());
    let files = paths.filter_map(|path| path.metadata().ok());
    files.map(|metadata| (metadata.len(), metadata.modified().ok())).collect()
}

/// Runs the compiler to describe it. `earlier` is the previous description, if there was one.
fn query(inputs: &Inputs, earlier: Option<&Description>) -> Result<Description> {
    let arguments = ["-dM", "-E", "-v", "-x", "c++", "-"];
    let answer =
        inputs.cxx.run(|command| command.args(FOR_THIS_CPU).args(arguments).env("LC_ALL", "C"))?;
    let failed = answer.is_known_failure() || answer.output.is_empty();
    let folders = if failed { None } else { search_list(&answer.log) };
    let Some(folders) = folders else {
        let message = format!("{} does not list its macros and its include folders", inputs.cxx);
        return Err(Error::new(ErrorKind::Unsupported, message));
    };
    let mut macros: Vec<String> = answer.output.lines().map(str::to_owned).collect();
    macros.sort_unstable();
    let has_changed =
        earlier.is_some_and(|earlier| earlier.has_changed || earlier.macros != macros);

    let mut environment = CompilerEnvironment::default();
    (environment.system_paths, environment.include_paths) =
        folders.into_iter().partition(|folder| is_packaged(folder));
    environment.options =
        inputs.cxx.options().chain(options_that_read_files(&answer.log)).collect();
    // An unmodified compiler is identified by its macros alone, so that its key is the same on every machine.
    let variables = VARIABLES.map(env::var_os);
    if has_changed
        || variables.iter().any(Option::is_some)
        || inputs.cxx.words.first().is_some_and(is_script)
    {
        environment
            .settings
            .push(format!("{variables:?} {:?} {macros:?}\n{}", inputs.files, answer.log));
    }
    Ok(Description { macros, environment, has_changed })
}

/// Reads the header search folders from a verbose log, including those that were skipped because they do not exist.
fn search_list(log: &str) -> Option<Vec<PathBuf>> {
    let (before, list) = log.split_once("search starts here:")?;
    let (list, _) = list.split_once("End of search list.")?;
    let listed = list.lines().filter_map(|line| line.strip_prefix(' '));
    let absent = before.lines().filter_map(|line| {
        line.strip_prefix("ignoring nonexistent directory \"")?.strip_suffix('"')
    });
    // The compiler runs in a scratch folder, so a relative path can find only the source's own in-memory headers.
    Some(listed.chain(absent).map(PathBuf::from).filter(|path| path.is_absolute()).collect())
}

fn options_that_read_files(log: &str) -> impl Iterator<Item = String> {
    let commands = log.lines().filter(|line| line.starts_with(' '));
    let words = commands.flat_map(str::split_whitespace).map(|word| word.trim_matches('"'));
    words.filter(|word| READ_FILES.iter().any(|start| word.starts_with(start))).map(str::to_owned)
}

/// Returns whether only the system's package manager writes to `folder`.
fn is_packaged(folder: &Path) -> bool {
    let mut plain = PathBuf::new();
    for part in folder.components() {
        match part {
            Component::ParentDir => _ = plain.pop(),
            _ => plain.push(part),
        }
    }
    let roots = ["/usr/include", "/usr/lib", "/usr/lib64", "/Library/Developer", "/Applications"];
    roots.iter().any(|root| plain.starts_with(root))
}

fn is_script(program: &OsString) -> bool {
    let mut start = [0; 2];
    fs::File::open(program).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == *b"#!"
}
