//! A device's settings: those that the user chose in a `DeviceBuilder`, and the environment's defaults for the rest.

use gpu_core::Result;

use crate::compiler::KernelCache;
use crate::memory::AdaptorStack;
use crate::platform::environment::{Parser, read, switch};
use crate::transfer::TransferSettings;

#[derive(Default)]
pub(crate) struct DeviceSettings {
    pub(crate) adaptors: AdaptorStack,
    pub(crate) guard_bytes: Option<usize>,
    pub(crate) implicit_ordering: bool,
    pub(crate) pool_limit: Option<usize>,
    /// Whether each block is a driver allocation of its own.
    pub(crate) pool_is_off: bool,
    pub(crate) expandable_pool: Option<bool>,
    pub(crate) kernel_cache: Option<KernelCache>,
    pub(crate) transfers: TransferSettings,
}

impl DeviceSettings {
    /// Takes each setting that the user has not chosen from its environment variable, if that is set.
    pub(crate) fn fill_from_environment(&mut self) -> Result<()> {
        let transfers = &mut self.transfers;
        fill(&mut self.guard_bytes, "GPU_RUNTIME_GUARD_BYTES", size)?;
        fill(&mut self.pool_limit, "GPU_RUNTIME_POOL_LIMIT", size)?;
        fill(&mut transfers.staging_limit, "GPU_RUNTIME_STAGING_LIMIT", size)?;
        fill(&mut transfers.threads, "GPU_RUNTIME_TRANSFER_THREADS", count)?;
        let pool = read("GPU_RUNTIME_POOL", pool_mode)?;
        self.pool_is_off = pool == Some(PoolMode::Off);
        self.expandable_pool.get_or_insert(pool == Some(PoolMode::Expandable));
        Ok(())
    }
}

fn fill<T>(setting: &mut Option<T>, variable: &str, parse: Parser<T>) -> Result<()> {
    if setting.is_none() {
        *setting = read(variable, parse)?;
    }
    Ok(())
}

/// Units are powers of 1024 however they are spelled, as in `ulimit`, Slurm and the JVM.
fn size(text: &str) -> Result<usize, &'static str> {
    let bytes = parse_size::Config::new().with_binary().parse_size(text).ok();
    bytes.and_then(|it| it.try_into().ok()).ok_or("a number of bytes, such as 4096, 512M or 1.5GiB")
}

fn count(text: &str) -> Result<usize, &'static str> {
    text.parse().map_err(|_| "a whole number")
}

#[derive(PartialEq)]
enum PoolMode {
    On,
    Off,
    Expandable,
}

fn pool_mode(text: &str) -> Result<PoolMode, &'static str> {
    match switch(text) {
        Ok(true) => Ok(PoolMode::On),
        Ok(false) => Ok(PoolMode::Off),
        Err(_) if text.eq_ignore_ascii_case("expandable") => Ok(PoolMode::Expandable),
        Err(_) => Err("`on` or `off`, or `expandable`"),
    }
}
