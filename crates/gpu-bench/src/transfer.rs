//! Uploads from a `Vec` and downloads into an existing one, each timed until the device has finished.

use std::time::Duration;

use anyhow::{Result, ensure};
use cust::memory::{AsyncCopyDestination, DeviceBuffer, LockedBuffer};

use crate::peers::Peers;
use crate::sampling::{Samples, interleaved, print_heading, size_name};

#[derive(Clone, Copy, PartialEq)]
pub enum Pace {
    BackToBack,
    AfterPause,
}

/// One library's device buffer. Both copies return when the device has finished.
trait Contender {
    fn upload(&mut self, src: &[u8]) -> Result<()>;
    fn download(&mut self, dst: &mut [u8]) -> Result<()>;
}

pub fn usual_sizes() -> Vec<usize> {
    let powers =
        [2, 8, 12, 14, 15, 16, 17, 18, 19, 20, 21, 22, 24, 26, 28, 30].map(|power| 1 << power);
    let mut sizes = [&powers[..], &[50_001, 190_001, 700_001, 10_000_001]].concat();
    sizes.sort_unstable();
    sizes
}

pub fn run(peers: &Peers, sizes: &[usize], rounds: usize, pace: Pace) -> Result<()> {
    let rows: Vec<_> =
        sizes.iter().map(|&size| measure(peers, size, rounds, pace)).collect::<Result<_>>()?;
    let suffix = if pace == Pace::AfterPause { ", after a pause" } else { "" };
    for (direction, title) in ["Upload from a Vec", "Download into a Vec"].into_iter().enumerate() {
        let columns =
            ["Size", "gpu-runtime", "cudarc", "cust", "Pinned limit", "× cudarc", "× cust"];
        print_heading(&format!("{title}{suffix}"), &columns);
        for (&size, row) in sizes.iter().zip(&rows) {
            let unit = |seconds: f64| match size < 1 << 20 {
                true => format!("{:.1} µs", seconds * 1e6),
                false => format!("{:.1} GB/s", size as f64 / seconds / 1e9),
            };
            let figures = row.each_ref().map(|samples| samples[direction].show(unit)).join(" | ");
            let [ours, cudarc, cust, _] = row.each_ref().map(|samples| samples[direction].median());
            println!(
                "| {} | {figures} | {:.2} | {:.2} |",
                size_name(size),
                cudarc / ours,
                cust / ours
            );
        }
    }
    Ok(())
}

/// Samples by contender, then by direction.
fn measure(peers: &Peers, size: usize, rounds: usize, pace: Pace) -> Result<[[Samples; 2]; 4]> {
    let mut ours = (peers, peers.ours.alloc::<u8>(size)?);
    let mut cudarc = (peers, peers.cudarc.alloc_zeros::<u8>(size)?);
    // SAFETY: the buffer is uploaded to before it is read.
    let mut cust = (peers, unsafe { DeviceBuffer::<u8>::uninitialized(size) }?);
    let mut pageable = [vec![0; size], vec![0; size]];
    let mut pinned = [LockedBuffer::new(&0, size)?, LockedBuffer::new(&0, size)?];
    fastrand::fill(&mut pageable[0]);
    pinned[0].copy_from_slice(&pageable[0]);

    let batch = ((16 << 20) / size).clamp(1, 100);
    let (rounds, batch) =
        if pace == Pace::AfterPause { (rounds * batch.min(4), 1) } else { (rounds, batch) };
    let rest = || {
        if pace == Pace::AfterPause {
            std::thread::sleep(Duration::from_millis(2));
        }
    };
    let mut samples: [[Samples; 2]; 4] = Default::default();
    for (_, index) in interleaved(rounds, samples.len()) {
        let (contender, [src, dst]): (&mut dyn Contender, _) = match index {
            0 => (&mut ours, pageable.each_mut().map(|it| it.as_mut_slice())),
            1 => (&mut cudarc, pageable.each_mut().map(|it| it.as_mut_slice())),
            2 => (&mut cust, pageable.each_mut().map(|it| it.as_mut_slice())),
            _ => (&mut cust, pinned.each_mut().map(|it| it.as_mut_slice())),
        };
        // Every byte changes, so that neither the device's copy nor `dst` is right by being left alone.
        src.iter_mut().for_each(|byte| *byte = byte.wrapping_add(1));
        let [uploads, downloads] = &mut samples[index];
        rest();
        uploads.time(batch, || (0..batch).try_for_each(|_| contender.upload(src)))?;
        rest();
        downloads.time(batch, || (0..batch).try_for_each(|_| contender.download(dst)))?;
        ensure!(src == dst, "contender {index} got {size} bytes wrong");
    }
    Ok(samples)
}

impl Contender for (&Peers, gpu_runtime::Buffer<u8>) {
    fn upload(&mut self, src: &[u8]) -> Result<()> {
        self.0.ours.copy(&mut self.1, src)?;
        Ok(self.0.ours.synchronize()?)
    }

    fn download(&mut self, dst: &mut [u8]) -> Result<()> {
        Ok(self.0.ours.copy(dst, &self.1)?)
    }
}

impl Contender for (&Peers, cudarc::driver::CudaSlice<u8>) {
    fn upload(&mut self, src: &[u8]) -> Result<()> {
        self.0.cudarc.memcpy_htod(src, &mut self.1)?;
        Ok(self.0.cudarc.synchronize()?)
    }

    /// The driver returns from a download to pageable memory only when it is complete.
    fn download(&mut self, dst: &mut [u8]) -> Result<()> {
        Ok(self.0.cudarc.memcpy_dtoh(&self.1, dst)?)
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
