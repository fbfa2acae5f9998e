//! Finding the hiprtc that matches the HIP runtime, and the processors that it supports.

use std::ffi::{CStr, c_char, c_int};
use std::path::PathBuf;
use std::sync::OnceLock;

use gpu_core::{ErrorKind, Result};
use gpu_cxx::Rtc;
use gpu_loader::Library;

use crate::backend::runtime_version;
use crate::driver::{DRIVER, in_installations};

/// Loads hiprtc once. A failure is not cached, because it may be temporary.
pub(crate) fn load() -> Result<Rtc> {
    static LOADED: OnceLock<Rtc> = OnceLock::new();
    if let Some(&hiprtc) = LOADED.get() {
        return Ok(hiprtc);
    }
    let runtime = DRIVER.library()?;
    // SAFETY: any symbol can be read as an untyped pointer, and this one is not called.
    let in_runtime = unsafe { runtime.function::<*const ()>("hiprtcCreateProgram") }.is_ok();
    // In ROCm 5 the runtime library contains hiprtc too, and early releases have no separate library.
    let library = if in_runtime && runtime_version()?.0 == 5 {
        Library::load(&runtime.sibling("libhiprtc.so.5")).unwrap_or(runtime)
    } else {
        Library::open("hiprtc", &candidates()?, ErrorKind::Unsupported).map_err(|error| {
            error.with_hint("kernels need it: install all of ROCm's HIP, or set HIP_PATH")
        })?
    };
    // SAFETY: the library is hiprtc, whose functions have the same signatures as NVRTC's.
    Ok(*LOADED.get_or_init(|| unsafe { Rtc::new(library, "hiprtc") }))
}

/// Lists the paths at which to look for a hiprtc of the runtime's major version, starting in the runtime's folder.
pub(crate) fn candidates() -> Result<Vec<PathBuf>> {
    let names = if cfg!(windows) {
        versioned_dlls("hiprtc")?
    } else {
        vec![format!("libhiprtc.so.{}", runtime_version()?.0)]
    };
    let names: Vec<&str> = names.iter().map(String::as_str).collect();
    let mut candidates = DRIVER.library()?.siblings(&[names[0], "libhiprtc.so"]);
    for path in in_installations(&names) {
        if !candidates.contains(&path) {
            candidates.push(path);
        }
    }
    Ok(candidates)
}

/// Returns the processors that `hiprtc` compiles for. Returns `None` if comgr, the library that does hiprtc's
/// compiling, cannot be queried.
pub(crate) fn known_processors(hiprtc: Rtc) -> Option<&'static [String]> {
    static KNOWN: OnceLock<Vec<String>> = OnceLock::new();
    if KNOWN.get().is_none() {
        let _ = KNOWN.set(ask_comgr(hiprtc.library()).ok()?);
    }
    KNOWN.get().map(Vec::as_slice)
}

/// Lists the DLL names that a library of the HIP SDK may have, starting with the runtime's own version. On Windows the
/// runtime comes with the display driver, but the compiler comes with an SDK whose minor version may differ.
fn versioned_dlls(library: &str) -> Result<Vec<String>> {
    let (major, minor) = runtime_version()?;
    let minors = [minor].into_iter().chain((0..10).rev().filter(|&other| other != minor));
    Ok(minors.map(|minor| format!("{library}{major:02}{minor:02}.dll")).collect())
}

/// Loads comgr and lists its processors. hiprtc opens comgr by name, so loading it from hiprtc's folder also lets
/// hiprtc find it.
fn ask_comgr(hiprtc: Library) -> Result<Vec<String>> {
    let dlls = versioned_dlls("amd_comgr")?;
    let names = if cfg!(windows) {
        dlls.iter().map(String::as_str).collect()
    } else {
        vec!["libamd_comgr.so.3", "libamd_comgr.so.2", "libamd_comgr.so"]
    };
    let candidates = [hiprtc.siblings(&names), DRIVER.library()?.siblings(&names)].concat();
    let comgr = Library::open("comgr", &candidates, ErrorKind::Unsupported)?;
    // SAFETY: the functions have these types, and each name that comgr returns is a static string.
    unsafe {
        let get_count: unsafe extern "C" fn(*mut usize) -> c_int =
            comgr.function("amd_comgr_get_isa_count")?;
        let get_name: unsafe extern "C" fn(usize, *mut *const c_char) -> c_int =
            comgr.function("amd_comgr_get_isa_name")?;
        let mut count = 0;
        let mut name = std::ptr::null();
        get_count(&mut count);
        let names = (0..count).filter_map(|index| match get_name(index, &mut name) {
            0 => Some(CStr::from_ptr(name)),
            _ => None,
        });
        // A name looks like `amdgcn-amd-amdhsa--gfx90a`.
        Ok(names
            .filter_map(|name| Some(name.to_str().ok()?.split_once("--")?.1.to_owned()))
            .collect())
    }
}
