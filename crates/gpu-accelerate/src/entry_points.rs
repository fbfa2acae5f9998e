//! The driver's functions that the stand-in intercepts. Each takes the arguments of the driver's function of that name.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr::null_mut;

use crate::driver::{
    Context, LEGACY_STREAM, Ordinal, PER_THREAD_STREAM, SUCCESS, Status, Stream, real,
};
use crate::request::Place::{Device, Either, Host};
use crate::request::{Arguments, Linear, Memcpy2d, Memcpy3d};
use crate::staging::{self, Call};
use crate::{devices, registered, report};

/// The flags of `cuGetProcAddress` that choose what a null stream means.
const LEGACY: u64 = 1;
const PER_THREAD: u64 = 2;

/// An intercepted function, with the arguments for which `cuGetProcAddress` returns the driver's own.
struct Intercepted {
    name: &'static str,
    version: c_int,
    flags: u64,
    ours: *mut c_void,
}

// SAFETY: the pointer is to a function.
unsafe impl Sync for Intercepted {}

/// Exports each function as `gpu_accelerate_` and its name, and lists them all in `INTERCEPTED`. In a body, the given
/// name stands for a call of the real driver with the same arguments.
macro_rules! intercept {
    ($(
        $name:literal $([$function:ident, $version:literal, $flags:ident])+
        fn $parameters:tt |$real:ident, $default_stream:pat_param| $body:expr;
    )*) => {
        $($(intercept!(@one $function $flags $parameters $real $default_stream, $body);)+)*

        static INTERCEPTED: &[Intercepted] = &[$($(
            Intercepted { name: $name, version: $version, flags: $flags, ours: $function as _ },
        )+)*];
    };
    (@one $function:ident $flags:ident ($($parameter:ident: $type:ty),*) $real:ident $default_stream:pat_param, $body:expr) => {
        #[allow(non_snake_case)]
        #[unsafe(export_name = concat!("gpu_accelerate_", stringify!($function)))]
        unsafe extern "C" fn $function($($parameter: $type),*) -> Status {
            // SAFETY: the program vouches for its arguments, as it does to the driver.
            let $real = || unsafe { real!($function($($parameter => $type),*)) };
            let $default_stream = if $flags == PER_THREAD { PER_THREAD_STREAM } else { LEGACY_STREAM };
            #[allow(unused_unsafe)]
            // SAFETY: as above. Each body uses the arguments only as the driver would.
            unsafe { $body }
        }
    };
}

