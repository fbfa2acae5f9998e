//! [`Description`], which says where a tensor's elements are and how they are laid out.

use std::ffi::c_void;
use std::fmt;

use gpu_core::RawMemory;

use super::abi::{DlDevice, Type};
use crate::ElementType;

/// The memory, element type and shape of a DLPack tensor. Requires the Cargo feature `dlpack`.
///
/// [`Tensor::description`](super::Tensor::description) returns one. It has the layout of C's `DLTensor`, so a binding may
/// also have another library fill one in.
///
/// ```
/// use gpu_runtime::{Device, ElementType};
///
/// let buffer = Device::open_default()?.stream().zeros::<f32>(6)?;
/// let tensor = buffer.as_view().to_dlpack(&[2, 3])?;
/// let description = tensor.description();
/// assert_eq!(description.element_type(), Some(ElementType::F32));
/// assert_eq!((description.shape(), description.strides()), (&[2, 3][..], Some(&[3, 1][..])));
/// # Ok::<(), gpu_runtime::Error>(())
/// ```
// It is not `Clone`, because it points to lists that it does not own.
#[doc(alias = "DLTensor")]
#[repr(C)]
pub struct Description {
    pub(super) data: *mut c_void,
    pub(super) device: DlDevice,
    pub(super) axes: i32,
    pub(super) element: Type,
    pub(super) shape: *const i64,
    pub(super) strides: *const i64,
    pub(super) byte_offset: u64,
}

impl Description {
    /// Returns where the first element is.
    pub fn memory(&self) -> RawMemory {
        let data = self.data.expose_provenance();
        if self.device.uses_cl_mem() {
            RawMemory::ClMem(data, self.byte_offset as usize)
        } else {
            RawMemory::Address((data as u64).saturating_add(self.byte_offset))
        }
    }

    /// Returns the `DLDeviceType` and the number of the device that holds the elements, as
    /// [`device_of`](super::device_of) does.
    pub fn device(&self) -> (i32, i32) {
        self.device.into()
    }

    /// Returns the type of the elements, or `None` if [`ElementType`] has no name for it.
    pub fn element_type(&self) -> Option<ElementType> {
        self.element.to_element_type()
    }

    /// Returns the length of each axis.
    pub fn shape(&self) -> &[i64] {
        self.list(self.shape).unwrap_or_default()
    }

    /// Returns the stride of each axis, in elements. `None` means that the tensor is contiguous, in row-major order.
    pub fn strides(&self) -> Option<&[i64]> {
        self.list(self.strides)
    }

    /// Returns `None` if the list is missing.
    pub(super) fn list(&self, start: *const i64) -> Option<&[i64]> {
        match usize::try_from(self.axes).ok()? {
            0 => Some(&[]),
            _ if start.is_null() => None,
            // SAFETY: in a valid `DLTensor`, a list that is not null has an entry for each axis.
            axes => Some(unsafe { std::slice::from_raw_parts(start, axes) }),
        }
    }
}

impl fmt::Debug for Description {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} of {} on {}", self.shape(), self.element, self.device)
    }
}
