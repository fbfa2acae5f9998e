//! Mappings that lie far from all others, so that no overrun of one lands in another.

use std::io;

#[cfg(target_os = "linux")]
pub(crate) use self::linux::Isolated;

/// Stands in for the real type where there is no checked mode.
#[cfg(not(target_os = "linux"))]
pub(crate) enum Isolated {}

#[cfg(not(target_os = "linux"))]
impl Isolated {
    pub(crate) fn new(_: usize) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(crate) fn alias(&self) -> io::Result<Self> {
        match *self {}
    }

    pub(crate) fn address(&self) -> usize {
        match *self {}
    }
}

#[cfg(target_os = "linux")]
mod linux {
    use std::ffi::c_void;
    use std::ptr::with_exposed_provenance_mut;

    use gpu_core::Memory;

    use super::io;
    use crate::virtual_memory::{release, reserve};

    /// It is unmapped on drop.
    pub(crate) struct Isolated(Memory);

    impl Isolated {
        pub(crate) fn new(bytes: usize) -> io::Result<Self> {
            let access = libc::PROT_READ | libc::PROT_WRITE;
            // Only a shared mapping can have an alias.
            let flags = libc::MAP_SHARED | libc::MAP_ANON | libc::MAP_FIXED;
            // SAFETY: the call replaces only the range that has just been reserved.
            Self::map(bytes, |at| unsafe { libc::mmap(at, bytes, access, flags, -1, 0) })
        }

        /// Maps the same pages again at another address.
        pub(crate) fn alias(&self) -> io::Result<Self> {
            let pages = with_exposed_provenance_mut(self.address());
            let bytes = self.0.size();
            let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
            // SAFETY: an old size of zero leaves the pages mapped, and the call replaces only the reserved range.
            Self::map(bytes, |at| unsafe { libc::mremap(pages, 0, bytes, flags, at) })
        }

        pub(crate) fn address(&self) -> usize {
            self.0.handle()
        }

        /// Reserves addresses, and has `fill` put memory there.
        fn map(bytes: usize, fill: impl FnOnce(*mut c_void) -> *mut c_void) -> io::Result<Self> {
            let reserved = Self(reserve(bytes, true)?);
            let mapped = fill(with_exposed_provenance_mut(reserved.address()));
            if mapped == libc::MAP_FAILED { Err(io::Error::last_os_error()) } else { Ok(reserved) }
        }
    }

    impl Drop for Isolated {
        fn drop(&mut self) {
            // SAFETY: the range came from `reserve`, and its owner is going away.
            let _ = unsafe { release(self.0) };
        }
    }
}
