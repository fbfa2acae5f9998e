//! A broad workload, with each of its backend calls failed in turn.

use std::sync::LazyLock;

use gpu_runtime::{
    Device, Enqueue, ErrorKind, FaultInjector, Grid, Layout, MemoryKind, Rect, RectMut, Result,
};
use gpu_tests::{Case, Skip, Target, cases, eventually, library_copy};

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
    let builder = b.new_graph();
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

/// Runs the calls of a long-running program once, in the same way as `workload`.
fn serving(device: &Device) -> Result<()> {
    const PAGE: usize = 1 << 19;
    let stream = device.new_stream()?;
    let add = device.cached_module("add", || ADD)?.kernel("add")?;
    add.resources()?;
    add.suggested_group_size(0)?;
    assert_eq!(*stream.local(|| Ok(7))?, 7);

    let file = tempfile::tempfile().unwrap();
    let mut cache = stream.alloc_growable::<u32>(3 * PAGE)?;
    cache.resize(SENT.len())?;
    stream.write_file(&file, 3, &stream.upload(&SENT)?)?;
    stream.read_file(&mut cache, &file, 3)?;
    for len in [PAGE + 1, 2 * PAGE + 1, 100] {
        let before = cache.len();
        cache.resize(len).inspect_err(|_| assert_eq!(cache.len(), before))?;
        stream.set(&mut cache, len - 1, 5)?;
    }

    let mut copy = stream.alloc::<u32>(2)?;
    let builder = stream.new_graph();
    // SAFETY: the buffer has more than two elements.
    unsafe { builder.launch(&add, Grid::for_len(2), (&mut cache, 10u32, 2u64)) }?;
    let launch = builder.last_launch().unwrap();
    builder.foreign_step().local(|| Ok(7))?;
    library_copy(&builder, &mut copy, &cache.slice(..2)?)?;
    let graph = builder.build()?;
    // A failed update must leave the graph as it was, so each replay is made and checked whether or not it failed.
    // SAFETY: as above.
    let changed = unsafe { graph.update_argument(launch, 1, 100u32) };
    let term = if changed.is_ok() { 100 } else { 10 };
    stream.replay(&graph)?;
    // SAFETY: an empty grid runs nothing.
    let emptied = unsafe { graph.update_grid(launch, Grid::for_len(0)) };
    stream.replay(&graph)?;
    let sum = if emptied.is_ok() { term } else { 2 * term };
    assert_eq!(stream.download(&copy)?, [sum, sum + 1]);
    changed.and(emptied)?;

    drop((graph, cache, copy, stream));
    device.trim_pool()?;
    device.synchronize()?;
    device.take_error().map_or(Ok(()), Err)
}

fn sweep(target: &Target, kind: ErrorKind) {
    sweep_workload(target, kind, workload, false);
    sweep_workload(target, kind, serving, true);
}

/// Runs a workload repeatedly, and fails one backend call in each run, one call later than in the run before. Stops
/// when the workload ends before the failing call.
fn sweep_workload(
    target: &Target,
    kind: ErrorKind,
    workload: fn(&Device) -> Result<()>,
    expandable: bool,
) {
    for passing in 0.. {
        let faults = FaultInjector::new();
        faults.fail_any(passing, kind);
        let builder = target.strict(passing as u64).unwrap_or_else(|_| target.builder());
        let device = builder.expandable_pool(expandable).fault_injector(&faults).open();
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
            return assert!(passing > 30);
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
    sweep(target, ErrorKind::Driver);
    Ok(())
}

fn any_call_may_run_out_of_memory_or_lose_the_device(target: &Target) -> Result<(), Skip> {
    target.only_on_request()?;
    target.strict(0).map(drop)?;
    sweep(target, ErrorKind::OutOfMemory);
    sweep(target, ErrorKind::DeviceLost);
    Ok(())
}
