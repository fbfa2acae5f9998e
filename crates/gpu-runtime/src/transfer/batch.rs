//! Batches of copies. The small ones cross the link together, packed in a scratch block, and a built-in kernel moves
//! them between that block and their buffers.

use gpu_core::Result;

use super::device_side::{DeviceSide, Part};
use super::engine::Transfers;
use super::host_side::{Fragment, HostSide, Prefixed, Scattered};
use super::kernels::{BatchEntry, LoadedKernels};
use super::plan::{Staging, is_worth_packing, packs_batch, staging};
use super::request::CopyRequest;
use super::shape::Direction;
use super::staged::StagedCopy;
use super::tuning::TUNING;
use crate::memory::Extent;
use crate::order::Access;

/// Each copy starts at a multiple of this in the packed block, so that the kernel can move it in 32-bit words.
const PACKED_ALIGNMENT: usize = 4;

/// One copy of a batch, between `device` and as many bytes at `host`: an address in pageable memory, or an offset in a
/// file.
pub(crate) struct BatchedCopy<'a, Start> {
    pub(crate) device: Extent<'a>,
    pub(crate) host: Start,
}

impl Transfers<'_> {
    /// # Safety
    /// The host memory of each copy may be read for an upload. For a download it may be written, and nothing else uses
    /// it meanwhile. No two destinations share a byte.
    pub(crate) unsafe fn copy_batch(
        self,
        mut copies: Vec<BatchedCopy<'_, *mut u8>>,
        direction: Direction,
    ) -> Result<()> {
        self.engine.driver.check()?;
        check_available(&copies, direction)?;

        let goes_alone = |it: &mut BatchedCopy<'_, _>| {
            !is_worth_packing(it.device.bytes, it.device.kind(), &TUNING)
        };
        let mut one_by_one: Vec<_> = copies.extract_if(.., goes_alone).collect();
        let staging = |bytes| staging(bytes, direction, &self.engine.device, &TUNING);
        // SAFETY: passed on to the caller.
        unsafe {
            let were_packed = packs_batch(copies.len(), &self.engine.device, &TUNING)
                && self.copy_packed(&mut copies, direction, Scattered, staging)?;
            if !were_packed {
                one_by_one.append(&mut copies);
            }
            one_by_one
                .into_iter()
                .try_for_each(|it| self.copy(&CopyRequest::between(it.device, it.host, direction)))
        }
    }

    /// Returns `false` if the kernel cannot run, or the pool has no room for the packed block. Some of the copies may
    /// have been done by then, and doing them again is harmless.
    ///
    /// # Safety
    /// As for `copy_batch`, and `host_side` makes a side that consists of the fragments that it is given.
    pub(super) unsafe fn copy_packed<Start: Copy, Side: HostSide>(
        self,
        copies: &mut [BatchedCopy<'_, Start>],
        direction: Direction,
        host_side: impl FnOnce(Vec<Fragment<Start>>) -> Side,
        staging: impl FnOnce(usize) -> Staging,
    ) -> Result<bool> {
        let Some(kernels) = self.engine.kernels.get() else { return Ok(false) };
        copies.sort_by_key(driver_allocation);

        // The packed block holds the table, and then the bytes of each copy.
        let table_bytes = copies.len() * size_of::<BatchEntry>();
        let mut table: Vec<BatchEntry> = Vec::with_capacity(copies.len());
        let mut fragments = Vec::with_capacity(copies.len());
        let mut end = table_bytes;
        for &BatchedCopy { device, host } in &*copies {
            table.push([device.span().offset, end, device.bytes].map(|it| it as u64));
            fragments.push(Fragment {
                offset: end - table_bytes,
                start: host,
                bytes: device.bytes,
            });
            end = (end + device.bytes).next_multiple_of(PACKED_ALIGNMENT);
        }
        let table: &[u8] = bytemuck::cast_slice(&table);

        // An upload stages all of that. A download uploads the table first, and stages only the rest.
        let Ok(scratch) = self.scratch.allocate(end) else { return Ok(false) };
        let packed = scratch.extent();
        let rest = host_side(fragments);
        let all = Prefixed { prefix: table, rest: &rest };
        let (extent, host): (_, &dyn HostSide) = match direction {
            Direction::Upload => (packed, &all),
            Direction::Download => (packed.part(table_bytes, end - table_bytes), &rest),
        };
        let parts = [Part::whole(extent)];
        let device = DeviceSide::new(self, &parts, direction);
        let across_link = StagedCopy { device, host, staging: staging(extent.bytes) };
        // SAFETY: the caller vouches for the copies, and the table describes exactly those.
        unsafe {
            match direction {
                Direction::Upload => across_link.run()?,
                Direction::Download => self.upload(packed.part(0, table_bytes), table)?,
            }
            if self.launch_for_each_allocation(kernels, copies, packed, direction).is_err() {
                return Ok(false);
            }
            if direction == Direction::Download {
                across_link.run()?;
            }
        }
        Ok(true)
    }

    /// # Safety
    /// `packed` starts with the table of `copies`, which are sorted by driver allocation.
    unsafe fn launch_for_each_allocation<Start>(
        self,
        kernels: LoadedKernels<'_>,
        copies: &[BatchedCopy<'_, Start>],
        packed: Extent<'_>,
        direction: Direction,
    ) -> Result<()> {
        let mut first = 0;
        for group in copies.chunk_by(|a, b| driver_allocation(a) == driver_allocation(b)) {
            let entries = first..first + group.len();
            first = entries.end;
            let accesses = accesses(group, direction.writes_device());
            // SAFETY: those entries of the table describe the group, which the accesses cover.
            unsafe {
                kernels.copy_batch(
                    self.timeline,
                    direction,
                    group[0].device,
                    packed,
                    entries,
                    accesses,
                )
            }?;
        }
        Ok(())
    }
}

/// Fails if a guard or a loan would refuse one of the copies, so that it can refuse the batch before any is written.
pub(super) fn check_available<Start>(
    copies: &[BatchedCopy<'_, Start>],
    direction: Direction,
) -> Result<()> {
    let guarded = copies.chunk_by(are_in_one_buffer).filter(|group| has_guard_or_loan(group));
    guarded.flatten().try_for_each(|it| it.device.check_available(direction.writes_device()))
}

/// One access for each copy. Many copies in one buffer share a single access that spans them, gaps included, unless the
/// buffer has a guard or a loan that may lie in a gap.
fn accesses<'a, Start>(copies: &[BatchedCopy<'a, Start>], write: bool) -> Vec<Access<'a>> {
    let mut accesses = Vec::new();
    for group in copies.chunk_by(are_in_one_buffer) {
        let each = group.iter().map(|it| it.device.access(write));
        if group.len() <= TUNING.max_separate_accesses || has_guard_or_loan(group) {
            accesses.extend(each);
        } else {
            accesses.extend(each.reduce(|all, next| Access {
                range: all.range.start.min(next.range.start)..all.range.end.max(next.range.end),
                ..all
            }));
        }
    }
    accesses
}

fn driver_allocation<Start>(copy: &BatchedCopy<'_, Start>) -> usize {
    copy.device.span().memory.handle()
}

fn are_in_one_buffer<Start>(a: &BatchedCopy<'_, Start>, b: &BatchedCopy<'_, Start>) -> bool {
    a.device.is_in_same_block(&b.device)
}

/// Whether any part of the buffer that holds `group` has a guard or a loan.
fn has_guard_or_loan<Start>(group: &[BatchedCopy<'_, Start>]) -> bool {
    group[0].device.access(false).tracker.lock().is_open_on_host()
}
