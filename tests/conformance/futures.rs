//! Futures, callbacks and host functions.

use std::pin::pin;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use gpu_runtime::{ErrorKind, MemoryKind};
use gpu_tests::{Case, Skip, Stall, Target, cases, let_mistakes_show};
use pollster::block_on;

use crate::{MIB, noise, refused};

/// A waker that sends a message when it is woken.
struct ChannelWaker(Sender<()>);

impl Wake for ChannelWaker {
    fn wake(self: Arc<Self>) {
        let _ = self.0.send(());
    }
}

/// The limit only ends a hang. Oclgrind fills memory so slowly that a case can take many seconds.
fn next<T>(receiver: &Receiver<T>) -> T {
    receiver.recv_timeout(Duration::from_secs(120)).expect("no message arrived within 2 minutes")
}

pub const CASES: &[Case] = cases![
    a_download_gives_what_the_buffer_held_when_it_was_asked,
    a_future_waits_without_polling_and_wakes_its_latest_task_once,
    an_earlier_event_does_not_wait_behind_a_later_future,
    a_cancelled_or_forgotten_future_frees_nothing_in_use,
    callbacks_run_in_order_after_the_work_and_may_use_the_device,
    later_work_on_any_stream_waits_for_a_host_function,
    a_panic_in_a_host_function_is_reported_and_the_stream_goes_on,
    callbacks_may_drop_the_last_owner_while_another_thread_frees_memory,
    a_registered_vec_comes_back_itself_after_a_host_function,
    events_awaited_newest_first_share_one_thread_and_wake_in_order,
    an_event_does_not_wait_behind_the_host_function_that_follows_it,
];

fn a_download_gives_what_the_buffer_held_when_it_was_asked(target: &Target) {
    let stream = target.open().stream();
    for len in [0, 1, 5 * MIB + 3] {
        let bytes = noise(len, 1);
        let mut buffer = stream.upload(&bytes).unwrap();
        let mut pinned = stream.alloc_shared(MemoryKind::Pinned, len).unwrap();
        stream.copy(&mut pinned, &buffer).unwrap();
        let pending = [stream.download_async(&buffer), stream.download_async(&pinned)];
        stream.fill(&mut buffer, 0).and_then(|()| stream.copy(&mut pinned, &buffer)).unwrap();
        drop((buffer, pinned));
        assert!(pending.into_iter().all(|it| block_on(it).unwrap() == bytes));
    }
    refused(
        block_on(stream.download_async(&target.open().stream().zeros::<u8>(1).unwrap())),
        ErrorKind::WrongDevice,
        &[],
    );
    block_on(async {
        stream.record().unwrap().await.unwrap();
        stream.synchronize_async().await.unwrap();
    });
    assert!(stream.is_idle().unwrap());
}

fn a_future_waits_without_polling_and_wakes_its_latest_task_once(
    target: &Target,
) -> Result<(), Skip> {
    let (builder, probe) = target.probed();
    let stream = builder.open().unwrap().stream();
    let stall = Stall::new(&stream)?;
    let mut pending = pin!(stream.synchronize_async());
    let [(stale, never), (waker, woken)] = [(); 2].map(|()| {
        let (sender, receiver) = channel();
        (Waker::from(Arc::new(ChannelWaker(sender))), receiver)
    });
    assert!(
        [&stale, &waker]
            .iter()
            .all(|it| pending.as_mut().poll(&mut Context::from_waker(it)).is_pending())
    );
    let_mistakes_show();
    assert!(
        woken.try_recv().is_err()
            && probe.calls("query_event") + probe.calls("wait_for_event") == 0
    );
    stall.release();
    next(&woken);
    assert!(matches!(pending.as_mut().poll(&mut Context::from_waker(&waker)), Poll::Ready(Ok(()))));
    assert!(
        never.try_recv().is_err()
            && woken.try_recv().is_err()
            && probe.calls("sleep_until_event") == 1
    );
    refused(block_on(pending), ErrorKind::InvalidValue, &["already"]);
    Ok(())
}

