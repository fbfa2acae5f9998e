//! The functions behind `runtime.h`, which has one device for the whole process and only synchronous calls.

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::io::Write;
use std::sync::atomic::{AtomicPtr, Ordering::SeqCst};

use gpu_runtime::{Error, ErrorKind, MemoryKind, Result, Stream};
use parking_lot::Mutex;

use crate::arguments::{read_optional_str, write_output};
use crate::error_codes::{GPURT_SUCCESS, gpurt_error_name, gpurt_error_t, invalid};
use crate::handle_table::Handle;
use crate::handles::{gpurt_device_t, gpurt_stream_t};
use crate::kinds::{GPURT_DEVICE_TO_HOST, gpurt_memcpy_kind_t};
use crate::last_error::{self, entry_point};
use crate::{allocations, copies, foreign, open_devices, streams};

/// Held by `runtime_init` and `runtime_fini`.
static CHANGING: Mutex<()> = Mutex::new(());
/// The device that `runtime_init` opened. The handle is stale if the program has passed it to `gpurt_device_close`.
static DEVICE: AtomicPtr<gpurt_device_t> = AtomicPtr::new(std::ptr::null_mut());

thread_local! {
    /// The stream of each nested `call_kernel` on this thread, or `None` for one that began with no device open.
    static CALLS: RefCell<Vec<Option<Stream>>> = const { RefCell::new(Vec::new()) };
}

/// This function and the `gpurt_shim_*` functions after it implement runtime.h, which documents their behaviour.
#[unsafe(no_mangle)]
pub extern "C" fn gpurt_shim_init(platform: c_int, device: c_int) -> gpurt_error_t {
    // SAFETY: the backend may be null.
    unsafe { gpurt_shim_init_on(std::ptr::null(), platform, device) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_shim_init_on(
    backend: *const c_char,
    platform: c_int,
    device: c_int,
) -> gpurt_error_t {
    entry_point(|| {
        let _changing = CHANGING.lock();
        if shared_stream().is_ok() {
            return Err(invalid("runtime_init has been called already"));
        }
        // SAFETY: the header requires each pointer to be null or valid.
        let backend = unsafe { read_optional_str(backend, "the backend") }?;
        let selector = open_devices::selector_for(backend, platform, device)?;
        DEVICE.store(open_devices::open_process_default(Some(&selector))?, SeqCst);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn gpurt_shim_fini() -> gpurt_error_t {
    entry_point(|| {
        let _changing = CHANGING.lock();
        let device = shared_stream()?.device().clone();
        let leaked = allocations::leak_shared_of(&device);
        let closed = open_devices::close(DEVICE.swap(std::ptr::null_mut(), SeqCst));
        // Leaked memory keeps the device open, so its pool is emptied here.
        match leaked.and(closed).and(device.trim_pool()).and(device.close()) {
            // A destructor may call this after the exit has begun, and the system then releases everything.
            Err(error) if error.kind() == ErrorKind::ShuttingDown => Ok(()),
            outcome => outcome,
        }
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
    let stream = gpurt_shim_stream();
    if stream.is_null() {
        return entry_point(|| Err(not_open()));
    }
    // SAFETY: the header requires each pointer to be null or valid.
    match unsafe { copies::gpurt_memcpy(stream, dst, src, bytes, kind) } {
        // A copy to the host has waited already.
        GPURT_SUCCESS if kind != GPURT_DEVICE_TO_HOST => streams::gpurt_stream_synchronize(stream),
        status => status,
    }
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

#[unsafe(no_mangle)]
pub extern "C" fn gpurt_shim_has_returned(error: gpurt_error_t) -> bool {
    last_error::has_returned(error)
}

#[unsafe(no_mangle)]
pub extern "C" fn gpurt_shim_opencl_error_name(status: c_int) -> *const c_char {
    cfg_select! {
        feature = "opencl" => {
            /// The names that C has borrowed. There are few, since every unknown status has the same one.
            static NAMES: Mutex<Vec<std::ffi::CString>> = Mutex::new(Vec::new());
            let name = crate::arguments::to_c_string(cl3::error_codes::error_text(status));
            let mut names = NAMES.lock();
            match names.iter().find(|known| **known == name) {
                Some(known) => known.as_ptr(),
                None => names.push_mut(name).as_ptr(),
            }
        }
        _ => gpurt_error_name(status),
    }
}

fn shared_stream() -> Result<Stream> {
    let object = gpurt_device_t::get(DEVICE.load(SeqCst)).map_err(|_| not_open())?;
    Ok(object.device.stream())
}

fn not_open() -> Error {
    let message = "runtime_init has not been called, or runtime_fini has closed the device";
    Error::new(ErrorKind::NoDevice, message)
}
