//! Lending a range to a library that works outside any stream, as MPI does.

use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;
use gpu_core::Result;

use super::RawSpan;
use crate::driver::Driver;
use crate::memory::{DetachedHostAccess, HostAccess, Retained};
use crate::{View, ViewMut};

/// A range that another library has, across any number of calls: from `MPI_Irecv` to `MPI_Wait`, say.
///
/// It borrows nothing. Until it is dropped, conflicting work and guards are refused with
/// [`InUse`](crate::ErrorKind::InUse), and the memory is not reused, even if its buffer is dropped. Drop it only
/// when the library has finished.
///
/// With [coarse-grained SVM](crate::DeviceInfo::maps_managed_memory), a loan of managed memory conflicts with all work
/// on any part of its buffer.
#[must_use = "dropping it ends the loan at once"]
pub struct Loan<T> {
    span: RawSpan<T>,
    lent: Option<(Retained, DetachedHostAccess)>,
    driver: Arc<Driver>,
}

impl<T: Pod> View<'_, T> {
    /// Waits for the work that writes these elements, and lends them for reading.
    pub fn lend(&self) -> Result<Loan<T>> {
        Loan::new(*self, false)
    }
}

impl<T: Pod> ViewMut<'_, T> {
    /// Waits for all the work on these elements, and lends them for writing.
    pub fn lend_mut(&mut self) -> Result<Loan<T>> {
        Loan::new(self.as_view(), true)
    }
}

impl<T: Pod> Loan<T> {
    pub(crate) fn new(view: View<'_, T>, write: bool) -> Result<Self> {
        let (driver, extent) = (&view.region.device.driver, view.region.extent());
        driver.check()?;
        let (span, retained) =
            (RawSpan::new(driver, extent, view.len())?, extent.map(Retained::new));
        let access =
            extent.map(|extent| HostAccess::lend(driver, extent, write)).transpose()?.flatten();
        Ok(Self { span, lent: retained.zip(access), driver: driver.clone() })
    }

    /// Where the elements are.
    pub fn span(&self) -> RawSpan<T> {
        self.span
    }
}

impl<T> Drop for Loan<T> {
    fn drop(&mut self) {
        if let Some((retained, access)) = self.lent.take() {
            // SAFETY: it was opened with these, and the borrower may use the memory only until this drop.
            unsafe { access.close(&self.driver, retained.extent()) };
        }
    }
}

impl<T> fmt::Debug for Loan<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Loan").field(&self.span).finish()
    }
}
