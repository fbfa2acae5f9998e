//! What the conformance suite runs on: its targets, the means to stall them, and random programs.

mod edited;
mod harness;
mod programs;
mod stall;
mod target;

pub use edited::Edited;
pub use harness::{Case, Outcome, Skip, command, run, sibling_binary};
pub use programs::Program;
pub use stall::{Stall, let_mistakes_show};
pub use target::Target;

/// The manual's examples, so that they are compiled and run.
#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
#[doc = include_str!("../../docs/guide.md")]
#[doc = include_str!("../../docs/kernels.md")]
#[doc = include_str!("../../docs/memory.md")]
#[doc = include_str!("../../docs/interop.md")]
struct Manual;
