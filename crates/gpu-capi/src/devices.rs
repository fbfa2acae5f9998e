//! Entry points that open, close and query devices.

use std::ffi::{c_char, c_int};

use gpu_runtime::{Device, DeviceKind, Error, MemoryKind, Result};

use crate::arguments::{read_optional_str, write_output};
use crate::error_codes::{gpurt_error_t, invalid};
use crate::handles::{gpurt_device_t, gpurt_stream_t};
use crate::last_error::entry_point;
use crate::open_devices::{self, get_device};
use crate::options::{self, GPURT_OPEN_EXPLICIT_ORDERING, Settings, gpurt_options_t};
use crate::routines::gpurt_routines_t;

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
/// Whether `gpurt_prefetch` and `gpurt_advise` are supported.
pub const GPURT_HAS_ADVICE: gpurt_attribute_t = 13;
/// Whether `gpurt_host_register` is supported.
pub const GPURT_HAS_HOST_REGISTER: gpurt_attribute_t = 14;
/// The bytes of device memory in live allocations, each rounded up to the size of its block.
pub const GPURT_POOL_USED: gpurt_attribute_t = 15;
/// The bytes of device memory that the pool has allocated from the driver.
pub const GPURT_POOL_RESERVED: gpurt_attribute_t = 16;
/// The bytes in the pool's largest free range.
pub const GPURT_POOL_LARGEST_FREE: gpurt_attribute_t = 17;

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

/// Opens a device. `options` may be null.
///
/// The device has implicit ordering, unless a flag turns it off. The library's work is then ordered with the program's
/// own, such as kernels launched with <<<>>>, on the vendor's null stream, on the raw handle of any of the device's
/// streams, and on adopted streams:
///
/// - Every copy, fill and launch runs after the work that is on those streams, and before their later work.
/// - Freed memory is used again only after that work, and `gpurt_map` and `gpurt_device_synchronize` wait for it.
/// - On CUDA and HIP, the device's shared stream is the null stream itself. The device becomes the calling thread's
///   current one, unless the thread has chosen another.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_device_open_with(
    options: *const gpurt_options_t,
    device: *mut *mut gpurt_device_t,
) -> gpurt_error_t {
    // SAFETY: the header requires each pointer to be null or valid.
    entry_point(|| unsafe { write_output(device, || open_devices::open(Settings::read(options)?)) })
}

/// Opens a device with GPURT_OPEN_EXPLICIT_ORDERING. The two arguments are those of `gpurt_options_t`, and may be null.
///
/// WARNING: this device's copies, frees and waits ignore a kernel that is launched with <<<>>> outside a foreign call,
/// which gives wrong results with no error. A program that launches its own kernels should use
/// `gpurt_device_open_with`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_device_open(
    selector: *const c_char,
    routines: *const gpurt_routines_t,
    device: *mut *mut gpurt_device_t,
) -> gpurt_error_t {
    let options = gpurt_options_t {
        size: size_of::<gpurt_options_t>(),
        selector,
        routines,
        flags: GPURT_OPEN_EXPLICIT_ORDERING,
        ..Default::default()
    };
    // SAFETY: the header requires each pointer to be null or valid.
    unsafe { gpurt_device_open_with(&options, device) }
}

/// Names the backend on which a device with implicit ordering is opened if neither a selector nor GPU_RUNTIME_DEVICE
/// names one. Opening then fails if that backend has no device. Null lets the library choose again. In a file that nvcc
/// or hipcc compiles, this header makes the call as the program starts.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_set_default_backend(backend: *const c_char) -> gpurt_error_t {
    entry_point(|| {
        // SAFETY: the header requires each pointer to be null or valid.
        let name = unsafe { read_optional_str(backend, "the backend") }?;
        options::set_default_backend(name.map(backend_named).transpose()?);
        Ok(())
    })
}

