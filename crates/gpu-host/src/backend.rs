//! Listing and opening the host's one device.

use std::sync::Arc;

use gpu_core::{Backend, Context, Inventory, Properties, Result};

use crate::check;
use crate::context::HostContext;
use crate::device::{NAME, describe};

/// The host backend.
#[derive(Clone, Copy, Debug, Default)]
pub struct Host {
    strict: Option<u64>,
    is_checked: bool,
}

impl Host {
    /// Returns a backend for tests, which detects data races between streams.
    ///
    /// It delays each stream's commands by pseudo-random amounts that depend on `seed`. If two commands access the same
    /// bytes, at least one of them writes, and no event or wait orders them, the device is lost with an error that
    /// names both commands.
    ///
    /// A kernel is assumed to access all of each view that it is given. A view that covers a whole chunk of the pool is
    /// not checked.
    pub fn strict(seed: u64) -> Self {
        Self { strict: Some(seed), is_checked: false }
    }
}

impl Backend for Host {
    fn name(&self) -> &'static str {
        NAME
    }

    fn discover(&self) -> Result<Inventory> {
        Ok(vec![describe()].into())
    }

    fn open(&self, device: &Properties) -> Result<Arc<dyn Context>> {
        Ok(Arc::new(HostContext::open(device, self.strict, self.is_checked)?))
    }

    fn with_checked_kernels(&self) -> Option<Arc<dyn Backend>> {
        check::IS_SUPPORTED.then(|| Arc::new(Self { is_checked: true, ..*self }) as _)
    }
}
