//! What the conformance suite runs on: its targets, and the means to watch and stall them.

mod harness;
mod probe;
mod stall;
mod target;

pub use harness::{Case, Skip, run, sibling_binary};
pub use probe::Probe;
pub use stall::{Stall, let_mistakes_show};
pub use target::Target;
