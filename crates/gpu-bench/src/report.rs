//! Prints the parts of the Markdown report that the suites share. A run of every suite prints docs/benchmarks.md.

use anyhow::Result;
use gpu_runtime::Device;

use crate::sampling::Samples;

/// Prints the report's title, the command that produced it, and how to read its figures.
pub fn print_preamble(command: &str, rounds: usize) -> Result<()> {
    let cpus = std::thread::available_parallelism()?;
    println!(
        "# Benchmarks

This file is generated, so do not edit it. [Performance](performance.md) summarises the results, and gives the method.

Command: `{command}`

Unless a table says otherwise, a figure is the median of {rounds} rounds ± half the interquartile range. A column named
\"Ratio\" or \"× cudarc\" is the other contender's time divided by gpu-runtime's, so above 1 gpu-runtime is faster.

Host: {cpus} CPUs."
    );
    Ok(())
}

/// Returns a line that names the device and its driver.
pub fn describe_device(device: &Device) -> String {
    let info = device.info();
    format!("Device: {info}. Driver: {}.", info.driver_version())
}

pub fn print_section(title: &str) {
    println!("\n## {title}");
}

/// Prints a table's title, its `note` unless that is empty, and its header row. `columns` has ` | ` between the names.
pub fn print_table_header(title: &str, note: &str, columns: &str) {
    println!("\n### {title}\n");
    if !note.is_empty() {
        println!("{note}\n");
    }
    println!("| {columns} |\n|{}", "--:|".repeat(columns.split('|').count()));
}

/// Prints a row with two times, and the second divided by the first.
pub fn print_pair(name: &str, samples: &[Samples; 2]) {
    let unit = |seconds: f64| {
        if seconds < 1e-3 { microseconds(seconds) } else { format!("{:.2} ms", seconds * 1e3) }
    };
    let [ours, theirs] = samples;
    println!(
        "| {name} | {} | {} | {:.2} |",
        ours.summary(unit),
        theirs.summary(unit),
        theirs.median() / ours.median()
    );
}

pub fn microseconds(seconds: f64) -> String {
    format!("{:.1} µs", seconds * 1e6)
}

/// Formats a size in the largest binary unit that divides it exactly.
pub fn size_name(bytes: usize) -> String {
    match [(30, "GiB"), (20, "MiB"), (10, "KiB")]
        .into_iter()
        .find(|(shift, _)| bytes.trailing_zeros() >= *shift)
    {
        Some((shift, unit)) => format!("{} {unit}", bytes >> shift),
        None => format!("{bytes} B"),
    }
}
