//! Compiled kernels on disk. Whatever goes wrong here is a miss, never an error.

mod entry;
mod key;
mod options;
mod privacy;

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use gpu_core::{Binary, Error, ErrorKind, Result};

#[cfg(fuzzing)]
pub(crate) use self::entry::decode_unsealed;
pub(crate) use self::key::Key;

/// Why nothing is cached when there is no folder.
pub(crate) const OFF: &str = "the kernel cache is off";

const VARIABLE: &str = "GPU_RUNTIME_CACHE";
const DEFAULT_LIMIT: u64 = 512 << 20;
const ENTRY: &str = "gpukernel";
const UNFINISHED: &str = "gpukernel-part";
/// An unfinished entry of this age was left by a writer that was killed.
const ABANDONED: Duration = Duration::from_secs(3600);

/// Where compiled kernels are kept from one run to the next. Any number of processes may share one.
///
/// The default is `gpu-runtime` in the platform's cache folder. `GPU_RUNTIME_CACHE` names another folder, or
/// is `off`. [`DeviceBuilder::kernel_cache`](crate::DeviceBuilder::kernel_cache) overrides both.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KernelCache {
    folder: Option<PathBuf>,
    limit: u64,
}

impl Default for KernelCache {
    fn default() -> Self {
        let named = std::env::var_os(VARIABLE).unwrap_or_default();
        match named.to_string_lossy().trim().to_lowercase().as_str() {
            "" => {
                dirs::cache_dir().map_or(Self::off(), |folder| Self::at(folder.join("gpu-runtime")))
            }
            "off" | "0" | "false" | "no" => Self::off(),
            _ => Self::at(named),
        }
    }
}

impl KernelCache {
    /// A cache in `folder`, which is made when first needed. It is passed over if another user can write it.
    pub fn at(folder: impl AsRef<Path>) -> Self {
        Self { folder: std::path::absolute(folder).ok(), limit: DEFAULT_LIMIT }
    }

    /// No cache: every source is compiled.
    pub fn off() -> Self {
        Self { folder: None, limit: DEFAULT_LIMIT }
    }

    /// Sets the most bytes that it holds, 512 MiB by default. The least recently used entries go first.
    #[must_use]
    pub fn limit(self, bytes: u64) -> Self {
        Self { limit: bytes, ..self }
    }

    /// Its folder, unless it is off.
    pub fn folder(&self) -> Option<&Path> {
        self.folder.as_deref()
    }

    /// The bytes that it holds now.
    ///
    /// # Errors
    /// [`Io`](ErrorKind::Io) if the folder cannot be read, or is passed over because another user can write it.
    pub fn size(&self) -> Result<u64> {
        let private = self.folder().filter(|it| it.exists()).map_or(Ok(()), privacy::check_folder);
        let files =
            private.and_then(|()| self.files()).map_err(|error| self.failed("use", &error))?;
        Ok(files.iter().map(|(_, facts)| facts.len()).sum())
    }

    /// Removes every entry, and nothing else from the folder.
    pub fn clear(&self) -> Result<()> {
        let cleared =
            self.files().and_then(|all| all.iter().try_for_each(|(path, _)| remove(path)));
        cleared.map_err(|error| self.failed("clear", &error))
    }

    pub(crate) fn load(&self, key: &Key) -> Option<Binary> {
        privacy::check_folder(self.folder()?).ok()?;
        let path = self.path(key)?;
        // Opening a pipe would block.
        fs::metadata(&path).ok().filter(|facts| facts.is_file() && facts.len() <= self.limit)?;
        let (mut file, mut bytes) = (File::open(path).ok()?, Vec::new());
        privacy::check(&file.metadata().ok()?).ok()?;
        file.read_to_end(&mut bytes).ok()?;
        let _ = file.set_modified(SystemTime::now());
        entry::decode(key, &bytes)
    }

    /// Stores an entry, or says why it could not.
    pub(crate) fn store(&self, key: &Key, binary: &Binary) -> Result<(), String> {
        let (folder, path) = self.folder().zip(self.path(key)).ok_or(OFF)?;
        let bytes =
            entry::encode(key, binary).ok_or("the backend does not describe its kernels")?;
        if bytes.len() as u64 > self.limit {
            return Err(format!(
                "its {} bytes are more than the cache's limit of {}",
                bytes.len(),
                self.limit
            ));
        }
        let write = || -> io::Result<()> {
            privacy::make_folder(folder)?;
            let prefix = gpu_core::scratch::unique_prefix();
            let suffix = format!(".{UNFINISHED}");
            let mut file =
                tempfile::Builder::new().prefix(&prefix).suffix(&suffix).tempfile_in(folder)?;
            file.write_all(&bytes)?;
            file.as_file().set_modified(SystemTime::now())?;
            file.persist(path)?;
            Ok(())
        };
        write().map_err(|error| self.failed("write", &error).message().to_owned())?;
        // The entry is there, whether or not older ones can be removed.
        let _ = self.evict();
        Ok(())
    }

    fn evict(&self) -> io::Result<()> {
        let mut files = self.files()?;
        files.sort_by_key(|(_, facts)| std::cmp::Reverse(facts.modified().ok()));
        let mut kept = 0;
        for (path, facts) in files {
            let unwanted = if path.extension().is_some_and(|it| it == UNFINISHED) {
                facts.modified()?.elapsed().is_ok_and(|age| age > ABANDONED)
            } else {
                kept += facts.len();
                kept > self.limit
            };
            if unwanted {
                remove(&path)?;
            }
        }
        Ok(())
    }

    fn path(&self, key: &Key) -> Option<PathBuf> {
        Some(self.folder()?.join(format!("{key}.{ENTRY}")))
    }

    /// Entries of every version, and unfinished ones.
    fn files(&self) -> io::Result<Vec<(PathBuf, fs::Metadata)>> {
        let entries = match self.folder().map(fs::read_dir) {
            Some(Err(error)) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            Some(Ok(entries)) => entries,
            _ => return Ok(Vec::new()),
        };
        let is_ours =
            |path: &Path| path.extension().is_some_and(|it| it == ENTRY || it == UNFINISHED);
        let ours = entries.flatten().filter(|file| is_ours(&file.path()));
        Ok(ours
            .filter_map(|file| Some((file.path(), file.metadata().ok().filter(|it| !it.is_dir())?)))
            .collect())
    }

    fn failed(&self, verb: &str, error: &io::Error) -> Error {
        let folder = self.folder().unwrap_or(Path::new("")).display();
        Error::new(ErrorKind::Io, format!("cannot {verb} the kernel cache {folder}: {error}"))
    }
}

/// Another process may have been quicker.
fn remove(path: &Path) -> io::Result<()> {
    fs::remove_file(path)
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
