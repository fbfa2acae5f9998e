//! Copies from another device.

use gpu_core::{MemoryKind, Result};

use super::engine::Transfers;
use super::shape::Size;
use super::tuning::TUNING;
use crate::memory::{Extent, HostAccess};

impl Transfers<'_> {
    /// Copies `src`, which belongs to the device of `peer`, to `dst`. It returns when `src` has been read, and panics
    /// unless the extents are equally long.
    pub(crate) fn copy_from_peer(
        self,
        dst: Extent<'_>,
        peer: Transfers<'_>,
        src: Extent<'_>,
    ) -> Result<()> {
        assert_eq!(dst.bytes, src.bytes);
        let ours = &self.engine.driver;
        let theirs = &peer.engine.driver;
        theirs.check()?;
        // Peer access does not cover virtual memory, each mapping of which only its own GPU may reach.
        let is_out_of_reach = (dst.is_virtual() || src.is_virtual())
            && ours.properties.path != theirs.properties.path;
        let may_have_peer_access = !is_out_of_reach
            && ours.backend == theirs.backend
            && ours.context_backend == theirs.context_backend
            && [dst.kind(), src.kind()] == [MemoryKind::Device; 2];
        if !may_have_peer_access || !ours.call(|context| context.enable_peer(&theirs.properties))? {
            return self.copy_through_host(dst, peer, src);
        }

        peer.timeline.wait_for_exposed_streams()?;
        let _reading = HostAccess::open(theirs, src, false)?;
        let size = Size::one_row(dst.bytes);
        let to = (dst.endpoint(), size.packed());
        let from = (src.endpoint(), size.packed());
        self.submit_and_wait(|| {
            // SAFETY: this device can reach `src`. The peer's writes to it have finished, and `_reading` makes new ones
            // fail until the wait is over.
            unsafe { self.submit_rows(&[dst.access(true)], to, from, size) }.map(drop)
        })
    }

    fn copy_through_host(
        self,
        dst: Extent<'_>,
        peer: Transfers<'_>,
        src: Extent<'_>,
    ) -> Result<()> {
        src.check_available(false)?;
        dst.check_available(true)?;
        let mut bounce = vec![0; src.bytes.min(TUNING.max_peer_bounce_bytes)];
        for offset in (0..src.bytes).step_by(bounce.len()) {
            let bytes = bounce.len().min(src.bytes - offset);
            // SAFETY: the vector is at least as long as the part.
            unsafe { peer.download(bounce.as_mut_ptr(), src.part(offset, bytes)) }?;
            self.upload(dst.part(offset, bytes), &bounce[..bytes])?;
        }
        Ok(())
    }
}
