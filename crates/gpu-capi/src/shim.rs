//! The functions behind `runtime.h`, which has one device for the whole process and only synchronous calls.

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::io::Write;
use std::sync::atomic::{AtomicPtr, Ordering::SeqCst};

use gpu_runtime::{Error, ErrorKind, MemoryKind, Result, Stream};

use crate::arguments::write_output;
use crate::error_codes::{GPURT_SUCCESS, gpurt_error_name, gpurt_error_t, invalid};
use crate::handle_table::Handle;
use crate::handles::{gpurt_device_t, gpurt_stream_t};
use crate::kinds::gpurt_memcpy_kind_t;
use crate::last_error::{self, entry_point};
use crate::routines::gpurt_routines_t;
use crate::{allocations, copies, devices, foreign};

/// The device that `runtime_init` opened. The handle is stale if the program has passed it to `gpurt_device_close`.
static DEVICE: AtomicPtr<gpurt_device_t> = AtomicPtr::new(std::ptr::null_mut());

thread_local! {
    /// The stream of each nested `call_kernel` on this thread, or `None` for one that began with no device open.
    static CALLS: RefCell<Vec<Option<Stream>>> = const { RefCell::new(Vec::new()) };
}

/// This function and the `gpurt_shim_*` functions after it implement runtime.h, which documents their behaviour.
#[unsafe(no_mangle)]
pub extern "C" fn gpurt_shim_init(platform: c_int, device: c_int) -> gpurt_error_t {
    entry_point(|| {
        let already_called = || invalid("runtime_init has been called already");
        if shared_stream().is_ok() {
            return Err(already_called());
        }
        let selector = selector_for(platform, device)?;
        let opened = devices::open(Some(&selector), gpurt_routines_t::default())?;
        // Replace a null or stale handle. A live one means that another thread has initialised the shim meanwhile.
        let stored = DEVICE.try_update(SeqCst, SeqCst, |current| {
            if gpurt_device_t::get(current).is_ok() { None } else { Some(opened) }
        });
        if stored.is_err() {
            devices::close(opened)?;
            return Err(already_called());
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn gpurt_shim_fini() -> gpurt_error_t {
    entry_point(|| {
        shared_stream()?; // Fails if no device is open.
        devices::close(DEVICE.swap(std::ptr::null_mut(), SeqCst))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn gpurt_shim_device() -> *mut gpurt_device_t {
    DEVICE.load(SeqCst)
}

#[unsafe(no_mangle)]
pub extern "C" fn gpurt_shim_stream() -> *mut gpurt_stream_t {
    gpurt_device_t::get(DEVICE.load(SeqCst))
        .map_or(std::ptr::null_mut(), |object| object.shared_stream_handle())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_shim_malloc(
    pointer: *mut *mut c_void,
    bytes: usize,
    shared: bool,
) -> gpurt_error_t {
    // SAFETY: the header requires each pointer to be null or valid.
    entry_point(|| unsafe {
        write_output(pointer, || {
            let kind = if shared { MemoryKind::Managed } else { MemoryKind::Device };
            allocations::allocate(&shared_stream()?, kind, bytes)
        })
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_shim_memcpy(
    dst: *mut c_void,
    src: *const c_void,
    bytes: usize,
    kind: gpurt_memcpy_kind_t,
) -> gpurt_error_t {
    // SAFETY: the header requires each pointer to be null or valid.
    entry_point(|| unsafe {
        let stream = shared_stream()?;
        // Mapped memory is unmapped for the copy, and mapped again afterwards even if the copy fails.
        let were_mapped: Vec<_> = [dst.cast_const(), src]
            .into_iter()
            .filter_map(allocations::find)
            .filter(|allocation| allocation.unmap())
            .collect();
        // An empty foreign call orders the copy after kernels on the null stream, as `cudaMemcpy` would be.
        let copied = stream
            .foreign()
            .run(|_| Ok(()))
            .and_then(|()| copies::copy(&stream, (dst, bytes), (src, bytes), [bytes, 1], kind))
            .and_then(|()| stream.synchronize());
        copied.and(were_mapped.iter().try_for_each(|allocation| allocation.map()))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn gpurt_shim_call_begin() -> gpurt_error_t {
    entry_point(|| {
        let stream = shared_stream().ok();
        CALLS.with_borrow_mut(|calls| calls.push(stream.clone()));
        let Some(stream) = stream else { return Ok(()) };
        for allocation in allocations::needing_mapping(stream.device()) {
            allocation.unmap();
        }
        foreign::begin(stream, 0)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn gpurt_shim_call_end() -> gpurt_error_t {
    entry_point(|| {
        let Some(stream) = CALLS.with_borrow_mut(Vec::pop).flatten() else { return Ok(()) };
        foreign::end()?;
        // An enclosing `call_kernel` may still use the allocations, so only the outermost one maps them again.
        if CALLS.with_borrow(|calls| !calls.is_empty()) {
            return Ok(());
        }
        allocations::needing_mapping(stream.device())
            .iter()
            .try_for_each(|allocation| allocation.map())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_shim_exit_on(error: gpurt_error_t, domain: *const c_char) {
    if error == GPURT_SUCCESS {
        return;
    }
    let domain = if domain.is_null() {
        c"gpu-runtime"
    } else {
        // SAFETY: the header requires a string that is not null to end with a NUL.
        unsafe { CStr::from_ptr(domain) }
    };
    // SAFETY: `gpurt_error_name` always returns a static string.
    let name = unsafe { CStr::from_ptr(gpurt_error_name(error)) };
    let _ = writeln!(
        std::io::stderr(),
        "{}: {}: {}",
        domain.to_string_lossy(),
        name.to_string_lossy(),
        last_error::message_for(error)
    );
    std::process::exit(1);
}

/// Returns the selector for `runtime_init`'s numbers, on the default device's backend. A negative number is unset.
fn selector_for(platform: c_int, device: c_int) -> Result<String> {
    let default = gpu_runtime::default_device()?;
    Ok(match default.backend() {
        _ if platform < 0 && device < 0 => default.selector().to_owned(),
        "opencl" if platform < 0 => {
            let (default_platform, _) = default.selector().rsplit_once(':').unwrap_or_default();
            format!("{default_platform}:{device}")
        }
        "opencl" => format!("opencl:{platform}:{}", device.max(0)),
        backend => format!("{backend}:{}", device.max(0)),
    })
}

fn shared_stream() -> Result<Stream> {
    let Ok(object) = gpurt_device_t::get(DEVICE.load(SeqCst)) else {
        let message = "runtime_init has not been called, or runtime_fini has closed the device";
        return Err(Error::new(ErrorKind::NoDevice, message));
    };
    Ok(object.device.stream())
}
