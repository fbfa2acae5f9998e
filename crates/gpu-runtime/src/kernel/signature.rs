//! Checking a launch's arguments against the kernel's parameters.

use gpu_core::{Error, ErrorKind, Param, ParamKind, Result};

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
    /// The size of every other value and element too. The fields of a struct are never checked.
    Types,
}

impl Checks {
    pub(super) fn of(params: Option<&[Param]>) -> Self {
        let of_one = |param: &Param| match (param.kind, param.size) {
            (ParamKind::Opaque, None) => Self::Count,
            (ParamKind::Opaque, Some(_)) => Self::Sizes,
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

/// A number fits only itself. Anything else fits what has its size.
#[inline]
fn fits(given: &Given<'_>, param: &Param) -> bool {
    use ParamKind::*;
    let same_type = match param.scalar {
        _ if given.untyped && !matches!(given.passed, Passed::Value(_)) => true,
        Some(_) if !given.untyped => given.scalar == param.scalar,
        _ => param.size.is_none_or(|size| size == given.size),
    };
    match (&given.passed, param.kind) {
        (Passed::Value(_), Value) | (Passed::Shared(_), Shared) => same_type,
        (Passed::Region { .. } | Passed::Null, ConstPointer | MutPointer) => same_type,
        (Passed::Mirror(..), Value | ConstPointer | MutPointer) => same_type,
        (Passed::Value(_), Opaque) => same_type,
        (Passed::Shared(_), Opaque) => param.size.is_none_or(|size| size == size_of::<u32>()),
        (_, Opaque) => param.size.is_none_or(|size| size == size_of::<usize>()),
        _ => false,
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
        (Some(scalar), _) if !given.untyped => (format!(" ({scalar})"), String::new()),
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
