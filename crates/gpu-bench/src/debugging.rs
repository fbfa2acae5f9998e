//! Measures what checked mode and the trace cost.

use std::time::Instant;

use anyhow::{Result, ensure};
use gpu_runtime::{Device, Grid, KernelCache};

use crate::report::{print_pair, print_table_header};
use crate::sampling::{Samples, interleaved};

const SOURCE: &str = "
KERNEL void saxpy(GLOBAL float* out, GLOBAL const float* in, u64 n) {
    GRID_LOOP(i, n) out[i] += 2 * in[i];
}

KERNEL void count_up(GLOBAL float* out, GLOBAL const float* in, u64 n) {
    float x = in[global_id(0)], y = 0;
    while (y < 200) y += x + 1;
    out[global_id(0)] = y;
}

KERNEL void tree_sum(GLOBAL float* out, GLOBAL const float* in, u64 n) {
    SHARED float partial[256];
    partial[local_id(0)] = in[global_id(0)];
    for (u32 step = 128; step > 0; step /= 2) {
        group_barrier();
        if (local_id(0) < step) partial[local_id(0)] += partial[local_id(0) + step];
    }
    if (local_id(0) == 0) out[group_id(0)] = partial[0];
}

// Squares a matrix of 256 rows, in tiles of 16.
KERNEL void tiled_product(GLOBAL float* out, GLOBAL const float* in, u64 n) {
    SHARED float a[16][16], b[16][16];
    const u32 x = local_id(0) % 16, y = local_id(0) / 16;
    const u32 column = group_id(0) % 16 * 16 + x, row = group_id(0) / 16 * 16 + y;
    float sum = 0;
    for (u32 start = 0; start < 256; start += 16) {
        a[y][x] = in[row * 256 + start + x];
        b[y][x] = in[(start + y) * 256 + column];
        group_barrier();
        for (u32 k = 0; k < 16; k++) sum += a[y][k] * b[k][x];
        group_barrier();
    }
    out[row * 256 + column] = sum;
}";

/// Each kernel's name, what it does, and its number of items.
const KERNELS: [(&str, &str, usize); 4] = [
    ("saxpy", "saxpy, 2^22 elements", 1 << 22),
    ("count_up", "A loop of up to 200 additions, 2^20 items", 1 << 20),
    ("tree_sum", "A sum with 8 barriers, 2^20 items", 1 << 20),
    ("tiled_product", "A tiled product of 256 by 256", 1 << 16),
];

/// The launches in a sample of the trace's cost. They fit in a stream's queue.
const LAUNCHES: usize = 200;

pub fn checked_mode(rounds: usize) -> Result<()> {
    let open = |check| {
        Device::builder()
            .select("host")
            .kernel_cache(KernelCache::off())
            .check_kernels(check)
            .open()
    };
    let devices = [open(false)?, open(true)?];
    let note = "The ratio is the slowdown. There are at most five rounds.";
    print_table_header(
        "Checked mode on the host backend",
        note,
        "Work | Unchecked | Checked | Ratio",
    );
    let mut compiling: [Samples; 2] = Default::default();
    let mut modules = [None, None];
    for index in interleaved(rounds.min(5), 2) {
        modules[index] = Some(compiling[index].time(1, || Ok(devices[index].compile(SOURCE)?))?);
    }
    for (name, title, len) in KERNELS {
        let input: Vec<f32> = (0..len).map(|i| (i % 3) as f32).collect();
        let mut samples: [Samples; 2] = Default::default();
        let mut results = [Vec::new(), Vec::new()];
        for index in interleaved(rounds.min(5), 2) {
            let Some(module) = &modules[index] else { continue };
            let kernel = module.kernel(name)?;
            let stream = devices[index].stream();
            let input = stream.upload(&input)?;
            let mut output = stream.zeros::<f32>(len)?;
            stream.synchronize()?;
            samples[index].time(1, || {
                // SAFETY: both buffers have an element for each item.
                unsafe {
                    stream.launch(
                        &kernel,
                        Grid::new([len / 256], [256]),
                        (&mut output, &input, len),
                    )
                }?;
                Ok(stream.synchronize()?)
            })?;
            results[index] = stream.download(&output)?;
        }
        ensure!(results[0] == results[1] && results[0][1] > 0.0, "`{name}` gave a wrong result");
        print_pair(title, &samples);
    }
    print_pair("Compiling the four kernels", &compiling);
    Ok(())
}

/// A process has one trace or none, so each sample is a child.
pub fn trace(selectors: &[&str], rounds: usize) -> Result<()> {
    let note =
        "The time of a short launch, of 200 in a row and then a wait. The ratio is the slowdown.";
    print_table_header("The trace", note, "Device | No trace | With a trace | Ratio");
    let file = tempfile::NamedTempFile::new()?;
    for selector in selectors {
        let mut samples: [Samples; 2] = Default::default();
        for index in interleaved(rounds.min(3), 2) {
            let trace = if index == 0 { "".as_ref() } else { file.path() };
            let printed = crate::child::run(|child| {
                child.args(["--launch-sample", selector]).env("GPU_RUNTIME_TRACE", trace)
            })?;
            samples[index].push(printed.trim().parse()?);
        }
        let traced = std::fs::read_to_string(&file)?.matches(r#""name":"saxpy""#).count();
        ensure!(traced == LAUNCHES * 11, "the trace has {traced} launches");
        print_pair(selector, &samples);
    }
    Ok(())
}

/// Takes one sample in a child process, which is the median of 11 batches. Prints the seconds for each launch.
pub fn run_child(selector: &str) -> Result<()> {
    let device = Device::open(selector)?;
    let stream = device.stream();
    let kernel = device.compile(SOURCE)?.kernel("saxpy")?;
    let input = stream.upload(&[1.0f32])?;
    let mut output = stream.zeros::<f32>(1)?;
    let mut samples = Samples::default();
    for _ in 0..11 {
        let start = Instant::now();
        for _ in 0..LAUNCHES {
            // SAFETY: both buffers have one element.
            unsafe { stream.launch(&kernel, Grid::new([1], [1]), (&mut output, &input, 1u64)) }?;
        }
        stream.synchronize()?;
        samples.push(start.elapsed().as_secs_f64() / LAUNCHES as f64);
    }
    ensure!(
        stream.download(&output)? == [22.0 * LAUNCHES as f32],
        "the launches gave a wrong result"
    );
    println!("{}", samples.median());
    Ok(())
}
