//! Compiling kernels, and what a launch hands to one.

use std::ffi::CStr;
use std::fmt;

use crate::{Error, ErrorKind, Memory, Result, Span};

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
    /// Compiles `source`, after the backend's version of the prelude, for this device.
    fn compile(&self, source: &Source<'_>) -> Result<Binary>;

    /// Loads a binary, and gives its kernels in the order of [`Binary::kernels`].
    ///
    /// # Safety
    /// The binary is well formed and truly described.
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

/// Kernel source. Neither field holds a NUL.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Source<'a> {
    /// The file name that the compiler's log shows: letters, digits, `.`, `_` and `-`.
    pub name: &'a str,
    /// The user's text.
    pub text: &'a str,
}

impl<'a> Source<'a> {
    /// Source named `kernel.c`.
    pub fn new(text: &'a str) -> Self {
        Self { name: "kernel.c", text }
    }

    /// The text behind `prelude`, numbered so that a log shows the user's own lines.
    pub fn after(&self, prelude: &str) -> String {
        format!("#line 1 \"prelude\"\n{prelude}\n#line 1 \"{}\"\n{}\n\n", self.name, self.text)
    }

    /// The error for a compiler that refused this source and printed `log`.
    pub fn rejected(&self, log: &str) -> Error {
        Error::new(
            ErrorKind::Compile,
            format!("{} does not compile:\n{}", self.name, log.trim_end()),
        )
    }
}

/// Compiled code, and the kernels in it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Binary {
    /// The code, in the backend's format.
    pub image: Vec<u8>,
    /// Its kernels.
    pub kernels: Vec<KernelInfo>,
}

impl Binary {
    /// An image, with its kernels.
    pub fn new(image: Vec<u8>, kernels: Vec<KernelInfo>) -> Self {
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
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct LoadedKernel {
    /// The backend's name for it.
    pub handle: KernelHandle,
    /// The most items in a group of this kernel, which its registers may hold below the device's limit.
    pub max_group_size: u32,
}

impl LoadedKernel {
    /// A loaded kernel's description.
    pub fn new(handle: KernelHandle, max_group_size: u32) -> Self {
        Self { handle, max_group_size }
    }
}

/// One parameter of a kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Param {
    /// How it is passed.
    pub kind: ParamKind,
    /// The type of the value, or of the pointer's elements, if that is a plain number.
    pub scalar: Option<Scalar>,
    /// The type as the compiler spells it.
    pub spelling: String,
}

impl Param {
    /// A parameter's description.
    pub fn new(kind: ParamKind, scalar: Option<Scalar>, spelling: String) -> Self {
        Self { kind, scalar, spelling }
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
}

impl Geometry {
    /// A launch of `groups`, each of `group_size`.
    #[inline]
    pub fn new(groups: [u32; 3], group_size: [u32; 3]) -> Self {
        Self { groups, group_size }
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
    /// A null pointer.
    Null,
}
