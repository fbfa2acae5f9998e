//! Gathering elements by index.

use gpu_runtime::{Enqueue, Error, ErrorKind, Result, Stream, View};

use crate::Integer;
use crate::array::{Input, Output, check_apart};
use crate::form::Form;
use crate::number::NumberType;
use crate::operator::{Kind, Operation};
use crate::program::Program;

pub(crate) fn gather(
    target: &impl Enqueue,
    mut out: Output<'_>,
    mut invalid: Output<'_>,
    x: Input<'_>,
    indices: Input<'_>,
    index: NumberType,
) -> Result<()> {
    out.check_same_len(&indices)?;
    invalid.check_single()?;
    check_apart(&[&out, &invalid], &[&x, &indices])?;
    if x.words.count == 0 {
        return Err(crate::array::invalid("the elements of `x` have no bytes".into()));
    }
    let words = out.len * out.words.count;
    if words == 0 {
        return target.fill(&mut invalid.bytes, 0);
    }
    let form = Form::of(target.device());
    let program = Program::new("gather.c", form).stored(index).moved(x.words);
    let kernel = program.load(target.device())?.kernel("gather_words")?;
    let limit = match index.sign_bit() {
        0 => x.len as u64,
        least_negative => least_negative.min(x.len as u64),
    };
    let part_len = form.elements_per_group(words);
    invalid.zero_and_launch(target, words.div_ceil(part_len), |invalid, groups| {
        let args = (out.arg(), invalid, x.arg(), indices.arg(), limit, words, part_len);
        // SAFETY: there is an index for each element of `out`, and the kernel reads `x` only below `limit`.
        unsafe { target.launch(&kernel, form.grid(groups), args) }
    })
}

/// Returns the error for `invalid` indices that are out of range. It names one of them.
pub(crate) fn out_of_range<I: Integer>(
    stream: &Stream,
    indices: View<'_, I>,
    invalid: u64,
    len: usize,
) -> Result<Error> {
    // As unsigned numbers, the negative indices and the high ones are above all the valid ones.
    let number = NumberType::unsigned(size_of::<I>());
    let highest = Operation { number, kind: Kind::Position { is_max: true } };
    let mut position = stream.alloc::<u64>(1)?;
    let all = Input::from_view("indices", indices)?;
    crate::reduce::rows(stream, Output::new("out", &mut position)?, all, indices.len(), &highest)?;
    let position = stream.get(&position, 0)? as usize;
    let index = stream.get(&indices, position)?;
    let mut message = format!("`indices[{position}]` is {index:?}, and `x` has {len} elements");
    if invalid > 1 {
        message += &format!("; in all, {invalid} indices are out of range");
    }
    Ok(Error::new(ErrorKind::OutOfBounds, message))
}
