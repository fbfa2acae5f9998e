//! The real driver's functions, and the queries that the stand-in makes through them.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use crate::report::Reason;

/// The name of the symbolic link through which the real driver is loaded.
pub const DRIVER_LINK: &CStr = c"libgpu_accelerate_driver.so";

pub(crate) type Status = c_int;
pub(crate) type Ordinal = c_int;
pub(crate) type Context = usize;
pub(crate) type Stream = usize;

pub(crate) const SUCCESS: Status = 0;
/// `CUDA_ERROR_NOT_FOUND`.
pub(crate) const NOT_FOUND: Status = 500;

/// `CU_STREAM_LEGACY`.
pub(crate) const LEGACY_STREAM: Stream = 1;
/// `CU_STREAM_PER_THREAD`.
pub(crate) const PER_THREAD_STREAM: Stream = 2;

/// Returns the name by which gpu-runtime's own loader reaches the real driver.
#[unsafe(no_mangle)]
extern "C" fn gpu_accelerate_driver_name() -> *const c_char {
    DRIVER_LINK.as_ptr()
}

/// Calls the real driver's function `name`, whose parameters have the given types. It needs an `unsafe` block.
macro_rules! real {
    ($name:ident($($argument:expr => $type:ty),* $(,)?)) => {{
        static ADDRESS: std::sync::atomic::AtomicPtr<std::ffi::c_void> =
            std::sync::atomic::AtomicPtr::new(std::ptr::null_mut());
        type Function = Option<unsafe extern "C" fn($($type),*) -> $crate::driver::Status>;
        let address = $crate::driver::address_of(&ADDRESS, concat!(stringify!($name), "\0"));
        match std::mem::transmute::<*mut std::ffi::c_void, Function>(address) {
            Some(function) => function($($argument),*),
            None => $crate::driver::NOT_FOUND,
        }
    }};
}
pub(crate) use real;

/// It takes no lock of its own, because a library's constructor may call it while it holds the dynamic loader's.
#[inline]
pub(crate) fn address_of(cached: &AtomicPtr<c_void>, name: &str) -> *mut c_void {
    match cached.load(Relaxed) {
        address if address.is_null() => resolve(cached, name),
        address => address,
    }
}

