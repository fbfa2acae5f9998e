//! Measures uploads from a `Vec` and downloads into one. Each copy is timed until the device has finished.

use std::time::Duration;

use anyhow::{Result, ensure};
use cust::memory::{AsyncCopyDestination, DeviceBuffer, LockedBuffer};

use crate::peers::Peers;
use crate::report::{microseconds, print_pair, print_table_header, size_name};
use crate::sampling::{Samples, interleaved};

/// Whether copies follow each other at once, or each follows 2 ms of idle time.
#[derive(Clone, Copy, PartialEq)]
pub enum Pace {
    BackToBack,
    AfterIdle,
}

/// A device buffer of one of the libraries under test. Both methods return only when the device has finished.
pub trait Contender {
    fn upload(&mut self, src: &[u8]) -> Result<()>;
    fn download(&mut self, dst: &mut [u8]) -> Result<()>;
}

/// The samples for one size, indexed by contender and then by direction.
pub type Row = Vec<[Samples; 2]>;

/// The titles of the two directions, in the order of a [`Row`].
pub const DIRECTIONS: [&str; 2] = ["Upload from a Vec", "Download into a Vec"];

/// The contenders of [`run`]. The last one is the driver's copy of memory that is already pinned.
pub const NAMES: [&str; 4] = ["gpu-runtime", "cudarc", "cust", "pinned"];

pub const FEW_SIZES: [usize; 6] = [4, 4 << 10, 64 << 10, 1 << 20, 16 << 20, 256 << 20];

pub fn default_sizes() -> Vec<usize> {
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
        let mut cust = (peers, cust_buffer()?);
        let mut pinned = (peers, cust_buffer()?);
        let mut src = LockedBuffer::new(&0, size)?;
        let mut dst = LockedBuffer::new(&0, size)?;
        measure(
            &mut [&mut ours, &mut cudarc, &mut cust, &mut pinned],
            Some([&mut src, &mut dst]),
            size,
            rounds,
            pace,
        )
    };
    let rows: Vec<_> = sizes.iter().copied().map(measure_size).collect::<Result<_>>()?;
    if pace == Pace::BackToBack {
        let note = "The `pinned` column is the driver's copy of memory that is already pinned.";
        print_tables("", note, &NAMES, sizes, &rows);
        print_cpu_time(sizes, &rows);
        print_host_limit(rounds)?;
    } else {
        let note =
            "A sample is a single copy, and sizes up to 2 MiB get eight times as many rounds.";
        print_tables(", after 2 ms idle", note, &NAMES, sizes, &rows);
    }
    Ok(rows)
}

fn print_cpu_time(sizes: &[usize], rows: &[Row]) {
    print_table_header(
        "CPU seconds per GiB",
        "The CPU time of all threads, for copies back to back. Lower is better.",
        "Size | gpu-runtime upload | cudarc upload | gpu-runtime download | cudarc download",
    );
    for (&size, row) in sizes.iter().zip(rows).filter(|(size, _)| **size >= 16 << 20) {
        let cells = [&row[0][0], &row[1][0], &row[0][1], &row[1][1]].map(|samples| {
            format!("{:.2}", samples.median_cpu() * f64::from(1 << 30) / size as f64)
        });
        println!("| {} | {} |", size_name(size), cells.join(" | "));
    }
}

/// Measures a parallel `memcpy` into pinned memory, which bounds the rate of a staged upload.
///
/// The `memcpy` reads and writes each byte once. A staged upload does the same, and then the GPU reads the byte again.
fn print_host_limit(rounds: usize) -> Result<()> {
    use rayon::prelude::*;
    const SIZE: usize = 256 << 20;
    let mut src = vec![0_u8; SIZE];
    let mut dst = LockedBuffer::new(&0, SIZE)?;
    let mut samples = Samples::default();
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
    print_table_header(
        "Host memory bandwidth",
        "No GPU is involved. This rate bounds a staged upload.",
        "Work | Rate",
    );
    let rate = samples.summary(|seconds| format!("{:.1} GB/s", SIZE as f64 / seconds / 1e9));
    println!("| `memcpy` of 256 MiB into pinned memory, on every CPU | {rate} |");
    Ok(())
}

/// Measures downloads that allocate their `Vec`, and so pay for its page faults.
pub fn into_new_vec(peers: &Peers, rounds: usize) -> Result<()> {
    print_table_header(
        "Download into a new Vec",
        "The time includes allocating the `Vec` and faulting its pages in, but not freeing it.",
        "Size | gpu-runtime | cudarc | Ratio",
    );
    for size in [64 << 20, 256 << 20] {
        let mut sent = vec![0_u8; size];
        fastrand::fill(&mut sent);
        let ours = peers.ours.upload(&sent)?;
        let theirs = peers.cudarc.clone_htod(&sent)?;
        let mut samples: [Samples; 2] = Default::default();
        for index in interleaved(rounds, samples.len()) {
            let back = samples[index].time(1, || {
                if index == 0 {
                    Ok(peers.ours.download(&ours)?)
                } else {
                    Ok(peers.cudarc.clone_dtoh(&theirs)?)
                }
            })?;
            ensure!(back == sent, "contender {index} corrupted a copy of {size} bytes");
        }
        print_pair(&size_name(size), &samples);
    }
    Ok(())
}

