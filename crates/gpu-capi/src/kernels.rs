//! Compiling and launching kernels.

use std::ffi::{c_char, c_int, c_uint, c_void};

use gpu_runtime::{
    Grid, Kernel, KernelArg, Language, Module, Result, SharedArray, Source, Untyped, View,
};

use crate::allocations::holding;
use crate::devices::gpurt_device_t;
use crate::error::{entry, gpurt_error_t, invalid};
use crate::handles::{Handle, handle};
use crate::pointers::{give, list, text};
use crate::streams::{self, gpurt_stream_t};

/// The kernels of one source.
pub struct gpurt_module_t;
handle!(gpurt_module_t, Module, "module");

/// A kernel, which keeps its module's code.
pub struct gpurt_kernel_t;
handle!(gpurt_kernel_t, Kernel, "kernel");

/// The source is CUDA C++, with no prelude. With none of these three flags it is portable C.
pub const GPURT_SOURCE_CUDA: c_uint = 1;
pub const GPURT_SOURCE_HIP: c_uint = 2;
pub const GPURT_SOURCE_OPENCL: c_uint = 4;
/// A product and a sum are never fused, except by `fma`.
pub const GPURT_NO_CONTRACTION: c_uint = 8;

/// `size` bytes at `pointer`, which must be the parameter's size.
pub const GPURT_ARG_VALUE: c_int = 0;
/// Null, or an address anywhere in the library's memory. The kernel may use the rest of that allocation.
pub const GPURT_ARG_POINTER: c_int = 1;
/// An array of `size` bytes in each group's shared memory.
pub const GPURT_ARG_SHARED: c_int = 2;

/// One argument of a launch.
#[repr(C)]
pub struct gpurt_arg_t {
    pub kind: c_int,
    pub pointer: *const c_void,
    pub size: usize,
}

/// The shape of a launch. An axis that is not used has 1 in both arrays.
#[repr(C)]
pub struct gpurt_grid_t {
    pub groups: [usize; 3],
    pub group_size: [usize; 3],
    /// For the `extern __shared__` array of a CUDA or HIP kernel.
    pub shared_bytes: usize,
}

/// Compiles a source, or finds it in the cache. The options, such as "-DN=4", go to the backend's compiler.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_compile(
    device: *mut gpurt_device_t,
    source: *const c_char,
    flags: c_uint,
    options: *const *const c_char,
    option_count: usize,
    module: *mut *mut gpurt_module_t,
) -> gpurt_error_t {
    // SAFETY: the caller vouches for the pointers.
    entry(|| unsafe {
        give(module, || {
            let language = match flags & !GPURT_NO_CONTRACTION {
                0 => Language::Portable,
                GPURT_SOURCE_CUDA => Language::Cuda,
                GPURT_SOURCE_HIP => Language::Hip,
                GPURT_SOURCE_OPENCL => Language::OpenCl,
                _ => {
                    return Err(invalid(format!(
                        "the flags {flags:#x} are unknown, or name two languages"
                    )));
                }
            };
            let mut source = Source::new(text(source, "the source")?)
                .language(language)
                .contract_fma(flags & GPURT_NO_CONTRACTION == 0);
            for &option in list(options, option_count, "the list of options")? {
                source = source.option(text(option, "an option")?);
            }
            let device = &gpurt_device_t::get(device)?.device;
            Ok(gpurt_module_t::add(device, device.compile(source)?))
        })
    })
}

/// Loads PTX, a cubin, a fatbin, a code object or an OpenCL binary. The driver trusts it to be as a compiler made it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_module_load(
    device: *mut gpurt_device_t,
    binary: *const c_void,
    bytes: usize,
    module: *mut *mut gpurt_module_t,
) -> gpurt_error_t {
    // SAFETY: the caller vouches for the pointers and the binary.
    entry(|| unsafe {
        give(module, || {
            let device = &gpurt_device_t::get(device)?.device;
            Ok(gpurt_module_t::add(
                device,
                device.load_binary(list(binary.cast(), bytes, "the binary")?)?,
            ))
        })
    })
}

/// Releases a module. Its kernels stay valid. Null is no error.
#[unsafe(no_mangle)]
pub extern "C" fn gpurt_module_destroy(module: *mut gpurt_module_t) -> gpurt_error_t {
    entry(|| gpurt_module_t::remove(module).map(drop))
}

/// Finds a kernel by name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_module_kernel(
    module: *mut gpurt_module_t,
    name: *const c_char,
    kernel: *mut *mut gpurt_kernel_t,
) -> gpurt_error_t {
    // SAFETY: the caller vouches for the pointers.
    entry(|| unsafe {
        give(kernel, || {
            let module = gpurt_module_t::get(module)?;
            Ok(gpurt_kernel_t::add(module.device(), module.kernel(text(name, "the name")?)?))
        })
    })
}

