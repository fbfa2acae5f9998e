//! Changing a graph's launches between replays.

use gpu_runtime::{
    Buffer, Enqueue, ErrorKind, Graph, Grid, Kernel, LaunchId, MemoryKind, Mirror, Result,
    SharedArray, Stream,
};
use gpu_tests::{Case, Skip, Stall, Target, cases, let_mistakes_show};

use crate::graphs::ADD;
use crate::kernels::kernel;
use crate::refused;

/// Adds `x + 1` to `y` through a temporary buffer, and returns the first launch if it was recorded.
fn add_twice(
    target: &impl Enqueue,
    add: &Kernel,
    x: &Buffer<u32>,
    y: &mut Buffer<u32>,
) -> Result<Option<LaunchId>> {
    let len = x.len();
    let mut temporary = target.zeros::<u32>(len)?;
    // SAFETY: every buffer has `len` elements.
    unsafe {
        target.launch(add, Grid::for_len(len), (x, &mut temporary, 1u32, len))?;
        let first = target.last_launch();
        target.launch(add, Grid::for_len(len), (&temporary, y, 0u32, len))?;
        Ok(first)
    }
}

/// Builds a graph of one launch, which adds `x + 1` to the first `len` elements of `y`.
fn adding(stream: &Stream, x: &Buffer<u32>, y: &mut Buffer<u32>, len: usize) -> (Graph, LaunchId) {
    let builder = stream.new_graph();
    // SAFETY: the callers' buffers have at least `len` elements.
    unsafe { builder.launch(&kernel(stream.device(), ADD), Grid::for_len(len), (x, y, 1u32, len)) }
        .unwrap();
    let launch = builder.last_launch().unwrap();
    (builder.build().unwrap(), launch)
}

pub const CASES: &[Case] = cases![
    one_function_runs_on_a_stream_and_records_a_graph,
    values_buffers_and_grids_change,
    a_grid_may_be_empty_and_a_view_misaligned,
    enqueued_replays_keep_their_arguments,
    new_buffers_are_kept_and_ordered_and_old_ones_let_go,
    a_bad_update_is_refused_and_changes_nothing,
    a_backend_that_cannot_update_gets_a_new_graph,
    shared_arrays_and_null_pointers_survive_an_update,
    mirrors_and_raw_addresses_survive_an_update,
];

fn one_function_runs_on_a_stream_and_records_a_graph(target: &Target) {
    let stream = target.open().stream();
    let add = kernel(stream.device(), ADD);
    let x = stream.upload(&[1u32, 2]).unwrap();
    let mut y = stream.zeros::<u32>(2).unwrap();
    assert_eq!(add_twice(&stream, &add, &x, &mut y).unwrap(), None);

    let builder = stream.new_graph();
    assert_eq!(builder.last_launch(), None);
    let first = add_twice(&builder, &add, &x, &mut y).unwrap().unwrap();
    assert_ne!(builder.last_launch(), Some(first));
    let graph = builder.build().unwrap();
    assert_eq!(stream.download(&y).unwrap(), [2, 3]);
    // SAFETY: any term is sound.
    unsafe { graph.update_argument(first, 2, 10u32) }.and_then(|()| stream.replay(&graph)).unwrap();
    assert_eq!(stream.download(&y).unwrap(), [13, 15]);
}

fn values_buffers_and_grids_change(target: &Target) {
    let (builder, probe) = target.probed();
    let stream = builder.guard_bytes(256).open().unwrap().stream();
    let mark = kernel(
        stream.device(),
        "KERNEL void mark(GLOBAL u32* x, u32 value) { x[global_id(0)] = value; }",
    );
    let [mut a, mut b] = [(); 2].map(|()| stream.zeros::<u32>(4).unwrap());
    let builder = stream.new_graph();
    builder.fill(&mut b, 9).unwrap();
    // SAFETY: no grid has more items than the buffers have elements.
    unsafe {
        builder.launch(&mark, Grid::new([1], [1]), (&mut a, 1u32)).unwrap();
        let launch = builder.last_launch().unwrap();
        let graph = builder.build().unwrap();
        let replayed = |a: &Buffer<u32>, b: &Buffer<u32>| {
            stream.replay(&graph.clone()).unwrap();
            [a, b].map(|it| stream.download(it).unwrap()).concat()
        };
        assert_eq!(replayed(&a, &b), [1, 0, 0, 0, 9, 9, 9, 9]);
        graph.update_argument(launch, 1, 2u32).unwrap();
        assert_eq!(replayed(&a, &b), [2, 0, 0, 0, 9, 9, 9, 9]);
        graph.update_grid(launch, Grid::new([3], [1])).unwrap();
        assert_eq!(replayed(&a, &b), [2, 2, 2, 0, 9, 9, 9, 9]);
        graph.update_argument(launch, 0, &mut b).unwrap();
        assert_eq!(replayed(&a, &b), [2, 2, 2, 0, 2, 2, 2, 9]);
        graph.update_launch(launch, Grid::new([1], [4]), (&mut a, 3u32)).unwrap();
        assert_eq!(replayed(&a, &b), [3, 3, 3, 3, 9, 9, 9, 9]);
        assert_eq!(
            (probe.calls("build_graph"), probe.calls("update_graph")),
            (1, if graph.is_native() { 4 } else { 0 })
        );
    }
}

