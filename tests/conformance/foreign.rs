//! Passing raw handles to other libraries, and adopting theirs.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use gpu_runtime::{ErrorKind, Layout, MemoryKind, RawMemory, RawSpan, tracking};
use gpu_tests::{Case, Skip, Stall, Target, cases, let_mistakes_show};

use crate::refused;

fn raw<T>(span: RawSpan<T>) -> RawMemory {
    match span.cl_mem() {
        Some((object, offset)) if span.device_ptr().is_null() => {
            RawMemory::ClMem(object as usize, offset)
        }
        _ => RawMemory::Address(span.device_ptr() as u64),
    }
}

pub const CASES: &[Case] = cases![
    a_span_unwraps_into_what_a_library_takes,
    a_librarys_error_names_the_call_site_and_tracking_comes_back,
    a_call_waits_only_if_it_is_asked_to,
    a_loan_waits_keeps_the_device_out_and_outlives_its_buffer,
    adopted_memory_is_used_in_place_and_its_owner_goes_after_its_work,
    wrapped_memory_is_used_in_place_and_its_drop_does_not_wait,
    an_adopted_stream_runs_both_libraries_work_in_order,
    a_copy_on_a_raw_stream_keeps_its_order_and_takes_no_device_memory,
];

fn wrapped_memory_is_used_in_place_and_its_drop_does_not_wait(target: &Target) -> Result<(), Skip> {
    let stream = target.open().new_stream().unwrap();
    let mut theirs = stream.upload(&[1u32; 4]).unwrap();
    let loan = theirs.slice_mut(1..).unwrap().lend_mut().unwrap();
    let stall = Stall::new(&stream)?;
    // SAFETY: the loan gives sole access to the elements until the wait below, and null is refused.
    unsafe {
        let mut wrapped = stream.wrap::<u32>(raw(loan.span()), 2).unwrap();
        stream.fill(&mut wrapped, 7).unwrap();
        refused(stream.wrap::<u32>(RawMemory::Address(0), 2), ErrorKind::InvalidValue, &["null"]);
    }
    assert!(!stream.is_idle().unwrap());
    stall.release();
    stream.synchronize().unwrap();
    drop(loan);
    assert_eq!(stream.download(&theirs).unwrap(), [1, 7, 7, 1]);
    Ok(())
}

fn a_span_unwraps_into_what_a_library_takes(target: &Target) -> Result<(), Skip> {
    let device = target.open();
    let stream = device.stream();
    let mut buffer = device.stream().zeros::<f32>(100).unwrap();
    let address = buffer.as_view().device_address();
    stream
        .foreign()
        .run(|call| {
            let (head, tail) = buffer.split_at_mut(10)?;
            let head = call.write(head)?;
            let tail = call.write(tail)?;
            assert_eq!(
                (tail.len(), tail.device_ptr() as u64),
                (90, address.map_or(0, |it| it + 40))
            );
            assert_eq!(tail.cl_mem(), head.cl_mem().map(|(object, offset)| (object, offset + 40)));
            assert_eq!(
                (tail.cl_mem().is_some(), tail.host_ptr().is_null()),
                (target.backend == "opencl", true)
            );
            assert_eq!(
                (call.raw_stream(), call.raw_stream().is_null()),
                (stream.raw_stream()?, target.backend == "host")
            );
            Ok(())
        })
        .unwrap();
    assert_eq!(device.raw_context().unwrap().is_null(), ["host", "hip"].contains(&target.backend));
    Ok(())
}

fn a_librarys_error_names_the_call_site_and_tracking_comes_back(target: &Target) {
    let stream = target.open().stream();
    let failed = stream.foreign().run::<()>(|_| Err("status 13".into()));
    let line = line!() - 1;
    refused(failed, ErrorKind::Foreign, &["status 13", &format!("foreign.rs:{line}")]);
    let other = target.open().stream().zeros::<u8>(1).unwrap();
    refused(
        stream.foreign().run(|call| Ok(call.read(&other)?)),
        ErrorKind::WrongDevice,
        &["foreign call at"],
    );

    let outer = stream.foreign().begin().unwrap();
    let panicked = catch_unwind(AssertUnwindSafe(|| {
        stream.foreign().run::<()>(|_| resume_unwind(Box::new(())))
    }));
    assert!(panicked.is_err() && tracking::is_suspended());
    assert!(!std::thread::spawn(tracking::is_suspended).join().unwrap());
    outer.finish().unwrap();
    assert!(!tracking::is_suspended() && stream.device().take_error().is_none());
}

fn a_call_waits_only_if_it_is_asked_to(target: &Target) -> Result<(), Skip> {
    let (builder, probe) = target.probed();
    let stream = builder.open().unwrap().stream();
    stream.foreign().synchronize(true).run(|_| Ok(())).unwrap();
    assert!(probe.calls("wait_for_device") == 1 && stream.is_idle().unwrap());
    if target.backend != "host" {
        let stall = Stall::new(&stream)?;
        stream.foreign().run(|_| Ok(())).unwrap();
        stall.release();
    }
    Ok(())
}

