//! Loads a vendor's libraries when the program runs, so that it builds with no SDK and starts with no
//! driver. It serves `gpu-runtime`'s backends and is not meant for other use.

mod forward;
mod library;
mod pause;

pub use forward::{Driver, Failure};
pub use library::{Library, under_roots};
pub use pause::{HostFunction, pause_with};
