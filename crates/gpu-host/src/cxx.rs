//! Finding the system's C++ compiler, and running it without a shell.

use std::ffi::{OsStr, OsString};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::{env, thread};

use gpu_core::{Error, ErrorKind, Result};

/// The flags that make the compiler use all the features of this machine's CPU.
pub(crate) const FOR_THIS_CPU: &[&str] =
    if cfg!(target_arch = "x86_64") { &["-march=native"] } else { &[] };

/// The compiler command: the value of `CXX`, or else `c++`. As with make, it may include a wrapper and flags.
#[derive(PartialEq)]
pub(crate) struct Cxx {
    /// The command as the user wrote it, for messages.
    written: String,
    /// The program and its arguments. Paths of programs are absolute, because the compiler runs in another folder.
    pub(crate) words: Vec<OsString>,
}

/// The result of one run of the compiler.
pub(crate) struct Outcome {
    /// The exit status. It is unknown if this process ignores `SIGCHLD` or reaps its children in a handler.
    pub(crate) status: Option<ExitStatus>,
    /// Standard output.
    pub(crate) output: String,
    /// Standard error.
    pub(crate) log: String,
}

impl Cxx {
    pub(crate) fn from_environment() -> Self {
        let whole = env::var_os("CXX").filter(|value| !value.to_string_lossy().trim().is_empty());
        let whole = whole.unwrap_or("c++".into());
        let written = whole.to_string_lossy().into_owned();
        // If the whole value names a file, it is one word, even if it contains spaces.
        let mut words: Vec<OsString> = if is_path_of_file(&whole) {
            vec![whole]
        } else {
            written.split_whitespace().map(OsString::from).collect()
        };
        for (index, word) in words.iter_mut().take_while(|word| !is_option(word)).enumerate() {
            let path = match index {
                _ if is_path_of_file(word) => Some(PathBuf::from(&word)),
                0 => find_on_path(word),
                _ => None,
            };
            if let Some(path) = path.and_then(|path| std::path::absolute(path).ok()) {
                *word = path.into();
            }
        }
        Self { written, words }
    }

    /// Returns the flags that are part of the command.
    pub(crate) fn options(&self) -> impl Iterator<Item = String> {
        let options = self.words.iter().skip_while(|word| !is_option(word));
        options.map(|word| word.to_string_lossy().into_owned())
    }

    /// Runs the compiler and waits for it. `prepare` adds the arguments.
    pub(crate) fn run(
        &self,
        prepare: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Result<Outcome> {
        let mut words = self.words.iter();
        let mut command = Command::new(words.next().map_or(OsStr::new(""), |word| word));
        command.args(words).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = prepare(&mut command).spawn().map_err(|error| self.cannot_run(&error))?;
        let printed = read_pipes(&mut child);
        let status = child.wait().ok();
        let (output, log) = printed.map_err(|error| self.cannot_run(&error))?;
        match status {
            // Being killed by a signal, as on running out of memory, does not mean that the source is wrong.
            Some(status) if status.code().is_none() => Err(Error::new(
                ErrorKind::Driver,
                format!("{self} was stopped by {status}\n{log}").trim_end().to_owned(),
            )),
            _ => Ok(Outcome { status, output, log }),
        }
    }

    fn cannot_run(&self, error: &io::Error) -> Error {
        let message = format!("cannot run {self}: {error}");
        match error.kind() {
            io::ErrorKind::NotFound => Error::new(ErrorKind::Unsupported, message).with_hint(
                "kernels on the host need g++ or clang++; install one, or name it in CXX",
            ),
            io::ErrorKind::PermissionDenied => Error::new(ErrorKind::Unsupported, message),
            // The process may be temporarily out of file descriptors, memory or processes.
            _ => Error::new(ErrorKind::Driver, message),
        }
    }
}

impl std::fmt::Display for Cxx {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the C++ compiler `{}`", self.written)
    }
}

impl Outcome {
    pub(crate) fn is_known_failure(&self) -> bool {
        self.status.is_some_and(|status| !status.success())
    }
}

/// Reads standard output and standard error to their ends, both at once so that neither pipe fills up.
fn read_pipes(child: &mut Child) -> io::Result<(String, String)> {
    fn read(pipe: Option<impl Read>) -> io::Result<String> {
        let mut bytes = Vec::new();
        pipe.map_or(Ok(0), |mut pipe| pipe.read_to_end(&mut bytes))?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
    let output = child.stdout.take();
    let log = child.stderr.take();
    thread::scope(|scope| {
        let reader = thread::Builder::new().spawn_scoped(scope, || read(log))?;
        let output = read(output);
        let log = reader.join().map_err(|_| io::Error::other("its log could not be read"))?;
        Ok((output?, log?))
    })
}

fn is_option(word: &OsStr) -> bool {
    matches!(word.as_encoded_bytes().first(), Some(b'-' | b'@'))
}

/// Returns whether `word` is a path to an existing file. As in a shell, a bare name never means a file in the current
/// folder.
fn is_path_of_file(word: &OsStr) -> bool {
    let path = Path::new(word);
    path.components().nth(1).is_some() && path.is_file()
}

fn find_on_path(name: &OsStr) -> Option<PathBuf> {
    let is_program = |path: &PathBuf| {
        path.metadata().is_ok_and(|metadata| {
            #[cfg(unix)]
            if std::os::unix::fs::MetadataExt::mode(&metadata) & 0o111 == 0 {
                return false;
            }
            metadata.is_file()
        })
    };
    if Path::new(name).components().count() != 1 {
        return None;
    }
    let folders = env::var_os("PATH")?;
    env::split_paths(&folders).map(|folder| folder.join(name)).find(is_program)
}
