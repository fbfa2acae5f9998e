//! Compiling with hiprtc, and loading the result.

use std::ffi::{CStr, CString};
use std::ptr::null_mut;
use std::sync::Mutex;

use gpu_core::{
    Binary, Compiler, Error, ErrorKind, KernelHandle, KernelInfo, KernelResources, LoadedKernel,
    Memory, MemoryKind, ModuleHandle, Result, Source,
};
use gpu_cxx::{Rtc, Target};
use hip_runtime_sys::{self as sys, hipFunction_attribute::*, hipModule_t};

use crate::context::HipContext;
use crate::driver::header_folders;
use crate::hiprtc;
use crate::status::call;

/// Compiles `source` for an `architecture` such as `gfx90a`. It needs ROCm's libraries, but no GPU.
///
/// # Errors
/// [`Unsupported`](ErrorKind::Unsupported) if hiprtc is missing or does not support the architecture.
pub fn compile_for(architecture: &str, source: &Source) -> Result<Binary> {
    let hiprtc = hiprtc::load()?;
    let processor = architecture.split(':').next().unwrap_or_default();
    // hiprtc crashes on an unknown processor name.
    if let Some(known) = hiprtc::known_processors(hiprtc)
        && !known.iter().any(|name| name == processor)
    {
        let message =
            format!("this ROCm cannot compile for `{architecture}`; it knows {}", known.join(", "));
        return Err(Error::new(ErrorKind::Unsupported, message).with_hint("update ROCm"));
    }
    let target = Target {
        architecture: format!("--gpu-architecture={architecture}"),
        no_contraction: "-ffp-contract=off",
        fast_divide_sqrt: &["-fno-hip-fp32-correctly-rounded-divide-sqrt"],
        toolkit_headers: header_folders(),
        output: "Code",
        lane_count: crate::backend::lane_count(architecture),
    };
    // hiprtc 5.2 crashes when two threads compile at once.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let (major, _) = crate::backend::runtime_version()?;
    let _guard = if major == 5 { Some(ONE_AT_A_TIME.lock()) } else { None };
    hiprtc.compile(source, &target)
}

// SAFETY: hiprtc produces only device code, and the signatures are read from that code's symbols.
unsafe impl Compiler for HipContext {
    fn compile(&self, source: &Source) -> Result<Binary> {
        self.bound(|| compile_for(&self.architecture, source))
    }

    fn identity(&self) -> Option<String> {
        let options =
            ["HIPRTC_COMPILE_OPTIONS_APPEND", "HIPRTC_LINK_OPTIONS_APPEND"].map(std::env::var_os);
        let runtime = crate::backend::full_version().ok()?;
        let files = gpu_loader::fingerprint(&hiprtc::candidates().ok()?);
        Some(format!("{runtime} {options:?}\n{files}{}", Rtc::fixed_inputs()))
    }

    fn environment(&self) -> Result<gpu_core::CompilerEnvironment> {
        let options = [
            "HIPRTC_COMPILE_OPTIONS_APPEND",
            "HIPRTC_LINK_OPTIONS_APPEND",
            "AMD_COMGR_DRIVER_OPTIONS_APPEND",
        ];
        let settings = ["HIPRTC_", "HIP_PATH", "HIP_DEVICE_LIB_PATH", "ROCM_PATH", "LLVM_PATH"];
        let mut environment = gpu_core::CompilerEnvironment::with_options_from(&options)
            .with_settings_from(&settings)
            .with_clangs_paths();
        environment.system_paths.extend(header_folders());
        Ok(environment)
    }

    unsafe fn load(&self, binary: &Binary) -> Result<(ModuleHandle, Vec<LoadedKernel>)> {
        let plain = crate::bundle::decompress(&binary.image)?;
        let image = crate::bundle::unbundle(&plain, &self.architecture)?;
        let listed = binary.kernels.clone().map_or_else(|| crate::image::kernels(image), Ok)?;
        // The module keeps a copy of the image, because HIP may read it as late as a kernel's first launch.
        let mut loaded = Box::new(LoadedModule { module: null_mut(), image: image.to_vec() });
        // SAFETY: the caller guarantees that the image is well formed, and the module is unloaded only if it is not
        // returned.
        let kernels = self.bound(|| unsafe {
            call!(hipModuleLoadData(&mut loaded.module, loaded.image.as_ptr().cast())).map_err(
                |error| error.with_context(format_args!("loading for {}", self.architecture)),
            )?;
            let kernels: Result<Vec<_>> = listed
                .into_iter()
                .map(|info| load_kernel(loaded.module, info, self.shared_memory))
                .collect();
            kernels.inspect_err(|_| _ = sys::hipModuleUnload(loaded.module))
        })?;
        Ok((ModuleHandle(Box::into_raw(loaded) as usize), kernels))
    }

    unsafe fn global(&self, module: ModuleHandle, name: &CStr) -> Result<Memory> {
        let mut pointer = null_mut();
        let mut bytes = 0;
        // SAFETY: a live handle is the box that `load` created, and the pointers are to locals.
        self.bound(|| unsafe {
            let module = (*(module.0 as *const LoadedModule)).module;
            call!(hipModuleGetGlobal(&mut pointer, &mut bytes, module, name.as_ptr()))
        })?;
        Ok(Memory::at_address(pointer as usize, bytes, MemoryKind::Device))
    }

    unsafe fn kernel_resources(&self, kernel: KernelHandle) -> Result<KernelResources> {
        let get = |which| {
            let mut value = 0;
            // SAFETY: the kernel is live, and the pointer is to a local.
            self.bound(|| unsafe { call!(hipFuncGetAttribute(&mut value, which, kernel.0 as _)) })
                .map(|()| usize::try_from(value).ok())
        };
        let mut resources = KernelResources::default();
        resources.registers = get(HIP_FUNC_ATTRIBUTE_NUM_REGS)?;
        resources.local_memory = get(HIP_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)?;
        resources.shared_memory = get(HIP_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?;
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
            call!(hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(
                &mut groups,
                kernel.0 as _,
                group_size as i32,
                shared_bytes as usize
            ))
        })?;
        Ok(u32::try_from(groups).ok())
    }

    unsafe fn unload(&self, module: ModuleHandle) -> Result<()> {
        // SAFETY: the handle is the box that `load` created, and its module is idle.
        unsafe {
            let loaded = Box::from_raw(module.0 as *mut LoadedModule);
            self.bound(|| call!(hipModuleUnload(loaded.module)))
        }
    }
}

/// The state that a `ModuleHandle` points to.
struct LoadedModule {
    module: hipModule_t,
    image: Vec<u8>,
}

/// Looks up a kernel in `module` and queries its limits.
///
/// # Safety
/// The module is live and its device is current.
unsafe fn load_kernel(
    module: hipModule_t,
    info: KernelInfo,
    shared_memory: u32,
) -> Result<LoadedKernel> {
    let symbol = CString::new(info.symbol.as_str()).unwrap_or_default();
    let mut function = null_mut();
    let mut max_group_size = 0;
    let mut declared = 0;
    // SAFETY: the module is live, and the pointers are to locals.
    unsafe {
        call!(hipModuleGetFunction(&mut function, module, symbol.as_ptr()))?;
        call!(hipFuncGetAttribute(
            &mut max_group_size,
            HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
            function
        ))?;
        call!(hipFuncGetAttribute(&mut declared, HIP_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function))?;
    }
    let dynamic = shared_memory.saturating_sub(declared as u32);
    Ok(LoadedKernel::new(info, KernelHandle(function as usize), max_group_size as u32, dynamic))
}
