//! Buffers that grow in place.

use std::sync::Arc;

use gpu_runtime::adaptors::{Limit, Statistics};
use gpu_runtime::{ErrorKind, Grid, MemoryKind, allocation_at};
use gpu_tests::{Case, Skip, Stall, Target, cases, let_mistakes_show};

use crate::expandable::{Plain, with_virtual_memory};
use crate::kernels::kernel;
use crate::{MIB, noise, refused};

pub const CASES: &[Case] = cases![
    it_keeps_its_address_and_its_contents,
    it_holds_only_what_is_in_use,
    bad_sizes_are_refused_and_change_nothing,
    growth_past_the_memory_is_refused_and_changes_nothing,
    adaptors_see_and_limit_its_pages,
    a_graph_follows_it_as_it_grows_and_is_ordered_on_all_of_it,
    a_graphs_view_stays_mapped_after_a_shrink_and_a_drop,
    growing_and_dropping_do_not_wait_and_shrinking_does,
];

fn it_keeps_its_address_and_its_contents(target: &Target) {
    for builder in
        [target.builder(), target.builder().allocator(Plain), target.builder().guard_bytes(256)]
    {
        let stream = builder.open().unwrap().stream();
        let data = noise(5 * MIB + 1, 1);
        let mut buffer = stream.alloc_growable::<u8>(data.len()).unwrap();
        assert_eq!((buffer.len(), buffer.capacity()), (0, data.len()));
        let mut addresses = Vec::new();
        for len in [1, 1000, 2 * MIB, 2 * MIB + 1, 100, data.len()] {
            let kept = buffer.len().min(len);
            buffer.resize(len).unwrap();
            stream.copy(&mut buffer.slice_mut(kept..).unwrap(), &data[kept..len]).unwrap();
            assert!(stream.download(&buffer).unwrap() == data[..len]);
            let span = buffer.as_view().lend().unwrap().span();
            addresses.push((span.device_ptr(), span.cl_mem()));
            if let Some(address) = buffer.as_view().device_address() {
                assert_eq!(
                    allocation_at(address as usize + len - 1).map(|it| it.size()),
                    Some(len)
                );
                assert_eq!(allocation_at(address as usize + len), None);
            }
        }
        assert!(addresses.iter().all(|it| *it == addresses[0]));
        drop(buffer);
        assert!(stream.device().take_error().is_none());
    }
}

fn it_holds_only_what_is_in_use(target: &Target) -> Result<(), Skip> {
    let (builder, probe) = target.probed();
    let device = with_virtual_memory(builder)?;
    let stream = device.stream();
    let held = || {
        let stats = device.pool_stats().unwrap();
        assert_eq!([stats.used(), stats.reserved()], [probe.held(MemoryKind::Device); 2]);
        stats.used() / MIB
    };
    let mut buffer = stream.alloc_growable::<u8>(1 << 40).unwrap();
    assert_eq!(held(), 0);
    for (len, expected) in [
        (1, 2),
        (MIB, 2),
        (5 * MIB, 6),
        (106 * MIB, 106),
        (40 * MIB, 70),
        (6 * MIB, 6),
        (0, 0),
        (3, 2),
    ] {
        buffer.resize(len).unwrap();
        stream.fill(&mut buffer, 1).unwrap();
        assert_eq!(held(), expected, "at {len} bytes");
    }
    stream.synchronize().unwrap();
    drop(buffer);
    assert_eq!((held(), probe.calls("release_addresses")), (0, 1));
    Ok(())
}

fn bad_sizes_are_refused_and_change_nothing(target: &Target) {
    let stream = target.open().stream();
    refused(stream.alloc_growable::<u32>(usize::MAX), ErrorKind::SizeOverflow, &[]);
    for capacity in [usize::MAX, 1 << 60] {
        refused(
            stream.alloc_growable::<u8>(capacity),
            ErrorKind::OutOfMemory,
            &[&capacity.to_string()],
        );
    }
    refused(
        stream.alloc_growable::<u32>(0).unwrap().resize(1),
        ErrorKind::OutOfBounds,
        &["capacity is 0"],
    );
    stream.alloc_growable::<()>(usize::MAX).unwrap().resize(usize::MAX).unwrap();

    for capacity in [10, MIB + 1] {
        let mut buffer = stream.alloc_growable::<u32>(capacity).unwrap();
        buffer.resize(2).and_then(|()| stream.copy(&mut buffer, &[4, 5])).unwrap();
        for len in [capacity + 1, usize::MAX] {
            refused(
                buffer.resize(len),
                ErrorKind::OutOfBounds,
                &[&len.to_string(), &format!("capacity is {capacity}")],
            );
        }
        refused(buffer.slice(..3), ErrorKind::OutOfBounds, &[]);
        assert_eq!(stream.download(&buffer).unwrap(), [4, 5]);
    }
}

fn growth_past_the_memory_is_refused_and_changes_nothing(target: &Target) -> Result<(), Skip> {
    let (builder, probe) = target.probed();
    let stream = with_virtual_memory(builder.pool_limit(128 * MIB))?.stream();
    let mut buffer = stream.alloc_growable::<u8>(1 << 40).unwrap();
    buffer.resize(2).and_then(|()| stream.copy(&mut buffer, &[4, 5])).unwrap();
    let other = stream.alloc::<u8>(40 * MIB).unwrap();
    let before = probe.held(MemoryKind::Device);

    refused(buffer.resize(1 << 40), ErrorKind::OutOfMemory, &["can never fit"]);
    refused(buffer.resize(100 * MIB), ErrorKind::OutOfMemory, &["limit", "104857600"]);
    probe.fail("map_pages", 1, ErrorKind::Driver);
    refused(buffer.resize(80 * MIB), ErrorKind::Driver, &["injected"]);
    assert_eq!(
        (stream.download(&buffer).unwrap(), probe.held(MemoryKind::Device)),
        (vec![4, 5], before)
    );

    // The pool gives up its idle chunk for the buffer.
    drop(other);
    buffer.resize(128 * MIB).unwrap();

    let mut unlimited = target.open().stream().alloc_growable::<u8>(1 << 42).unwrap();
    refused(unlimited.resize(1 << 42), ErrorKind::OutOfMemory, &["can never fit"]);
    Ok(())
}