/// Compares gpu-runtime's CUDA, HIP and OpenCL backends on the same GPU.
pub fn across_backends(peers: &Peers, rounds: usize) -> Result<()> {
    let open = |selector| gpu_runtime::Device::open(selector)?.new_stream();
    let hip = open("hip")?;
    let opencl = open("opencl:gpu")?;
    let sizes = [4 << 10, 1 << 20, 16 << 20, 256 << 20];
    let measure_size = |&size: &usize| {
        let [cuda, hip, opencl] = [&peers.ours, &hip, &opencl]
            .map(|stream| stream.alloc::<u8>(size).map(|buffer| (stream, buffer)));
        measure(&mut [&mut cuda?, &mut hip?, &mut opencl?], None, size, rounds, Pace::BackToBack)
    };
    let rows: Vec<_> = sizes.iter().map(measure_size).collect::<Result<_>>()?;
    let note = "These are gpu-runtime's backends on the same GPU, and a ratio above 1 means that CUDA is faster.\n\
        HIP runs through a test fixture over CUDA, so its figures say nothing about AMD hardware.";
    print_tables(", by backend", note, &["CUDA", "HIP", "OpenCL"], &sizes, &rows);
    Ok(())
}

/// Prints a table for each direction, with `suffix` after its title. The first contender is compared with the others.
pub fn print_tables(suffix: &str, note: &str, names: &[&str], sizes: &[usize], rows: &[Row]) {
    let ratios = names[1..].iter().map(|name| format!(" | × {name}")).collect::<String>();
    for (direction, title) in DIRECTIONS.into_iter().enumerate() {
        print_table_header(
            &format!("{title}{suffix}"),
            note,
            &format!("Size | {}{ratios}", names.join(" | ")),
        );
        for (&size, row) in sizes.iter().zip(rows) {
            let unit = |seconds: f64| {
                if size < 1 << 20 {
                    microseconds(seconds)
                } else {
                    format!("{:.1} GB/s", size as f64 / seconds / 1e9)
                }
            };
            let figures = row.iter().map(|samples| samples[direction].summary(unit));
            let ours = row[0][direction].median();
            let ratios =
                row[1..].iter().map(|samples| format!("{:.2}", samples[direction].median() / ours));
            println!(
                "| {} | {} |",
                size_name(size),
                figures.chain(ratios).collect::<Vec<_>>().join(" | ")
            );
        }
    }
}

/// Times each contender's uploads and downloads of `size` bytes, and checks the data that comes back.
///
/// If `pinned` is given, it is the last contender's source and destination. All other contenders use `Vec`s.
pub fn measure(
    contenders: &mut [&mut dyn Contender],
    mut pinned: Option<[&mut [u8]; 2]>,
    size: usize,
    mut rounds: usize,
    pace: Pace,
) -> Result<Row> {
    // A copy of an odd size also starts at an odd address.
    let offset = size % 2;
    let mut src = vec![0; offset + size];
    let mut dst = vec![0; offset + size];
    let src = &mut src[offset..];
    let dst = &mut dst[offset..];
    fastrand::fill(src);
    if let Some([pinned_src, _]) = &mut pinned {
        pinned_src.copy_from_slice(src);
    }

    let mut batch = ((16 << 20) / size).clamp(1, 100);
    if pace == Pace::AfterIdle {
        // Each sample is a single copy, so small sizes get more rounds instead of a batch.
        rounds *= batch.min(8);
        batch = 1;
    }
    let idle = || {
        if pace == Pace::AfterIdle {
            std::thread::sleep(Duration::from_millis(2));
        }
    };
    let mut row: Row = vec![Default::default(); contenders.len()];
    for index in interleaved(rounds, row.len()) {
        let (src, dst) = match &mut pinned {
            Some([src, dst]) if index == row.len() - 1 => (&mut **src, &mut **dst),
            _ => (&mut src[..], &mut dst[..]),
        };
        // Change every byte, so that data left over from the previous round cannot pass the check.
        src.iter_mut().for_each(|byte| *byte = byte.wrapping_add(1));
        let contender = &mut contenders[index];
        let [uploads, downloads] = &mut row[index];
        idle();
        uploads.time(batch, || (0..batch).try_for_each(|_| contender.upload(src)))?;
        idle();
        downloads.time(batch, || (0..batch).try_for_each(|_| contender.download(dst)))?;
        ensure!(src == dst, "contender {index} corrupted a copy of {size} bytes");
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
        // SAFETY: the slice stays borrowed until the stream is synchronized below.
        unsafe { self.1.async_copy_from(src, &self.0.cust) }?;
        Ok(self.0.cust.synchronize()?)
    }

    fn download(&mut self, dst: &mut [u8]) -> Result<()> {
        // SAFETY: the slice stays borrowed until the stream is synchronized below.
        unsafe { self.1.async_copy_to(dst, &self.0.cust) }?;
        Ok(self.0.cust.synchronize()?)
    }
}