fn an_earlier_event_does_not_wait_behind_a_later_future(target: &Target) -> Result<(), Skip> {
    let device = target.open();
    let stream = device.stream();
    let other = device.new_stream().unwrap();
    let first = Stall::new(&stream)?;
    let early = stream.record().unwrap();
    let second = Stall::new(&stream)?;
    let late = stream.synchronize_async();
    let_mistakes_show();
    let early = early.into_future();
    block_on(other.synchronize_async()).unwrap();
    first.release();
    block_on(early).unwrap();
    second.release();
    block_on(late).unwrap();
    Ok(())
}

fn a_cancelled_or_forgotten_future_frees_nothing_in_use(target: &Target) -> Result<(), Skip> {
    let device = target.open();
    let stream = device.stream();
    let other = device.new_stream().unwrap();
    drop(block_on(stream.download_async(&stream.upload(&[0u32; 10_000]).unwrap())));
    let buffers = [1u32, 2, 3].map(|value| stream.upload(&[value; 10_000]).unwrap());
    let stall = Stall::new(&stream)?;
    let [cancelled, forgotten, awaited] = buffers.map(|buffer| stream.download_async(&buffer));
    drop(cancelled);
    std::mem::forget(forgotten);
    let mut reusers = [(); 3].map(|()| other.alloc::<u32>(10_000).unwrap());
    reusers.iter_mut().for_each(|it| other.fill(it, 9).unwrap());
    let_mistakes_show();
    stall.release();
    assert_eq!(block_on(awaited).unwrap(), [3; 10_000]);
    assert!(reusers.iter().all(|it| other.download(it).unwrap() == [9; 10_000]));
    Ok(())
}

fn callbacks_run_in_order_after_the_work_and_may_use_the_device(target: &Target) {
    let stream = target.open().stream();
    let (sender, order) = channel();
    let mut buffer = stream.zeros::<u8>(1).unwrap();
    let stall = Stall::new(&stream).ok();
    stream.fill(&mut buffer, 50).unwrap();
    let inner = stream.clone();
    let first = sender.clone();
    stream
        .on_complete(move |done| {
            let other = done.and_then(|()| inner.device().new_stream()).unwrap();
            first.send(block_on(other.download_async(&buffer)).unwrap()[0]).unwrap();
        })
        .unwrap();
    for number in 0..20 {
        let sender = sender.clone();
        stream.on_complete(move |_| sender.send(number).unwrap()).unwrap();
    }
    if let Some(stall) = stall {
        let_mistakes_show();
        assert!(order.try_recv().is_err());
        stall.release();
    }
    assert!((0..21).map(|_| next(&order)).eq([50].into_iter().chain(0..20)));
}

fn later_work_on_any_stream_waits_for_a_host_function(target: &Target) {
    let device = target.open();
    let stream = device.stream();
    let other = device.new_stream().unwrap();
    for kind in [MemoryKind::Pinned, MemoryKind::Managed]
        .into_iter()
        .filter(|&it| device.info().has_memory_kind(it))
    {
        let mut shared = stream.alloc_shared::<u32>(kind, 1000).unwrap();
        let mut buffer = stream.zeros(1000).unwrap();
        for _ in 0..3 {
            other.copy(&mut shared, &buffer).unwrap();
            stream
                .update_on_host(&mut shared, |elements| {
                    let_mistakes_show();
                    elements.iter_mut().for_each(|it| *it += 2);
                })
                .unwrap();
            other.copy(&mut buffer, &shared).unwrap();
        }
        drop(shared);
        assert_eq!(other.download(&buffer).unwrap(), [6; 1000], "{kind:?}");
    }
    let (sender, ran) = channel();
    stream.run_on_host(move || (let_mistakes_show(), sender.send(()).unwrap()).1).unwrap();
    stream.synchronize().unwrap();
    assert!(ran.try_recv().is_ok());
}

fn a_panic_in_a_host_function_is_reported_and_the_stream_goes_on(target: &Target) {
    let stream = target.open().stream();
    stream.on_complete(|_| std::panic::resume_unwind(Box::new(()))).unwrap();
    stream.run_on_host(|| std::panic::resume_unwind(Box::new(()))).unwrap();
    assert_eq!(stream.download(&stream.upload(&[4u8]).unwrap()).unwrap(), [4]);
    assert_eq!(stream.device().take_error().unwrap().kind(), ErrorKind::Foreign);
}

