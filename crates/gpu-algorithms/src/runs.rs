//! Run lengths, and reduction by key.

use gpu_runtime::{Enqueue, Result, Untyped};

use crate::array::{Input, Output, check_apart};
use crate::number::NumberType;
use crate::operator::Operation;
use crate::program::Program;
use crate::tiles::{Sizes, Tiles};

/// The outputs, which have an element for each run, and the number of runs.
pub(crate) struct Runs<'a> {
    pub(crate) keys: Output<'a>,
    pub(crate) values: Output<'a>,
    pub(crate) count: Output<'a>,
}

/// Reduces the values of each run of equal keys. If there are no values, each key's is 1.
pub(crate) fn reduce(
    target: &impl Enqueue,
    mut out: Runs<'_>,
    keys: Input<'_>,
    values: Option<Input<'_>>,
    operation: &Operation,
) -> Result<()> {
    let values_or_keys = values.as_ref().unwrap_or(&keys);
    values_or_keys.check_same_len(&keys)?;
    out.values.check_same_len(&out.keys)?;
    out.count.check_single()?;
    check_apart(&[&out.keys, &out.values, &out.count], &[&keys, values_or_keys])?;
    if keys.len == 0 {
        return target.fill(&mut out.count.bytes, 0);
    }
    let program = |form| {
        let program = operation.define_in(Program::new("runs.c", form));
        let key = NumberType::unsigned(keys.words.bytes_each);
        program.text("Key", key.name).flag("COUNTS", values.is_none())
    };
    let sizes = Sizes { per_item: 256, held: 16, total: 16 };
    let capacity = out.keys.len;
    Tiles::new(target, program, "scan_tiles", sizes, keys.len)?.run(
        target,
        |kernel, grid, state, stage| {
            let args = (
                out.keys.arg(),
                out.values.arg(),
                capacity,
                out.count.arg(),
                keys.arg(),
                Untyped(values.as_ref().map(|it| it.bytes)),
                keys.len,
                state,
                stage,
            );
            // SAFETY: the kernel reads `len` elements of each input, and writes one count and at most `capacity` elements
            // of each output. The user has vouched for any expression.
            unsafe { target.launch(kernel, grid, args) }
        },
    )
}
