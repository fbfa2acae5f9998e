//! Checked mode, in which a kernel's bugs become errors that say where they are.
//!
//! The kernel is compiled with ThreadSanitizer's instrumentation, which calls a hook before each access to memory, and
//! with some of UBSan's. No sanitizer's library is linked: `hooks.cpp` defines the hooks, and passes each call to the
//! thread's [`Checker`]. If that finds a fault, the hook leaves the kernel before the access happens.
//!
//! AddressSanitizer's instrumentation would not do. It leaves out the write of `x[i] += 1`, and every access to a
//! scalar in shared memory.

mod allocations;
mod barriers;
mod build;
mod checker;
mod debug_info;
mod fault;
mod isolated;
mod launch;
mod library;
mod report;
mod shadow;
mod stack;
mod undefined;

pub(crate) use self::allocations::Allocations;
pub(crate) use self::build::{DECLARATIONS, build_library, checked_entry, fixed_inputs};
pub(crate) use self::checker::Checker;
pub(crate) use self::launch::CheckedLaunch;
pub(crate) use self::library::CheckedLibrary;

/// The checks read ELF files, and follow frame pointers as these two CPUs lay them out.
pub(crate) const IS_SUPPORTED: bool =
    cfg!(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")));
