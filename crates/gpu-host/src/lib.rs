//! The CPU backend of `gpu-runtime`. It needs no driver.
//!
//! It is a real asynchronous device, so that a program's ordering mistakes show with no GPU: each queue
//! is a thread, and nothing orders two queues but events. Kernels are compiled by the system's C++
//! compiler, and their groups run on all the cores that the process may use.

mod backend;
mod backlog;
mod compiler;
mod cxx;
mod execute;
mod memory;
mod module;
mod queue_thread;
mod queues;
mod scratch;
mod stacks;
mod strict;
mod toolchain;

pub use backend::Host;
