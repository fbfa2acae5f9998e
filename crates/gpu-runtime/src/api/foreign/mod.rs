//! The types for sharing memory and streams with other libraries. The `Stream` methods that use them are in
//! `api/stream/foreign.rs`.

mod call;
mod loan;
mod span;
pub mod tracking;

pub use self::call::{Foreign, ForeignCall};
pub use self::loan::Loan;
pub use self::span::RawSpan;
