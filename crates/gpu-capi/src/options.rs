//! The options with which a device is opened.

use std::ffi::{c_char, c_uint};

use gpu_runtime::{Device, DeviceBuilder, Result};
use parking_lot::Mutex;

use crate::arguments::{read_optional_str, read_slice};
use crate::error_codes::{check_flags, invalid};
use crate::routines::{self, gpurt_routines_t};

/// A flag of `gpurt_options_t`: turn implicit ordering off. Other libraries' work must then be in foreign calls (see
/// `gpurt_foreign_begin`).
pub const GPURT_OPEN_EXPLICIT_ORDERING: c_uint = 1;
/// A flag of `gpurt_options_t`: pin no memory for staging, and leave every copy to the driver.
pub const GPURT_OPEN_NO_STAGING: c_uint = 2;

/// The options of `gpurt_device_open_with`. Start from GPURT_OPTIONS_DEFAULT.
///
/// A number that is zero is taken from the environment variable that its comment names, if that is set. There a size
/// may have a unit, as in 512M or 2GiB. GPU_RUNTIME_POOL=off gives each allocation a driver allocation of its own, so
/// that compute-sanitizer sees overruns. `gpurt_free` then waits. GPU_RUNTIME_POOL=expandable, GPU_RUNTIME_CHECK=1 and
/// GPU_RUNTIME_TRACE=FILE work as they do from Rust.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct gpurt_options_t {
    /// Must be `sizeof(gpurt_options_t)`. It lets later releases add fields.
    pub size: usize,
    /// The device, such as "cuda:1", "opencl:0:1", "host", "gpu" or "local-rank". If it is null, the device is the one
    /// that GPU_RUNTIME_DEVICE names, or else the best one (see `gpurt_set_default_backend`).
    pub selector: *const c_char,
    /// Replaces the device's allocation and copy routines. It may be null.
    pub routines: *const gpurt_routines_t,
    /// A combination of GPURT_OPEN_* flags.
    pub flags: c_uint,
    /// The most device memory that the pool may hold, in bytes (GPU_RUNTIME_POOL_LIMIT). The default is no limit.
    pub pool_limit: usize,
    /// The most threads that work on one large copy (GPU_RUNTIME_TRANSFER_THREADS). The default is 12, and 16
    /// for a read of a file.
    pub transfer_threads: usize,
    /// The most pinned memory for staging copies, in bytes (GPU_RUNTIME_STAGING_LIMIT). The default is 96 MiB.
    pub staging_limit: usize,
    /// The bytes of a known value to put on each side of every allocation (GPU_RUNTIME_GUARD_BYTES). `gpurt_free` then
    /// waits and checks them, and the next `gpurt_device_synchronize` returns GPURT_ERROR_OVERRUN if they have changed.
    pub guard_bytes: usize,
}

/// The backend that `gpurt_set_default_backend` has named.
static DEFAULT_BACKEND: Mutex<Option<&str>> = Mutex::new(None);

pub(crate) fn set_default_backend(backend: Option<&'static str>) {
    *DEFAULT_BACKEND.lock() = backend;
}

pub(crate) fn default_backend() -> Option<&'static str> {
    *DEFAULT_BACKEND.lock()
}

/// Returns whether the user has named a device, which overrides any backend that the program prefers.
pub(crate) fn environment_names_device() -> bool {
    std::env::var("GPU_RUNTIME_DEVICE").is_ok_and(|name| !name.trim().is_empty())
}

/// Options that have been checked.
pub(crate) struct Settings {
    pub(crate) builder: DeviceBuilder,
    pub(crate) implicit_ordering: bool,
}

impl Settings {
    /// The settings of `gpurt_device_open_with` for a selector and no other option.
    pub(crate) fn selecting(selector: Option<&str>) -> Self {
        Self::new(selector, gpurt_routines_t::default(), true)
    }

    /// # Safety
    /// `options` must be null, or point to as many bytes as its `size` field says. Its pointers must be null or valid.
    pub(crate) unsafe fn read(options: *const gpurt_options_t) -> Result<Self> {
        // SAFETY: passed on to the caller.
        let options = unsafe { copy(options) }?;
        check_flags(options.flags, GPURT_OPEN_EXPLICIT_ORDERING | GPURT_OPEN_NO_STAGING)?;
        // SAFETY: passed on to the caller.
        let selector = unsafe { read_optional_str(options.selector, "the selector") }?;
        // SAFETY: passed on to the caller.
        let routines = unsafe { routines::read(options.routines) }?;
        let mut settings =
            Self::new(selector, routines, options.flags & GPURT_OPEN_EXPLICIT_ORDERING == 0);

        type Setter = fn(DeviceBuilder, usize) -> DeviceBuilder;
        let numbers: [(usize, Setter); 4] = [
            (options.pool_limit, DeviceBuilder::pool_limit),
            (options.transfer_threads, DeviceBuilder::transfer_threads),
            (options.staging_limit, DeviceBuilder::staging_limit),
            (options.guard_bytes, DeviceBuilder::guard_bytes),
        ];
        for (number, set) in numbers.into_iter().filter(|&(number, _)| number != 0) {
            settings.builder = set(settings.builder, number);
        }
        if options.flags & GPURT_OPEN_NO_STAGING != 0 {
            settings.builder = settings.builder.staging_limit(0);
        }
        Ok(settings)
    }

    fn new(selector: Option<&str>, routines: gpurt_routines_t, implicit_ordering: bool) -> Self {
        let mut builder = Device::builder().implicit_ordering(implicit_ordering);
        let backend =
            default_backend().filter(|_| implicit_ordering && !environment_names_device());
        if let Some(selector) = selector.or(backend) {
            builder = builder.select(selector);
        }
        Self { builder: routines.install(builder), implicit_ordering }
    }
}

/// Copies the struct. One from a newer header is accepted if it leaves the newer fields at zero.
///
/// # Safety
/// As for `Settings::read`.
unsafe fn copy(options: *const gpurt_options_t) -> Result<gpurt_options_t> {
    /// No header will have a larger struct, so such a size was never initialised.
    const LARGEST: usize = 4096;
    const KNOWN: usize = size_of::<gpurt_options_t>();

    // SAFETY: `size` is the first field, so every version of the struct has it.
    let Some(&size) = (unsafe { options.cast::<usize>().as_ref() }) else {
        return Ok(gpurt_options_t::default());
    };
    if !(KNOWN..=LARGEST).contains(&size) {
        return Err(invalid(format!(
            "the options' size is {size}, and sizeof(gpurt_options_t) is {KNOWN}"
        ))
        .with_hint("start from GPURT_OPTIONS_DEFAULT"));
    }
    // SAFETY: the caller guarantees `size` bytes.
    let newer = unsafe { read_slice(options.add(1).cast::<u8>(), size - KNOWN, "the options") }?;
    if newer.iter().any(|&byte| byte != 0) {
        return Err(invalid("the options set a field that this library does not have")
            .with_hint("update the library to the version of the program's header"));
    }
    // SAFETY: the caller guarantees `size` bytes, which cover the struct.
    Ok(unsafe { *options })
}
