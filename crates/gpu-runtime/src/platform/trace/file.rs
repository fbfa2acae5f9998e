//! The trace's file. It is a JSON array with one event on each line, and is complete again after every write.

use std::ffi::OsString;
use std::fs::{File, TryLockError};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use super::json;

const END: &str = "\n]\n";

pub(super) struct TraceFile {
    pub(super) path: PathBuf,
    file: File,
    /// Where `END` starts. It is `None` for a pipe or a terminal, whose array stays open, as the format allows.
    end: Option<u64>,
    /// Events, each of which starts with a comma.
    pub(super) unwritten: String,
}

impl TraceFile {
    /// Child processes inherit the variable that names the file. So if another process is writing it, this one puts its
    /// id before the extension.
    pub(super) fn create(path: &Path) -> io::Result<Self> {
        match Self::create_unless_taken(path) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                let mut extension = OsString::from(std::process::id().to_string());
                extension.extend(path.extension().into_iter().flat_map(|it| [".".as_ref(), it]));
                Self::create_unless_taken(&path.with_extension(extension))
            }
            created => created,
        }
    }

    fn create_unless_taken(path: &Path) -> io::Result<Self> {
        let file = File::options().write(true).create(true).truncate(false).open(path)?;
        let is_regular = file.metadata()?.is_file();
        if is_regular {
            // A file system that has no locks gives another error, and the file is then written without one.
            if let Err(taken @ TryLockError::WouldBlock) = file.try_lock() {
                return Err(taken.into());
            }
            file.set_len(0)?;
        }
        let end = is_regular.then_some(0);
        let mut created = Self { path: path.to_owned(), file, end, unwritten: json::start() };
        created.flush().map(|()| created)
    }

    /// After an error, the file is put back as it was if that is possible.
    pub(super) fn flush(&mut self) -> io::Result<()> {
        let mut text = std::mem::take(&mut self.unwritten);
        let Some(end) = self.end.filter(|_| !text.is_empty()) else {
            return self.file.write_all(text.as_bytes());
        };
        let events = text.len() as u64;
        text += END;
        self.write_at(end, &text).inspect_err(|_| {
            let _ = self.file.set_len(end).and_then(|()| self.write_at(end, END));
        })?;
        self.end = Some(end + events);
        Ok(())
    }

    fn write_at(&mut self, offset: u64, text: &str) -> io::Result<()> {
        self.file.seek(SeekFrom::Start(offset))?;
        self.file.write_all(text.as_bytes())
    }
}
