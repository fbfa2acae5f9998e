//! Counts how often each byte value occurs in a file, on the default device. It reads the file one chunk at a time,
//! so the file may be larger than the device's memory. One stream counts a chunk while another reads the next.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::Parser;
use gpu_runtime::{Buffer, Device, Event, Grid, Kernel, Stream};
use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};

const SOURCE: &str = include_str!("histogram.c");

/// The size of a chunk in bytes. It is small enough that a chunk's counts fit in 32 bits.
const CHUNK: usize = 128 << 20;
/// A shorter file is read until it ends, because the files in /proc and /sys report a wrong size.
const MIN_TRUSTED_SIZE: u64 = 1 << 20;

/// Counts how often each byte value occurs in a file. GPU_RUNTIME_DEVICE chooses the device.
#[derive(Parser)]
#[command(name = "histogram")]
struct Options {
    /// The file to read, or - for standard input
    file: PathBuf,
    /// Print only the 256 counts on standard output, one per line, and the timings on standard error
    #[arg(long)]
    counts: bool,
}

enum Input {
    /// A regular file, which the runtime reads straight to the device.
    File { file: File, size: u64 },
    /// A pipe or the like, which one thread reads into `chunk`.
    Sequential { reader: Box<dyn Read>, chunk: Vec<u8> },
}

struct Report {
    counts: [u64; 256],
    /// Reading the input and uploading it.
    reading: Duration,
    counting: Duration,
    overall: Duration,
}