fn callbacks_may_drop_the_last_owner_while_another_thread_frees_memory(target: &Target) {
    let device = target.open();
    let (sender, done) = channel();
    let stream = device.new_stream().unwrap();
    let trimmer = device.clone();
    let finished = sender.clone();
    std::thread::spawn(move || {
        (0..30).for_each(|_| {
            trimmer
                .stream()
                .zeros::<u8>(3 * MIB)
                .map(drop)
                .and_then(|()| trimmer.trim_pool())
                .unwrap()
        });
        finished.send(()).unwrap();
    });
    std::thread::spawn(move || {
        for _ in 0..30 {
            let [first, second] = [(); 2].map(|()| stream.zeros::<u8>(3 * MIB).unwrap());
            stream.on_complete(move |_| drop(first)).unwrap();
            stream.run_on_host(move || assert!(!second.is_empty())).unwrap();
        }
        drop(device);
        stream.clone().on_complete(move |_| (drop(stream), sender.send(()).unwrap()).1).unwrap();
    });
    (0..2).for_each(|_| next(&done));
}

fn a_registered_vec_comes_back_itself_after_a_host_function(target: &Target) -> Result<(), Skip> {
    let stream = target.open().stream();
    if !stream.device().info().can_register_memory() {
        return Err(Skip("the device cannot register memory"));
    }
    // A host function's captured values are dropped later, on another thread, which this callback blocks.
    let (release, released) = channel::<()>();
    stream.on_complete(move |_| _ = released.recv()).unwrap();
    let mut elements = vec![1u32; 100_000];
    let address = elements.as_ptr();
    let mut shared = stream.register(&mut elements).unwrap();
    stream.update_on_host(&mut shared, |all| all[0] = 2).unwrap();
    assert_eq!(block_on(stream.download_async(&shared)).unwrap()[0], 2);
    stream.synchronize().unwrap();
    let elements = shared.into_vec().unwrap();
    assert_eq!((elements.as_ptr(), elements[0]), (address, 2));
    drop(release);
    Ok(())
}

fn events_awaited_newest_first_share_one_thread_and_wake_in_order(
    target: &Target,
) -> Result<(), Skip> {
    struct Witness(Sender<std::thread::ThreadId>);
    impl Wake for Witness {
        fn wake(self: Arc<Self>) {
            let _ = self.0.send(std::thread::current().id());
        }
    }

    let stream = target.open().stream();
    let (sender, woken) = channel();
    let waker = Waker::from(Arc::new(Witness(sender)));
    // A GPU's queue has room for few timed events behind a pause.
    let count = if target.backend == "host" { 150 } else { 10 };
    let record = || (0..count).map(|_| stream.record().unwrap()).collect::<Vec<_>>();
    let first = Stall::new(&stream)?;
    let early = record();
    let second = Stall::new(&stream)?;
    let late = record();
    let start = |event: &gpu_runtime::Event| {
        let mut pending = Box::pin(event.into_future());
        assert!(pending.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
        std::thread::sleep(Duration::from_micros(200));
        pending
    };
    let _pending: Vec<_> = early.iter().chain(&late).rev().map(start).collect();
    let mut threads = std::collections::HashSet::new();
    for stall in [first, second] {
        assert!(woken.try_recv().is_err());
        stall.release();
        threads.extend((0..count).map(|_| next(&woken)));
    }
    assert_eq!(threads.len(), 1);
    Ok(())
}

fn an_event_does_not_wait_behind_the_host_function_that_follows_it(
    target: &Target,
) -> Result<(), Skip> {
    if ["cuda", "hip"].contains(&target.backend) {
        return Err(Skip("the driver may end only one pause at a time"));
    }
    let device = target.open();
    let stream = device.stream();
    let other = device.new_stream().unwrap();
    let mut pinned = stream.alloc_shared::<u8>(MemoryKind::Pinned, 1).unwrap();
    let source = stream.zeros(1).unwrap();
    device.synchronize().unwrap();
    let first = Stall::new(&stream)?;
    let second = Stall::new(&other)?;
    other.copy(&mut pinned, &source).unwrap();
    let event = stream.record().unwrap();
    stream.update_on_host(&mut pinned, |all| all[0] = 1).unwrap();
    let_mistakes_show();
    let pending = event.into_future();
    first.release();
    block_on(pending).unwrap();
    second.release();
    assert_eq!(*pinned.read().unwrap(), [1]);
    Ok(())
}
