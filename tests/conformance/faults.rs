//! A broad workload, with each of its backend calls failed in turn.

use std::sync::LazyLock;

use gpu_runtime::{
    Device, ErrorKind, FaultInjector, Grid, Layout, MemoryKind, Rect, RectMut, Result,
};
use gpu_tests::{Case, Skip, Target, cases, eventually};

const ADD: &str =
    "KERNEL void add(GLOBAL u32* x, u32 term, u64 n) { GRID_LOOP(i, n) x[i] += term; }";

/// The workload runs hundreds of times, so its input is built once.
static SENT: LazyLock<Vec<u32>> = LazyLock::new(|| (0..300_000).collect());

/// Runs most kinds of operation once. Panics on wrong data, and returns the first error.
fn workload(device: &Device) -> Result<()> {
    let a = device.stream();
    let b = device.new_stream()?;
    let add = device.compile(ADD)?.kernel("add")?;
    let sent = &*SENT;
    let start = a.record()?;
    let mut large = a.upload(sent)?;
    let mut small = b.zeros::<u32>(64)?;
    b.copy(&mut small.slice_mut(1..)?, &large.slice(1..64)?)?;
    let mut builder = b.new_graph();
    // SAFETY: the views have that many elements.
    unsafe {
        a.launch(&add, Grid::for_len(63), (small.slice_mut(1..)?, 10u32, 63u64))?;
        builder.launch(&add, Grid::for_len(64), (&mut small, 100u32, 64u64))?;
    }
    b.replay(&builder.build()?)?;
    assert_eq!(pollster::block_on(a.download_async(&small.slice(..3)?))?, [100, 111, 112]);

    let kind = if device.info().has_memory_kind(MemoryKind::Managed) {
        MemoryKind::Managed
    } else {
        MemoryKind::Pinned
    };
    let mut shared = a.alloc_shared::<u32>(kind, 64)?;
    b.copy(&mut shared, &small)?;
    assert_eq!(shared.read()?[63], 173);
    if device.info().can_register_memory() {
        let mut registered = a.register(&mut vec![0; 64])?;
        a.copy(&mut registered, &small)?;
        assert_eq!(registered.into_vec()?[0], 100);
    }
    let column = Layout::new([1, 2]).pitch(5);
    a.copy_rect(RectMut::new(&mut large, column)?, Rect::new(sent, column)?)?;
    b.foreign().run(|call| Ok(call.write(&mut small).map(drop)?))?;
    drop(small);
    assert!(b.download(&large)? == *sent);

    a.update_on_host(&mut shared, |all| all[0] = 7)?;
    let end = a.record()?;
    end.synchronize().and_then(|()| end.elapsed_since(&start))?;
    let first = shared.read()?[0];
    drop((large, shared, b));
    device.trim_pool()?;
    device.synchronize()?;
    // A host function that could not run reports its error only here.
    device.take_error().map_or(Ok(()), Err)?;
    assert_eq!(first, 7);
    Ok(())
}

/// Runs the workload repeatedly, and fails one backend call in each run, `step` calls later than in the run before.
/// Stops when the workload ends before the failing call.
fn sweep(target: &Target, kind: ErrorKind, step: usize) {
    for passing in (0..).step_by(step) {
        let faults = FaultInjector::new();
        faults.fail_any(passing, kind);
        let builder = target.strict(passing as u64).unwrap_or_else(|_| target.builder());
        let device = builder.fault_injector(&faults).open();
        let outcome = device.as_ref().map_err(Clone::clone).and_then(workload);
        let unreached = faults.disarm();
        if let Err(error) = &outcome {
            assert!(error.kind() == kind && !unreached, "call {passing}: {error}");
        }
        match device {
            Ok(device) if kind == ErrorKind::DeviceLost && !unreached => {
                assert!(
                    device.synchronize().unwrap_err().message().contains("injected"),
                    "call {passing}"
                );
                continue;
            }
            Ok(device) => {
                device.synchronize().unwrap();
                device.take_error().inspect(|error| assert_eq!(error.kind(), kind));
                workload(&device).unwrap_or_else(|error| {
                    panic!("after call {passing} failed with {outcome:?}: {error}")
                });
            }
            Err(_) => {}
        }
        // The last owner may be a thread that is finishing a callback.
        let released = || {
            if faults.live_handles() > 0 {
                std::thread::yield_now();
            }
            faults.live_handles() == 0
        };
        assert!(eventually(released), "call {passing}, {outcome:?}, leaked: {faults:?}");
        if unreached {
            return assert!(passing > 50);
        }
    }
}

pub const CASES: &[Case] = cases![
    any_call_may_fail_with_no_leak_and_the_device_goes_on,
    any_call_may_run_out_of_memory_or_lose_the_device,
];

fn any_call_may_fail_with_no_leak_and_the_device_goes_on(target: &Target) -> Result<(), Skip> {
    target.only_on_request()?;
    target.needs_speed()?;
    sweep(target, ErrorKind::Driver, 1);
    Ok(())
}

fn any_call_may_run_out_of_memory_or_lose_the_device(target: &Target) -> Result<(), Skip> {
    target.only_on_request()?;
    target.strict(0).map(drop)?;
    sweep(target, ErrorKind::OutOfMemory, 1);
    sweep(target, ErrorKind::DeviceLost, 1);
    Ok(())
}
