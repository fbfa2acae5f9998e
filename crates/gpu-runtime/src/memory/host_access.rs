//! Using a block outside any stream: on the host through a guard, or in another library through a loan.

use gpu_core::Result;

use super::extent::Extent;
use crate::driver::Driver;
use crate::order::{AccessTracker, HostUse, in_use};
use crate::platform::process;

/// Opening it waits for the device's conflicting work. Until it is dropped, new conflicting work is refused.
pub(crate) struct HostAccess<'a> {
    driver: &'a Driver,
    extent: Extent<'a>,
    /// `None` once a loan has taken over the duty to close it.
    open: Option<DetachedHostAccess>,
}

/// A host access that borrows nothing, and so must be [closed](Self::close) explicitly.
pub(crate) struct DetachedHostAccess {
    host_use: HostUse,
    /// Whether the driver has mapped the memory for the host.
    is_mapped: bool,
}

impl<'a> HostAccess<'a> {
    /// The caller must borrow the extent's buffer, and mutably if `write` is set.
    pub(crate) fn open(driver: &'a Driver, extent: Extent<'a>, write: bool) -> Result<Self> {
        Self::new(driver, extent, write, false)
    }

    /// Opens the extent for a loan. The caller must retain the block until it has closed the result.
    pub(crate) fn lend(
        driver: &'a Driver,
        extent: Extent<'a>,
        write: bool,
    ) -> Result<Option<DetachedHostAccess>> {
        Self::new(driver, extent, write, true).map(|mut access| access.open.take())
    }

    fn new(driver: &'a Driver, extent: Extent<'a>, write: bool, loan: bool) -> Result<Self> {
        driver.check()?;
        let needs_map = driver.needs_map(extent.kind());
        let access = extent.access(write || needs_map);
        let tracker = access.tracker;
        let host_use = HostUse {
            range: access.range.clone(),
            exclusive: access.write,
            loan,
            mapped: needs_map,
        };
        let alias_lock =
            tracker.is_aliased().then(|| AccessTracker::lock_aliased([tracker].into_iter()));
        if !tracker.lock().open_on_host(&host_use) {
            return Err(in_use());
        }
        drop(alias_lock);

        // From here on, an error drops `opened`, which closes the host use again.
        let open = Some(DetachedHostAccess { host_use, is_mapped: false });
        let mut opened = Self { driver, extent, open };
        if needs_map {
            extent.block().wait_until_idle()?;
            // SAFETY: the work on the whole allocation has finished, and more is refused until `opened` is dropped.
            driver.call(|context| unsafe { context.map(extent.span(), write) })?;
            if let Some(open) = &mut opened.open {
                open.is_mapped = true;
            }
        } else {
            access.wait_on_host()?;
        }
        Ok(opened)
    }
}

impl DetachedHostAccess {
    /// # Safety
    /// The driver and the extent are those that it was opened with, and the host has finished with the memory.
    pub(crate) unsafe fn close(self, driver: &Driver, extent: Extent<'_>) {
        if self.is_mapped {
            // SAFETY: this undoes the mapping, once.
            driver.release(|context| unsafe { context.unmap(extent.span()) });
        }
        if process::is_running() {
            extent.block().tracker.lock().close_on_host(&self.host_use);
        }
    }
}

impl Drop for HostAccess<'_> {
    fn drop(&mut self) {
        if let Some(open) = self.open.take() {
            // SAFETY: it was opened with these, and whatever used the memory borrowed `self`.
            unsafe { open.close(self.driver, self.extent) };
        }
    }
}
