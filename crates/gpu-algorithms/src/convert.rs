//! Conversion between element types.

use gpu_runtime::{Enqueue, Result};

use crate::array::{Input, Output, check_apart};
use crate::form::Form;
use crate::number::NumberType;
use crate::program::Program;

pub(crate) fn convert(
    target: &impl Enqueue,
    mut out: Output<'_>,
    to: NumberType,
    x: Input<'_>,
    from: NumberType,
) -> Result<()> {
    out.check_same_len(&x)?;
    check_apart(&[&out], &[&x])?;
    if from == to || x.len == 0 {
        return target.copy(&mut out.bytes, &x.bytes);
    }
    let form = Form::of(target.device());
    let program = Program::new("convert.c", form)
        .computed(from)
        .text("TO_TYPE", to.name)
        .text("TO_BITS", to.bits_in_c())
        .text("TO_NUMBER", to.arithmetic_in_c())
        .flag("TO_IS_FLOAT", to.is_float())
        .bits("TO_LOWEST", to.bits_at_rank(0))
        .bits("TO_HIGHEST", to.bits_at_rank(to.all_bits()));
    let kernel = program.load(target.device())?.kernel("convert_elements")?;
    let part_len = form.elements_per_group(x.len);
    let grid = form.grid(x.len.div_ceil(part_len));
    // SAFETY: the kernel touches `len` elements of each array.
    unsafe { target.launch(&kernel, grid, (out.arg(), x.arg(), x.len, part_len)) }
}
