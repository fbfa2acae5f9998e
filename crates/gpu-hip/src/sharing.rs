//! Registering host memory, steering managed memory, and reaching another GPU's.

use gpu_core::{
    Advice, Error, Location, Memory, MemoryKind, Properties, QueueHandle, Result, Sharing, Span,
};
use hip_runtime_sys::{hipError_t, hipMemoryAdvise::*};

use crate::context::HipContext;
use crate::status::call;

const THE_HOST: i32 = -1;

impl HipContext {
    fn number_of(&self, location: Location) -> i32 {
        if location == Location::Host { THE_HOST } else { self.ordinal }
    }
}

// SAFETY: the host may use HIP's managed memory at any time. With unified addressing, a copy reaches
// registered memory and a peer's by address.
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
                self.number_of(to),
                queue.0 as _
            ))
        })
    }

    unsafe fn advise(&self, span: Span<'_>, advice: Advice) -> Result<()> {
        // SAFETY: the span is managed memory.
        let tell = |what, whom| unsafe {
            call!(hipMemAdvise(span.address() as _, span.bytes, what, whom))
        };
        self.bound(|| match advice {
            Advice::ReadMostly => tell(hipMemAdviseSetReadMostly, self.ordinal),
            Advice::Prefer(side) => tell(hipMemAdviseSetPreferredLocation, self.number_of(side)),
            Advice::Reset => tell(hipMemAdviseUnsetReadMostly, self.ordinal)
                .and_then(|()| tell(hipMemAdviseUnsetPreferredLocation, self.ordinal)),
            _ => Err(Error::unsupported(format_args!("take the advice {advice:?}"))),
        })
    }

    fn enable_peer(&self, peer: &Properties) -> Result<bool> {
        let (peer, mut linked) = (crate::backend::ordinal(peer), 0);
        if peer == self.ordinal {
            return Ok(true);
        }
        // SAFETY: the pointer is to a local; the runtime checks the ordinals.
        self.bound(|| unsafe {
            call!(hipDeviceCanAccessPeer(&mut linked, self.ordinal, peer))?;
            match (linked != 0).then(|| call!(hipDeviceEnablePeerAccess(peer, 0))) {
                Some(Err(error))
                    if error.code()
                        != Some(hipError_t::hipErrorPeerAccessAlreadyEnabled as i32) =>
                {
                    Err(error)
                }
                outcome => Ok(outcome.is_some()),
            }
        })
    }
}
