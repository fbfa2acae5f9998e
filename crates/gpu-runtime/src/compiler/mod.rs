//! Layer 3: turning kernel source into a loaded module, through the cache on disk.

mod cache;
mod code;
mod includes;

pub use self::cache::KernelCache;
#[cfg(fuzzing)]
pub(crate) use self::cache::decode_without_checksum;
pub(crate) use self::code::Code;
#[cfg(fuzzing)]
pub(crate) use self::includes::scan as scan_includes;
pub(crate) use self::includes::with_stand_ins;
