//! Laying out a launch's arguments as CUDA and HIP take them.

use std::ffi::c_void;

use gpu_core::{Argument, Span};
use smallvec::SmallVec;

/// Calls `launch` with an array that holds a pointer to each argument's value.
#[inline]
pub fn with_argument_pointers<R>(
    arguments: &[Argument<'_>],
    launch: impl FnOnce(*mut *mut c_void) -> R,
) -> R {
    let address =
        |span: &Span<'_>| span.memory.device_address().map_or(0, |base| base + span.offset as u64);
    let addresses: SmallVec<[u64; 16]> = arguments
        .iter()
        .map(|argument| match argument {
            Argument::Pointer(span) => address(span),
            // The kernel reads the low half, which comes first on every host that has these drivers.
            Argument::Shared { offset, .. } => u64::from(*offset),
            _ => 0,
        })
        .collect();
    let mut pointers: SmallVec<[*mut c_void; 16]> = arguments
        .iter()
        .zip(&addresses)
        .map(|(argument, address)| match argument {
            Argument::Value(bytes) | Argument::Reaching(bytes, _) => {
                bytes.as_ptr().cast_mut().cast()
            }
            _ => std::ptr::from_ref(address).cast_mut().cast(),
        })
        .collect();
    launch(pointers.as_mut_ptr())
}

/// A fill's pattern of up to four bytes, as a graph's node takes it.
pub fn fill_value(pattern: &[u8]) -> u32 {
    pattern.iter().rfold(0, |value, &byte| value << 8 | u32::from(byte))
}