fn a_grid_may_be_empty_and_a_view_misaligned(target: &Target) {
    let stream = target.open().stream();
    let x = stream.upload(&[10u32, 20, 30]).unwrap();
    let mut y = stream.zeros::<u32>(3).unwrap();
    let (graph, launch) = adding(&stream, &x, &mut y, 0);
    // SAFETY: the views have two elements.
    unsafe {
        stream.replay(&graph).unwrap();
        let views = (x.slice(1..).unwrap(), y.slice_mut(1..).unwrap(), 1u32, 2u64);
        graph
            .update_launch(launch, Grid::for_len(2), views)
            .and_then(|()| stream.replay(&graph))
            .unwrap();
        graph.update_grid(launch, Grid::for_len(0)).and_then(|()| stream.replay(&graph)).unwrap();
        graph.update_argument(launch, 2, 100u32).and_then(|()| stream.replay(&graph)).unwrap();
        assert_eq!(stream.download(&y).unwrap(), [0, 21, 31]);
        graph.update_grid(launch, Grid::for_len(2)).and_then(|()| stream.replay(&graph)).unwrap();
    }
    assert_eq!(stream.download(&y).unwrap(), [0, 141, 161]);
}

fn enqueued_replays_keep_their_arguments(target: &Target) -> Result<(), Skip> {
    let stream = target.open().stream();
    let x = stream.zeros::<u32>(1).unwrap();
    let mut y = stream.zeros::<u32>(1).unwrap();
    let (graph, launch) = adding(&stream, &x, &mut y, 1);
    stream.replay(&graph).and_then(|()| stream.synchronize()).unwrap();
    let stall = Stall::new(&stream)?;
    for bit in 1..20 {
        // SAFETY: any term is sound.
        unsafe { graph.update_argument(launch, 2, 1u32 << bit) }
            .and_then(|()| stream.replay(&graph))
            .unwrap();
    }
    stall.release();
    assert_eq!(stream.download(&y).unwrap(), [(1 << 20) - 1]);
    Ok(())
}

fn new_buffers_are_kept_and_ordered_and_old_ones_let_go(target: &Target) -> Result<(), Skip> {
    let device = target.open();
    let [stream, writer] = [(); 2].map(|()| device.new_stream().unwrap());
    let mut y = stream.zeros::<u32>(64).unwrap();
    let (graph, launch) = adding(&stream, &stream.zeros(64).unwrap(), &mut y, 64);
    stream.replay(&graph).and_then(|()| stream.synchronize()).unwrap();
    let used = device.pool_stats().unwrap().used();

    let mut x = writer.zeros::<u32>(64).unwrap();
    let stall = Stall::new(&writer)?;
    writer.fill(&mut x, 7).unwrap();
    // SAFETY: the new buffer is as long as the old.
    unsafe { graph.update_argument(launch, 0, &x) }.unwrap();
    drop(x);
    assert_eq!(device.pool_stats().unwrap().used(), used);
    let _reusers = [(); 4].map(|()| writer.upload(&[99u32; 64]).unwrap());
    stream.replay(&graph).unwrap();
    let_mistakes_show();
    stall.release();
    assert_eq!(stream.download(&y).unwrap(), [9; 64]);
    Ok(())
}

fn a_bad_update_is_refused_and_changes_nothing(target: &Target) {
    let (builder, probe) = target.probed();
    let stream = builder.open().unwrap().stream();
    let x = stream.upload(&[10u32, 20]).unwrap();
    let mut y = stream.zeros::<u32>(2).unwrap();
    let (graph, launch) = adding(&stream, &x, &mut y, 2);
    let (_, of_another_graph) = adding(&stream, &x, &mut y, 2);
    let elsewhere = target.open().stream().zeros::<u32>(2).unwrap();
    let pinned = stream.alloc_shared::<u32>(MemoryKind::Pinned, 2).unwrap();
    let floats = stream.zeros::<f32>(2).unwrap();
    // SAFETY: every update but the last fails, and that one changes only the term.
    unsafe {
        use ErrorKind::*;
        refused(
            graph.update_argument(launch, 2, 1.0f32),
            ArgumentMismatch,
            &["`add`", "parameter 3", "f32"],
        );
        refused(graph.update_argument(launch, 2, &x), ArgumentMismatch, &["parameter 3"]);
        refused(graph.update_argument(launch, 0, &floats), ArgumentMismatch, &["parameter 1"]);
        refused(graph.update_argument(launch, 0, &pinned), ArgumentMismatch, &["pinned"]);
        refused(
            graph.update_argument(launch, 4, 1u32),
            ArgumentMismatch,
            &["`add`", "4 arguments", "index 4"],
        );
        refused(graph.update_argument(launch, 0, &elsewhere), WrongDevice, &[]);
        refused(graph.update_argument(of_another_graph, 2, 5u32), InvalidValue, &["another graph"]);
        refused(graph.update_launch(launch, Grid::for_len(1), (&x,)), ArgumentMismatch, &["`add`"]);
        refused(graph.update_grid(launch, Grid::new([1], [1 << 20])), InvalidGrid, &[]);
        if graph.is_native() {
            probe.fail("update_graph", 0, Driver);
            refused(graph.update_argument(launch, 3, 1u64), Driver, &["injected"]);
        }
        stream.replay(&graph).unwrap();
        assert_eq!(stream.download(&y).unwrap(), [11, 21]);
        graph.update_argument(launch, 2, 2u32).and_then(|()| stream.replay(&graph)).unwrap();
    }
    assert_eq!(stream.download(&y).unwrap(), [23, 43]);
}

