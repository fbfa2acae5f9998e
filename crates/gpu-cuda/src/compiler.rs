//! Compiling with NVRTC, and loading the result.

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;

use cust::sys::{self, CUfunction_attribute::*, CUjit_option};
use gpu_core::{
    Binary, Compiler, KernelHandle, KernelResources, LoadedKernel, Memory, MemoryKind,
    ModuleHandle, Result, Source,
};
use gpu_cxx::{Rtc, Target};

use crate::backend::LANE_COUNT;
use crate::context::CudaContext;
use crate::image::Image;
use crate::status::call;
use crate::{nvrtc, toolkit};

/// Compiles `source` for a compute `capability`, as 10 x major + minor, with an NVRTC of at most that major version.
pub(crate) fn compile_for(capability: u32, newest: u32, source: &Source) -> Result<Binary> {
    let nvrtc = nvrtc::for_capability(capability, newest)?;
    let supported = nvrtc.capability;
    // A cubin needs no JIT, so it also loads on a driver that is a little older than NVRTC.
    let (architecture, output) = if supported == capability {
        (format!("-arch=sm_{supported}"), "CUBIN")
    } else {
        (format!("-arch=compute_{supported}"), "PTX")
    };
    let target = Target {
        architecture,
        no_contraction: "--fmad=false",
        fast_divide_sqrt: &["--prec-div=false", "--prec-sqrt=false"],
        toolkit_headers: toolkit::header_folders(&nvrtc.path),
        output,
        lane_count: LANE_COUNT,
    };
    nvrtc.compiler.compile(source, &target).map_err(toolkit::with_installation_hint)
}

/// Returns the driver's major version. It cannot load the output of a newer NVRTC.
fn driver_major() -> Result<u32> {
    Ok(crate::backend::driver_version()?.unsigned_abs() / 1000)
}

// SAFETY: NVRTC produces only device code, and the signatures are read from that code's symbols.
unsafe impl Compiler for CudaContext {
    fn compile(&self, source: &Source) -> Result<Binary> {
        compile_for(self.compute_capability, driver_major()?, source)
    }

    // NVRTC is identified by its files. Loading it to ask for its version would take longer than all the rest of
    // starting a program whose kernels are cached.
    fn identity(&self) -> Option<String> {
        Some(
            gpu_loader::fingerprint(&nvrtc::candidates(driver_major().ok()?))
                + &Rtc::fixed_inputs(),
        )
    }

    fn environment(&self) -> Result<gpu_core::CompilerEnvironment> {
        let mut environment =
            gpu_core::CompilerEnvironment::with_options_from(&["NVRTC_APPEND_FLAGS"]);
        environment.system_paths = toolkit::all_header_folders(&nvrtc::candidates(driver_major()?));
        Ok(environment)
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
        // SAFETY: the caller guarantees that the image is well formed, the options describe `log`, and the module is
        // unloaded only if it is not returned.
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
                listed.into_iter().map(|info| self.load_kernel(module, info)).collect()
            });
            let kernels = kernels.inspect_err(|_| _ = sys::cuModuleUnload(module))?;
            Ok((ModuleHandle(module as usize), kernels))
        })
    }

    unsafe fn global(&self, module: ModuleHandle, name: &CStr) -> Result<Memory> {
        let mut address = 0;
        let mut bytes = 0;
        // SAFETY: the module is live, and the pointers are to locals.
        self.bound(|| unsafe {
            call!(cuModuleGetGlobal_v2(&mut address, &mut bytes, module.0 as _, name.as_ptr()))
        })?;
        Ok(Memory::at_address(address as usize, bytes, MemoryKind::Device))
    }

    unsafe fn kernel_resources(&self, kernel: KernelHandle) -> Result<KernelResources> {
        let get = |which| {
            let mut value = 0;
            // SAFETY: the kernel is live, and the pointer is to a local.
            self.bound(|| unsafe { call!(cuFuncGetAttribute(&mut value, which, kernel.0 as _)) })
                .map(|()| usize::try_from(value).ok())
        };
        let mut resources = KernelResources::default();
        resources.registers = get(CU_FUNC_ATTRIBUTE_NUM_REGS)?;
        resources.local_memory = get(CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)?;
        resources.shared_memory = get(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?;
        Ok(resources)
    }

    unsafe fn occupancy(
        &self,
        kernel: KernelHandle,
        group_size: u32,
        shared_bytes: u32,
    ) -> Result<Option<u32>> {
        let mut groups = 0;
        // SAFETY: the kernel is live, and the pointer is to a local.
        self.bound(|| unsafe {
            call!(cuOccupancyMaxActiveBlocksPerMultiprocessor(
                &mut groups,
                kernel.0 as _,
                group_size as i32,
                shared_bytes as usize
            ))
        })?;
        Ok(u32::try_from(groups).ok())
    }

    unsafe fn unload(&self, module: ModuleHandle) -> Result<()> {
        // SAFETY: the module is live and idle.
        self.bound(|| unsafe { call!(cuModuleUnload(module.0 as _)) })
    }
}
