//! Reductions of whole arrays and of rows.

use gpu_runtime::{Enqueue, Result};

use crate::array::{Input, Output, check_apart, mismatch};
use crate::form::{Form, GROUP_SIZE};
use crate::operator::Operation;
use crate::program::Program;

/// The number of vectors that each item loads at once on a GPU.
const VECTORS: usize = 4;
/// With this many parts for each compute unit, all the units finish at about the same time.
const PARTS_PER_UNIT: usize = 64;
/// A CPU's thread takes at least this many elements at once, which is worth waking it for.
const SERIAL_LEN: usize = 1 << 15;

pub(crate) fn rows(
    target: &impl Enqueue,
    mut out: Output<'_>,
    x: Input<'_>,
    row_len: usize,
    operation: &Operation,
) -> Result<()> {
    let rows = out.len;
    if rows.checked_mul(row_len) != Some(x.len) {
        return Err(mismatch(format!(
            "`x` has {} elements, which is not a row of {row_len} for each of the {rows} in `out`",
            x.len
        )));
    }
    check_apart(&[&out], &[&x])?;
    if rows == 0 {
        return Ok(());
    }

    let device = target.device();
    let form = Form::of(device);
    let program = operation.define_in(Program::new("reduce.c", form)).number("VECTORS", VECTORS);
    let module = program.load(device)?;
    let least = if form == Form::Serial { SERIAL_LEN } else { 4 * VECTORS * GROUP_SIZE };
    let part_len = Form::part_len(device, x.len, least, PARTS_PER_UNIT);
    let parts = row_len.div_ceil(part_len).max(1);
    // Short rows share a group. Each item still gets a few vectors.
    let team_size = row_len.div_ceil(16).next_power_of_two().min(form.group_size());
    let teams = form.group_size() / team_size;
    let rounds = (form.elements_per_group(x.len.max(rows)) / teams / row_len.max(1)).max(1);
    let groups = (rows * parts).div_ceil(teams * rounds);

    let partial_words = if parts > 1 { rows * parts * Operation::MAX_VALUE_BYTES / 8 } else { 0 };
    let mut partials = target.alloc::<u64>(partial_words)?;
    let parts = parts as u32;
    let team_bits = team_size.ilog2();
    let args = (
        out.arg(),
        &mut partials,
        x.arg(),
        rows,
        row_len,
        part_len,
        parts,
        team_bits,
        rounds as u32,
    );
    // SAFETY: `x` has `rows` rows, `out` has an element for each, and `partials` has a value for each part of a row that
    // is cut. The user has vouched for any expression.
    unsafe {
        target.launch(&module.kernel("reduce_parts")?, form.grid(groups), args)?;
        if parts > 1 {
            let args = (out.arg(), &partials, parts);
            target.launch(&module.kernel("reduce_partials")?, form.grid(rows), args)?;
        }
    }
    Ok(())
}
