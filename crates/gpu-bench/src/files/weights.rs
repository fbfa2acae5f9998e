//! A model of random weights, held in host memory and saved as a file.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use gpu_runtime::safetensors::{Dtype, Model, Saver, Tensor, TensorView};
use gpu_runtime::{Buffer, Stream};
use rayon::prelude::*;

use super::contest::timed;
use super::disk;

/// A row has this many `bf16` elements, and so 4 KiB.
const WIDTH: usize = 2048;

pub struct Weights {
    pub path: PathBuf,
    /// All the tensors, in the order of their names, which is their order in the file.
    pub bytes: Vec<u8>,
    pub tensors: Vec<(String, Range<usize>)>,
    pub on_device: Buffer<u8>,
    /// The wrapping sum of all the 64-bit words.
    pub checksum: u64,
}

impl Weights {
    /// Makes a tensor for each number of `rows`.
    pub fn create(
        stream: &Stream,
        path: PathBuf,
        rows: impl Iterator<Item = usize>,
    ) -> Result<Self> {
        let mut end = 0;
        let tensors = rows.enumerate().map(|(index, rows)| {
            let start = end;
            end += 2 * WIDTH * rows;
            (format!("model.layers.{index:05}.weight"), start..end)
        });
        let tensors = tensors.collect();
        let mut bytes = vec![0; end];
        bytes.par_chunks_mut(1 << 20).for_each(fastrand::fill);
        let words = bytes.as_chunks().0.par_iter().map(|&word| u64::from_le_bytes(word));
        let checksum = words.reduce(|| 0, u64::wrapping_add);
        let weights = Self { path, on_device: stream.upload(&bytes)?, bytes, tensors, checksum };
        weights.saver()?.save(stream, &weights.path)?;
        Ok(weights)
    }

    pub fn saver(&self) -> Result<Saver<'_>> {
        let mut saver = Saver::new().metadata([("format", "pt")]);
        for (name, range) in &self.tensors {
            let shape = [range.len() / 2 / WIDTH, WIDTH];
            let bytes = self.on_device.slice(range.clone())?;
            saver = saver.tensor(name, TensorView::from_bytes(bytes, Dtype::Bf16, shape)?);
        }
        Ok(saver)
    }

    /// Leaves only the first `cached` bytes of the file in the page cache.
    pub fn cache_only(&self, stream: &Stream, cached: usize) -> Result<()> {
        // A virtual machine may reclaim cached pages at any time, so one attempt is not always enough.
        for _ in 0..5 {
            if disk::cache_only(&self.path, cached)? {
                return Ok(());
            }
            // A loader may leave the file mapped, so that it cannot be evicted. A save makes a new file.
            if !disk::cache_only(&self.path, 0)? {
                self.saver()?.save(stream, &self.path)?;
                disk::cache_only(&self.path, 0)?;
            }
        }
        bail!("cannot keep only {cached} bytes of {} in the page cache", self.path.display())
    }

    /// Times a load, from opening the file until the device has finished, and checks every byte.
    pub fn time_load(&self, stream: &Stream) -> Result<f64> {
        let (seconds, mut loaded) = timed(|| {
            let loaded = Model::open(&self.path)?.load(stream)?;
            stream.synchronize()?;
            Ok(loaded)
        })?;
        self.check(stream, &loaded)?;
        // The next load gets this memory from the pool, and must not pass with what is left in it.
        loaded.values_mut().try_for_each(|tensor| stream.fill(&mut tensor.as_bytes_mut(), 0))?;
        stream.synchronize()?;
        Ok(seconds)
    }

    fn check(&self, stream: &Stream, loaded: &BTreeMap<String, Tensor>) -> Result<()> {
        ensure!(loaded.len() == self.tensors.len(), "tensors are missing");
        let mut back = Vec::new();
        for (name, range) in &self.tensors {
            back.resize(back.len().max(range.len()), 0);
            let back = &mut back[..range.len()];
            stream.copy(back, &loaded[name].as_bytes())?;
            ensure!(are_equal(back, &self.bytes[range.clone()]), "`{name}` was corrupted");
        }
        Ok(())
    }

    /// Checks that the file at `path` ends with all the tensors.
    pub fn check_file(&self, path: &std::path::Path) -> Result<()> {
        // SAFETY: nothing changes the benchmark's own file meanwhile.
        let mapped = unsafe { memmap2::Mmap::map(&std::fs::File::open(path)?) }?;
        let tail = &mapped[mapped.len().saturating_sub(self.bytes.len())..];
        ensure!(are_equal(tail, &self.bytes), "{} has the wrong data", path.display());
        Ok(())
    }
}

fn are_equal(a: &[u8], b: &[u8]) -> bool {
    a.len() == b.len() && a.par_chunks(4 << 20).zip(b.par_chunks(4 << 20)).all(|(a, b)| a == b)
}
