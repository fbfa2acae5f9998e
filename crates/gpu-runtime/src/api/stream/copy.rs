//! Contiguous copies, and fills. These methods check their input, and the transfer engine moves the bytes.

use std::ops::RangeBounds;

use bytemuck::Pod;
use gpu_core::{Error, ErrorKind, Result};

use crate::api::buffer::Side;
use crate::transfer;
use crate::{AsView, AsViewMut, Buffer, CopyDestination, CopySource, Stream, View};

/// # Copies and fills
impl Stream {
    /// Allocates a buffer and copies `elements` into it.
    ///
    /// As with [`copy`](Self::copy), the slice may be changed or freed as soon as this returns.
    ///
    /// ```
    /// # let stream = gpu_runtime::Device::open_default()?.stream();
    /// let buffer = stream.upload(&[1, 2, 3])?;
    /// assert_eq!(stream.download(&buffer)?, [1, 2, 3]);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`OutOfMemory`](ErrorKind::OutOfMemory), as for [`alloc`](Self::alloc).
    #[doc(alias(
        "cudaMemcpyHostToDevice",
        "cuMemcpyHtoD",
        "hipMemcpyHtoD",
        "CL_MEM_COPY_HOST_PTR"
    ))]
    #[track_caller]
    pub fn upload<T: Pod>(&self, elements: &[T]) -> Result<Buffer<T>> {
        let mut buffer = self.alloc(elements.len())?;
        self.copy(&mut buffer, elements)?;
        Ok(buffer)
    }

    /// Copies a buffer or a view into a new `Vec`.
    ///
    /// It blocks until the work that writes `src` and the copy have finished. To download into an existing slice, use
    /// [`copy`](Self::copy).
    ///
    /// ```
    /// # let stream = gpu_runtime::Device::open_default()?.stream();
    /// let buffer = stream.upload(&[1, 2, 3, 4])?;
    /// assert_eq!(stream.download(&buffer)?, [1, 2, 3, 4]);
    /// assert_eq!(stream.download(&buffer.slice(2..)?)?, [3, 4]);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// - [`OutOfMemory`](ErrorKind::OutOfMemory) if the host cannot allocate the `Vec`.
    /// - [`WrongDevice`](ErrorKind::WrongDevice) if `src` belongs to another device.
    #[doc(alias("cudaMemcpyDeviceToHost", "cuMemcpyDtoH", "hipMemcpyDtoH", "clEnqueueReadBuffer"))]
    pub fn download<T: Pod>(&self, src: &impl AsView<T>) -> Result<Vec<T>> {
        let src = src.as_view();
        crate::platform::profile::scope!("download", bytes = src.region.bytes);
        let extent = self.extent_of(src, "the source")?;
        let mut elements = transfer::new_vec::<T>(src.len())?;
        // SAFETY: the vector has room for the extent's bytes, and is filled before its length is set.
        // Any bytes are a valid `T`.
        unsafe {
            if let Some(extent) = extent {
                self.device_state()
                    .transfer_engine
                    .fault_in(elements.as_mut_ptr().cast(), extent.bytes);
                self.transfers().download(elements.as_mut_ptr().cast(), extent)?;
            }
            elements.set_len(src.len());
        }
        Ok(elements)
    }

    /// Downloads the element at `index`. It blocks until the work that writes the element has finished.
    ///
    /// ```
    /// # let stream = gpu_runtime::Device::open_default()?.stream();
    /// let buffer = stream.upload(&[10, 20, 30])?;
    /// assert_eq!(stream.get(&buffer, 1)?, 20);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`OutOfBounds`](ErrorKind::OutOfBounds) if `src` has no element at `index`.
    pub fn get<T: Pod>(&self, src: &impl AsView<T>, index: usize) -> Result<T> {
        let mut element = [T::zeroed()];
        self.copy(&mut element, &src.as_view().slice(index..=index)?)?;
        Ok(element[0])
    }

    /// Uploads `value` to the element at `index`.
    ///
    /// ```
    /// # let stream = gpu_runtime::Device::open_default()?.stream();
    /// let mut buffer = stream.zeros::<u32>(3)?;
    /// stream.set(&mut buffer, 1, 7)?;
    /// assert_eq!(stream.download(&buffer)?, [0, 7, 0]);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`OutOfBounds`](ErrorKind::OutOfBounds) if `dst` has no element at `index`.
    pub fn set<T: Pod>(&self, dst: &mut impl AsViewMut<T>, index: usize, value: T) -> Result<()> {
        self.copy(&mut dst.as_view_mut().slice_mut(index..=index)?, &[value])
    }

    /// Sets every element of `dst` to `value`.
    ///
    /// Unlike `cudaMemset`, it repeats a whole element, which may have any size.
    ///
    /// ```
    /// # let stream = gpu_runtime::Device::open_default()?.stream();
    /// let mut buffer = stream.zeros::<f32>(4)?;
    /// stream.fill(&mut buffer.slice_mut(1..)?, 0.5)?;
    /// assert_eq!(stream.download(&buffer)?, [0.0, 0.5, 0.5, 0.5]);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`WrongDevice`](ErrorKind::WrongDevice) if `dst` belongs to another device, and [`InUse`](ErrorKind::InUse) if
    /// part of it is on loan.
    #[doc(alias("cudaMemset", "cudaMemsetAsync", "cuMemsetD8", "cuMemsetD16", "cuMemsetD32"))]
    #[doc(alias("cuMemsetD8Async", "cuMemsetD16Async", "cuMemsetD32Async"))]
    #[doc(alias("hipMemset", "hipMemsetAsync", "clEnqueueFillBuffer", "clEnqueueSVMMemFill"))]
    pub fn fill<T: Pod>(&self, dst: &mut impl AsViewMut<T>, value: T) -> Result<()> {
        let dst = dst.as_view_mut().into_view();
        let extent = self.extent_of(dst, "the destination")?;
        crate::platform::profile::short_scope!("fill", bytes = dst.region.bytes);
        extent.map_or(Ok(()), |extent| self.transfers().fill(extent, bytemuck::bytes_of(&value)))
    }

    /// Copies `src` to `dst`, each of which is a buffer, a view or a host slice.
    ///
    /// The types give the direction, and the direction decides whether the call blocks. A host slice is never accessed
    /// after the call has returned.
    ///
    /// | Copy | The call returns |
    /// |---|---|
    /// | From a host slice to the device | Once the slice has been read. A small one is staged at once. |
    /// | From the device to a host slice | Once the stream's earlier work and the copy have finished. |
    /// | Within the device | At once. |
    /// | Between the device and a [`SharedBuffer`](crate::SharedBuffer) | At once. |
    /// | Between pinned or mapped memory and other host memory | Once the work on that memory and the copy have finished. |
    ///
    /// ```
    /// # let stream = gpu_runtime::Device::open_default()?.stream();
    /// let mut first = stream.alloc::<u32>(3)?;
    /// let mut second = stream.alloc::<u32>(3)?;
    /// let mut on_host = [0; 3];
    ///
    /// stream.copy(&mut first, &[1, 2, 3])?; // Host to device.
    /// stream.copy(&mut second, &first)?; // Device to device.
    /// stream.copy(&mut on_host, &second)?; // Device to host.
    /// assert_eq!(on_host, [1, 2, 3]);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// - [`LengthMismatch`](ErrorKind::LengthMismatch) if `dst` and `src` differ in length.
    /// - [`WrongDevice`](ErrorKind::WrongDevice) if either belongs to another device. Use
    ///   [`copy_peer`](Self::copy_peer) for that.
    /// - [`InUse`](ErrorKind::InUse) if the copy conflicts with a guard or a loan.
    ///
    /// Nothing is written in these cases.
    #[doc(alias("cudaMemcpy", "cudaMemcpyAsync", "cudaMemcpyDeviceToDevice"))]
    #[doc(alias("cuMemcpyHtoD", "cuMemcpyDtoH", "cuMemcpyDtoD"))]
    #[doc(alias("cuMemcpyHtoDAsync", "cuMemcpyDtoHAsync", "cuMemcpyDtoDAsync"))]
    #[doc(alias("hipMemcpy", "hipMemcpyAsync", "hipMemcpyHtoD", "hipMemcpyDtoH", "hipMemcpyDtoD"))]
    #[doc(alias("clEnqueueWriteBuffer", "clEnqueueReadBuffer", "clEnqueueCopyBuffer"))]
    #[inline]
    pub fn copy<T: Pod>(
        &self,
        dst: &mut (impl CopyDestination<T> + ?Sized),
        src: &(impl CopySource<T> + ?Sized),
    ) -> Result<()> {
        let dst = dst.output();
        let src = src.input();
        check_lengths(length(&dst), length(&src))?;
        crate::platform::profile::scope!("copy", bytes = length(&src) * size_of::<T>());
        match (dst, src) {
            (Side::Device(dst), Side::Device(src)) => self.copy_on_device(dst, src),
            (Side::Device(dst), Side::Host(src)) => match self.extent_of(dst, "the destination")? {
                Some(dst) => self.transfers().upload(dst, bytemuck::cast_slice(src)),
                None => Ok(()),
            },
            (Side::Host(dst), Side::Device(src)) => match self.extent_of(src, "the source")? {
                // SAFETY: the slice is exclusively borrowed, and as long as the extent.
                Some(src) => unsafe { self.transfers().download(dst.as_mut_ptr().cast(), src) },
                None => Ok(()),
            },
            (Side::Host(dst), Side::Host(src)) => {
                dst.copy_from_slice(src);
                Ok(())
            }
        }
    }

    /// Copies the range `src` of a buffer to the range of the same buffer that starts at index `dst`.
    ///
    /// ```
    /// # let stream = gpu_runtime::Device::open_default()?.stream();
    /// let mut buffer = stream.upload(&[1, 2, 3, 4, 5])?;
    /// stream.copy_within(&mut buffer, ..2, 3)?;
    /// assert_eq!(stream.download(&buffer)?, [1, 2, 3, 1, 2]);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// - [`OutOfBounds`](ErrorKind::OutOfBounds) if either range lies outside the buffer.
    /// - [`Overlap`](ErrorKind::Overlap) if the two ranges share an element.
    pub fn copy_within<T: Pod>(
        &self,
        buffer: &mut impl AsViewMut<T>,
        src: impl RangeBounds<usize>,
        dst: usize,
    ) -> Result<()> {
        let whole = buffer.as_view_mut().into_view();
        let from = whole.slice(src)?;
        let to = whole.slice(dst..dst.saturating_add(from.len()))?;
        let distance = from.region.offset.abs_diff(to.region.offset);
        if distance < from.region.bytes {
            let len = from.len();
            let apart = distance / size_of::<T>();
            let message =
                format!("two ranges of {len} elements overlap: they start only {apart} apart");
            return Err(Error::new(ErrorKind::Overlap, message).with_operation("copy_within"));
        }
        self.copy_on_device(to, from)
    }

    /// Copies `src`, which may belong to any device of any backend, to `dst` on this stream's device.
    ///
    /// The copy is peer-to-peer if the driver supports that, and goes through host memory otherwise. If `src` is on
    /// another device, the call blocks until the work that writes `src` has finished and `src` has been read.
    ///
    /// ```
    /// use gpu_runtime::Device;
    ///
    /// let source = Device::open("host")?.stream().upload(&[1, 2, 3])?;
    ///
    /// let stream = Device::open_default()?.stream();
    /// let mut destination = stream.alloc(3)?;
    /// stream.copy_peer(&mut destination, &source)?;
    /// assert_eq!(stream.download(&destination)?, [1, 2, 3]);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// - [`LengthMismatch`](ErrorKind::LengthMismatch) if `dst` and `src` differ in length.
    /// - [`WrongDevice`](ErrorKind::WrongDevice) if `dst` does not belong to this stream's device.
    #[doc(alias("cudaMemcpyPeer", "cudaMemcpyPeerAsync", "cuMemcpyPeer", "cuMemcpyPeerAsync"))]
    #[doc(alias("hipMemcpyPeer", "hipMemcpyPeerAsync", "cudaDeviceEnablePeerAccess"))]
    pub fn copy_peer<T: Pod>(
        &self,
        dst: &mut impl AsViewMut<T>,
        src: &impl AsView<T>,
    ) -> Result<()> {
        let to = dst.as_view_mut().into_view();
        let from = src.as_view();
        let dst_device = self.device_state();
        let src_device = from.region.device;
        check_lengths(to.len(), from.len())?;
        let Some((to, from)) = self.extent_of(to, "the destination")?.zip(from.region.extent())
        else {
            return Ok(());
        };
        if std::ptr::eq(dst_device, src_device) {
            return self.transfers().copy_on_device(to, from);
        }
        self.transfers().copy_from_peer(to, src_device.shared_stream_transfers(), from)
    }

    fn copy_on_device<T: Pod>(&self, dst: View<'_, T>, src: View<'_, T>) -> Result<()> {
        let extents =
            self.extent_of(dst, "the destination")?.zip(self.extent_of(src, "the source")?);
        extents.map_or(Ok(()), |(dst, src)| self.transfers().copy_on_device(dst, src))
    }
}

#[inline]
fn length<T: Pod>(side: &Side<'_, T, impl AsRef<[T]>>) -> usize {
    match side {
        Side::Host(slice) => slice.as_ref().len(),
        Side::Device(view) => view.len(),
    }
}

#[inline]
pub(crate) fn check_lengths(dst: usize, src: usize) -> Result<()> {
    if dst == src {
        return Ok(());
    }
    let message = format!("the destination has {dst} elements and the source has {src}");
    Err(Error::new(ErrorKind::LengthMismatch, message).with_operation("copy"))
}
