//! The text of `gpu-runtime run --report`.

use std::io::{self, Write};

use gpu_accelerate::MIN_BYTES;
use gpu_accelerate::report::{Counts, Direction, Reason, Total};
use indicatif::HumanBytes;

/// `counts` is `None` on a machine with no driver.
pub fn print(counts: Option<&Counts>, out: &mut impl Write) -> io::Result<()> {
    let Some(counts) = counts else {
        return writeln!(
            out,
            "gpu-runtime: no copy was staged, because libcuda.so.1 could not be loaded"
        );
    };
    if !counts.is_used() {
        return writeln!(
            out,
            "gpu-runtime: no copy was staged, because no process used CUDA, or none loaded the driver through \
             LD_LIBRARY_PATH"
        );
    }

    let row =
        |Total { copies, bytes, .. }| format!("{copies:>9} {:>11}", HumanBytes(bytes).to_string());
    let mut text = format!("gpu-runtime report\n{:>9} {:>11}\n", "copies", "size");
    for (direction, name) in [(Direction::Upload, "to"), (Direction::Download, "from")] {
        let total = counts.staged(direction);
        text += &format!("{}  staged {name} the device", row(total));
        if total.copies > 0 {
            text +=
                &format!(", at {:.1} GB/s", total.bytes as f64 / total.time.as_secs_f64() / 1e9);
        }
        text += "\n";
    }
    for &(reason, why) in Reason::ALL {
        let total = counts.passed_on(reason);
        let detail = match reason {
            Reason::Small => format!(" (under {} MiB)", MIN_BYTES >> 20),
            Reason::Failed => format!(" ({})", counts.failure()),
            _ => String::new(),
        };
        if total.copies > 0 {
            text += &format!("{}  passed on: {why}{detail}\n", row(total));
        }
    }
    // One write keeps the reports of several MPI ranks apart.
    out.write_all(text.as_bytes())
}
