//! Entry points that compile and load modules, and reach their kernels and global variables.

use std::ffi::{c_char, c_uint, c_void};

use gpu_runtime::{Language, Result, Source};

use crate::arguments::{read_c_string, read_slice, read_str, write_output};
use crate::error_codes::{gpurt_error_t, invalid};
use crate::handle_table::Handle;
use crate::handles::{gpurt_device_t, gpurt_kernel_t, gpurt_module_t, gpurt_stream_t};
use crate::last_error::entry_point;
use crate::open_devices::{get_device, get_stream};

/// A flag of `gpurt_compile`: the source is CUDA C++, and is compiled without the portable prelude.
pub const GPURT_SOURCE_CUDA: c_uint = 1;
/// A flag of `gpurt_compile`: the source is HIP C++, and is compiled without the portable prelude.
pub const GPURT_SOURCE_HIP: c_uint = 2;
/// A flag of `gpurt_compile`: the source is OpenCL C, and is compiled without the portable prelude.
pub const GPURT_SOURCE_OPENCL: c_uint = 4;
/// A flag of `gpurt_compile`: never fuse a multiplication and an addition, except where the source calls `fma`.
pub const GPURT_NO_CONTRACTION: c_uint = 8;
/// A flag of `gpurt_compile`: `float` division and `sqrt` may be approximate, which is faster on a GPU.
pub const GPURT_FAST_DIVIDE_SQRT: c_uint = 16;

/// Compiles `source` for the device, or loads the result from the kernel cache.
///
/// `flags` combines at most one GPURT_SOURCE_* flag with GPURT_NO_CONTRACTION and GPURT_FAST_DIVIDE_SQRT. Without a
/// GPURT_SOURCE_* flag, the source is portable C, which runs on every backend. `options`, such as "-DN=4", are passed
/// to the backend's compiler.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_compile(
    device: *mut gpurt_device_t,
    source: *const c_char,
    flags: c_uint,
    options: *const *const c_char,
    option_count: usize,
    module: *mut *mut gpurt_module_t,
) -> gpurt_error_t {
    // SAFETY: the header requires each pointer to be null or valid.
    entry_point(|| unsafe {
        write_output(module, || {
            let language = language_of(flags)?;
            let mut source = Source::new(read_c_string(source, "the source")?.to_string_lossy())
                .language(language)
                .contract_fma(flags & GPURT_NO_CONTRACTION == 0)
                .fast_divide_sqrt(flags & GPURT_FAST_DIVIDE_SQRT != 0);
            for &option in read_slice(options, option_count, "the list of options")? {
                source = source.option(read_str(option, "an option")?);
            }
            let device = &get_device(device)?.device;
            Ok(gpurt_module_t::insert(device, device.compile(source)?))
        })
    })
}

/// Loads PTX, a cubin, a fatbin, an AMD code object or an OpenCL binary. Drivers trust a binary, so it must be exactly
/// as a compiler produced it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_module_load(
    device: *mut gpurt_device_t,
    binary: *const c_void,
    bytes: usize,
    module: *mut *mut gpurt_module_t,
) -> gpurt_error_t {
    // SAFETY: the header requires each pointer to be null or valid, and the binary to be as a compiler produced it.
    entry_point(|| unsafe {
        write_output(module, || {
            let device = &get_device(device)?.device;
            Ok(gpurt_module_t::insert(
                device,
                device.load_binary(read_slice(binary.cast(), bytes, "the binary")?)?,
            ))
        })
    })
}

/// Releases a module. Kernels that were obtained from it stay valid. A null module is ignored.
#[unsafe(no_mangle)]
pub extern "C" fn gpurt_module_destroy(module: *mut gpurt_module_t) -> gpurt_error_t {
    entry_point(|| gpurt_module_t::remove(module).map(drop))
}

/// Looks up a kernel by name. Release it with `gpurt_kernel_destroy`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_module_kernel(
    module: *mut gpurt_module_t,
    name: *const c_char,
    kernel: *mut *mut gpurt_kernel_t,
) -> gpurt_error_t {
    // SAFETY: the header requires each pointer to be null or valid.
    entry_point(|| unsafe {
        write_output(kernel, || {
            let module = gpurt_module_t::get(module)?;
            Ok(gpurt_kernel_t::insert(module.device(), module.kernel(read_str(name, "the name")?)?))
        })
    })
}

/// Releases a kernel. Launches that were already submitted still run. A null kernel is ignored.
#[unsafe(no_mangle)]
pub extern "C" fn gpurt_kernel_destroy(kernel: *mut gpurt_kernel_t) -> gpurt_error_t {
    entry_point(|| gpurt_kernel_t::remove(kernel).map(drop))
}

/// Copies `src` to the module's global variable `name`, in order with the module's launches. `bytes` must be the size
/// of the whole variable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_global_write(
    stream: *mut gpurt_stream_t,
    module: *mut gpurt_module_t,
    name: *const c_char,
    src: *const c_void,
    bytes: usize,
) -> gpurt_error_t {
    // SAFETY: the header requires each pointer to be null or valid, and the module's code to be sound.
    entry_point(|| unsafe {
        get_stream(stream)?.write_global(
            &*gpurt_module_t::get(module)?,
            read_str(name, "the name")?,
            read_slice(src.cast::<u8>(), bytes, "the source")?,
        )
    })
}

/// Copies the module's global variable `name` to `dst`, in order with the module's launches. `bytes` must be the size
/// of the whole variable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_global_read(
    stream: *mut gpurt_stream_t,
    module: *mut gpurt_module_t,
    name: *const c_char,
    dst: *mut c_void,
    bytes: usize,
) -> gpurt_error_t {
    // SAFETY: the header requires each pointer to be null or valid, and the module's code to be sound.
    entry_point(|| unsafe {
        // `read_slice` checks the pointer and the length.
        let dst = match read_slice(dst.cast::<u8>(), bytes, "the destination")? {
            [] => &mut [],
            _ => std::slice::from_raw_parts_mut(dst.cast::<u8>(), bytes),
        };
        get_stream(stream)?.read_global(
            &*gpurt_module_t::get(module)?,
            read_str(name, "the name")?,
            dst,
        )
    })
}

fn language_of(flags: c_uint) -> Result<Language> {
    match flags & !(GPURT_NO_CONTRACTION | GPURT_FAST_DIVIDE_SQRT) {
        0 => Ok(Language::Portable),
        GPURT_SOURCE_CUDA => Ok(Language::Cuda),
        GPURT_SOURCE_HIP => Ok(Language::Hip),
        GPURT_SOURCE_OPENCL => Ok(Language::OpenCl),
        _ => Err(invalid(format!("the flags {flags:#x} are unknown, or name two languages"))),
    }
}
