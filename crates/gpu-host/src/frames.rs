//! How much stack a library's kernels need, so that a large private array gets a large enough stack.
//!
//! The compiler reports the size of each function's frame. Kernels cannot recurse, so the sum is enough for any of
//! them. If a normal stack could be too small, a note follows the library: `MARK`, then the sum as 8 little-endian
//! bytes.

use std::path::Path;
use std::{fs, io};

use gpu_core::{Error, ErrorKind, Result};

use crate::stacks::FULL_SIZE;

const MARK: &[u8] = b"gpu-host frames 1";
/// The room that the C library's functions and the runtime's callbacks get, beyond the kernel's own frames.
const MARGIN: usize = 256 << 10;
const LARGEST_STACK: usize = 1 << 30;

/// Appends the note to `library`, if it needs one. `folder` has the `.su` files that `-fstack-usage` wrote.
pub(crate) fn append_note(library: &mut Vec<u8>, folder: &Path) -> io::Result<()> {
    let mut total = 0_u64;
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "su") && path.is_file() {
            // A line has a function's name, its frame's size and a qualifier, separated by tabs.
            let report = fs::read(path)?;
            let report = String::from_utf8_lossy(&report);
            let sizes = report.lines().filter_map(|line| line.rsplit('\t').nth(1)?.parse().ok());
            total = sizes.fold(total, u64::saturating_add);
        }
    }
    if total > (FULL_SIZE - MARGIN) as u64 {
        library.extend([MARK, &total.to_le_bytes()].concat());
    }
    Ok(())
}

/// Returns the library without its note, and the size of the stack that an item needs.
pub(crate) fn split_note(image: &[u8]) -> (&[u8], usize) {
    let noted = image.split_last_chunk().and_then(|(rest, total)| {
        let total = usize::try_from(u64::from_le_bytes(*total)).unwrap_or(usize::MAX);
        Some((rest.strip_suffix(MARK)?, total.saturating_add(MARGIN).max(FULL_SIZE)))
    });
    noted.unwrap_or((image, FULL_SIZE))
}

/// Returns `stack_size` if an item may have that much.
pub(crate) fn checked(stack_size: usize) -> Result<usize> {
    if stack_size <= LARGEST_STACK {
        return Ok(stack_size);
    }
    let message = format!(
        "the private variables of its module's kernels need {} MiB for each item, where the host allows {}",
        stack_size >> 20,
        LARGEST_STACK >> 20
    );
    Err(Error::new(ErrorKind::OutOfMemory, message).with_hint("keep large arrays in a buffer"))
}
