//! A module's variables, written and read by name.

use std::ffi::CString;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::*};

use gpu_core::{Error, ErrorKind, Result};

use super::Module;
use crate::Device;
use crate::memory::Block;
use crate::platform::sync::Mutex;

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
    /// Whether the launches from before it was known, which are not in its access tracker, have finished.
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

impl Module {
    /// The block of the variable `name`, which must have `bytes`. `device` is the stream's.
    ///
    /// # Safety
    /// As for `Stream::write_global`.
    pub(crate) unsafe fn variable(
        &self,
        device: &Device,
        name: &str,
        bytes: usize,
    ) -> Result<Arc<Block>> {
        let driver = &device.0.driver;
        let globals = &self.globals;
        device.0.check_owns("the module", &self.device.0).and_then(|()| driver.check())?;
        let mut list = globals.known.lock();
        let index = match list.iter().position(|it| it.name == name) {
            Some(index) => index,
            None => {
                let symbol = CString::new(name)
                    .map_err(|error| Error::new(ErrorKind::NotFound, error.to_string()))?;
                // SAFETY: the module is live, and the caller vouches for its initialisers.
                let found =
                    driver.call(|context| unsafe { context.global(self.code.handle, &symbol) });
                let memory =
                    found.map_err(|error| error.with_context(format_args!("variable `{name}`")))?;
                // SAFETY: the variable lives as long as the module's code, which work on it holds.
                let block = unsafe { Block::variable(memory) };
                list.push(Variable { name: name.to_owned(), block, settled: false });
                globals.any.store(true, Release);
                list.len() - 1
            }
        };
        let (block, settled) = (list[index].block.clone(), list[index].settled);
        drop(list);
        if !settled {
            device.synchronize()?;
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