fn main() -> ExitCode {
    let is_closed_pipe = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
    match run(&Options::parse()) {
        Err(error) if !error.downcast_ref().is_some_and(is_closed_pipe) => {
            eprintln!("histogram: {error:#}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

fn run(options: &Options) -> Result<()> {
    let input = Input::open(&options.file).with_context(|| cannot_read(&options.file))?;
    let device = Device::open_default()?;
    let report = count(&device, input, &options.file)?;

    let mut out = io::stdout().lock();
    if options.counts {
        report.counts.iter().try_for_each(|count| writeln!(out, "{count}"))?;
        return Ok(report.print_stages(&device, &mut io::stderr())?);
    }
    report.print_chart(&mut out)?;
    Ok(report.print_stages(&device, &mut out)?)
}

fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

fn count(device: &Device, mut input: Input, path: &Path) -> Result<Report> {
    let reading = device.stream();
    let counting = device.new_stream()?;
    let kernel = device.compile(SOURCE)?.kernel("count_bytes")?;
    let progress = input.progress_bar()?;

    let mut report = Report {
        counts: [0; 256],
        reading: Duration::ZERO,
        counting: Duration::ZERO,
        overall: Duration::ZERO,
    };
    let mut in_flight: Option<PendingChunk> = None;
    let start = Instant::now();
    loop {
        let before = Instant::now();
        let chunk = input.read_chunk(&reading, progress.position(), path)?;
        report.reading += before.elapsed();

        if let Some(previous) = in_flight.take() {
            previous.finish(&counting, &mut report)?;
        }
        if chunk.is_empty() {
            report.overall = start.elapsed();
            return Ok(report);
        }
        // The runtime would order the kernel after the upload anyway. This keeps that wait out of the kernel's time.
        counting.wait(&reading.record()?)?;
        in_flight = Some(PendingChunk::start(&counting, &kernel, &chunk)?);
        progress.inc(chunk.len() as u64);
    }
}

impl Input {
    fn open(path: &Path) -> io::Result<Self> {
        let sequential = |reader| Self::Sequential { reader, chunk: Vec::new() };
        if path == Path::new("-") {
            return Ok(sequential(Box::new(io::stdin())));
        }
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        if metadata.is_file() && metadata.len() >= MIN_TRUSTED_SIZE {
            return Ok(Self::File { file, size: metadata.len() });
        }
        Ok(sequential(Box::new(file)))
    }

    /// Returns the chunk that follows the first `offset` bytes. It is empty at the end of the input.
    fn read_chunk(&mut self, stream: &Stream, offset: u64, path: &Path) -> Result<Buffer<u8>> {
        match self {
            Self::File { file, size } => {
                let mut chunk = stream.alloc((*size - offset).min(CHUNK as u64) as usize)?;
                stream.read_file(&mut chunk, file, offset)?;
                Ok(chunk)
            }
            Self::Sequential { reader, chunk } => {
                // After a short chunk, a terminal would wait for the end of the input a second time.
                let has_ended = !offset.is_multiple_of(CHUNK as u64);
                let limit = if has_ended { 0 } else { CHUNK as u64 };
                chunk.clear();
                reader.take(limit).read_to_end(chunk).with_context(|| cannot_read(path))?;
                Ok(stream.upload(chunk)?)
            }
        }
    }

    fn progress_bar(&self) -> Result<ProgressBar> {
        let (bar, template) = match self {
            Self::File { size, .. } => {
                (ProgressBar::new(*size), "{wide_bar} {bytes}/{total_bytes}, {eta} left")
            }
            Self::Sequential { .. } => (ProgressBar::no_length(), "{bytes}, {bytes_per_sec}"),
        };
        Ok(bar
            .with_style(ProgressStyle::with_template(template)?)
            .with_finish(ProgressFinish::AndClear))
    }
}

/// A chunk whose kernel has been launched.
struct PendingChunk {
    counts: Buffer<u32>,
    /// Recorded before the kernel, and after it.
    events: [Event; 2],
}

impl PendingChunk {
    fn start(stream: &Stream, kernel: &Kernel, chunk: &Buffer<u8>) -> Result<Self> {
        let mut counts = stream.zeros::<u32>(256)?;
        let started = stream.record()?;
        let (whole, rest) = chunk.split_at(chunk.len() / 8 * 8)?;
        let words = whole.cast::<u64>()?;
        let grid =
            Grid::new([stream.device().info().compute_units()], [kernel.max_group_size().min(128)]);
        let args = (words, words.len() as u64, rest, rest.len() as u32, &mut counts);
        // SAFETY: each view is passed with its length, which the kernel respects, and `counts` has 256 elements.
        unsafe { stream.launch(kernel, grid, args)? };
        Ok(Self { counts, events: [started, stream.record()?] })
    }

    fn finish(self, stream: &Stream, report: &mut Report) -> Result<()> {
        for (total, count) in report.counts.iter_mut().zip(stream.download(&self.counts)?) {
            *total += u64::from(count);
        }
        let [started, counted] = &self.events;
        report.counting += counted.elapsed_since(started)?;
        Ok(())
    }
}

impl Report {
    fn print_chart(&self, out: &mut impl Write) -> io::Result<()> {
        let rows: Vec<u64> = self.counts.chunks(16).map(|row| row.iter().sum()).collect();
        let tallest = rows.iter().copied().max().unwrap_or(0).max(1);
        for (row, count) in rows.into_iter().enumerate() {
            let bar = "#".repeat((count * 40).div_ceil(tallest) as usize);
            writeln!(out, "{row:x}0-{row:x}f  {bar:<40}  {count}")?;
        }
        writeln!(out)
    }

    fn print_stages(&self, device: &Device, out: &mut impl Write) -> io::Result<()> {
        let bytes: u64 = self.counts.iter().sum();
        writeln!(out, "device   {}\nsize     {}", device.info(), HumanBytes(bytes))?;
        let stages = [("read", self.reading), ("count", self.counting), ("overall", self.overall)];
        for (name, time) in stages.into_iter().filter(|(_, time)| bytes > 0 && !time.is_zero()) {
            let seconds = time.as_secs_f64();
            writeln!(
                out,
                "{name:<8} {:>8.3} GB/s  {:>9.2} ms",
                bytes as f64 / seconds / 1e9,
                seconds * 1e3
            )?;
        }
        Ok(())
    }
}
