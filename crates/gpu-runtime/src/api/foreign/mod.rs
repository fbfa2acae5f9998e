//! The types for working beside other libraries. The calls that make them are in `stream/foreign.rs`.

mod call;
mod loan;
mod span;
pub mod tracking;

pub use self::call::{Foreign, ForeignCall};
pub use self::loan::Loan;
pub use self::span::RawSpan;
