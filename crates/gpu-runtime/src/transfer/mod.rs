//! Moving bytes: the choice of path, and the paths that need no staging.
//!
//! A driver copies ordinary host memory through its own pinned buffer on one thread, at a fraction of
//! the link's rate. `pipeline` does the same with several threads.

mod batch;
mod conveyor;
mod crew;
mod fill;
mod host_memory;
mod host_side;
mod movers;
mod pipeline;
mod plan;
mod shape;
mod staging;
mod strided;

use std::sync::Arc;

use gpu_core::{Endpoint, Result, Transfer};

use self::crew::Crew;
pub(crate) use self::fill::{doublings, native_pattern};
pub(crate) use self::host_memory::fresh_vec;
use self::host_side::{Direction, HostSide};
use self::movers::Movers;
pub(crate) use self::shape::{Size, Strides};
use self::staging::{Lease, Staging};
pub(crate) use self::strided::Place;
use crate::buffer::{Buffer, Extent};
use crate::driver::Driver;
use crate::order::{Access, Timeline, Work};

const DEFAULT_THREADS: usize = 12;
const DEFAULT_STAGING: usize = 96 << 20;
/// An upload up to this size is staged on any device, so that it need not wait for its stream.
const SMALL_UPLOAD: usize = 256 << 10;

/// Device memory for a copy's own use, if there is room.
type Scratch<'a> = &'a dyn Fn(usize) -> Option<Buffer<u8>>;

#[derive(Default)]
pub(crate) struct Settings {
    pub(crate) threads: Option<usize>,
    pub(crate) staging_limit: Option<usize>,
    pub(crate) stage_large_copies: Option<bool>,
}

/// A device's means of copying. Nothing is pinned and no thread is started until a copy needs it.
pub(crate) struct Transfers {
    driver: Arc<Driver>,
    staging: Staging,
    crew: Crew,
    movers: Movers,
    threads: usize,
    stage_large_copies: bool,
}

/// A device's transfers, on one open stream.
#[derive(Clone, Copy)]
pub(crate) struct Route<'a> {
    transfers: &'a Transfers,
    timeline: &'a Arc<Timeline>,
}

impl Transfers {
    pub(crate) fn new(driver: Arc<Driver>, settings: &Settings) -> Self {
        let slots = settings.staging_limit.unwrap_or(DEFAULT_STAGING) / plan::SLOT;
        let cpus = std::thread::available_parallelism().map_or(1, usize::from);
        let threads = settings.threads.unwrap_or(DEFAULT_THREADS).clamp(1, cpus);
        // One thread cannot beat the driver's own staging.
        let wanted =
            settings.stage_large_copies.unwrap_or(!driver.properties.unified_memory && threads > 1);
        Self {
            staging: Staging::new(driver.clone(), slots),
            movers: Movers::default(),
            crew: Crew::new(threads - 1),
            stage_large_copies: wanted && slots > 0,
            threads,
            driver,
        }
    }

    #[inline]
    pub(crate) fn on<'a>(&'a self, timeline: &'a Arc<Timeline>) -> Route<'a> {
        Route { transfers: self, timeline }
    }
}

impl<'a> Route<'a> {
    /// `src` is as long as `dst`.
    pub(crate) fn upload(self, dst: Extent<'_>, src: &[u8]) -> Result<()> {
        assert_eq!(dst.bytes, src.len());
        let src = src.as_ptr().cast_mut();
        // SAFETY: the slice is borrowed throughout, and only read.
        unsafe {
            if dst.is_in_host_ram() {
                self.linear_in_ram(Place::Device(dst), Place::Host(src), dst.bytes)
            } else if self.transfers.stage_large_copies || dst.bytes <= SMALL_UPLOAD {
                pipeline::run(self, dst, Direction::IntoSlots, HostSide::Linear(src))
            } else {
                self.directly(dst, Direction::IntoSlots, src)
            }
        }
    }

