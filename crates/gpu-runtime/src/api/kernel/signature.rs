//! Checking a launch's arguments against the kernel's parameters.

use gpu_core::{Error, ErrorKind, NumberFormat, Param, ParamKind, Result};

use super::args::{Given, Passed};

/// How thoroughly a launch checks its arguments. [`Kernel::checks`](crate::Kernel::checks) returns it.
///
/// Each level includes the checks of the levels before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Checks {
    /// Nothing is checked, because the binary does not describe the kernel.
    Nothing,
    /// The number of arguments is checked.
    Count,
    /// The size of each argument is checked, so a `u64` is accepted in place of a pointer.
    Sizes,
    /// Values are told apart from buffers, and the type of each number and of each buffer of numbers is checked.
    Numbers,
    /// The size of every other value and element type is checked, and so is each pointer's alignment. The fields of a
    /// struct are never checked.
    Types,
}

impl Checks {
    /// Returns the level of the parameter about which the least is known.
    pub(super) fn of(params: Option<&[Param]>) -> Self {
        let of_one = |param: &Param| match (param.kind, param.size) {
            (ParamKind::Opaque, None) => Self::Count,
            (ParamKind::Opaque, Some(_)) => Self::Sizes,
            (ParamKind::Object, _) => Self::Types,
            (_, None) if !param.spelling.starts_with("void") => Self::Numbers,
            _ => Self::Types,
        };
        params.map_or(Self::Nothing, |all| all.iter().map(of_one).min().unwrap_or(Self::Types))
    }
}

/// Fails with `ArgumentMismatch` unless there is one argument for each parameter, and each fits.
#[inline]
pub(super) fn check(params: &[Param], given: &[Given<'_>]) -> Result<()> {
    if params.len() == given.len()
        && given.iter().zip(params).all(|(given, param)| fits(given, param))
    {
        Ok(())
    } else {
        Err(mismatch(params, given))
    }
}

/// Returns whether the argument can be passed for the parameter. A parameter of a plain number type takes only that
/// type. Any other takes a type of the same size, unless the two hold floats of different formats.
#[inline]
fn fits(given: &Given<'_>, param: &Param) -> bool {
    use ParamKind::*;
    let same_type = match param.scalar {
        _ if given.untyped && !matches!(given.passed, Passed::Value(_)) => true,
        Some(_) if !given.untyped => given.scalar == param.scalar,
        _ => same_size(given, param) && conflicting_format(given, param).is_none(),
    };
    match (&given.passed, param.kind) {
        (Passed::Value(_), Value) | (Passed::Shared(_), Shared) => same_type,
        (Passed::Region { .. } | Passed::Null, ConstPointer | MutPointer) => same_type,
        (Passed::Mirror(..), Value | ConstPointer | MutPointer) => same_type,
        (Passed::Value(_), Opaque) => same_type,
        (Passed::Shared(_), Opaque) => param.size.is_none_or(|size| size == size_of::<u32>()),
        (_, Opaque) => param.size.is_none_or(|size| size == size_of::<usize>()),
        // A program that makes its own sampler passes the handle's bytes.
        (Passed::Value(_), Object) => given.untyped && param.size == Some(given.size),
        _ => false,
    }
}

#[inline]
fn same_size(given: &Given<'_>, param: &Param) -> bool {
    param.size.is_none_or(|size| size == given.size)
}

/// Returns the parameter's float format if the argument holds floats of another, which the kernel would misread.
#[inline]
fn conflicting_format(given: &Given<'_>, param: &Param) -> Option<NumberFormat> {
    // Kernels often copy floats as `int4`, so an integer parameter accepts any format.
    let wanted = param.format.filter(|&format| format != NumberFormat::Integer)?;
    ((given.format)()? != wanted).then_some(wanted)
}

/// Builds the error for a view that starts `excess` bytes past a multiple of `alignment`.
#[cold]
pub(super) fn misaligned(param: &Param, alignment: usize, excess: usize) -> Error {
    let message = format!(
        "`{}` needs an address that is a multiple of {alignment} bytes, and the view starts {excess} bytes past one",
        param.spelling
    );
    Error::new(ErrorKind::Misaligned, message)
        .with_hint("start the view at an aligned element, or copy it to a buffer of its own")
}

fn describe(format: NumberFormat) -> &'static str {
    match format {
        NumberFormat::Minifloat => "floats of 8 bits or fewer",
        NumberFormat::F16 => "f16",
        NumberFormat::Bf16 => "bf16",
        NumberFormat::F32 => "f32",
        NumberFormat::F64 => "f64",
        _ => "other numbers",
    }
}

/// Builds the error for a wrong number of arguments, or else for the first argument that does not fit.
#[cold]
fn mismatch(params: &[Param], given: &[Given<'_>]) -> Error {
    let first_mismatch =
        given.iter().zip(params).enumerate().find(|(_, (given, param))| !fits(given, param));
    let Some((index, (given, param))) = first_mismatch.filter(|_| params.len() == given.len())
    else {
        let spellings: Vec<&str> = params.iter().map(|param| param.spelling.as_str()).collect();
        let takes = params.len();
        let list = spellings.join(", ");
        let message = format!("it takes {takes} arguments ({list}), and was given {}", given.len());
        return Error::new(ErrorKind::ArgumentMismatch, message);
    };
    let what = match given.passed {
        Passed::Value(_) => "a value",
        Passed::Mirror(..) => "a mirror",
        Passed::Shared(_) => "a shared array",
        _ => "a buffer",
    };
    let (param_detail, arg_detail) = match (param.scalar, param.size) {
        _ if param.kind == ParamKind::Object => (
            " (an image, sampler, pipe or queue, which this library does not make)".to_owned(),
            String::new(),
        ),
        (Some(scalar), _) if !given.untyped => (format!(" ({scalar})"), String::new()),
        _ if let Some(format) =
            conflicting_format(given, param).filter(|_| same_size(given, param)) =>
        {
            (format!(" (made of {})", describe(format)), String::new())
        }
        (_, Some(size)) if param.kind != ParamKind::Opaque => {
            (format!(" ({size} bytes)"), format!(" ({} bytes)", given.size))
        }
        _ => Default::default(),
    };
    let position = index + 1;
    let expected = &param.spelling;
    let name = given.type_name;
    let message = format!(
        "parameter {position} is `{expected}`{param_detail}, and was given {what} of {name}{arg_detail}"
    );
    Error::new(ErrorKind::ArgumentMismatch, message)
}
