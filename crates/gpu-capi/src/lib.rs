//! The C library. cbindgen generates `include/gpu_runtime.h` from its public items and their doc comments. It lists
//! the functions in the order in which the modules are declared here. `xtask/src/layers.rs` says which module may
//! import which. `vendor_runtime.h` is appended to the header.
//!
//! # Safety
//! Every function has the same requirement, which the header states once. Handles and pointers to the library's own
//! memory are checked. Any other pointer must be null or valid for its use, and a string must end with a NUL.
#![allow(non_camel_case_types, reason = "these are the names in C")]
#![allow(clippy::missing_safety_doc, reason = "the one requirement is stated above")]

mod version;

// Errors.
mod error_codes;
mod last_error;

// The conversions and tables that the entry points share.
mod allocations;
mod arguments;
mod chunks;
mod handle_table;
mod handles;
mod kinds;
mod open_devices;
mod operands;
mod options;

// Devices and their streams.
mod devices;
mod streams;

mod callbacks;

// Memory.
mod memory;

mod advice;

mod copies;

mod batches;

mod files;

// Kernels.
mod launch;
mod modules;

// Working with the program's own code and with other libraries.
mod raw_handles;

mod foreign;
mod routines;
mod suspension;
/// cbindgen:ignore
mod system_allocator;

mod shim;
