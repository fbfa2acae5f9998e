//! DLPack's C structures, and its codes for element types and device types.

use std::ffi::c_void;
use std::fmt;

use gpu_core::MemoryKind;

use super::Description;
use crate::ElementType;

/// `DLPACK_MAJOR_VERSION`.
pub(super) const MAJOR: u32 = 1;
/// `DLPACK_FLAG_BITMASK_READ_ONLY`.
pub(super) const READ_ONLY: u64 = 1;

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
    device_type: i32,
    device_id: i32,
}

/// `DLDataType`.
#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
pub(super) struct Type {
    code: u8,
    bits: u8,
    /// The number of components of a vector type, or 1 for a scalar.
    lanes: u16,
}

/// Each element type, and its `DLDataTypeCode`.
const TYPE_CODES: [(ElementType, u8); 20] = {
    use ElementType::*;
    [
        (I8, 0),
        (I16, 0),
        (I32, 0),
        (I64, 0),
        (U8, 1),
        (U16, 1),
        (U32, 1),
        (U64, 1),
        (F16, 2),
        (F32, 2),
        (F64, 2),
        (Bf16, 4),
        (C64, 5),
        (C128, 5),
        (Bool, 6),
        (F8E4M3, 10),
        (F8E4M3Fnuz, 11),
        (F8E5M2, 12),
        (F8E5M2Fnuz, 13),
        (F8E8M0, 14),
    ]
};

/// Each row has a backend, a kind of its memory, the `DLDeviceType` of that memory, and the name that messages use.
const DEVICE_TYPES: [(&str, MemoryKind, i32, &str); 7] = [
    ("cuda", MemoryKind::Device, 2, "cuda"),
    ("cuda", MemoryKind::Managed, 13, "managed memory of cuda"),
    ("hip", MemoryKind::Device, 10, "hip"),
    ("hip", MemoryKind::Managed, 10, "hip"),
    ("opencl", MemoryKind::Device, DlDevice::OPENCL, "opencl"),
    ("host", MemoryKind::Device, DlDevice::CPU.device_type, "cpu"),
    ("host", MemoryKind::Managed, DlDevice::CPU.device_type, "cpu"),
];

impl DlDevice {
    pub(super) const CPU: Self = Self { device_type: 1, device_id: 0 };
    const OPENCL: i32 = 4;

    /// Returns the DLPack device for a backend's memory of that kind. Memory that is not in `DEVICE_TYPES`, such as
    /// pinned or mapped memory, is accessible to the host and so counts as the CPU's.
    pub(super) fn of(backend: &str, path: &[u32], kind: MemoryKind) -> Self {
        let found = DEVICE_TYPES.iter().find(|it| (it.0, it.1) == (backend, kind));
        found.map_or(Self::CPU, |it| Self {
            device_type: it.2,
            device_id: path.last().map_or(0, |&last| last as i32),
        })
    }

    /// Whether a tensor's `data` on this device is a `cl_mem` rather than an address.
    pub(super) fn uses_cl_mem(self) -> bool {
        self.device_type == Self::OPENCL
    }
}

impl From<DlDevice> for (i32, i32) {
    fn from(device: DlDevice) -> Self {
        (device.device_type, device.device_id)
    }
}

impl Type {
    /// Returns `None` for a struct, which DLPack cannot describe.
    pub(super) fn of(element: ElementType) -> Option<Self> {
        let &(_, code) = TYPE_CODES.iter().find(|it| it.0 == element)?;
        Some(Self { code, bits: element.size() as u8 * 8, lanes: 1 })
    }

    pub(super) fn to_element_type(self) -> Option<ElementType> {
        let with_code = TYPE_CODES.iter().filter(|it| it.1 == self.code && self.lanes == 1);
        with_code.map(|it| it.0).find(|element| element.size() * 8 == usize::from(self.bits))
    }
}

impl fmt::Display for DlDevice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match DEVICE_TYPES.iter().find(|it| it.2 == self.device_type) {
            Some(it) => write!(f, "{}:{}", it.3, self.device_id),
            None => write!(f, "a device of DLPack's type {}", self.device_type),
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
