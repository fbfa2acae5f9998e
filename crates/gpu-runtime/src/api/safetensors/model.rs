//! [`Model`]: the open files of a model, and their headers.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::{Path, PathBuf};

use gpu_core::Result;

use super::header::{self, TensorInfo, invalid};
use super::shards::{Index, find_in_folder};
use super::{Loader, Tensor};
use crate::Stream;
use crate::platform::file::NamedFile;

/// A model on disk, in one file or in several shards, whose headers have been read and checked.
///
/// It keeps the files open, so a save that replaces them meanwhile does not affect it.
#[derive(Debug)]
pub struct Model {
    /// The file, or the index.
    pub(super) path: PathBuf,
    shards: Vec<(PathBuf, File)>,
    tensors: BTreeMap<String, TensorInfo>,
    metadata: BTreeMap<String, String>,
}

impl Model {
    /// Opens a `.safetensors` file, an index whose name ends in `.json`, or a folder that holds either.
    ///
    /// In a folder it takes `model.safetensors` or `model.safetensors.index.json`, and otherwise the only index or the
    /// only `.safetensors` file. It needs no device, and reads no tensor.
    ///
    /// # Errors
    /// Each names the file at fault.
    /// - [`Io`](crate::ErrorKind::Io) if a file is missing or cannot be read.
    /// - [`InvalidData`](crate::ErrorKind::InvalidData) if a file is cut short, is in another format, or has a wrong
    ///   header or an unknown dtype, or if an index is wrong or points outside its folder.
    /// - [`InvalidValue`](crate::ErrorKind::InvalidValue) if the path is a pipe, or a folder with several models.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let path = if path.is_dir() { find_in_folder(path)? } else { path.to_owned() };
        let mut model = Self {
            path: path.clone(),
            shards: Vec::new(),
            tensors: BTreeMap::new(),
            metadata: BTreeMap::new(),
        };
        if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json")) {
            model.add_shards(&Index::read(&path)?)?;
        } else {
            model.tensors = model.open_shard(&path)?.into_iter().collect();
        }
        Ok(model)
    }

    /// Returns the description of each tensor, by name.
    pub fn tensors(&self) -> &BTreeMap<String, TensorInfo> {
        &self.tensors
    }

    /// Returns the free-form metadata of the header. If shards disagree on a key, the first by name wins.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.metadata
    }

    /// Loads every tensor onto the stream's device. It is short for `self.loader().load(stream)`.
    ///
    /// # Errors
    /// As for [`Loader::load`].
    #[track_caller]
    pub fn load(&self, stream: &Stream) -> Result<BTreeMap<String, Tensor>> {
        self.loader().load(stream)
    }

    /// Returns a builder that can choose tensors and rows to load, and report progress.
    pub fn loader(&self) -> Loader<'_> {
        Loader::new(self)
    }

    pub(super) fn shard(&self, index: usize) -> NamedFile<'_> {
        let (path, file) = &self.shards[index];
        NamedFile { file, path: Some(path) }
    }

    /// A shard's tensor that the index does not list is part of the model too, as it is for `transformers`.
    fn add_shards(&mut self, index: &Index) -> Result<()> {
        let index_name = self.path.display().to_string();
        for shard in index.shards.values().collect::<BTreeSet<_>>() {
            let tensors = self
                .open_shard(shard)
                .map_err(|error| error.with_context(format_args!("a shard of {index_name}")))?;
            for (name, info) in tensors {
                if index.shards.get(&name).is_some_and(|listed| listed != shard) {
                    continue;
                }
                if self.tensors.contains_key(&name) {
                    return Err(invalid(
                        index_name,
                        format_args!("does not list `{name}`, which is in two shards"),
                    ));
                }
                self.tensors.insert(name, info);
            }
        }
        match index.shards.iter().find(|(name, _)| !self.tensors.contains_key(*name)) {
            Some((name, shard)) => Err(invalid(
                index_name,
                format_args!("lists `{name}` in {}, which has no such tensor", shard.display()),
            )),
            None => Ok(()),
        }
    }

    /// Adds a file and its metadata to the model, and returns its tensors.
    fn open_shard(&mut self, path: &Path) -> Result<Vec<(String, TensorInfo)>> {
        let (file, length) = header::open(path)?;
        let header =
            header::read(NamedFile { file: &file, path: Some(path) }, length, self.shards.len())?;
        self.shards.push((path.to_owned(), file));
        for (key, value) in header.metadata {
            self.metadata.entry(key).or_insert(value);
        }
        Ok(header.tensors)
    }
}
