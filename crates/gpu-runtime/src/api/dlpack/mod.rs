//! Shares tensors with PyTorch, CuPy, JAX and other libraries through DLPack, with no copy. Requires the Cargo feature
//! `dlpack`.
//!
//! [`View::to_dlpack`](crate::View::to_dlpack) and [`ViewMut::to_dlpack_mut`](crate::ViewMut::to_dlpack_mut) export a
//! [`Tensor`], and [`Stream::import_dlpack`](crate::Stream::import_dlpack) imports one. The example program
//! `dlpack_library` does both for Python.

mod abi;
mod description;
mod exchange;

use std::ffi::c_void;
use std::fmt;
use std::ptr::NonNull;
use std::sync::Arc;

use bytemuck::Pod;
use gpu_core::{Error, ErrorKind, Result};

use self::abi::{Legacy, Versioned};
pub use self::description::Description;
pub use self::exchange::device_of;
pub(crate) use self::exchange::memory_to_import;
use crate::ElementType;

/// An element type that DLPack can describe: the fixed-width integers of up to 64 bits, `f32` and `f64`. The Cargo
/// feature `half` adds `f16` and `bf16`.
///
/// Booleans, complex numbers and 8-bit floats have no Rust type here. Export those with [`Tensor::from_memory`], and import
/// them by passing their [`Description`]'s memory to [`Stream::adopt`](crate::Stream::adopt).
#[doc(alias("DLDataType"))]
pub trait Element: Pod + sealed::Sealed {}

mod sealed {
    pub trait Sealed {
        const TYPE: crate::ElementType;
    }
}

macro_rules! elements {
    ($($type:ty = $element:ident),*) => {$(
        impl Element for $type {}
        impl sealed::Sealed for $type {
            const TYPE: ElementType = ElementType::$element;
        }
    )*};
}
elements!(i8 = I8, i16 = I16, i32 = I32, i64 = I64, u8 = U8, u16 = U16, u32 = U32, u64 = U64);
elements!(f32 = F32, f64 = F64);
#[cfg(feature = "half")]
elements!(half::f16 = F16, half::bf16 = Bf16);

/// A reference-counted DLPack tensor, made by this library or by another. Requires the Cargo feature `dlpack`.
///
/// The tensor is released, by calling its producer's deleter, once every clone, raw export and imported buffer of it
/// has gone.
///
/// ```
/// use gpu_runtime::{Device, dlpack::Tensor};
///
/// let stream = Device::open_default()?.stream();
/// let buffer = stream.upload(&[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0])?;
///
/// // The producer passes on this pointer. In Python it travels in a capsule.
/// let raw = buffer.as_view().to_dlpack(&[2, 3])?.into_raw();
///
/// // SAFETY: `raw` is a `DLManagedTensorVersioned`, and is not used again.
/// let tensor = unsafe { Tensor::from_raw(raw)? };
/// assert_eq!(tensor.shape(), [2, 3]);
/// // SAFETY: the work on the tensor has finished, and nothing writes it.
/// let imported = unsafe { stream.import_dlpack::<f32>(&tensor)? };
/// assert_eq!(stream.download(&imported)?, [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
/// # Ok::<(), gpu_runtime::Error>(())
/// ```
#[doc(alias("DLManagedTensor", "DLManagedTensorVersioned"))]
#[derive(Clone)]
pub struct Tensor(Arc<Shared>);

struct Shared {
    /// It points to the two lists below.
    description: Description,
    shape: Vec<i64>,
    strides: Vec<i64>,
    flags: u64,
    release: Option<Box<dyn FnOnce()>>,
}

// SAFETY: the description's lists are never written, its `data` is never dereferenced, and DLPack lets any thread call a deleter.
unsafe impl Send for Shared {}
// SAFETY: as for `Send`. Only `drop` touches `release`.
unsafe impl Sync for Shared {}

