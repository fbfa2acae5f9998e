//! A module's variables, written and read by name.

use std::ffi::CString;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::*};

use bytemuck::Pod;
use gpu_core::{Error, ErrorKind, Result};

use super::Module;
use crate::Stream;
use crate::buffer::Extent;
use crate::order::Work;
use crate::pool::Block;
use crate::sync::Mutex;

/// The variables that the host has asked for. A launch counts as writing them all, since which of them
/// it touches is not known.
#[derive(Default)]
pub(crate) struct Globals {
    any: AtomicBool,
    known: Mutex<Vec<Variable>>,
}

struct Variable {
    name: String,
    block: Arc<Block>,
    /// Whether the launches from before it was known, which left no stamp on it, have finished.
    settled: bool,
}

impl Globals {
    #[inline]
    pub(crate) fn blocks(&self) -> Vec<Arc<Block>> {
        if self.any.load(Acquire) {
            self.known.lock().iter().map(|it| it.block.clone()).collect()
        } else {
            Vec::new()
        }
    }
}

impl Stream {
    /// Sets the module's `VARIABLE` or `UNIFORM` of that name, in order with the module's launches. The
    /// first use of a name waits for the whole device.
    ///
    /// # Errors
    /// [`NotFound`](ErrorKind::NotFound); [`LengthMismatch`](ErrorKind::LengthMismatch) unless `elements`
    /// has exactly the variable's size; [`Unsupported`](ErrorKind::Unsupported) unless the device
    /// [has globals](crate::DeviceInfo::has_globals).
    ///
    /// # Safety
    /// On the host this loads the module's code, as a launch does, so its initialisers must be sound.
    pub unsafe fn write_global<T: Pod>(
        &self,
        module: &Module,
        name: &str,
        elements: &[T],
    ) -> Result<()> {
        // SAFETY: passed on to the caller.
        let block = unsafe { self.global(module, name, size_of_val(elements)) }?;
        let uploaded = self.route().upload(Extent::whole(&block), bytemuck::cast_slice(elements));
        // The variable goes with its module, which must outlast the copy.
        let held = self
            .timeline()
            .submit(Work { hold: Some(&module.code), ..Work::default() }, |_, _| Ok(()));
        uploaded.and(held.map(drop))
    }

    /// Reads a variable into `elements`, as [`write_global`](Self::write_global) writes one.
    ///
    /// # Safety
    /// As for `write_global`.
    pub unsafe fn read_global<T: Pod>(
        &self,
        module: &Module,
        name: &str,
        elements: &mut [T],
    ) -> Result<()> {
        // SAFETY: passed on to the caller. The slice is exclusively borrowed, and as long as the variable.
        unsafe {
            let block = self.global(module, name, size_of_val(elements))?;
            self.route().download(elements.as_mut_ptr().cast(), Extent::whole(&block))
        }
    }

    /// # Safety
    /// As for `write_global`.
    unsafe fn global(&self, module: &Module, name: &str, bytes: usize) -> Result<Arc<Block>> {
        let (driver, globals) = (&self.core().driver, &module.globals);
        self.core().check_owns("the module", &module.device.0).and_then(|()| driver.check())?;
        let mut list = globals.known.lock();
        let index = match list.iter().position(|it| it.name == name) {
            Some(index) => index,
            None => {
                let symbol = CString::new(name)
                    .map_err(|error| Error::new(ErrorKind::NotFound, error.to_string()))?;
                // SAFETY: the module is live, and the caller vouches for its initialisers.
                let found =
                    driver.call(|context| unsafe { context.global(module.code.handle, &symbol) });
                let memory =
                    found.map_err(|error| error.with_context(format_args!("variable `{name}`")))?;
                // SAFETY: the variable lives as long as the module's code, which work on it holds.
                let block = unsafe { Block::unlisted(memory, memory.size()) };
                block.usage.share();
                list.push(Variable {
                    name: name.to_owned(),
                    block: Block::unbox(block).into(),
                    settled: false,
                });
                globals.any.store(true, Release);
                list.len() - 1
            }
        };
        let (block, settled) = (list[index].block.clone(), list[index].settled);
        drop(list);
        if !settled {
            self.device().synchronize()?;
            globals.known.lock()[index].settled = true;
        }
        match block.range.len() {
            size if size == bytes && size > 0 => Ok(block),
            size => Err(Error::new(
                ErrorKind::LengthMismatch,
                format!("variable `{name}` has {size} bytes, and the slice has {bytes}"),
            )),
        }
    }
}
