//! What `runtime.h` is made of: one device for the whole process, and calls that have finished when they return.

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::io::Write;
use std::sync::atomic::{AtomicPtr, Ordering::SeqCst};

use gpu_runtime::{Error, ErrorKind, MemoryKind, Result, Stream};

use crate::copies::{self, gpurt_memcpy_kind_t};
use crate::devices::{self, gpurt_device_t};
use crate::error::{self, GPURT_SUCCESS, entry, gpurt_error_t, invalid};
use crate::handles::Handle;
use crate::pointers::give;
use crate::routines::gpurt_routines_t;
use crate::streams::gpurt_stream_t;
use crate::{allocations, foreign};

static DEVICE: AtomicPtr<gpurt_device_t> = AtomicPtr::new(std::ptr::null_mut());

thread_local! {
    /// For each `call_kernel` that is under way, its stream, if it had one.
    static CALLS: RefCell<Vec<Option<Stream>>> = const { RefCell::new(Vec::new()) };
}

/// The functions from here on serve runtime.h, which describes them.
#[unsafe(no_mangle)]
pub extern "C" fn gpurt_shim_init(platform: c_int, device: c_int) -> gpurt_error_t {
    entry(|| {
        let already = || invalid("runtime_init has been called already");
        if stream().is_ok() {
            return Err(already());
        }
        let default = gpu_runtime::default_device()?;
        let selector = match default.backend() {
            _ if platform < 0 && device < 0 => default.selector().to_owned(),
            "opencl" if platform < 0 => {
                format!("{}:{device}", default.selector().rsplit_once(':').unwrap_or_default().0)
            }
            "opencl" => format!("opencl:{platform}:{}", device.max(0)),
            backend => format!("{backend}:{}", device.max(0)),
        };
        let opened = devices::open(Some(&selector), gpurt_routines_t::default())?;
        // What is there may be a device that the program has closed by its handle.
        let replace = |held| gpurt_device_t::get(held).is_err().then_some(opened);
        DEVICE
            .try_update(SeqCst, SeqCst, replace)
            .map(drop)
            .or_else(|_| devices::close(opened).and(Err(already())))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn gpurt_shim_fini() -> gpurt_error_t {
    entry(|| {
        stream().map(drop).and_then(|()| devices::close(DEVICE.swap(std::ptr::null_mut(), SeqCst)))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn gpurt_shim_device() -> *mut gpurt_device_t {
    DEVICE.load(SeqCst)
}

#[unsafe(no_mangle)]
pub extern "C" fn gpurt_shim_stream() -> *mut gpurt_stream_t {
    gpurt_device_t::get(DEVICE.load(SeqCst)).map_or(std::ptr::null_mut(), |opened| opened.stream())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_shim_malloc(
    pointer: *mut *mut c_void,
    bytes: usize,
    shared: bool,
) -> gpurt_error_t {
    // SAFETY: the caller vouches for the pointers.
    entry(|| unsafe {
        give(pointer, || {
            allocations::allocate(
                &stream()?,
                if shared { MemoryKind::Managed } else { MemoryKind::Device },
                bytes,
            )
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
    // SAFETY: the caller vouches for the pointers.
    entry(|| unsafe {
        let stream = stream()?;
        let mapped: Vec<_> = [dst.cast_const(), src]
            .into_iter()
            .filter_map(allocations::at)
            .filter(|it| it.unmap())
            .collect();
        // An empty foreign call puts the copy behind kernels on the null stream, as cudaMemcpy is.
        let copied = stream
            .foreign()
            .run(|_| Ok(()))
            .and_then(|()| copies::copy(&stream, (dst, bytes), (src, bytes), [bytes, 1], kind))
            .and_then(|()| stream.synchronize());
        copied.and(mapped.iter().try_for_each(|it| it.map()))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn gpurt_shim_call_begin() -> gpurt_error_t {
    entry(|| {
        let stream = stream().ok();
        CALLS.with_borrow_mut(|calls| calls.push(stream.clone()));
        let Some(stream) = stream else { return Ok(()) };
        allocations::needing_mapping(stream.device()).iter().for_each(|it| _ = it.unmap());
        foreign::begin(stream, 0)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn gpurt_shim_call_end() -> gpurt_error_t {
    entry(|| {
        let Some(stream) = CALLS.with_borrow_mut(Vec::pop).flatten() else { return Ok(()) };
        foreign::end()?;
        // The library that an outer call has entered may still use them.
        if CALLS.with_borrow(|calls| !calls.is_empty()) {
            return Ok(());
        }
        allocations::needing_mapping(stream.device()).iter().try_for_each(|it| it.map())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_shim_exit_on(error: gpurt_error_t, domain: *const c_char) {
    if error != GPURT_SUCCESS {
        // SAFETY: the caller vouches for the domain, and a name is static.
        let (domain, name) = unsafe {
            (
                domain.as_ref().map_or(c"gpu-runtime", |it| CStr::from_ptr(it)),
                CStr::from_ptr(error::gpurt_error_name(error)),
            )
        };
        let _ = writeln!(
            std::io::stderr(),
            "{}: {}: {}",
            domain.to_string_lossy(),
            name.to_string_lossy(),
            error::explain(error)
        );
        std::process::exit(1);
    }
}

fn stream() -> Result<Stream> {
    let none = |_| {
        Error::new(ErrorKind::NoDevice, "runtime_init has not been called, or runtime_fini has")
    };
    gpurt_device_t::get(DEVICE.load(SeqCst)).map(|opened| opened.device.stream()).map_err(none)
}
