//! Measures loading and saving a model, beside Python's loaders and plain reads and writes.

mod contest;
mod disk;
mod memory;
mod python;
mod weights;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use gpu_runtime::{Device, Stream};
use rayon::prelude::*;

use self::contest::{Contender, Contest, timed};
use self::python::Python;
use self::weights::Weights;
use crate::peers::Peers;

const OURS: &str = "gpu-runtime";
/// A round of a table that waits for the disk, or for tmpfs, takes many seconds.
const MAX_SLOW_ROUNDS: usize = 3;

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// A folder on a disk, where the `files` suite makes a model of 4 GiB
    #[arg(long, value_name = "FOLDER", default_value = "/var/tmp")]
    disk: PathBuf,
    /// A folder on tmpfs, where it saves that model
    #[arg(long, value_name = "FOLDER", default_value = "/dev/shm")]
    tmpfs: PathBuf,
    /// loaders.py, for it to compare with Python's loaders
    #[arg(long, value_name = "FILE")]
    loaders: Option<PathBuf>,
    /// The built histogram example, for it to run on the model
    #[arg(long, value_name = "FILE")]
    histogram: Option<PathBuf>,
}

struct Suite<'a> {
    peers: &'a Peers,
    python: Option<Python>,
    rounds: usize,
}

pub fn run(peers: &Peers, options: &Options, rounds: usize) -> Result<()> {
    let disk = tempfile::tempdir_in(&options.disk)?;
    let tmpfs = tempfile::tempdir_in(&options.tmpfs)?;
    let output = tmpfs.path().join("saved.safetensors");
    let python = options.loaders.as_deref().map(Python::start).transpose()?;
    let suite = Suite { peers, python, rounds };

    let small = Weights::create(
        &peers.ours,
        disk.path().join("small.safetensors"),
        [1; 10_000].into_iter(),
    )?;
    suite.load_small(&small)?;

    // Each number is the rows of one tensor in a layer of a language model.
    let layer = [2048, 2048, 2048, 2048, 5632, 5632, 5632, 1, 1];
    let rows = layer.into_iter().cycle().take(42 * layer.len());
    let weights = Weights::create(&peers.ours, disk.path().join("model.safetensors"), rows)?;
    suite.load_cached(&weights, options.histogram.as_deref())?;
    suite.save(&weights, &output)?;
    suite.load_uncached(&weights, "A model that is not cached", 0)?;
    suite.load_uncached(&weights, "A model whose first half is cached", weights.bytes.len() / 2)?;
    drop(suite);
    peers.empty_the_drivers_pool()?;
    memory::run(&weights, &output)?;
    Ok(peers.ours.device().trim_pool()?)
}

