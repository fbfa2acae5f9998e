//! [`Loader`]: choosing the tensors and rows to load, and loading them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Range;

use gpu_core::{Error, ErrorKind, Result};

use super::{Model, Tensor, TensorInfo};
use crate::platform::file::NamedFile;
use crate::transfer::read_to_host;
use crate::{Buffer, Stream, ViewMut};

/// Loads some or all of a [`Model`]. [`Model::loader`] creates one, which by default loads everything.
///
/// A *row* is one index of a tensor's first dimension. Only the chosen bytes are read.
///
/// ```
/// # use gpu_runtime::safetensors::{Model, Saver, TensorView};
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("model.safetensors");
/// # let stream = gpu_runtime::Device::open_default()?.stream();
/// # let weight = stream.upload(&[1, 2, 3, 4, 5, 6, 7, 8])?;
/// # let view = TensorView::new(&weight, [4, 2])?;
/// # Saver::new().tensor("weight", view.clone()).tensor("unused", view).save(&stream, &path)?;
/// let model = Model::open(&path)?;
/// let tensors = model
///     .loader()
///     .only(["weight"])
///     .split_rows(1, 2)
///     .on_progress(|done, total| eprintln!("{done} of {total} bytes"))
///     .load(&stream)?;
/// assert_eq!(tensors["weight"].shape(), [2, 2]);
/// assert_eq!(stream.download(&tensors["weight"].as_view::<i32>()?)?, [5, 6, 7, 8]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "a loader does nothing until `load` is called"]
pub struct Loader<'a> {
    model: &'a Model,
    only: Option<BTreeSet<String>>,
    rows: BTreeMap<String, Range<usize>>,
    rank: usize,
    ranks: usize,
    on_progress: Box<dyn FnMut(u64, u64) -> Result<()> + 'a>,
}

/// A tensor's name, and its description cut down to the rows to load.
type Chosen<'a> = (&'a str, TensorInfo);

impl<'a> Loader<'a> {
    pub(super) fn new(model: &'a Model) -> Self {
        Self {
            model,
            only: None,
            rows: BTreeMap::new(),
            rank: 0,
            ranks: 1,
            on_progress: Box::new(|_, _| Ok(())),
        }
    }

    /// Loads only these tensors, and those named in [`rows`](Self::rows). A further call adds more.
    pub fn only(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.only.get_or_insert_default().extend(names.into_iter().map(Into::into));
        self
    }

    /// Loads only this range of the rows of one tensor. For that tensor it overrides [`split_rows`](Self::split_rows).
    pub fn rows(mut self, name: impl Into<String>, rows: Range<usize>) -> Self {
        self.rows.insert(name.into(), rows);
        self
    }

    /// Divides the rows of each tensor among `ranks` processes, and loads the share of `rank`, which counts from 0.
    ///
    /// If the rows do not divide evenly, the first ranks get one more, as with `torch.tensor_split`. Every rank gets
    /// the scalars.
    pub fn split_rows(self, rank: usize, ranks: usize) -> Self {
        Self { rank, ranks, ..self }
    }

    /// Calls `on_progress` with the bytes read so far and the bytes to read, every few megabytes and at the end.
    ///
    /// It runs on the calling thread, and the load waits for it.
    pub fn on_progress(self, mut on_progress: impl FnMut(u64, u64) + 'a) -> Self {
        self.try_on_progress(move |done, total| {
            on_progress(done, total);
            Ok(())
        })
    }

    /// Like [`on_progress`](Self::on_progress), but an error from the callback cancels the load, which returns that error.
    pub fn try_on_progress(self, on_progress: impl FnMut(u64, u64) -> Result<()> + 'a) -> Self {
        Self { on_progress: Box::new(on_progress), ..self }
    }

