//! Uniform and normal random numbers.

use gpu_runtime::{AsView, Enqueue, KernelArg, Result, Untyped, View};

use crate::array::{Input, Output, check_apart, invalid};
use crate::bounds::Bounds;
use crate::form::Form;
use crate::number::{NumberType, Stored};
use crate::program::Program;
use crate::{Float, Number};

/// The seed of random numbers: a `u64`, or a reference to a buffer or a view that holds one.
///
/// A graph that records a `u64` gives the same numbers at each replay. A buffer is read when the work runs, so you can
/// change it between replays.
///
/// ```
/// use gpu_algorithms::Algorithms;
///
/// let stream = gpu_runtime::Device::open_default()?.stream();
/// let mut seed = stream.upload(&[1u64])?;
/// let mut noise = stream.alloc::<f32>(100)?;
/// let builder = stream.new_graph();
/// builder.fill_normal(&mut noise, 0.0, 1.0, &seed)?;
/// let graph = builder.build()?;
///
/// stream.replay(&graph)?;
/// let first = stream.download(&noise)?;
/// stream.fill(&mut seed, 2)?;
/// stream.replay(&graph)?;
/// assert_ne!(stream.download(&noise)?, first);
/// # Ok::<(), gpu_runtime::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Seed<'a> {
    value: u64,
    buffer: Option<View<'a, u64>>,
}

impl From<u64> for Seed<'_> {
    fn from(value: u64) -> Self {
        Self { value, buffer: None }
    }
}

impl<'a, B: AsView<u64>> From<&'a B> for Seed<'a> {
    fn from(buffer: &'a B) -> Self {
        Self { value: 0, buffer: Some(buffer.as_view()) }
    }
}

pub(crate) fn uniform<T: Number>(
    target: &impl Enqueue,
    out: Output<'_>,
    bounds: Bounds<T>,
    seed: Seed<'_>,
) -> Result<()> {
    let number = T::TYPE;
    if let Some((lowest, highest)) = bounds.lowest.float_value().zip(bounds.highest.float_value()) {
        let range = [lowest, bounds.width, highest];
        fill(
            target,
            out,
            number,
            seed,
            "uniform_floats",
            &range.map(|it| number.float_argument(it)),
        )
    } else {
        let range =
            [bounds.lowest.bits(), bounds.count() as u64].map(|it| it.to_ne_bytes().to_vec());
        fill(target, out, NumberType::unsigned(number.bytes), seed, "uniform_integers", &range)
    }
}

pub(crate) fn normal<T: Float>(
    target: &impl Enqueue,
    out: Output<'_>,
    mean: f64,
    std_dev: f64,
    seed: Seed<'_>,
) -> Result<()> {
    if !(mean.is_finite() && std_dev.is_finite() && std_dev >= 0.0) {
        return Err(invalid(format!(
            "the mean is {mean} and the standard deviation is {std_dev}; both must be finite, and the second at least 0"
        )));
    }
    fill(
        target,
        out,
        T::TYPE,
        seed,
        "normal_numbers",
        &[mean, std_dev].map(|it| T::TYPE.float_argument(it)),
    )
}

/// `distribution` has the bytes of the kernel's last arguments.
fn fill(
    target: &impl Enqueue,
    mut out: Output<'_>,
    number: NumberType,
    seed: Seed<'_>,
    kernel: &str,
    distribution: &[Vec<u8>],
) -> Result<()> {
    if let Some(buffer) = seed.buffer {
        let buffer = Input::from_view("seed", buffer)?;
        buffer.check_single()?;
        check_apart(&[&out], &[&buffer])?;
    }
    let len = out.len;
    if len == 0 {
        return Ok(());
    }
    // A draw has 16 bytes, and an integer takes twice as many as a float.
    let per_draw = if number.is_float() { 16 } else { 8 } / number.bytes.max(4);
    let form = Form::of(target.device());
    let program = Program::new("random.c", form)
        .computed(number)
        .number("PER_DRAW", per_draw)
        .text("TURN", if number.bytes == 8 { "6.283185307179586" } else { "6.2831853f" });
    let kernel = program.load(target.device())?.kernel(kernel)?;
    let draws = len.div_ceil(per_draw);
    let part_len = form.elements_per_group(draws);

    let out = out.arg();
    let distribution: Vec<_> = distribution.iter().map(|it| Untyped(&it[..])).collect();
    let mut args: Vec<&dyn KernelArg> = vec![&out, &len, &part_len, &seed.buffer, &seed.value];
    args.extend(distribution.iter().map(|it| it as &dyn KernelArg));
    // SAFETY: the kernel writes `len` elements, and reads one seed.
    unsafe { target.launch(&kernel, form.grid(draws.div_ceil(part_len)), &args[..]) }
}
