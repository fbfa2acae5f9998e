//! How a pass of the sort learns where each tile's keys go.

use gpu_runtime::{Buffer, Enqueue, Module, Result, Untyped, View, ViewMut};

use super::{RADIX, Sort};
use crate::array::Output;
use crate::form::{Form, GROUP_SIZE};
use crate::operator::{Kind, Operation};
use crate::scan::{Mode, Scan};

/// `COUNTERS` in `sort_tiles.c`.
const COUNTERS: usize = 32;

/// The scratch memory for it.
pub(super) enum Positions {
    /// The tiles of a pass work it out among themselves.
    LookBack(Buffer<u8>),
    /// Before each pass, each tile's digits are counted, and the counts are scanned.
    Scanned { counts: Buffer<u8>, offsets: Buffer<u8>, scan: Scan, row_tiles: usize },
}

impl Positions {
    pub(super) fn new(
        sort: &Sort,
        target: &impl Enqueue,
        module: &Module,
        row_tiles: usize,
        keys: View<'_, u8>,
    ) -> Result<Self> {
        let entries = sort.rows * row_tiles * RADIX;
        if sort.form != Form::SinglePass {
            return Ok(Self::Scanned {
                counts: target.alloc(entries * sort.offset.bytes)?,
                offsets: target.alloc(entries * sort.offset.bytes)?,
                scan: Scan::new(
                    target,
                    &Operation { number: sort.offset, kind: Kind::Sum },
                    entries,
                )?,
                row_tiles,
            });
        }
        let counts = sort.rows * sort.key.bytes * RADIX;
        let mut state = target.zeros((COUNTERS + counts + entries) * sort.offset.bytes)?;
        let part_len =
            Form::part_len(target.device(), sort.rows * sort.row_len, 8 * GROUP_SIZE, 16);
        let parts = sort.row_len.div_ceil(part_len);
        let args = (
            Untyped(state.as_view_mut()),
            Untyped(keys),
            sort.row_len,
            part_len,
            parts as u32,
            sort.flip(),
        );
        // SAFETY: each group reads its part of a row, and the state has counts for each row and pass.
        unsafe {
            target.launch(&module.kernel("count_parts")?, sort.form.grid(sort.rows * parts), args)
        }?;
        Ok(Self::LookBack(state))
    }

    /// Returns the argument for `scatter_tiles`. `keys` are those that it will read.
    pub(super) fn for_pass(
        &mut self,
        sort: &Sort,
        target: &impl Enqueue,
        module: &Module,
        keys: View<'_, u8>,
        pass: u32,
    ) -> Result<ViewMut<'_, u8>> {
        let (counts, offsets, scan, row_tiles) = match self {
            Self::LookBack(state) => return Ok(state.as_view_mut()),
            Self::Scanned { counts, offsets, scan, row_tiles } => {
                (counts, offsets, scan, *row_tiles)
            }
        };
        let tiles = sort.rows * row_tiles;
        let len = tiles * RADIX;
        let mut counts = Output { len, ..Output::new("counts", counts)? };
        let mut offsets = Output { len, ..Output::new("offsets", offsets)? };
        let args = (counts.arg(), Untyped(keys), sort.row_len, row_tiles as u32, sort.flip(), pass);
        // SAFETY: each group reads its tile. Both buffers have an offset for each tile and digit, as the scan expects.
        unsafe {
            target.launch(&module.kernel("count_tiles")?, sort.form.grid(tiles), args)?;
            scan.run(target, &mut offsets, &counts.as_input(), Mode::Exclusive)?;
        }
        Ok(offsets.bytes)
    }
}
