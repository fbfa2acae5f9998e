//! Uploads from a `Vec` and downloads into an existing one, each timed until the device has finished.

use std::time::Duration;

use anyhow::{Result, ensure};
use cust::memory::{AsyncCopyDestination, DeviceBuffer, LockedBuffer};

use crate::peers::Peers;
use crate::sampling::{Samples, interleaved, print_heading, print_pair, size_name};

#[derive(Clone, Copy, PartialEq)]
pub enum Pace {
    BackToBack,
    AfterPause,
}

/// One library's device buffer. Both copies return when the device has finished.
pub trait Contender {
    fn upload(&mut self, src: &[u8]) -> Result<()>;
    fn download(&mut self, dst: &mut [u8]) -> Result<()>;
}

/// Samples by contender, then by direction.
pub type Row = Vec<[Samples; 2]>;

pub const NAMES: [&str; 4] = ["gpu-runtime", "cudarc", "cust", "pinned"];

pub const FEW_SIZES: [usize; 6] = [4, 4 << 10, 64 << 10, 1 << 20, 16 << 20, 256 << 20];

pub fn usual_sizes() -> Vec<usize> {
    let powers =
        [2, 8, 12, 14, 15, 16, 17, 18, 19, 20, 21, 22, 24, 26, 28, 30].map(|power| 1 << power);
    let mut sizes = [&powers[..], &[50_001, 190_001, 700_001, 10_000_001, 300_000_001]].concat();
    sizes.sort_unstable();
    sizes
}

pub fn run(peers: &Peers, sizes: &[usize], rounds: usize, pace: Pace) -> Result<Vec<Row>> {
    let measure_size = |size: usize| {
        let mut ours = (&peers.ours, peers.ours.alloc::<u8>(size)?);
        let mut cudarc = (&peers.cudarc, peers.cudarc.alloc_zeros::<u8>(size)?);
        // SAFETY: each buffer is uploaded to before it is read.
        let cust_buffer = || unsafe { DeviceBuffer::<u8>::uninitialized(size) };
        let (mut cust, mut limit) = ((peers, cust_buffer()?), (peers, cust_buffer()?));
        let (mut src, mut dst) = (LockedBuffer::new(&0, size)?, LockedBuffer::new(&0, size)?);
        measure(
            &mut [&mut ours, &mut cudarc, &mut cust, &mut limit],
            Some([&mut src, &mut dst]),
            size,
            rounds,
            pace,
        )
    };
    let rows: Vec<_> = sizes.iter().copied().map(measure_size).collect::<Result<_>>()?;
    let suffix = if pace == Pace::AfterPause { ", after a pause" } else { "" };
    print(suffix, &NAMES, 3, sizes, &rows);
    if pace == Pace::BackToBack {
        print_cpu_time(sizes, &rows);
        print_host_limit(rounds)?;
    }
    Ok(rows)
}

fn print_cpu_time(sizes: &[usize], rows: &[Row]) {
    print_heading("CPU seconds for each GiB", "Size | Upload | cudarc's | Download | cudarc's");
    for (&size, row) in sizes.iter().zip(rows).filter(|(size, _)| **size >= 16 << 20) {
        let cells = [&row[0][0], &row[1][0], &row[0][1], &row[1][1]]
            .map(|it| format!("{:.2}", it.median_cpu() * f64::from(1 << 30) / size as f64));
        println!("| {} | {} |", size_name(size), cells.join(" | "));
    }
}

/// A staged upload passes over the host's memory three times, where this passes twice.
fn print_host_limit(rounds: usize) -> Result<()> {
    use rayon::prelude::*;
    const SIZE: usize = 256 << 20;
    let (mut src, mut dst, mut samples) =
        (vec![0_u8; SIZE], LockedBuffer::new(&0, SIZE)?, Samples::default());
    for _ in 0..=rounds {
        src.iter_mut().for_each(|byte| *byte = byte.wrapping_add(1));
        samples.time(1, || {
            dst.par_chunks_mut(1 << 20)
                .zip(src.par_chunks(1 << 20))
                .for_each(|(to, from)| to.copy_from_slice(from));
            Ok(())
        })?;
        ensure!(src[..] == dst[..], "the host's copy is wrong");
    }
    print_heading("The host's own limit", "Work | Rate");
    let rate = samples.show(|seconds| format!("{:.1} GB/s", SIZE as f64 / seconds / 1e9));
    println!("| `memcpy` of 256 MiB into pinned memory, on every CPU | {rate} |");
    Ok(())
}

/// Each download allocates its `Vec`, whose pages the system has yet to supply. Freeing it is not timed.
pub fn into_new_vec(peers: &Peers, rounds: usize) -> Result<()> {
    print_heading("Download into a new Vec", "Size | gpu-runtime | cudarc | Ratio");
    for size in [64 << 20, 256 << 20] {
        let mut sent = vec![0_u8; size];
        fastrand::fill(&mut sent);
        let (ours, theirs) = (peers.ours.upload(&sent)?, peers.cudarc.clone_htod(&sent)?);
        let mut samples: [Samples; 2] = Default::default();
        for index in interleaved(rounds, samples.len()) {
            let back = samples[index].time(1, || {
                if index == 0 {
                    Ok(peers.ours.download(&ours)?)
                } else {
                    Ok(peers.cudarc.clone_dtoh(&theirs)?)
                }
            })?;
            ensure!(back == sent, "contender {index} got {size} bytes wrong");
        }
        print_pair(&size_name(size), &samples);
    }
    Ok(())
}

