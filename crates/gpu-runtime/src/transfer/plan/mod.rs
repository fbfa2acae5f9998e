//! Choosing how to do a copy. Every function here is pure: it takes no lock and calls no driver.

#[cfg(test)]
mod tests;

use gpu_core::MemoryKind;

use super::shape::{Direction, Size, Strides};
use super::tuning::{FilePace, Tuning};

/// How a copy is done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Strategy {
    /// Both sides are in host RAM. The calling thread waits for the device's work on them, and copies.
    HostCopy,
    /// Neither side is pageable. The driver's own copy is enqueued, and the call returns.
    Driver,
    /// The driver copies from or to pageable memory, and the call waits for the stream.
    DriverAndWait,
    /// A built-in kernel copies rows on the device, in words of this many bytes.
    Kernel { word: usize },
    /// The bytes pass through pinned slots. The device's side is contiguous.
    Staged(Staging),
    /// The rows are packed in one pinned slot, and the driver's 2D copy moves them from or to it.
    RowsThroughSlot { non_temporal: bool },
    /// The rows are packed in a scratch block on the device. They are staged between it and the host, and a second
    /// copy on the device adds or removes the gaps.
    RowsThroughScratch(Staging),
    /// The rows are packed in the slots, and the driver's 2D copy moves each piece. It needs no device memory.
    RowsInPieces(Staging),
}

/// How bytes pass through the pinned slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Staging {
    /// Whether the copy is cut into pieces, so that the CPUs fill or empty one while the link moves another.
    pub(super) pipelined: bool,
    /// The threads that copy between the slots and the host's side, the caller's included.
    pub(super) threads: usize,
    /// The bytes that a thread copies at a time. It divides the size of a slot, and is at least the tuning's.
    pub(super) stripe_bytes: usize,
    /// Whether those threads use stores that bypass the CPU's caches.
    pub(super) non_temporal: bool,
}

/// A copy with no pointers in it. Its size is [simplified](Size::simplified) and not empty.
#[derive(Clone, Copy, Debug)]
pub(super) struct Shape {
    pub(super) dst: Side,
    pub(super) src: Side,
    pub(super) size: Size,
}

/// The source or the destination of a [`Shape`].
#[derive(Clone, Copy, Debug)]
pub(super) struct Side {
    /// `None` is pageable host memory.
    pub(super) kind: Option<MemoryKind>,
    /// The distance of the first byte from the start of its driver allocation. It is zero for pageable memory.
    pub(super) offset: usize,
    pub(super) strides: Strides,
}

/// The properties and settings of a device that matter to a copy.
#[derive(Clone, Copy, Debug)]
pub(super) struct DeviceTraits {
    /// Whether large copies use the staging slots. That is off where they would gain nothing.
    pub(super) stages_large_copies: bool,
    /// Whether the driver has a 2D copy.
    pub(super) has_pitched_copies: bool,
    /// Whether the user has installed a `Copier`, which must see each copy in its own shape.
    pub(super) has_copier: bool,
    /// The most threads for one copy.
    pub(super) threads: usize,
    /// The most threads for one copy from or to a file.
    pub(super) file_threads: usize,
}

/// What is true at the moment of the call. When a strategy cannot get a resource, the engine clears that flag and
/// plans again.
#[derive(Clone, Copy, Debug)]
pub(super) struct Conditions {
    pub(super) has_slot: bool,
    pub(super) has_scratch: bool,
    pub(super) has_kernels: bool,
    /// Whether a 2D or 3D upload would start at once, with no earlier work to wait for.
    pub(super) upload_starts_at_once: bool,
}

/// Chooses the strategy for one copy.
#[inline]
pub(super) fn plan(
    shape: &Shape,
    device: &DeviceTraits,
    conditions: Conditions,
    tuning: &Tuning,
) -> Strategy {
    if shape.dst.is_in_host_ram() && shape.src.is_in_host_ram() {
        return Strategy::HostCopy;
    }
    match (shape.direction(), shape.size.is_one_row()) {
        (None, true) => Strategy::Driver,
        (None, false) => plan_rows_on_device(shape, device, conditions, tuning),
        (Some(direction), true) => plan_contiguous(shape.size.width, direction, device, tuning),
        (Some(direction), false) => plan_rows(shape, direction, device, conditions, tuning),
    }
}

