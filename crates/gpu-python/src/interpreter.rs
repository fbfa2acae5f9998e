//! Small services of the interpreter: finding imported modules, and dropping a value without the GIL.

use std::ops::Deref;

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyString};

/// Returns a module if the program has imported it. An array can only be of a library that has been imported.
pub(crate) fn imported<'py>(name: &Bound<'py, PyString>) -> Option<Bound<'py, PyAny>> {
    static MODULES: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
    MODULES.import(name.py(), "sys", "modules").ok()?.get_item(name).ok()?
}

/// Returns the name of an object's class, for a message.
pub(crate) fn class_name(object: &Bound<'_, PyAny>) -> String {
    object.get_type().name().map_or_else(|_| "object".to_owned(), |name| name.to_string())
}

/// A field of a class whose drop may wait for the device, and so must let other threads run.
pub(crate) struct DropsWithoutGil<T: Send>(Option<T>);

impl<T: Send> DropsWithoutGil<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(Some(value))
    }
}

impl<T: Send> Deref for DropsWithoutGil<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("only `drop` takes the value")
    }
}

impl<T: Send> Drop for DropsWithoutGil<T> {
    fn drop(&mut self) {
        let value = self.0.take();
        Python::try_attach(|py| py.detach(|| drop(value)));
    }
}