fn a_backend_that_cannot_update_gets_a_new_graph(target: &Target) -> Result<(), Skip> {
    let (builder, probe) = target.probed();
    let stream = builder.open().unwrap().stream();
    let x = stream.zeros::<u32>(1).unwrap();
    let mut y = stream.zeros::<u32>(1).unwrap();
    let (graph, launch) = adding(&stream, &x, &mut y, 1);
    if !graph.is_native() {
        return Err(Skip("the backend has no graphs of its own"));
    }
    stream.replay(&graph).unwrap();
    probe.fail("update_graph", 0, ErrorKind::Unsupported);
    // SAFETY: any term is sound.
    unsafe { graph.update_argument(launch, 2, 10u32) }.unwrap();
    assert_eq!((probe.calls("build_graph"), probe.calls("release_graph")), (2, 0));
    stream.replay(&graph).and_then(|()| stream.synchronize()).unwrap();
    assert_eq!((stream.download(&y).unwrap(), probe.calls("release_graph")), (vec![11], 1));
    Ok(())
}

fn shared_arrays_and_null_pointers_survive_an_update(target: &Target) {
    let stream = target.open().stream();
    let source = "KERNEL void pass(GLOBAL u32* out, GLOBAL const u32* maybe, SHARED_ARRAY(u32) tile, u32 value) {
        tile[local_id(0)] = value + local_id(0) + (maybe ? *maybe : 0);
        group_barrier();
        out[local_id(0)] = tile[local_size(0) - 1 - local_id(0)];
    }";
    let pass = kernel(stream.device(), source);
    let mut out = stream.zeros::<u32>(4).unwrap();
    let builder = stream.new_graph();
    // SAFETY: `out` and the tile always have an element for each item.
    unsafe {
        let args = (&mut out, None::<&Buffer<u32>>, SharedArray::<u32>::new(2), 0u32);
        builder.launch(&pass, Grid::new([1], [2]), args).unwrap();
        let launch = builder.last_launch().unwrap();
        let graph = builder.build().unwrap();
        graph.update_argument(launch, 3, 10u32).and_then(|()| stream.replay(&graph)).unwrap();
        assert_eq!(stream.download(&out).unwrap(), [11, 10, 0, 0]);
        graph.update_argument(launch, 2, SharedArray::<u32>::new(4)).unwrap();
        graph.update_argument(launch, 1, &stream.upload(&[100u32]).unwrap()).unwrap();
        graph
            .update_grid(launch, Grid::new([1], [4]))
            .and_then(|()| stream.replay(&graph))
            .unwrap();
    }
    assert_eq!(stream.download(&out).unwrap(), [113, 112, 111, 110]);
}

fn mirrors_and_raw_addresses_survive_an_update(target: &Target) -> Result<(), Skip> {
    #[derive(Mirror)]
    struct Table {
        values: Vec<u32>,
    }

    let stream = target.open().stream();
    if !stream.device().info().has_addresses() {
        return Err(Skip("the device has no addresses"));
    }
    let source = "KERNEL void look_up(Table table, u32 at, GLOBAL u32* out) { *out = elements(table.values)[at]; }";
    let look_up = kernel(stream.device(), &(Table::c_declaration() + source));
    let out = stream.zeros::<u32>(3).unwrap();
    let address = |at: u64| (out.as_view().device_address().unwrap() + 4 * at) as *mut u32;
    let builder = stream.new_graph();
    // SAFETY: the table has two values, and both addresses are elements of `out`.
    unsafe {
        let table = stream.mirror(&Table { values: vec![7, 8] }).unwrap();
        builder.launch(&look_up, Grid::new([1], [1]), (&table, 0u32, address(1))).unwrap();
        drop(table);
        let launch = builder.last_launch().unwrap();
        let graph = builder.build().unwrap();
        graph.update_argument(launch, 1, 1u32).and_then(|()| stream.replay(&graph)).unwrap();
        graph.update_argument(launch, 2, address(2)).and_then(|()| stream.replay(&graph)).unwrap();
    }
    assert_eq!(stream.download(&out).unwrap(), [0, 8, 8]);
    Ok(())
}
