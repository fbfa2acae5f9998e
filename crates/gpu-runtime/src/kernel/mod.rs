//! Compiled kernels.

mod args;
mod globals;
mod grid;
mod launch;

use std::fmt;
use std::sync::Arc;

use gpu_core::{KernelInfo, LoadedKernel, Result};

pub use self::args::{ByValue, KernelArg, KernelArgs};
use self::globals::Globals;
pub use self::grid::Grid;
use crate::Device;
use crate::code::Code;
use crate::order::Resource;

/// The kernels of one source, made by [`Device::compile`].
#[derive(Clone)]
pub struct Module {
    code: Arc<Code>,
    /// The same, as unfinished work holds it.
    keeper: Resource,
    globals: Arc<Globals>,
    device: Device,
}

/// A kernel to [launch](crate::Stream::launch), from any thread and on any stream of its device.
#[derive(Clone)]
pub struct Kernel {
    module: Module,
    index: usize,
}

impl Module {
    pub(crate) fn compile(device: &Device, text: &str) -> Result<Self> {
        let code = Arc::new(Code::build(&device.0.driver, text)?);
        Ok(Self { keeper: code.clone(), code, globals: Arc::default(), device: device.clone() })
    }

    /// The kernel of that name. It keeps the module alive.
    ///
    /// # Errors
    /// [`NotFound`](crate::ErrorKind::NotFound), which lists the kernels that there are.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        Ok(Kernel { index: self.code.kernel(name)?.0, module: self.clone() })
    }

    /// The names of its kernels.
    pub fn kernel_names(&self) -> impl Iterator<Item = &str> {
        self.code.names()
    }
}

impl Kernel {
    /// Its name in the source.
    pub fn name(&self) -> &str {
        &self.parts().0.name
    }

    /// The most items in a group of this kernel.
    pub fn max_group_size(&self) -> usize {
        self.parts().1.max_group_size as usize
    }

    #[inline]
    fn parts(&self) -> &(KernelInfo, LoadedKernel) {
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
