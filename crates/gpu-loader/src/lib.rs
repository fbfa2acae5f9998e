//! Loads a vendor's libraries at run time, so that a program builds without an SDK and starts without a driver. This
//! crate is internal to this project.

mod forward;
mod installations;
mod library;
mod pause;
mod placeholder;

pub use forward::{Driver, Failure};
pub use installations::{add_python_packages, cuda_roots, rocm_roots, roots};
pub use library::{Library, fingerprint, in_roots, on_search_path};
pub use pause::{block_until_resumed, pause_with};
pub use placeholder::link_placeholder_unless_found;
