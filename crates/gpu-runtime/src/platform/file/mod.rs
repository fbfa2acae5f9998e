//! Reading and writing a file at an offset, from several threads, with errors that name the file.

#[cfg(target_os = "linux")]
pub(crate) mod linux;
#[cfg(unix)]
#[path = "unix.rs"]
mod os;
#[cfg(windows)]
#[path = "windows.rs"]
mod os;
#[cfg(feature = "safetensors")]
pub(crate) mod replacement;

use std::fmt::{self, Display};
use std::fs::File;
use std::io;
use std::path::Path;

use gpu_core::{Error, ErrorKind, Result};

/// An open file. It displays as its name.
#[derive(Clone, Copy)]
pub(crate) struct NamedFile<'a> {
    pub(crate) file: &'a File,
    /// Without a path, the system is asked for the name, and only when there is an error to report.
    pub(crate) path: Option<&'a Path>,
}

/// What a file was opened for.
struct Mode {
    reads: bool,
    writes: bool,
    appends: bool,
}

impl NamedFile<'_> {
    /// Checks that the file can be read at any offset, and that it does not end before `end`.
    pub(crate) fn check_readable(self, end: u64) -> Result<()> {
        let (mode, length) = self.inspect("read")?;
        if !mode.reads {
            return Err(self.refusal("read", "it was not opened for reading"));
        }
        match length {
            Some(length) if end > length => Err(Error::new(
                ErrorKind::OutOfBounds,
                format!("cannot read {self} up to byte {end}: it has only {length} bytes"),
            )),
            _ => Ok(()),
        }
    }

    /// Checks that the file can be written at any offset.
    pub(crate) fn check_writable(self) -> Result<()> {
        let (mode, _) = self.inspect("write")?;
        if mode.appends {
            return Err(self
                .refusal("write", "it was opened for appending, so the offset would be ignored")
                .with_hint("open it for writing, and pass its length as the offset"));
        }
        if !mode.writes {
            return Err(self.refusal("write", "it was not opened for writing"));
        }
        Ok(())
    }

    /// Fills `bytes` from the file at `offset`.
    pub(crate) fn read(self, bytes: &mut [u8], offset: u64) -> Result<()> {
        os::read_exact_at(self.file, bytes, offset).map_err(|error| {
            if error.kind() != io::ErrorKind::UnexpectedEof {
                return io_error("read", self, &error);
            }
            let end = offset + bytes.len() as u64;
            let message =
                format!("cannot read {self} up to byte {end}: it was cut short during the read");
            Error::new(ErrorKind::Io, message)
        })
    }

    /// Writes all of `bytes` to the file at `offset`.
    pub(crate) fn write(self, bytes: &[u8], offset: u64) -> Result<()> {
        os::write_all_at(self.file, bytes, offset).map_err(|error| io_error("write", self, &error))
    }

    /// Returns the file's mode, and its length unless it is a device. It refuses a file that has no offsets.
    fn inspect(self, verb: &str) -> Result<(Mode, Option<u64>)> {
        let failed = |error| io_error(verb, self, &error);
        let metadata = self.file.metadata().map_err(failed)?;
        if metadata.is_dir() {
            return Err(self.refusal(verb, "it is a folder"));
        }
        if !metadata.is_file() && io::Seek::stream_position(&mut &*self.file).is_err() {
            return Err(self
                .refusal(verb, "it is a pipe, a socket or a terminal, and so cannot seek")
                .with_hint("use a regular file, or pass the data through a slice and `copy`"));
        }
        Ok((os::mode(self.file).map_err(failed)?, metadata.is_file().then_some(metadata.len())))
    }

    fn refusal(self, verb: &str, reason: &str) -> Error {
        Error::new(ErrorKind::InvalidValue, format!("cannot {verb} {self}: {reason}"))
    }
}

impl Display for NamedFile<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.path {
            Some(path) => path.display().fmt(f),
            None => f.write_str(&os::name(self.file)),
        }
    }
}

/// Makes the error "cannot `verb` `name`: cause". Its code is the system's error number.
pub(crate) fn io_error(verb: &str, name: impl Display, error: &io::Error) -> Error {
    let cause = error.to_string();
    let described = |cause| Error::new(ErrorKind::Io, format!("cannot {verb} {name}: {cause}"));
    match error.raw_os_error() {
        Some(code) => described(cause.trim_end_matches(&format!(" (os error {code})")))
            .with_status(code, "errno"),
        None => described(&cause),
    }
}
