//! A backend wrapper that changes the properties that the devices report.

use std::sync::Arc;

use gpu_core::{Backend, Context, Inventory, Properties, Result};

/// Wraps a backend, and edits the properties of its devices.
pub struct Edited {
    inner: Arc<dyn Backend>,
    name: &'static str,
    edit: fn(&mut Properties),
}

impl Edited {
    /// Applies `edit` to each device that `inner` finds.
    pub fn new(inner: Arc<dyn Backend>, edit: fn(&mut Properties)) -> Self {
        Self { name: inner.name(), inner, edit }
    }

    /// Makes the backend report `name` in place of the inner backend's name.
    pub fn named(self, name: &'static str) -> Self {
        Self { name, ..self }
    }
}

impl Backend for Edited {
    fn name(&self) -> &'static str {
        self.name
    }

    fn discover(&self) -> Result<Inventory> {
        let mut inventory = self.inner.discover()?;
        inventory.devices.iter_mut().for_each(self.edit);
        Ok(inventory)
    }

    fn open(&self, device: &Properties) -> Result<Arc<dyn Context>> {
        let unedited = self.inner.discover()?.devices.into_iter().find(|it| it.path == device.path);
        self.inner.open(unedited.as_ref().unwrap_or(device))
    }
}
