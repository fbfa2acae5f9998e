//! Validating PTX, cubins and fatbins, and loading the kernels in them.

use std::borrow::Cow;
use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::ptr::{null, null_mut};

use cust::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN;
use cust::sys::CUfunction_attribute::*;
use cust::sys::{CUfunction, CUmodule};
use gpu_core::{Error, ErrorKind, KernelHandle, KernelInfo, LoadedKernel, Result};

use crate::context::CudaContext;
use crate::driver::DRIVER;
use crate::status::call;

const FATBIN_MAGIC: [u8; 4] = 0xba55_ed50_u32.to_le_bytes();

/// A module image. The driver takes an image without a length, so `new` checks that it is not truncated.
pub(crate) enum Image<'a> {
    Ptx(CString),
    Cubin(&'a [u8], Vec<KernelInfo>),
    Fatbin(&'a [u8]),
}

impl<'a> Image<'a> {
    pub(crate) fn new(bytes: &'a [u8]) -> Result<Self> {
        let invalid = |why| Err(Error::new(ErrorKind::InvalidBinary, why));
        if bytes.starts_with(b"\x7fELF") {
            return Ok(Self::Cubin(bytes, gpu_cxx::kernels_in_object(bytes)?));
        }
        if bytes.starts_with(&FATBIN_MAGIC) {
            return match fatbin_size(bytes) {
                Some(size) if size <= bytes.len() as u64 => Ok(Self::Fatbin(bytes)),
                _ => invalid("the fatbin is cut short"),
            };
        }
        let text: Cow<'_, str> = String::from_utf8_lossy(bytes);
        match CString::new(text.trim_start_matches('\u{feff}').trim_end_matches('\0')) {
            Ok(ptx) if text.contains(".entry") || text.contains(".version") => Ok(Self::Ptx(ptx)),
            _ => invalid("the binary is not PTX, a cubin or a fatbin"),
        }
    }

    pub(crate) fn as_ptr(&self) -> *const c_void {
        match self {
            Self::Ptx(text) => text.as_ptr().cast(),
            Self::Cubin(bytes, _) | Self::Fatbin(bytes) => bytes.as_ptr().cast(),
        }
    }

    /// Lists the kernels in the image.
    ///
    /// # Safety
    /// The module was loaded from this image, and its context is current.
    pub(crate) unsafe fn kernels(self, module: CUmodule) -> Result<Vec<KernelInfo>> {
        match self {
            Self::Ptx(text) => Ok(gpu_cxx::kernels_in_ptx(&text.to_string_lossy())),
            Self::Cubin(_, kernels) => Ok(kernels),
            // SAFETY: passed on to the caller.
            Self::Fatbin(_) => unsafe { enumerate(module) }
                .map_err(|error| error.with_context("listing a fatbin's kernels needs CUDA 12.4")),
        }
    }
}

/// Reads a fatbin's total size from its header, which holds the header's size and then the size of the rest.
fn fatbin_size(bytes: &[u8]) -> Option<u64> {
    let header = u16::from_le_bytes(*bytes.get(6..)?.first_chunk()?);
    u64::from_le_bytes(*bytes.get(8..)?.first_chunk()?).checked_add(header.into())
}

impl CudaContext {
    /// Looks up a kernel in `module` and queries its limits.
    ///
    /// # Safety
    /// The module is live and its context is current.
    pub(crate) unsafe fn load_kernel(
        &self,
        module: CUmodule,
        mut info: KernelInfo,
    ) -> Result<LoadedKernel> {
        let symbol = CString::new(info.symbol.as_str()).unwrap_or_default();
        let max_shared = crate::backend::attribute(
            self.device,
            CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
        )?;
        let mut function = null_mut();
        let mut max_group_size = 0;
        let mut declared = 0;
        // SAFETY: the module is live, and the pointers are to locals.
        unsafe {
            call!(cuModuleGetFunction(&mut function, module, symbol.as_ptr()))?;
            call!(cuFuncGetAttribute(
                &mut max_group_size,
                CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
                function
            ))?;
            call!(cuFuncGetAttribute(
                &mut declared,
                CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
                function
            ))?;
            // Opting in to the maximum costs nothing until a launch uses the memory. Doing it here, once, avoids a race
            // between launches.
            let dynamic = max_shared.saturating_sub(declared as u32);
            call!(cuFuncSetAttribute(
                function,
                CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                dynamic as c_int
            ))?;
            gpu_cxx::add_passed_sizes(&mut info, || param_sizes(function));
            Ok(LoadedKernel::new(
                info,
                KernelHandle(function as usize),
                max_group_size as u32,
                dynamic,
            ))
        }
    }
}

/// Returns the size of each of a kernel's parameters. It uses a CUDA 12.4 function that the bindings lack.
///
/// # Safety
/// The function is live and its context is current.
unsafe fn param_sizes(function: CUfunction) -> Option<Vec<usize>> {
    type GetParamInfo = unsafe extern "C" fn(CUfunction, usize, *mut usize, *mut usize) -> c_int;
    // `CUDA_ERROR_INVALID_VALUE`, which the driver returns for the index after the last parameter.
    const PAST_THE_LAST: c_int = 1;
    let mut sizes = Vec::new();
    let mut offset = 0;
    let mut size = 0;
    // SAFETY: the function has this type, and the pointers are to locals.
    unsafe {
        let get: GetParamInfo = DRIVER.library().ok()?.function("cuFuncGetParamInfo").ok()?;
        loop {
            match get(function, sizes.len(), &mut offset, &mut size) {
                0 => sizes.push(size),
                PAST_THE_LAST => return Some(sizes),
                _ => return None,
            }
        }
    }
}

/// Lists the kernels of a loaded module. It uses CUDA 12.4 functions that the bindings lack.
///
/// # Safety
/// The module is live and its context is current.
unsafe fn enumerate(module: CUmodule) -> Result<Vec<KernelInfo>> {
    type Count = unsafe extern "C" fn(*mut c_uint, CUmodule) -> c_int;
    type List = unsafe extern "C" fn(*mut CUfunction, c_uint, CUmodule) -> c_int;
    type Name = unsafe extern "C" fn(*mut *const c_char, CUfunction) -> c_int;
    let driver = DRIVER.library()?;
    let mut count = 0;
    let mut name = null();
    let check = |status| crate::status::check_code(status, "cuModuleEnumerateFunctions");
    // SAFETY: the functions have these types, `functions` has room for `count` entries, and a kernel's name lives as
    // long as its module.
    unsafe {
        check(driver.function::<Count>("cuModuleGetFunctionCount")?(&mut count, module))?;
        let mut functions = vec![null_mut(); count as usize];
        if count > 0 {
            check(driver.function::<List>("cuModuleEnumerateFunctions")?(
                functions.as_mut_ptr(),
                count,
                module,
            ))?;
        }
        let describe = |function| {
            check(driver.function::<Name>("cuFuncGetName")?(&mut name, function))?;
            Ok(gpu_cxx::describe(&CStr::from_ptr(name).to_string_lossy()))
        };
        functions.into_iter().map(describe).collect()
    }
}
