//! The transfer engine's state. The other files of this layer add its operations, as methods of [`Transfers`].

use std::sync::Arc;

use gpu_core::Result;

use super::kernels::BuiltInKernels;
use super::plan::DeviceTraits;
use super::slots::Slots;
use super::tuning::TUNING;
use super::workers::CopyWorkers;
use crate::compiler::KernelCache;
use crate::driver::Driver;
use crate::memory::ScratchSource;
use crate::order::Timeline;
use crate::platform::load::LoadMeter;

/// What the streams of one device share for copying. By default, it pins memory and starts threads as copies need them.
pub(crate) struct TransferEngine {
    pub(super) driver: Arc<Driver>,
    pub(super) device: DeviceTraits,
    pub(super) slots: Slots,
    pub(super) workers: CopyWorkers,
    pub(super) kernels: BuiltInKernels,
}

/// The transfer engine as one open stream uses it. All copies and fills are its methods.
#[derive(Clone, Copy)]
pub(crate) struct Transfers<'a> {
    pub(super) engine: &'a TransferEngine,
    pub(super) timeline: &'a Arc<Timeline>,
    pub(super) scratch: ScratchSource<'a>,
}

/// The choices that the user made in a `DeviceBuilder`.
#[derive(Default)]
pub(crate) struct TransferSettings {
    pub(crate) threads: Option<usize>,
    pub(crate) staging_limit: Option<usize>,
    pub(crate) stage_large_copies: Option<bool>,
    pub(crate) idle_cpus_only: bool,
}

impl TransferEngine {
    pub(crate) fn new(
        driver: Arc<Driver>,
        cache: KernelCache,
        settings: &TransferSettings,
    ) -> Self {
        let slots =
            settings.staging_limit.unwrap_or(TUNING.default_staging_bytes) / TUNING.slot_bytes;
        let cpus = std::thread::available_parallelism().map_or(1, usize::from);
        let threads = settings.threads.unwrap_or(TUNING.default_threads).clamp(1, cpus);
        let file_threads = settings.threads.unwrap_or(TUNING.default_file_threads).clamp(1, cpus);
        // Unified memory has no link to keep busy, and one thread cannot beat the driver's own staging.
        let staging_pays = !driver.properties.unified_memory && threads > 1;
        let device = DeviceTraits {
            stages_large_copies: settings.stage_large_copies.unwrap_or(staging_pays) && slots > 0,
            has_pitched_copies: driver.properties.has_pitched_copies,
            has_copier: driver.has_copier(),
            threads,
            file_threads,
        };
        let load = settings.idle_cpus_only.then(LoadMeter::new).flatten();
        Self {
            device,
            slots: Slots::new(driver.clone(), slots),
            workers: CopyWorkers::new(threads.max(file_threads) - 1, load),
            kernels: BuiltInKernels::new(driver.clone(), cache),
            driver,
        }
    }

    /// Pins slots for `staging_bytes` and starts the workers, unless large copies are left to the driver.
    pub(crate) fn prepare(&self, timeline: &Arc<Timeline>, staging_bytes: usize) -> Result<()> {
        self.driver.check()?;
        if !self.device.stages_large_copies {
            return Ok(());
        }
        self.slots.reserve(timeline, staging_bytes.div_ceil(TUNING.slot_bytes))?;
        self.workers.start(self.device.threads - 1);
        Ok(())
    }

    /// How many threads a large copy would get now, the caller's included.
    pub(crate) fn available_threads(&self) -> usize {
        if !self.device.stages_large_copies {
            return 1;
        }
        self.device.threads.min(self.workers.max_awake().saturating_add(1))
    }

    /// `timeline` and `scratch` belong to the same stream.
    #[inline]
    pub(crate) fn on<'a>(
        &'a self,
        timeline: &'a Arc<Timeline>,
        scratch: ScratchSource<'a>,
    ) -> Transfers<'a> {
        Transfers { engine: self, timeline, scratch }
    }
}
