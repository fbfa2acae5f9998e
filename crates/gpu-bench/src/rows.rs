//! Compares 2D copies with the driver's `cuMemcpy2DAsync`.

use anyhow::{Result, ensure};
use cudarc::driver::{DevicePtr, sys};
use gpu_runtime::{Layout, Rect, RectMut};

use crate::peers::Peers;
use crate::report::{print_pair, print_table_header, size_name};
use crate::sampling::{Samples, interleaved};

/// Each shape is a width in bytes and a number of rows.
const SHAPES: [(usize, usize); 20] = [
    (8, 16),
    (8, 400),
    (8, 2000),
    (8, 1 << 16),
    (8, 1 << 22),
    (3, 1 << 20),
    (32, 3000),
    (64, 1000),
    (64, 1 << 19),
    (100, 2000),
    (128, 12_000),
    (256, 2000),
    (512, 1 << 10),
    (512, 1 << 16),
    (1001, 1 << 12),
    (2048, 300),
    (4096, 700),
    (8192, 16),
    (8192, 256),
    (8192, 1 << 12),
];

pub fn run(peers: &Peers, rounds: usize) -> Result<()> {
    let rows: Vec<_> =
        SHAPES.iter().map(|&shape| measure(peers, shape, rounds)).collect::<Result<_>>()?;
    let note = "The driver's call is `cuMemcpy2DAsync`. Host memory is pageable, and both pitches are twice the width.";
    for (step, title) in ["2D upload", "2D on the device", "2D download"].into_iter().enumerate() {
        print_table_header(title, note, "Rows | gpu-runtime | Driver | Ratio");
        for ((width, count), row) in SHAPES.into_iter().zip(&rows) {
            print_pair(&format!("{count} of {}", size_name(width)), &row[step]);
        }
    }
    Ok(())
}

/// Returns the samples for one shape, indexed by step (upload, copy on the device, download) and then by contender.
fn measure(
    peers: &Peers,
    (width, rows): (usize, usize),
    rounds: usize,
) -> Result<[[Samples; 2]; 3]> {
    let len = 2 * width * rows;
    let layout = Layout::new([width, rows]).pitch(2 * width);
    let ours = &peers.ours;
    let driver = &peers.cudarc;
    let mut first = ours.alloc::<u8>(len)?;
    let mut second = ours.alloc::<u8>(len)?;
    let theirs = [driver.alloc_zeros::<u8>(len)?, driver.alloc_zeros::<u8>(len)?];
    let [a, b] = theirs.each_ref().map(|buffer| (buffer.device_ptr(driver).0, false));
    let mut src = vec![0; len];
    let mut dst = vec![0; len];
    fastrand::fill(&mut src);

    let batch = ((1 << 20) / len).clamp(1, 50);
    let mut samples: [[Samples; 2]; 3] = Default::default();
    for index in interleaved(rounds, 2) {
        src.iter_mut().for_each(|byte| *byte = byte.wrapping_add(1));
        for (step, samples) in samples.iter_mut().enumerate() {
            let mut copy = || -> Result<()> {
                match (index, step) {
                    (0, 0) => {
                        ours.copy_rect(RectMut::new(&mut first, layout)?, Rect::new(&src, layout)?)?
                    }
                    (0, 1) => ours.copy_rect(
                        RectMut::new(&mut second, layout)?,
                        Rect::new(&first, layout)?,
                    )?,
                    (0, _) => ours
                        .copy_rect(RectMut::new(&mut dst, layout)?, Rect::new(&second, layout)?)?,
                    (_, 0) => by_driver(peers, a, (src.as_ptr() as u64, true), width, rows)?,
                    (_, 1) => by_driver(peers, b, a, width, rows)?,
                    (_, _) => by_driver(peers, (dst.as_mut_ptr() as u64, true), b, width, rows)?,
                }
                if index == 0 { Ok(ours.synchronize()?) } else { Ok(driver.synchronize()?) }
            };
            samples[index].time(batch, || (0..batch).try_for_each(|_| copy()))?;
        }
        let same = src
            .chunks(2 * width)
            .zip(dst.chunks(2 * width))
            .all(|(sent, back)| sent[..width] == back[..width]);
        ensure!(same, "contender {index} corrupted a copy of {rows} rows of {width} bytes");
    }
    Ok(samples)
}

/// Enqueues a 2D copy with `cuMemcpy2DAsync`. `dst` and `src` each hold an address and whether it is in host memory.
fn by_driver(
    peers: &Peers,
    dst: (u64, bool),
    src: (u64, bool),
    width: usize,
    rows: usize,
) -> Result<()> {
    use sys::CUmemorytype::{CU_MEMORYTYPE_DEVICE, CU_MEMORYTYPE_HOST};
    let memory_type = |on_host| if on_host { CU_MEMORYTYPE_HOST } else { CU_MEMORYTYPE_DEVICE };
    let copy = sys::CUDA_MEMCPY2D {
        srcXInBytes: 0,
        srcY: 0,
        srcMemoryType: memory_type(src.1),
        srcHost: src.0 as _,
        srcDevice: src.0,
        srcArray: std::ptr::null_mut(),
        srcPitch: 2 * width,
        dstXInBytes: 0,
        dstY: 0,
        dstMemoryType: memory_type(dst.1),
        dstHost: dst.0 as _,
        dstDevice: dst.0,
        dstArray: std::ptr::null_mut(),
        dstPitch: 2 * width,
        WidthInBytes: width,
        Height: rows,
    };
    // SAFETY: both allocations are large enough for the rows, and the caller waits for the stream before touching them.
    Ok(unsafe { sys::cuMemcpy2DAsync_v2(&copy, peers.cudarc.cu_stream()) }.result()?)
}