impl Suite<'_> {
    fn load_small(&self, weights: &Weights) -> Result<()> {
        let mut contenders = vec![Contender::new(OURS, "", || weights.time_load(&self.peers.ours))];
        contenders.extend(self.python_loaders(weights, is_buffered_loader));
        let note = "The file is in the page cache, and the time includes parsing its header.";
        self.contest("10,000 tensors of 4 KiB", note, weights, &|| Ok(())).run(contenders)
    }

    fn load_cached(&self, weights: &Weights, histogram: Option<&Path>) -> Result<()> {
        let stream = &self.peers.ours;
        let mut buffer = stream.alloc::<u8>(weights.bytes.len())?;
        let upload = move || {
            let (seconds, ()) = timed(|| {
                Ok(stream
                    .copy(&mut buffer, &weights.bytes[..])
                    .and_then(|()| stream.synchronize())?)
            })?;
            Ok(seconds)
        };
        let mut contenders = vec![
            Contender::new(OURS, "", || weights.time_load(stream)),
            Contender::new("gpu-runtime, with an empty pool and no staging memory", "", || {
                weights.time_load(&new_stream()?)
            }),
            Contender::new("gpu-runtime, one upload from a `Vec`", "", upload),
            Contender::new("cudarc, from a mapping", "", || self.load_with_cudarc(weights)),
        ];
        contenders.extend(self.python_loaders(weights, is_buffered_loader));
        if let Some(program) = histogram {
            let counts = count_bytes(&weights.path)?;
            contenders.push(Contender::new("The `histogram` example, overall", "", move || {
                run_histogram(program, weights, &counts)
            }));
        }
        let note = format!(
            "The model has {} tensors and {:.2} GiB. A load is timed from opening the file until the device has finished, and\n\
            allocates each tensor from a pool that an earlier load has filled.",
            weights.tensors.len(),
            weights.bytes.len() as f64 / f64::from(1 << 30),
        );
        self.contest("A model in the page cache", &note, weights, &|| Ok(())).run(contenders)
    }

    /// Before each sample, only the first `cached` bytes of the file are in the page cache.
    fn load_uncached(&self, weights: &Weights, title: &str, cached: usize) -> Result<()> {
        let prepare = || weights.cache_only(&self.peers.ours, cached);
        let mut contenders = vec![Contender::new(OURS, "", || weights.time_load(&self.peers.ours))];
        contenders.extend(disk::readers(&weights.path, weights.bytes.len(), cached));
        contenders.extend(self.python_loaders(weights, |name| {
            !["_file", "12 threads"].iter().any(|it| name.contains(it))
        }));
        self.slow_contest(title, "The same model, on the machine's own disk.", weights, &prepare)
            .run(contenders)
    }

    fn save(&self, weights: &Weights, output: &Path) -> Result<()> {
        let stream = &self.peers.ours;
        let remove = || {
            if output.exists() {
                std::fs::remove_file(output)?;
            }
            Ok(())
        };
        let checked = |(seconds, ())| weights.check_file(output).map(|()| seconds);

        let write_file = || {
            let file = File::create_new(output)?;
            checked(timed(|| Ok(stream.write_file(&file, 0, &weights.on_device)?))?)
        };
        let mut contenders = vec![Contender::new("gpu-runtime `write_file`", "", write_file)];
        contenders.extend(disk::writers(output, &weights.bytes));
        self.slow_contest("Writing a buffer to tmpfs", "The file is new.", weights, &remove)
            .run(contenders)?;

        let save = || checked(timed(|| Ok(weights.saver()?.save(stream, output)?))?);
        let mut contenders = vec![Contender::new(OURS, "", save)];
        // Python saves the tensors that it loaded last.
        let saves = |name: &str| name.contains("save_file");
        contenders.extend(
            self.python.iter().flat_map(|it| it.contenders(saves, output, weights.checksum)),
        );
        self.slow_contest(
            "Saving a model to tmpfs",
            "The tensors start on the device.",
            weights,
            &remove,
        )
        .run(contenders)?;
        remove()
    }

    fn load_with_cudarc(&self, weights: &Weights) -> Result<f64> {
        let stream = &self.peers.cudarc;
        let (seconds, buffers) = timed(|| {
            // SAFETY: nothing changes the benchmark's own file meanwhile.
            let mapped = unsafe { memmap2::Mmap::map(&File::open(&weights.path)?) }?;
            let data = &mapped[mapped.len() - weights.bytes.len()..];
            let uploads =
                weights.tensors.iter().map(|(_, range)| stream.clone_htod(&data[range.clone()]));
            let buffers = uploads.collect::<Result<Vec<_>, _>>()?;
            stream.synchronize()?;
            Ok(buffers)
        })?;
        for (buffer, (name, range)) in buffers.iter().zip(&weights.tensors).step_by(50) {
            ensure!(
                stream.clone_dtoh(buffer)? == weights.bytes[range.clone()],
                "cudarc corrupted `{name}`"
            );
        }
        Ok(seconds)
    }

    fn python_loaders<'a>(
        &'a self,
        weights: &'a Weights,
        is_wanted: fn(&str) -> bool,
    ) -> Vec<Contender<'a>> {
        self.python
            .iter()
            .flat_map(|it| it.contenders(is_wanted, &weights.path, weights.checksum))
            .collect()
    }

    fn contest<'a>(
        &self,
        title: &'a str,
        note: &'a str,
        weights: &Weights,
        prepare: &'a dyn Fn() -> Result<()>,
    ) -> Contest<'a> {
        Contest {
            title,
            note,
            bytes: weights.bytes.len(),
            trials: 2,
            rounds: self.rounds.min(5),
            prepare,
        }
    }

    fn slow_contest<'a>(
        &self,
        title: &'a str,
        note: &'a str,
        weights: &Weights,
        prepare: &'a dyn Fn() -> Result<()>,
    ) -> Contest<'a> {
        Contest {
            trials: 1,
            rounds: self.rounds.min(MAX_SLOW_ROUNDS),
            ..self.contest(title, note, weights, prepare)
        }
    }
}

/// InstantTensor's other two backends use direct I/O, and so gain nothing from the page cache.
fn is_buffered_loader(name: &str) -> bool {
    !name.contains("save_file") && !name.ends_with("|URING") && !name.ends_with("|AIO")
}

/// Returns the stream of a private device, which has an empty pool and no staging memory.
fn new_stream() -> Result<Stream> {
    Ok(Device::builder().select("cuda:0").open()?.stream())
}

/// Returns what `histogram --counts` must print for the file.
fn count_bytes(path: &Path) -> Result<String> {
    // SAFETY: nothing changes the benchmark's own file meanwhile.
    let mapped = unsafe { memmap2::Mmap::map(&File::open(path)?) }?;
    let count = |chunk: &[u8]| {
        let mut counts = [0_u64; 256];
        chunk.iter().for_each(|&byte| counts[usize::from(byte)] += 1);
        counts
    };
    let counts = mapped
        .par_chunks(4 << 20)
        .map(count)
        .reduce(|| [0; 256], |a, b| std::array::from_fn(|i| a[i] + b[i]));
    Ok(counts.map(|count| format!("{count}\n")).concat())
}

/// Returns the overall time that the example reports, which starts once it has opened the device and its kernel.
fn run_histogram(program: &Path, weights: &Weights, counts: &str) -> Result<f64> {
    let output = Command::new(program)
        .arg("--counts")
        .arg(&weights.path)
        .env("GPU_RUNTIME_DEVICE", "cuda:0")
        .output()?;
    let report = String::from_utf8(output.stderr)?;
    ensure!(output.stdout == counts.as_bytes(), "histogram's counts are wrong: {report}");
    let overall = report.lines().find(|line| line.starts_with("overall"));
    let milliseconds = overall
        .and_then(|line| line.split_whitespace().nth(3))
        .context("histogram printed no overall time")?;
    Ok(milliseconds.parse::<f64>()? / 1e3)
}
