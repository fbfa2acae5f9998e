//! Moving bytes: the choice of path, and the paths that need no staging.
//!
//! A driver copies ordinary host memory through its own pinned buffer on one thread, at a fraction of
//! the link's rate. `pipeline` does the same with several threads.

mod conveyor;
mod crew;
mod fill;
mod host_memory;
mod pipeline;
mod plan;
mod staging;

use std::sync::Arc;

use gpu_core::{Endpoint, Result, Transfer};

use self::crew::Crew;
pub(crate) use self::host_memory::fresh_vec;
use self::staging::{Lease, Staging};
use crate::buffer::Extent;
use crate::driver::Driver;
use crate::order::{Access, Timeline, Work};

const DEFAULT_THREADS: usize = 12;
const DEFAULT_STAGING: usize = 96 << 20;
/// An upload up to this size is staged on any device, so that it need not wait for its stream.
const SMALL_UPLOAD: usize = 256 << 10;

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
        if self.transfers.stage_large_copies || src.len() <= SMALL_UPLOAD {
            pipeline::upload(self, dst, src)
        } else {
            self.upload_directly(dst, src)
        }
    }

    /// # Safety
    /// `dst` may be written for the extent's length, and nothing else uses it meanwhile.
    pub(crate) unsafe fn download(self, dst: *mut u8, src: Extent<'_>) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe {
            match self.transfers.stage_large_copies {
                true => pipeline::download(self, dst, src),
                false => self.download_directly(dst, src),
            }
        }
    }

    /// The extents are equally long and do not overlap.
    pub(crate) fn copy_on_device(self, dst: Extent<'_>, src: Extent<'_>) -> Result<()> {
        let accesses = [src.access(false), dst.access(true)];
        // SAFETY: both sides are blocks of the pool, which the accesses keep from reuse.
        unsafe { self.enqueue(&accesses, false, dst.endpoint(), src.endpoint(), dst.bytes) }
            .map(drop)
    }

    #[inline]
    fn lease(self, bytes: usize) -> Result<Option<Lease<'a>>> {
        self.transfers.staging.lease(self.timeline, bytes)
    }

    fn upload_directly(self, dst: Extent<'_>, src: &[u8]) -> Result<()> {
        let host = Endpoint::Host(src.as_ptr().cast_mut());
        // SAFETY: the slice is only read, and stays borrowed until the stream has drained.
        self.then_drain(|| unsafe {
            self.enqueue(&[dst.access(true)], false, dst.endpoint(), host, dst.bytes)
        })
    }

    /// # Safety
    /// As for `download`.
    unsafe fn download_directly(self, dst: *mut u8, src: Extent<'_>) -> Result<()> {
        let host = Endpoint::Host(dst);
        // SAFETY: the caller lends `dst` until the stream has drained.
        self.then_drain(|| unsafe {
            self.enqueue(&[src.access(false)], false, host, src.endpoint(), src.bytes)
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
