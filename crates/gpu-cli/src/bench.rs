//! `bench`: measures copies, allocations and launches on one device, through the ordinary API.
//!
//! Each figure is a median, timed until the device has finished. The results of the copies and launches are verified.

use std::hint::black_box;
use std::io::{self, Write};
use std::time::Instant;

use anyhow::{Result, ensure};
use gpu_runtime::{Device, Grid, Stream};
use indicatif::{ProgressBar, ProgressFinish, ProgressIterator};
use serde::Serialize;

/// The number of timed batches behind each figure.
const SAMPLES: usize = 5;

#[derive(Serialize)]
pub struct Report {
    pub device: String,
    selector: String,
    pub transfers: Vec<Transfer>,
    allocate_and_free_ns: f64,
    /// The two launch times are `None` if the backend's kernel compiler is not installed.
    launch_queued_us: Option<f64>,
    launch_and_wait_us: Option<f64>,
}

/// The bandwidths of copies of one size.
#[derive(Serialize)]
pub struct Transfer {
    pub bytes: usize,
    pub upload_gb_per_s: f64,
    pub download_gb_per_s: f64,
    on_device_gb_per_s: f64,
}

impl Report {
    pub fn measure(device: &Device, max_bytes: u64) -> Result<Self> {
        let stream = device.new_stream()?;
        let info = device.info();
        let largest = max_bytes.min(info.max_allocation()).min(info.total_memory() / 4);
        // Powers of four, starting at 1 KiB.
        let sizes: Vec<u64> =
            (5..20).map(|power| 1 << (2 * power)).filter(|&size| size <= largest).collect();
        let progress = ProgressBar::new(sizes.len() as u64).with_finish(ProgressFinish::AndClear);
        let transfers = sizes
            .into_iter()
            .progress_with(progress)
            .map(|size| measure_transfer(&stream, size as usize));
        let transfers = transfers.collect::<Result<_>>()?;
        let allocation = median_seconds(&stream, 10_000, || {
            stream.alloc::<u8>(4096).map(|buffer| drop(black_box(buffer)))
        })?;
        let launches = match measure_launches(&stream) {
            Err(error) if crate::check::is_unsupported(&error) => None,
            measured => Some(measured?),
        };
        Ok(Self {
            device: info.name().to_owned(),
            selector: info.selector().to_owned(),
            transfers,
            allocate_and_free_ns: allocation * 1e9,
            launch_queued_us: launches.map(|(queued, _)| queued * 1e6),
            launch_and_wait_us: launches.map(|(_, awaited)| awaited * 1e6),
        })
    }

    pub fn print(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "{} ({})\n", self.device, self.selector)?;
        writeln!(
            out,
            "{:>8} {:>10} {:>10} {:>10}   GB/s",
            "size", "upload", "download", "on device"
        )?;
        for transfer in &self.transfers {
            let rates =
                [transfer.upload_gb_per_s, transfer.download_gb_per_s, transfer.on_device_gb_per_s];
            writeln!(
                out,
                "{:>8} {}",
                size_name(transfer.bytes),
                rates.map(|rate| format!("{rate:>10.2}")).join(" ")
            )?;
        }
        writeln!(out, "\nallocate and free  {:>8.0} ns", self.allocate_and_free_ns)?;
        match self.launch_queued_us.zip(self.launch_and_wait_us) {
            Some((queued, awaited)) => writeln!(
                out,
                "launch, queued     {queued:>8.1} µs\nlaunch and wait    {awaited:>8.1} µs"
            ),
            None => {
                writeln!(
                    out,
                    "launch             skipped: no kernel compiler; run `check` for details"
                )
            }
        }
    }
}

/// Formats a size such as "4 MiB", rounded down to a whole number of the largest unit that fits.
pub fn size_name(bytes: usize) -> String {
    let step = (bytes.max(1).ilog2() / 10).min(3);
    format!("{} {}", bytes >> (10 * step), ["B", "KiB", "MiB", "GiB"][step as usize])
}

fn measure_transfer(stream: &Stream, bytes: usize) -> Result<Transfer> {
    let mut sent = vec![0; bytes];
    let mut received = vec![0; bytes];
    fastrand::fill(&mut sent);
    let mut first = stream.zeros::<u8>(bytes)?;
    let mut second = stream.zeros::<u8>(bytes)?;
    let rate = |copy: &mut dyn FnMut() -> gpu_runtime::Result<()>| -> Result<f64> {
        let repeats = ((16 << 20) / bytes).clamp(1, 100);
        let seconds =
            median_seconds(stream, repeats, || copy().and_then(|()| stream.synchronize()))?;
        Ok(bytes as f64 / 1e9 / seconds)
    };
    let upload_gb_per_s = rate(&mut || stream.copy(&mut first, &sent))?;
    let on_device_gb_per_s = rate(&mut || stream.copy(&mut second, &first))?;
    let download_gb_per_s = rate(&mut || stream.copy(&mut received, &second))?;
    ensure!(sent == received, "a round trip of {bytes} bytes changed the data");
    Ok(Transfer { bytes, upload_gb_per_s, download_gb_per_s, on_device_gb_per_s })
}

/// Returns the seconds per launch when many are queued back to back, and when the host waits for each one.
fn measure_launches(stream: &Stream) -> Result<(f64, f64)> {
    let tick = stream
        .device()
        .compile("KERNEL void tick(GLOBAL u32* count) { *count += 1; }")?
        .kernel("tick")?;
    let mut count = stream.zeros::<u32>(1)?;
    let mut launched = 0;
    let mut launch = || {
        launched += 1;
        // SAFETY: the grid has one thread, which accesses only the one element of `count`.
        unsafe { stream.launch(&tick, Grid::new([1], [1]), (&mut count,)) }
    };
    let queued = median_seconds(stream, 200, &mut launch)?;
    let awaited = median_seconds(stream, 200, || launch().and_then(|()| stream.synchronize()))?;
    ensure!(stream.download(&count)? == [launched], "the kernel did not run once for each launch");
    Ok((queued, awaited))
}

/// Returns the seconds per call of `work`: the median over batches of `repeats` calls, after one warm-up batch.
fn median_seconds(
    stream: &Stream,
    repeats: usize,
    mut work: impl FnMut() -> gpu_runtime::Result<()>,
) -> Result<f64> {
    let mut times = [0.0; SAMPLES + 1];
    for time in &mut times {
        let start = Instant::now();
        (0..repeats).try_for_each(|_| work())?;
        stream.synchronize()?;
        *time = start.elapsed().as_secs_f64() / repeats as f64;
    }
    times[1..].sort_by(f64::total_cmp);
    Ok(times[1 + SAMPLES / 2])
}
