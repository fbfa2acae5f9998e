//! Stands in for NVIDIA's driver, so that an unmodified program's large copies go through gpu-runtime's staging engine.
//!
//! `gpu-runtime run` is its only user, and its Rust items may change in any release. Three libraries are involved:
//!
//! | File | What it is |
//! |---|---|
//! | `libcuda.so.1` | One jump for each function that is intercepted, from `cuName` to `gpu_accelerate_cuName`. |
//! | `libgpu_accelerate.so` | This crate. It cannot export the driver's names, because the CUDA backend within it defines them. |
//! | `libgpu_accelerate_driver.so` | A symbolic link to the real driver. |
//!
//! The first depends on the other two. So the dynamic loader finds every other function in the real driver, and no
//! hook on `dlsym` is needed. The build script of `gpu-cli` makes the first two, and the command makes the link.
//!
//! A copy starts in `entry_points`, is described by `request`, checked by `eligibility`, and done by `staging`. Whatever
//! fails on that way is passed on to the driver, so every error that the program sees is the driver's own.
#![cfg(all(target_os = "linux", target_env = "gnu", target_arch = "x86_64"))]

mod busy;
mod device_ranges;
mod devices;
mod driver;
mod eligibility;
mod entry_points;
mod process_lock;
mod registered;
pub mod report;
mod request;
mod staging;

pub use driver::DRIVER_LINK;
pub use staging::MIN_BYTES;
