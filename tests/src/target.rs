//! The devices that the suite is instantiated for.

use std::sync::Arc;

use gpu_core::Backend;
use gpu_runtime::{Device, DeviceBuilder};

use crate::Probe;

/// A device, with the settings to open it with.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    /// The prefix of its tests' names.
    pub name: &'static str,
    /// The name that opens it, which is its backend's.
    pub selector: &'static str,
    force_staging: bool,
}

impl Target {
    pub(crate) const ALL: [Self; 3] = [
        Self::plain("host"),
        // The host copies directly by default; this runs the GPUs' transfer path with no GPU.
        Self { name: "staged", selector: "host", force_staging: true },
        Self::plain("cuda"),
    ];

    const fn plain(name: &'static str) -> Self {
        Self { name, selector: name, force_staging: false }
    }

    /// A builder for a private device.
    pub fn builder(&self) -> DeviceBuilder {
        let builder = Device::builder().select(self.selector);
        if self.force_staging { builder.stage_large_copies(true) } else { builder }
    }

    /// A private device, with an empty pool.
    pub fn open(&self) -> Device {
        self.builder().open().expect("the target opens")
    }

    /// A builder for a private device whose backend calls pass through the probe.
    pub fn probed(&self) -> (DeviceBuilder, Probe) {
        let probe = Probe::new(self.backend());
        (self.builder().backend(Arc::new(probe.clone())), probe)
    }

    /// The bare backend.
    pub fn backend(&self) -> Arc<dyn Backend> {
        match self.selector {
            #[cfg(feature = "cuda")]
            "cuda" => Arc::new(gpu_cuda::Cuda::default()),
            #[cfg(feature = "host")]
            "host" => Arc::new(gpu_host::Host::default()),
            other => panic!("{other} is not compiled in, so its tests are skipped"),
        }
    }
}
