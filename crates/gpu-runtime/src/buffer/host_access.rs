//! The host's use of pinned, mapped or managed memory in place.

use gpu_core::{MemoryKind, Result};

use super::Extent;
use crate::driver::Driver;
use crate::process;

/// While it lives, conflicting work on the device is refused. It starts by waiting for what there is.
pub(crate) struct HostAccess<'a> {
    driver: &'a Driver,
    extent: Extent<'a>,
    exclusive: bool,
    mapped: bool,
}

impl<'a> HostAccess<'a> {
    /// The extent is of a kind that the host can reach.
    pub(crate) fn open(driver: &'a Driver, extent: Extent<'a>, write: bool) -> Result<Self> {
        driver.check()?;
        let needs_map =
            driver.properties.maps_managed_memory && extent.kind() == MemoryKind::Managed;
        let access = extent.access(write || needs_map);
        access.usage.lock().open_on_host(access.range.clone(), access.write);
        let mut opened = Self { driver, extent, exclusive: access.write, mapped: false };
        access.wait_on_host()?;
        if needs_map {
            // SAFETY: the work on it has finished, and more is refused until this is dropped.
            driver.call(|context| unsafe { context.map(extent.span(), write) })?;
            opened.mapped = true;
        }
        Ok(opened)
    }

    pub(crate) fn pointer(&self) -> *mut u8 {
        let span = self.extent.span();
        span.memory
            .host_pointer()
            .map_or(std::ptr::null_mut(), |base| base.as_ptr().wrapping_add(span.offset))
    }
}

impl Drop for HostAccess<'_> {
    fn drop(&mut self) {
        if self.mapped {
            // SAFETY: this undoes the mapping above, and nothing borrowed from it is left.
            self.driver.release(|context| unsafe { context.unmap(self.extent.span()) });
        }
        if process::is_running() {
            let access = self.extent.access(self.exclusive);
            access.usage.lock().close_on_host(access.range, access.write);
        }
    }
}