/// Makes the device the calling thread's GPURT_DEFAULT_DEVICE, and its current CUDA or HIP device. Passing
/// GPURT_DEFAULT_DEVICE goes back to the process's default.
#[unsafe(no_mangle)]
pub extern "C" fn gpurt_device_make_current(device: *mut gpurt_device_t) -> gpurt_error_t {
    entry_point(|| open_devices::make_current(device))
}

/// Like `gpurt_device_make_current`, for the device with that number on the default device's backend. Every thread that
/// passes the same number gets the same device, which is opened at the first call.
#[unsafe(no_mangle)]
pub extern "C" fn gpurt_set_device(number: c_int) -> gpurt_error_t {
    entry_point(|| {
        if number < 0 {
            return Err(invalid(format!("{number} is not a device's number")));
        }
        open_devices::make_number_current(number).map(drop)
    })
}

/// Waits for the device's work, then releases the device with all its memory, streams, events, modules and kernels. A
/// null device is ignored. The default device can be closed too, and its next use opens it again.
#[unsafe(no_mangle)]
pub extern "C" fn gpurt_device_close(device: *mut gpurt_device_t) -> gpurt_error_t {
    entry_point(|| open_devices::close(device))
}

/// Gets the device's product name. The string is valid until the device is closed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_device_name(
    device: *mut gpurt_device_t,
    name: *mut *const c_char,
) -> gpurt_error_t {
    // SAFETY: the header requires each pointer to be null or valid.
    entry_point(|| unsafe { write_output(name, || Ok(get_device(device)?.name.as_ptr())) })
}

/// Gets the selector that opens this device, such as "cuda:0". The string is valid until the device is closed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_device_selector(
    device: *mut gpurt_device_t,
    selector: *mut *const c_char,
) -> gpurt_error_t {
    // SAFETY: the header requires each pointer to be null or valid.
    entry_point(|| unsafe { write_output(selector, || Ok(get_device(device)?.selector.as_ptr())) })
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
        write_output(value, || attribute_of(&get_device(device)?.device, attribute))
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
        write_output(stream, || Ok(get_device(device)?.shared_stream_handle()))
    })
}

/// Waits for all the device's streams, and with implicit ordering for the program's own work too. It also returns the
/// first error, if any, that has occurred while releasing a resource since the previous call.
#[unsafe(no_mangle)]
pub extern "C" fn gpurt_device_synchronize(device: *mut gpurt_device_t) -> gpurt_error_t {
    entry_point(|| {
        let device = &get_device(device)?.device;
        device.synchronize()?;
        device.take_error().map_or(Ok(()), Err)
    })
}

/// Returns the unused memory of the device's pool to the driver.
#[unsafe(no_mangle)]
pub extern "C" fn gpurt_device_trim(device: *mut gpurt_device_t) -> gpurt_error_t {
    entry_point(|| get_device(device)?.device.trim_pool())
}

fn backend_named(name: &str) -> Result<&'static str> {
    let known = ["hip", "cuda", "opencl", "host"]
        .into_iter()
        .find(|it| name.trim().eq_ignore_ascii_case(it));
    known.ok_or_else(|| invalid(format!("`{name}` is not hip, cuda, opencl or host")))
}

fn count_devices(backend_name: Option<&str>) -> Result<usize> {
    let wanted = backend_name.map(backend_named).transpose()?;
    let mut backends = gpu_runtime::backends();
    backends.retain(|backend| wanted.is_none_or(|name| name == backend.name()));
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
        GPURT_HAS_ADVICE => info.takes_memory_advice().into(),
        GPURT_HAS_HOST_REGISTER => info.can_register_memory().into(),
        GPURT_POOL_USED => device.pool_stats()?.used() as u64,
        GPURT_POOL_RESERVED => device.pool_stats()?.reserved() as u64,
        GPURT_POOL_LARGEST_FREE => device.pool_stats()?.largest_free() as u64,
        _ => return Err(invalid(format!("{attribute} is not a valid attribute"))),
    })
}
