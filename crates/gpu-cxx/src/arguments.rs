//! Laying out a launch's arguments as CUDA and HIP take them.

use std::ffi::c_void;
use std::ptr::null_mut;

use gpu_core::Argument;

/// Calls `launch` with an array that holds a pointer to each argument's value.
#[inline]
pub fn with_argument_pointers<R>(
    arguments: &[Argument<'_>],
    launch: impl FnOnce(*mut *mut c_void) -> R,
) -> R {
    const FEW: usize = 16;
    let (mut few, mut many) = (([0; FEW], [null_mut(); FEW]), (Vec::new(), Vec::new()));
    let (words, pointers): (&mut [u64], &mut [*mut c_void]) = if arguments.len() <= FEW {
        (&mut few.0, &mut few.1)
    } else {
        many.0.resize(arguments.len(), 0);
        many.1.resize(arguments.len(), null_mut());
        (&mut many.0, &mut many.1)
    };
    for ((argument, word), pointer) in arguments.iter().zip(words).zip(&mut *pointers) {
        *word = match argument {
            Argument::Value(bytes) | Argument::Reaching(bytes, _) => {
                *pointer = bytes.as_ptr().cast_mut().cast();
                continue;
            }
            Argument::Pointer(span) => {
                span.memory.device_address().map_or(0, |base| base + span.offset as u64)
            }
            // The kernel reads the low half, which comes first on every host that has these drivers.
            Argument::Shared { offset, .. } => u64::from(*offset),
            Argument::Null => 0,
        };
        *pointer = std::ptr::from_mut(word).cast();
    }
    launch(pointers.as_mut_ptr())
}

/// A fill's pattern of up to four bytes, as a graph's node takes it.
pub fn fill_value(pattern: &[u8]) -> u32 {
    pattern.iter().rfold(0, |value, &byte| value << 8 | u32::from(byte))
}
