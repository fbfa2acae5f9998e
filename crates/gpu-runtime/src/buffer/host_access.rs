//! The use of memory outside any stream: by the host in place, or by a library that has it on loan.

use gpu_core::Result;

use super::Extent;
use crate::driver::Driver;
use crate::order::{Ledger, Opening, in_use};
use crate::process;

/// While it lives, conflicting work on the device is refused. It starts by waiting for what there is.
pub(crate) struct HostAccess<'a> {
    driver: &'a Driver,
    extent: Extent<'a>,
    /// `None` once someone else answers for closing it.
    state: Option<Opened>,
}

/// An opening that borrows nothing, and so must be closed by hand.
pub(crate) struct Opened {
    opening: Opening,
    /// Whether the driver has mapped it yet.
    mapped: bool,
}

impl<'a> HostAccess<'a> {
    /// The caller borrows the extent as `write` needs.
    pub(crate) fn open(driver: &'a Driver, extent: Extent<'a>, write: bool) -> Result<Self> {
        Self::new(driver, extent, write, false)
    }

    /// The caller keeps the extent's block until it has closed the result.
    pub(crate) fn lend(
        driver: &'a Driver,
        extent: Extent<'a>,
        write: bool,
    ) -> Result<Option<Opened>> {
        Self::new(driver, extent, write, true).map(|mut it| it.state.take())
    }

    fn new(driver: &'a Driver, extent: Extent<'a>, write: bool, loan: bool) -> Result<Self> {
        driver.check()?;
        let needs_map = driver.needs_map(extent.kind());
        let access = extent.access(write || needs_map);
        let opening = Opening {
            range: access.range.clone(),
            exclusive: access.write,
            loan,
            mapped: needs_map,
        };
        let turn = access.usage.is_shared().then(|| Ledger::take_turns([access.usage].into_iter()));
        if !access.usage.lock().open_on_host(&opening) {
            return Err(in_use());
        }
        drop(turn);
        let mut it = Self { driver, extent, state: Some(Opened { opening, mapped: false }) };
        if needs_map {
            extent.block().wait_until_idle()?;
            // SAFETY: the work on its whole allocation has finished, and more is refused until this is dropped.
            driver.call(|context| unsafe { context.map(extent.span(), write) })?;
            it.state.iter_mut().for_each(|state| state.mapped = true);
        } else {
            access.wait_on_host()?;
        }
        Ok(it)
    }
}

impl Opened {
    /// # Safety
    /// The driver and the extent are those that it was opened with, and nothing uses the memory through it any more.
    pub(crate) unsafe fn close(self, driver: &Driver, extent: Extent<'_>) {
        if self.mapped {
            // SAFETY: this undoes the mapping, once.
            driver.release(|context| unsafe { context.unmap(extent.span()) });
        }
        if process::is_running() {
            extent.access(false).usage.lock().close_on_host(&self.opening);
        }
    }
}

impl Drop for HostAccess<'_> {
    fn drop(&mut self) {
        if let Some(state) = self.state.take() {
            // SAFETY: it was opened with these, and what used the memory has borrowed `self`.
            unsafe { state.close(self.driver, self.extent) };
        }
    }
}
