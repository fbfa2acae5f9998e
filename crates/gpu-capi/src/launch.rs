//! Entry points that launch kernels.

use std::ffi::{c_int, c_void};

use gpu_runtime::{Grid, KernelArg, Result, SharedArray, Untyped};

use crate::allocations;
use crate::arguments::read_slice;
use crate::error_codes::{gpurt_error_t, invalid};
use crate::handle_table::Handle;
use crate::handles::{get_stream, gpurt_kernel_t, gpurt_stream_t};
use crate::last_error::entry_point;

/// An argument that is passed by value: the `size` bytes at `pointer`. `size` must be the size of the kernel's
/// parameter.
pub const GPURT_ARG_VALUE: c_int = 0;
/// A pointer argument: `pointer` is null, or any address inside the library's memory. The kernel may access that
/// allocation from there to its end.
pub const GPURT_ARG_POINTER: c_int = 1;
/// An argument that is an array of `size` bytes in each group's shared memory.
pub const GPURT_ARG_SHARED: c_int = 2;

/// One argument of a launch. Initialise it with GPURT_VALUE, GPURT_POINTER or GPURT_SHARED.
#[repr(C)]
pub struct gpurt_arg_t {
    /// One of the GPURT_ARG_* constants, which says how `pointer` and `size` are used.
    pub kind: c_int,
    pub pointer: *const c_void,
    pub size: usize,
}

/// The shape of a launch. An unused axis has 1 in both arrays.
#[repr(C)]
pub struct gpurt_grid_t {
    /// The number of groups along each axis, like CUDA's `gridDim`.
    pub groups: [usize; 3],
    /// The number of threads in a group along each axis, like CUDA's `blockDim`.
    pub group_size: [usize; 3],
    /// The size of the `extern __shared__` array of a CUDA or HIP kernel.
    pub shared_bytes: usize,
}

/// Launches a kernel on the stream, without waiting for it.
///
/// The call checks the number of arguments, that pointers are passed for exactly the pointer parameters, and the size
/// of each value. It cannot check that the kernel stays within its arguments' memory. For ordering between streams, a
/// pointer argument counts as written unless its parameter points to const.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_launch(
    stream: *mut gpurt_stream_t,
    kernel: *mut gpurt_kernel_t,
    grid: *const gpurt_grid_t,
    args: *const gpurt_arg_t,
    arg_count: usize,
) -> gpurt_error_t {
    // SAFETY: the header requires each pointer to be null or valid, and the kernel to stay within its arguments.
    entry_point(|| unsafe {
        let grid = &read_slice(grid, 1, "the grid")?[0];
        let grid = Grid::new(grid.groups, grid.group_size).with_shared_memory(grid.shared_bytes);
        launch(stream, kernel, grid, read_slice(args, arg_count, "the list of arguments")?)
    })
}

/// Like `gpurt_launch`, but chooses a one-dimensional grid of at least `len` threads.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_launch_for(
    stream: *mut gpurt_stream_t,
    kernel: *mut gpurt_kernel_t,
    len: usize,
    args: *const gpurt_arg_t,
    arg_count: usize,
) -> gpurt_error_t {
    // SAFETY: the header requires each pointer to be null or valid, and the kernel to stay within its arguments.
    entry_point(|| unsafe {
        launch(
            stream,
            kernel,
            Grid::for_len(len),
            read_slice(args, arg_count, "the list of arguments")?,
        )
    })
}

/// Converts the arguments and launches the kernel.
///
/// # Safety
/// The requirements of `Stream::launch` apply, and each value argument must point to `size` readable bytes.
unsafe fn launch(
    stream: *mut gpurt_stream_t,
    kernel: *mut gpurt_kernel_t,
    grid: Grid,
    args: &[gpurt_arg_t],
) -> Result<()> {
    let stream = get_stream(stream)?;
    let kernel = gpurt_kernel_t::get(kernel)?;

    // `pointees` and `locked` have one element for each argument, which is `None` unless the argument points to memory.
    let find_pointee = |arg: &gpurt_arg_t| {
        if arg.kind != GPURT_ARG_POINTER || arg.pointer.is_null() {
            return Ok(None);
        }
        allocations::find_range(arg.pointer, 0).map(Some)
    };
    let pointees: Vec<_> = args.iter().map(find_pointee).collect::<Result<_>>()?;
    for (allocation, _) in pointees.iter().flatten() {
        allocation.unmap();
    }
    // The locks are recursive because several arguments may point into one allocation.
    let locked: Vec<_> = pointees
        .iter()
        .map(|pointee| {
            let (allocation, range) = pointee.as_ref()?;
            Some((allocation.storage.read_recursive(), range.start))
        })
        .collect();

    let mut kernel_args: Vec<Box<dyn KernelArg>> = Vec::with_capacity(args.len());
    for (arg, memory) in args.iter().zip(&locked) {
        kernel_args.push(match arg.kind {
            GPURT_ARG_VALUE => {
                // SAFETY: the caller guarantees that a value argument points to `size` bytes.
                let bytes = unsafe { read_slice(arg.pointer.cast::<u8>(), arg.size, "a value") }?;
                Box::new(Untyped(bytes))
            }
            GPURT_ARG_POINTER => {
                let view = memory.as_ref().map(|(storage, offset)| storage.view().slice(offset..));
                Box::new(Untyped(view.transpose()?))
            }
            GPURT_ARG_SHARED => Box::new(Untyped(SharedArray::new(arg.size))),
            other => return Err(invalid(format!("{other} is not a valid argument kind"))),
        });
    }
    // SAFETY: the caller meets the requirements of `Stream::launch`.
    unsafe { stream.launch(&kernel, grid, &kernel_args[..]) }
}