    /// Loads the tensors onto the stream's device, and returns them by name.
    ///
    /// It is ordered like [`Stream::read_file`], and so returns once the files have been read.
    ///
    /// # Errors
    /// These come before anything is allocated:
    /// - [`NotFound`](ErrorKind::NotFound) if the model has no tensor of a given name.
    /// - [`OutOfBounds`](ErrorKind::OutOfBounds) if a tensor does not have the given rows, or a file has been cut short
    ///   since it was opened.
    /// - [`Misaligned`](ErrorKind::Misaligned) if rows of 4-bit or 6-bit floats start or end within a byte.
    /// - [`InvalidValue`](ErrorKind::InvalidValue) if the rank is not below the number of ranks.
    ///
    /// After them, [`OutOfMemory`](ErrorKind::OutOfMemory) or [`Io`](ErrorKind::Io). Everything is then freed again.
    #[track_caller]
    pub fn load(mut self, stream: &Stream) -> Result<BTreeMap<String, Tensor>> {
        let chosen = self.plan()?;
        let mut buffers = Vec::with_capacity(chosen.len());
        for (name, info) in &chosen {
            buffers.push(stream.alloc::<u8>(info.bytes).map_err(|it| self.in_tensor(name, it))?);
        }
        self.read(&chosen, buffers.iter_mut().map(Buffer::as_view_mut), |file, ranges, report| {
            stream.read_named_file(file, ranges, report)
        })?;

        let tensors = chosen.into_iter().zip(buffers).map(|((name, info), bytes)| {
            (name.to_owned(), Tensor { dtype: info.dtype, shape: info.shape, bytes })
        });
        Ok(tensors.collect())
    }

    /// Loads tensors into device memory that you provide, such as another library's.
    ///
    /// `destinations` has the name of each tensor to load, and room for exactly its bytes. In other respects it is like
    /// [`load`](Self::load).
    ///
    /// ```
    /// # use gpu_runtime::safetensors::{Model, Saver, TensorView};
    /// # let folder = tempfile::tempdir()?;
    /// # let path = folder.path().join("model.safetensors");
    /// # let stream = gpu_runtime::Device::open_default()?.stream();
    /// # let bias = stream.upload(&[1, 2])?;
    /// # Saver::new().tensor("bias", TensorView::new(&bias, [2])?).save(&stream, &path)?;
    /// let mut bias = stream.alloc::<i32>(2)?;
    /// Model::open(&path)?.loader().only(["bias"]).load_into(&stream, [("bias", bias.cast_mut()?)])?;
    /// assert_eq!(stream.download(&bias)?, [1, 2]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// Those of `load`, and these, which come before anything is written:
    /// - [`NotFound`](ErrorKind::NotFound) if a tensor has no destination, or a destination no tensor.
    /// - [`LengthMismatch`](ErrorKind::LengthMismatch) if a destination has another size than its tensor.
    pub fn load_into<'d>(
        mut self,
        stream: &Stream,
        destinations: impl IntoIterator<Item = (&'d str, ViewMut<'d, u8>)>,
    ) -> Result<()> {
        let chosen = self.plan()?;
        let destinations = self.arrange(&chosen, destinations, ViewMut::len)?;
        self.read(&chosen, destinations, |file, ranges, report| {
            stream.read_named_file(file, ranges, report)
        })
    }

    /// Like [`load_into`](Self::load_into), for ordinary host memory. It needs no device, and reads through the page
    /// cache on up to 16 threads.
    ///
    /// # Errors
    /// As for `load_into`.
    pub fn load_into_host<'d>(
        mut self,
        destinations: impl IntoIterator<Item = (&'d str, &'d mut [u8])>,
    ) -> Result<()> {
        let chosen = self.plan()?;
        let destinations = self.arrange(&chosen, destinations, |bytes| bytes.len())?;
        self.read(&chosen, destinations, read_to_host)
    }

    /// Returns the tensors to load in the order of their files, and checks that the files still hold them.
    fn plan(&self) -> Result<Vec<Chosen<'a>>> {
        let mut chosen =
            self.choose().map_err(|error| error.with_context(self.model.path.display()))?;
        chosen.sort_by_key(|(_, info)| (info.shard, info.offset + info.bytes as u64));
        for (_, last) in by_shard(&chosen).filter_map(<[_]>::last) {
            self.model.shard(last.shard).check_readable(last.offset + last.bytes as u64)?;
        }
        Ok(chosen)
    }

    /// Checks the user's destinations, and puts them in the order of `chosen`.
    fn arrange<'d, D>(
        &self,
        chosen: &[Chosen<'_>],
        destinations: impl IntoIterator<Item = (&'d str, D)>,
        bytes_of: impl Fn(&D) -> usize,
    ) -> Result<Vec<D>> {
        let refuse = |name, kind, cause: String| Err(self.in_tensor(name, Error::new(kind, cause)));
        let mut unused: BTreeMap<_, _> = destinations.into_iter().collect();
        let mut arranged = Vec::with_capacity(chosen.len());
        for (name, info) in chosen {
            let Some(destination) = unused.remove(*name) else {
                return refuse(name, ErrorKind::NotFound, "it has no destination".into());
            };
            let room = bytes_of(&destination);
            if room != info.bytes {
                let cause = format!("it has {} bytes, and its destination {room}", info.bytes);
                return refuse(name, ErrorKind::LengthMismatch, cause);
            }
            arranged.push(destination);
        }
        match unused.into_keys().next() {
            Some(name) => refuse(name, ErrorKind::NotFound, "it is not among those to load".into()),
            None => Ok(arranged),
        }
    }

    /// Calls `read_shard` for each file, with the destinations and offsets of its tensors, and a callback for the bytes
    /// that it has read. `destinations` are in the order of `chosen`.
    fn read<D>(
        &mut self,
        chosen: &[Chosen<'_>],
        destinations: impl IntoIterator<Item = D>,
        read_shard: impl Fn(
            NamedFile<'_>,
            Vec<(D, u64)>,
            &mut dyn FnMut(u64) -> Result<()>,
        ) -> Result<()>,
    ) -> Result<()> {
        let bytes_of =
            |tensors: &[Chosen<'_>]| tensors.iter().map(|(_, info)| info.bytes as u64).sum();
        let total = bytes_of(chosen);
        let mut done = 0;
        let mut unread = destinations.into_iter();
        (self.on_progress)(done, total)?;
        for tensors in by_shard(chosen) {
            let file = self.model.shard(tensors[0].1.shard);
            let ranges = tensors.iter().zip(&mut unread).map(|((_, info), to)| (to, info.offset));
            read_shard(file, ranges.collect(), &mut |read| (self.on_progress)(done + read, total))?;
            done += bytes_of(tensors);
        }
        Ok(())
    }

    fn in_tensor(&self, name: &str, error: Error) -> Error {
        error.with_context(format_args!("{}: tensor `{name}`", self.model.path.display()))
    }

    /// Returns each tensor to load, cut down to its chosen rows.
    fn choose(&self) -> Result<Vec<Chosen<'a>>> {
        let Self { model, ref only, rank, ranks, .. } = *self;
        if rank >= ranks {
            return Err(Error::new(
                ErrorKind::InvalidValue,
                format!("there is no rank {rank} among {ranks}"),
            ));
        }
        let mut named = only.iter().flatten().chain(self.rows.keys());
        if let Some(name) = named.find(|name| !model.tensors().contains_key(*name)) {
            return Err(Error::new(ErrorKind::NotFound, format!("there is no tensor `{name}`")));
        }

        let mut chosen = Vec::new();
        for (name, info) in model.tensors() {
            let rows = self.rows.get(name).cloned();
            if rows.is_none() && only.as_ref().is_some_and(|only| !only.contains(name)) {
                continue;
            }
            let part =
                match rows.or_else(|| info.shape.first().map(|&count| share(count, rank, ranks))) {
                    Some(rows) => select_rows(info, rows)
                        .map_err(|error| error.with_context(format_args!("tensor `{name}`")))?,
                    None => info.clone(),
                };
            chosen.push((name.as_str(), part));
        }
        Ok(chosen)
    }
}

impl fmt::Debug for Loader<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loader").field("path", &self.model.path).finish_non_exhaustive()
    }
}

