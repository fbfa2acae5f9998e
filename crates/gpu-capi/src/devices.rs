//! Entry points that open, close and query devices.

use std::ffi::{c_char, c_int};

use gpu_runtime::{Device, DeviceKind, Error, MemoryKind, Result};

use crate::allocations;
use crate::arguments::{read_optional_str, to_c_string, write_output};
use crate::error_codes::{gpurt_error_t, invalid};
use crate::handle_table::{self, Handle};
use crate::handles::{DeviceObject, StreamObject, gpurt_device_t, gpurt_stream_t};
use crate::last_error::entry_point;
use crate::routines::{self, gpurt_routines_t};

/// A property that `gpurt_device_attribute` can query. The GPURT_IS_* and GPURT_HAS_* attributes are 0 or 1.
pub type gpurt_attribute_t = c_int;

/// The size of the device's memory, in bytes.
pub const GPURT_TOTAL_MEMORY: gpurt_attribute_t = 0;
/// The bytes of device memory that are free. The query returns GPURT_ERROR_UNSUPPORTED if the driver cannot tell.
pub const GPURT_FREE_MEMORY: gpurt_attribute_t = 1;
/// The size of the largest single allocation, in bytes.
pub const GPURT_MAX_ALLOCATION: gpurt_attribute_t = 2;
/// The number of compute units, which CUDA calls multiprocessors.
pub const GPURT_COMPUTE_UNITS: gpurt_attribute_t = 3;
/// The maximum number of threads in a group, which CUDA calls a thread block.
pub const GPURT_MAX_GROUP_SIZE: gpurt_attribute_t = 4;
/// The bytes of shared memory that a kernel may declare for each group.
pub const GPURT_SHARED_MEMORY: gpurt_attribute_t = 5;
/// The number of threads in a warp or wavefront.
pub const GPURT_LANE_COUNT: gpurt_attribute_t = 6;
/// Whether the device is a GPU.
pub const GPURT_IS_GPU: gpurt_attribute_t = 7;
/// Whether kernels can use `double`.
pub const GPURT_HAS_DOUBLE: gpurt_attribute_t = 8;
/// Whether device memory has addresses, which GPURT_MEMORY_DEVICE needs. On OpenCL it has them only with SVM.
pub const GPURT_HAS_ADDRESSES: gpurt_attribute_t = 9;
/// Whether GPURT_MEMORY_MAPPED can be allocated.
pub const GPURT_HAS_MAPPED_MEMORY: gpurt_attribute_t = 10;
/// Whether GPURT_MEMORY_MANAGED can be allocated.
pub const GPURT_HAS_MANAGED_MEMORY: gpurt_attribute_t = 11;
/// Whether `gpurt_global_write` and `gpurt_global_read` are supported.
pub const GPURT_HAS_GLOBALS: gpurt_attribute_t = 12;

/// Counts the devices of one backend ("hip", "cuda", "opencl" or "host"), or of all backends if `backend` is null. A
/// backend whose driver is missing has zero devices.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_device_count(
    backend: *const c_char,
    count: *mut usize,
) -> gpurt_error_t {
    // SAFETY: the header requires each pointer to be null or valid.
    entry_point(|| unsafe {
        write_output(count, || count_devices(read_optional_str(backend, "the backend")?))
    })
}

/// Opens the device that `selector` names, such as "cuda:1", "opencl:0:1", "host", "gpu" or "local-rank". If `selector`
/// is null, it opens the device that the environment variable GPU_RUNTIME_DEVICE names, or the best device if that is
/// not set. `routines` replaces the device's allocation and copy routines, and may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_device_open(
    selector: *const c_char,
    routines: *const gpurt_routines_t,
    device: *mut *mut gpurt_device_t,
) -> gpurt_error_t {
    // SAFETY: the header requires each pointer to be null or valid.
    entry_point(|| unsafe {
        write_output(device, || {
            open(read_optional_str(selector, "the selector")?, routines::read(routines)?)
        })
    })
}

/// Waits for the device's work, then releases the device with all its memory, streams, events, modules and kernels. A
/// null device is ignored.
#[unsafe(no_mangle)]
pub extern "C" fn gpurt_device_close(device: *mut gpurt_device_t) -> gpurt_error_t {
    entry_point(|| close(device))
}

