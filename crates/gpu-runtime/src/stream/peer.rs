//! Copies between devices.

use bytemuck::Pod;
use gpu_core::{MemoryKind, Result};

use super::memory::check_lengths;
use crate::buffer::HostAccess;
use crate::{AsView, AsViewMut, Stream};

/// How much passes through the host at a time.
const STEP: usize = 32 << 20;

impl Stream {
    /// Copies `src`, which may belong to any device of any backend, to `dst` on this stream's. It goes
    /// straight across where the driver can, and through the host otherwise.
    ///
    /// From another device it waits for the work that writes `src`, and returns when it has been read.
    pub fn copy_peer<T: Pod>(
        &self,
        dst: &mut impl AsViewMut<T>,
        src: &impl AsView<T>,
    ) -> Result<()> {
        let (to, from) = (dst.as_view_mut().into_view(), src.as_view());
        let (ours, theirs) = (self.core(), from.region.device);
        check_lengths(to.len(), from.len())?;
        let Some((to, from)) = self.own(to, "the destination")?.zip(from.region.extent()) else {
            return Ok(());
        };
        if std::ptr::eq(ours, theirs) {
            return self.route().copy_on_device(to, from);
        }
        theirs.driver.check()?;
        let alike = ours.driver.backend == theirs.driver.backend
            && ours.driver.true_backend == theirs.driver.true_backend
            && [to.kind(), from.kind()] == [MemoryKind::Device; 2];
        if alike && ours.driver.call(|context| context.enable_peer(&theirs.driver.properties))? {
            let _reading = HostAccess::open(&theirs.driver, from, false)?;
            // SAFETY: the peer's memory can be reached, its writes have finished, and more are refused meanwhile.
            return unsafe { self.route().copy_and_drain(to, from.endpoint()) };
        }
        from.check_available(false).and_then(|()| to.check_available(true))?;
        let mut bounce = vec![0; from.bytes.min(STEP)];
        for offset in (0..from.bytes).step_by(STEP) {
            let bytes = STEP.min(from.bytes - offset);
            // SAFETY: the vector is at least as long as the part.
            unsafe {
                theirs.shared_route().download(bounce.as_mut_ptr(), from.part(offset, bytes))
            }?;
            self.route().upload(to.part(offset, bytes), &bounce[..bytes])?;
        }
        Ok(())
    }
}
