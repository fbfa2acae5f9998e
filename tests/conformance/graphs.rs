//! Recording and replaying.

use gpu_runtime::{Buffer, ErrorKind, Graph, Grid, Layout, MemoryKind, Rect, RectMut, Stream};
use gpu_tests::{Case, Skip, Stall, Target, cases, let_mistakes_show};

use crate::kernels::kernel;
use crate::refused;

pub const ADD: &str = "KERNEL void add(GLOBAL const u32* x, GLOBAL u32* y, u32 extra, u64 n) { GRID_LOOP(i, n) y[i] += x[i] + extra; }";

/// Builds a graph that adds `x + 1` to `y`, through a temporary buffer.
fn adding(stream: &Stream, x: &Buffer<u32>, y: &mut Buffer<u32>) -> Graph {
    let mut builder = stream.new_graph();
    let add = kernel(stream.device(), ADD);
    let len = x.len();
    let mut temporary = builder.zeros::<u32>(len).unwrap();
    // SAFETY: every buffer has `len` elements.
    unsafe {
        builder.launch(&add, Grid::for_len(len), (x, &mut temporary, 1u32, len)).unwrap();
        builder.launch(&add, Grid::for_len(len), (&temporary, y, 0u32, len)).unwrap();
    }
    builder.build().unwrap()
}

pub const CASES: &[Case] = cases![
    every_sort_of_step_replays_on_fresh_input,
    a_graph_keeps_its_buffers_and_kernels_and_then_lets_them_go,
    a_replay_is_ordered_with_other_streams,
    threads_that_replay_over_one_buffer_lose_no_update,
    bad_steps_are_refused_and_left_out,
    a_registered_vec_outlives_its_buffer_in_a_graph,
    fills_with_wide_values_hold_little_memory,
    launches_on_misaligned_views_hold_little_memory,
];

fn every_sort_of_step_replays_on_fresh_input(target: &Target) {
    let device = target.open();
    let stream = device.stream();
    let add = kernel(&device, ADD);
    let [mut input, mut output] =
        [4, 12].map(|len| stream.alloc_shared::<u32>(MemoryKind::Pinned, len).unwrap());
    let mut builder = stream.new_graph();
    let mut x = builder.alloc::<u32>(5).unwrap();
    let mut y = builder.alloc::<u32>(12).unwrap();
    builder.copy(&mut x.slice_mut(1..).unwrap(), &input).unwrap();
    builder.fill(&mut y, 0x100).unwrap();
    builder
        .fill(&mut y.slice_mut(6..).unwrap().cast_mut::<[u32; 3]>().unwrap(), [7, 8, 9])
        .unwrap();
    // SAFETY: both views have four elements.
    unsafe {
        builder.launch(
            &add,
            Grid::for_len(4),
            (x.slice(1..).unwrap(), y.slice_mut(1..5).unwrap(), 1u32, 4u64),
        )
    }
    .unwrap();
    let last = x.slice(3..).unwrap();
    let spaced = Layout::new([1, 2]).pitch(4);
    builder
        .copy_rect(
            RectMut::new(&mut y.slice_mut(7..).unwrap(), spaced).unwrap(),
            Rect::new(&last, Layout::new([1, 2])).unwrap(),
        )
        .unwrap();
    builder.copy(&mut output, &y).unwrap();
    let graph = builder.build().unwrap();
    assert_eq!(
        (&output.read().unwrap()[..], graph.is_native()),
        (&[0; 12][..], ["cuda", "hip"].contains(&target.backend))
    );

    for n in [10, 20] {
        input.write().unwrap().copy_from_slice(&[n, n + 1, n + 2, n + 3]);
        stream.replay(&graph).unwrap();
        assert_eq!(
            *output.read().unwrap(),
            [256, 257 + n, 258 + n, 259 + n, 260 + n, 256, 7, n + 2, 9, 7, 8, n + 3]
        );
    }
}

