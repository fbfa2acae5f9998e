//! Measures a buffer that grows in place, against allocating a longer one and copying.

use anyhow::{Context, Result, ensure};
use gpu_runtime::{AsView, Device, Stream};

use crate::report::{print_pair, print_table_header, size_name};
use crate::sampling::{Samples, interleaved};

const FIRST: usize = 1 << 20;
const LAST: usize = 8 << 30;

pub fn run(selector: &str, rounds: usize) -> Result<()> {
    let device = Device::builder().select(selector).open()?;
    let stream = device.stream();
    verify(&stream)?;

    let note = "The buffer doubles from 1 MiB to 8 GiB, and each new half is filled. Both start from an empty pool.";
    print_table_header(
        "Growing against copying",
        note,
        "Work | In place | Allocate and copy | Ratio",
    );
    let mut samples: [Samples; 2] = Default::default();
    for index in interleaved(rounds, samples.len()) {
        device.trim_pool()?;
        if index == 0 {
            let mut buffer = stream.alloc_growable::<u8>(LAST)?;
            samples[0].time(1, || {
                for len in lengths() {
                    let old = buffer.len();
                    buffer.resize(len)?;
                    stream.fill(&mut buffer.slice_mut(old..)?, mark(len))?;
                }
                Ok(stream.synchronize()?)
            })?;
            check_marks(&stream, &buffer)?;
        } else {
            let mut buffer = stream.alloc::<u8>(0)?;
            samples[1].time(1, || {
                for len in lengths() {
                    let mut longer = stream.alloc(len)?;
                    stream.copy(&mut longer.slice_mut(..buffer.len())?, &buffer)?;
                    stream.fill(&mut longer.slice_mut(buffer.len()..)?, mark(len))?;
                    buffer = longer;
                }
                Ok(stream.synchronize()?)
            })?;
            check_marks(&stream, &buffer)?;
        }
    }
    print_pair("1 MiB to 8 GiB", &samples);
    Ok(())
}

/// Grows a buffer and shrinks it again, checks its address and every byte, and prints the memory that it holds.
fn verify(stream: &Stream) -> Result<()> {
    let device = stream.device();
    let note = "The capacity is 1 TiB. The address stays the same, and every byte is checked at 8 GiB. The last column is the\n\
        fall in the free memory that the driver reports.";
    print_table_header(
        "A buffer that grows",
        note,
        "Length | Held by the pool | Held by the driver",
    );
    let free = || device.memory_info()?.free().context("the driver does not report free memory");
    stream.zeros::<u8>(1).and_then(|_| stream.synchronize())?;
    device.trim_pool()?;
    let free_before = free()?;
    let print_row = |len: usize| -> Result<()> {
        let held = device.pool_stats()?.reserved();
        println!(
            "| {} | {} MiB | {} MiB |",
            size_name(len),
            held >> 20,
            free_before.saturating_sub(free()?) >> 20
        );
        Ok(())
    };

    let mut buffer = stream.alloc_growable::<u8>(1 << 40)?;
    let mut address = None;
    for len in lengths() {
        let old = buffer.len();
        buffer.resize(len)?;
        stream.fill(&mut buffer.slice_mut(old..)?, mark(len))?;
        let now = buffer.as_view().device_address();
        ensure!(*address.get_or_insert(now) == now, "the buffer has moved");
        if [FIRST, 64 << 20, 1 << 30, LAST].contains(&len) {
            print_row(len)?;
        }
    }
    let mut bytes = vec![0; 256 << 20];
    let mut start = 0;
    for len in lengths() {
        for chunk in buffer.slice(start..len)?.chunks(bytes.len()) {
            let bytes = &mut bytes[..chunk.len()];
            stream.copy(bytes, &chunk)?;
            ensure!(
                bytes.iter().fold(0, |wrong, byte| wrong | (byte ^ mark(len))) == 0,
                "growing lost the contents"
            );
        }
        start = len;
    }
    buffer.resize(FIRST)?;
    check_marks(stream, &buffer)?;
    print_row(FIRST)
}

fn lengths() -> impl Iterator<Item = usize> {
    (FIRST.ilog2()..=LAST.ilog2()).map(|bits| 1 << bits)
}

/// The value of the bytes that were added when the buffer grew to `len`.
fn mark(len: usize) -> u8 {
    len.ilog2() as u8
}

fn check_marks(stream: &Stream, buffer: &impl AsView<u8>) -> Result<()> {
    for len in lengths().take_while(|&len| len <= buffer.as_view().len()) {
        ensure!(stream.get(buffer, len - 1)? == mark(len), "growing lost the contents");
    }
    Ok(())
}
