//! Implicit ordering. A second opening of the device stands in for a library that the runtime is not told about.

use gpu_runtime::{Buffer, Device, MemoryKind, Priority, RawMemory, Stream};
use gpu_tests::{Case, Program, Skip, Stall, Target, cases, let_mistakes_show};

pub const CASES: &[Case] = cases![
    copies_wait_for_work_on_a_raw_handle,
    a_dropped_buffer_is_reused_after_work_on_an_adopted_stream,
    the_host_waits_for_work_on_a_raw_handle,
    a_non_blocking_stream_does_not_wait,
    random_programs_agree_with_their_models,
];

fn open(target: &Target) -> Device {
    target.builder().implicit_ordering(true).open().unwrap()
}

/// Returns the other library's view of `stream`.
fn through_raw_handle(target: &Target, stream: &Stream) -> Result<Stream, Skip> {
    if target.backend == "host" {
        return Err(Skip("the host has no raw streams"));
    }
    // SAFETY: the two devices share a context, and the clone keeps the stream alive.
    Ok(unsafe { target.open().adopt_stream(stream.raw_stream().unwrap(), stream.clone()) }.unwrap())
}

/// Returns the other library's view of `buffer`. It stays valid while the buffer's pool keeps the memory.
fn alias(theirs: &Stream, buffer: &Buffer<u8>) -> Result<Buffer<u8>, Skip> {
    let address = buffer.as_view().device_address().ok_or(Skip("the device has no addresses"))?;
    // SAFETY: each case drops the alias before the device, and implicit ordering orders the two libraries' work.
    Ok(unsafe { theirs.adopt(RawMemory::Address(address), buffer.len(), ()) }.unwrap())
}

/// Calls `call` while the stall ends on another thread, late enough for a missing wait to show.
fn while_releasing<T>(stall: Stall, call: impl FnOnce() -> T) -> T {
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let_mistakes_show();
            stall.release();
        });
        call()
    })
}

fn copies_wait_for_work_on_a_raw_handle(target: &Target) -> Result<(), Skip> {
    let device = open(target);
    let buffer = device.stream().zeros::<u8>(4).unwrap();
    let streams = [device.stream(), device.new_stream().unwrap(), device.new_stream().unwrap()];
    for (value, exposed) in (1..).zip(&streams[..2]) {
        let theirs = through_raw_handle(target, exposed)?;
        let mut alias = alias(&theirs, &buffer)?;
        for (value, ours) in (value * 10..).zip(&streams) {
            let stall = Stall::new(&theirs)?;
            theirs.fill(&mut alias, value).unwrap();
            assert_eq!(while_releasing(stall, || ours.download(&buffer).unwrap()), [value; 4]);
        }
    }
    Ok(())
}

fn a_dropped_buffer_is_reused_after_work_on_an_adopted_stream(target: &Target) -> Result<(), Skip> {
    let device = open(target);
    let theirs = target.open().new_stream().unwrap();
    let later = through_raw_handle(target, &device.new_stream().unwrap())?;
    // SAFETY: the two devices share a context, and the clone keeps the stream alive.
    let _adopted =
        unsafe { device.adopt_stream(theirs.raw_stream().unwrap(), theirs.clone()) }.unwrap();
    let old = device.stream().alloc::<u8>(4).unwrap();
    let address = old.as_view().device_address();
    let mut old_alias = alias(&theirs, &old)?;

    let stall = Stall::new(&theirs)?;
    theirs.fill(&mut old_alias, 7).unwrap();
    drop(old);
    let new = device.stream().alloc::<u8>(4).unwrap();
    assert_eq!(new.as_view().device_address(), address);
    let mut new_alias = alias(&later, &new)?;
    later.fill(&mut new_alias, 1).unwrap();
    let_mistakes_show();
    stall.release();
    assert_eq!(device.stream().download(&new).unwrap(), [1; 4]);
    Ok(())
}

fn the_host_waits_for_work_on_a_raw_handle(target: &Target) -> Result<(), Skip> {
    let device = open(target);
    let theirs = through_raw_handle(target, &device.new_stream().unwrap())?;
    let pinned = device.stream().alloc_shared::<u8>(MemoryKind::Pinned, 4).unwrap();
    let waits: [&dyn Fn(); 4] = [
        &|| device.synchronize().unwrap(),
        &|| drop(pinned.read().unwrap()),
        &|| drop(pinned.as_view().lend().unwrap()),
        &|| drop(device.stream().download(&pinned).unwrap()),
    ];
    for wait in waits {
        let stall = Stall::new(&theirs)?;
        let event = theirs.record().unwrap();
        assert!(while_releasing(stall, || {
            wait();
            event.is_complete().unwrap()
        }));
    }
    Ok(())
}

fn a_non_blocking_stream_does_not_wait(target: &Target) -> Result<(), Skip> {
    let device = open(target);
    let apart = device.new_non_blocking_stream(Priority::Normal).unwrap();
    let mut buffer = apart.upload(&[1u8; 4]).unwrap();
    let theirs = through_raw_handle(target, &device.stream())?;
    device.synchronize().unwrap();
    let stall = Stall::new(&theirs)?;
    apart.fill(&mut buffer, 2).unwrap();
    assert_eq!(apart.download(&buffer).unwrap(), [2; 4]);
    stall.release();
    Ok(())
}

fn random_programs_agree_with_their_models(target: &Target) -> Result<(), Skip> {
    target.needs_speed()?;
    let device = open(target);
    let exposed = [device.stream(), device.new_stream().unwrap()];
    for stream in &exposed {
        stream.raw_stream().unwrap();
    }
    Program::new(device, false).unwrap().run(1, 3, 150).unwrap();
    Ok(())
}
