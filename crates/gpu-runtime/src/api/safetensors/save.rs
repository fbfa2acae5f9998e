//! [`Saver`]: writing tensors to a file, atomically.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::fmt;
use std::path::Path;

use gpu_core::{Error, ErrorKind, Result};
use safetensors::tensor::{Metadata, TensorInfo};

use super::tensor::Bytes;
use super::{TensorView, header};
use crate::Stream;
use crate::platform::file::replacement::Replacement;
use crate::transfer::{FileCopy, write_from_host};

/// Collects tensors and metadata, and saves them as one file.
///
/// A save is atomic. It writes a temporary file in the same folder and then renames it, so the disk needs room for both
/// the old file and the new. The new file keeps the old one's permissions. A symbolic link is replaced, not followed.
///
/// ```
/// use gpu_runtime::safetensors::{Model, Saver, TensorView};
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("model.safetensors");
/// # let stream = gpu_runtime::Device::open_default()?.stream();
/// let bias = stream.upload(&[0.5f32, 1.5])?;
/// Saver::new()
///     .tensor("bias", TensorView::new(&bias, [2])?)
///     .metadata([("format", "pt")])
///     .save(&stream, &path)?;
///
/// // What was loaded can be saved as it is.
/// let model = Model::open(&path)?;
/// let tensors = model.load(&stream)?;
/// Saver::new().tensors(&tensors).metadata(model.metadata()).sync(false).save(&stream, &path)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "a saver does nothing until `save` is called"]
pub struct Saver<'a> {
    tensors: Vec<(String, TensorView<'a>)>,
    metadata: HashMap<String, String>,
    sync: bool,
    on_progress: Box<dyn FnMut(u64, u64) -> Result<()> + 'a>,
}

impl<'a> Saver<'a> {
    /// Creates a saver with no tensors.
    pub fn new() -> Self {
        Self {
            tensors: Vec::new(),
            metadata: HashMap::new(),
            sync: true,
            on_progress: Box::new(|_, _| Ok(())),
        }
    }

    /// Adds a tensor. Several may share memory, and each is then written in full.
    pub fn tensor(self, name: impl Into<String>, tensor: impl Into<TensorView<'a>>) -> Self {
        self.tensors([(name, tensor)])
    }

