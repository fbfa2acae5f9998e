//! Streams and events.

use std::time::{Duration, Instant};

use gpu_runtime::{ErrorKind, Priority};
use gpu_tests::{Case, Skip, Stall, Target, cases, let_mistakes_show};

use crate::{MIB, refused};

pub const CASES: &[Case] = cases![
    work_runs_later_and_in_order,
    an_event_orders_another_stream_and_outlives_its_own,
    elapsed_time_lies_within_the_wall_clocks,
    an_unfinished_event_has_no_time,
    the_device_waits_for_dropped_streams,
    events_do_not_pile_up,
];

fn work_runs_later_and_in_order(target: &Target) -> Result<(), Skip> {
    let device = target.open();
    for priority in [Priority::Normal, Priority::High] {
        let stream = device.new_stream_with_priority(priority).unwrap();
        let mut buffer = stream.alloc::<u32>(100).unwrap();
        assert!(stream.is_idle().unwrap());
        let stall = Stall::new(&stream)?;
        (0..100)
            .for_each(|at| stream.fill(&mut buffer.slice_mut(at..).unwrap(), at as u32).unwrap());
        let event = stream.record().unwrap();
        let_mistakes_show();
        assert!(!stream.is_idle().unwrap() && !event.is_complete().unwrap());
        stall.release();
        stream.synchronize().unwrap();
        assert!(stream.is_idle().unwrap() && event.is_complete().unwrap());
        assert_eq!(stream.download(&buffer).unwrap(), (0..100).collect::<Vec<u32>>());
    }
    Ok(())
}

fn an_event_orders_another_stream_and_outlives_its_own(target: &Target) -> Result<(), Skip> {
    let device = target.open();
    let first = device.new_stream().unwrap();
    let second = device.new_stream().unwrap();
    let stall = Stall::new(&first)?;
    let event = first.record().unwrap();
    drop(first);
    second.wait(&event).unwrap();
    let after = second.record().unwrap();
    let_mistakes_show();
    assert!(!after.is_complete().unwrap());
    stall.release();
    after.synchronize().unwrap();
    assert!(event.is_complete().unwrap());
    Ok(())
}

fn elapsed_time_lies_within_the_wall_clocks(target: &Target) {
    let stream = target.open().stream();
    let outer = Instant::now();
    let start = stream.record().unwrap();
    start.synchronize().unwrap();
    let inner = Instant::now();
    stream.download(&stream.zeros::<u8>(MIB).unwrap()).unwrap();
    std::thread::sleep(Duration::from_millis(20));
    let inner = inner.elapsed();
    let end = stream.record().unwrap();
    end.synchronize().unwrap();
    let elapsed = end.elapsed_since(&start).unwrap();
    let outer = outer.elapsed();
    // The bounds are wide enough for any drift between the clocks, and narrow enough to catch a wrong unit.
    assert!(inner / 2 <= elapsed && elapsed <= outer * 2, "{inner:?} {elapsed:?} {outer:?}");
    assert_eq!(end.elapsed_since(&end).unwrap(), Duration::ZERO);
    refused(start.elapsed_since(&end), ErrorKind::InvalidValue, &["after"]);
}

fn an_unfinished_event_has_no_time(target: &Target) -> Result<(), Skip> {
    let stream = target.open().stream();
    let start = stream.record().unwrap();
    start.synchronize().unwrap();
    let stall = Stall::new(&stream)?;
    refused(stream.record().unwrap().elapsed_since(&start), ErrorKind::NotReady, &["end event"]);
    stall.release();
    Ok(())
}

fn the_device_waits_for_dropped_streams(target: &Target) {
    let device = target.open();
    let stream = device.new_stream().unwrap();
    let _buffer = stream.zeros::<u8>(32 * MIB).unwrap();
    let event = stream.record().unwrap();
    drop(stream);
    device.synchronize().unwrap();
    assert!(event.is_complete().unwrap());
}

fn events_do_not_pile_up(target: &Target) {
    let (builder, probe) = target.probed();
    let device = builder.open().unwrap();
    let streams = [device.new_stream().unwrap(), device.new_stream().unwrap()];
    let mut buffer = streams[0].alloc::<u32>(1).unwrap();
    for round in 0..3000 {
        streams[round % 2].fill(&mut buffer, round as u32).unwrap();
        assert!(probe.calls("record_event") - probe.calls("release_event") <= 520);
    }
    for _ in 0..100 {
        assert_eq!(device.new_stream().unwrap().download(&buffer).unwrap(), [2999]);
    }
    device.synchronize().unwrap();
    assert_eq!(probe.calls("record_event"), probe.calls("release_event"));
    assert_eq!(probe.calls("create_queue") - probe.calls("release_queue"), 3);
}
