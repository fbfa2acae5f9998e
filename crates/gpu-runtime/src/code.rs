//! A module that is compiled and loaded.

use std::sync::Arc;

use gpu_core::{Error, ErrorKind, KernelInfo, LoadedKernel, ModuleHandle, Result, Source};

use crate::driver::Driver;

/// Whoever has unfinished work with it keeps it alive.
pub(crate) struct Code {
    driver: Arc<Driver>,
    pub(crate) handle: ModuleHandle,
    pub(crate) kernels: Vec<(KernelInfo, LoadedKernel)>,
}

impl Code {
    pub(crate) fn build(driver: &Arc<Driver>, text: &str) -> Result<Self> {
        // Compilers allow a byte-order mark only at the very start, where the prelude goes.
        let source = Source::new(text.strip_prefix('\u{feff}').unwrap_or(text));
        if let Some(line) = source.text.lines().position(|line| line.contains('\0')) {
            return Err(source.rejected(&format!("line {} has a NUL character", line + 1)));
        }
        let binary = driver.call(|context| context.compile(&source))?;
        // SAFETY: the same compiler has just made the binary.
        let (handle, loaded) = driver.call(|context| unsafe { context.load(&binary) })?;
        Ok(Self {
            driver: driver.clone(),
            handle,
            kernels: binary.kernels.into_iter().zip(loaded).collect(),
        })
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.kernels.iter().map(|(info, _)| info.name.as_str())
    }

    /// The kernel of that name, with its place in the list.
    pub(crate) fn kernel(&self, name: &str) -> Result<(usize, LoadedKernel)> {
        let mut matches = self.names().enumerate().filter(|(_, known)| *known == name);
        let message = match (matches.next(), matches.next()) {
            (Some((index, _)), None) => return Ok((index, self.kernels[index].1)),
            (Some(_), Some(_)) => format!("`{name}` is overloaded; give each kernel its own name"),
            (None, _) if self.kernels.is_empty() => {
                format!("there is no kernel `{name}`; the source has no KERNEL")
            }
            (None, _) => format!(
                "there is no kernel `{name}`; the module has: {}",
                self.names().collect::<Vec<_>>().join(", ")
            ),
        };
        Err(Error::new(ErrorKind::NotFound, message))
    }
}

impl Drop for Code {
    fn drop(&mut self) {
        // SAFETY: its owners have no unfinished work with it.
        self.driver.release(|context| unsafe { context.unload(self.handle) });
    }
}
