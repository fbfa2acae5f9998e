//! Compiled kernels.

mod args;
mod grid;
mod launch;

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use gpu_core::{Error, ErrorKind, KernelInfo, LoadedKernel, ModuleHandle, Result, Source};

pub use self::args::{ByValue, KernelArg, KernelArgs};
pub use self::grid::Grid;
use crate::Device;
use crate::driver::Driver;

/// The kernels of one source, made by [`Device::compile`].
#[derive(Clone)]
pub struct Module {
    kernels: Arc<[(KernelInfo, LoadedKernel)]>,
    /// A `Loaded`, which unfinished launches hold too.
    code: Arc<dyn Any + Send + Sync>,
    device: Device,
}

/// A kernel to [launch](crate::Stream::launch), from any thread and on any stream of its device.
#[derive(Clone)]
pub struct Kernel {
    module: Module,
    index: usize,
}

struct Loaded {
    driver: Arc<Driver>,
    handle: ModuleHandle,
}

impl Module {
    pub(crate) fn compile(device: &Device, text: &str) -> Result<Self> {
        // Compilers allow a byte-order mark only at the very start, where the prelude goes.
        let source = Source::new(text.strip_prefix('\u{feff}').unwrap_or(text));
        if let Some(line) = source.text.lines().position(|line| line.contains('\0')) {
            return Err(source.rejected(&format!("line {} has a NUL character", line + 1)));
        }
        let driver = &device.0.driver;
        let binary = driver.call(|context| context.compile(&source))?;
        // SAFETY: the same compiler has just made the binary.
        let (handle, loaded) = driver.call(|context| unsafe { context.load(&binary) })?;
        Ok(Self {
            kernels: binary.kernels.into_iter().zip(loaded).collect(),
            code: Arc::new(Loaded { driver: driver.clone(), handle }),
            device: device.clone(),
        })
    }

    /// The kernel of that name. It keeps the module alive.
    ///
    /// # Errors
    /// [`NotFound`](ErrorKind::NotFound), which lists the kernels that there are.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let mut matches = self.kernel_names().enumerate().filter(|(_, known)| *known == name);
        let message = match (matches.next(), matches.next()) {
            (Some((index, _)), None) => return Ok(Kernel { module: self.clone(), index }),
            (Some(_), Some(_)) => format!("`{name}` is overloaded; give each kernel its own name"),
            (None, _) if self.kernels.is_empty() => {
                format!("there is no kernel `{name}`; the source has no KERNEL")
            }
            (None, _) => {
                let known: Vec<&str> = self.kernel_names().collect();
                format!("there is no kernel `{name}`; the module has: {}", known.join(", "))
            }
        };
        Err(Error::new(ErrorKind::NotFound, message))
    }

    /// The names of its kernels.
    pub fn kernel_names(&self) -> impl Iterator<Item = &str> {
        self.kernels.iter().map(|(info, _)| info.name.as_str())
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
        &self.module.kernels[self.index]
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        // SAFETY: every kernel and every unfinished launch holds this.
        self.driver.release(|context| unsafe { context.unload(self.handle) });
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
