//! `trace`: prints a trace as tables of time, by kernel, by copy and by wait.

mod read;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Write};
use std::path::Path;

use anyhow::{Context, Result};
use indicatif::HumanBytes;

use self::read::Event;

/// The tables of one device, or of the program's threads.
#[derive(Default)]
struct Group {
    name: String,
    tables: BTreeMap<Table, BTreeMap<String, Row>>,
    /// The largest size of each pool, in bytes.
    pools: BTreeMap<String, f64>,
    left_out: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Table {
    Kernels,
    Copies,
    Waits,
    Calls,
    Ranges,
}

/// The slices that have one name.
#[derive(Default)]
struct Row {
    /// In microseconds.
    durations: Vec<f64>,
    total: f64,
    bytes: f64,
    items: f64,
}

pub fn run(path: &Path, out: &mut impl Write) -> Result<()> {
    let context = || format!("cannot read {}", path.display());
    let file = BufReader::new(File::open(path).with_context(context)?);
    let mut groups = BTreeMap::<u64, Group>::new();
    let add = |event: Event| groups.entry(event.group).or_default().add(event);
    let is_whole = read::read(file, add).with_context(context)?;
    // The threads' group comes first in the file, and goes last here.
    let mut groups: Vec<Group> = groups.into_values().filter(Group::has_content).collect();
    groups.sort_by_key(|group| group.tables.keys().any(|&table| table >= Table::Calls));
    if groups.is_empty() {
        writeln!(out, "The trace has no operations.")?;
    }
    for (index, group) in groups.into_iter().enumerate() {
        out.write_all(if index > 0 { b"\n" } else { b"" })?;
        group.print(out)?;
    }
    if !is_whole {
        writeln!(out, "\nThe file stops short of its end, so the last operations may be missing.")?;
    }
    Ok(())
}

impl Group {
    fn add(&mut self, Event { phase, category, name, duration, args, .. }: Event) {
        let table = match (&phase[..], &category[..]) {
            ("M", _) if name == "process_name" => return self.name = args.name,
            ("C", _) => {
                self.left_out = self.left_out.max(args.operations);
                if let Some(bytes) = args.bytes {
                    let largest = self.pools.entry(name).or_default();
                    *largest = largest.max(bytes);
                }
                return;
            }
            ("X", "kernel" | "library") => Table::Kernels,
            ("X", "copy") => Table::Copies,
            ("X", "wait") => Table::Waits,
            ("X", "call") => Table::Calls,
            ("X", "range") => Table::Ranges,
            _ => return,
        };
        // Such a slice is mostly the loading of code, and would distort its kernel's total.
        let name = if args.enqueue_time.is_some() { name + " (slow to enqueue)" } else { name };
        let row = self.tables.entry(table).or_default().entry(name).or_default();
        row.durations.push(duration);
        row.total += duration;
        row.bytes += args.bytes.unwrap_or(0.0);
        row.items += args.items.unwrap_or(0.0);
    }

    fn has_content(&self) -> bool {
        !self.tables.is_empty() || !self.pools.is_empty() || self.left_out > 0
    }

    fn print(self, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "{}", printable(&self.name))?;
        for (table, rows) in self.tables {
            let total: f64 = rows.values().map(|row| row.total).sum();
            let mut rows: Vec<(String, Row)> = rows.into_iter().collect();
            rows.sort_by(|(_, a), (_, b)| b.total.total_cmp(&a.total));
            let headings =
                ["Total ms", "Share", "Count", "Median us", "Longest us", "Rate", "Bytes"];
            writeln!(out)?;
            print_line(out, &headings.map(String::from), table.heading())?;
            for (name, row) in rows {
                print_line(out, &row.cells(table, total), &printable(&name))?;
            }
        }
        if !self.pools.is_empty() || self.left_out > 0 {
            writeln!(out)?;
        }
        for (name, bytes) in self.pools {
            writeln!(out, "The {} held at most {}.", printable(&name), HumanBytes(bytes as u64))?;
        }
        if self.left_out > 0 {
            writeln!(
                out,
                "{} operations are left out, because too many were unfinished at once.",
                self.left_out
            )?;
        }
        Ok(())
    }
}

impl Table {
    fn heading(self) -> &'static str {
        match self {
            Self::Kernels => "Kernel or library call",
            Self::Copies => "Copy or fill",
            Self::Waits => "Wait",
            Self::Calls => "Call of the runtime",
            Self::Ranges => "Range",
        }
    }
}

impl Row {
    /// `total` is the time of the whole table.
    fn cells(mut self, table: Table, total: f64) -> [String; 7] {
        self.durations.sort_by(f64::total_cmp);
        let count = self.durations.len();
        let rate = match self.total * 1e3 {
            // A call may return long before its copy has finished.
            nanoseconds if nanoseconds <= 0.0 || table == Table::Calls => String::new(),
            nanoseconds if self.bytes > 0.0 => format!("{:.2} GB/s", self.bytes / nanoseconds),
            nanoseconds if self.items > 0.0 => format!("{:.3} Gitems/s", self.items / nanoseconds),
            _ => String::new(),
        };
        [
            format!("{:.3}", self.total / 1e3),
            format!("{:.1}%", if total > 0.0 { self.total / total * 100.0 } else { 0.0 }),
            count.to_string(),
            format!("{:.1}", self.durations[(count - 1) / 2]),
            format!("{:.1}", self.durations[count - 1]),
            rate,
            if self.bytes > 0.0 {
                HumanBytes(self.bytes as u64).to_string()
            } else {
                String::new()
            },
        ]
    }
}

/// The name comes last, since it may have any length.
fn print_line(out: &mut impl Write, cells: &[String; 7], name: &str) -> io::Result<()> {
    for (cell, width) in cells.iter().zip([10, 7, 8, 11, 11, 17, 11]) {
        write!(out, "{cell:>width$} ")?;
    }
    writeln!(out, " {name}")
}

/// Escapes the characters that would move a terminal's cursor or change its state.
fn printable(name: &str) -> String {
    let escape = |letter: char| match letter {
        '"' | '\'' | '\\' => letter.to_string(),
        _ => letter.escape_debug().to_string(),
    };
    name.chars().map(escape).collect()
}
