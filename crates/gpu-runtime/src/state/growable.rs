//! Mapping and unmapping the pages of a growable buffer that has an address range of its own.

use std::panic::Location;

use gpu_core::{MemoryKind, Result};

use super::stream::StreamState;
use crate::memory::{AddressRange, Block, BlockBox, Extent, Growth, Request, Retained};
use crate::order::Clock;

impl StreamState {
    /// Reserves an address range for `capacity` bytes. It returns `None` if the device has no virtual memory, or if one
    /// page would be more than the capacity.
    pub(crate) fn reserve(&self, capacity: usize) -> Result<Option<BlockBox>> {
        let driver = &self.device.driver;
        let Some(page_size) = driver.page_size.filter(|&page_size| capacity >= page_size) else {
            return Ok(None);
        };
        let range = AddressRange::reserve(driver, page_size, capacity).map_err(|error| {
            error.with_context(format_args!("addresses for {capacity} bytes asked for"))
        })?;
        Ok(Some(Block::growable(driver, range)))
    }

    /// Makes the first `bytes` of a growable buffer's block usable, and gives back the mappings after them. After an
    /// error the block is as it was. The caller must have the buffer borrowed mutably.
    pub(crate) fn resize(
        &self,
        block: &Block,
        bytes: usize,
        call_site: &'static Location<'static>,
    ) -> Result<()> {
        self.device.driver.check()?;
        if let Some(growth) = block.growth() {
            let growth = &mut *growth.lock();
            let wanted = bytes.next_multiple_of(growth.range.page_size());
            if wanted > growth.range.mapped_bytes() {
                self.grow(growth, wanted, call_site)?;
            } else {
                self.shrink(block, growth, wanted)?;
            }
        }
        block.publish_buffer(bytes);
        Ok(())
    }

    fn grow(
        &self,
        growth: &mut Growth,
        wanted: usize,
        call_site: &'static Location<'static>,
    ) -> Result<()> {
        let device = &*self.device;
        device.pools.check_could_fit(wanted)?;
        let before = growth.range.mapped_bytes();
        for mapping in growth.range.split(before..wanted) {
            let request =
                Request::new(MemoryKind::Device, mapping.len(), self.timeline.id(), call_site);
            let mapped =
                device.adaptors.allocate(&request, || device.pools.map(&mut growth.range, mapping));
            // SAFETY: the buffer has not grown yet, so nothing has used the new mappings.
            mapped.inspect_err(|_| unsafe { self.unmap_from(growth, before) })?;
            growth.requests.push(request);
        }
        Ok(())
    }

    fn shrink(&self, block: &Block, growth: &mut Growth, wanted: usize) -> Result<()> {
        let device = &*self.device;
        let mapped = growth.range.mapped_bytes();
        let Some(first) = growth.range.mappings_within(wanted..mapped).next() else {
            return Ok(());
        };
        // A graph or a loan may still reach past the new end. A later resize gives the pages back instead.
        if Retained::exists_for(block) || !device.pools.device().may_release() {
            return Ok(());
        }
        if device.exposed_streams().is_some() {
            device.fence_reuse(block)?;
        }
        Extent::whole(block).part(first.start, mapped - first.start).access(true).wait_on_host()?;
        // SAFETY: the work on those pages has finished, and only the borrowed buffer can reach them.
        unsafe { self.unmap_from(growth, first.start) };
        Ok(())
    }

    /// # Safety
    /// A mapping starts at `start`, or the last one ends there. The work on the pages from there on has finished, and
    /// nothing uses them until they are mapped again.
    unsafe fn unmap_from(&self, growth: &mut Growth, start: usize) {
        while growth.range.mapped_bytes() > start
            && let Some(request) = growth.requests.pop()
        {
            let end = growth.range.mapped_bytes();
            // SAFETY: the last request is for the last mapping, and the caller guarantees that it is unused.
            unsafe { self.device.pools.unmap(&mut growth.range, end - request.bytes()..end) };
            self.device.adaptors.freed(&request);
        }
    }
}
