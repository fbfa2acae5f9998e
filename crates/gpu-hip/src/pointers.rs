//! Asking HIP which allocation an address belongs to.

use std::ffi::{c_int, c_uint, c_void};
use std::ptr::null_mut;

use gpu_core::{Error, ErrorKind, Memory, MemoryKind, Result};
use hip_runtime_sys::{self as sys, hipError_t};

use crate::backend::runtime_version;
use crate::status::{call, check};

/// `hipPointerAttribute_t`, with a number in place of the bindings' enum, whose values changed in ROCm 6.
#[derive(Default)]
#[repr(C)]
struct Attributes {
    memory_type: c_int,
    device: c_int,
    device_pointer: usize,
    host_pointer: usize,
    is_managed: c_int,
    allocation_flags: c_uint,
}

/// Implements `Interop::find_memory` for the device `ordinal`, which must be current.
pub(crate) fn find(address: usize, ordinal: c_int) -> Result<Option<Memory>> {
    let pointer = address as *mut c_void;
    let mut found = Attributes::default();
    // SAFETY: `Attributes` has the layout that every release writes, and the runtime checks the address.
    match unsafe { sys::hipPointerGetAttributes((&raw mut found).cast(), pointer) } {
        // This is how ROCm 5 reports an unknown address. The program must not see it as the thread's last error.
        hipError_t::hipErrorInvalidValue => {
            // SAFETY: the call has no preconditions.
            unsafe { sys::hipGetLastError() };
            return Ok(None);
        }
        status => check(status, "hipPointerGetAttributes")?,
    }

    // `hipMemoryTypeHost` and `hipMemoryTypeDevice`.
    let (host, device) = if runtime_version()?.0 < 6 { (0, 1) } else { (1, 2) };
    let kind = if found.is_managed != 0 {
        MemoryKind::Managed
    } else if found.memory_type == host {
        MemoryKind::Pinned
    } else if found.memory_type != device {
        return Ok(None);
    } else if found.device == ordinal {
        MemoryKind::Device
    } else {
        let message = format!("the memory is on GPU {}", found.device);
        return Err(Error::new(ErrorKind::WrongDevice, message));
    };

    let mut start = null_mut();
    let mut size = 0;
    // SAFETY: the pointers are to locals, and the runtime checks the address.
    unsafe { call!(hipMemGetAddressRange(&mut start, &mut size, pointer)) }?;
    // For registered host memory the range is that of the device's mapping, which may be at another address.
    let contains_address = address.wrapping_sub(start as usize) < size;
    Ok(contains_address.then(|| Memory::covering(start as usize, size, kind)))
}
