//! `bench`: what the ordinary calls reach on this machine. Each figure is a median, timed until the
//! device has finished, and the results are verified.

use std::fs::File;
use std::hint::black_box;
use std::io::{self, BufReader, Write};
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use gpu_runtime::{Device, Grid, Stream};
use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressIterator};
use serde::Serialize;

const SAMPLES: usize = 5;

#[derive(Serialize)]
pub struct Report {
    pub device: String,
    selector: String,
    pub transfers: Vec<Transfer>,
    allocate_and_free_ns: f64,
    /// These two are absent if the backend's compiler is.
    launch_queued_us: Option<f64>,
    launch_and_wait_us: Option<f64>,
}

#[derive(Serialize)]
pub struct Transfer {
    pub bytes: usize,
    pub upload_gb_per_s: f64,
    pub download_gb_per_s: f64,
    on_device_gb_per_s: f64,
}

impl Report {
    pub fn measure(device: &Device, max_bytes: u64) -> Result<Self> {
        let (stream, info) = (device.new_stream()?, device.info());
        let largest = max_bytes.min(info.max_allocation()).min(info.total_memory() / 4);
        let sizes: Vec<u64> =
            (5..20).map(|power| 1 << (2 * power)).filter(|&size| size <= largest).collect();
        let progress = ProgressBar::new(sizes.len() as u64).with_finish(ProgressFinish::AndClear);
        let transfers =
            sizes.into_iter().progress_with(progress).map(|size| transfer(&stream, size as usize));
        let transfers = transfers.collect::<Result<_>>()?;
        let allocation = seconds_each(&stream, 10_000, || {
            stream.alloc::<u8>(4096).map(|it| drop(black_box(it)))
        })?;
        let launches = match launches(&stream) {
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
        for it in &self.transfers {
            let rates = [it.upload_gb_per_s, it.download_gb_per_s, it.on_device_gb_per_s];
            writeln!(
                out,
                "{:>8} {}",
                size_name(it.bytes),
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
                writeln!(out, "launch             skipped: no kernel compiler; `check` says more")
            }
        }
    }
}

pub fn replay(device: &Device, log: &Path, out: &mut impl Write) -> Result<()> {
    let cannot = || format!("cannot replay {}", log.display());
    let replayed = gpu_runtime::adaptors::replay(
        BufReader::new(File::open(log).with_context(cannot)?),
        device,
    )
    .with_context(cannot)?;
    let (peak, reserved) =
        (HumanBytes(replayed.peak_used as u64), HumanBytes(device.pool_stats()?.reserved() as u64));
    writeln!(
        out,
        "{}\n{} operations in {:.2?}",
        device.info(),
        replayed.operations,
        replayed.elapsed
    )?;
    Ok(writeln!(out, "at most {peak} in use; {reserved} of device memory reserved at the end")?)
}

/// For a whole number of KiB.
pub fn size_name(bytes: usize) -> String {
    let step = (bytes.max(1).ilog2() / 10).min(3);
    format!("{} {}", bytes >> (10 * step), ["B", "KiB", "MiB", "GiB"][step as usize])
}

fn transfer(stream: &Stream, bytes: usize) -> Result<Transfer> {
    let (mut sent, mut back) = (vec![0; bytes], vec![0; bytes]);
    fastrand::fill(&mut sent);
    let (mut first, mut second) = (stream.zeros::<u8>(bytes)?, stream.zeros::<u8>(bytes)?);
    let rate = |copy: &mut dyn FnMut() -> gpu_runtime::Result<()>| -> Result<f64> {
        let repeats = ((16 << 20) / bytes).clamp(1, 100);
        Ok(bytes as f64
            / 1e9
            / seconds_each(stream, repeats, || copy().and_then(|()| stream.synchronize()))?)
    };
    let upload_gb_per_s = rate(&mut || stream.copy(&mut first, &sent))?;
    let on_device_gb_per_s = rate(&mut || stream.copy(&mut second, &first))?;
    let download_gb_per_s = rate(&mut || stream.copy(&mut back, &second))?;
    ensure!(sent == back, "{bytes} bytes came back changed");
    Ok(Transfer { bytes, upload_gb_per_s, download_gb_per_s, on_device_gb_per_s })
}

/// Seconds for a launch among many, and for one that is waited for.
fn launches(stream: &Stream) -> Result<(f64, f64)> {
    let tick = stream
        .device()
        .compile("KERNEL void tick(GLOBAL u32* count) { *count += 1; }")?
        .kernel("tick")?;
    let (mut count, mut launched) = (stream.zeros::<u32>(1)?, 0);
    let mut launch = || {
        launched += 1;
        // SAFETY: one item touches the one element.
        unsafe { stream.launch(&tick, Grid::new([1], [1]), (&mut count,)) }
    };
    let queued = seconds_each(stream, 200, &mut launch)?;
    let awaited = seconds_each(stream, 200, || launch().and_then(|()| stream.synchronize()))?;
    ensure!(stream.download(&count)? == [launched], "a launch was lost");
    Ok((queued, awaited))
}

/// The median over batches of `repeats`, after one batch to warm up.
fn seconds_each(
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
