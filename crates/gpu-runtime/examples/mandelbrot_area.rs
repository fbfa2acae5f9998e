//! Bounds the area of the Mandelbrot set from above, by Ewing and Schober's series, in double-double arithmetic.
//!
//! With L = 2^(n+1) - 1: B(n,0) = 1, B(n,m) = 0 for 0 < m < L, and otherwise
//! B(n,m) = (B(n+1,m) - B(0,m-L) - the sum over k = L..m-L of B(n,k) B(n,m-k)) / 2.
//! The bound is π times the sum of (1 - i) B(0,i)².

use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::Parser;
use gpu_runtime::{Device, DeviceKind, Grid, Source};
use indicatif::{ProgressBar, ProgressStyle};

/// A double-double number, whose value is the sum of its two elements.
type Real = [f64; 2];

const DECIMALS: u32 = 17;
/// The maximum number of groups among which one row's sum is split.
const SLICES: usize = 32;
/// The host waits for the device and updates the progress bar after this many terms.
const TERMS_PER_UPDATE: u32 = 512;

/// Bounds the Mandelbrot set's area on the device that GPU_RUNTIME_DEVICE names, or on the best device
#[derive(Parser)]
struct Options {
    /// The series has 2^K terms; increasing K by one takes four times as long
    #[arg(value_parser = clap::value_parser!(u32).range(1..=24), allow_negative_numbers = true)]
    k: u32,
}

fn main() -> ExitCode {
    let Err(error) = run(Options::parse().k) else { return ExitCode::SUCCESS };
    eprintln!("mandelbrot_area: {error:#}");
    ExitCode::FAILURE
}

fn run(k: u32) -> Result<()> {
    let device = Device::open_default()?;
    ensure!(device.info().has_double(), "{} has no double precision", device.info());
    // A CPU runs a group's threads one after another, so it is faster with a few threads that each do more work.
    let group = if device.info().kind() == DeviceKind::Gpu { 128 } else { 2 };
    let module = device.compile(
        Source::new(include_str!("mandelbrot_area.c")).define("GROUP", group).contract_fma(false),
    )?;
    let convolve = module.kernel("convolve")?;
    let advance = module.kernel("advance")?;

    let stream = device.stream();
    let terms = 1_u32 << k;
    let start = Instant::now();
    let mut b = stream.zeros::<Real>(k as usize * terms as usize)?;
    let mut partials = stream.zeros::<Real>(k as usize * SLICES)?;
    let mut result = stream.zeros::<Real>(1)?;
    let style = ProgressStyle::with_template("{wide_bar} {percent}%, {eta} left")?;
    // Term m takes time proportional to m, so the time so far grows as m².
    let progress = ProgressBar::new(u64::from(terms).pow(2)).with_style(style);
    for m in 1..terms {
        let rows = (m + 1).ilog2();
        let slices = (m as usize).div_ceil(1024).min(SLICES);
        // SAFETY: `rows` is at most k, and each row has `terms` elements in `b` and `SLICES` in `partials`. Each group
        // size equals the length of its kernel's shared array.
        unsafe {
            stream.launch(
                &convolve,
                Grid::new([slices, rows as usize], [group, 1]),
                (&b, terms, m, &mut partials),
            )?;
            stream.launch(
                &advance,
                Grid::new([1], [32]),
                (&mut b, terms, m, &partials, slices as u32, rows),
            )?;
        }
        if m.is_multiple_of(TERMS_PER_UPDATE) {
            stream.synchronize()?;
            progress.set_position(u64::from(m).pow(2));
        }
    }
    let unit = 10_i64.pow(DECIMALS);
    // SAFETY: the single thread reads the first row of `b`, and writes the one element of `result`.
    unsafe {
        stream.launch(
            &module.kernel("area")?,
            Grid::new([1], [1]),
            (&b, terms, unit as f64, &mut result),
        )
    }?;
    let [high, low] = stream.get(&result, 0)?;
    progress.finish_and_clear();

    let digits = high as i64 + low.round() as i64;
    println!("{terms} terms on {} in {:.2?}", device.info(), start.elapsed());
    println!(
        "the area is at most {}.{:0width$}",
        digits / unit,
        digits % unit,
        width = DECIMALS as usize
    );
    Ok(())
}
