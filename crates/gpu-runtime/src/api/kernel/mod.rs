//! Compiled kernels.

mod args;
mod globals;
mod launch;
mod signature;
mod source;

use std::fmt;
use std::sync::Arc;

use gpu_core::{Binary, Error, ErrorKind, LoadedKernel, Result};

pub use self::args::{ByValue, KernelArg, KernelArgs, SharedArray, Untyped};
use self::globals::Globals;
pub(crate) use self::launch::{LaunchTarget, check_and_launch};
pub use self::signature::Checks;
pub use self::source::Source;
use crate::Device;
use crate::compiler::Code;

/// The kernels of one source, made by [`Device::compile`] or [`Device::load_binary`].
#[derive(Clone)]
pub struct Module {
    pub(crate) code: Arc<Code>,
    pub(crate) globals: Arc<Globals>,
    device: Device,
}

/// A kernel to [launch](crate::Stream::launch), from any thread and on any stream of its device.
#[derive(Clone)]
pub struct Kernel {
    pub(crate) module: Module,
    index: usize,
}

impl Module {
    pub(crate) fn compile(device: &Device, source: Source) -> Result<Self> {
        let driver = &device.0.driver;
        Code::build(driver, &device.0.kernel_cache, source.checked(&driver.properties)?)
            .map(|code| Self::new(device, code))
    }

    /// # Safety
    /// As for `Device::load_binary`.
    pub(crate) unsafe fn load(device: &Device, bytes: &[u8]) -> Result<Self> {
        if bytes.is_empty() {
            return Err(Error::new(ErrorKind::InvalidBinary, "the binary is empty"));
        }
        // SAFETY: passed on to the caller.
        unsafe { Code::load(&device.0.driver, Binary::new(bytes.to_vec(), None)) }
            .map(|code| Self::new(device, code))
    }

    fn new(device: &Device, code: Code) -> Self {
        Self { code: Arc::new(code), globals: Arc::default(), device: device.clone() }
    }

    /// The kernel of that name. It keeps the module alive.
    ///
    /// # Errors
    /// [`NotFound`](crate::ErrorKind::NotFound), which lists the kernels that there are.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        Ok(Kernel { index: self.code.find(name)?, module: self.clone() })
    }

    /// The device that it belongs to.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The names of its kernels.
    pub fn kernel_names(&self) -> impl Iterator<Item = &str> {
        self.code.names()
    }

    /// The compiled code, for [`Device::load_binary`] on a machine that has no compiler.
    pub fn binary(&self) -> &[u8] {
        &self.code.image
    }

    /// Whether it came from the [cache](crate::KernelCache), with no compiling.
    pub fn was_cached(&self) -> bool {
        self.code.was_cached
    }

    /// Why it is not in the [cache](crate::KernelCache), or `None` if it was found there or has been stored there.
    /// The words are for people, and may change.
    ///
    /// ```
    /// let device = gpu_runtime::Device::open_default()?;
    /// let module = device.compile("KERNEL void k(GLOBAL u32* out) { *out = sizeof(__TIME__); }")?;
    /// println!("compiled on every run, since {}", module.why_not_cached().unwrap());
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    pub fn why_not_cached(&self) -> Option<&str> {
        self.code.why_not_cached.as_deref()
    }
}

impl Kernel {
    /// Its name in the source.
    pub fn name(&self) -> &str {
        &self.loaded().info.name
    }

    /// The most items in a group of this kernel.
    pub fn max_group_size(&self) -> usize {
        self.loaded().max_group_size as usize
    }

    /// The most bytes of shared memory that a launch may add to what the kernel declares.
    pub fn max_shared_memory(&self) -> usize {
        self.loaded().max_shared_bytes as usize
    }

    /// How much of a launch's arguments is checked. For compiled source it is all of them.
    pub fn checks(&self) -> Checks {
        Checks::of(self.loaded().info.params.as_deref())
    }

    #[inline]
    pub(crate) fn loaded(&self) -> &LoadedKernel {
        &self.module.code.kernels[self.index]
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Module").field(&self.kernel_names().collect::<Vec<_>>()).finish()
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kernel").field(&self.name()).finish()
    }
}
