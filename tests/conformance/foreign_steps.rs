//! Calls into other libraries that a stream runs, or a graph records.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use gpu_core::{Copier, Transfer};
use gpu_runtime::{Buffer, Enqueue, ErrorKind, Grid, Kernel, Result, tracking};
use gpu_tests::{Case, Skip, Stall, Target, cases, let_mistakes_show, library_copy};

use crate::graphs::ADD;
use crate::kernels::kernel;
use crate::refused;

/// Makes a graph enqueue its steps one by one.
struct Forwarding;

// SAFETY: it makes the default copy.
unsafe impl Copier for Forwarding {
    unsafe fn copy(
        &self,
        transfer: &Transfer<'_>,
        default: &dyn Fn(&Transfer<'_>) -> Result<()>,
    ) -> Result<()> {
        default(transfer)
    }
}

fn captures(target: &Target) -> bool {
    ["cuda", "hip"].contains(&target.backend)
}

/// Adds `x + 2` to `y`, by way of a library's copy between two launches.
fn through_library(
    target: &impl Enqueue,
    add: &Kernel,
    x: &Buffer<u32>,
    y: &mut Buffer<u32>,
) -> Result<()> {
    let len = x.len();
    let mut before = target.zeros::<u32>(len)?;
    let mut after = target.zeros::<u32>(len)?;
    // SAFETY: every buffer has `len` elements.
    unsafe {
        target.launch(add, Grid::for_len(len), (x, &mut before, 1u32, len))?;
        library_copy(target, &mut after, &before)?;
        target.launch(add, Grid::for_len(len), (&after, y, 1u32, len))
    }
}

pub const CASES: &[Case] = cases![
    a_step_runs_between_its_neighbours_on_a_stream_and_in_a_graph,
    a_closure_runs_once_if_it_is_captured_and_otherwise_at_each_replay,
    a_replayed_step_is_ordered_with_other_streams_and_loans,
    a_failed_step_names_its_call_site_and_is_left_out,
    steps_share_their_scratch_memory,
    a_graph_keeps_its_local_values_until_its_replays_have_finished,
    a_capture_and_waits_for_the_device_do_not_spoil_each_other,
];

fn a_step_runs_between_its_neighbours_on_a_stream_and_in_a_graph(target: &Target) {
    for (builder, is_native) in
        [(target.builder(), captures(target)), (target.builder().copier(Forwarding), false)]
    {
        let stream = builder.open().unwrap().stream();
        let add = kernel(stream.device(), ADD);
        let mut x = stream.upload(&[10u32, 20]).unwrap();
        let mut y = stream.zeros::<u32>(2).unwrap();
        through_library(&stream, &add, &x, &mut y).unwrap();

        let builder = stream.new_graph();
        (0..2).for_each(|_| through_library(&builder, &add, &x, &mut y).unwrap());
        let last = builder.last_launch().unwrap();
        let graph = builder.build().unwrap();
        assert_eq!((stream.download(&y).unwrap(), graph.is_native()), (vec![12, 22], is_native));
        stream.fill(&mut x, 100).and_then(|()| stream.replay(&graph)).unwrap();
        // SAFETY: any term is sound.
        unsafe { graph.update_argument(last, 2, 1001u32) }
            .and_then(|()| stream.replay(&graph))
            .unwrap();
        assert_eq!(stream.download(&y).unwrap(), [1420, 1430]);
    }
}

fn a_closure_runs_once_if_it_is_captured_and_otherwise_at_each_replay(target: &Target) {
    let stream = target.open().stream();
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = calls.clone();
    let builder = stream.new_graph();
    let step = builder.foreign_step().submit(move |_| {
        assert!(tracking::is_suspended());
        counter.fetch_add(1, Relaxed);
        Ok(())
    });
    let graph = step.and_then(|()| builder.build()).unwrap();
    (0..3).for_each(|_| stream.replay(&graph).unwrap());
    assert_eq!(calls.load(Relaxed), if captures(target) { 1 } else { 3 });
    drop(graph);
    assert_eq!(Arc::strong_count(&calls), 1);
}

fn a_replayed_step_is_ordered_with_other_streams_and_loans(target: &Target) -> Result<(), Skip> {
    let device = target.open();
    let [writer, stream, reader] = [(); 3].map(|()| device.new_stream().unwrap());
    let [mut x, mut y, mut first, mut seen] = [(); 4].map(|()| writer.zeros::<u32>(64).unwrap());
    let builder = stream.new_graph();
    builder.fill(&mut first, 1).and_then(|()| library_copy(&builder, &mut y, &x)).unwrap();
    let graph = builder.build().unwrap();

    let loan = y.as_view().lend().unwrap();
    refused(stream.replay(&graph), ErrorKind::InUse, &[]);
    refused(library_copy(&stream, &mut y, &x), ErrorKind::InUse, &[]);
    drop(loan);
    assert_eq!(stream.download(&first).unwrap(), [0; 64]);

    let stall = Stall::new(&writer)?;
    writer.fill(&mut x, 7).unwrap();
    // On the host, the replay waits for the stalled write.
    std::thread::scope(|scope| {
        scope.spawn(|| stream.replay(&graph).and_then(|()| reader.copy(&mut seen, &y)).unwrap());
        let_mistakes_show();
        stall.release();
    });
    assert_eq!(reader.download(&seen).unwrap(), [7; 64]);
    Ok(())
}

fn a_failed_step_names_its_call_site_and_is_left_out(target: &Target) {
    let stream = target.open().stream();
    let fail = |target: gpu_runtime::ForeignStep<'_>| target.submit(|_| Err("status 13".into()));
    let mentions = ["status 13", "foreign_steps.rs"];
    refused(fail(stream.foreign_step()), ErrorKind::Foreign, &mentions);

    let x = stream.upload(&[4u32]).unwrap();
    let mut y = stream.zeros::<u32>(1).unwrap();
    let builder = stream.new_graph();
    refused(
        library_copy(&builder, &mut y, &target.open().stream().zeros(1).unwrap()),
        ErrorKind::WrongDevice,
        &[],
    );
    refused(
        builder.foreign_step().local::<u8>(|| Err("no handle".into())),
        ErrorKind::Foreign,
        &["no handle"],
    );
    if captures(target) {
        refused(fail(builder.foreign_step()), ErrorKind::Foreign, &mentions);
        let panics = || builder.foreign_step().submit(|_| resume_unwind(Box::new(())));
        assert!(catch_unwind(AssertUnwindSafe(panics)).is_err() && !tracking::is_suspended());
    } else {
        let failing = stream.new_graph();
        fail(failing.foreign_step()).unwrap();
        refused(stream.replay(&failing.build().unwrap()), ErrorKind::Foreign, &mentions);
    }
    library_copy(&builder, &mut y, &x).and_then(|()| stream.replay(&builder.build()?)).unwrap();
    assert_eq!(stream.download(&y).unwrap(), [4]);
}

fn steps_share_their_scratch_memory(target: &Target) {
    fn two_ranges(target: &impl Enqueue) -> [(usize, Option<(usize, usize)>); 2] {
        let mut step = target.foreign_step();
        assert!(step.scratch(0).unwrap().is_empty());
        let ranges = [(); 2].map(|()| step.scratch(1000).unwrap()).map(|span| {
            assert_eq!((span.len(), span.device_ptr().addr() % 256), (1000, 0));
            (
                span.device_ptr().addr(),
                span.cl_mem().map(|(object, offset)| (object.addr(), offset)),
            )
        });
        step.submit(|_| Ok(())).unwrap();
        assert_ne!(ranges[0], ranges[1]);
        ranges
    }

    let device = target.open();
    two_ranges(&device.stream());
    let builder = device.stream().new_graph();
    assert_eq!(two_ranges(&builder), two_ranges(&builder));
    drop(builder);
    assert_eq!(device.pool_stats().unwrap().used(), 0);
}

fn a_graph_keeps_its_local_values_until_its_replays_have_finished(target: &Target) {
    let (builder, probe) = target.probed();
    let stream = builder.open().unwrap().stream();
    let x = stream.upload(&[4u32]).unwrap();
    let mut y = stream.zeros::<u32>(1).unwrap();
    stream.local(|| Ok(1)).unwrap();
    let builder = stream.new_graph();
    let value = Arc::downgrade(&builder.foreign_step().local(|| Ok(2)).unwrap());
    assert_eq!(*builder.foreign_step().local(|| Ok(3)).unwrap(), 2);
    assert_eq!(*stream.foreign_step().local(|| Ok(3)).unwrap(), 1);
    library_copy(&builder, &mut y, &x).and_then(|()| stream.replay(&builder.build()?)).unwrap();
    assert!(value.upgrade().is_some());

    // The replay is still held, and must not keep the device open.
    drop((stream, x, y));
    assert_eq!((value.upgrade(), probe.live_handles()), (None, 0));
}

fn a_capture_and_waits_for_the_device_do_not_spoil_each_other(target: &Target) {
    let stream = target.open().stream();
    let waiter = target.builder().implicit_ordering(true).open().unwrap();
    let x = stream.upload(&[4u32]).unwrap();
    let mut y = stream.zeros::<u32>(1).unwrap();
    let is_done = AtomicBool::new(false);
    let recorded = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                waiter.synchronize().unwrap();
            }
        });
        let builder = stream.new_graph();
        let slow = builder.foreign_step().submit(|_| {
            let_mistakes_show();
            Ok(())
        });
        let recorded =
            slow.and_then(|()| library_copy(&builder, &mut y, &x)).and_then(|()| builder.build());
        is_done.store(true, Relaxed);
        recorded
    });
    stream.replay(&recorded.unwrap()).unwrap();
    assert_eq!(stream.download(&y).unwrap(), [4]);
}
