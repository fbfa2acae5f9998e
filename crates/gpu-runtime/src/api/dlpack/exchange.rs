//! Views out as tensors, and tensors in as buffers.

use gpu_core::{Error, ErrorKind, MemoryKind, RawMemory, Result};

use super::abi::{self, Description, DlDevice};
use super::{Element, Tensor, packed_strides};
use crate::driver::Driver;
use crate::{Loan, Stream, View, ViewMut};

impl<T: Element> View<'_, T> {
    /// Exports the elements, read-only and in row-major order, as a [loan](Loan) that lasts as long as the tensor.
    /// Giving the tensor back waits for the other library's work.
    ///
    /// # Errors
    /// [`LengthMismatch`](ErrorKind::LengthMismatch) unless `shape` has as many elements.
    pub fn to_dlpack(&self, shape: &[usize]) -> Result<Tensor> {
        export(*self, shape, false)
    }
}

impl<T: Element> ViewMut<'_, T> {
    /// As [`View::to_dlpack`], for the other library to write too.
    pub fn to_dlpack_mut(&mut self, shape: &[usize]) -> Result<Tensor> {
        export(self.as_view(), shape, true)
    }
}

/// Checks that `stream` can use the tensor as a buffer of `T`, and returns its memory and its number of elements.
pub(crate) fn memory_to_import<T: Element>(
    stream: &Stream,
    tensor: &Tensor,
) -> Result<(RawMemory, usize)> {
    let (Description { data, device, element, byte_offset, .. }, driver) =
        (tensor.0.description, &stream.device_state().driver);
    let (shape, strides) = (&tensor.0.shape, &tensor.0.strides);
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
    let (len, packed) =
        (tensor.shape().iter().product(), packed_strides(shape).unwrap_or_default());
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
    let memory = match device.has_objects() {
        true => RawMemory::ClMem(data as usize, byte_offset as usize),
        false => RawMemory::Address((data.expose_provenance() as u64).saturating_add(byte_offset)),
    };
    Ok((memory, len))
}

fn export<T: Element>(view: View<'_, T>, shape: &[usize], write: bool) -> Result<Tensor> {
    if shape.iter().try_fold(1_usize, |all, &len| all.checked_mul(len)) != Some(view.len()) {
        let message = format!("{} elements cannot have the shape {shape:?}", view.len());
        return Err(Error::new(ErrorKind::LengthMismatch, message));
    }
    let (driver, loan) = (view.region.device.driver.clone(), Loan::new(view, write)?);
    let (span, device) = (
        loan.span(),
        dl_device(&driver, view.region.extent().map_or(MemoryKind::Device, |it| it.kind())),
    );
    let (data, byte_offset) = match span.cl_mem() {
        _ if device == DlDevice::CPU && !span.host_ptr().is_null() => (span.host_ptr().cast(), 0),
        Some((object, offset)) => (object, offset as u64),
        None if device.has_objects() && !span.is_empty() => {
            return Err(Error::unsupported("make a cl_mem of that memory"));
        }
        None => (span.device_ptr().cast(), 0),
    };
    let mut shape: Vec<i64> = shape.iter().map(|&len| len as i64).collect();
    let (axes, shape, strides) =
        (i32::try_from(shape.len()).unwrap_or(-1), shape.as_mut_ptr(), std::ptr::null_mut());
    let release = move || match driver.call(|context| context.wait_for_device()) {
        Ok(()) => drop(loan),
        Err(error) => (driver.defer(error), std::mem::forget(loan)).0,
    };
    let description =
        Description { data, device, axes, element: T::TYPE, shape, strides, byte_offset };
    // SAFETY: the shape has an entry for each axis.
    unsafe {
        Tensor::describing(description, if write { 0 } else { abi::READ_ONLY }, Box::new(release))
    }
}

fn dl_device(driver: &Driver, kind: MemoryKind) -> DlDevice {
    DlDevice::of(driver.backend, &driver.properties.path, kind)
}