/// Gets the device's product name. The string is valid until the device is closed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_device_name(
    device: *mut gpurt_device_t,
    name: *mut *const c_char,
) -> gpurt_error_t {
    // SAFETY: the header requires each pointer to be null or valid.
    entry_point(|| unsafe { write_output(name, || Ok(gpurt_device_t::get(device)?.name.as_ptr())) })
}

/// Gets the selector that opens this device, such as "cuda:0". The string is valid until the device is closed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_device_selector(
    device: *mut gpurt_device_t,
    selector: *mut *const c_char,
) -> gpurt_error_t {
    // SAFETY: the header requires each pointer to be null or valid.
    entry_point(|| unsafe {
        write_output(selector, || Ok(gpurt_device_t::get(device)?.selector.as_ptr()))
    })
}

/// Gets one attribute of the device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_device_attribute(
    device: *mut gpurt_device_t,
    attribute: gpurt_attribute_t,
    value: *mut u64,
) -> gpurt_error_t {
    // SAFETY: the header requires each pointer to be null or valid.
    entry_point(|| unsafe {
        write_output(value, || attribute_of(&gpurt_device_t::get(device)?.device, attribute))
    })
}

/// Gets the device's shared stream. Every call returns the same stream, which is valid until the device is closed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_device_stream(
    device: *mut gpurt_device_t,
    stream: *mut *mut gpurt_stream_t,
) -> gpurt_error_t {
    // SAFETY: the header requires each pointer to be null or valid.
    entry_point(|| unsafe {
        write_output(stream, || Ok(gpurt_device_t::get(device)?.shared_stream_handle()))
    })
}

/// Waits for all the device's streams. It also returns the first error, if any, that has occurred while releasing a
/// resource since the previous call.
#[unsafe(no_mangle)]
pub extern "C" fn gpurt_device_synchronize(device: *mut gpurt_device_t) -> gpurt_error_t {
    entry_point(|| {
        let device = &gpurt_device_t::get(device)?.device;
        device.synchronize()?;
        device.take_error().map_or(Ok(()), Err)
    })
}

/// Returns the unused memory of the device's pool to the driver.
#[unsafe(no_mangle)]
pub extern "C" fn gpurt_device_trim(device: *mut gpurt_device_t) -> gpurt_error_t {
    entry_point(|| gpurt_device_t::get(device)?.device.trim_pool())
}

pub(crate) fn open(
    selector: Option<&str>,
    routines: gpurt_routines_t,
) -> Result<*mut gpurt_device_t> {
    let mut builder = Device::builder();
    if let Some(selector) = selector {
        builder = builder.select(selector);
    }
    let device = routines.install(builder).open()?;
    let shared_stream = StreamObject { stream: device.stream(), is_shared: true };
    let object = DeviceObject {
        device: device.clone(),
        shared_stream: gpurt_stream_t::insert(&device, shared_stream).addr(),
        name: to_c_string(device.info().name()),
        selector: to_c_string(device.info().selector()),
    };
    Ok(gpurt_device_t::insert(&device, object))
}

pub(crate) fn close(handle: *mut gpurt_device_t) -> Result<()> {
    let Some(device) = gpurt_device_t::remove(handle)?.map(|object| object.device.clone()) else {
        return Ok(());
    };
    handle_table::remove_all_of(&device);
    allocations::free_all_of(&device);
    device.close()
}

fn count_devices(backend_name: Option<&str>) -> Result<usize> {
    let mut backends = gpu_runtime::backends();
    if let Some(name) = backend_name {
        backends.retain(|backend| name.trim().eq_ignore_ascii_case(backend.name()));
        if backends.is_empty() {
            return Err(invalid(format!("`{name}` is not hip, cuda, opencl or host")));
        }
    }
    Ok(backends.iter().map(|backend| backend.devices().len()).sum())
}

fn attribute_of(device: &Device, attribute: gpurt_attribute_t) -> Result<u64> {
    let info = device.info();
    Ok(match attribute {
        GPURT_TOTAL_MEMORY => info.total_memory(),
        GPURT_FREE_MEMORY => device
            .memory_info()?
            .free()
            .ok_or_else(|| Error::unsupported("report how much memory is free"))?,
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
        _ => return Err(invalid(format!("{attribute} is not a valid attribute"))),
    })
}
