//! Deep copies of a struct and all the data that it owns.

use gpu_core::Result;

use crate::{Mirror, Mirrored, Stream};

/// # Deep copies
impl Stream {
    /// Makes a deep copy of `value` on the device, with all the data that it owns.
    ///
    /// A slice that several `Arc`s share is copied once, and stays shared on the device. [`trait@Mirror`] shows how a
    /// kernel uses the result.
    ///
    /// ```
    /// use gpu_runtime::{Device, Mirror};
    ///
    /// #[derive(Mirror)]
    /// struct Series {
    ///     scale: f32,
    ///     values: Vec<f32>,
    /// }
    ///
    /// let device = Device::open_default()?;
    /// let stream = device.stream();
    /// if device.info().has_addresses() {
    ///     let mirrored = stream.mirror(&Series { scale: 2.0, values: vec![1.0, 3.0] })?;
    ///
    ///     let mut copy = Series { scale: 0.0, values: vec![0.0; 2] };
    ///     stream.download_mirror(&mut copy, &mirrored)?;
    ///     assert_eq!((copy.scale, copy.values), (2.0, vec![1.0, 3.0]));
    /// }
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// - [`Unsupported`](crate::ErrorKind::Unsupported) unless the device's memory
    ///   [has addresses](crate::DeviceInfo::has_addresses).
    /// - [`InvalidValue`](crate::ErrorKind::InvalidValue) if slices are nested more than 256 deep.
    /// - [`OutOfMemory`](crate::ErrorKind::OutOfMemory), as for [`alloc`](Self::alloc).
    #[track_caller]
    pub fn mirror<T: Mirror>(&self, value: &T) -> Result<Mirrored<T>> {
        Mirrored::upload(self, value)
    }

    /// Copies the numbers and slice elements of a deep copy back into `value`.
    ///
    /// Pointers and lengths are not copied back, so a kernel that has changed them on the device cannot affect `value`.
    /// An `Arc` slice is replaced by a new one, which the same fields of `value` share. Any other clone of the old
    /// `Arc` keeps the old elements. [`mirror`](Self::mirror) has an example.
    ///
    /// # Errors
    /// [`LengthMismatch`](crate::ErrorKind::LengthMismatch) unless the slices of `value` have the same lengths, and are
    /// shared in the same way, as those of the value that was mirrored. Nothing is written in that case.
    pub fn download_mirror<T: Mirror>(&self, value: &mut T, mirrored: &Mirrored<T>) -> Result<()> {
        mirrored.download(self, value)
    }
}