fn by_shard<'c, 'a>(chosen: &'c [Chosen<'a>]) -> impl Iterator<Item = &'c [Chosen<'a>]> {
    chosen.chunk_by(|(_, a), (_, b)| a.shard == b.shard)
}

/// The rows that `rank` gets of `count`.
fn share(count: usize, rank: usize, ranks: usize) -> Range<usize> {
    let start = |rank: usize| count / ranks * rank + rank.min(count % ranks);
    start(rank)..start(rank + 1)
}

fn select_rows(info: &TensorInfo, rows: Range<usize>) -> Result<TensorInfo> {
    let Some(&count) =
        info.shape.first().filter(|&&count| rows.start <= rows.end && rows.end <= count)
    else {
        let message = format!("the rows {rows:?} are not within the shape {:?}", info.shape);
        return Err(Error::new(ErrorKind::OutOfBounds, message));
    };
    // The header's check has shown that the tensor's size in bits does not overflow.
    let row_bits = (info.bytes * 8).checked_div(count).unwrap_or(0);
    let [start, end] = [rows.start, rows.end].map(|row| row * row_bits);
    if !start.is_multiple_of(8) || !end.is_multiple_of(8) {
        let message = format!(
            "the rows {rows:?} start or end within a byte, since a row has {row_bits} bits"
        );
        return Err(Error::new(ErrorKind::Misaligned, message));
    }
    let mut shape = info.shape.clone();
    shape[0] = rows.len();
    Ok(TensorInfo {
        shape,
        offset: info.offset + start as u64 / 8,
        bytes: (end - start) / 8,
        ..*info
    })
}
