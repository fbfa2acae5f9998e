//! The classes `Module` and `Kernel`.

use gpu_runtime::{ErrorKind, Grid};
use pyo3::prelude::*;
use pyo3::types::{PySequence, PyTuple};
use smallvec::SmallVec;

use crate::arguments::{Argument, Passed};
use crate::array::Shape;
use crate::device::Device;
use crate::error::{Error, Result};
use crate::interpreter::DropsWithoutGil;
use crate::open_device::OpenDevice;
use crate::operation::Operation;
use crate::stream::{Stream, requested};

/// Up to this many arguments, their lists are on the stack.
type List<T> = SmallVec<[T; 8]>;

/// The compiled kernels of one source. `Device.compile` makes one.
#[pyclass(frozen, module = "gpu_runtime")]
pub(crate) struct Module {
    device: &'static OpenDevice,
    module: DropsWithoutGil<gpu_runtime::Module>,
}

/// A compiled kernel. `Module.kernel` returns one.
///
/// A launch checks its arguments against the kernel's signature. It cannot check that the kernel stays within them.
///
/// `kernel(grid, block, args, shared_mem=0, stream=None)` launches `grid` groups of `block` items, as CuPy's `RawKernel`
/// does. `launch` chooses the groups for you.
#[pyclass(frozen, module = "gpu_runtime")]
pub(crate) struct Kernel {
    device: &'static OpenDevice,
    kernel: DropsWithoutGil<gpu_runtime::Kernel>,
}

impl Module {
    pub(crate) fn new(device: &'static OpenDevice, module: gpu_runtime::Module) -> Self {
        Self { device, module: DropsWithoutGil::new(module) }
    }
}

#[pymethods]
impl Module {
    /// The names of the kernels, sorted.
    #[getter]
    fn kernel_names(&self) -> Vec<&str> {
        self.module.kernel_names().collect()
    }

    /// Returns the kernel of that name.
    fn kernel(&self, name: &str) -> Result<Kernel> {
        Ok(Kernel { device: self.device, kernel: DropsWithoutGil::new(self.module.kernel(name)?) })
    }
}

#[pymethods]
impl Kernel {
    /// The kernel's name in the source.
    #[getter]
    fn name(&self) -> &str {
        self.kernel.name()
    }

    /// The device that the kernel was compiled for.
    #[getter]
    fn device(&self) -> Device {
        Device(self.device)
    }

    /// The most items that one group may have: CUDA's threads per block.
    #[getter]
    fn max_group_size(&self) -> usize {
        self.kernel.max_group_size()
    }

    /// Launches at least `length` items (CUDA threads). A tuple of up to three lengths gives a grid with as many axes.
    ///
    /// A pointer takes a buffer, a contiguous array on the kernel's device, or None. A number is converted to its
    /// parameter's type, and must fit. A struct takes a NumPy scalar, a `ctypes.Structure` or bytes.
    ///
    /// The kernel is ordered with the current stream of PyTorch or CuPy if it is given their arrays. It does not wait,
    /// unless it is given memory that NumPy or another library on the CPU can see.
    #[pyo3(signature = (length, /, *arguments, shared_mem=0, stream=None))]
    fn launch(
        &self,
        length: &Bound<'_, PyAny>,
        arguments: &Bound<'_, PyTuple>,
        shared_mem: usize,
        stream: Option<&Stream>,
    ) -> Result<()> {
        let grid = match axes("length", length)? {
            (1, [len, ..]) => Grid::for_len(len),
            (_, extent) => Grid::for_extent(extent),
        };
        self.launch_grid(grid.with_shared_memory(shared_mem), arguments, stream)
    }

    #[pyo3(signature = (grid, block, args, *, shared_mem=0, stream=None))]
    fn __call__(
        &self,
        grid: &Bound<'_, PyAny>,
        block: &Bound<'_, PyAny>,
        args: &Bound<'_, PySequence>,
        shared_mem: usize,
        stream: Option<&Stream>,
    ) -> Result<()> {
        let grid = Grid::new(axes("grid", grid)?.1, axes("block", block)?.1);
        self.launch_grid(grid.with_shared_memory(shared_mem), &args.to_tuple()?, stream)
    }

    fn __repr__(&self) -> String {
        format!(
            "<gpu_runtime.Kernel {}({}) on {}>",
            self.name(),
            self.signature(),
            self.device.selector()
        )
    }
}

impl Kernel {
    fn launch_grid(
        &self,
        grid: Grid,
        given: &Bound<'_, PyTuple>,
        stream: Option<&Stream>,
    ) -> Result<()> {
        let py = given.py();
        let kernel = &*self.kernel;
        let name = kernel.name();
        let params = kernel.params().unwrap_or_default();
        if given.len() != params.len() {
            let takes = format!("{} arguments ({})", params.len(), self.signature());
            let message =
                format!("kernel `{name}`: it takes {takes}, and was given {}", given.len());
            return Err(Error::new(ErrorKind::ArgumentMismatch, message));
        }
        let objects: List<_> = given.iter_borrowed().collect();
        let mut arguments = List::new();
        for (position, (object, param)) in (1..).zip(objects.iter().zip(params)) {
            arguments.push(Argument::convert(object, param, self.device).map_err(|error| {
                error.in_argument(
                    py,
                    format_args!("kernel `{name}`: parameter {position} is `{}`", param.spelling),
                )
            })?);
        }
        let arrays: List<_> = arguments.iter().filter_map(Argument::array).collect();
        Operation::new(py, self.device, requested(stream), &arrays)?.submit(
            &arrays,
            |stream, views| {
                let mut index = 0;
                let mut next_view = || {
                    index += 1;
                    views.get(index - 1)
                };
                let passed: List<_> = arguments.iter().map(|it| it.pass(&mut next_view)).collect();
                let passed: List<_> = passed.iter().map(Passed::as_dyn).collect();
                // SAFETY: the operation keeps other threads from the buffers. What the kernel does is its author's
                // responsibility, as the class's docstring says.
                unsafe { stream.launch(kernel, grid, &passed[..]) }
            },
        )
    }

    fn signature(&self) -> String {
        let params = self.kernel.params().unwrap_or_default();
        params.iter().map(|param| param.spelling.as_str()).collect::<Vec<_>>().join(", ")
    }
}

/// Parses one to three lengths. It returns their number, and the lengths padded with ones.
fn axes(name: &str, given: &Bound<'_, PyAny>) -> Result<(usize, [usize; 3])> {
    match Shape::parse(given) {
        Ok(lengths) if (1..=3).contains(&lengths.len()) => {
            Ok((lengths.len(), std::array::from_fn(|axis| lengths.get(axis).copied().unwrap_or(1))))
        }
        _ => {
            let message =
                format!("`{name}` is {given:?}, and must be a length or a tuple of up to three");
            Err(Error::new(ErrorKind::InvalidGrid, message))
        }
    }
}
