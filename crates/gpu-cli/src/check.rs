//! `check`: a quick test that a device gives correct results.

use std::io::Write;

use anyhow::{Result, ensure};
use gpu_runtime::{Device, ErrorKind, Grid};

const SOURCE: &str = "
KERNEL void scale(u32 factor, GLOBAL const u32* x, GLOBAL u32* y, u64 n) {
    GRID_LOOP(i, n) y[i] = factor * x[i] + (u32)i;
}";

type Check = fn(&Device) -> Result<()>;

pub fn run(device: &Device, out: &mut impl Write) -> Result<()> {
    writeln!(out, "{}", device.info())?;
    let checks: [(&str, Check); 4] =
        [("memory", memory), ("copies", copies), ("streams", streams), ("kernel", kernel)];
    let mut failed = 0;
    for (name, check) in checks {
        let verdict = match check(device) {
            Ok(()) => "ok".to_owned(),
            Err(error) if is_unsupported(&error) => format!("skipped: {error}"),
            Err(error) => {
                failed += 1;
                format!("FAILED: {error:#}")
            }
        };
        writeln!(out, "  {name:<8} {}", verdict.replace('\n', "\n           "))?;
    }
    ensure!(failed == 0, "{failed} of {} checks failed", checks.len());
    Ok(())
}

/// Returns whether the error means that a feature is unavailable, for example because the backend's kernel compiler is
/// not installed. Such an error skips a check instead of failing it.
pub fn is_unsupported(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<gpu_runtime::Error>()
        .is_some_and(|error| error.kind() == ErrorKind::Unsupported)
}

fn random_words(len: usize) -> Vec<u32> {
    std::iter::repeat_with(|| fastrand::u32(..)).take(len).collect()
}

fn memory(device: &Device) -> Result<()> {
    let stream = device.stream();
    let mut buffer = stream.zeros::<u32>(100_000)?;
    stream.fill(&mut buffer.slice_mut(1..99_999)?, 0x1234_5678)?;
    let expected = [vec![0], vec![0x1234_5678; 99_998], vec![0]].concat();
    ensure!(stream.download(&buffer)? == expected, "a fill left the wrong contents in the buffer");
    let error_kind = stream.alloc::<u8>(usize::MAX / 2).err().map(|error| error.kind());
    ensure!(
        error_kind == Some(ErrorKind::OutOfMemory),
        "an impossibly large allocation returned {error_kind:?} instead of OutOfMemory"
    );
    Ok(())
}

fn copies(device: &Device) -> Result<()> {
    let stream = device.stream();
    for len in [1, 10_001, 3_000_001] {
        let words = random_words(len);
        let mut copy = stream.alloc(len)?;
        stream.copy(&mut copy, &stream.upload(&words)?)?;
        ensure!(
            stream.download(&copy)? == words,
            "a round trip of {} bytes changed the data",
            len * 4
        );
    }
    Ok(())
}

fn streams(device: &Device) -> Result<()> {
    let writer = device.new_stream()?;
    let reader = device.new_stream()?;
    let mut buffer = writer.alloc::<u32>(1 << 20)?;
    for round in 1..=4 {
        writer.fill(&mut buffer, round)?;
        ensure!(
            reader.download(&buffer)?.iter().all(|&word| word == round),
            "a read on one stream did not see a write on another"
        );
    }
    Ok(())
}

fn kernel(device: &Device) -> Result<()> {
    let stream = device.stream();
    let scale = device.compile(SOURCE)?.kernel("scale")?;
    let words = random_words(10_001);
    let x = stream.upload(&words)?;
    let mut y = stream.zeros::<u32>(10_000)?;
    // SAFETY: the kernel accesses 10,000 elements of each pointer argument, and both have that many.
    unsafe {
        stream.launch(&scale, Grid::for_len(10_000), (3u32, x.slice(1..)?, &mut y, 10_000u64))?
    };
    let expected =
        (0..).zip(&words[1..]).map(|(index, word)| word.wrapping_mul(3).wrapping_add(index));
    ensure!(stream.download(&y)?.into_iter().eq(expected), "a kernel computed the wrong results");
    Ok(())
}
