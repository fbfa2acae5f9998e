//! Laying out kernel arguments and fill patterns in the form that CUDA and HIP take.

use std::ffi::c_void;
use std::ptr::null_mut;

use gpu_core::Argument;

/// Calls `launch` with an array that holds a pointer to each argument's value.
#[inline]
pub fn with_argument_pointers<R>(
    arguments: &[Argument<'_>],
    launch: impl FnOnce(*mut *mut c_void) -> R,
) -> R {
    // Most launches have few arguments, and need no heap allocation.
    const INLINE: usize = 16;
    let mut inline_words = [0; INLINE];
    let mut inline_pointers = [null_mut(); INLINE];
    let mut heap_words = Vec::new();
    let mut heap_pointers = Vec::new();
    // An argument that is an address or an offset is stored in `words`, so that there is something to point to.
    let (words, pointers): (&mut [u64], &mut [*mut c_void]) = if arguments.len() <= INLINE {
        (&mut inline_words, &mut inline_pointers)
    } else {
        heap_words.resize(arguments.len(), 0);
        heap_pointers.resize(arguments.len(), null_mut());
        (&mut heap_words, &mut heap_pointers)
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
            // The kernel reads only the low 32 bits. They come first, since all hosts with these drivers are
            // little-endian.
            Argument::Shared { offset, .. } => u64::from(*offset),
            Argument::Null => 0,
        };
        *pointer = std::ptr::from_mut(word).cast();
    }
    launch(pointers.as_mut_ptr())
}

/// Converts a fill pattern of up to four bytes to the value that a graph's memset node takes.
pub fn fill_value(pattern: &[u8]) -> u32 {
    pattern.iter().rfold(0, |value, &byte| value << 8 | u32::from(byte))
}
