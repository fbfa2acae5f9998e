//! What the C++ compiler says about itself, for the kernel cache's key.
//!
//! It is asked to preprocess nothing, verbosely. That shows its macros, the folders that it searches and its real
//! command line, whichever variable or wrapper set them.

use std::ffi::OsString;
use std::io::Read;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;
use std::{env, fs};

use gpu_core::{CompilerEnvironment, Error, ErrorKind, Result};
use parking_lot::Mutex;

use crate::compiler::FOR_THIS_CPU;
use crate::cxx::Cxx;

/// Variables that change which programs and libraries the compiler uses, or what it tells them.
const VARIABLES: [&str; 7] = [
    "CXX",
    "CCC_OVERRIDE_OPTIONS",
    "COMPILER_PATH",
    "GCC_EXEC_PREFIX",
    "LD_RUN_PATH",
    "LIBRARY_PATH",
    "SDKROOT",
];

/// The starts of the options on the real command line that read a file which no `#include` names.
const READ_FILES: [&str; 7] =
    ["-include", "-imacros", "-fplugin", "-fpass-plugin", "-fprofile", "-fauto-profile", "-load"];

/// The compiler's last answer, which is kept until the compiler or the environment changes.
#[derive(Default)]
pub(crate) struct Toolchain(Mutex<Option<(Circumstances, Arc<Description>)>>);

pub(crate) struct Description {
    /// Its predefined macros, sorted. They give its version, and each feature of this CPU that it would use.
    pub(crate) macros: Vec<String>,
    pub(crate) environment: CompilerEnvironment,
    /// Whether it has given other macros since the device was opened, so that the identity may be out of date.
    has_changed: bool,
}

/// What an answer depends on. A wrapper may read any variable.
struct Circumstances {
    cxx: Cxx,
    variables: Vec<(OsString, OsString)>,
    /// The size and the time of change of each file that the command names.
    files: Vec<(u64, Option<SystemTime>)>,
    /// Whether the command has since been seen to lead to another program.
    is_superseded: bool,
}

impl Toolchain {
    pub(crate) fn describe(&self) -> Result<Arc<Description>> {
        let mut last = self.0.lock();
        if let Some((_, description)) = last.as_ref().filter(|(then, _)| then.still_hold()) {
            return Ok(description.clone());
        }
        let cxx = Cxx::from_environment();
        let now = Circumstances {
            variables: env::vars_os().collect(),
            files: stamps(&cxx),
            cxx,
            is_superseded: false,
        };
        let description = Arc::new(ask(&now, last.as_ref().map(|(_, earlier)| &**earlier))?);
        *last = Some((now, description.clone()));
        Ok(description)
    }

    /// The command to compile with. Searching `PATH` would slow a cache hit, so this is where a command that now
    /// leads to another program is noticed, before what it makes can be stored under the old one's key.
    pub(crate) fn command(&self) -> Cxx {
        let cxx = Cxx::from_environment();
        if let Some((then, _)) = self.0.lock().as_mut().filter(|(then, _)| then.cxx != cxx) {
            then.is_superseded = true;
        }
        cxx
    }
}

impl Circumstances {
    fn still_hold(&self) -> bool {
        !self.is_superseded
            && self.files == stamps(&self.cxx)
            && self.variables == env::vars_os().collect::<Vec<_>>()
    }
}

fn stamps(cxx: &Cxx) -> Vec<(u64, Option<SystemTime>)> {
    let paths = cxx.words.iter().map(Path::new).filter(|path| path.is_absolute());
    let files = paths.filter_map(|path| path.metadata().ok());
    files.map(|facts| (facts.len(), facts.modified().ok())).collect()
}

fn ask(now: &Circumstances, earlier: Option<&Description>) -> Result<Description> {
    let arguments = ["-dM", "-E", "-v", "-x", "c++", "-"];
    let answer = now.cxx.run(|it| it.args(FOR_THIS_CPU).args(arguments).env("LC_ALL", "C"))?;
    let folders = search_list(&answer.log);
    let Some(folders) = folders.filter(|_| !answer.is_known_failure() && !answer.output.is_empty())
    else {
        let message = format!("{} does not list its macros and its folders of headers", now.cxx);
        return Err(Error::new(ErrorKind::Unsupported, message));
    };
    let mut macros: Vec<String> = answer.output.lines().map(str::to_owned).collect();
    macros.sort_unstable();
    let has_changed = earlier.is_some_and(|it| it.has_changed || it.macros != macros);

    let mut environment = CompilerEnvironment::default();
    (environment.system_paths, environment.include_paths) =
        folders.into_iter().partition(|it| is_packaged(it));
    environment.options = now.cxx.options().chain(options_that_read_files(&answer.log)).collect();
    // A compiler that nothing has altered is known by its macros alone, and so is the same on every machine.
    let variables = VARIABLES.map(env::var_os);
    if has_changed
        || variables.iter().any(Option::is_some)
        || now.cxx.words.first().is_some_and(is_script)
    {
        environment
            .settings
            .push(format!("{variables:?} {:?} {macros:?}\n{}", now.files, answer.log));
    }
    Ok(Description { macros, environment, has_changed })
}

/// The folders that a verbose log says are searched for headers, or would be if they existed.
fn search_list(log: &str) -> Option<Vec<PathBuf>> {
    let (before, list) = log.split_once("search starts here:")?;
    let (list, _) = list.split_once("End of search list.")?;
    let listed = list.lines().filter_map(|line| line.strip_prefix(' '));
    let absent = before.lines().filter_map(|line| {
        line.strip_prefix("ignoring nonexistent directory \"")?.strip_suffix('"')
    });
    // The compiler runs in a scratch folder, so a relative path can find only the source's own named headers.
    Some(listed.chain(absent).map(PathBuf::from).filter(|path| path.is_absolute()).collect())
}

fn options_that_read_files(log: &str) -> impl Iterator<Item = String> {
    let commands = log.lines().filter(|line| line.starts_with(' '));
    let words = commands.flat_map(str::split_whitespace).map(|word| word.trim_matches('"'));
    words.filter(|word| READ_FILES.iter().any(|start| word.starts_with(start))).map(str::to_owned)
}

/// Whether only the system's package manager writes there.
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
