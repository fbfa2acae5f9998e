//! Compiling and loading kernels, and describing their parameters and launches.

use std::ffi::CStr;
use std::fmt;

use crate::{CompilerEnvironment, Error, KernelHandle, Memory, ModuleHandle, Result, Source, Span};

/// Compiles and loads kernels. These are separate steps so that the runtime can cache the binary.
///
/// # Safety
/// Compiling a source, and loading a binary that lists its kernels, must not run any of the source's code on the host.
/// The parameters that a compiled binary lists must be its kernels' real parameters.
pub unsafe trait Compiler: Send + Sync + 'static {
    /// Compiles `source` for this device.
    ///
    /// # Errors
    /// - [`Compile`](crate::ErrorKind::Compile) if the compiler rejects the source. [`Source::rejected`] creates this
    ///   error.
    /// - [`Unsupported`](crate::ErrorKind::Unsupported) if no suitable compiler is installed.
    fn compile(&self, source: &Source) -> Result<Binary>;

    /// Returns text that identifies the compiler, for the kernel cache's key. With `None`, binaries are not cached.
    ///
    /// The text must cover everything that affects the output of `compile` except the source and the device's
    /// [`Properties`](crate::Properties): the compiler's version, its flags and the backend's prelude. This method
    /// should be fast, so it should not start a compiler that is slow to load.
    fn identity(&self) -> Option<String> {
        None
    }

    /// Returns the inputs that the compiler would take from outside the source if it ran at this moment.
    ///
    /// The runtime calls this before each lookup in the kernel cache, so it should be fast. A wrapper that forwards
    /// `identity` should forward this too.
    ///
    /// # Errors
    /// After any error the source is compiled without the cache, and the error's message is reported as the reason.
    fn environment(&self) -> Result<CompilerEnvironment> {
        Ok(CompilerEnvironment::default())
    }

    /// Loads a binary, and returns the module and its kernels.
    ///
    /// # Errors
    /// [`InvalidBinary`](crate::ErrorKind::InvalidBinary) if the image has the wrong format, is truncated, or has no
    /// code for this device.
    ///
    /// # Safety
    /// The image is well formed, and `binary.kernels` describes it correctly. If that is `None`, the image's
    /// initialisers are sound to run.
    unsafe fn load(&self, binary: &Binary) -> Result<(ModuleHandle, Vec<LoadedKernel>)>;

    /// Returns the memory of a module's global variable. It lives as long as the module, and is never passed to `free`.
    ///
    /// # Errors
    /// - [`NotFound`](crate::ErrorKind::NotFound) if the module has no such variable.
    /// - [`Unsupported`](crate::ErrorKind::Unsupported) by default.
    ///
    /// # Safety
    /// The module is live, and its initialisers are sound to run.
    #[doc(alias("cuModuleGetGlobal", "hipModuleGetGlobal"))]
    unsafe fn global(&self, _module: ModuleHandle, _name: &CStr) -> Result<Memory> {
        Err(Error::unsupported("access a module's variables from the host"))
    }

    /// Returns the registers and the memory that a kernel uses. By default nothing is known.
    ///
    /// # Safety
    /// The kernel is live.
    #[doc(alias("cuFuncGetAttribute", "hipFuncGetAttribute", "clGetKernelWorkGroupInfo"))]
    unsafe fn kernel_resources(&self, _kernel: KernelHandle) -> Result<KernelResources> {
        Ok(KernelResources::default())
    }

    /// Returns how many groups of a kernel one compute unit can run at once, or `None` if the driver does not say.
    ///
    /// # Safety
    /// The kernel is live. The group's size and its dynamic shared memory are within the kernel's limits.
    #[doc(alias = "cuOccupancyMaxActiveBlocksPerMultiprocessor")]
    unsafe fn occupancy(
        &self,
        _kernel: KernelHandle,
        _group_size: u32,
        _shared_bytes: u32,
    ) -> Result<Option<u32>> {
        Ok(None)
    }

    /// Unloads a module.
    ///
    /// # Safety
    /// All launches of the module's kernels have finished, and neither the module nor its kernels are used again.
    unsafe fn unload(&self, module: ModuleHandle) -> Result<()>;
}

/// Compiled code, and the kernels in it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Binary {
    /// The code, in the backend's format.
    pub image: Vec<u8>,
    /// The kernels in the image. It is `None` for a precompiled binary, whose kernels the backend lists on loading.
    pub kernels: Option<Vec<KernelInfo>>,
}

impl Binary {
    /// Creates a binary from an image and, if they are known, its kernels.
    pub fn new(image: Vec<u8>, kernels: Option<Vec<KernelInfo>>) -> Self {
        Self { image, kernels }
    }
}

/// A kernel's names and signature.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KernelInfo {
    /// The kernel's name in the source.
    pub name: String,
    /// The kernel's symbol in the image, which may be mangled.
    pub symbol: String,
    /// The kernel's parameters, if the compiler reports them.
    pub params: Option<Vec<Param>>,
}

impl KernelInfo {
    /// Creates a kernel's description.
    pub fn new(name: String, symbol: String, params: Option<Vec<Param>>) -> Self {
        Self { name, symbol, params }
    }
}

