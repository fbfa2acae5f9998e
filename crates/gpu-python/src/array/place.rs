//! [`Place`], the device that holds an array, as DLPack names it.

use std::fmt;

// The values of `DLDeviceType`.
const CPU: i32 = 1;
const CUDA: i32 = 2;
const CUDA_PINNED: i32 = 3;
const ROCM: i32 = 10;
const ROCM_PINNED: i32 = 11;
const CUDA_MANAGED: i32 = 13;

/// It displays as a selector, if it has one.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Place {
    Host,
    Cuda(i32),
    Hip(i32),
    /// A `DLDeviceType` and a device's number.
    Other(i32, i32),
}

impl Place {
    pub(crate) fn new((device_type, index): (i32, i32)) -> Self {
        match device_type {
            CPU | CUDA_PINNED | ROCM_PINNED => Self::Host,
            CUDA | CUDA_MANAGED => Self::Cuda(index),
            ROCM => Self::Hip(index),
            _ => Self::Other(device_type, index),
        }
    }
}

impl From<Place> for (i32, i32) {
    fn from(place: Place) -> Self {
        match place {
            Place::Host => (CPU, 0),
            Place::Cuda(index) => (CUDA, index),
            Place::Hip(index) => (ROCM, index),
            Place::Other(device_type, index) => (device_type, index),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host => f.write_str("host"),
            Self::Cuda(index) => write!(f, "cuda:{index}"),
            Self::Hip(index) => write!(f, "hip:{index}"),
            Self::Other(device_type, _) => write!(f, "a device of DLPack's type {device_type}"),
        }
    }
}