fn a_graph_keeps_its_buffers_and_kernels_and_then_lets_them_go(
    target: &Target,
) -> Result<(), Skip> {
    let (builder, probe) = target.probed();
    let device = builder.open().unwrap();
    let stream = device.stream();
    let x = stream.upload(&[5u32; 64]).unwrap();
    let mut y = stream.zeros::<u32>(64).unwrap();
    let block = device.pool_stats().unwrap().used() / 2;
    let graph = adding(&stream, &x, &mut y);
    drop(x);
    let others = [(); 4].map(|()| stream.upload(&[99u32; 64]).unwrap());
    (0..3).for_each(|_| stream.replay(&graph).unwrap());
    assert_eq!(stream.download(&y).unwrap(), [18; 64]);
    assert!(others.iter().all(|it| stream.download(it).unwrap() == [99; 64]));
    drop(others);
    assert_eq!((device.pool_stats().unwrap().used(), probe.calls("unload")), (3 * block, 0));

    let stall = Stall::new(&stream)?;
    stream.replay(&graph).unwrap();
    drop(graph);
    let other = device.new_stream().unwrap();
    let _reusers = [(); 4].map(|()| other.upload(&[99u32; 64]).unwrap());
    let_mistakes_show();
    assert_eq!(probe.calls("unload") + probe.calls("release_graph"), 0);
    stall.release();
    stream.synchronize().unwrap();
    assert_eq!((stream.download(&y).unwrap(), probe.calls("unload")), (vec![24; 64], 1));
    assert_eq!(device.pool_stats().unwrap().used(), 5 * block);
    Ok(())
}

fn a_replay_is_ordered_with_other_streams(target: &Target) -> Result<(), Skip> {
    let device = target.open();
    let [writer, replayer, reader] = [(); 3].map(|()| device.new_stream().unwrap());
    let mut x = writer.zeros::<u32>(64).unwrap();
    let mut y = writer.zeros::<u32>(64).unwrap();
    let graph = adding(&writer, &x, &mut y);
    let mut seen = reader.zeros::<u32>(64).unwrap();
    replayer.replay(&graph).and_then(|()| device.synchronize()).unwrap();

    let stall = Stall::new(&writer)?;
    writer.fill(&mut x, 7).unwrap();
    replayer.replay(&graph).unwrap();
    reader.copy(&mut seen, &y).unwrap();
    reader.fill(&mut x, 1000).unwrap();
    let_mistakes_show();
    stall.release();
    assert_eq!(reader.download(&seen).unwrap(), [9; 64]);
    Ok(())
}

fn threads_that_replay_over_one_buffer_lose_no_update(target: &Target) {
    let device = target.open();
    let stream = device.stream();
    let x = stream.zeros::<u32>(64).unwrap();
    let mut y = stream.zeros::<u32>(64).unwrap();
    let graphs = [(); 2].map(|()| adding(&stream, &x, &mut y));
    std::thread::scope(|scope| {
        for graph in graphs.iter().cycle().take(4) {
            let stream = device.new_stream().unwrap();
            scope.spawn(move || (0..100).for_each(|_| stream.replay(graph).unwrap()));
        }
    });
    assert_eq!(stream.download(&y).unwrap(), [400; 64]);
}

