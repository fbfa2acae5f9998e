//! Checking a launch's arguments against the kernel's parameters.

use gpu_core::{Error, ErrorKind, NumberFormat, Param, ParamKind, Result};

use super::args::{Given, Passed};

/// How much of a launch's arguments is checked. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Checks {
    /// Nothing: the binary does not describe the kernel.
    Nothing,
    /// How many there are.
    Count,
    /// How many bytes each passes, so a `u64` would pass for a pointer.
    Sizes,
    /// Which are values and which buffers, and the type of each number and of each buffer of numbers.
    Numbers,
    /// The size of every other value and element too, and each pointer's alignment. The fields of a struct are never checked.
    Types,
}

impl Checks {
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

/// A number fits only itself. Anything else fits what has its size, unless they are floats of different formats.
#[inline]
fn fits(given: &Given<'_>, param: &Param) -> bool {
    use ParamKind::*;
    let same_type = match param.scalar {
        _ if given.untyped && !matches!(given.passed, Passed::Value(_)) => true,
        Some(_) if !given.untyped => given.scalar == param.scalar,
        _ => has_size(given, param) && other_format(given, param).is_none(),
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
fn has_size(given: &Given<'_>, param: &Param) -> bool {
    param.size.is_none_or(|size| size == given.size)
}

/// The format of the parameter's numbers, if the kernel would misread the argument's as that.
#[inline]
fn other_format(given: &Given<'_>, param: &Param) -> Option<NumberFormat> {
    // Kernels move floats as `int4`, so a parameter of integers takes any.
    let wanted = param.format.filter(|&format| format != NumberFormat::Integer)?;
    ((given.format)()? != wanted).then_some(wanted)
}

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

#[cold]
fn mismatch(params: &[Param], given: &[Given<'_>]) -> Error {
    let misfit =
        given.iter().zip(params).enumerate().find(|(_, (given, param))| !fits(given, param));
    let Some((index, (given, param))) = misfit.filter(|_| params.len() == given.len()) else {
        let spellings: Vec<&str> = params.iter().map(|param| param.spelling.as_str()).collect();
        let (takes, list) = (params.len(), spellings.join(", "));
        let message = format!("it takes {takes} arguments ({list}), and was given {}", given.len());
        return Error::new(ErrorKind::ArgumentMismatch, message);
    };
    let what = match given.passed {
        Passed::Value(_) => "a value",
        Passed::Mirror(..) => "a mirror",
        Passed::Shared(_) => "a shared array",
        _ => "a buffer",
    };
    let (theirs, ours) = match (param.scalar, param.size) {
        _ if param.kind == ParamKind::Object => (
            " (an image, sampler, pipe or queue, which this library does not make)".to_owned(),
            String::new(),
        ),
        (Some(scalar), _) if !given.untyped => (format!(" ({scalar})"), String::new()),
        _ if let Some(format) = other_format(given, param).filter(|_| has_size(given, param)) => {
            (format!(" (made of {})", describe(format)), String::new())
        }
        (_, Some(size)) if param.kind != ParamKind::Opaque => {
            (format!(" ({size} bytes)"), format!(" ({} bytes)", given.size))
        }
        _ => Default::default(),
    };
    let (place, expected, name) = (index + 1, &param.spelling, given.type_name);
    let message =
        format!("parameter {place} is `{expected}`{theirs}, and was given {what} of {name}{ours}");
    Error::new(ErrorKind::ArgumentMismatch, message)
}