/// Our own three backends, on the one GPU.
pub fn across_backends(peers: &Peers, rounds: usize) -> Result<()> {
    let open = |selector| gpu_runtime::Device::open(selector)?.new_stream();
    let (hip, opencl, sizes) =
        (open("hip")?, open("opencl:gpu")?, [4 << 10, 1 << 20, 16 << 20, 256 << 20]);
    let measure_size = |&size: &usize| {
        let [cuda, hip, opencl] =
            [&peers.ours, &hip, &opencl].map(|it| it.alloc::<u8>(size).map(|buffer| (it, buffer)));
        measure(&mut [&mut cuda?, &mut hip?, &mut opencl?], None, size, rounds, Pace::BackToBack)
    };
    let rows: Vec<_> = sizes.iter().map(measure_size).collect::<Result<_>>()?;
    print(", by backend", &["CUDA", "HIP", "OpenCL"], 2, &sizes, &rows);
    Ok(())
}

/// One table for each direction. The first contender is ours, and the next `peers` are compared with it.
pub fn print(suffix: &str, names: &[&str], peers: usize, sizes: &[usize], rows: &[Row]) {
    let ratios = names[1..=peers].iter().map(|name| format!(" | × {name}")).collect::<String>();
    for (direction, title) in ["Upload from a Vec", "Download into a Vec"].into_iter().enumerate() {
        print_heading(
            &format!("{title}{suffix}"),
            &format!("Size | {}{ratios}", names.join(" | ")),
        );
        for (&size, row) in sizes.iter().zip(rows) {
            let unit = |seconds: f64| match size < 1 << 20 {
                true => format!("{:.1} µs", seconds * 1e6),
                false => format!("{:.1} GB/s", size as f64 / seconds / 1e9),
            };
            let figures = row.iter().map(|samples| samples[direction].show(unit));
            let ours = row[0][direction].median();
            let ratios = row[1..=peers]
                .iter()
                .map(|samples| format!("{:.2}", samples[direction].median() / ours));
            println!(
                "| {} | {} |",
                size_name(size),
                figures.chain(ratios).collect::<Vec<_>>().join(" | ")
            );
        }
    }
}

/// The last contender copies from and to `pinned`, if that is given; the others use `Vec`s.
pub fn measure(
    contenders: &mut [&mut dyn Contender],
    mut pinned: Option<[&mut [u8]; 2]>,
    size: usize,
    rounds: usize,
    pace: Pace,
) -> Result<Row> {
    // An odd size starts at an odd address too.
    let (mut src, mut dst) = (vec![0; size + size % 2], vec![0; size + size % 2]);
    let (src, dst) = (&mut src[size % 2..], &mut dst[size % 2..]);
    fastrand::fill(src);
    pinned.iter_mut().for_each(|[pinned, _]| pinned.copy_from_slice(src));

    let batch = ((16 << 20) / size).clamp(1, 100);
    let (rounds, batch) =
        if pace == Pace::AfterPause { (rounds * batch.min(8), 1) } else { (rounds, batch) };
    let rest = || {
        if pace == Pace::AfterPause {
            std::thread::sleep(Duration::from_millis(2));
        }
    };
    let mut row: Row = vec![Default::default(); contenders.len()];
    for index in interleaved(rounds, row.len()) {
        let (src, dst) = match &mut pinned {
            Some([src, dst]) if index == row.len() - 1 => (&mut **src, &mut **dst),
            _ => (&mut src[..], &mut dst[..]),
        };
        // Every byte changes, so that neither the device's copy nor `dst` is right by being left alone.
        src.iter_mut().for_each(|byte| *byte = byte.wrapping_add(1));
        let (contender, [uploads, downloads]) = (&mut contenders[index], &mut row[index]);
        rest();
        uploads.time(batch, || (0..batch).try_for_each(|_| contender.upload(src)))?;
        rest();
        downloads.time(batch, || (0..batch).try_for_each(|_| contender.download(dst)))?;
        ensure!(src == dst, "contender {index} got {size} bytes wrong");
    }
    Ok(row)
}

impl Contender for (&gpu_runtime::Stream, gpu_runtime::Buffer<u8>) {
    fn upload(&mut self, src: &[u8]) -> Result<()> {
        self.0.copy(&mut self.1, src)?;
        Ok(self.0.synchronize()?)
    }

    fn download(&mut self, dst: &mut [u8]) -> Result<()> {
        Ok(self.0.copy(dst, &self.1)?)
    }
}

impl Contender for (&std::sync::Arc<cudarc::driver::CudaStream>, cudarc::driver::CudaSlice<u8>) {
    fn upload(&mut self, src: &[u8]) -> Result<()> {
        self.0.memcpy_htod(src, &mut self.1)?;
        Ok(self.0.synchronize()?)
    }

    /// The driver returns from a download to pageable memory only when it is complete.
    fn download(&mut self, dst: &mut [u8]) -> Result<()> {
        Ok(self.0.memcpy_dtoh(&self.1, dst)?)
    }
}

impl Contender for (&Peers, DeviceBuffer<u8>) {
    fn upload(&mut self, src: &[u8]) -> Result<()> {
        // SAFETY: the slice stays borrowed until the stream has drained.
        unsafe { self.1.async_copy_from(src, &self.0.cust) }?;
        Ok(self.0.cust.synchronize()?)
    }

    fn download(&mut self, dst: &mut [u8]) -> Result<()> {
        // SAFETY: the slice stays borrowed until the stream has drained.
        unsafe { self.1.async_copy_to(dst, &self.0.cust) }?;
        Ok(self.0.cust.synchronize()?)
    }
}
