//! The `gpu-runtime` executable.

use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Rust ignores SIGPIPE before `main`, and restores the default in a child. `run` must pass on what we were given.
static WAS_SIGPIPE_IGNORED: AtomicBool = AtomicBool::new(false);

#[cfg(has_run)]
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn note_sigpipe() {
        WAS_SIGPIPE_IGNORED.store(gpu_cli::is_sigpipe_ignored(), Relaxed);
    }
    note_sigpipe
};

fn main() -> ExitCode {
    gpu_cli::main(std::env::args_os(), WAS_SIGPIPE_IGNORED.load(Relaxed)).into()
}
