//! The CPU backend of `gpu-runtime`. It needs no driver.
//!
//! It is a truly asynchronous device, so that a program's ordering mistakes show up without a GPU. Each queue runs on
//! its own thread, and only events order one queue after another. The system's C++ compiler compiles the kernels, and
//! their groups run on all the cores that the process may use.

mod backend;
mod backlog;
mod check;
mod compiler;
mod context;
mod cxx;
mod device;
mod error;
mod execute;
mod frames;
mod group;
mod invocation;
mod memory;
mod module;
mod queue_thread;
mod queues;
mod scratch;
mod stacks;
mod strict;
mod toolchain;
mod version_1;
#[cfg(unix)]
mod virtual_memory;

pub use backend::Host;
