//! A map that holds at most one value of each type.

use std::any::Any;
use std::sync::Arc;

use super::sync::Mutex;

type Value = Arc<dyn Any + Send + Sync>;

/// It holds a value for each library in a program, which is so few that it searches a list.
#[derive(Default)]
pub(crate) struct TypeMap(Mutex<Vec<Value>>);

impl TypeMap {
    pub(crate) fn get<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        find(&self.0.lock())
    }

    /// Stores `value` unless another thread has just stored one of its type, and returns the one that is stored.
    pub(crate) fn insert<T: Any + Send + Sync>(&self, value: T) -> Arc<T> {
        let value = Arc::new(value);
        let mut values = self.0.lock();
        find(&values).unwrap_or_else(|| {
            values.push(value.clone());
            value.clone()
        })
    }

    /// Removes the values, and returns them newest first.
    pub(crate) fn take_all(&self) -> Vec<Value> {
        std::mem::take(&mut *self.0.lock()).into_iter().rev().collect()
    }
}

fn find<T: Any + Send + Sync>(values: &[Value]) -> Option<Arc<T>> {
    values.iter().find(|value| value.is::<T>())?.clone().downcast().ok()
}
