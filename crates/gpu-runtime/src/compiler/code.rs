//! A module that is compiled, or found in the cache, and loaded.

use std::borrow::Cow;
use std::sync::Arc;

use gpu_core::{Binary, Error, ErrorKind, LoadedKernel, ModuleHandle, Result, Source};

use super::cache::{self, KernelCache, Key};
use super::includes::with_stand_ins;
use crate::driver::Driver;

/// A loaded module. Dropping it unloads the module, so every unfinished launch of its kernels keeps it alive.
pub(crate) struct Code {
    driver: Arc<Driver>,
    pub(crate) handle: ModuleHandle,
    pub(crate) kernels: Vec<LoadedKernel>,
    pub(crate) image: Vec<u8>,
    pub(crate) was_cached: bool,
    pub(crate) why_not_cached: Option<Cow<'static, str>>,
}

impl Code {
    /// Loads the source's binary from the cache, or else compiles the source, stores the binary and loads it.
    pub(crate) fn build(driver: &Arc<Driver>, cache: &KernelCache, source: Source) -> Result<Self> {
        driver.check()?;
        let wanted = key(driver, cache, &source);
        let cached = wanted.as_ref().ok().and_then(|key| cache.load(key));
        // SAFETY: the entry's checksum is right, its key names this compiler, and no other user could have written it.
        if let Some(Ok(mut code)) = cached.map(|binary| unsafe { Self::load(driver, binary) }) {
            code.was_cached = true;
            code.why_not_cached = None;
            return Ok(code);
        }
        let binary = driver.call(|context| context.compile(&with_stand_ins(source.clone())))?;
        let stored = wanted.and_then(|wanted| {
            if key(driver, cache, &source)? != wanted {
                return Err("a header or the compiler changed during the compilation".to_owned());
            }
            cache.store(&wanted, &binary)
        });
        // SAFETY: the same compiler has just made the binary.
        let mut code = unsafe { Self::load(driver, binary) }?;
        code.why_not_cached = stored.err().map(Cow::Owned);
        Ok(code)
    }

    /// # Safety
    /// As for `Compiler::load`.
    pub(crate) unsafe fn load(driver: &Arc<Driver>, binary: Binary) -> Result<Self> {
        // SAFETY: passed on to the caller.
        let (handle, mut kernels) = driver.call(|context| unsafe { context.load(&binary) })?;
        kernels.sort_by(|a, b| a.info.name.cmp(&b.info.name));
        Ok(Self {
            driver: driver.clone(),
            handle,
            kernels,
            image: binary.image,
            was_cached: false,
            why_not_cached: Some("it was loaded from a binary".into()),
        })
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.kernels.iter().map(|kernel| kernel.info.name.as_str())
    }

    /// Returns the index in `kernels` of the kernel that has that name or symbol.
    pub(crate) fn find(&self, name: &str) -> Result<usize> {
        let is_it = |kernel: &LoadedKernel| {
            same_name(&kernel.info.name, name) || kernel.info.symbol == name
        };
        let mut matches = self.kernels.iter().enumerate().filter(|(_, kernel)| is_it(kernel));
        let message = match (matches.next(), matches.next()) {
            (Some((index, _)), None) => return Ok(index),
            (Some(_), Some(_)) => format!("`{name}` is overloaded; give each kernel its own name"),
            (None, _) if self.kernels.is_empty() => {
                format!("there is no kernel `{name}`; the source has no KERNEL, or only templates")
            }
            (None, _) => format!(
                "there is no kernel `{name}`; the module has: {}",
                self.names().collect::<Vec<_>>().join(", ")
            ),
        };
        Err(Error::new(ErrorKind::NotFound, message))
    }
}

/// Returns the source's cache key, or the reason why it cannot be cached.
fn key(driver: &Driver, cache: &KernelCache, source: &Source) -> Result<Key, String> {
    cache.folder().ok_or(cache::OFF)?;
    let environment =
        driver.call(|context| context.environment()).map_err(|error| error.message().to_owned())?;
    let compiler = driver.compiler_identity().ok_or("the backend cannot identify its compiler")?;
    Key::of(source, driver.backend, &driver.properties, compiler, &environment)
}

/// Compares kernel names, ignoring spaces, because a template's arguments may be spaced in any way.
fn same_name(a: &str, b: &str) -> bool {
    a.bytes().filter(|it| *it != b' ').eq(b.bytes().filter(|it| *it != b' '))
}

impl Drop for Code {
    fn drop(&mut self) {
        // SAFETY: unfinished work keeps the `Code` alive, so there is none.
        self.driver.release(|context| unsafe { context.unload(self.handle) });
    }
}
