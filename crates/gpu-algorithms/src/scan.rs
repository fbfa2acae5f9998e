//! Inclusive and exclusive scans.

use gpu_runtime::{Enqueue, Result};

use crate::array::{Input, Output, check_apart};
use crate::operator::Operation;
use crate::program::Program;
use crate::tiles::{Sizes, Tiles};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    Inclusive,
    Exclusive,
}

pub(crate) fn scan(
    target: &impl Enqueue,
    mut out: Output<'_>,
    x: Input<'_>,
    operation: &Operation,
    mode: Mode,
) -> Result<()> {
    out.check_same_len(&x)?;
    check_apart(&[&out], &[&x])?;
    if x.len == 0 {
        return Ok(());
    }
    let mut scan = Scan::new(target, operation, x.len)?;
    // SAFETY: both have that length, and elements of the operator's type.
    unsafe { scan.run(target, &mut out, &x, mode) }
}

/// A scan that has its kernel and its scratch memory.
pub(crate) struct Scan(Tiles);

impl Scan {
    pub(crate) fn new(target: &impl Enqueue, operation: &Operation, len: usize) -> Result<Self> {
        let program = |form| operation.define_in(Program::new("scan.c", form));
        let value = operation.number.bytes.max(4);
        Tiles::new(
            target,
            program,
            "scan_tiles",
            Sizes { per_item: 256, held: value, total: value },
            len,
        )
        .map(Self)
    }

    /// # Safety
    /// `out` and `x` are apart, and have the length and the element type that the scan was made for.
    pub(crate) unsafe fn run(
        &mut self,
        target: &impl Enqueue,
        out: &mut Output<'_>,
        x: &Input<'_>,
        mode: Mode,
    ) -> Result<()> {
        let is_exclusive = u32::from(mode == Mode::Exclusive);
        self.0.run(target, |kernel, grid, state, stage| {
            // SAFETY: the kernel touches `len` elements of each array. The user has vouched for any expression.
            unsafe {
                target.launch(kernel, grid, (out.arg(), x.arg(), is_exclusive, x.len, state, stage))
            }
        })
    }
}
