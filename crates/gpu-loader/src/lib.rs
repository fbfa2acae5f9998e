//! Loads a vendor's libraries when the program runs, so that it builds with no SDK and starts with no
//! driver. It serves `gpu-runtime`'s backends and is not meant for other use.

mod forward;
mod library;
mod pause;
mod placeholder;

pub use forward::{Driver, Failure};
pub use library::{Library, fingerprint, under_roots};
pub use pause::{block_until_resumed, pause_with};
pub use placeholder::link_placeholder_unless_found;
