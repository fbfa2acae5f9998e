//! Exporting views as tensors, and checking tensors before they are imported as buffers.

use gpu_core::{Error, ErrorKind, MemoryKind, RawMemory, Result};

use super::abi::{self, DlDevice, Type};
use super::{Description, Element, Tensor, packed_strides};
use crate::driver::Driver;
use crate::{Device, ElementType, Loan, Stream, View, ViewMut};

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

impl Tensor {
    /// Describes any of a device's memory as a contiguous, row-major tensor, which drops `owner` when it is released.
    ///
    /// It is meant for bindings to other languages. Unlike [`View::to_dlpack`], it takes no loan and never waits, so the
    /// memory can still be used on a stream. On OpenCL, `memory` must be a `cl_mem`.
    ///
    /// # Errors
    /// - [`Unsupported`](ErrorKind::Unsupported) if `element` is a struct, or `memory` has the wrong form for the device.
    /// - [`InvalidValue`](ErrorKind::InvalidValue) if the shape is too large.
    ///
    /// # Safety
    /// The memory belongs to `device`, holds that many elements, and stays valid for as long as `owner` lives. You order
    /// the other library's work on it with all other work.
    pub unsafe fn from_memory(
        device: &Device,
        memory: RawMemory,
        element: ElementType,
        shape: &[usize],
        read_only: bool,
        owner: impl Send + 'static,
    ) -> Result<Self> {
        let device = dl_device(&device.0.driver, MemoryKind::Device);
        describe(device, memory, element, shape, read_only, Box::new(move || drop(owner)))
    }
}

/// Returns the `DLDeviceType` and the number by which DLPack names a device, as Python's `__dlpack_device__` does.
#[doc(alias("DLDevice", "__dlpack_device__"))]
pub fn device_of(device: &Device) -> (i32, i32) {
    dl_device(&device.0.driver, MemoryKind::Device).into()
}

/// Checks that `stream` can use the tensor as a buffer of `T`, and returns its memory and its number of elements.
pub(crate) fn memory_to_import<T: Element>(
    stream: &Stream,
    tensor: &Tensor,
) -> Result<(RawMemory, usize)> {
    let Description { device, element, .. } = tensor.0.description;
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
    let wanted = dl_type(T::TYPE)?;
    if element != wanted {
        return Err(Error::new(
            ErrorKind::InvalidValue,
            format!("the tensor holds {element}, not {wanted}"),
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
    Ok((tensor.description().memory(), len))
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
    let memory = match span.cl_mem() {
        _ if device == DlDevice::CPU && !span.host_ptr().is_null() => {
            RawMemory::Address(span.host_ptr() as u64)
        }
        Some((object, offset)) => RawMemory::ClMem(object as usize, offset),
        None => RawMemory::Address(span.device_ptr() as u64),
    };
    let release = move || match driver.wait_for_device() {
        Ok(()) => drop(loan),
        Err(error) => {
            // The other library may still be using the memory, so the loan must never end.
            driver.defer(error);
            std::mem::forget(loan);
        }
    };
    describe(device, memory, T::TYPE, shape, !write, Box::new(release))
}

fn describe(
    device: DlDevice,
    memory: RawMemory,
    element: ElementType,
    shape: &[usize],
    read_only: bool,
    release: Box<dyn FnOnce()>,
) -> Result<Tensor> {
    let (data, byte_offset) = match memory {
        // An empty tensor has a null pointer on any device.
        RawMemory::Address(address) if address == 0 || !device.uses_cl_mem() => {
            (address as usize, 0)
        }
        RawMemory::ClMem(object, offset) if device.uses_cl_mem() => (object, offset as u64),
        RawMemory::Address(_) => return Err(Error::unsupported("make a cl_mem of that memory")),
        _ => return Err(Error::unsupported("export that sort of memory")),
    };
    let shape: Vec<i64> = shape.iter().map(|&len| len as i64).collect();
    let description = Description {
        data: std::ptr::with_exposed_provenance_mut(data),
        device,
        axes: i32::try_from(shape.len()).unwrap_or(-1),
        element: dl_type(element)?,
        shape: shape.as_ptr(),
        strides: std::ptr::null(),
        byte_offset,
    };
    Tensor::from_description(&description, if read_only { abi::READ_ONLY } else { 0 }, release)
}

fn dl_type(element: ElementType) -> Result<Type> {
    Type::of(element)
        .ok_or_else(|| Error::new(ErrorKind::Unsupported, "DLPack has no type for a struct"))
}

fn dl_device(driver: &Driver, kind: MemoryKind) -> DlDevice {
    DlDevice::of(driver.backend, &driver.properties.path, kind)
}
