//! The macros, from outside the crate. `cargo xtask judge outside` also runs this with no GPU backend.

use std::cell::Cell;

use gpu_runtime::{ErrorKind, Result, ensure, gpu_or_error, if_gpu};

#[test]
fn gpu_code_is_compiled_only_with_a_gpu_backend() {
    let (compiled, expected) = (Cell::new(false), gpu_runtime::DEFAULT_BACKEND != "host");
    if_gpu! { compiled.set(true); }
    let outcome: Result<()> = gpu_or_error!(Ok(()));
    assert_eq!(compiled.get(), expected);
    assert_eq!(outcome.err().map(|it| it.kind()), (!expected).then_some(ErrorKind::NoDriver));
}

#[test]
fn a_checks_message_is_built_only_on_failure() {
    let built = Cell::new(0);
    let check = |len: usize| -> Result<()> {
        ensure!(len < 5, "{len} is too long, failure {}", built.replace(built.get() + 1));
        Ok(())
    };
    assert!(check(4).is_ok() && built.get() == 0);
    assert!(check(5).unwrap_err().message().ends_with("`len < 5`: 5 is too long, failure 0"));
}