/// Releases a kernel. Its launches go on. Null is no error.
#[unsafe(no_mangle)]
pub extern "C" fn gpurt_kernel_destroy(kernel: *mut gpurt_kernel_t) -> gpurt_error_t {
    entry(|| gpurt_kernel_t::remove(kernel).map(drop))
}

/// Sets all of a module's variable, in order with its launches.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_global_write(
    stream: *mut gpurt_stream_t,
    module: *mut gpurt_module_t,
    name: *const c_char,
    src: *const c_void,
    bytes: usize,
) -> gpurt_error_t {
    // SAFETY: the caller vouches for the pointers and the module.
    entry(|| unsafe {
        streams::get(stream)?.write_global(
            &*gpurt_module_t::get(module)?,
            text(name, "the name")?,
            list(src.cast::<u8>(), bytes, "the source")?,
        )
    })
}

/// Reads all of a module's variable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_global_read(
    stream: *mut gpurt_stream_t,
    module: *mut gpurt_module_t,
    name: *const c_char,
    dst: *mut c_void,
    bytes: usize,
) -> gpurt_error_t {
    // SAFETY: the caller vouches for the pointers and the module.
    entry(|| unsafe {
        let dst = match list(dst.cast::<u8>(), bytes, "the destination")? {
            [] => &mut [],
            _ => std::slice::from_raw_parts_mut(dst.cast::<u8>(), bytes),
        };
        streams::get(stream)?.read_global(
            &*gpurt_module_t::get(module)?,
            text(name, "the name")?,
            dst,
        )
    })
}

/// Runs a kernel, without waiting for it. The number of arguments, which are pointers, and each value's size are checked.
/// Memory counts as written unless its parameter is const.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_launch(
    stream: *mut gpurt_stream_t,
    kernel: *mut gpurt_kernel_t,
    grid: *const gpurt_grid_t,
    args: *const gpurt_arg_t,
    arg_count: usize,
) -> gpurt_error_t {
    // SAFETY: the caller vouches for the pointers and the kernel.
    entry(|| unsafe {
        let grid = &list(grid, 1, "the grid")?[0];
        let grid = Grid::new(grid.groups, grid.group_size).with_shared_memory(grid.shared_bytes);
        launch(stream, kernel, grid, list(args, arg_count, "the list of arguments")?)
    })
}

/// As `gpurt_launch`, with a grid of at least `len` items along one axis.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_launch_for(
    stream: *mut gpurt_stream_t,
    kernel: *mut gpurt_kernel_t,
    len: usize,
    args: *const gpurt_arg_t,
    arg_count: usize,
) -> gpurt_error_t {
    // SAFETY: the caller vouches for the pointers and the kernel.
    entry(|| unsafe {
        launch(stream, kernel, Grid::for_len(len), list(args, arg_count, "the list of arguments")?)
    })
}

/// # Safety
/// As for `Stream::launch`, and each value's bytes are there.
unsafe fn launch(
    stream: *mut gpurt_stream_t,
    kernel: *mut gpurt_kernel_t,
    grid: Grid,
    args: &[gpurt_arg_t],
) -> Result<()> {
    let (stream, kernel) = (streams::get(stream)?, gpurt_kernel_t::get(kernel)?);
    let find = |arg: &gpurt_arg_t| {
        (arg.kind == GPURT_ARG_POINTER && !arg.pointer.is_null())
            .then(|| holding(arg.pointer, 0))
            .transpose()
    };
    let found: Vec<_> = args.iter().map(find).collect::<Result<_>>()?;
    found.iter().flatten().for_each(|(allocation, _)| _ = allocation.unmap());
    let borrowed: Vec<_> = found
        .iter()
        .map(|it| {
            it.as_ref()
                .map(|(allocation, range)| (allocation.storage.read_recursive(), range.start))
        })
        .collect();
    let mut list_of_args: Vec<Box<dyn KernelArg>> = Vec::with_capacity(args.len());
    for (arg, memory) in args.iter().zip(&borrowed) {
        let view: Option<View<'_, u8>> =
            memory.as_ref().map(|(storage, start)| storage.view().slice(start..)).transpose()?;
        list_of_args.push(match arg.kind {
            GPURT_ARG_VALUE => {
                // SAFETY: passed on to the caller.
                Box::new(Untyped(unsafe { list(arg.pointer.cast::<u8>(), arg.size, "a value") }?))
            }
            GPURT_ARG_POINTER => Box::new(Untyped(view)),
            GPURT_ARG_SHARED => Box::new(Untyped(SharedArray::new(arg.size))),
            other => return Err(invalid(format!("{other} is no kind of argument"))),
        });
    }
    // SAFETY: passed on to the caller.
    unsafe { stream.launch(&kernel, grid, &list_of_args[..]) }
}
