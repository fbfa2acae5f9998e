//! Reading what UBSan's instrumentation passes to its hooks. GCC and Clang lay it out in the same way.

use std::ffi::{CStr, c_char};
use std::ptr::with_exposed_provenance;

use super::fault::Bug;

/// What a hook gets for a shift or an index: the operation's place, and the types of its two operands.
#[repr(C)]
struct Operands {
    _place: SourcePlace,
    left: *const Type,
    right: *const Type,
}

/// What the hook for a misaligned address gets.
#[repr(C)]
struct Pointer {
    _place: SourcePlace,
    _target: *const Type,
    log2_alignment: u8,
}

#[repr(C)]
struct SourcePlace {
    file: *const c_char,
    line: u32,
    column: u32,
}

#[repr(C)]
struct Type {
    _kind: u16,
    /// For an integer, bit 0 says whether it is signed, and the rest is the logarithm of its width.
    info: u16,
    /// The first byte of its name, which is in single quotes and ends with a NUL.
    name: c_char,
}

/// # Safety
/// The arguments are those of `__ubsan_handle_shift_out_of_bounds`.
pub(super) unsafe fn shift(data: usize, right: usize) -> Bug {
    // SAFETY: passed on to the caller.
    unsafe {
        let operands = &*with_exposed_provenance::<Operands>(data);
        Bug::Shift { by: (*operands.right).value(right), bits: (*operands.left).bits() }
    }
}

/// # Safety
/// The arguments are those of `__ubsan_handle_out_of_bounds`.
pub(super) unsafe fn index(data: usize, index: usize) -> Bug {
    // SAFETY: passed on to the caller.
    unsafe {
        let operands = &*with_exposed_provenance::<Operands>(data);
        let name = CStr::from_ptr(&raw const (*operands.left).name).to_string_lossy();
        let array_type = name.split('\'').nth(1).unwrap_or(&name).to_owned();
        Bug::Index { index: (*operands.right).value(index), array_type }
    }
}

/// # Safety
/// The arguments are those of `__ubsan_handle_type_mismatch_v1`.
pub(super) unsafe fn misaligned(data: usize, address: usize) -> Bug {
    // SAFETY: passed on to the caller.
    let pointer = unsafe { &*with_exposed_provenance::<Pointer>(data) };
    Bug::Misaligned { address, alignment: 1 << pointer.log2_alignment }
}

impl Type {
    fn bits(&self) -> u32 {
        1 << (self.info >> 1)
    }

    /// # Safety
    /// `passed` is how a hook got an integer of this type: its bits, or its address if it is wider than a word.
    unsafe fn value(&self, passed: usize) -> i128 {
        if self.bits() > usize::BITS {
            // SAFETY: passed on to the caller.
            return unsafe { with_exposed_provenance::<i128>(passed).read_unaligned() };
        }
        let unused = i128::BITS - self.bits();
        let at_top = (passed as i128) << unused;
        if self.info & 1 == 1 { at_top >> unused } else { (at_top as u128 >> unused) as i128 }
    }
}
