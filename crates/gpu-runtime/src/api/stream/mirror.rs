//! Deep copies of a struct and all that it owns.

use gpu_core::Result;

use crate::{Mirror, Mirrored, Stream};

/// # Deep copies
impl Stream {
    /// Copies `value` and all that it owns to the device. Storage that several `Arc`s share goes once,
    /// and stays shared.
    ///
    /// # Errors
    /// [`Unsupported`](crate::ErrorKind::Unsupported) unless the device
    /// [has addresses](crate::DeviceInfo::has_addresses); otherwise as for [`alloc`](Self::alloc).
    #[track_caller]
    pub fn mirror<T: Mirror>(&self, value: &T) -> Result<Mirrored<T>> {
        Mirrored::upload(self, value)
    }

    /// Copies a mirror's numbers and elements back into `value`. Addresses and lengths are taken from the
    /// host, whatever a kernel has done to the device's.
    ///
    /// An `Arc` slice is replaced by a new one, which the same fields share; other holders keep the old.
    ///
    /// # Errors
    /// [`LengthMismatch`](crate::ErrorKind::LengthMismatch), with nothing written, unless `value` has the lengths
    /// and the sharing of the one that was mirrored.
    pub fn download_mirror<T: Mirror>(&self, value: &mut T, mirrored: &Mirrored<T>) -> Result<()> {
        mirrored.download(self, value)
    }
}
