//! Layer 9: the public types. They check the user's input, erase its element types, and call the layers below.
//!
//! Every `impl Stream` is in `stream/`, one file for each topic. Every `impl Device` is in `device/`.

pub mod adaptors;
pub(crate) mod buffer;
pub(crate) mod device;
#[cfg(feature = "dlpack")]
pub mod dlpack;
pub(crate) mod enqueue;
pub(crate) mod foreign;
#[cfg(fuzzing)]
pub mod fuzzing;
pub(crate) mod graph;
pub(crate) mod kernel;
mod limits;
pub(crate) mod macros;
pub(crate) mod mirror;
#[cfg(feature = "safetensors")]
pub mod safetensors;
pub(crate) mod stream;
