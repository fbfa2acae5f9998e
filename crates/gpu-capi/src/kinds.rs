//! The C constants for kinds of memory and directions of a copy, and their Rust equivalents.

use std::ffi::c_int;

use gpu_runtime::{MemcpyKind, MemoryKind, Result};

use crate::error_codes::invalid;

/// The kind of an allocation: one of the GPURT_MEMORY_* constants.
pub type gpurt_memory_kind_t = c_int;

/// Memory on the device, which the host cannot access directly.
pub const GPURT_MEMORY_DEVICE: gpurt_memory_kind_t = 0;
/// Page-locked host memory, for asynchronous copies.
pub const GPURT_MEMORY_PINNED: gpurt_memory_kind_t = 1;
/// Pinned host memory that kernels can also access.
pub const GPURT_MEMORY_MAPPED: gpurt_memory_kind_t = 2;
/// Memory that the driver migrates between the host and the device as each uses it.
pub const GPURT_MEMORY_MANAGED: gpurt_memory_kind_t = 3;

/// The direction of a copy. The call fails if the addresses contradict it. Pinned, mapped and managed memory count as
/// either host or device memory.
pub type gpurt_memcpy_kind_t = c_int;

/// A copy from host memory to host memory.
pub const GPURT_HOST_TO_HOST: gpurt_memcpy_kind_t = 0;
/// A copy from host memory to device memory.
pub const GPURT_HOST_TO_DEVICE: gpurt_memcpy_kind_t = 1;
/// A copy from device memory to host memory.
pub const GPURT_DEVICE_TO_HOST: gpurt_memcpy_kind_t = 2;
/// A copy from device memory to device memory.
pub const GPURT_DEVICE_TO_DEVICE: gpurt_memcpy_kind_t = 3;
/// The direction is inferred from the addresses. An address that the library and the driver do not know is ordinary
/// host memory.
pub const GPURT_INFERRED: gpurt_memcpy_kind_t = 4;

const MEMORY_KINDS: [(gpurt_memory_kind_t, MemoryKind); 4] = [
    (GPURT_MEMORY_DEVICE, MemoryKind::Device),
    (GPURT_MEMORY_PINNED, MemoryKind::Pinned),
    (GPURT_MEMORY_MAPPED, MemoryKind::Mapped),
    (GPURT_MEMORY_MANAGED, MemoryKind::Managed),
];

const MEMCPY_KINDS: [(gpurt_memcpy_kind_t, Option<MemcpyKind>); 5] = [
    (GPURT_HOST_TO_HOST, Some(MemcpyKind::HostToHost)),
    (GPURT_HOST_TO_DEVICE, Some(MemcpyKind::HostToDevice)),
    (GPURT_DEVICE_TO_HOST, Some(MemcpyKind::DeviceToHost)),
    (GPURT_DEVICE_TO_DEVICE, Some(MemcpyKind::DeviceToDevice)),
    (GPURT_INFERRED, None),
];

pub(crate) fn memory_kind_from_c(number: gpurt_memory_kind_t) -> Result<MemoryKind> {
    match MEMORY_KINDS.into_iter().find(|&(constant, _)| constant == number) {
        Some((_, kind)) => Ok(kind),
        None => Err(invalid(format!("{number} is not a valid memory kind"))),
    }
}

pub(crate) fn memory_kind_to_c(kind: MemoryKind) -> gpurt_memory_kind_t {
    let row = MEMORY_KINDS.into_iter().find(|&(_, known)| known == kind);
    row.map_or(-1, |(constant, _)| constant)
}

/// Returns `None` for `GPURT_INFERRED`.
pub(crate) fn memcpy_kind_from_c(number: gpurt_memcpy_kind_t) -> Result<Option<MemcpyKind>> {
    match MEMCPY_KINDS.into_iter().find(|&(constant, _)| constant == number) {
        Some((_, kind)) => Ok(kind),
        None => Err(invalid(format!("{number} is not a valid copy direction"))),
    }
}

pub(crate) fn memcpy_kind_to_c(kind: MemcpyKind) -> gpurt_memcpy_kind_t {
    let row = MEMCPY_KINDS.into_iter().find(|&(_, known)| known == Some(kind));
    row.map_or(GPURT_INFERRED, |(constant, _)| constant)
}
