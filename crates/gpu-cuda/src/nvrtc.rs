//! Finding an NVRTC that can compile for a device.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use gpu_core::{Error, ErrorKind, Result};
use gpu_cxx::Rtc;
use gpu_loader::Library;

/// The NVRTC libraries that have been loaded, by path. A failure is not cached, because it may be temporary.
static LOADED: Mutex<BTreeMap<PathBuf, Nvrtc>> = Mutex::new(BTreeMap::new());

#[derive(Clone)]
struct Nvrtc {
    compiler: Rtc,
    /// The compute capabilities that this NVRTC compiles for, as 10 x major + minor.
    architectures: Vec<u32>,
}

/// An NVRTC that can compile for a device.
pub(crate) struct Chosen {
    pub(crate) compiler: Rtc,
    /// The path or the bare name that it was loaded by.
    pub(crate) path: PathBuf,
    /// The highest capability that it supports, up to the device's.
    pub(crate) capability: u32,
}

/// Returns the newest NVRTC, up to the major version `newest`, that supports `capability` or an earlier one. Each major
/// release drops old GPUs, so two devices in one machine may get different compilers.
pub(crate) fn for_capability(capability: u32, newest: u32) -> Result<Chosen> {
    let mut rejected = Vec::new();
    for path in candidates(newest) {
        match Nvrtc::load(&path) {
            Err(reason) => rejected.push(reason),
            Ok(Nvrtc { compiler, architectures }) => {
                if let Some(&best) =
                    architectures.iter().filter(|&&supported| supported <= capability).max()
                {
                    return Ok(Chosen { compiler, path, capability: best });
                }
                let oldest = architectures.iter().min().unwrap_or(&0);
                rejected.push(format!("{} (it starts at sm_{oldest})", path.display()));
            }
        }
    }
    let message =
        format!("no NVRTC for sm_{capability} could be loaded; tried {}", rejected.join(", "));
    Err(Error::new(ErrorKind::Unsupported, message).with_hint(
        "kernels need NVRTC: install a release that supports this GPU, and set CUDA_PATH or \
         LD_LIBRARY_PATH if necessary",
    ))
}

/// Lists the paths at which to look for an NVRTC of at most the major version `newest`, newest version first.
pub(crate) fn candidates(newest: u32) -> Vec<PathBuf> {
    let versions = [
        (13, "libnvrtc.so.13", "nvrtc64_130_0.dll"),
        (12, "libnvrtc.so.12", "nvrtc64_120_0.dll"),
        (11, "libnvrtc.so.11.2", "nvrtc64_112_0.dll"),
        (0, "libnvrtc.so", "nvrtc.dll"),
    ];
    let names: Vec<&str> = versions
        .into_iter()
        .filter(|&(major, ..)| major <= newest)
        .map(|(_, unix, windows)| if cfg!(windows) { windows } else { unix })
        .collect();
    gpu_loader::in_roots(&names, &crate::toolkit::roots())
}

impl Nvrtc {
    /// Loads the NVRTC at `path`, once. The error names the file and says why it cannot be used.
    fn load(path: &Path) -> Result<Self, String> {
        let mut loaded = LOADED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(nvrtc) = loaded.get(path) {
            return Ok(nvrtc.clone());
        }
        let library = Library::load(path)?;
        let architectures = architectures(library)
            .map_err(|error| format!("{} ({})", path.display(), error.message()))?;
        load_builtins(library);
        // SAFETY: the library is NVRTC, so its functions have NVRTC's signatures.
        let nvrtc = Self { compiler: unsafe { Rtc::new(library, "nvrtc") }, architectures };
        loaded.insert(path.to_owned(), nvrtc.clone());
        Ok(nvrtc)
    }
}

fn architectures(nvrtc: Library) -> Result<Vec<u32>> {
    type Getter = unsafe extern "C" fn(*mut u32) -> c_int;
    let mut count = 0;
    // SAFETY: both functions take a pointer to `int`, and the second writes the number of values that the first
    // reported.
    unsafe {
        nvrtc.function::<Getter>("nvrtcGetNumSupportedArchs")?(&mut count);
        let mut list = vec![0; count as usize];
        nvrtc.function::<Getter>("nvrtcGetSupportedArchs")?(list.as_mut_ptr());
        Ok(list)
    }
}

/// Loads NVRTC's builtins library from NVRTC's own folder.
///
/// NVRTC opens that library by name, and some builds do not search their own folder for it. Loading it first works
/// because the system finds an already loaded library by name. If this fails, NVRTC searches and reports the result.
fn load_builtins(nvrtc: Library) {
    type GetVersion = unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int;
    let mut major = 0;
    let mut minor = 0;
    // SAFETY: the function has this type, and the pointers are to locals.
    unsafe {
        let Ok(get_version) = nvrtc.function::<GetVersion>("nvrtcVersion") else { return };
        get_version(&mut major, &mut minor);
    }
    let name = if cfg!(windows) {
        format!("nvrtc-builtins64_{major}{minor}.dll")
    } else {
        format!("libnvrtc-builtins.so.{major}.{minor}")
    };
    let _ = Library::load(&nvrtc.sibling(&name));
}