impl Tensor {
    /// Takes ownership of a `DLManagedTensorVersioned`, such as a Python capsule named `dltensor_versioned` holds.
    ///
    /// # Errors
    /// [`InvalidValue`](crate::ErrorKind::InvalidValue) if the pointer is null or the shape is missing, negative or too
    /// large, and [`Unsupported`](crate::ErrorKind::Unsupported) if the major version is not 1. After an error, the
    /// caller still owns the tensor.
    ///
    /// # Safety
    /// `tensor` is null or points to a valid `DLManagedTensorVersioned` that the caller owns. If the call succeeds, the
    /// caller must not use it again.
    pub unsafe fn from_raw(tensor: *mut c_void) -> Result<Self> {
        let tensor = non_null::<Versioned>(tensor)?;
        // SAFETY: passed on to the caller. The later fields are read only if the version has them.
        unsafe {
            let [major, minor] = (*tensor).version;
            if major != abi::MAJOR {
                let message = format!(
                    "the tensor is of DLPack {major}.{minor}, and only version 1 can be read"
                );
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
            let release = move || {
                if let Some(delete) = (*tensor).delete {
                    delete(tensor);
                }
            };
            Self::from_description(&(*tensor).description, (*tensor).flags, Box::new(release))
        }
    }

    /// Takes ownership of a `DLManagedTensor`, such as a Python capsule named `dltensor` holds.
    ///
    /// # Errors
    /// [`InvalidValue`](crate::ErrorKind::InvalidValue) if the pointer is null or the shape is missing, negative or too
    /// large. After an error, the caller still owns the tensor.
    ///
    /// # Safety
    /// As for [`from_raw`](Self::from_raw), but the structure is a `DLManagedTensor`.
    pub unsafe fn from_raw_legacy(tensor: *mut c_void) -> Result<Self> {
        let tensor = non_null::<Legacy>(tensor)?;
        // SAFETY: passed on to the caller.
        unsafe {
            let release = move || {
                if let Some(delete) = (*tensor).delete {
                    delete(tensor);
                }
            };
            Self::from_description(&(*tensor).description, 0, Box::new(release))
        }
    }

    /// Converts the tensor into a pointer to a `DLManagedTensorVersioned`. The receiver must call its deleter.
    pub fn into_raw(self) -> *mut c_void {
        unsafe extern "C" fn delete(tensor: *mut Versioned) {
            // SAFETY: these are the two boxes that are made below, and a deleter is called once.
            drop(unsafe { Box::from_raw(Box::from_raw(tensor).context.cast::<Tensor>()) });
        }
        let description = Description { ..self.0.description };
        let flags = self.0.flags;
        let context = Box::into_raw(Box::new(self)).cast();
        Box::into_raw(Box::new(Versioned {
            version: [abi::MAJOR, 0],
            context,
            delete: Some(delete),
            flags,
            description,
        }))
        .cast()
    }

    /// Converts the tensor into a pointer to a `DLManagedTensor`. The receiver must call its deleter.
    ///
    /// This older format has no read-only flag, so the receiver cannot tell that it must not write a read-only tensor.
    pub fn into_raw_legacy(self) -> *mut c_void {
        unsafe extern "C" fn delete(tensor: *mut Legacy) {
            // SAFETY: these are the two boxes that are made below, and a deleter is called once.
            drop(unsafe { Box::from_raw(Box::from_raw(tensor).context.cast::<Tensor>()) });
        }
        let description = Description { ..self.0.description };
        let context = Box::into_raw(Box::new(self)).cast();
        Box::into_raw(Box::new(Legacy { description, context, delete: Some(delete) })).cast()
    }

    /// Returns the length of each axis.
    pub fn shape(&self) -> Vec<usize> {
        self.0.shape.iter().map(|&len| len as usize).collect()
    }

    /// Returns whether the tensor's producer forbids writing to it.
    pub fn is_read_only(&self) -> bool {
        self.0.flags & abi::READ_ONLY != 0
    }

    /// Returns the tensor's memory, element type, shape and strides.
    pub fn description(&self) -> &Description {
        &self.0.description
    }

    /// Copies the shape and the strides out of `given`. After an error, `release` is dropped without being called.
    fn from_description(
        given: &Description,
        flags: u64,
        release: Box<dyn FnOnce()>,
    ) -> Result<Self> {
        let unusable = || {
            Error::new(
                ErrorKind::InvalidValue,
                "the tensor's shape is missing, negative or too large",
            )
        };
        let shape = given.list(given.shape).ok_or_else(unusable)?.to_vec();
        let packed = packed_strides(&shape).ok_or_else(unusable)?;
        let strides = given.strides().map_or(packed, <[_]>::to_vec);
        let description =
            Description { shape: shape.as_ptr(), strides: strides.as_ptr(), ..*given };
        Ok(Self(Arc::new(Shared { description, shape, strides, flags, release: Some(release) })))
    }
}

/// Returns the strides of a contiguous row-major tensor, or `None` if a length is negative or their product overflows.
fn packed_strides(shape: &[i64]) -> Option<Vec<i64>> {
    let mut strides = vec![0; shape.len()];
    let mut inner = 1_i64;
    for (stride, &len) in strides.iter_mut().zip(shape).rev() {
        *stride = inner;
        inner = inner.checked_mul(len.max(1)).filter(|_| len >= 0)?;
    }
    Some(strides)
}

fn non_null<T>(tensor: *mut c_void) -> Result<*mut T> {
    NonNull::new(tensor.cast())
        .map(NonNull::as_ptr)
        .ok_or_else(|| Error::new(ErrorKind::InvalidValue, "the tensor is null"))
}

impl Drop for Shared {
    fn drop(&mut self) {
        if let Some(release) = self.release.take() {
            release();
        }
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({:?})", self.0.description)
    }
}