intercept! {
    "cuMemcpy" [cuMemcpy, 11030, LEGACY] [cuMemcpy_ptds, 11030, PER_THREAD]
    fn(dst: usize, src: usize, bytes: usize) |real, default| {
        copy(Some(&Linear { dst: (Either, dst), src: (Either, src), bytes }), default, None, real)
    };
    "cuMemcpyAsync" [cuMemcpyAsync, 11030, LEGACY] [cuMemcpyAsync_ptsz, 11030, PER_THREAD]
    fn(dst: usize, src: usize, bytes: usize, stream: Stream) |real, default| {
        copy(Some(&Linear { dst: (Either, dst), src: (Either, src), bytes }), default, Some(stream), real)
    };
    "cuMemcpyHtoD" [cuMemcpyHtoD_v2, 11030, LEGACY] [cuMemcpyHtoD_v2_ptds, 11030, PER_THREAD]
    fn(dst: usize, src: usize, bytes: usize) |real, default| {
        copy(Some(&Linear { dst: (Device, dst), src: (Host, src), bytes }), default, None, real)
    };
    "cuMemcpyHtoDAsync" [cuMemcpyHtoDAsync_v2, 11030, LEGACY] [cuMemcpyHtoDAsync_v2_ptsz, 11030, PER_THREAD]
    fn(dst: usize, src: usize, bytes: usize, stream: Stream) |real, default| {
        copy(Some(&Linear { dst: (Device, dst), src: (Host, src), bytes }), default, Some(stream), real)
    };
    "cuMemcpyDtoH" [cuMemcpyDtoH_v2, 11030, LEGACY] [cuMemcpyDtoH_v2_ptds, 11030, PER_THREAD]
    fn(dst: usize, src: usize, bytes: usize) |real, default| {
        copy(Some(&Linear { dst: (Host, dst), src: (Device, src), bytes }), default, None, real)
    };
    "cuMemcpyDtoHAsync" [cuMemcpyDtoHAsync_v2, 11030, LEGACY] [cuMemcpyDtoHAsync_v2_ptsz, 11030, PER_THREAD]
    fn(dst: usize, src: usize, bytes: usize, stream: Stream) |real, default| {
        copy(Some(&Linear { dst: (Host, dst), src: (Device, src), bytes }), default, Some(stream), real)
    };

    "cuMemcpy2D" [cuMemcpy2D_v2, 11030, LEGACY] [cuMemcpy2D_v2_ptds, 11030, PER_THREAD]
    fn(rows: *const Memcpy2d) |real, default| copy(rows.as_ref(), default, None, real);
    "cuMemcpy2DUnaligned" [cuMemcpy2DUnaligned_v2, 11030, LEGACY] [cuMemcpy2DUnaligned_v2_ptds, 11030, PER_THREAD]
    fn(rows: *const Memcpy2d) |real, default| copy(rows.as_ref(), default, None, real);
    "cuMemcpy2DAsync" [cuMemcpy2DAsync_v2, 11030, LEGACY] [cuMemcpy2DAsync_v2_ptsz, 11030, PER_THREAD]
    fn(rows: *const Memcpy2d, stream: Stream) |real, default| copy(rows.as_ref(), default, Some(stream), real);
    "cuMemcpy3D" [cuMemcpy3D_v2, 11030, LEGACY] [cuMemcpy3D_v2_ptds, 11030, PER_THREAD]
    fn(layers: *const Memcpy3d) |real, default| copy(layers.as_ref(), default, None, real);
    "cuMemcpy3DAsync" [cuMemcpy3DAsync_v2, 11030, LEGACY] [cuMemcpy3DAsync_v2_ptsz, 11030, PER_THREAD]
    fn(layers: *const Memcpy3d, stream: Stream) |real, default| copy(layers.as_ref(), default, Some(stream), real);

    "cuMemHostRegister" [cuMemHostRegister_v2, 11030, LEGACY] [cuMemHostRegister, 4000, LEGACY]
    fn(start: usize, bytes: usize, flags: c_uint) |real, _| on_success(real(), || registered::add(start));
    "cuMemHostUnregister" [cuMemHostUnregister, 11030, LEGACY]
    fn(start: usize) |real, _| on_success(real(), || registered::remove(start));

    "cuDevicePrimaryCtxRetain" [cuDevicePrimaryCtxRetain, 11030, LEGACY]
    fn(context: *mut Context, device: Ordinal) |real, _| {
        report::note_use();
        on_success(real(), || devices::retained(device, *context))
    };
    "cuDevicePrimaryCtxRelease" [cuDevicePrimaryCtxRelease_v2, 11030, LEGACY] [cuDevicePrimaryCtxRelease, 7000, LEGACY]
    fn(device: Ordinal) |real, _| {
        devices::before_release(device);
        real()
    };
    "cuDevicePrimaryCtxReset" [cuDevicePrimaryCtxReset_v2, 11030, LEGACY] [cuDevicePrimaryCtxReset, 7000, LEGACY]
    fn(device: Ordinal) |real, _| {
        devices::before_reset(device);
        real()
    };

    // The CUDA runtime finds all the driver's functions through this one, and this one through itself.
    "cuGetProcAddress" [cuGetProcAddress, 11030, LEGACY]
    fn(name: *const c_char, address: *mut *mut c_void, version: c_int, flags: u64) |real, _| {
        on_success(real(), || substitute(name, address))
    };
    "cuGetProcAddress" [cuGetProcAddress_v2, 12000, LEGACY]
    fn(name: *const c_char, address: *mut *mut c_void, version: c_int, flags: u64, result: *mut c_int) |real, _| {
        on_success(real(), || substitute(name, address))
    };
}

/// Stages the copy, or calls `real`. `stream` is `None` for a synchronous function.
///
/// # Safety
/// As for [`staging::try_copy`].
#[inline]
unsafe fn copy(
    arguments: Option<&impl Arguments>,
    default_stream: Stream,
    stream: Option<Stream>,
    real: impl FnOnce() -> Status,
) -> Status {
    let call = Call {
        stream: stream.filter(|&stream| stream != 0).unwrap_or(default_stream),
        is_async: stream.is_some(),
    };
    // SAFETY: passed on to the caller.
    let is_done = arguments.is_some_and(|it| unsafe { staging::try_copy(it, call) });
    if is_done { SUCCESS } else { real() }
}

fn on_success(status: Status, then: impl FnOnce()) -> Status {
    if status == SUCCESS {
        then();
    }
    status
}

/// Replaces the function that the driver has found for `name`, if it is one that is intercepted.
///
/// The name is not enough, since a later driver may give it a function with other parameters. So the driver is asked
/// again for the version that ours implements, and the two addresses must agree.
///
/// # Safety
/// The driver's `cuGetProcAddress` has just accepted both pointers.
unsafe fn substitute(name: *const c_char, address: *mut *mut c_void) {
    report::note_use();
    if name.is_null() || address.is_null() {
        return;
    }
    // SAFETY: the driver has read the name, and has written the address.
    let (text, found) = unsafe { (CStr::from_ptr(name).to_bytes(), *address) };
    let is_found = |it: &&Intercepted| {
        let mut known = null_mut();
        // SAFETY: the name is valid, and the pointer is to a local.
        let status = unsafe {
            real!(cuGetProcAddress(
                name => *const c_char,
                &mut known => *mut *mut c_void,
                it.version => c_int,
                it.flags => u64,
            ))
        };
        status == SUCCESS && known == found && !found.is_null()
    };
    if let Some(it) = INTERCEPTED.iter().filter(|it| it.name.as_bytes() == text).find(is_found) {
        // SAFETY: as above.
        unsafe { *address = it.ours };
    }
}
