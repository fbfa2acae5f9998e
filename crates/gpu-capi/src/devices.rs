//! Opening devices, and asking about them.

use std::ffi::{CString, c_char, c_int};

use gpu_runtime::{Device, DeviceKind, Error, MemoryKind, Result};

use crate::allocations;
use crate::error::{c_text, entry, gpurt_error_t, invalid};
use crate::handles::{self, Handle, handle};
use crate::pointers::{give, text};
use crate::routines::{self, gpurt_routines_t};
use crate::streams::{Queue, gpurt_stream_t};

/// An open device, with a pool of memory of its own.
pub struct gpurt_device_t;
handle!(gpurt_device_t, Opened, "device");

pub(crate) struct Opened {
    pub(crate) device: Device,
    stream: usize,
    name: CString,
    selector: CString,
}

/// A fact about a device. Sizes are in bytes, and what it is or has is 0 or 1.
pub type gpurt_attribute_t = c_int;

pub const GPURT_TOTAL_MEMORY: gpurt_attribute_t = 0;
pub const GPURT_FREE_MEMORY: gpurt_attribute_t = 1;
pub const GPURT_MAX_ALLOCATION: gpurt_attribute_t = 2;
pub const GPURT_COMPUTE_UNITS: gpurt_attribute_t = 3;
pub const GPURT_MAX_GROUP_SIZE: gpurt_attribute_t = 4;
pub const GPURT_SHARED_MEMORY: gpurt_attribute_t = 5;
pub const GPURT_LANE_COUNT: gpurt_attribute_t = 6;
pub const GPURT_IS_GPU: gpurt_attribute_t = 7;
pub const GPURT_HAS_DOUBLE: gpurt_attribute_t = 8;
pub const GPURT_HAS_ADDRESSES: gpurt_attribute_t = 9;
pub const GPURT_HAS_MAPPED_MEMORY: gpurt_attribute_t = 10;
pub const GPURT_HAS_MANAGED_MEMORY: gpurt_attribute_t = 11;
pub const GPURT_HAS_GLOBALS: gpurt_attribute_t = 12;

/// Counts the devices of a backend, such as "cuda"; or with null, of all. With no driver there are none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_device_count(
    backend: *const c_char,
    count: *mut usize,
) -> gpurt_error_t {
    // SAFETY: the caller vouches for the pointers.
    entry(|| unsafe {
        give(count, || {
            let wanted = (!backend.is_null()).then(|| text(backend, "the backend")).transpose()?;
            let mut all = gpu_runtime::backends();
            all.retain(|it| wanted.is_none_or(|name| name.trim().eq_ignore_ascii_case(it.name())));
            if all.is_empty() {
                return Err(invalid(format!(
                    "`{}` is not hip, cuda, opencl or host",
                    wanted.unwrap_or_default()
                )));
            }
            Ok(all.iter().map(|it| it.devices().len()).sum())
        })
    })
}

/// Opens a device such as "cuda:1", "opencl:0:1", "host", "gpu" or "local-rank". With a null selector, it is the one that
/// GPU_RUNTIME_DEVICE names, or else the best. `routines` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_device_open(
    selector: *const c_char,
    routines: *const gpurt_routines_t,
    device: *mut *mut gpurt_device_t,
) -> gpurt_error_t {
    // SAFETY: the caller vouches for the pointers.
    entry(|| unsafe {
        give(device, || {
            open(
                (!selector.is_null()).then(|| text(selector, "the selector")).transpose()?,
                routines::read(routines)?,
            )
        })
    })
}

/// Waits for the device's work, and releases it with all its memory, streams, events and modules. Null is no error.
#[unsafe(no_mangle)]
pub extern "C" fn gpurt_device_close(device: *mut gpurt_device_t) -> gpurt_error_t {
    entry(|| close(device))
}

/// Gives the product name, which lives as long as the device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_device_name(
    device: *mut gpurt_device_t,
    name: *mut *const c_char,
) -> gpurt_error_t {
    // SAFETY: the caller vouches for the pointers.
    entry(|| unsafe { give(name, || Ok(gpurt_device_t::get(device)?.name.as_ptr())) })
}

