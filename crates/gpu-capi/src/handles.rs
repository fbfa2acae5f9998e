//! A handle is a number that is never used again, not an address, so that a stale one is only an error.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use gpu_runtime::{Device, Result};
use parking_lot::RwLock;

use crate::error::invalid;

type Entry = (Device, Arc<dyn Any + Send + Sync>);

static LIVE: RwLock<BTreeMap<usize, Entry>> = RwLock::new(BTreeMap::new());

/// A type that C knows only by pointer.
pub(crate) trait Handle: Sized {
    type Object: Any + Send + Sync;
    const NAME: &str;

    fn add(device: &Device, object: Self::Object) -> *mut Self {
        static NEXT: AtomicUsize = AtomicUsize::new(0x6770_0000);
        let number = NEXT.fetch_add(8, Relaxed);
        LIVE.write().insert(number, (device.clone(), Arc::new(object)));
        std::ptr::without_provenance_mut(number)
    }

    fn get(handle: *mut Self) -> Result<Arc<Self::Object>> {
        let found =
            LIVE.read().get(&handle.addr()).and_then(|(_, object)| object.clone().downcast().ok());
        found.ok_or_else(|| invalid(format!("{handle:p} is not a live {}", Self::NAME)))
    }

    /// Null is no error.
    fn remove(handle: *mut Self) -> Result<Option<Arc<Self::Object>>> {
        let object = (!handle.is_null()).then(|| Self::get(handle)).transpose()?;
        let removed = LIVE.write().remove(&handle.addr());
        Ok(removed.and(object))
    }
}

pub(crate) fn remove_all_of(device: &Device) {
    let removed: Vec<_> = LIVE.write().extract_if(.., |_, (owner, _)| owner == device).collect();
    drop(removed);
}

macro_rules! handle {
    ($type:ident, $object:ty, $name:literal) => {
        impl $crate::handles::Handle for $type {
            type Object = $object;
            const NAME: &str = $name;
        }
    };
}
pub(crate) use handle;
