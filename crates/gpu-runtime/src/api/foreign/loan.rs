//! Lending a range to a library that works outside any stream, as MPI does.

use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;
use gpu_core::Result;

use super::RawSpan;
use crate::driver::Driver;
use crate::memory::{DetachedHostAccess, HostAccess, Retained};
use crate::{View, ViewMut};

/// Lends memory to another library across any number of calls, such as from `MPI_Irecv` to `MPI_Wait`.
///
/// [`View::lend`] and [`ViewMut::lend_mut`] create one. It does not borrow the buffer. Until it is dropped, conflicting
/// work and guards fail with [`InUse`](crate::ErrorKind::InUse), and the memory is not reused, even if its buffer is
/// dropped. Drop it only when the library has finished.
///
/// With [coarse-grained SVM](crate::DeviceInfo::maps_managed_memory), a loan of managed memory conflicts with all work
/// on any part of its buffer.
///
/// ```
/// use gpu_runtime::{Device, ErrorKind, MemoryKind};
///
/// let stream = Device::open_default()?.stream();
/// let mut inbox = stream.alloc_shared::<u32>(MemoryKind::Pinned, 2)?;
///
/// let loan = inbox.as_view_mut().lend_mut()?;
/// assert_eq!(inbox.read().unwrap_err().kind(), ErrorKind::InUse);
/// // This stands in for `MPI_Irecv` and `MPI_Wait`.
/// // SAFETY: the loan gives sole access to two elements of host memory.
/// unsafe { loan.span().host_ptr().copy_from([4, 2].as_ptr(), 2) };
/// drop(loan);
///
/// assert_eq!(*inbox.read()?, [4, 2]);
/// # Ok::<(), gpu_runtime::Error>(())
/// ```
#[doc(alias("MPI"))]
#[must_use = "dropping it ends the loan at once"]
pub struct Loan<T> {
    span: RawSpan<T>,
    lent: Option<(Retained, DetachedHostAccess)>,
    driver: Arc<Driver>,
}

impl<T: Pod> View<'_, T> {
    /// Waits for the work that writes these elements, and lends them to another library for reading. Other reads may go
    /// on during the [`Loan`].
    ///
    /// ```
    /// use gpu_runtime::{Device, ErrorKind};
    ///
    /// let stream = Device::open_default()?.stream();
    /// let mut buffer = stream.upload(&[1u32, 2])?;
    ///
    /// let _loan = buffer.as_view().lend()?;
    /// assert_eq!(stream.download(&buffer)?, [1, 2]);
    /// assert_eq!(stream.fill(&mut buffer, 0).unwrap_err().kind(), ErrorKind::InUse);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`InUse`](crate::ErrorKind::InUse) if a guard or another loan conflicts with this one.
    pub fn lend(&self) -> Result<Loan<T>> {
        Loan::new(*self, false)
    }
}

impl<T: Pod> ViewMut<'_, T> {
    /// Waits for all work on these elements, and lends them to another library for reading and writing. See [`Loan`]
    /// for an example.
    ///
    /// # Errors
    /// [`InUse`](crate::ErrorKind::InUse) if a guard or another loan covers any of them.
    pub fn lend_mut(&mut self) -> Result<Loan<T>> {
        Loan::new(self.as_view(), true)
    }
}

impl<T: Pod> Loan<T> {
    pub(crate) fn new(view: View<'_, T>, write: bool) -> Result<Self> {
        let driver = &view.region.device.driver;
        let extent = view.region.extent();
        driver.check()?;
        view.region.device.shared_timeline.wait_for_exposed_streams()?;
        let span = RawSpan::new(driver, extent, view.len())?;
        let retained = extent.map(Retained::new);
        let access =
            extent.map(|extent| HostAccess::lend(driver, extent, write)).transpose()?.flatten();
        Ok(Self { span, lent: retained.zip(access), driver: driver.clone() })
    }

    /// Returns the pointers to pass to the library. They are valid until the loan is dropped.
    pub fn span(&self) -> RawSpan<T> {
        self.span
    }
}

impl<T> Drop for Loan<T> {
    fn drop(&mut self) {
        if let Some((retained, access)) = self.lent.take() {
            // SAFETY: the access was opened with this driver and extent, and the library may use the memory only until
            // the loan is dropped.
            unsafe { access.close(&self.driver, retained.extent()) };
        }
    }
}

impl<T> fmt::Debug for Loan<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Loan").field(&self.span).finish()
    }
}
