//! Compiling kernels, and what a launch hands to one.

use std::ffi::CStr;
use std::fmt;

use crate::{CompilerEnvironment, Error, Memory, Result, Source, Span};

/// A backend's name for a loaded module.
#[derive(Clone, Copy, Debug)]
pub struct ModuleHandle(pub usize);

/// A backend's name for a kernel. It is valid as long as its module.
#[derive(Clone, Copy, Debug)]
pub struct KernelHandle(pub usize);

/// Turns source into kernels. Compiling and loading are apart, so that a binary can be kept.
///
/// # Safety
/// Neither compiling nor loading runs any of the source's code on the host, and the parameters that a
/// binary lists are its kernels' real ones.
pub unsafe trait Compiler: Send + Sync + 'static {
    /// Compiles `source` for this device.
    fn compile(&self, source: &Source) -> Result<Binary>;

    /// Everything that decides what `compile` makes, apart from the source and the device's
    /// [`Properties`](crate::Properties): the compiler's version, its flags, the backend's prelude. It should be
    /// quick, and start no compiler that is slow to load. With none, binaries are not cached.
    fn identity(&self) -> Option<String> {
        None
    }

    /// What the compiler would take from outside the source if it ran now. It is asked before each look in the
    /// kernel cache, so it should be quick. A wrapper that passes on `identity` should pass this on too.
    ///
    /// # Errors
    /// Any error keeps the source out of the cache, and its message is given as the reason.
    fn environment(&self) -> Result<CompilerEnvironment> {
        Ok(CompilerEnvironment::default())
    }

    /// Loads a binary, and gives its kernels.
    ///
    /// # Safety
    /// The binary is well formed and truly described. If it does not list its kernels, its initialisers
    /// are sound to run.
    unsafe fn load(&self, binary: &Binary) -> Result<(ModuleHandle, Vec<LoadedKernel>)>;

    /// The memory of a module's variable. It lives as long as the module, and is never freed on its own.
    ///
    /// # Safety
    /// The module is live, and its initialisers are sound to run.
    unsafe fn global(&self, _module: ModuleHandle, _name: &CStr) -> Result<Memory> {
        Err(Error::unsupported("reach a module's variables from the host"))
    }

    /// Unloads a module.
    ///
    /// # Safety
    /// None of its kernels is unfinished or is used again.
    unsafe fn unload(&self, module: ModuleHandle) -> Result<()>;
}

/// Compiled code, and the kernels in it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Binary {
    /// The code, in the backend's format.
    pub image: Vec<u8>,
    /// Its kernels. For a ready-made binary, the backend finds them as it loads.
    pub kernels: Option<Vec<KernelInfo>>,
}

impl Binary {
    /// An image, with its kernels if they are known.
    pub fn new(image: Vec<u8>, kernels: Option<Vec<KernelInfo>>) -> Self {
        Self { image, kernels }
    }
}

/// A kernel's names and signature.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KernelInfo {
    /// Its name in the source.
    pub name: String,
    /// Its name in the image.
    pub symbol: String,
    /// Its parameters, where the compiler tells them.
    pub params: Option<Vec<Param>>,
}

impl KernelInfo {
    /// A kernel's description.
    pub fn new(name: String, symbol: String, params: Option<Vec<Param>>) -> Self {
        Self { name, symbol, params }
    }
}

/// A kernel that is ready to launch.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LoadedKernel {
    /// Its names and signature.
    pub info: KernelInfo,
    /// The backend's name for it.
    pub handle: KernelHandle,
    /// The most items in a group of this kernel, which its registers may hold below the device's limit.
    pub max_group_size: u32,
    /// The most bytes of shared memory that a launch may add to what the kernel declares.
    pub max_shared_bytes: u32,
    /// The one group size that the kernel allows, if it names one.
    pub required_group_size: Option<[u32; 3]>,
}

impl LoadedKernel {
    /// A loaded kernel's description.
    pub fn new(
        info: KernelInfo,
        handle: KernelHandle,
        max_group_size: u32,
        max_shared_bytes: u32,
    ) -> Self {
        Self { info, handle, max_group_size, max_shared_bytes, required_group_size: None }
    }
}

/// One parameter of a kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Param {
    /// How it is passed.
    pub kind: ParamKind,
    /// The type of the value, or of the elements, if that is a plain number.
    pub scalar: Option<Scalar>,
    /// Bytes in the value, or in an element, if that is known.
    pub size: Option<usize>,
    /// The type as the compiler spells it.
    pub spelling: String,
    /// The format of the numbers in the value, or in an element, if that is a number or a vector of numbers.
    pub format: Option<NumberFormat>,
    /// The power of two that an element's address must be a multiple of, if that is known.
    pub alignment: Option<usize>,
}

impl Param {
    /// A parameter's description. A number's size, format and alignment are filled in.
    pub fn new(kind: ParamKind, scalar: Option<Scalar>, spelling: String) -> Self {
        let size = scalar.map(Scalar::size);
        Self { kind, scalar, size, spelling, format: scalar.map(Scalar::format), alignment: size }
    }

    /// A parameter of which nothing is known but, perhaps, how many bytes are passed.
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
    /// In one of those ways; the binary does not say which.
    Opaque,
    /// As one of the driver's own objects, such as an OpenCL image, sampler or pipe. The parameter has a size
    /// only if the object's handle is passed by value.
    Object,
}

/// What the bits of a number mean.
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
    /// Its size in bytes.
    pub fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    /// Its format.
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

/// The shape of a launch. No count is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Geometry {
    /// Groups along each axis.
    pub groups: [u32; 3],
    /// Items along each axis of a group.
    pub group_size: [u32; 3],
    /// Bytes of shared memory beyond what the kernel declares, its shared arguments included.
    pub shared_bytes: u32,
}

impl Geometry {
    /// A launch of `groups`, each of `group_size`.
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
    /// The bytes of a value that holds addresses within a span.
    Reaching(&'a [u8], Span<'a>),
    /// A pointer to the start of a span.
    Pointer(Span<'a>),
    /// An array in the launch's shared memory.
    Shared {
        /// Bytes from the start of that memory.
        offset: u32,
        /// The length in bytes.
        bytes: u32,
    },
    /// A null pointer.
    Null,
}
