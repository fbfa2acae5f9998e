//! Entry points that launch kernels.

use std::ffi::{c_int, c_void};

use gpu_runtime::{ElementType, Error, Grid, KernelArg, Result, SharedArray, Typed, Untyped};

use crate::arguments::read_slice;
use crate::error_codes::{gpurt_error_t, invalid};
use crate::handle_table::Handle;
use crate::handles::{gpurt_kernel_t, gpurt_stream_t};
use crate::last_error::entry_point;
use crate::open_devices::get_stream;
use crate::operands::Operands;

/// An argument that is passed by value: the `size` bytes at `pointer`. `size` must be the size of the kernel's
/// parameter.
pub const GPURT_ARG_VALUE: c_int = 0;
/// A pointer argument: `pointer` is null, or any address inside the library's memory or the vendor's. The kernel may
/// access that allocation from there to its end.
pub const GPURT_ARG_POINTER: c_int = 1;
/// An argument that is an array of `size` bytes in each group's shared memory.
pub const GPURT_ARG_SHARED: c_int = 2;

/// An element type: `int8_t`.
pub const GPURT_TYPE_I8: c_int = 0x100;
/// An element type: `uint8_t`.
pub const GPURT_TYPE_U8: c_int = 0x200;
/// An element type: `int16_t`.
pub const GPURT_TYPE_I16: c_int = 0x300;
/// An element type: `uint16_t`.
pub const GPURT_TYPE_U16: c_int = 0x400;
/// An element type: `int32_t`.
pub const GPURT_TYPE_I32: c_int = 0x500;
/// An element type: `uint32_t`.
pub const GPURT_TYPE_U32: c_int = 0x600;
/// An element type: `int64_t`.
pub const GPURT_TYPE_I64: c_int = 0x700;
/// An element type: `uint64_t`.
pub const GPURT_TYPE_U64: c_int = 0x800;
/// An element type: `half`.
pub const GPURT_TYPE_F16: c_int = 0x900;
/// An element type: `bfloat16`.
pub const GPURT_TYPE_BF16: c_int = 0xa00;
/// An element type: `float`.
pub const GPURT_TYPE_F32: c_int = 0xb00;
/// An element type: `double`.
pub const GPURT_TYPE_F64: c_int = 0xc00;
/// An element type: a struct or an array. With GPURT_ARG_POINTER, `size` is the size of one element.
pub const GPURT_TYPE_OTHER: c_int = 0xd00;
/// The bits of an argument's `kind` that are not its element type.
const KIND_BITS: c_int = 0xff;

/// One argument of a launch. Initialise it with GPURT_VALUE, GPURT_POINTER or GPURT_SHARED.
#[repr(C)]
pub struct gpurt_arg_t {
    /// One of the GPURT_ARG_* constants, which says how `pointer` and `size` are used. It may be combined with one
    /// GPURT_TYPE_* constant, to have the type of the value or of the elements checked.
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
/// The call checks the number of arguments, that pointers are passed for exactly the pointer parameters, the size of
/// each value, and each type that is given. It cannot check that the kernel stays within its arguments' memory. For
/// ordering between streams, a pointer argument counts as written unless its parameter points to const.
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

    // `pointees` has one element for each argument, which is `None` unless the argument points to memory.
    let mut operands = Operands::default();
    let find_pointee = |arg: &gpurt_arg_t| {
        if arg.kind & KIND_BITS != GPURT_ARG_POINTER || arg.pointer.is_null() {
            return Ok(None);
        }
        // SAFETY: `operands` outlives `pointees`, and the header requires any other memory to be valid.
        unsafe { operands.locate(&stream, arg.pointer, 0) }.map(Some)
    };
    let pointees: Vec<_> = args.iter().map(find_pointee).collect::<Result<_>>()?;

    let mut kernel_args: Vec<Box<dyn KernelArg>> = Vec::with_capacity(args.len());
    for (arg, pointee) in args.iter().zip(&pointees) {
        let element = element_type(arg)?;
        kernel_args.push(match arg.kind & KIND_BITS {
            GPURT_ARG_VALUE => {
                // SAFETY: the caller guarantees that a value argument points to `size` bytes.
                boxed(element, unsafe {
                    read_slice(arg.pointer.cast::<u8>(), arg.size, "a value")
                }?)
            }
            GPURT_ARG_POINTER => boxed(element, pointee.as_ref().map(|it| it.as_view())),
            GPURT_ARG_SHARED => {
                // `size` is that of the whole array, so the size of another type of element is unknown.
                let element = element.filter(|it| !matches!(it, ElementType::Other(_)));
                boxed(element, SharedArray::<u8>::new(arg.size))
            }
            _ => return Err(invalid_kind(arg)),
        });
    }
    // SAFETY: the caller meets the requirements of `Stream::launch`.
    unsafe { stream.launch(&kernel, grid, &kernel_args[..]) }
}

fn boxed<'a, A: 'a>(element: Option<ElementType>, argument: A) -> Box<dyn KernelArg + 'a>
where
    Untyped<A>: KernelArg,
    Typed<A>: KernelArg,
{
    match element {
        Some(element) => Box::new(Typed(element, Untyped(argument))),
        None => Box::new(Untyped(argument)),
    }
}

fn element_type(arg: &gpurt_arg_t) -> Result<Option<ElementType>> {
    Ok(Some(match arg.kind & !KIND_BITS {
        0 => return Ok(None),
        GPURT_TYPE_I8 => ElementType::I8,
        GPURT_TYPE_U8 => ElementType::U8,
        GPURT_TYPE_I16 => ElementType::I16,
        GPURT_TYPE_U16 => ElementType::U16,
        GPURT_TYPE_I32 => ElementType::I32,
        GPURT_TYPE_U32 => ElementType::U32,
        GPURT_TYPE_I64 => ElementType::I64,
        GPURT_TYPE_U64 => ElementType::U64,
        GPURT_TYPE_F16 => ElementType::F16,
        GPURT_TYPE_BF16 => ElementType::Bf16,
        GPURT_TYPE_F32 => ElementType::F32,
        GPURT_TYPE_F64 => ElementType::F64,
        GPURT_TYPE_OTHER => ElementType::Other(arg.size),
        _ => return Err(invalid_kind(arg)),
    }))
}

fn invalid_kind(arg: &gpurt_arg_t) -> Error {
    invalid(format!("{} is not a valid argument kind", arg.kind))
}
