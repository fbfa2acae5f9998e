//! Histograms with bins of equal width.

use gpu_runtime::{Enqueue, KernelArg, Result, SharedArray, Untyped};

use crate::Number;
use crate::array::{Input, Output, check_apart, invalid};
use crate::bounds::Bounds;
use crate::form::Form;
use crate::number::Stored;
use crate::program::Program;

/// Up to this many bins are counted in shared memory. Every OpenCL 1.2 device has room for them.
const MAX_SHARED_BINS: usize = 8000;

pub(crate) fn histogram<T: Number>(
    target: &impl Enqueue,
    mut counts: Output<'_>,
    x: Input<'_>,
    bounds: Bounds<T>,
) -> Result<()> {
    let bins = u32::try_from(counts.len).ok().filter(|&it| it > 0).ok_or_else(|| {
        invalid(format!("`counts` has {} bins, and must have from 1 to {}", counts.len, u32::MAX))
    })?;
    check_apart(&[&counts], &[&x])?;
    let scale = scale(bins, &bounds)?;
    if x.len == 0 {
        return target.fill(&mut counts.bytes, 0);
    }

    let device = target.device();
    let form = Form::of(device);
    let module = Program::new("histogram.c", form).computed(T::TYPE).load(device)?;
    let shared = (counts.len <= MAX_SHARED_BINS).then(|| SharedArray::<u32>::new(counts.len));
    let kernel = module.kernel(if shared.is_some() {
        "count_in_shared_memory"
    } else {
        "count_in_place"
    })?;
    let part_len =
        Form::part_len(device, x.len, if form == Form::Serial { 1 << 16 } else { 1 << 13 }, 8);

    let elements = x.arg();
    let [lowest, highest] =
        [&bounds.lowest, &bounds.highest].map(|it| Untyped(bytemuck::bytes_of(it)));
    let scale: Vec<_> = scale.iter().map(|it| Untyped(&it[..])).collect();
    counts.zero_and_launch(target, x.len.div_ceil(part_len), |counts, groups| {
        let mut args: Vec<&dyn KernelArg> =
            vec![&counts, &bins, &elements, &x.len, &part_len, &lowest, &highest];
        args.extend(scale.iter().map(|it| it as &dyn KernelArg));
        args.extend(shared.iter().map(|it| it as &dyn KernelArg));
        // SAFETY: the kernel reads `len` elements. It skips those outside the range, and the scale puts the others in
        // bins below `bins`.
        unsafe { target.launch(&kernel, form.grid(groups), &args[..]) }
    })
}

/// Returns the bytes of the `SCALE_PARAMETERS` in `histogram.c`.
fn scale<T: Number>(bins: u32, bounds: &Bounds<T>) -> Result<Vec<Vec<u8>>> {
    if T::TYPE.is_float() {
        let scale = f64::from(bins) / bounds.width;
        if scale > if size_of::<T>() == 8 { f64::MAX } else { f32::MAX.into() } {
            return Err(invalid(format!(
                "a range {:e} wide is too narrow for {bins} bins",
                bounds.width
            )));
        }
        return Ok(vec![T::TYPE.float_argument(scale)]);
    }
    // This is long division in base 2^64, with the last digit rounded up.
    let count = bounds.count();
    let first_rest = (u128::from(bins) % count) << 64;
    let second_rest = (first_rest % count) << 64;
    let digits = [u128::from(bins) / count, first_rest / count, second_rest.div_ceil(count)];
    Ok(digits.map(|digit| (digit as u64).to_ne_bytes().to_vec()).into())
}
