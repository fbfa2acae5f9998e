//! Views out as tensors, and tensors in as buffers.

use gpu_core::{Error, ErrorKind, MemoryKind, RawMemory, Result};

use super::abi::{self, Description, Place};
use super::{Element, Tensor, packed_strides};
use crate::driver::Driver;
use crate::{Buffer, Loan, Stream, View, ViewMut};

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

impl Stream {
    /// Takes a tensor's memory as a buffer, as [`adopt`](Self::adopt) does. The buffer keeps the tensor.
    ///
    /// # Errors
    /// [`WrongDevice`](ErrorKind::WrongDevice), and [`InvalidValue`](ErrorKind::InvalidValue) if its elements are not
    /// `T`, or not contiguous in row-major order.
    ///
    /// # Safety
    /// As for `adopt`: in Python, pass this stream's [raw handle](Self::raw_stream) to `__dlpack__`. Nothing writes a
    /// tensor that [is read-only](Tensor::is_read_only).
    pub unsafe fn import_dlpack<T: Element>(&self, tensor: &Tensor) -> Result<Buffer<T>> {
        let (Description { data, place, element, byte_offset, .. }, driver) =
            (tensor.0.description, &self.core().driver);
        let (shape, strides) = (&tensor.0.shape, &tensor.0.strides);
        if [MemoryKind::Device, MemoryKind::Managed]
            .iter()
            .all(|&kind| place != place_of(driver, kind))
            || (place == Place::CPU && place_of(driver, MemoryKind::Device) != Place::CPU)
        {
            let message = format!(
                "the tensor is on {place}, and the stream on {}",
                self.device().info().selector()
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
        let memory = match place.has_objects() {
            true => RawMemory::ClMem(data as usize, byte_offset as usize),
            false => {
                RawMemory::Address((data.expose_provenance() as u64).saturating_add(byte_offset))
            }
        };
        // SAFETY: passed on to the caller. The tensor keeps its memory valid.
        unsafe { self.adopt(memory, len, tensor.clone()) }
    }
}

fn export<T: Element>(view: View<'_, T>, shape: &[usize], write: bool) -> Result<Tensor> {
    if shape.iter().try_fold(1_usize, |all, &len| all.checked_mul(len)) != Some(view.len()) {
        let message = format!("{} elements cannot have the shape {shape:?}", view.len());
        return Err(Error::new(ErrorKind::LengthMismatch, message));
    }
    let (driver, loan) = (view.region.device.driver.clone(), Loan::new(view, write)?);
    let (span, place) = (
        loan.span(),
        place_of(&driver, view.region.extent().map_or(MemoryKind::Device, |it| it.kind())),
    );
    let (data, byte_offset) = match span.cl_mem() {
        _ if place == Place::CPU && !span.host_ptr().is_null() => (span.host_ptr().cast(), 0),
        Some((object, offset)) => (object, offset as u64),
        None if place.has_objects() && !span.is_empty() => {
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
        Description { data, place, axes, element: T::TYPE, shape, strides, byte_offset };
    // SAFETY: the shape has an entry for each axis.
    unsafe {
        Tensor::describing(description, if write { 0 } else { abi::READ_ONLY }, Box::new(release))
    }
}

fn place_of(driver: &Driver, kind: MemoryKind) -> Place {
    Place::of(driver.backend, &driver.properties.path, kind)
}
