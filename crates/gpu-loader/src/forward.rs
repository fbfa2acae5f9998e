//! Delay-loading under a bindings crate that expects to be linked to its driver.
//!
//! The backend defines each symbol that it uses as a forwarder to the real library. The bindings
//! return statuses as Rust enums, for which an unlisted number is undefined behaviour, so a forwarder
//! returns "unknown" in its place and keeps the number for [`Driver::failure`].

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use gpu_core::{Error, Result};

use crate::Library;

/// "Unknown error" in both CUDA and HIP.
const UNKNOWN: i32 = 999;

thread_local! {
    static BEHIND_UNKNOWN: Cell<Result<i32, &'static str>> = const { Cell::new(Ok(UNKNOWN)) };
}

/// A driver that is loaded at its first call.
pub struct Driver {
    library: OnceLock<Library>,
    open: fn() -> Result<Library>,
    is_listed: fn(i32) -> bool,
}

/// What a failed call really came to.
pub enum Failure {
    /// The driver returned this status.
    Status(i32),
    /// The call never reached the driver.
    NotCalled(Error),
}

impl Driver {
    /// A driver that `open` loads, under bindings whose enum has the statuses that `is_listed` accepts.
    pub const fn new(open: fn() -> Result<Library>, is_listed: fn(i32) -> bool) -> Self {
        Self { library: OnceLock::new(), open, is_listed }
    }

    /// The library, or why there is none. A failure is not kept, since its cause may pass.
    pub fn library(&self) -> Result<Library> {
        let library = self.library.get().copied().map_or_else(self.open, Ok)?;
        Ok(*self.library.get_or_init(|| library))
    }

    /// Explains the `status` that a forwarder has just returned on this thread.
    pub fn failure(&self, status: i32) -> Failure {
        match if status == UNKNOWN { BEHIND_UNKNOWN.get() } else { Ok(status) } {
            Ok(status) => Failure::Status(status),
            Err(symbol) => {
                Failure::NotCalled(self.library().err().unwrap_or(crate::library::missing(symbol)))
            }
        }
    }

    #[doc(hidden)]
    #[inline]
    pub fn forward(
        &self,
        slot: &AtomicPtr<c_void>,
        symbol: &'static str,
        call: impl FnOnce(*mut c_void) -> i32,
    ) -> i32 {
        let mut function = slot.load(Relaxed);
        if function.is_null() {
            function = self.resolve(symbol);
            slot.store(function, Relaxed);
        }
        let outcome = if function.is_null() { Err(symbol) } else { Ok(call(function)) };
        match outcome {
            Ok(0) => 0,
            Ok(status) if status != UNKNOWN && (self.is_listed)(status) => status,
            _ => {
                BEHIND_UNKNOWN.set(outcome);
                UNKNOWN
            }
        }
    }

    #[cold]
    fn resolve(&self, symbol: &str) -> *mut c_void {
        // SAFETY: any symbol can be taken as an untyped pointer.
        let function = self.library().and_then(|library| unsafe { library.function(symbol) });
        function.unwrap_or(std::ptr::null_mut())
    }
}

/// Defines driver symbols as forwarders to a [`Driver`]. Each signature is checked against the
/// bindings' declaration of the same name.
#[macro_export]
macro_rules! forwarders {
    ($driver:path, $bindings:ident; $(fn $name:ident($($arg:ident: $type:ty),* $(,)?);)*) => {$(
        // Hidden, so that a shared library built on the backend does not stand in for the driver.
        #[cfg(target_os = "linux")]
        ::std::arch::global_asm!(concat!(".hidden ", stringify!($name)));

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($arg: $type),*) -> i32 {
            use ::std::{ffi::c_void, mem::transmute, ptr::null_mut, sync::atomic::AtomicPtr};
            type Function = unsafe extern "C" fn($($type),*) -> i32;
            static SLOT: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
            let _: unsafe extern "C" fn($($type),*) -> _ = $bindings::$name;
            $driver.forward(&SLOT, stringify!($name), |function| {
                // SAFETY: this is the driver's function of the same name, whose signature the line
                // above checks, and the caller meets its conditions.
                unsafe { transmute::<*mut c_void, Function>(function)($($arg),*) }
            })
        }
    )*};
}
