//! The examples that check their own results.

use gpu_tests::{Skip, Target, command, sibling_binary};

fn assert_succeeds(target: &Target, example: &str) {
    let program = sibling_binary(&format!("{example}-under-test"));
    let output = command(&program).env("GPU_RUNTIME_DEVICE", target.selector).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert!(String::from_utf8_lossy(&output.stdout).contains(" match "));
}

gpu_tests::cases! {
    fn brick_stencil(target) {
        if !target.open().info().has_addresses() {
            Err(Skip("the device has no addresses"))?;
        }
        assert_succeeds(target, "brick_stencil");
    }

    fn bignum_axpy(target) {
        assert_succeeds(target, "bignum_axpy");
    }
}
