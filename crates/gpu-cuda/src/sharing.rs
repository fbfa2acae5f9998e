//! Registering host memory, prefetching and advising managed memory, and enabling peer access.

use cust::sys::{self, CUdevice, CUmem_advise::*, CUresult};
use gpu_core::{
    Advice, Error, Location, Memory, MemoryKind, Properties, QueueHandle, Result, Sharing, Span,
};

use crate::context::CudaContext;
use crate::status::{call, check};

/// `CU_DEVICE_CPU`, the device id that stands for the host.
const HOST_ID: CUdevice = -1;

impl CudaContext {
    fn device_id(&self, location: Location) -> CUdevice {
        if location == Location::Host { HOST_ID } else { self.device }
    }
}

// SAFETY: managed memory is offered only on devices where the host may access it at any time. With unified addressing,
// a copy can access registered memory and a peer's memory by address.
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
                self.device_id(to),
                queue.0 as _
            ))
        })
    }

    unsafe fn advise(&self, span: Span<'_>, advice: Advice) -> Result<()> {
        // SAFETY: the span is managed memory.
        let advise = |advice, device| unsafe {
            call!(cuMemAdvise(span.address() as _, span.bytes, advice, device))
        };
        self.bound(|| match advice {
            Advice::ReadMostly => advise(CU_MEM_ADVISE_SET_READ_MOSTLY, self.device),
            Advice::Prefer(location) => {
                advise(CU_MEM_ADVISE_SET_PREFERRED_LOCATION, self.device_id(location))
            }
            Advice::Reset => advise(CU_MEM_ADVISE_UNSET_READ_MOSTLY, self.device)
                .and_then(|()| advise(CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION, self.device)),
            _ => Err(Error::unsupported(format_args!("take the advice {advice:?}"))),
        })
    }

    fn enable_peer(&self, peer: &Properties) -> Result<bool> {
        let peer = crate::backend::open(peer)?;
        if peer.device == self.device {
            return Ok(true);
        }
        let mut can_access = 0;
        // SAFETY: the pointer is to a local, and both contexts are retained.
        self.bound(|| unsafe {
            call!(cuDeviceCanAccessPeer(&mut can_access, self.device, peer.device))?;
            if can_access == 0 {
                return Ok(false);
            }
            match sys::cuCtxEnablePeerAccess(peer.context, 0) {
                CUresult::CUDA_ERROR_TOO_MANY_PEERS => Ok(false),
                CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED => Ok(true),
                status => check(status, "cuCtxEnablePeerAccess").map(|()| true),
            }
        })
    }
}
