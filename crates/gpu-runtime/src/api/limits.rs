//! Bounds on input, set far above real use, so that a mistake is refused at once.

use gpu_core::{Error, ErrorKind, Result};

/// Bytes in a source and its named headers together.
pub(crate) const SOURCE_BYTES: usize = 64 << 20;
/// Arguments of one launch.
pub(crate) const ARGUMENTS: usize = 512;
/// Slices within slices in a mirror, each of which takes a frame of the stack.
pub(crate) const MIRROR_DEPTH: usize = 256;

#[inline]
pub(crate) fn check(amount: usize, limit: usize, what: &str) -> Result<()> {
    if amount <= limit { Ok(()) } else { Err(exceeded(amount, limit, what)) }
}

#[cold]
fn exceeded(amount: usize, limit: usize, what: &str) -> Error {
    Error::new(ErrorKind::InvalidValue, format!("{amount} {what}, where the limit is {limit}"))
}
