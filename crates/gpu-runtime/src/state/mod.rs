//! Layer 8: what an open device and an open stream consist of. The API's `Device` and `Stream` are handles to these.

mod buffer_memory;
mod device;
#[cfg(target_os = "linux")]
mod exit;
mod growable;
mod guard_bytes;
mod locals;
mod region;
mod settings;
mod stream;

pub(crate) use self::buffer_memory::BufferMemory;
pub(crate) use self::device::DeviceState;
#[cfg(target_os = "linux")]
pub(crate) use self::exit::finish_before_exit;
pub(crate) use self::guard_bytes::check as check_guard_bytes;
pub(crate) use self::locals::Locals;
pub(crate) use self::region::Region;
pub(crate) use self::settings::DeviceSettings;
pub(crate) use self::stream::StreamState;