/// A kernel that is ready to launch.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LoadedKernel {
    /// The kernel's names and signature.
    pub info: KernelInfo,
    /// The handle to launch it with.
    pub handle: KernelHandle,
    /// The maximum number of items in a group. The kernel's register use can make this lower than the device's limit.
    pub max_group_size: u32,
    /// The maximum number of bytes of dynamic shared memory, which a launch adds to what the kernel declares.
    pub max_shared_bytes: u32,
    /// The only group size that the kernel accepts, if it declares one.
    pub required_group_size: Option<[u32; 3]>,
}

impl LoadedKernel {
    /// Creates the description of a loaded kernel that has no required group size.
    pub fn new(
        info: KernelInfo,
        handle: KernelHandle,
        max_group_size: u32,
        max_shared_bytes: u32,
    ) -> Self {
        Self { info, handle, max_group_size, max_shared_bytes, required_group_size: None }
    }
}

/// The registers and the memory that a kernel uses. A figure is `None` if the driver does not report it.
#[doc(alias("cudaFuncAttributes", "hipFuncAttributes"))]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct KernelResources {
    /// The number of registers for each item.
    pub registers: Option<usize>,
    /// The bytes for each item of CUDA's local memory, which OpenCL calls private memory. It holds spilled registers,
    /// and arrays that do not fit in registers.
    pub local_memory: Option<usize>,
    /// The bytes of shared memory that the kernel declares for each group. OpenCL calls this local memory.
    pub shared_memory: Option<usize>,
}

/// One parameter of a kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Param {
    /// How the parameter is passed.
    pub kind: ParamKind,
    /// The type of the value, or of a pointer's elements, if that type is a plain number.
    pub scalar: Option<Scalar>,
    /// The size in bytes of the value, or of one element, if it is known.
    pub size: Option<usize>,
    /// The type as the compiler spells it.
    pub spelling: String,
    /// The format of the numbers in the value, or in an element, if that is a number or a vector of numbers.
    pub format: Option<NumberFormat>,
    /// The required alignment of an element's address, if it is known. It is a power of two.
    pub alignment: Option<usize>,
}

impl Param {
    /// Creates a parameter's description. If `scalar` is given, it sets the size, the format and the alignment.
    pub fn new(kind: ParamKind, scalar: Option<Scalar>, spelling: String) -> Self {
        let size = scalar.map(Scalar::size);
        Self { kind, scalar, size, spelling, format: scalar.map(Scalar::format), alignment: size }
    }

    /// Describes a parameter of unknown type. `size` is the number of bytes that are passed for it, if known.
    pub fn opaque(size: Option<usize>) -> Self {
        let spelling = size.map_or("unknown".to_owned(), |size| format!("{size} bytes"));
        Self { size, ..Self::new(ParamKind::Opaque, None, spelling) }
    }
}

/// How a parameter is passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ParamKind {
    /// By value.
    Value,
    /// As a pointer to constant elements.
    ConstPointer,
    /// As a pointer that the kernel may write through.
    MutPointer,
    /// As an array in the group's shared memory, whose length the launch gives.
    Shared,
    /// In one of the ways above, but the binary does not say which.
    Opaque,
    /// As one of the driver's own objects, such as an OpenCL image, sampler or pipe. The parameter has a size
    /// only if the object's handle is passed by value.
    Object,
}

/// How the bits of a number are interpreted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NumberFormat {
    /// An integer of any width, signed or not.
    Integer,
    /// A float of eight bits or fewer.
    Minifloat,
    /// IEEE 754 half precision.
    F16,
    /// The bfloat16 format.
    Bf16,
    /// IEEE 754 single precision.
    F32,
    /// IEEE 754 double precision.
    F64,
}

/// A number type that Rust and kernels share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each is the Rust type of the same name")]
pub enum Scalar {
    I8,
    U8,
    I16,
    U16,
    I32,
    U32,
    I64,
    U64,
    F32,
    F64,
}

impl Scalar {
    /// Returns the size in bytes.
    pub fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    /// Returns the number format.
    #[doc(hidden)]
    pub fn format(self) -> NumberFormat {
        match self {
            Self::F32 => NumberFormat::F32,
            Self::F64 => NumberFormat::F64,
            _ => NumberFormat::Integer,
        }
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// The grid size, group size and dynamic shared memory of a launch. No dimension is zero.
#[doc(alias("cudaLaunchConfig_t", "NDRange"))]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Geometry {
    /// The number of groups along each axis: CUDA's `gridDim`.
    pub groups: [u32; 3],
    /// The number of items along each axis of a group: CUDA's `blockDim`.
    pub group_size: [u32; 3],
    /// The number of bytes of dynamic shared memory, including the [`Argument::Shared`] arrays.
    pub shared_bytes: u32,
}

impl Geometry {
    /// Creates a geometry with no dynamic shared memory.
    #[inline]
    pub fn new(groups: [u32; 3], group_size: [u32; 3]) -> Self {
        Self { groups, group_size, shared_bytes: 0 }
    }
}

/// One argument of a launch.
#[derive(Clone, Copy, Debug)]
pub enum Argument<'a> {
    /// The bytes of a value, at any alignment.
    Value(&'a [u8]),
    /// The bytes of a value that contains pointers, and the span that they point into.
    Reaching(&'a [u8], Span<'a>),
    /// A pointer to the start of a span.
    Pointer(Span<'a>),
    /// An array in the launch's dynamic shared memory.
    Shared {
        /// The array's byte offset in that memory.
        offset: u32,
        /// The length in bytes.
        bytes: u32,
    },
    /// A null pointer.
    Null,
}
