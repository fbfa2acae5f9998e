//! DLPack's C structures, and its numbers for types and devices.

use std::ffi::c_void;
use std::fmt;

use gpu_core::MemoryKind;

pub(super) const MAJOR: u32 = 1;
pub(super) const READ_ONLY: u64 = 1;

/// `DLTensor`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Description {
    pub(super) data: *mut c_void,
    pub(super) device: DlDevice,
    pub(super) axes: i32,
    pub(super) element: Type,
    pub(super) shape: *mut i64,
    pub(super) strides: *mut i64,
    pub(super) byte_offset: u64,
}

/// `DLManagedTensorVersioned`. Only the fields before `flags` are the same in every version.
#[repr(C)]
pub(super) struct Versioned {
    pub(super) version: [u32; 2],
    pub(super) context: *mut c_void,
    pub(super) delete: Option<unsafe extern "C" fn(*mut Self)>,
    pub(super) flags: u64,
    pub(super) description: Description,
}

/// `DLManagedTensor`.
#[repr(C)]
pub(super) struct Legacy {
    pub(super) description: Description,
    pub(super) context: *mut c_void,
    pub(super) delete: Option<unsafe extern "C" fn(*mut Self)>,
}

/// `DLDevice`.
#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
pub(super) struct DlDevice {
    sort: i32,
    number: i32,
}

/// `DLDataType`. Public only because a sealed trait names it.
#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
pub struct Type {
    pub(super) code: u8,
    pub(super) bits: u8,
    pub(super) lanes: u16,
}

/// A backend, the kind of its memory, DLPack's number for that, and its name.
const DEVICE_TYPES: [(&str, MemoryKind, i32, &str); 7] = [
    ("cuda", MemoryKind::Device, 2, "cuda"),
    ("cuda", MemoryKind::Managed, 13, "managed memory of cuda"),
    ("hip", MemoryKind::Device, 10, "hip"),
    ("hip", MemoryKind::Managed, 10, "hip"),
    ("opencl", MemoryKind::Device, DlDevice::OPENCL, "opencl"),
    ("host", MemoryKind::Device, DlDevice::CPU.sort, "cpu"),
    ("host", MemoryKind::Managed, DlDevice::CPU.sort, "cpu"),
];

impl DlDevice {
    pub(super) const CPU: Self = Self { sort: 1, number: 0 };
    const OPENCL: i32 = 4;

    /// Whatever else there is, the host reaches.
    pub(super) fn of(backend: &str, path: &[u32], kind: MemoryKind) -> Self {
        let found = DEVICE_TYPES.iter().find(|it| (it.0, it.1) == (backend, kind));
        found.map_or(Self::CPU, |it| Self {
            sort: it.2,
            number: path.last().map_or(0, |&last| last as i32),
        })
    }

    /// Whether the data is a `cl_mem`.
    pub(super) fn has_objects(self) -> bool {
        self.sort == Self::OPENCL
    }
}

impl fmt::Display for DlDevice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match DEVICE_TYPES.iter().find(|it| it.2 == self.sort) {
            Some(it) => write!(f, "{}:{}", it.3, self.number),
            None => write!(f, "a device of DLPack's type {}", self.sort),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match ["i", "u", "f", "handle", "bf", "complex", "bool"].get(usize::from(self.code)) {
            Some(name) => write!(f, "{name}{}", self.bits),
            None => write!(f, "DLPack's type {} of {} bits", self.code, self.bits),
        }?;
        if self.lanes == 1 { Ok(()) } else { write!(f, "x{}", self.lanes) }
    }
}
