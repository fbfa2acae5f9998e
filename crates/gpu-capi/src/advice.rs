//! Entry points that tell the driver how managed memory will be used.

use std::ffi::{c_int, c_void};

use gpu_runtime::{Advice, Error, Location, Result, Stream, View};

use crate::error_codes::{gpurt_error_t, invalid};
use crate::handles::gpurt_stream_t;
use crate::last_error::entry_point;
use crate::open_devices::get_stream;
use crate::operands::Operands;

/// Where `gpurt_prefetch` moves managed memory.
pub type gpurt_location_t = c_int;

/// To the host's RAM.
pub const GPURT_TO_HOST: gpurt_location_t = 0;
/// To the memory of the stream's device.
pub const GPURT_TO_DEVICE: gpurt_location_t = 1;

/// A hint for `gpurt_advise`. It affects only speed.
pub type gpurt_advice_t = c_int;

/// Clears earlier advice.
pub const GPURT_ADVISE_RESET: gpurt_advice_t = 0;
/// The memory is rarely written, so the host and the device may each keep a copy.
pub const GPURT_ADVISE_READ_MOSTLY: gpurt_advice_t = 1;
/// The memory should stay on the host, even when the device accesses it.
pub const GPURT_ADVISE_PREFER_HOST: gpurt_advice_t = 2;
/// The memory should stay on the device, even when the host accesses it.
pub const GPURT_ADVISE_PREFER_DEVICE: gpurt_advice_t = 3;

/// Moves the `bytes` bytes of managed memory at `pointer`, in stream order. See GPURT_HAS_ADVICE.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_prefetch(
    stream: *mut gpurt_stream_t,
    pointer: *const c_void,
    bytes: usize,
    to: gpurt_location_t,
) -> gpurt_error_t {
    entry_point(|| {
        let to = match to {
            GPURT_TO_HOST => Location::Host,
            GPURT_TO_DEVICE => Location::Device,
            _ => return Err(invalid(format!("{to} is not a valid location"))),
        };
        // SAFETY: the header requires each pointer to be null or valid.
        unsafe { with_view(stream, pointer, bytes, |stream, view| stream.prefetch(&view, to)) }
    })
}

/// Gives advice on the `bytes` bytes of managed memory at `pointer`, for the stream's device. See GPURT_HAS_ADVICE.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_advise(
    stream: *mut gpurt_stream_t,
    pointer: *const c_void,
    bytes: usize,
    advice: gpurt_advice_t,
) -> gpurt_error_t {
    entry_point(|| {
        let advice = match advice {
            GPURT_ADVISE_RESET => Advice::Reset,
            GPURT_ADVISE_READ_MOSTLY => Advice::ReadMostly,
            GPURT_ADVISE_PREFER_HOST => Advice::Prefer(Location::Host),
            GPURT_ADVISE_PREFER_DEVICE => Advice::Prefer(Location::Device),
            _ => return Err(invalid(format!("{advice} is not valid advice"))),
        };
        // SAFETY: the header requires each pointer to be null or valid.
        unsafe { with_view(stream, pointer, bytes, |stream, view| stream.advise(&view, advice)) }
    })
}

/// # Safety
/// The header's rules for pointers must hold.
unsafe fn with_view(
    stream: *mut gpurt_stream_t,
    pointer: *const c_void,
    bytes: usize,
    call: impl FnOnce(&Stream, View<'_, u8>) -> Result<()>,
) -> Result<()> {
    let stream = get_stream(stream)?;
    // This comes first, because locating coarse-grained SVM would unmap it.
    if !stream.device().info().takes_memory_advice() {
        return Err(Error::unsupported("prefetch managed memory, or take advice on it"));
    }
    if bytes == 0 {
        return Ok(());
    }
    let mut operands = Operands::default();
    // SAFETY: `operands` outlives the result, and the caller guarantees the rest.
    let memory = unsafe { operands.locate(&stream, pointer, bytes) }?;
    call(&stream, memory.as_view().slice(..bytes)?)
}
