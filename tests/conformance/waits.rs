//! While one thread waits for the device, other threads must still be able to use it.

use std::thread;

use gpu_tests::{Case, Skip, Stall, Target, cases, let_mistakes_show};
use pollster::block_on;

pub const CASES: &[Case] = cases![
    an_awaited_event_can_be_polled_and_can_order_another_stream,
    work_can_be_submitted_while_another_thread_synchronizes_the_device,
    many_streams_can_be_paused_at_once_and_resumed_in_any_order,
];

fn an_awaited_event_can_be_polled_and_can_order_another_stream(
    target: &Target,
) -> Result<(), Skip> {
    let device = target.open();
    let stream = device.new_stream().unwrap();
    let other = device.new_stream().unwrap();
    let stall = Stall::new(&stream)?;
    let event = stream.record().unwrap();
    let awaited = event.clone().into_future();
    let_mistakes_show();
    let was_complete = event.is_complete().unwrap();
    other.wait(&event).unwrap();
    stall.release();
    block_on(awaited).unwrap();
    assert!(!was_complete);
    Ok(())
}

fn work_can_be_submitted_while_another_thread_synchronizes_the_device(
    target: &Target,
) -> Result<(), Skip> {
    let device = target.open();
    let stream = device.new_stream().unwrap();
    let other = device.new_stream().unwrap();
    let mut source = stream.zeros::<u32>(100).unwrap();
    let mut copy = other.zeros::<u32>(100).unwrap();
    let stall = Stall::new(&stream)?;
    stream.fill(&mut source, 7).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| device.synchronize().unwrap());
        let_mistakes_show();
        let was_idle = stream.is_idle().unwrap();
        other.copy(&mut copy, &source).unwrap();
        stall.release();
        assert!(!was_idle);
    });
    assert_eq!(other.download(&copy).unwrap(), [7; 100]);
    Ok(())
}

// A driver may run one host function at a time, so no stream is waited for until all have been resumed.
fn many_streams_can_be_paused_at_once_and_resumed_in_any_order(
    target: &Target,
) -> Result<(), Skip> {
    let device = target.open();
    let streams = [(); 12].map(|()| device.new_stream().unwrap());
    let mut buffers = streams.each_ref().map(|stream| stream.zeros::<u32>(1).unwrap());
    let stalls = streams.iter().map(Stall::new).collect::<Result<Vec<_>, _>>()?;
    for (stream, buffer) in streams.iter().zip(&mut buffers) {
        stream.fill(buffer, 5).unwrap();
    }
    let_mistakes_show();
    assert!(streams.iter().all(|stream| !stream.is_idle().unwrap()));
    stalls.into_iter().rev().for_each(Stall::release);
    assert!(buffers.iter().all(|buffer| device.stream().download(buffer).unwrap() == [5]));
    Ok(())
}
