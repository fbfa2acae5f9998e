//! Registering host memory, steering managed memory, and reaching another GPU's.

use cust::sys::{self, CUdevice, CUmem_advise::*, CUresult};
use gpu_core::{
    Advice, Error, Location, Memory, MemoryKind, Properties, QueueHandle, Result, Sharing, Span,
};

use crate::context::CudaContext;
use crate::status::{call, check};

const THE_HOST: CUdevice = -1;

impl CudaContext {
    fn number_of(&self, location: Location) -> CUdevice {
        if location == Location::Host { THE_HOST } else { self.device }
    }
}

// SAFETY: managed memory is offered only where the host may use it at any time. With unified addressing,
// a copy reaches registered memory and a peer's by address.
unsafe impl Sharing for CudaContext {
    unsafe fn register(&self, start: *mut u8, bytes: usize) -> Result<Memory> {
        // SAFETY: the caller keeps the range allocated.
        self.bound(|| unsafe { call!(cuMemHostRegister_v2(start.cast(), bytes, 0)) })?;
        Ok(Memory::at_address(start.expose_provenance(), bytes, MemoryKind::Pinned))
    }

    unsafe fn unregister(&self, memory: Memory) -> Result<()> {
        // SAFETY: the range is registered and idle.
        self.bound(|| unsafe { call!(cuMemHostUnregister(memory.handle() as _)) })
    }

    unsafe fn prefetch(&self, queue: QueueHandle, span: Span<'_>, to: Location) -> Result<()> {
        // SAFETY: the caller keeps the span valid.
        self.bound(|| unsafe {
            call!(cuMemPrefetchAsync(
                span.address() as _,
                span.bytes,
                self.number_of(to),
                queue.0 as _
            ))
        })
    }

    unsafe fn advise(&self, span: Span<'_>, advice: Advice) -> Result<()> {
        // SAFETY: the span is managed memory.
        let tell =
            |what, whom| unsafe { call!(cuMemAdvise(span.address() as _, span.bytes, what, whom)) };
        self.bound(|| match advice {
            Advice::ReadMostly => tell(CU_MEM_ADVISE_SET_READ_MOSTLY, self.device),
            Advice::Prefer(side) => {
                tell(CU_MEM_ADVISE_SET_PREFERRED_LOCATION, self.number_of(side))
            }
            Advice::Reset => tell(CU_MEM_ADVISE_UNSET_READ_MOSTLY, self.device)
                .and_then(|()| tell(CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION, self.device)),
            _ => Err(Error::unsupported(format_args!("take the advice {advice:?}"))),
        })
    }

    fn enable_peer(&self, peer: &Properties) -> Result<bool> {
        let (peer, mut linked) = (crate::backend::open(peer)?, 0);
        if peer.device == self.device {
            return Ok(true);
        }
        // SAFETY: the pointer is to a local, and both contexts are retained.
        self.bound(|| unsafe {
            call!(cuDeviceCanAccessPeer(&mut linked, self.device, peer.device))?;
            match (linked != 0).then(|| sys::cuCtxEnablePeerAccess(peer.context, 0)) {
                None | Some(CUresult::CUDA_ERROR_TOO_MANY_PEERS) => Ok(false),
                Some(CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) => Ok(true),
                Some(status) => check(status, "cuCtxEnablePeerAccess").map(|()| true),
            }
        })
    }
}
