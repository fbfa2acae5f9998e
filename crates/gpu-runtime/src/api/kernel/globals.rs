//! Looking up a module's variables by name, for `Stream::write_global` and `Stream::read_global`.

use std::ffi::CString;
use std::sync::Arc;

use gpu_core::{Error, ErrorKind, Result};

use super::Module;
use crate::Device;
use crate::memory::{Block, Extent};
use crate::order::{Timeline, Work};
use crate::platform::sync::Mutex;
use crate::platform::sync::atomic::{AtomicUsize, Ordering::*, fence};

/// The variables of a module that the host has looked up. A launch counts as writing them all, because the runtime
/// cannot tell which of them the kernel uses.
#[derive(Default)]
pub(crate) struct Globals {
    /// The length of `variables`, which only grows. It lets most launches skip the lock.
    count: AtomicUsize,
    variables: Mutex<Vec<Variable>>,
}

struct Variable {
    name: String,
    block: Arc<Block>,
    /// Whether the launches from before the first lookup have finished. The block's access tracker has no record of
    /// them.
    earlier_launches_finished: bool,
}

impl Globals {
    /// Returns the blocks that a launch from this module counts as writing.
    #[inline]
    pub(crate) fn blocks(&self) -> Vec<Arc<Block>> {
        if self.count.load(Acquire) > 0 {
            self.variables.lock().iter().map(|it| it.block.clone()).collect()
        } else {
            Vec::new()
        }
    }

    /// Must follow the submit of a launch that counted the first `known` variables as written. If another thread has
    /// looked up more meanwhile, its wait for the device may have missed the launch. An empty operation then records a
    /// write of those variables, so that later accesses to them wait for the launch.
    #[inline]
    pub(crate) fn record_late_lookups(&self, known: usize, timeline: &Arc<Timeline>) -> Result<()> {
        // Either this thread sees the new variable, or the other thread's wait sees the launch.
        fence(SeqCst);
        if self.count.load(Relaxed) == known {
            return Ok(());
        }
        let blocks = self.blocks();
        let accesses: Vec<_> =
            blocks[known..].iter().map(|it| Extent::whole(it).access(true)).collect();
        timeline.submit(Work { accesses: &accesses, ..Work::default() }, |_, _| Ok(())).map(drop)
    }
}

impl Module {
    /// Returns the block of the variable `name`, and checks that its size is `bytes`. `device` is the stream's device.
    /// The first lookup of a name waits for the whole device.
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
        device.0.check_owns("the module", &self.device.0)?;
        driver.check()?;
        let mut list = globals.variables.lock();
        let index = match list.iter().position(|it| it.name == name) {
            Some(index) => index,
            None => {
                let symbol = CString::new(name)
                    .map_err(|error| Error::new(ErrorKind::NotFound, error.to_string()))?;
                // SAFETY: the module is loaded, and the caller guarantees that its initialisers are sound.
                let found =
                    driver.call(|context| unsafe { context.global(self.code.handle, &symbol) });
                let memory =
                    found.map_err(|error| error.with_context(format_args!("variable `{name}`")))?;
                // SAFETY: the variable lives as long as the module's code, and any work on the variable keeps that
                // code loaded.
                let block = unsafe { Block::variable(memory) };
                list.push(Variable {
                    name: name.to_owned(),
                    block,
                    earlier_launches_finished: false,
                });
                globals.count.store(list.len(), Release);
                // This pairs with the fence in `record_late_lookups`.
                fence(SeqCst);
                list.len() - 1
            }
        };
        let block = list[index].block.clone();
        let earlier_launches_finished = list[index].earlier_launches_finished;
        drop(list);
        if !earlier_launches_finished {
            device.synchronize()?;
            globals.variables.lock()[index].earlier_launches_finished = true;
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
