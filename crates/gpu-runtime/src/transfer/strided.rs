//! Copies of rectangles and boxes. Drivers move narrow rows at a small part of the link's or the memory's
//! rate, so those are packed on the host and spread by a kernel.

use gpu_core::{Endpoint, Pitched, Result, Transfer};

use super::host_side::{Direction, HostSide, copy_rows};
use super::plan::WHOLE;
use super::shape::{Size, Strides};
use super::{Route, Scratch, movers, pipeline};
use crate::buffer::{Extent, HostAccess};
use crate::order::{Access, Work};

/// Up to this many rows, a driver's own 2D copy from or to the host is quicker than a second step.
const FEW_ROWS: usize = 1024;
/// Up to this many layers, or rows where a driver has no 2D copy, a command for each will do.
const FEW_COMMANDS: usize = 2;
/// On the device, our kernel beats the driver's copy with at most these words in a row, and more than these rows.
const KERNEL_WINS: [(usize, usize); 2] = [(4, FEW_ROWS), (32, 1 << 15)];

#[derive(Clone, Copy)]
pub(crate) enum Place<'a> {
    Host(*mut u8),
    /// From the first row's start to the last one's end.
    Device(Extent<'a>),
}

impl Route<'_> {
    /// # Safety
    /// On a side that is the host's, the rows may be read or written, and nothing else uses them
    /// meanwhile. The size is not empty, the rows lie within each extent, and the two sides share no byte.
    pub(crate) unsafe fn copy_strided(
        self,
        dst: (Place<'_>, Strides),
        src: (Place<'_>, Strides),
        size: Size,
        scratch: Scratch<'_>,
    ) -> Result<()> {
        use Place::{Device, Host};
        let (size, [to, from]) = size.simplified([dst.1, src.1]);
        let linear = size.width == size.bytes();
        let in_ram =
            |place| if let Device(extent) = place { extent.is_in_host_ram() } else { true };
        // SAFETY: passed on to the caller.
        unsafe {
            match (dst.0, src.0) {
                (Device(dst), Device(src)) if linear => self.copy_on_device(dst, src),
                (Device(dst), Host(src)) if linear => {
                    self.upload(dst, std::slice::from_raw_parts(src, size.width))
                }
                (Host(dst), Device(src)) if linear => self.download(dst, src),
                (Device(dst), Device(src)) if !(dst.is_in_host_ram() && src.is_in_host_ram()) => {
                    self.strided_on_device((dst, to), (src, from), size)
                }
                (Device(device), Host(host)) if !in_ram(dst.0) => self.strided_across(
                    (device, to),
                    (host, from),
                    size,
                    Direction::IntoSlots,
                    scratch,
                ),
                (Host(host), Device(device)) if !in_ram(src.0) => self.strided_across(
                    (device, from),
                    (host, to),
                    size,
                    Direction::OutOfSlots,
                    scratch,
                ),
                (dst, src) => self.copy_in_ram((dst, to), (src, from), size),
            }
        }
    }

    /// The host does it, once the device's work on either side has finished.
    ///
    /// # Safety
    /// As for `copy_strided`, and both sides are in the host's RAM.
    pub(super) unsafe fn copy_in_ram(
        self,
        dst: (Place<'_>, Strides),
        src: (Place<'_>, Strides),
        size: Size,
    ) -> Result<()> {
        let open = |place, write| match place {
            Place::Host(start) => Ok((start, None)),
            Place::Device(extent) => HostAccess::open(&self.transfers.driver, extent, write)
                .map(|it| (extent.host_pointer(), Some(it))),
        };
        let ((from, _reading), (to, _writing)) = (open(src.0, false)?, open(dst.0, true)?);
        for layer in 0..size.layers {
            // SAFETY: passed on to the caller; the device is kept away from both sides.
            unsafe {
                copy_rows(
                    (to.add(layer * dst.1.layer), dst.1.row),
                    (from.add(layer * src.1.layer), src.1.row),
                    size.width,
                    size.rows,
                )
            };
        }
        Ok(())
    }

    /// # Safety
    /// As for `copy_strided`.
    unsafe fn strided_on_device(
        self,
        dst: (Extent<'_>, Strides),
        src: (Extent<'_>, Strides),
        size: Size,
    ) -> Result<()> {
        let (words, rows) =
            (size.width / movers::word_size(dst, src, size), size.rows * size.layers);
        let narrow = KERNEL_WINS
            .iter()
            .any(|&(most_words, least_rows)| words <= most_words && rows > least_rows);
        let reachable = dst.0.kind().is_device_accessible() && src.0.kind().is_device_accessible();
        if reachable
            && (!self.driver_takes_whole(size) || (narrow && self.transfers.stage_large_copies))
            && let Some(movers) = self.movers()
            // SAFETY: passed on to the caller.
            && unsafe { self.move_rows(movers, dst, src, size) }.is_ok()
        {
            return Ok(());
        }
        let accesses = [src.0.access(false), dst.0.access(true)];
        // SAFETY: both sides are blocks that the accesses keep from reuse.
        unsafe {
            self.enqueue_rows(&accesses, (dst.0.endpoint(), dst.1), (src.0.endpoint(), src.1), size)
        }
        .map(drop)
    }

    /// # Safety
    /// As for `copy_strided`.
    unsafe fn strided_across(
        self,
        device: (Extent<'_>, Strides),
        host: (*mut u8, Strides),
        size: Size,
        direction: Direction,
        scratch: Scratch<'_>,
    ) -> Result<()> {
        let (uploading, bytes) = (direction == Direction::IntoSlots, size.bytes());
        let side = if size.reach(host.1) == bytes {
            HostSide::Linear(host.0)
        } else {
            HostSide::Strided(host.0, size, host.1)
        };
        // A user's copier is shown the copy in its own shape.
        let driver = &self.transfers.driver;
        let staged = !driver.has_copier()
            && (self.transfers.stage_large_copies || !driver.properties.has_pitched_copies);
        // SAFETY: passed on to the caller. A lease has room for the packed rows, and is read only once
        // the device has filled it.
        unsafe {
            let by_driver = |other: (Endpoint<'_>, Strides)| {
                let ours = (device.0.endpoint(), device.1);
                let (dst, src) = if uploading { (ours, other) } else { (other, ours) };
                self.enqueue_rows(&[device.0.access(uploading)], dst, src, size)
            };
            if staged && device.0.bytes == bytes {
                return pipeline::run(self, device.0, direction, side);
            }
            let directly = || self.then_drain(|| by_driver((Endpoint::Host(host.0), host.1)));
            if self.driver_is_quicker(device, host.1, size, direction) {
                return directly();
            }
            let few = self.driver_takes_whole(size) && size.rows * size.layers <= FEW_ROWS;
            if few
                && bytes <= WHOLE
                && let Some(lease) = self.lease(bytes)?
            {
                return pipeline::through(self, lease, direction, side, bytes, |staged| {
                    by_driver((staged, size.packed()))
                });
            }
            if staged
                && let Some(packed) = scratch(bytes)
                && let Some(packed) = packed.as_view().region.extent()
            {
                let packed = (packed, size.packed());
                return match uploading {
                    true => pipeline::run(self, packed.0, direction, side)
                        .and_then(|()| self.strided_on_device(device, packed, size)),
                    false => self
                        .strided_on_device(packed, device, size)
                        .and_then(|()| pipeline::run(self, packed.0, direction, side)),
                };
            }
            directly()
        }
    }

    /// Between the sizes where calls dominate and where helpers pay, a driver packs wide, aligned rows as
    /// fast as one of our threads can, and starts the link sooner. But then the call waits for the stream,
    /// so an upload goes that way only with nothing to wait behind.
    fn driver_is_quicker(
        self,
        device: (Extent<'_>, Strides),
        host: Strides,
        size: Size,
        direction: Direction,
    ) -> bool {
        let (narrowest, sizes) = match direction {
            Direction::IntoSlots => (32, 32 << 10..=2 << 20),
            Direction::OutOfSlots => (256, (128 << 10) + 1..=5 << 19),
        };
        // Off that alignment, or with more rows, drivers are many times slower.
        let suits = (size.width | device.1.row | device.0.span().offset | host.row)
            .is_multiple_of(32)
            && size.rows <= 1 << 14;
        let no_wait = || self.timeline.tail().is_finished() && device.0.access(true).is_free();
        size.width >= narrowest
            && sizes.contains(&size.bytes())
            && suits
            && self.driver_takes_whole(size)
            && (direction == Direction::OutOfSlots || no_wait())
    }

    fn driver_takes_whole(self, size: Size) -> bool {
        let per_layer =
            if self.transfers.driver.properties.has_pitched_copies { 1 } else { size.rows };
        per_layer * size.layers <= FEW_COMMANDS
    }

    /// # Safety
    /// As for `enqueue`.
    unsafe fn enqueue_rows(
        self,
        accesses: &[Access<'_>],
        dst: (Endpoint<'_>, Strides),
        src: (Endpoint<'_>, Strides),
        size: Size,
    ) -> Result<u64> {
        let rows = Pitched {
            width: size.width,
            rows: size.rows,
            dst_pitch: dst.1.row,
            src_pitch: src.1.row,
        };
        self.timeline.submit(Work { accesses, ..Work::default() }, |context, queue| {
            (0..size.layers).try_for_each(|layer| {
                let (to, from) =
                    (dst.0.advanced(layer * dst.1.layer), src.0.advanced(layer * src.1.layer));
                // SAFETY: passed on to the caller.
                unsafe {
                    self.transfers.driver.copy(context, &Transfer::pitched(queue, to, from, rows))
                }
            })
        })
    }
}
