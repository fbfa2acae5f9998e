//! Layer 7: the transfer engine, which does every copy and fill.
//!
//! A driver copies pageable memory through a pinned buffer of its own, on one thread, at a fraction of the link's rate.
//! The engine does the same with several threads, and overlaps their work with the link's.
//!
//! Read it in this order:
//!
//! | File | What it holds |
//! |---|---|
//! | `engine.rs` | What a device keeps for copying. |
//! | `request.rs`, `shape.rs` | The description of a copy. |
//! | `plan/`, `tuning.rs` | The choice of a strategy, and the thresholds behind it. |
//! | `execute.rs` | [`Transfers::copy`], which plans a copy and runs its strategy. |
//! | `driver_copy.rs` | A copy that the driver does in one step. |
//! | `staged.rs`, `pipeline.rs` | A copy through pinned slots, in one piece or in many. |
//! | `slots.rs`, `ring.rs`, `workers.rs` | The pinned slots, the staging ring and the copy workers. |
//! | `host_side.rs`, `memcpy.rs`, `device_side.rs` | How the CPUs and the device fill and empty a slot. |
//! | `source_pages.rs`, `new_pages.rs` | Taking the page faults of the host's side before the copy does. |
//! | `file/` | Copies whose host's side is a file. |
//! | `batch.rs`, `fill.rs`, `peer.rs`, `kernels.rs` | The other operations, and the built-in kernels. |

mod batch;
mod device_side;
mod driver_copy;
mod engine;
mod execute;
mod file;
mod fill;
mod host_side;
mod kernels;
mod memcpy;
mod new_pages;
mod peer;
mod pipeline;
mod plan;
mod request;
mod ring;
mod shape;
mod slots;
mod source_pages;
mod staged;
mod tuning;
mod workers;

pub(crate) use self::batch::BatchedCopy;
pub(crate) use self::engine::{TransferEngine, TransferSettings, Transfers};
#[cfg(feature = "safetensors")]
pub(crate) use self::file::host_memory::{read_to_host, write_from_host};
pub(crate) use self::file::{FileCopy, FileRange};
pub(crate) use self::fill::{doublings, driver_pattern};
pub(crate) use self::new_pages::new_vec;
pub(crate) use self::request::{CopyRequest, Operand, Storage};
pub(crate) use self::shape::{Direction, Size, Strides};
