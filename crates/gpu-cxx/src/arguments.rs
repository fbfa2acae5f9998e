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
        .map(|argument| if let Argument::Pointer(span) = argument { address(span) } else { 0 })
        .collect();
    let mut pointers: SmallVec<[*mut c_void; 16]> = arguments
        .iter()
        .zip(&addresses)
        .map(|(argument, address)| match argument {
            Argument::Value(bytes) | Argument::Reaching(bytes, _) => {
                bytes.as_ptr().cast_mut().cast()
            }
            Argument::Pointer(_) | Argument::Null => std::ptr::from_ref(address).cast_mut().cast(),
        })
        .collect();
    launch(pointers.as_mut_ptr())
}
