//! Support for the conformance suite: the harness, the target devices, stalled streams and random programs.

mod algorithm_sources;
mod edited;
mod harness;
mod library;
mod programs;
mod stall;
mod target;

pub use algorithm_sources::algorithm_sources;
pub use edited::Edited;
pub use harness::{Case, Outcome, Skip, command, run, sibling_binary};
pub use library::library_copy;
pub use programs::Program;
pub use stall::{Stall, eventually, let_mistakes_show};
pub use target::Target;

/// Includes the documentation's pages, so that their Rust examples run as doctests.
#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
#[doc = include_str!("../../docs/guide.md")]
#[doc = include_str!("../../docs/kernels.md")]
#[doc = include_str!("../../docs/kernel-headers.md")]
#[doc = include_str!("../../docs/memory.md")]
#[doc = include_str!("../../docs/graphs.md")]
#[doc = include_str!("../../docs/files.md")]
#[doc = include_str!("../../docs/algorithms.md")]
#[doc = include_str!("../../docs/interop.md")]
struct Manual;
