//! Adaptors, which see every buffer of a device come and go. Each has one concern, and they stack.
//!
//! They sit above the pool. To replace the memory beneath it, see
//! [`DeviceBuilder::allocator`](crate::DeviceBuilder::allocator).
//!
//! ```
//! use std::sync::Arc;
//! use gpu_runtime::adaptors::{Limit, Statistics};
//!
//! let statistics = Arc::new(Statistics::default());
//! let device = gpu_runtime::Device::builder().adaptor(statistics.clone()).adaptor(Arc::new(Limit::new(1000))).open()?;
//!
//! drop(device.stream().alloc::<u8>(600)?);
//! assert!(device.stream().alloc::<u8>(1001).is_err());
//! assert_eq!((statistics.used(), statistics.peak()), (0, 600));
//! # Ok::<(), gpu_runtime::Error>(())
//! ```

mod counting;
mod leaks;
mod log;

pub use self::counting::{Limit, Statistics};
pub use self::leaks::LeakTracker;
#[cfg(fuzzing)]
pub(crate) use self::log::parse;
pub use self::log::{AllocationLog, Replay, replay};
pub use crate::memory::{Adaptor, Request};
