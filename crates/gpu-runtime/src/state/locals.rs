//! The values that libraries keep with one stream or one graph, such as a cuBLAS handle.
//!
//! Creating or destroying a vendor's handle needs the device to be current, and may wait for it.

use std::any::Any;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use gpu_core::Result;

use crate::driver::{Driver, capture};
use crate::platform::process;
use crate::platform::type_map::TypeMap;

/// Values that its owner has not [cleared](Self::clear) are leaked, as they must be in a forked child or during exit.
#[derive(Default)]
pub(crate) struct Locals(ManuallyDrop<TypeMap>);

impl Locals {
    /// Returns the value of type `T`, which `create` makes if there is none. No lock is held meanwhile, so `create` may
    /// ask for other values.
    pub(crate) fn get_or_create<T: Any + Send + Sync>(
        &self,
        driver: &Driver,
        create: impl FnOnce() -> Result<T>,
    ) -> Result<Arc<T>> {
        driver.check()?;
        match self.0.get() {
            Some(value) => Ok(value),
            None => {
                driver.with_device_current(|| capture::outside(|| Ok(self.0.insert(create()?))))
            }
        }
    }

    /// Drops the values, if there are any, after `wait` has waited for the work that may use them. If that or the
    /// device fails, they are leaked.
    pub(crate) fn clear(&self, driver: &Driver, wait: impl FnOnce() -> Result<()>) {
        let mut values = if process::is_running() { self.0.take_all() } else { Vec::new() };
        if values.is_empty() {
            return;
        }
        let drop_all = || {
            capture::outside(|| values.clear());
            Ok(())
        };
        if let Err(error) = wait().and_then(|()| driver.with_device_current(drop_all)) {
            driver.defer(error);
        }
        values.into_iter().for_each(std::mem::forget);
    }
}