/// A contiguous copy between pageable memory and the device.
#[inline]
fn plan_contiguous(
    bytes: usize,
    direction: Direction,
    device: &DeviceTraits,
    tuning: &Tuning,
) -> Strategy {
    let is_small_upload =
        direction == Direction::Upload && bytes <= tuning.max_always_staged_upload_bytes;
    if device.stages_large_copies || is_small_upload {
        Strategy::Staged(staging(bytes, direction, device, tuning))
    } else {
        Strategy::DriverAndWait
    }
}

/// A 2D or 3D copy between pageable memory and the device. Drivers move narrow rows at a small part of the link's
/// rate, so the rows cross the link packed unless the driver is known to be fast.
fn plan_rows(
    shape: &Shape,
    direction: Direction,
    device: &DeviceTraits,
    conditions: Conditions,
    tuning: &Tuning,
) -> Strategy {
    let size = shape.size;
    let (device_side, _) = direction.device_and_host(shape.dst, shape.src);
    let staging = staging(size.bytes(), direction, device, tuning);
    let may_stage =
        !device.has_copier && (device.stages_large_copies || !device.has_pitched_copies);
    if may_stage && size.is_packed(device_side.strides) {
        return Strategy::Staged(staging);
    }
    if needs_few_driver_calls(size, device, tuning) {
        // The driver's copy makes the call wait for the stream. A download waits anyway.
        let may_wait = direction == Direction::Download || conditions.upload_starts_at_once;
        if may_wait && driver_packs_faster(shape, direction, tuning) {
            return Strategy::DriverAndWait;
        }
        let has_few_rows = size.rows * size.layers <= tuning.max_rows_through_slot;
        if conditions.has_slot && has_few_rows && !staging.pipelined {
            return Strategy::RowsThroughSlot { non_temporal: staging.non_temporal };
        }
    }
    if may_stage && conditions.has_scratch {
        Strategy::RowsThroughScratch(staging)
    } else if may_stage && device.has_pitched_copies && conditions.has_slot && staging.pipelined {
        Strategy::RowsInPieces(staging)
    } else {
        Strategy::DriverAndWait
    }
}

/// A 2D or 3D copy in which neither side is pageable.
fn plan_rows_on_device(
    shape: &Shape,
    device: &DeviceTraits,
    conditions: Conditions,
    tuning: &Tuning,
) -> Strategy {
    let size = shape.size;
    let word = word_size(shape);
    let is_narrow = tuning.kernel_wins.iter().any(|narrow| {
        size.width / word <= narrow.max_words_per_row && size.rows * size.layers >= narrow.min_rows
    });
    let kernel_is_faster =
        !needs_few_driver_calls(size, device, tuning) || (is_narrow && device.stages_large_copies);
    let kernel_can_run = conditions.has_kernels
        && !device.has_copier
        && shape.dst.is_device_accessible()
        && shape.src.is_device_accessible();
    if kernel_is_faster && kernel_can_run { Strategy::Kernel { word } } else { Strategy::Driver }
}

/// How `bytes` pass through the slots.
#[inline]
pub(super) fn staging(
    bytes: usize,
    direction: Direction,
    device: &DeviceTraits,
    tuning: &Tuning,
) -> Staging {
    let pipelined = bytes > tuning.max_single_piece_bytes;
    let useful_threads = if pipelined { bytes / tuning.min_bytes_per_thread } else { 1 };
    let min_non_temporal_bytes = match direction {
        Direction::Upload => tuning.min_non_temporal_upload_bytes,
        Direction::Download => tuning.min_non_temporal_download_bytes,
    };
    Staging {
        pipelined,
        threads: useful_threads.min(device.threads).max(1),
        stripe_bytes: tuning.stripe_bytes,
        non_temporal: bytes >= min_non_temporal_bytes,
    }
}

