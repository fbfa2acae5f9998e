//! Counts how often each byte value occurs in a file, on the default device. It uploads the file one chunk at a time,
//! so the file may be larger than the device's memory.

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
const CHUNK: usize = 64 << 20;

/// Counts how often each byte value occurs in a file. GPU_RUNTIME_DEVICE chooses the device.
#[derive(Parser)]
#[command(name = "histogram")]
struct Options {
    /// The file to read
    file: PathBuf,
    /// Print only the 256 counts on standard output, one per line, and the timings on standard error
    #[arg(long)]
    counts: bool,
}

struct Report {
    counts: [u64; 256],
    reading: Duration,
    uploading: Duration,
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
    let file = File::open(&options.file).with_context(|| cannot_read(&options.file))?;
    let device = Device::open_default()?;
    let report = count_file(&device, &file, &options.file)?;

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

fn count_file(device: &Device, file: &File, path: &Path) -> Result<Report> {
    let stream = device.stream();
    let kernel = device.compile(SOURCE)?.kernel("count_bytes")?;
    let size = file.metadata().with_context(|| cannot_read(path))?.len();
    let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes}, {eta} left")?;
    let progress = ProgressBar::new(size).with_style(style).with_finish(ProgressFinish::AndClear);

    let mut report = Report {
        counts: [0; 256],
        reading: Duration::ZERO,
        uploading: Duration::ZERO,
        counting: Duration::ZERO,
        overall: Duration::ZERO,
    };
    let mut chunk = Vec::with_capacity(CHUNK);
    let mut in_flight: Option<PendingChunk> = None;
    let start = Instant::now();
    loop {
        // While the host reads this chunk, the device counts the previous one.
        let before = Instant::now();
        chunk.clear();
        file.take(CHUNK as u64).read_to_end(&mut chunk).with_context(|| cannot_read(path))?;
        report.reading += before.elapsed();

        if let Some(previous) = in_flight.take() {
            previous.finish(&stream, &mut report)?;
        }
        if chunk.is_empty() {
            report.overall = start.elapsed();
            return Ok(report);
        }
        in_flight = Some(PendingChunk::start(&stream, &kernel, &chunk)?);
        progress.inc(chunk.len() as u64);
    }
}

/// A chunk that has been submitted to the device.
struct PendingChunk {
    counts: Buffer<u32>,
    /// Recorded before the upload, after the upload, and after the kernel.
    events: [Event; 3],
}

impl PendingChunk {
    fn start(stream: &Stream, kernel: &Kernel, chunk: &[u8]) -> Result<Self> {
        let mut counts = stream.zeros::<u32>(256)?;
        let started = stream.record()?;
        let bytes = stream.upload(chunk)?;
        let uploaded = stream.record()?;

        let (whole, rest) = bytes.split_at(chunk.len() / 8 * 8)?;
        let words = whole.cast::<u64>()?;
        let grid =
            Grid::new([stream.device().info().compute_units()], [kernel.max_group_size().min(128)]);
        let args = (words, words.len() as u64, rest, rest.len() as u32, &mut counts);
        // SAFETY: each view is passed with its length, which the kernel respects, and `counts` has 256 elements.
        unsafe { stream.launch(kernel, grid, args)? };
        Ok(Self { counts, events: [started, uploaded, stream.record()?] })
    }

    fn finish(self, stream: &Stream, report: &mut Report) -> Result<()> {
        for (total, count) in report.counts.iter_mut().zip(stream.download(&self.counts)?) {
            *total += u64::from(count);
        }
        let [started, uploaded, counted] = &self.events;
        report.uploading += uploaded.elapsed_since(started)?;
        report.counting += counted.elapsed_since(uploaded)?;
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
        let stages = [
            ("read", self.reading),
            ("upload", self.uploading),
            ("count", self.counting),
            ("overall", self.overall),
        ];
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