fn a_loan_waits_keeps_the_device_out_and_outlives_its_buffer(target: &Target) {
    let stream = target.open().stream();
    let mut pinned = stream.alloc_shared::<u32>(MemoryKind::Pinned, 64).unwrap();
    let source = stream.upload(&[7; 64]).unwrap();
    stream.copy(&mut pinned, &source).unwrap();
    let loan = pinned.slice_mut(..32).unwrap().lend_mut().unwrap();
    refused(stream.copy(&mut pinned, &source), ErrorKind::InUse, &["loan"]);
    refused(pinned.read(), ErrorKind::InUse, &["loan"]);
    stream.copy(&mut pinned.slice_mut(32..).unwrap(), &source.slice(32..).unwrap()).unwrap();
    drop(pinned);
    let _reusers = [(); 3].map(|()| stream.alloc_shared::<u32>(MemoryKind::Pinned, 64).unwrap());
    // SAFETY: the loan gives the host these elements.
    assert_eq!(unsafe { std::slice::from_raw_parts(loan.span().host_ptr(), 32) }, [7; 32]);

    let reading = source.as_view().lend().unwrap();
    assert_eq!(stream.get(&source, 1).unwrap(), 7);
    drop((reading, source));
    assert_eq!(stream.device().pool_stats().unwrap().used(), 0);
}

fn adopted_memory_is_used_in_place_and_its_owner_goes_after_its_work(target: &Target) {
    let theirs = target.open().stream();
    let ours = target.open().stream();
    let mut buffer = theirs.upload(&[1u32; 100]).unwrap();
    let loan = buffer.slice_mut(3..).unwrap().lend_mut().unwrap();
    let owner = Arc::new(());
    // SAFETY: the loan keeps the memory alive, and the other calls fail before they use it.
    unsafe {
        refused(
            ours.adopt::<u32>(RawMemory::Address(0), 1, ()),
            ErrorKind::InvalidValue,
            &["null"],
        );
        refused(ours.adopt::<u64>(raw(loan.span()), 1, ()), ErrorKind::Misaligned, &["u64"]);
        refused(ours.adopt::<u32>(raw(loan.span()), usize::MAX, ()), ErrorKind::SizeOverflow, &[]);
        let mut adopted = ours.adopt::<u32>(raw(loan.span()), 2, owner.clone()).unwrap();
        ours.fill(&mut adopted, 5).unwrap();
        assert_eq!(Arc::strong_count(&owner), 2);
    }
    drop(loan);
    assert_eq!(
        (Arc::strong_count(&owner), theirs.download(&buffer.slice(2..6).unwrap()).unwrap()),
        (1, vec![1, 5, 5, 1])
    );
}

fn an_adopted_stream_runs_both_libraries_work_in_order(target: &Target) -> Result<(), Skip> {
    let theirs = target.open().new_stream().unwrap();
    let device = target.open();
    // SAFETY: the two devices share a context, and the clone keeps the stream alive.
    let adopted = unsafe { device.adopt_stream(theirs.raw_stream().unwrap(), theirs.clone()) };
    if target.backend == "host" {
        refused(adopted, ErrorKind::Unsupported, &["adopt"]);
        return Err(Skip("the host has no raw streams"));
    }
    let ours = adopted.unwrap();
    let mut buffer = device.stream().zeros::<u8>(9).unwrap();
    device.synchronize().unwrap();
    let stall = Stall::new(&theirs)?;
    assert!(!ours.is_idle().unwrap());
    let filled = ours.fill(&mut buffer, 3).and_then(|()| ours.record()).unwrap();
    let_mistakes_show();
    assert!(!filled.is_complete().unwrap());
    stall.release();
    drop(ours);
    assert_eq!(device.stream().download(&buffer).unwrap(), [3; 9]);
    assert_eq!(theirs.download(&theirs.upload(&[4u8]).unwrap()).unwrap(), [4]);
    Ok(())
}

fn a_copy_on_a_raw_stream_keeps_its_order_and_takes_no_device_memory(
    target: &Target,
) -> Result<(), Skip> {
    const WIDTH: usize = 1001;
    const ROWS: usize = 2000;
    let device = target.builder().stage_large_copies(true).open().unwrap();
    let theirs = target.open().new_stream().unwrap();
    let raw = theirs.raw_stream().unwrap();
    let buffer = device.stream().zeros::<u8>(1024 * ROWS).unwrap();
    let address = buffer.as_view().device_address().ok_or(Skip("the device has no addresses"))?;
    let data: Vec<u8> = (1..=251).cycle().take(WIDTH * ROWS).collect();
    let packed = Layout::new([WIDTH, ROWS]);
    let reserved = device.pool_stats().unwrap().reserved();
    // SAFETY: the two devices share a context, and each layout lies within its side's memory.
    let copy = |dst, src| unsafe { device.copy_on_raw_stream(raw, dst, src) };
    if target.backend == "host" {
        refused(copy((address as _, packed), (data.as_ptr(), packed)), ErrorKind::Unsupported, &[]);
        return Err(Skip("the host has no raw streams"));
    }
    for pitch in [1024, WIDTH] {
        let pitched = packed.pitch(pitch);
        let mut source = data.clone();
        let mut back = vec![0; data.len()];
        // The first copy pins memory, which a driver may not do while a stream is stalled.
        copy((address as _, packed), (back.as_ptr(), packed)).unwrap();
        theirs.synchronize().unwrap();
        // An upload of rows may wait for the stream.
        let stall = (pitch == WIDTH).then(|| Stall::new(&theirs)).transpose()?;
        copy((address as _, pitched), (source.as_ptr(), packed)).unwrap();
        source.fill(0);
        stall.into_iter().for_each(Stall::release);
        copy((back.as_mut_ptr(), packed), (address as _, pitched)).unwrap();
        assert!(back == data);
        let whole = device.stream().download(&buffer).unwrap();
        assert!(whole.chunks(pitch).zip(data.chunks(WIDTH)).all(|(row, it)| &row[..WIDTH] == it));
    }
    assert_eq!(device.pool_stats().unwrap().reserved(), reserved);
    let too_wide = packed.pitch(1 << 20);
    refused(copy((address as _, too_wide), (data.as_ptr(), packed)), ErrorKind::OutOfBounds, &[]);
    Ok(())
}