#[cold]
fn resolve(cached: &AtomicPtr<c_void>, name: &str) -> *mut c_void {
    let Ok(name) = CStr::from_bytes_with_nul(name.as_bytes()) else { return null_mut() };
    // SAFETY: both names end in a zero, and the library is already loaded, so no new code runs.
    let address = unsafe {
        let driver = libc::dlopen(DRIVER_LINK.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        if driver.is_null() { null_mut() } else { libc::dlsym(driver, name.as_ptr()) }
    };
    cached.store(address, Relaxed);
    address
}

/// A query that fails shows that the copy would fail too, so the driver must give the error.
pub(crate) fn check(status: Status) -> Result<(), Reason> {
    if status == SUCCESS { Ok(()) } else { Err(Reason::Refused) }
}

/// What the driver knows about an address.
#[derive(PartialEq, Eq)]
pub(crate) enum Memory {
    /// Ordinary host memory, or no memory at all.
    Unknown,
    Pinned,
    Managed,
    Device(Allocation),
}

/// An allocation on a GPU, or a range of addresses that is reserved for virtual memory.
#[derive(PartialEq, Eq)]
pub(crate) struct Allocation {
    pub(crate) ordinal: Ordinal,
    pub(crate) range: Range<usize>,
}

pub(crate) fn memory_at(address: usize) -> Result<Memory, Reason> {
    const MEMORY_TYPE: c_int = 2;
    const IS_MANAGED: c_int = 8;
    const DEVICE_ORDINAL: c_int = 9;
    const RANGE_START: c_int = 11;
    const RANGE_SIZE: c_int = 12;
    const DEVICE_MEMORY: c_uint = 2;

    let mut memory_type: c_uint = 0;
    let mut is_managed: c_uint = 0;
    let mut ordinal: Ordinal = 0;
    let mut start: usize = 0;
    let mut bytes: usize = 0;
    let attributes = [MEMORY_TYPE, IS_MANAGED, DEVICE_ORDINAL, RANGE_START, RANGE_SIZE];
    let values: [*mut c_void; 5] = [
        (&raw mut memory_type).cast(),
        (&raw mut is_managed).cast(),
        (&raw mut ordinal).cast(),
        (&raw mut start).cast(),
        (&raw mut bytes).cast(),
    ];
    // SAFETY: each value is a local of its attribute's type.
    check(unsafe {
        real!(cuPointerGetAttributes(
            5 => c_uint,
            attributes.as_ptr() => *const c_int,
            values.as_ptr() => *const *mut c_void,
            address => usize,
        ))
    })?;
    Ok(match memory_type {
        0 => Memory::Unknown,
        _ if is_managed != 0 => Memory::Managed,
        DEVICE_MEMORY => {
            Memory::Device(Allocation { ordinal, range: start..start.saturating_add(bytes) })
        }
        _ => Memory::Pinned,
    })
}

/// The end of the allocation, or of the virtual-memory mapping, that holds a device address.
pub(crate) fn end_of_mapping(address: usize) -> Result<usize, Reason> {
    let mut start = 0;
    let mut bytes = 0;
    // SAFETY: the pointers are to locals.
    check(unsafe {
        real!(cuMemGetAddressRange_v2(&mut start => *mut usize, &mut bytes => *mut usize, address => usize))
    })?;
    start.checked_add(bytes).filter(|&end| end > address).ok_or(Reason::Refused)
}

pub(crate) fn current_context() -> Result<Context, Reason> {
    let mut context = 0;
    // SAFETY: the pointer is to a local.
    check(unsafe { real!(cuCtxGetCurrent(&mut context => *mut Context)) })?;
    Ok(context)
}

pub(crate) fn current_device() -> Result<Ordinal, Reason> {
    let mut ordinal = 0;
    // SAFETY: the pointer is to a local.
    check(unsafe { real!(cuCtxGetDevice(&mut ordinal => *mut Ordinal)) })?;
    Ok(ordinal)
}

/// A number that changes when the context is reset, though its handle does not.
///
/// # Safety
/// The driver has just returned `context`.
pub(crate) unsafe fn context_id(context: Context) -> Result<u64, Reason> {
    let mut id = 0;
    // SAFETY: the caller vouches for the handle, and the pointer is to a local.
    match unsafe { real!(cuCtxGetId(context => Context, &mut id => *mut u64)) } {
        NOT_FOUND => Err(Reason::UnsuitableDevice),
        status => check(status).map(|()| id),
    }
}

/// The device's primary context, or `None` if it is not active. It never creates one.
pub(crate) fn primary_context(ordinal: Ordinal) -> Result<Option<Context>, Reason> {
    let mut flags = 0;
    let mut is_active = 0;
    let mut context = 0;
    // SAFETY: the pointers are to locals, and the release undoes the retain.
    unsafe {
        check(real!(cuDevicePrimaryCtxGetState(
            ordinal => Ordinal,
            &mut flags => *mut c_uint,
            &mut is_active => *mut c_int,
        )))?;
        if is_active == 0 {
            return Ok(None);
        }
        check(real!(cuDevicePrimaryCtxRetain(&mut context => *mut Context, ordinal => Ordinal)))?;
        check(real!(cuDevicePrimaryCtxRelease_v2(ordinal => Ordinal)))?;
    }
    Ok(Some(context))
}

/// Whether the GPU reaches pageable memory directly, as on Jetson and Grace Hopper. Its driver then stages nothing.
pub(crate) fn shares_host_memory(ordinal: Ordinal) -> Result<bool, Reason> {
    const INTEGRATED: c_int = 18;
    const USES_HOST_PAGE_TABLES: c_int = 100;

    [INTEGRATED, USES_HOST_PAGE_TABLES].into_iter().try_fold(false, |any, attribute| {
        let mut value = 0;
        // SAFETY: the pointer is to a local.
        check(unsafe {
            real!(cuDeviceGetAttribute(&mut value => *mut c_int, attribute => c_int, ordinal => Ordinal))
        })?;
        Ok(any || value != 0)
    })
}

/// Whether work on the stream would be captured into a graph, or would break a capture.
///
/// # Safety
/// The program has passed `stream` to a call of the driver, which would use it in the same way.
pub(crate) unsafe fn is_capturing(stream: Stream) -> Result<bool, Reason> {
    /// `CUDA_ERROR_STREAM_CAPTURE_IMPLICIT`.
    const WOULD_BREAK_CAPTURE: Status = 906;

    let mut state = 0;
    // SAFETY: the caller vouches for the stream, and the pointer is to a local.
    match unsafe { real!(cuStreamIsCapturing(stream => Stream, &mut state => *mut c_int)) } {
        WOULD_BREAK_CAPTURE => Ok(true),
        status => check(status).map(|()| state != 0),
    }
}

/// # Safety
/// As for [`is_capturing`].
pub(crate) unsafe fn context_of(stream: Stream) -> Result<Context, Reason> {
    let mut context = 0;
    // SAFETY: the caller vouches for the stream, and the pointer is to a local.
    check(unsafe { real!(cuStreamGetCtx(stream => Stream, &mut context => *mut Context)) })?;
    Ok(context)
}

/// It spins, yields or sleeps, as the program's context flags say.
///
/// # Safety
/// As for [`is_capturing`].
pub(crate) unsafe fn synchronize(stream: Stream) -> Result<(), Reason> {
    // SAFETY: the caller vouches for the stream.
    check(unsafe { real!(cuStreamSynchronize(stream => Stream)) })
}

/// While this lives, the calling thread may pin memory and wait, even if another stream is being captured into a
/// graph. Those calls would otherwise end the capture with an error.
pub(crate) struct RelaxedCapture {
    mode_before: c_int,
}

impl RelaxedCapture {
    pub(crate) fn begin() -> Result<Self, Reason> {
        const RELAXED: c_int = 2;
        exchange_capture_mode(RELAXED).map(|mode_before| Self { mode_before })
    }
}

impl Drop for RelaxedCapture {
    fn drop(&mut self) {
        // This fails only once the driver is shutting down.
        let _ = exchange_capture_mode(self.mode_before);
    }
}

fn exchange_capture_mode(mut mode: c_int) -> Result<c_int, Reason> {
    // SAFETY: the pointer is to a local.
    check(unsafe { real!(cuThreadExchangeStreamCaptureMode(&mut mode => *mut c_int)) })?;
    Ok(mode)
}
