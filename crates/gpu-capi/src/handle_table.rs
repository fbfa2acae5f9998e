//! The table that maps C's handles to Rust objects.
//!
//! A handle looks like a pointer to C, but is a number that is never reused. Using a stale handle therefore returns an
//! error, and cannot reach freed memory or another object.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use gpu_runtime::{Device, Result};
use parking_lot::RwLock;

use crate::error_codes::invalid;

/// An opaque C type, pointers to which are handles.
pub(crate) trait Handle: Sized {
    /// The Rust object that a handle stands for.
    type Object: Any + Send + Sync;
    /// The word for the object in error messages.
    const NAME: &str;

    /// Returns a new handle to `object`, which is valid until it is removed or `device` is closed.
    fn insert(device: &Device, object: Self::Object) -> *mut Self {
        static NEXT: AtomicUsize = AtomicUsize::new(0x6770_0000);
        let number = NEXT.fetch_add(8, Relaxed);
        LIVE.write().insert(number, Entry { device: device.clone(), object: Arc::new(object) });
        std::ptr::without_provenance_mut(number)
    }

    /// Fails if the handle is null, has been removed, or is of another type.
    fn get(handle: *mut Self) -> Result<Arc<Self::Object>> {
        Self::find(handle)
            .ok_or_else(|| invalid(format!("{handle:p} is not a live {}", Self::NAME)))
    }

    /// Like [`get`](Self::get), with no error.
    fn find(handle: *mut Self) -> Option<Arc<Self::Object>> {
        if handle.is_null() {
            return None;
        }
        LIVE.read().get(&handle.addr())?.object.clone().downcast().ok()
    }

    /// Returns `None` if the handle is null, or if another thread removes it during this call.
    fn remove(handle: *mut Self) -> Result<Option<Arc<Self::Object>>> {
        if handle.is_null() {
            return Ok(None);
        }
        let object = Self::get(handle)?;
        let removed = LIVE.write().remove(&handle.addr());
        Ok(removed.map(|_| object))
    }
}

struct Entry {
    device: Device,
    object: Arc<dyn Any + Send + Sync>,
}

static LIVE: RwLock<BTreeMap<usize, Entry>> = RwLock::new(BTreeMap::new());

/// Invalidates every handle that belongs to `device`.
pub(crate) fn remove_all_of(device: &Device) {
    let removed: Vec<_> = LIVE.write().extract_if(.., |_, entry| entry.device == *device).collect();
    // The objects are dropped after the table's lock has been released.
    drop(removed);
}