    /// # Safety
    /// `dst` may be written for the extent's length, and nothing else uses it meanwhile.
    pub(crate) unsafe fn download(self, dst: *mut u8, src: Extent<'_>) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe {
            if src.is_in_host_ram() {
                self.linear_in_ram(Place::Host(dst), Place::Device(src), src.bytes)
            } else if self.transfers.stage_large_copies {
                pipeline::run(self, src, Direction::OutOfSlots, HostSide::Linear(dst))
            } else {
                self.directly(src, Direction::OutOfSlots, dst)
            }
        }
    }

    /// It panics unless the extents are equally long and do not overlap.
    pub(crate) fn copy_on_device(self, dst: Extent<'_>, src: Extent<'_>) -> Result<()> {
        assert!(dst.bytes == src.bytes && !dst.overlaps(&src));
        if dst.is_in_host_ram() && src.is_in_host_ram() {
            // SAFETY: neither side is bare host memory.
            return unsafe {
                self.linear_in_ram(Place::Device(dst), Place::Device(src), dst.bytes)
            };
        }
        let accesses = [src.access(false), dst.access(true)];
        // SAFETY: both sides are blocks of the pool, which the accesses keep from reuse.
        unsafe { self.enqueue(&accesses, false, dst.endpoint(), src.endpoint(), dst.bytes) }
            .map(drop)
    }

    #[inline]
    fn lease(self, bytes: usize) -> Result<Option<Lease<'a>>> {
        self.transfers.staging.lease(self.timeline, bytes)
    }

    /// # Safety
    /// As for `copy_in_ram`.
    #[cold]
    unsafe fn linear_in_ram(self, dst: Place<'_>, src: Place<'_>, bytes: usize) -> Result<()> {
        let size = Size { width: bytes, rows: 1, layers: 1 };
        // SAFETY: passed on to the caller.
        unsafe { self.copy_in_ram((dst, size.packed()), (src, size.packed()), size) }
    }

    /// Has the driver copy between `device` and ordinary memory, and waits for it.
    ///
    /// # Safety
    /// `host` may be read or written, as the direction needs, for the extent's length.
    unsafe fn directly(
        self,
        device: Extent<'_>,
        direction: Direction,
        host: *mut u8,
    ) -> Result<()> {
        let host = Endpoint::Host(host);
        // SAFETY: the caller lends `host` until the stream has drained.
        unsafe {
            match direction {
                Direction::IntoSlots => self.copy_and_drain(device, host),
                Direction::OutOfSlots => self.then_drain(|| {
                    self.enqueue(
                        &[device.access(false)],
                        false,
                        host,
                        device.endpoint(),
                        device.bytes,
                    )
                }),
            }
        }
    }

    /// # Safety
    /// The queue can read `src` for the extent's length until this returns.
    pub(crate) unsafe fn copy_and_drain(self, dst: Extent<'_>, src: Endpoint<'_>) -> Result<()> {
        // SAFETY: passed on to the caller.
        self.then_drain(|| unsafe {
            self.enqueue(&[dst.access(true)], false, dst.endpoint(), src, dst.bytes)
        })
    }

    /// Drains the stream even if `enqueue` fails or panics, since the copy may have started.
    fn then_drain(self, enqueue: impl FnOnce() -> Result<u64>) -> Result<()> {
        struct OnUnwind<'a>(&'a Timeline);
        impl Drop for OnUnwind<'_> {
            fn drop(&mut self) {
                let _ = self.0.drain();
            }
        }

        self.transfers.driver.check()?;
        let guard = OnUnwind(self.timeline);
        let enqueued = enqueue();
        std::mem::forget(guard);
        let drained = self.timeline.drain();
        enqueued.and(drained)
    }

    /// # Safety
    /// Each side is covered by `accesses`, or is kept valid by the caller until the copy has finished.
    #[inline]
    unsafe fn enqueue(
        self,
        accesses: &[Access<'_>],
        mark: bool,
        dst: Endpoint<'_>,
        src: Endpoint<'_>,
        bytes: usize,
    ) -> Result<u64> {
        self.timeline.submit(Work { accesses, mark, hold: None }, |context, queue| {
            // SAFETY: passed on to the caller.
            unsafe {
                self.transfers.driver.copy(context, &Transfer::linear(queue, dst, src, bytes))
            }
        })
    }
}
