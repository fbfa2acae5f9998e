//! Adaptors, which watch or limit the allocations of a device.
//!
//! An [`Adaptor`] is called whenever a buffer is allocated or dropped. A device may have several, which are added with
//! [`DeviceBuilder::adaptor`](crate::DeviceBuilder::adaptor).
//!
//! | Adaptor | What it does |
//! |---|---|
//! | [`Statistics`] | Counts the bytes in use, their peak, and the allocations. |
//! | [`Limit`] | Refuses allocations beyond a number of bytes. |
//! | [`LeakTracker`] | Lists the live buffers and the lines that allocated them. |
//! | [`AllocationLog`] | Logs every allocation and free, for [`replay`]. |
//!
//! Adaptors sit above the pool, so they see buffers and not driver allocations. To replace the allocator beneath the
//! pool, see [`DeviceBuilder::allocator`](crate::DeviceBuilder::allocator).
//!
//! ```
//! use std::sync::Arc;
//! use gpu_runtime::Device;
//! use gpu_runtime::adaptors::{Limit, Statistics};
//!
//! let statistics = Arc::new(Statistics::default());
//! let limit = Arc::new(Limit::new(1000));
//! let device = Device::builder().adaptor(statistics.clone()).adaptor(limit).open()?;
//!
//! drop(device.stream().alloc::<u8>(600)?);
//! assert!(device.stream().alloc::<u8>(1001).is_err());
//! assert_eq!(statistics.used(), 0);
//! assert_eq!(statistics.peak(), 600);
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
