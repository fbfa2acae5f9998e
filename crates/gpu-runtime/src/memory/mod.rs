//! Layer 5: untyped memory. It holds the pool, the blocks that the pool hands out, and byte ranges of those blocks.

mod adaptor;
mod address_map;
mod address_range;
mod block;
mod extent;
mod host_access;
mod pool;
mod retained;
mod scratch;

pub(crate) use self::adaptor::AdaptorStack;
pub use self::adaptor::{Adaptor, Request};
pub use self::address_map::{Allocation, allocation_at};
pub(crate) use self::address_range::AddressRange;
pub(crate) use self::block::{Block, BlockBox, Growth, Origin, Owner, Watched};
pub(crate) use self::extent::Extent;
pub(crate) use self::host_access::{DetachedHostAccess, HostAccess};
pub use self::pool::PoolStats;
pub(crate) use self::pool::{CacheLock, PoolSettings, Pools, StreamCache};
pub(crate) use self::retained::Retained;
pub(crate) use self::scratch::ScratchSource;
