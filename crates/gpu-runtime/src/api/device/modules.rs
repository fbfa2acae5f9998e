//! The modules that a device keeps for libraries.

use std::collections::HashMap;
use std::hash::Hash;

use gpu_core::Result;

use crate::api::kernel::DetachedModule;
use crate::platform::sync::Mutex;
use crate::{Device, Module, Source};

type Table<K> = Mutex<HashMap<K, DetachedModule>>;

impl Device {
    /// Returns the module that this device keeps under `key`. If it has none, it [compiles](Self::compile) `source()`.
    ///
    /// A library can call this before each launch, in place of keeping a table of modules for each device. The device
    /// unloads these modules when it closes, and they do not keep it open. Keys of different types never match, so a
    /// library should use a type of its own.
    ///
    /// ```
    /// #[derive(PartialEq, Eq, Hash)]
    /// struct Clear(&'static str);
    ///
    /// let device = gpu_runtime::Device::open_default()?;
    /// let mut compilations = 0;
    /// for element in ["u32", "float", "u32"] {
    ///     let module = device.cached_module(Clear(element), || {
    ///         compilations += 1;
    ///         format!("KERNEL void clear(GLOBAL {element}* x) {{ x[global_id(0)] = 0; }}")
    ///     })?;
    ///     module.kernel("clear")?;
    /// }
    /// assert_eq!(compilations, 2);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// Threads that ask for a new key at the same moment may each compile it, and then all get the same module.
    ///
    /// # Errors
    /// The errors of [`compile`](Self::compile). A failure is not kept, so the next call tries again.
    pub fn cached_module<K, S>(&self, key: K, source: impl FnOnce() -> S) -> Result<Module>
    where
        K: Eq + Hash + Send + 'static,
        S: Into<Source>,
    {
        self.0.driver.check()?;
        let tables = &self.0.module_tables;
        let table = tables.get::<Table<K>>().unwrap_or_else(|| tables.insert(Table::default()));
        if let Some(module) = table.lock().get(&key) {
            return Ok(module.attach(self));
        }
        let compiled = self.compile(source())?;
        Ok(table.lock().entry(key).or_insert_with(|| compiled.detach()).attach(self))
    }
}
