//! Finding the driver that the command would load without us.

use std::ffi::{CStr, OsStr, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::installation;

pub enum Driver {
    Missing,
    Real(RealDriver),
    /// An outer `gpu-runtime run` has put this folder on the search path.
    StandIn(PathBuf),
}

#[derive(Hash)]
pub struct RealDriver {
    /// The path at which the loader found `libcuda.so.1`. Links are not followed, so it outlasts a driver update.
    pub path: PathBuf,
    /// Whether the name `libcuda.so`, which some programs try first, gives the same library.
    pub has_short_name: bool,
}

/// Asks the dynamic loader, by loading the driver. That does not initialise CUDA.
pub fn find() -> Driver {
    let Some(library) = load(c"libcuda.so.1") else { return Driver::Missing };
    let Some(path) = path_of(library) else { return Driver::Missing };
    match installation::folder_of(&path) {
        Some(folder) => Driver::StandIn(folder),
        None => {
            let has_short_name = load(c"libcuda.so") == Some(library);
            Driver::Real(RealDriver { path, has_short_name })
        }
    }
}

fn load(name: &CStr) -> Option<*mut c_void> {
    // SAFETY: the library is NVIDIA's or ours, and their initialisers are sound to run.
    Some(unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY) }).filter(|it| !it.is_null())
}

fn path_of(library: *mut c_void) -> Option<PathBuf> {
    /// The start of `struct link_map`.
    #[repr(C)]
    struct LinkMap {
        base: usize,
        name: *const libc::c_char,
    }

    let mut map: *const LinkMap = std::ptr::null();
    // SAFETY: the handle is open and is never closed, so its map and the name in it stay valid.
    let name = unsafe {
        if libc::dlinfo(library, libc::RTLD_DI_LINKMAP, (&raw mut map).cast()) != 0 {
            return None;
        }
        CStr::from_ptr((*map).name)
    };
    std::path::absolute(Path::new(OsStr::from_bytes(name.to_bytes()))).ok()
}
