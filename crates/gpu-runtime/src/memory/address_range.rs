//! A reserved range of virtual addresses, and the pages that are mapped in it.

use std::collections::BTreeMap;
use std::ops::Range;

use gpu_core::{Memory, Result, Span};

use crate::driver::Driver;

/// A *mapping* is a run of pages that one driver call has mapped, and that can only be unmapped as a whole. Each costs
/// about as much as an allocation, whatever its size. Mappings are at most this large, so that a few live bytes
/// cannot hold much memory.
const LARGEST_MAPPING: usize = 32 << 20;

/// Dropping it leaks the range and its memory. [`release`](Self::release) gives them back.
pub(crate) struct AddressRange {
    pub(super) memory: Memory,
    page_size: usize,
    /// The end of each mapping, by its start.
    mappings: BTreeMap<usize, usize>,
    mapped_bytes: usize,
}

impl AddressRange {
    /// Reserves at least `bytes`, which must not be zero.
    pub(crate) fn reserve(driver: &Driver, page_size: usize, bytes: usize) -> Result<Self> {
        // No driver can reserve the saturated size, so the driver reports an overflow.
        let bytes =
            bytes.checked_next_multiple_of(page_size).unwrap_or(usize::MAX / page_size * page_size);
        let memory = driver.call_allocator(|allocator| allocator.reserve_addresses(bytes))?;
        Ok(Self { memory, page_size, mappings: BTreeMap::new(), mapped_bytes: 0 })
    }

    pub(crate) fn page_size(&self) -> usize {
        self.page_size
    }

    pub(crate) fn mapped_bytes(&self) -> usize {
        self.mapped_bytes
    }

    /// The mappings that lie entirely within `bytes`, in order.
    pub(crate) fn mappings_within(
        &self,
        bytes: Range<usize>,
    ) -> impl Iterator<Item = Range<usize>> {
        let starting_within = self.mappings.range(bytes.clone()).map(|(&start, &end)| start..end);
        starting_within.filter(move |mapping| mapping.end <= bytes.end)
    }

    /// Splits whole pages into the mappings that they should be mapped as.
    pub(crate) fn split(&self, pages: Range<usize>) -> impl Iterator<Item = Range<usize>> + use<> {
        let step = LARGEST_MAPPING.next_multiple_of(self.page_size);
        pages.clone().step_by(step).map(move |start| start..pages.end.min(start + step))
    }

    /// Maps all of `pages`, or after an error none. It panics unless they are whole, unmapped pages of the range.
    pub(super) fn map(&mut self, driver: &Driver, pages: Range<usize>) -> Result<()> {
        assert!(!pages.is_empty() && pages.end <= self.memory.size());
        assert!([pages.start, pages.end].iter().all(|it| it.is_multiple_of(self.page_size)));
        assert!(
            self.mappings.range(..pages.end).next_back().is_none_or(|(_, &end)| end <= pages.start)
        );
        for mapping in self.split(pages.clone()) {
            // SAFETY: the assertions check the conditions.
            let mapped = driver
                .call_allocator(|allocator| unsafe { allocator.map_pages(self.span(&mapping)) });
            // SAFETY: nothing has used the new mappings yet.
            mapped.inspect_err(|_| unsafe { self.unmap(driver, pages.clone()) })?;
            self.mapped_bytes += mapping.len();
            self.mappings.insert(mapping.start, mapping.end);
        }
        Ok(())
    }

    /// Unmaps the mappings that lie entirely within `bytes`.
    ///
    /// # Safety
    /// The work on those bytes has finished, and nothing uses them until they are mapped again.
    pub(super) unsafe fn unmap(&mut self, driver: &Driver, bytes: Range<usize>) {
        for mapping in self.mappings_within(bytes).collect::<Vec<_>>() {
            self.mappings.remove(&mapping.start);
            self.mapped_bytes -= mapping.len();
            // SAFETY: passed on to the caller.
            driver
                .release_memory(|allocator| unsafe { allocator.unmap_pages(self.span(&mapping)) });
        }
    }

    /// # Safety
    /// The work on the range has finished, and nothing uses it again.
    pub(super) unsafe fn release(mut self, driver: &Driver) {
        // SAFETY: passed on to the caller.
        unsafe { self.unmap(driver, 0..self.memory.size()) };
        // SAFETY: no page is mapped now.
        driver.release_memory(|allocator| unsafe { allocator.release_addresses(self.memory) });
    }

    fn span(&self, pages: &Range<usize>) -> Span<'_> {
        Span { memory: &self.memory, offset: pages.start, bytes: pages.len() }
    }
}
