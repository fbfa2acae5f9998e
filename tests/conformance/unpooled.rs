//! `GPU_RUNTIME_POOL=off`, where a free waits. The variable is set for a child process.

use std::sync::mpsc::channel;
use std::time::Duration;

use gpu_runtime::Device;
use gpu_tests::{Case, Program, Skip, Stall, Target, cases};

use crate::processes::{assert_prints_done, child};

pub const CASES: &[Case] =
    cases![a_callback_that_drops_a_buffer_does_not_wait, random_programs_match_a_sequential_model];

fn run_with_the_pool_off(target: &Target, scenario: &str) {
    assert_prints_done(child(target, scenario).env("GPU_RUNTIME_POOL", "off"));
}

fn a_callback_that_drops_a_buffer_does_not_wait(target: &Target) -> Result<(), Skip> {
    Stall::new(&target.open().stream())?.release();
    run_with_the_pool_off(target, "drop-in-callback");
    Ok(())
}

/// The buffer's last work is behind a host function, which waits for the callback.
pub fn drop_in_a_callback(selector: &str) {
    let device = Device::builder().select(selector).pool_limit(150).open().unwrap();
    let (busy, idle) = (device.new_stream().unwrap(), device.new_stream().unwrap());
    let mut buffer = busy.zeros::<u8>(100).unwrap();
    let (dropped, has_dropped) = channel();
    let (send_buffer, receive_buffer) = channel();
    idle.on_complete(move |_| {
        drop(receive_buffer.recv().unwrap());
        dropped.send(()).unwrap();
    })
    .unwrap();
    busy.run_on_host(move || has_dropped.recv_timeout(Duration::from_secs(20)).unwrap()).unwrap();
    busy.fill(&mut buffer, 1).unwrap();
    send_buffer.send(buffer).unwrap();
    busy.synchronize().unwrap();
    assert!(device.take_error().is_none());

    // This fits under the limit only once the first buffer's memory has been released.
    drop(busy.alloc::<u8>(120).unwrap());
    assert_eq!(device.pool_stats().unwrap().reserved(), 0);
}

fn random_programs_match_a_sequential_model(target: &Target) -> Result<(), Skip> {
    target.needs_speed()?;
    run_with_the_pool_off(target, "random-programs");
    Ok(())
}

pub fn run_random_programs(selector: &str) {
    // SAFETY: it only sets a timer, which ends a child that hangs.
    unsafe { libc::alarm(120) };
    let program = Program::new(Device::open(selector).unwrap(), true).unwrap();
    (0..3).for_each(|seed| program.run(seed, 4, 150).unwrap());
}