    /// Adds pairs of a name and a tensor, such as a reference to what [`Model::load`](super::Model::load) returns.
    pub fn tensors(
        mut self,
        tensors: impl IntoIterator<Item = (impl Into<String>, impl Into<TensorView<'a>>)>,
    ) -> Self {
        self.tensors.extend(tensors.into_iter().map(|(name, tensor)| (name.into(), tensor.into())));
        self
    }

    /// Adds pairs of a key and a value to the header's free-form metadata.
    pub fn metadata(
        mut self,
        pairs: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        self.metadata.extend(pairs.into_iter().map(|(key, value)| (key.into(), value.into())));
        self
    }

    /// Sets whether the save waits until the file is on the disk. By default it does.
    ///
    /// | After | `sync(true)` | `sync(false)` |
    /// |---|---|---|
    /// | An error, a full disk, or the death of the process | The old file or the new, whole | The same |
    /// | A power failure or a crash of the system | The same, and the new file if the save had returned | Either may be lost |
    ///
    /// Without it, a save to a disk runs at the speed of the page cache.
    pub fn sync(self, sync: bool) -> Self {
        Self { sync, ..self }
    }

    /// Calls `on_progress` with the bytes written so far and the bytes to write, every few megabytes and at the end.
    ///
    /// It runs on the calling thread, and the save waits for it. The last call comes before the wait for the disk.
    pub fn on_progress(self, mut on_progress: impl FnMut(u64, u64) + 'a) -> Self {
        self.try_on_progress(move |done, total| {
            on_progress(done, total);
            Ok(())
        })
    }

    /// Like [`on_progress`](Self::on_progress), but an error from the callback cancels the save, which returns that error
    /// and leaves the old file.
    pub fn try_on_progress(self, on_progress: impl FnMut(u64, u64) -> Result<()> + 'a) -> Self {
        Self { on_progress: Box::new(on_progress), ..self }
    }

    /// Writes the file, once the work that writes the tensors has finished.
    ///
    /// # Errors
    /// - [`InvalidValue`](ErrorKind::InvalidValue) if two tensors have one name, or `path` is not a regular file.
    /// - [`WrongDevice`](ErrorKind::WrongDevice) if a tensor belongs to another device than the stream.
    /// - [`Io`](ErrorKind::Io) if the file cannot be written, as on a full disk.
    ///
    /// The old file is then unchanged, unless only the final sync of the folder failed.
    pub fn save(self, stream: &Stream, path: impl AsRef<Path>) -> Result<()> {
        self.write(Some(stream), path.as_ref())
    }

    /// Like [`save`](Self::save), if every tensor is [in host memory](TensorView::from_host_bytes). It needs no device.
    ///
    /// # Errors
    /// As for `save`, and [`WrongDevice`](ErrorKind::WrongDevice) if a tensor is on a device.
    pub fn save_from_host(self, path: impl AsRef<Path>) -> Result<()> {
        self.write(None, path.as_ref())
    }

    fn write(mut self, stream: Option<&Stream>, path: &Path) -> Result<()> {
        crate::platform::profile::scope!("save");
        // With the widest dtypes first, every tensor is aligned. This is the order of the format's own writer.
        self.tensors.sort_by(|(a_name, a), (b_name, b)| {
            (Reverse(a.dtype.to_format()), a_name).cmp(&(Reverse(b.dtype.to_format()), b_name))
        });
        let header = self.header().map_err(|cause| {
            Error::new(ErrorKind::InvalidValue, format!("cannot write {}: {cause}", path.display()))
        })?;
        let start = header.len() as u64;
        let mut total = 0;
        let mut views = Vec::new();
        let mut slices = Vec::new();
        for (name, tensor) in &self.tensors {
            match tensor.bytes {
                Bytes::Device(_) if stream.is_none() => {
                    let message = format!("tensor `{name}` is on a device, so it needs a stream");
                    return Err(Error::new(ErrorKind::WrongDevice, message));
                }
                Bytes::Device(view) => views.push((start + total, view)),
                Bytes::Host(slice) => slices.push((start + total, slice)),
            }
            total += tensor.bytes.len() as u64;
        }

        let replacement = Replacement::create(path, start + total)?;
        let file = replacement.file();
        file.write(&header, 0)?;
        (self.on_progress)(0, total)?;
        write_from_host(file, &slices, &mut |written| (self.on_progress)(written, total))?;
        if let Some(stream) = stream {
            let from_host: u64 = slices.iter().map(|(_, slice)| slice.len() as u64).sum();
            let (ranges, _) = stream.file_ranges(file, views)?;
            let on_progress = &mut |written| (self.on_progress)(from_host + written, total);
            // SAFETY: the replacement has its final length, and has either no name or a random one that is ours.
            unsafe {
                stream.transfers().write_private_file(FileCopy { file, ranges, on_progress })
            }?;
        }
        replacement.commit(self.sync)
    }

    fn header(&self) -> Result<Vec<u8>, String> {
        let mut names = HashSet::from([header::METADATA_KEY]);
        let mut tensors = Vec::with_capacity(self.tensors.len());
        let mut end = 0;
        for (name, TensorView { dtype, shape, bytes }) in &self.tensors {
            if !names.insert(name) {
                return Err(format!("the name `{name}` is already taken"));
            }
            let data_offsets = (end, end + bytes.len());
            end += bytes.len();
            tensors.push((
                name.clone(),
                TensorInfo { dtype: dtype.to_format(), shape: shape.clone(), data_offsets },
            ));
        }
        let metadata = (!self.metadata.is_empty()).then(|| self.metadata.clone());
        header::serialize(&Metadata::new(metadata, tensors).map_err(|error| error.to_string())?)
    }
}

impl Default for Saver<'_> {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Saver<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Saver")
            .field("tensors", &self.tensors.len())
            .field("sync", &self.sync)
            .finish_non_exhaustive()
    }
}
