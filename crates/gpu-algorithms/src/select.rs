//! Selection by flags or by a predicate.

use gpu_runtime::{Enqueue, Result, Untyped};

use crate::array::{Input, Output, check_apart};
use crate::number::{NumberType, Stored};
use crate::program::Program;
use crate::tiles::{Sizes, Tiles};
use crate::{Number, Predicate};

pub(crate) fn flagged(
    target: &impl Enqueue,
    out: Output<'_>,
    count: Output<'_>,
    x: Input<'_>,
    flags: Input<'_>,
) -> Result<()> {
    flags.check_same_len(&x)?;
    let flag = NumberType::unsigned(flags.words.bytes_each);
    select(target, out, count, [&x, &flags], |it| it.stored(flag), flag.bits_argument(&0))
}

pub(crate) fn satisfying<T: Number>(
    target: &impl Enqueue,
    out: Output<'_>,
    count: Output<'_>,
    x: Input<'_>,
    predicate: &Predicate<T>,
) -> Result<()> {
    let define = |program: Program| program.computed(T::TYPE).expression(&predicate.expression);
    select(target, out, count, [&x, &x], define, bytemuck::bytes_of(&predicate.argument))
}

/// `define_test` adds the macros that say how an element of `tested` is tested. It has as many elements as `x`.
fn select(
    target: &impl Enqueue,
    mut out: Output<'_>,
    mut count: Output<'_>,
    [x, tested]: [&Input<'_>; 2],
    define_test: impl FnOnce(Program) -> Program,
    argument: &[u8],
) -> Result<()> {
    count.check_single()?;
    check_apart(&[&out, &count], &[x, tested])?;
    if x.len == 0 {
        return target.fill(&mut count.bytes, 0);
    }
    let program = |form| define_test(Program::new("select.c", form)).moved(x.words);
    // An item has a bit of one `u32` for each of its elements.
    let sizes =
        Sizes { per_item: 128, held: x.words.bytes_each.max(tested.words.bytes_each), total: 8 };
    let capacity = out.len;
    Tiles::new(target, program, "select_tiles", sizes, x.len)?.run(
        target,
        |kernel, grid, state, stage| {
            let argument = Untyped(argument);
            let args = (
                out.arg(),
                capacity,
                count.arg(),
                x.arg(),
                tested.arg(),
                argument,
                x.len,
                state,
                stage,
            );
            // SAFETY: the kernel reads `len` elements of each input, and writes one count and at most `capacity` elements.
            // The user has vouched for any expression.
            unsafe { target.launch(kernel, grid, args) }
        },
    )
}
