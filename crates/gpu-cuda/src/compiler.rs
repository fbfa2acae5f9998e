//! Compiling with NVRTC, and loading the result.

use std::ffi::{CStr, c_int, c_void};
use std::path::PathBuf;
use std::ptr::null_mut;
use std::sync::LazyLock;

use cust::sys::{self, CUjit_option};
use gpu_core::{
    Binary, Compiler, Error, ErrorKind, LoadedKernel, Memory, MemoryKind, ModuleHandle, Result,
    Source,
};
use gpu_cxx::{Rtc, Target};
use gpu_loader::Library;

use crate::backend::LANE_COUNT;
use crate::context::CudaContext;
use crate::image::Image;
use crate::status::call;

static NVRTC: LazyLock<Result<Rtc>> = LazyLock::new(open_nvrtc);

// SAFETY: NVRTC makes only device code, and the signatures are read from its symbols.
unsafe impl Compiler for CudaContext {
    fn compile(&self, source: &Source) -> Result<Binary> {
        let nvrtc = NVRTC.clone()?;
        let ours = self.compute_capability;
        let best = architectures(nvrtc)?.into_iter().filter(|&known| known <= ours).max();
        let (architecture, output) = match best {
            // A cubin needs no JIT, so it also loads on a driver that is a little older than NVRTC.
            Some(best) if best == ours => (format!("-arch=sm_{ours}"), "CUBIN"),
            Some(best) => (format!("-arch=compute_{best}"), "PTX"),
            None => {
                return Err(Error::new(
                    ErrorKind::Unsupported,
                    format!("this NVRTC has dropped sm_{ours}"),
                )
                .with_hint("install the NVRTC of an older CUDA toolkit"));
            }
        };
        let no_contraction = "--fmad=false";
        nvrtc.compile(
            source,
            &Target { architecture, no_contraction, output, lane_count: LANE_COUNT },
        )
    }

    // Loading NVRTC to ask for its version would take longer than all the rest of a cached start.
    fn identity(&self) -> Option<String> {
        Some(gpu_loader::fingerprint(&nvrtc_candidates().ok()?) + gpu_cxx::GPU_PRELUDE)
    }

    fn environment(&self) -> Result<gpu_core::CompilerEnvironment> {
        Ok(gpu_core::CompilerEnvironment::with_options_from(&["NVRTC_APPEND_FLAGS"]))
    }

    unsafe fn load(&self, binary: &Binary) -> Result<(ModuleHandle, Vec<LoadedKernel>)> {
        let mut module = null_mut();
        let mut log = [0_u8; 4096];
        let mut options = [
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER,
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        ];
        let mut values = [log.as_mut_ptr().cast::<c_void>(), (log.len() - 1) as *mut c_void];
        let image = Image::new(&binary.image)?;
        // SAFETY: the caller vouches for the image, the options describe `log`, and the module is
        // unloaded only if it is not handed out.
        self.bound(|| unsafe {
            call!(cuModuleLoadDataEx(
                &mut module,
                image.as_ptr(),
                2,
                options.as_mut_ptr(),
                values.as_mut_ptr()
            ))
            .map_err(|error| {
                let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
                let context = format!("loading for sm_{} {log}", self.compute_capability);
                error.with_context(context.trim_end())
            })?;
            let listed = binary.kernels.clone().map_or_else(|| image.kernels(module), Ok);
            let kernels: Result<Vec<_>> = listed.and_then(|listed| {
                listed.into_iter().map(|info| self.prepare(module, info)).collect()
            });
            let kernels = kernels.inspect_err(|_| _ = sys::cuModuleUnload(module))?;
            Ok((ModuleHandle(module as usize), kernels))
        })
    }

    unsafe fn global(&self, module: ModuleHandle, name: &CStr) -> Result<Memory> {
        let (mut address, mut bytes) = (0, 0);
        // SAFETY: the module is live, and the pointers are to locals.
        self.bound(|| unsafe {
            call!(cuModuleGetGlobal_v2(&mut address, &mut bytes, module.0 as _, name.as_ptr()))
        })?;
        Ok(Memory::at_address(address as usize, bytes, MemoryKind::Device))
    }

    unsafe fn unload(&self, module: ModuleHandle) -> Result<()> {
        // SAFETY: the module is live and idle.
        self.bound(|| unsafe { call!(cuModuleUnload(module.0 as _)) })
    }
}

fn nvrtc_candidates() -> Result<Vec<PathBuf>> {
    let versions = [
        (13, "libnvrtc.so.13", "nvrtc64_130_0.dll"),
        (12, "libnvrtc.so.12", "nvrtc64_120_0.dll"),
        (11, "libnvrtc.so.11.2", "nvrtc64_112_0.dll"),
        (0, "libnvrtc.so", "nvrtc.dll"),
    ];
    // The driver cannot load what a newer major version makes.
    let driver = crate::backend::driver_version()? / 1000;
    let names: Vec<&str> = versions
        .into_iter()
        .filter(|&(major, ..)| major <= driver)
        .map(|(_, unix, windows)| if cfg!(windows) { windows } else { unix })
        .collect();
    Ok(gpu_loader::under_roots(&names, &["CUDA_PATH", "CUDA_HOME"], "/usr/local/cuda"))
}

fn open_nvrtc() -> Result<Rtc> {
    let library =
        Library::open("NVRTC", &nvrtc_candidates()?, ErrorKind::Unsupported).map_err(|error| {
            error.with_hint(
                "kernels need NVRTC: install it, and set CUDA_PATH or LD_LIBRARY_PATH if need be",
            )
        })?;
    // SAFETY: this is NVRTC.
    Ok(unsafe { Rtc::new(library, "nvrtc") })
}

fn architectures(nvrtc: Rtc) -> Result<Vec<u32>> {
    type Getter = unsafe extern "C" fn(*mut u32) -> c_int;
    let mut count = 0;
    // SAFETY: both functions take a pointer to `int`, and the second writes as many as the first said.
    unsafe {
        nvrtc.library().function::<Getter>("nvrtcGetNumSupportedArchs")?(&mut count);
        let mut list = vec![0; count as usize];
        nvrtc.library().function::<Getter>("nvrtcGetSupportedArchs")?(list.as_mut_ptr());
        Ok(list)
    }
}