fn adaptors_see_and_limit_its_pages(target: &Target) -> Result<(), Skip> {
    let statistics = Arc::new(Statistics::default());
    let builder =
        target.builder().adaptor(statistics.clone()).adaptor(Arc::new(Limit::new(50 * MIB)));
    let mut buffer = with_virtual_memory(builder)?.stream().alloc_growable::<u8>(1 << 30).unwrap();
    buffer.resize(3 * MIB).unwrap();
    refused(buffer.resize(60 * MIB), ErrorKind::OutOfMemory, &[]);
    assert_eq!(statistics.used(), 4 * MIB);
    buffer.resize(50 * MIB).unwrap();
    drop(buffer);
    assert_eq!(statistics.used(), 0);
    Ok(())
}

fn a_graph_follows_it_as_it_grows_and_is_ordered_on_all_of_it(target: &Target) -> Result<(), Skip> {
    let device = target.open();
    let [stream, reader] = [(); 2].map(|()| device.new_stream().unwrap());
    let store = kernel(
        &device,
        "KERNEL void store(GLOBAL u32* x, GLOBAL const u32* at) { x[*at] = *at + 1; }",
    );
    let mut buffer = stream.alloc_growable::<u32>(MIB).unwrap();
    let mut at = stream.zeros::<u32>(1).unwrap();
    let mut seen = reader.zeros::<u32>(1).unwrap();
    let mut builder = stream.new_graph();
    // SAFETY: before each replay, the buffer grows to hold element `at`.
    unsafe { builder.launch(&store, Grid::new([1], [1]), (&mut buffer, &at)) }.unwrap();
    let graph = builder.build().unwrap();

    for index in [0, 1000, MIB - 1] {
        buffer.resize(index + 1).unwrap();
        stream.fill(&mut at, index as u32).unwrap();
        let stall = if index > 0 { Some(Stall::new(&stream)?) } else { None };
        stream.replay(&graph).unwrap();
        reader.copy(&mut seen, &buffer.slice(index..).unwrap()).unwrap();
        let_mistakes_show();
        stall.into_iter().for_each(Stall::release);
        assert_eq!(reader.download(&seen).unwrap(), [index as u32 + 1]);
    }
    assert_eq!(stream.get(&buffer, 1000).unwrap(), 1001);
    Ok(())
}

fn a_graphs_view_stays_mapped_after_a_shrink_and_a_drop(target: &Target) -> Result<(), Skip> {
    let (builder, probe) = target.probed();
    let stream = with_virtual_memory(builder)?.stream();
    let mut buffer = stream.alloc_growable::<u8>(8 * MIB).unwrap();
    let mut last = stream.zeros::<u8>(1).unwrap();
    buffer.resize(1).and_then(|()| buffer.resize(8 * MIB)).unwrap();
    let mut builder = stream.new_graph();
    builder.fill(&mut buffer, 3).unwrap();
    builder.copy(&mut last, &buffer.slice(8 * MIB - 1..).unwrap()).unwrap();
    let graph = builder.build().unwrap();

    buffer.resize(0).and_then(|()| stream.replay(&graph)).unwrap();
    drop(buffer);
    stream.device().trim_pool().and_then(|()| stream.replay(&graph)).unwrap();
    assert_eq!((stream.download(&last).unwrap(), probe.calls("unmap_pages")), (vec![3], 0));
    drop(graph);
    assert_eq!(probe.calls("unmap_pages"), 2);
    Ok(())
}

fn growing_and_dropping_do_not_wait_and_shrinking_does(target: &Target) -> Result<(), Skip> {
    // The strict host fails an unmapping whose work may be unfinished.
    let (builder, probe) = target.probed();
    let device =
        with_virtual_memory(target.strict(1).map_or(builder, |it| it.fault_injector(&probe)))?;
    let stream = device.stream();
    let mut last = stream.zeros::<u8>(1).unwrap();
    let mut buffer = stream.alloc_growable::<u8>(64 * MIB).unwrap();
    buffer.resize(1).and_then(|()| buffer.resize(60 * MIB)).unwrap();
    stream.fill(&mut buffer, 1).and_then(|()| buffer.resize(1)).unwrap();
    assert_eq!(probe.calls("unmap_pages"), 2);

    let stall = Stall::new(&stream)?;
    buffer.resize(4 * MIB).and_then(|()| stream.fill(&mut buffer, 2)).unwrap();
    stream.copy(&mut last, &buffer.slice(4 * MIB - 1..).unwrap()).unwrap();
    buffer.resize(0).unwrap();
    drop(buffer);
    assert_eq!((probe.calls("unmap_pages"), device.pool_stats().unwrap().used()), (2, 256));
    stall.release();
    device.trim_pool().unwrap();
    assert_eq!((probe.calls("unmap_pages"), stream.download(&last).unwrap()), (4, vec![2]));
    assert!(device.take_error().is_none());
    Ok(())
}
