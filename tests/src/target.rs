//! The devices that the suite is instantiated for.

use std::sync::Arc;

use gpu_core::Backend;
use gpu_runtime::{Device, DeviceBuilder, DeviceKind, FaultInjector};

use crate::Skip;

/// A device, with the settings to open it with.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    /// The prefix of its tests' names.
    pub name: &'static str,
    /// Its backend's name.
    pub backend: &'static str,
    /// The name that opens it.
    pub selector: &'static str,
}

impl Target {
    /// `staged` runs the GPUs' transfer path with no GPU, since the host copies directly by default.
    /// `nosvm` runs OpenCL 1.2's path on a device that has better.
    pub(crate) fn all() -> [Self; 6] {
        let has_gpu = || {
            gpu_runtime::backends()
                .iter()
                .filter(|it| it.name() == "opencl")
                .flat_map(|it| it.devices())
                .any(|it| it.kind() == DeviceKind::Gpu)
        };
        let opencl = if has_gpu() { "opencl:gpu" } else { "opencl" };
        [
            ("host", "host", "host"),
            ("staged", "host", "host"),
            ("cuda", "cuda", "cuda"),
            ("hip", "hip", "hip"),
            ("opencl", "opencl", opencl),
            ("nosvm", "opencl", opencl),
        ]
        .map(|(name, backend, selector)| Self { name, backend, selector })
    }

    /// A builder for a private device.
    pub fn builder(&self) -> DeviceBuilder {
        let builder = Device::builder().select(self.selector);
        match self.name {
            "staged" => builder.stage_large_copies(true),
            "nosvm" => builder.backend(self.bare_backend()).stage_large_copies(true),
            _ => builder,
        }
    }

    /// A private device, with an empty pool.
    pub fn open(&self) -> Device {
        self.builder().open().expect("the target opens")
    }

    /// Whether it is Oclgrind, which interprets kernels.
    pub fn is_simulated(&self) -> bool {
        self.open().info().name().contains("Oclgrind")
    }

    /// Skips a test that runs kernels over megabytes.
    pub fn needs_speed(&self) -> Result<(), Skip> {
        if self.is_simulated() { Err(Skip("the simulator would take hours")) } else { Ok(()) }
    }

    /// A builder for a private device whose backend calls are counted, and can be failed.
    pub fn probed(&self) -> (DeviceBuilder, FaultInjector) {
        let probe = FaultInjector::new();
        (self.builder().fault_injector(&probe), probe)
    }

    /// A builder for the strict host, with this target's settings.
    pub fn strict(&self, seed: u64) -> Result<DeviceBuilder, Skip> {
        match self.backend {
            #[cfg(feature = "host")]
            "host" => Ok(self.builder().backend(Arc::new(gpu_host::Host::strict(seed)))),
            _ => Err(Skip("only the host has a strict mode")),
        }
    }

    /// The backend, with no runtime around it.
    pub fn bare_backend(&self) -> Arc<dyn Backend> {
        match self.name {
            #[cfg(feature = "cuda")]
            "cuda" => Arc::new(gpu_cuda::Cuda::default()),
            #[cfg(feature = "host")]
            "host" | "staged" => Arc::new(gpu_host::Host::default()),
            #[cfg(feature = "hip")]
            "hip" => Arc::new(gpu_hip::Hip::default()),
            #[cfg(feature = "opencl")]
            "opencl" => Arc::new(gpu_opencl::OpenCl::default()),
            #[cfg(feature = "opencl")]
            "nosvm" => Arc::new(gpu_opencl::OpenCl::without_svm()),
            other => panic!("{other} is not compiled in, so its tests are skipped"),
        }
    }
}
