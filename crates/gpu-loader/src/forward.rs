//! Delay-loading a driver beneath a bindings crate that expects to be linked to it.
//!
//! The backend defines each driver symbol that it uses as a forwarder, which calls the real library. The bindings
//! return statuses as Rust enums, so a status that their enum lacks would be undefined behaviour. A forwarder returns
//! "unknown error" for such a status, and saves the real one for [`Driver::failure`].

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use gpu_core::{Error, Result};

use crate::Library;

/// "Unknown error" in both CUDA and HIP.
const UNKNOWN: i32 = 999;

thread_local! {
    /// Why a forwarder last returned `UNKNOWN` on this thread: the driver's real status, or the name of a symbol that
    /// could not be resolved.
    static REAL_STATUS: Cell<Result<i32, &'static str>> = const { Cell::new(Ok(UNKNOWN)) };
}

/// A driver library that is loaded on its first call.
pub struct Driver {
    library: OnceLock<Library>,
    open: fn() -> Result<Library>,
    is_listed: fn(i32) -> bool,
}

/// The real reason why a forwarded call failed.
pub enum Failure {
    /// The driver returned this status.
    Status(i32),
    /// The driver was not called, because the library or the symbol is missing.
    NotCalled(Error),
}

impl Driver {
    /// Creates a driver that `open` will load. `is_listed` returns whether the bindings' enum has a status.
    pub const fn new(open: fn() -> Result<Library>, is_listed: fn(i32) -> bool) -> Self {
        Self { library: OnceLock::new(), open, is_listed }
    }

    /// Returns the library, loading it if necessary. A failure is not cached, because it may be temporary.
    pub fn library(&self) -> Result<Library> {
        let library = self.library.get().copied().map_or_else(self.open, Ok)?;
        Ok(*self.library.get_or_init(|| library))
    }

    /// Explains the `status` that a forwarder has just returned on this thread.
    pub fn failure(&self, status: i32) -> Failure {
        let real_status = if status == UNKNOWN { REAL_STATUS.get() } else { Ok(status) };
        match real_status {
            Ok(status) => Failure::Status(status),
            Err(symbol) => {
                Failure::NotCalled(self.library().err().unwrap_or(crate::library::missing(symbol)))
            }
        }
    }

    /// Resolves `symbol`, caches its address in `cached`, and passes the address to `call`.
    #[doc(hidden)]
    #[inline]
    pub fn forward(
        &self,
        cached: &AtomicPtr<c_void>,
        symbol: &'static str,
        call: impl FnOnce(*mut c_void) -> i32,
    ) -> i32 {
        let mut function = cached.load(Relaxed);
        if function.is_null() {
            function = self.resolve(symbol);
            cached.store(function, Relaxed);
        }
        let outcome = if function.is_null() { Err(symbol) } else { Ok(call(function)) };
        match outcome {
            Ok(0) => 0,
            Ok(status) if status != UNKNOWN && (self.is_listed)(status) => status,
            _ => {
                REAL_STATUS.set(outcome);
                UNKNOWN
            }
        }
    }

    #[cold]
    fn resolve(&self, symbol: &str) -> *mut c_void {
        // SAFETY: any symbol can be read as an untyped pointer.
        let function = self.library().and_then(|library| unsafe { library.function(symbol) });
        function.unwrap_or(std::ptr::null_mut())
    }
}

/// Defines driver symbols as forwarders to a [`Driver`]. Each signature is checked against the
/// bindings' declaration of the same name.
#[macro_export]
macro_rules! forwarders {
    ($driver:path, $bindings:ident; $(fn $name:ident($($arg:ident: $type:ty),* $(,)?);)*) => {$(
        // The symbol is hidden, so that a shared library built on the backend does not override the driver's.
        #[cfg(target_os = "linux")]
        ::std::arch::global_asm!(concat!(".hidden ", stringify!($name)));

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($arg: $type),*) -> i32 {
            use ::std::{ffi::c_void, mem::transmute, ptr::null_mut, sync::atomic::AtomicPtr};
            type Function = unsafe extern "C" fn($($type),*) -> i32;
            static CACHED: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
            let _: unsafe extern "C" fn($($type),*) -> _ = $bindings::$name;
            $driver.forward(&CACHED, stringify!($name), |function| {
                // SAFETY: this is the driver's function of the same name, whose signature the line
                // above checks, and the caller meets its conditions.
                unsafe { transmute::<*mut c_void, Function>(function)($($arg),*) }
            })
        }
    )*};
}
