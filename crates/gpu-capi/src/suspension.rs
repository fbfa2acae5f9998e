//! Telling a program's replacement for `malloc` when to make ordinary allocations.

use std::sync::atomic::{AtomicPtr, Ordering::*};

use gpu_runtime::tracking;

struct Hooks {
    suspend: unsafe extern "C" fn(),
    resume: unsafe extern "C" fn(),
}

/// Null, or a leaked box.
static HOOKS: AtomicPtr<Hooks> = AtomicPtr::new(std::ptr::null_mut());

/// Suspends tracking on this thread, the program's own too, until it is dropped.
pub(crate) struct Suspension {
    hooks: Option<&'static Hooks>,
    _tracking: tracking::Suspension,
}

/// Returns whether this thread is inside a foreign call or a function of this library. A program that replaces
/// `malloc`, for example to put large arrays in managed memory, should make ordinary allocations while this is true.
#[unsafe(no_mangle)]
pub extern "C" fn gpurt_tracking_is_suspended() -> bool {
    tracking::is_suspended()
}

/// For a replacement for `malloc` that has a switch of its own. The library calls `suspend` as a thread enters one of
/// its functions or a foreign call, and `resume` as it leaves. The calls may nest. If either is null, there are no
/// hooks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpurt_tracking_set_hooks(
    suspend: Option<unsafe extern "C" fn()>,
    resume: Option<unsafe extern "C" fn()>,
) {
    let hooks = suspend.zip(resume).map(|(suspend, resume)| Box::new(Hooks { suspend, resume }));
    HOOKS.store(hooks.map_or(std::ptr::null_mut(), Box::into_raw), Release);
}

impl Suspension {
    pub(crate) fn begin() -> Self {
        // SAFETY: hooks are never freed.
        let hooks = unsafe { HOOKS.load(Acquire).as_ref() };
        if let Some(hooks) = hooks {
            // SAFETY: the header requires the hook to be callable.
            unsafe { (hooks.suspend)() };
        }
        Self { hooks, _tracking: tracking::suspend() }
    }
}

impl Drop for Suspension {
    fn drop(&mut self) {
        if let Some(hooks) = self.hooks {
            // SAFETY: the header requires the hook to be callable.
            unsafe { (hooks.resume)() };
        }
    }
}
