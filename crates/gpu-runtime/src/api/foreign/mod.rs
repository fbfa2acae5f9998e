//! The types for sharing memory and streams with other libraries. The `Stream` methods that use them are in
//! `api/stream/foreign.rs`.

mod call;
mod loan;
mod span;
mod step;
pub mod tracking;

pub(crate) use self::call::call_library;
pub use self::call::{Foreign, ForeignCall};
pub use self::loan::Loan;
pub use self::span::RawSpan;
pub use self::step::ForeignStep;
pub(crate) use self::step::LibraryCall;
