//! The C library. The comments on its items become those of `include/gpu_runtime.h`.
//!
//! # Safety
//! Every function has the same condition, which the header states once: a pointer that is neither a handle nor to the
//! library's memory is null or valid for its use, and text ends with a NUL.
#![allow(non_camel_case_types, reason = "these are the names in C")]
#![allow(clippy::missing_safety_doc, reason = "the one condition is stated above")]

mod allocations;
mod copies;
mod devices;
mod error;
mod foreign;
mod handles;
mod kernels;
mod memory;
mod pointers;
mod routines;
mod shim;
mod streams;
