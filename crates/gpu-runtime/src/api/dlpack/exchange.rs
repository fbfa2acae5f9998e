//! Exporting views as tensors, and checking tensors before they are imported as buffers.

use gpu_core::{Error, ErrorKind, MemoryKind, RawMemory, Result};

use super::abi::{self, Description, DlDevice};
use super::{Element, Tensor, packed_strides};
use crate::driver::Driver;
use crate::{Loan, Stream, View, ViewMut};

impl<T: Element> View<'_, T> {
    /// Exports the elements as a read-only, row-major DLPack tensor, with no copy. Requires the Cargo feature `dlpack`.
    ///
    /// It first waits for the work that writes the elements. The tensor holds a [`Loan`] on them, so they cannot be
    /// written until it is released. Releasing it waits for the whole device, so that the other library's work has
    /// finished.
    ///
    /// ```
    /// use gpu_runtime::{Device, ErrorKind};
    ///
    /// let stream = Device::open_default()?.stream();
    /// let mut buffer = stream.zeros::<f32>(6)?;
    ///
    /// let tensor = buffer.as_view().to_dlpack(&[2, 3])?;
    /// assert!(tensor.is_read_only());
    /// assert_eq!(stream.fill(&mut buffer, 1.0).unwrap_err().kind(), ErrorKind::InUse);
    /// drop(tensor);
    /// stream.fill(&mut buffer, 1.0)?;
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// - [`LengthMismatch`](crate::ErrorKind::LengthMismatch) if the product of `shape` is not the view's length.
    /// - [`InUse`](crate::ErrorKind::InUse) if a guard or another loan conflicts with this one.
    /// - [`Unsupported`](crate::ErrorKind::Unsupported) on OpenCL, if the memory has no `cl_mem`.
    #[doc(alias("__dlpack__", "toDlpack"))]
    pub fn to_dlpack(&self, shape: &[usize]) -> Result<Tensor> {
        export(*self, shape, false)
    }
}

impl<T: Element> ViewMut<'_, T> {
    /// Exports the elements as a DLPack tensor that the other library may write. Requires the Cargo feature `dlpack`.
    ///
    /// It works as [`View::to_dlpack`] does, except that it waits for all work on the elements, and they can be neither
    /// read nor written until the tensor is released.
    ///
    /// ```
    /// let stream = gpu_runtime::Device::open_default()?.stream();
    /// let mut buffer = stream.zeros::<f32>(6)?;
    ///
    /// let tensor = buffer.as_view_mut().to_dlpack_mut(&[2, 3])?;
    /// assert!(!tensor.is_read_only());
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// The same as for [`View::to_dlpack`].
    pub fn to_dlpack_mut(&mut self, shape: &[usize]) -> Result<Tensor> {
        export(self.as_view(), shape, true)
    }
}

/// Checks that `stream` can use the tensor as a buffer of `T`, and returns its memory and its number of elements.
pub(crate) fn memory_to_import<T: Element>(
    stream: &Stream,
    tensor: &Tensor,
) -> Result<(RawMemory, usize)> {
    let Description { data, device, element, byte_offset, .. } = tensor.0.description;
    let driver = &stream.device_state().driver;
    let shape = &tensor.0.shape;
    let strides = &tensor.0.strides;
    if [MemoryKind::Device, MemoryKind::Managed]
        .iter()
        .all(|&kind| device != dl_device(driver, kind))
        || (device == DlDevice::CPU && dl_device(driver, MemoryKind::Device) != DlDevice::CPU)
    {
        let message = format!(
            "the tensor is on {device}, and the stream on {}",
            stream.device().info().selector()
        );
        return Err(Error::new(ErrorKind::WrongDevice, message));
    }
    if element != T::TYPE {
        return Err(Error::new(
            ErrorKind::InvalidValue,
            format!("the tensor holds {element}, not {}", T::TYPE),
        ));
    }
    let len = tensor.shape().iter().product();
    let packed = packed_strides(shape).unwrap_or_default();
    if len > 0
        && shape
            .iter()
            .zip(strides)
            .zip(&packed)
            .any(|((&len, given), packed)| len > 1 && given != packed)
    {
        let message = format!(
            "the tensor of shape {shape:?} has the strides {strides:?}, and is not contiguous"
        );
        return Err(
            Error::new(ErrorKind::InvalidValue, message).with_hint("make it contiguous first")
        );
    }
    let memory = if device.uses_cl_mem() {
        RawMemory::ClMem(data as usize, byte_offset as usize)
    } else {
        RawMemory::Address((data.expose_provenance() as u64).saturating_add(byte_offset))
    };
    Ok((memory, len))
}

fn export<T: Element>(view: View<'_, T>, shape: &[usize], write: bool) -> Result<Tensor> {
    if shape.iter().try_fold(1_usize, |all, &len| all.checked_mul(len)) != Some(view.len()) {
        let message = format!("{} elements cannot have the shape {shape:?}", view.len());
        return Err(Error::new(ErrorKind::LengthMismatch, message));
    }
    let driver = view.region.device.driver.clone();
    let loan = Loan::new(view, write)?;
    let span = loan.span();
    let device =
        dl_device(&driver, view.region.extent().map_or(MemoryKind::Device, |it| it.kind()));
    let (data, byte_offset) = match span.cl_mem() {
        _ if device == DlDevice::CPU && !span.host_ptr().is_null() => (span.host_ptr().cast(), 0),
        Some((object, offset)) => (object, offset as u64),
        None if device.uses_cl_mem() && !span.is_empty() => {
            return Err(Error::unsupported("make a cl_mem of that memory"));
        }
        None => (span.device_ptr().cast(), 0),
    };
    let mut shape: Vec<i64> = shape.iter().map(|&len| len as i64).collect();
    let axes = i32::try_from(shape.len()).unwrap_or(-1);
    let shape = shape.as_mut_ptr();
    let strides = std::ptr::null_mut();
    let release = move || match driver.wait_for_device() {
        Ok(()) => drop(loan),
        Err(error) => {
            // The other library may still be using the memory, so the loan must never end.
            driver.defer(error);
            std::mem::forget(loan);
        }
    };
    let description =
        Description { data, device, axes, element: T::TYPE, shape, strides, byte_offset };
    // SAFETY: `shape` has an entry for each axis, and `strides` is null.
    unsafe {
        Tensor::from_description(
            description,
            if write { 0 } else { abi::READ_ONLY },
            Box::new(release),
        )
    }
}

fn dl_device(driver: &Driver, kind: MemoryKind) -> DlDevice {
    DlDevice::of(driver.backend, &driver.properties.path, kind)
}