/// How `bytes` pass between the slots and a file that is fastest at `pace`. A short copy gets shorter stripes, so that
/// each thread still has several.
pub(super) fn file_staging(
    bytes: usize,
    direction: Direction,
    pace: FilePace,
    device: &DeviceTraits,
    tuning: &Tuning,
) -> Staging {
    let threads = device.file_threads.min(pace.max_threads);
    let staging = staging(bytes, direction, &DeviceTraits { threads, ..*device }, tuning);
    let share = (bytes / staging.threads / tuning.min_file_stripes_per_thread).next_power_of_two();
    let stripe_bytes = share.min(pace.max_stripe_bytes).max(tuning.stripe_bytes);
    Staging { stripe_bytes, ..staging }
}

/// Whether one copy of a batch gains from being packed with others. `kind` is the memory that is not pageable.
#[inline]
pub(super) fn is_worth_packing(bytes: usize, kind: MemoryKind, tuning: &Tuning) -> bool {
    bytes < tuning.min_unpacked_copy_bytes && !is_in_host_ram(kind)
}

/// Whether a batch is packed, given that `count` of its copies are [worth it](is_worth_packing).
pub(super) fn packs_batch(count: usize, device: &DeviceTraits, tuning: &Tuning) -> bool {
    count >= tuning.min_packed_copies && device.stages_large_copies && !device.has_copier
}

/// The end of the piece that starts at byte `start` of a pipelined copy of `total` bytes. A piece stays in one slot.
///
/// Pieces are small at both ends of a copy, where the link and the CPUs cannot overlap. They are large in the middle,
/// so that the link is seldom interrupted.
#[inline]
pub(super) fn end_of_piece(
    start: usize,
    total: usize,
    stripe_bytes: usize,
    tuning: &Tuning,
) -> usize {
    let wanted = (start.min(total - start) / 2).max(tuning.min_piece_bytes);
    let bytes = (wanted / stripe_bytes).max(1) * stripe_bytes;
    let slot_end = end_of_slot(start, total, tuning);
    let leaves_a_sliver = slot_end - start < bytes + tuning.min_piece_bytes / 2;
    if leaves_a_sliver { slot_end } else { start + bytes }
}

/// The end of the bytes that share a slot with byte `offset` of a pipelined copy of `total` bytes.
#[inline]
pub(super) fn end_of_slot(offset: usize, total: usize, tuning: &Tuning) -> usize {
    total.min((offset / tuning.slot_bytes + 1) * tuning.slot_bytes)
}

fn needs_few_driver_calls(size: Size, device: &DeviceTraits, tuning: &Tuning) -> bool {
    let calls_per_layer = if device.has_pitched_copies { 1 } else { size.rows };
    calls_per_layer * size.layers <= tuning.max_driver_calls
}

fn driver_packs_faster(shape: &Shape, direction: Direction, tuning: &Tuning) -> bool {
    let wide = match direction {
        Direction::Upload => &tuning.driver_wins_upload,
        Direction::Download => &tuning.driver_wins_download,
    };
    let Shape { dst, src, size } = shape;
    let is_aligned = [size.width, dst.offset, dst.strides.row, src.offset, src.strides.row]
        .iter()
        .all(|bytes| bytes.is_multiple_of(wide.alignment));
    is_aligned
        && size.width >= wide.min_width
        && size.rows <= wide.max_rows
        && wide.total_bytes.contains(&size.bytes())
}

/// The widest word, up to 16 bytes, at which every row starts and ends.
fn word_size(shape: &Shape) -> usize {
    let mut bits = shape.size.width | 16;
    for side in [shape.dst, shape.src] {
        bits |= side.offset | side.strides.row;
        if shape.size.layers > 1 {
            bits |= side.strides.layer;
        }
    }
    1 << bits.trailing_zeros()
}

#[inline]
fn is_in_host_ram(kind: MemoryKind) -> bool {
    matches!(kind, MemoryKind::Pinned | MemoryKind::Mapped)
}

impl Shape {
    /// The direction of a copy that has exactly one pageable side.
    #[inline]
    fn direction(&self) -> Option<Direction> {
        match (self.dst.kind, self.src.kind) {
            (Some(_), None) => Some(Direction::Upload),
            (None, Some(_)) => Some(Direction::Download),
            _ => None,
        }
    }
}

impl Side {
    #[inline]
    fn is_in_host_ram(&self) -> bool {
        self.kind.is_none_or(is_in_host_ram)
    }

    fn is_device_accessible(&self) -> bool {
        self.kind.is_some_and(MemoryKind::is_device_accessible)
    }
}
