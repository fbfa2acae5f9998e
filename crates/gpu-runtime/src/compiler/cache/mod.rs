//! The on-disk cache of compiled kernels. A failure to load or store an entry is a cache miss, and never fails a
//! compilation.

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
pub(crate) use self::entry::decode_without_checksum;
pub(crate) use self::key::Key;

/// The reason given for not caching when the cache has no folder.
pub(crate) const OFF: &str = "the kernel cache is off";

const VARIABLE: &str = "GPU_RUNTIME_CACHE";
const DEFAULT_LIMIT: u64 = 512 << 20;
/// The file extension of an entry.
const ENTRY: &str = "gpukernel";
/// The file extension of an entry that is still being written.
const UNFINISHED: &str = "gpukernel-part";
/// An unfinished entry of this age was left by a writer that was killed.
const ABANDONED: Duration = Duration::from_secs(3600);

/// Configures the on-disk cache in which compiled kernels are stored between runs. Any number of processes may share a
/// cache.
///
/// The default folder is `gpu-runtime` in the platform's cache folder. The environment variable `GPU_RUNTIME_CACHE`
/// names another folder, or disables the cache if it is `off`.
/// [`DeviceBuilder::kernel_cache`](crate::DeviceBuilder::kernel_cache) overrides both.
///
/// ```
/// use gpu_runtime::{Device, KernelCache};
///
/// # let temporary = tempfile::tempdir()?;
/// # let folder = temporary.path().join("kernels");
/// let cache = KernelCache::at(folder).limit(64 << 20);
/// let device = Device::builder().kernel_cache(cache.clone()).open()?;
///
/// let source = "KERNEL void one(GLOBAL u32* x) { x[0] = 1; }";
/// assert!(!device.compile(source)?.was_cached());
/// assert!(device.compile(source)?.was_cached());
///
/// assert!(cache.size()? > 0);
/// cache.clear()?;
/// assert_eq!(cache.size()?, 0);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[doc(alias("CUDA_CACHE_PATH"))]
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
    /// Returns a cache in `folder`, which is created when it is first needed.
    ///
    /// Entries are code that will run, so on Unix the cache is not used if another user can write to the folder.
    pub fn at(folder: impl AsRef<Path>) -> Self {
        Self { folder: std::path::absolute(folder).ok(), limit: DEFAULT_LIMIT }
    }

    /// Returns a disabled cache, with which every source is compiled.
    #[doc(alias("CUDA_CACHE_DISABLE"))]
    pub fn off() -> Self {
        Self { folder: None, limit: DEFAULT_LIMIT }
    }

    /// Sets the maximum size in bytes, which is 512 MiB by default. The least recently used entries are evicted first.
    #[doc(alias("CUDA_CACHE_MAXSIZE"))]
    #[must_use]
    pub fn limit(self, bytes: u64) -> Self {
        Self { limit: bytes, ..self }
    }

    /// Returns the cache's folder, or `None` if the cache is disabled.
    pub fn folder(&self) -> Option<&Path> {
        self.folder.as_deref()
    }

    /// Returns the total size of the entries, in bytes.
    ///
    /// # Errors
    /// [`Io`](crate::ErrorKind::Io) if the folder cannot be read, or another user can write to it.
    pub fn size(&self) -> Result<u64> {
        let private = self.folder().filter(|it| it.exists()).map_or(Ok(()), privacy::check_folder);
        let files =
            private.and_then(|()| self.files()).map_err(|error| self.failed("use", &error))?;
        Ok(files.iter().map(|(_, metadata)| metadata.len()).sum())
    }

    /// Removes every entry. Other files in the folder are left alone.
    ///
    /// # Errors
    /// [`Io`](crate::ErrorKind::Io) if the folder cannot be read or an entry cannot be removed.
    pub fn clear(&self) -> Result<()> {
        let cleared =
            self.files().and_then(|all| all.iter().try_for_each(|(path, _)| remove(path)));
        cleared.map_err(|error| self.failed("clear", &error))
    }

    pub(crate) fn load(&self, key: &Key) -> Option<Binary> {
        privacy::check_folder(self.folder()?).ok()?;
        let path = self.path(key)?;
        // Check that it is a regular file first, because opening a named pipe would block.
        fs::metadata(&path)
            .ok()
            .filter(|metadata| metadata.is_file() && metadata.len() <= self.limit)?;
        let mut file = File::open(path).ok()?;
        let mut bytes = Vec::new();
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
        // The entry has been stored, even if older ones cannot be removed.
        let _ = self.evict();
        Ok(())
    }

    /// Removes the least recently used entries beyond the limit, and abandoned unfinished ones. `load` updates an
    /// entry's modification time, so that is its time of last use.
    fn evict(&self) -> io::Result<()> {
        let mut files = self.files()?;
        files.sort_by_key(|(_, metadata)| std::cmp::Reverse(metadata.modified().ok()));
        let mut total_bytes = 0;
        for (path, metadata) in files {
            let unwanted = if path.extension().is_some_and(|it| it == UNFINISHED) {
                metadata.modified()?.elapsed().is_ok_and(|age| age > ABANDONED)
            } else {
                total_bytes += metadata.len();
                total_bytes > self.limit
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

    /// Lists the entries of every format version, including unfinished ones.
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

/// Removes a file. It is not an error if another process has already removed it.
fn remove(path: &Path) -> io::Result<()> {
    fs::remove_file(path)
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
