//! Registering host memory, prefetching and advising managed memory, and enabling peer access.

use gpu_core::{
    Advice, Error, Location, Memory, MemoryKind, Properties, QueueHandle, Result, Sharing, Span,
};
use hip_runtime_sys::{hipError_t, hipMemoryAdvise::*};

use crate::context::HipContext;
use crate::status::call;

/// `hipCpuDeviceId`, the device id that stands for the host.
const HOST_ID: i32 = -1;

impl HipContext {
    fn device_id(&self, location: Location) -> i32 {
        if location == Location::Host { HOST_ID } else { self.ordinal }
    }
}

// SAFETY: the host may access HIP's managed memory at any time. With unified addressing, a copy can access registered
// memory and a peer's memory by address.
unsafe impl Sharing for HipContext {
    unsafe fn register(&self, start: *mut u8, bytes: usize) -> Result<Memory> {
        // SAFETY: the caller keeps the range allocated.
        self.bound(|| unsafe { call!(hipHostRegister(start.cast(), bytes, 0)) })?;
        Ok(Memory::at_address(start.expose_provenance(), bytes, MemoryKind::Pinned))
    }

    unsafe fn unregister(&self, memory: Memory) -> Result<()> {
        // SAFETY: the range is registered and idle.
        self.bound(|| unsafe { call!(hipHostUnregister(memory.handle() as _)) })
    }

    unsafe fn prefetch(&self, queue: QueueHandle, span: Span<'_>, to: Location) -> Result<()> {
        // SAFETY: the caller keeps the span valid.
        self.bound(|| unsafe {
            call!(hipMemPrefetchAsync(
                span.address() as _,
                span.bytes,
                self.device_id(to),
                queue.0 as _
            ))
        })
    }

    unsafe fn advise(&self, span: Span<'_>, advice: Advice) -> Result<()> {
        // SAFETY: the span is managed memory.
        let advise = |advice, device| unsafe {
            call!(hipMemAdvise(span.address() as _, span.bytes, advice, device))
        };
        self.bound(|| match advice {
            Advice::ReadMostly => advise(hipMemAdviseSetReadMostly, self.ordinal),
            Advice::Prefer(location) => {
                advise(hipMemAdviseSetPreferredLocation, self.device_id(location))
            }
            Advice::Reset => advise(hipMemAdviseUnsetReadMostly, self.ordinal)
                .and_then(|()| advise(hipMemAdviseUnsetPreferredLocation, self.ordinal)),
            _ => Err(Error::unsupported(format_args!("take the advice {advice:?}"))),
        })
    }

    fn enable_peer(&self, peer: &Properties) -> Result<bool> {
        const ALREADY_ENABLED: i32 = hipError_t::hipErrorPeerAccessAlreadyEnabled as i32;
        let peer = crate::backend::ordinal(peer);
        if peer == self.ordinal {
            return Ok(true);
        }
        let mut can_access = 0;
        // SAFETY: the pointer is to a local; the runtime checks the ordinals.
        self.bound(|| unsafe {
            call!(hipDeviceCanAccessPeer(&mut can_access, self.ordinal, peer))?;
            if can_access == 0 {
                return Ok(false);
            }
            match call!(hipDeviceEnablePeerAccess(peer, 0)) {
                Err(error) if error.code() != Some(ALREADY_ENABLED) => Err(error),
                _ => Ok(true),
            }
        })
    }
}
