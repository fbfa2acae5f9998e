//! Limits on input. They are far above real use, and exist so that a mistake fails at once.

use gpu_core::{Error, ErrorKind, Result};

/// The most bytes in a source and its named headers together.
pub(crate) const SOURCE_BYTES: usize = 64 << 20;
/// The most arguments in one launch.
pub(crate) const ARGUMENTS: usize = 512;
/// How deeply slices may nest in a mirror. Each level takes a stack frame.
pub(crate) const MIRROR_DEPTH: usize = 256;

/// Fails with `InvalidValue` if `amount` exceeds `limit`. `what` names the unit, for the message.
#[inline]
pub(crate) fn check(amount: usize, limit: usize, what: &str) -> Result<()> {
    if amount <= limit { Ok(()) } else { Err(exceeded(amount, limit, what)) }
}

#[cold]
fn exceeded(amount: usize, limit: usize, what: &str) -> Error {
    Error::new(ErrorKind::InvalidValue, format!("{amount} {what}, where the limit is {limit}"))
}