fn bad_steps_are_refused_and_left_out(target: &Target) {
    let stream = target.open().stream();
    let other = target.open().stream();
    let [mut pinned, second] =
        [(); 2].map(|()| stream.alloc_shared::<u32>(MemoryKind::Pinned, 2).unwrap());
    let mut builder = stream.new_graph();
    let mut x = stream.upload(&[1u32, 2]).unwrap();
    let add = kernel(stream.device(), ADD);
    stream.replay(&stream.new_graph().build().unwrap()).unwrap();
    refused(builder.copy(&mut x, &second.slice(1..).unwrap()), ErrorKind::LengthMismatch, &[]);
    refused(builder.copy(&mut x, &other.zeros(2).unwrap()), ErrorKind::WrongDevice, &[]);
    refused(builder.copy(&mut pinned, &second), ErrorKind::InvalidValue, &["host's RAM"]);
    let row = Layout::new([2, 1]);
    refused(
        builder.copy_rect(RectMut::new(&mut x, row).unwrap(), Rect::new(&[0, 0], row).unwrap()),
        ErrorKind::InvalidValue,
        &["host slice"],
    );
    // SAFETY: the call fails before any kernel code runs.
    refused(
        unsafe { builder.launch(&add, Grid::for_len(1), (&x,)) },
        ErrorKind::ArgumentMismatch,
        &["add"],
    );
    builder.copy(&mut pinned, &x).unwrap();
    let graph = builder.build().unwrap();

    refused(other.replay(&graph), ErrorKind::WrongDevice, &["graph"]);
    let guard = pinned.read().unwrap();
    refused(stream.replay(&graph), ErrorKind::InUse, &[]);
    drop(guard);
    stream.replay(&graph).unwrap();
    assert_eq!(*pinned.read().unwrap(), [1, 2]);
}

fn a_registered_vec_outlives_its_buffer_in_a_graph(target: &Target) -> Result<(), Skip> {
    let stream = target.open().stream();
    if !stream.device().info().can_register_memory() {
        return Err(Skip("the device cannot register memory"));
    }
    let registered = stream.register(&mut vec![3u8; 1 << 20]).unwrap();
    let mut x = stream.zeros::<u8>(1 << 20).unwrap();
    let mut builder = stream.new_graph();
    builder.copy(&mut x, &registered).unwrap();
    let graph = builder.build().unwrap();
    registered.into_vec().unwrap().fill(0);
    stream.replay(&graph).unwrap();
    drop(graph);
    assert!(
        stream.download(&x).unwrap() == vec![3; 1 << 20] && stream.device().take_error().is_none()
    );
    Ok(())
}

fn fills_with_wide_values_hold_little_memory(target: &Target) -> Result<(), Skip> {
    target.needs_speed()?;
    let device = target.open();
    let stream = device.stream();
    let len = 400_001;
    let mut on_device = stream.zeros::<[u32; 3]>(len).unwrap();
    let mut pinned = stream.alloc_shared::<[u32; 3]>(MemoryKind::Pinned, len).unwrap();
    for mut view in [on_device.as_view_mut(), pinned.as_view_mut()] {
        let mut builder = stream.new_graph();
        let before = device.pool_stats().unwrap().used();
        (0..40).for_each(|step| {
            builder.fill(&mut view.slice_mut(step as usize..).unwrap(), [step % 30, 1, 2]).unwrap()
        });
        let graph = builder.build().unwrap();
        assert!(device.pool_stats().unwrap().used() - before < 16 << 20);
        stream.replay(&graph).unwrap();
        assert!(
            (0..)
                .zip(stream.download(&view).unwrap())
                .all(|(at, it): (u32, _)| it == [at.min(39) % 30, 1, 2])
        );
    }
    Ok(())
}

fn launches_on_misaligned_views_hold_little_memory(target: &Target) {
    let device = target.open();
    let stream = device.stream();
    let add = kernel(&device, ADD);
    let len = 1 << 18;
    let x = stream.zeros::<u32>(len).unwrap();
    let mut y = stream.zeros::<u32>(len).unwrap();
    let mut builder = stream.new_graph();
    let before = device.pool_stats().unwrap().used();
    for _ in 0..20 {
        // SAFETY: both views have more than two elements.
        unsafe {
            builder.launch(
                &add,
                Grid::for_len(2),
                (x.slice(1..).unwrap(), y.slice_mut(1..).unwrap(), 1u32, 2u64),
            )
        }
        .unwrap();
    }
    let graph = builder.build().unwrap();
    assert!(device.pool_stats().unwrap().used() - before < 3 << 20);
    stream.replay(&graph).unwrap();
    assert_eq!(stream.download(&y.slice(..4).unwrap()).unwrap(), [0, 20, 20, 0]);
}
