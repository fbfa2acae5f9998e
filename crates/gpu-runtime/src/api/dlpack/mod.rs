//! Sharing tensors with PyTorch, CuPy, JAX and others through DLPack, with no copy.
//!
//! [`View::to_dlpack`](crate::View::to_dlpack) and [`ViewMut::to_dlpack_mut`](crate::ViewMut::to_dlpack_mut) export,
//! and [`Stream::import_dlpack`](crate::Stream::import_dlpack) imports. The example `dlpack_library` does both
//! for Python.

mod abi;
mod exchange;

use std::ffi::c_void;
use std::fmt;
use std::ptr::NonNull;
use std::sync::Arc;

use bytemuck::Pod;
use gpu_core::{Error, ErrorKind, Result};

use self::abi::{Description, Legacy, Versioned};
pub(crate) use self::exchange::memory_to_import;

/// A type that DLPack has a name for: the integers and floats, and with the feature `half`, `f16` and `bf16`.
pub trait Element: Pod + sealed::Sealed {}

mod sealed {
    pub trait Sealed {
        const TYPE: super::abi::Type;
    }
}

macro_rules! elements {
    ($code:literal: $($type:ty),*) => {$(
        impl Element for $type {}
        impl sealed::Sealed for $type {
            const TYPE: abi::Type = abi::Type { code: $code, bits: size_of::<$type>() as u8 * 8, lanes: 1 };
        }
    )*};
}
elements!(0: i8, i16, i32, i64);
elements!(1: u8, u16, u32, u64);
elements!(2: f32, f64);
#[cfg(feature = "half")]
elements!(2: half::f16);
#[cfg(feature = "half")]
elements!(4: half::bf16);

/// A tensor of any library's, which is given back to it when the last clone, export and import has gone.
#[derive(Clone)]
pub struct Tensor(Arc<Shared>);

struct Shared {
    description: Description,
    shape: Vec<i64>,
    strides: Vec<i64>,
    flags: u64,
    release: Option<Box<dyn FnOnce()>>,
}

// SAFETY: the pointers are only carried, and DLPack lets any thread give a tensor back.
unsafe impl Send for Shared {}
// SAFETY: as for `Send`; only the drop touches `release`.
unsafe impl Sync for Shared {}

impl Tensor {
    /// Takes over a `DLManagedTensorVersioned`: what a Python capsule named `dltensor_versioned` holds.
    ///
    /// # Errors
    /// [`InvalidValue`](ErrorKind::InvalidValue) for null or a bad shape, and [`Unsupported`](ErrorKind::Unsupported)
    /// for a later major version. The caller still owns the tensor then.
    ///
    /// # Safety
    /// The pointer is null or to such a structure, which the caller owns and does not use again.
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
            let release = move || (*tensor).delete.into_iter().for_each(|delete| delete(tensor));
            Self::describing((*tensor).description, (*tensor).flags, Box::new(release))
        }
    }

    /// As [`from_raw`](Self::from_raw), for a `DLManagedTensor`: what a capsule named `dltensor` holds.
    ///
    /// # Safety
    /// As for `from_raw`.
    pub unsafe fn from_raw_legacy(tensor: *mut c_void) -> Result<Self> {
        let tensor = non_null::<Legacy>(tensor)?;
        // SAFETY: passed on to the caller.
        unsafe {
            let release = move || (*tensor).delete.into_iter().for_each(|delete| delete(tensor));
            Self::describing((*tensor).description, 0, Box::new(release))
        }
    }

    /// Gives a `DLManagedTensorVersioned`, whose new owner must call its deleter.
    pub fn into_raw(self) -> *mut c_void {
        unsafe extern "C" fn delete(tensor: *mut Versioned) {
            // SAFETY: these are the two boxes that are made below, and a deleter is called once.
            drop(unsafe { Box::from_raw(Box::from_raw(tensor).context.cast::<Tensor>()) });
        }
        let (description, flags) = (self.description(), self.0.flags);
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

    /// As [`into_raw`](Self::into_raw), for a `DLManagedTensor`, which cannot say that it is read-only.
    pub fn into_raw_legacy(self) -> *mut c_void {
        unsafe extern "C" fn delete(tensor: *mut Legacy) {
            // SAFETY: these are the two boxes that are made below, and a deleter is called once.
            drop(unsafe { Box::from_raw(Box::from_raw(tensor).context.cast::<Tensor>()) });
        }
        let description = self.description();
        let context = Box::into_raw(Box::new(self)).cast();
        Box::into_raw(Box::new(Legacy { description, context, delete: Some(delete) })).cast()
    }

    /// The length of each axis.
    pub fn shape(&self) -> Vec<usize> {
        self.0.shape.iter().map(|&len| len as usize).collect()
    }

    /// Whether its maker forbids writing it.
    pub fn is_read_only(&self) -> bool {
        self.0.flags & abi::READ_ONLY != 0
    }

    /// # Safety
    /// The description's lists are null, or have an entry for each axis.
    unsafe fn describing(
        description: Description,
        flags: u64,
        release: Box<dyn FnOnce()>,
    ) -> Result<Self> {
        let list = |start: *mut i64| match usize::try_from(description.axes).ok()? {
            0 => Some(Vec::new()),
            // SAFETY: passed on to the caller.
            axes => (!start.is_null())
                .then(|| unsafe { std::slice::from_raw_parts(start, axes) }.to_vec()),
        };
        let unusable = || {
            Error::new(
                ErrorKind::InvalidValue,
                "the tensor's shape is missing, negative or too large",
            )
        };
        let shape = list(description.shape).ok_or_else(unusable)?;
        let packed = packed_strides(&shape).ok_or_else(unusable)?;
        let strides = list(description.strides).unwrap_or(packed);
        Ok(Self(Arc::new(Shared { description, shape, strides, flags, release: Some(release) })))
    }

    fn description(&self) -> Description {
        let Shared { description, shape, strides, .. } = &*self.0;
        Description {
            shape: shape.as_ptr().cast_mut(),
            strides: strides.as_ptr().cast_mut(),
            ..*description
        }
    }
}

/// Those of row-major order, unless the shape is negative or its elements cannot be counted.
fn packed_strides(shape: &[i64]) -> Option<Vec<i64>> {
    let (mut strides, mut inner) = (vec![0; shape.len()], 1_i64);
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
        self.release.take().into_iter().for_each(|release| release());
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Description { element, device, .. } = self.0.description;
        write!(f, "Tensor({:?} of {element} on {device})", self.0.shape)
    }
}
