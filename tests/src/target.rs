//! The devices that the suite runs on.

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
    /// The selector that opens the device.
    pub selector: &'static str,
    /// Whether the user asked for this target, with a filter or with `GPU_RUNTIME_TEST_REQUIRE`.
    pub(crate) is_requested: bool,
}

impl Target {
    /// Returns every target. `staged` makes the host stage its copies as a GPU does; by default it copies directly.
    /// `nosvm` uses OpenCL 1.2's buffer objects, even if the device has shared virtual memory (SVM).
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
        .map(|(name, backend, selector)| Self {
            name,
            backend,
            selector,
            is_requested: false,
        })
    }

    /// Returns whether this target is another target's device with other settings.
    pub fn is_variant(&self) -> bool {
        self.name != self.backend
    }

    /// Returns a builder for a private device.
    pub fn builder(&self) -> DeviceBuilder {
        let builder = Device::builder().select(self.selector);
        match self.name {
            "staged" => builder.stage_large_copies(true),
            "nosvm" => builder.backend(self.bare_backend()).stage_large_copies(true),
            _ => builder,
        }
    }

    /// Opens a private device, with an empty pool.
    pub fn open(&self) -> Device {
        self.builder().open().expect("cannot open the target")
    }

    /// Returns whether the device is Oclgrind, which interprets kernels.
    pub fn is_simulated(&self) -> bool {
        self.open().info().name().contains("Oclgrind")
    }

    /// Skips the test on Oclgrind. A test calls this if its kernels process megabytes.
    pub fn needs_speed(&self) -> Result<(), Skip> {
        if self.is_simulated() { Err(Skip("the simulator would take hours")) } else { Ok(()) }
    }

    /// Skips the test on a variant. A test calls this if it depends only on the compiler, and compiles much.
    pub fn needs_own_compiler(&self) -> Result<(), Skip> {
        if self.is_variant() { Err(Skip("its compiler is another target's")) } else { Ok(()) }
    }

    /// Skips the test in a plain `cargo test`, and leaves it to CI. A test calls this if it takes many seconds.
    pub fn only_on_request(&self) -> Result<(), Skip> {
        if self.is_requested { Ok(()) } else { Err(Skip("it is slow; name it to run it")) }
    }

    /// Returns a builder for a private device, and an injector that counts its backend calls and can make them fail.
    pub fn probed(&self) -> (DeviceBuilder, FaultInjector) {
        let probe = FaultInjector::new();
        (self.builder().fault_injector(&probe), probe)
    }

    /// Returns a builder for the host backend's strict mode, with this target's settings.
    pub fn strict(&self, seed: u64) -> Result<DeviceBuilder, Skip> {
        match self.backend {
            #[cfg(feature = "host")]
            "host" => Ok(self.builder().backend(Arc::new(gpu_host::Host::strict(seed)))),
            _ => Err(Skip("only the host has a strict mode")),
        }
    }

    /// Returns the backend, with no runtime around it.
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