/// Gives the selector that opens it, such as "cuda:0", which lives as long as the device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_device_selector(
    device: *mut gpurt_device_t,
    selector: *mut *const c_char,
) -> gpurt_error_t {
    // SAFETY: the caller vouches for the pointers.
    entry(|| unsafe { give(selector, || Ok(gpurt_device_t::get(device)?.selector.as_ptr())) })
}

/// Gives one fact about it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_device_attribute(
    device: *mut gpurt_device_t,
    attribute: gpurt_attribute_t,
    value: *mut u64,
) -> gpurt_error_t {
    // SAFETY: the caller vouches for the pointers.
    entry(|| unsafe {
        give(value, || attribute_of(&gpurt_device_t::get(device)?.device, attribute))
    })
}

/// Gives its shared stream, which lives as long as it does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_device_stream(
    device: *mut gpurt_device_t,
    stream: *mut *mut gpurt_stream_t,
) -> gpurt_error_t {
    // SAFETY: the caller vouches for the pointers.
    entry(|| unsafe { give(stream, || Ok(gpurt_device_t::get(device)?.stream())) })
}

/// Waits for all its streams, and reports any error that a release has met since the last call.
#[unsafe(no_mangle)]
pub extern "C" fn gpurt_device_synchronize(device: *mut gpurt_device_t) -> gpurt_error_t {
    entry(|| {
        let device = &gpurt_device_t::get(device)?.device;
        device.synchronize()?;
        device.take_error().map_or(Ok(()), Err)
    })
}

/// Gives the pool's unused memory back to the driver.
#[unsafe(no_mangle)]
pub extern "C" fn gpurt_device_trim(device: *mut gpurt_device_t) -> gpurt_error_t {
    entry(|| gpurt_device_t::get(device)?.device.trim_pool())
}

impl Opened {
    pub(crate) fn stream(&self) -> *mut gpurt_stream_t {
        std::ptr::without_provenance_mut(self.stream)
    }
}

pub(crate) fn open(
    selector: Option<&str>,
    routines: gpurt_routines_t,
) -> Result<*mut gpurt_device_t> {
    let builder =
        selector.into_iter().fold(Device::builder(), |builder, name| builder.select(name));
    let device = routines.install(builder).open()?;
    let stream =
        gpurt_stream_t::add(&device, Queue { stream: device.stream(), is_shared: true }).addr();
    let (name, selector) = (c_text(device.info().name()), c_text(device.info().selector()));
    Ok(gpurt_device_t::add(&device.clone(), Opened { device, stream, name, selector }))
}

pub(crate) fn close(handle: *mut gpurt_device_t) -> Result<()> {
    let Some(device) = gpurt_device_t::remove(handle)?.map(|opened| opened.device.clone()) else {
        return Ok(());
    };
    handles::remove_all_of(&device);
    allocations::free_all_of(&device);
    device.close()
}

fn attribute_of(device: &Device, attribute: gpurt_attribute_t) -> Result<u64> {
    let info = device.info();
    Ok(match attribute {
        GPURT_TOTAL_MEMORY => info.total_memory(),
        GPURT_FREE_MEMORY => device
            .memory_info()?
            .free()
            .ok_or_else(|| Error::unsupported("tell how much memory is free"))?,
        GPURT_MAX_ALLOCATION => info.max_allocation(),
        GPURT_COMPUTE_UNITS => info.compute_units() as u64,
        GPURT_MAX_GROUP_SIZE => info.max_group_size() as u64,
        GPURT_SHARED_MEMORY => info.shared_memory(),
        GPURT_LANE_COUNT => info.lane_count() as u64,
        GPURT_IS_GPU => (info.kind() == DeviceKind::Gpu).into(),
        GPURT_HAS_DOUBLE => info.has_double().into(),
        GPURT_HAS_ADDRESSES => info.has_addresses().into(),
        GPURT_HAS_MAPPED_MEMORY => info.has_memory_kind(MemoryKind::Mapped).into(),
        GPURT_HAS_MANAGED_MEMORY => info.has_memory_kind(MemoryKind::Managed).into(),
        GPURT_HAS_GLOBALS => info.has_globals().into(),
        _ => return Err(invalid(format!("{attribute} is no attribute"))),
    })
}
