//! The caching pool.

use std::sync::{Arc, Mutex};

use gpu_core::{Allocator, Error, Memory, MemoryKind, Result};
use gpu_runtime::ErrorKind;
use gpu_tests::{Case, Skip, Stall, Target, cases, let_mistakes_show};

use crate::{MIB, refused};

/// An allocator with one byte budget for all kinds of memory, as on a device that shares the host's memory.
struct Capped(Arc<dyn Allocator>, Mutex<usize>);

// SAFETY: every allocation is the inner allocator's.
unsafe impl Allocator for Capped {
    fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<Memory> {
        let mut left = self.1.lock().unwrap();
        *left = left.checked_sub(bytes).ok_or(Error::new(ErrorKind::OutOfMemory, "over budget"))?;
        self.0.allocate(kind, bytes)
    }

    unsafe fn free(&self, memory: Memory) -> Result<()> {
        *self.1.lock().unwrap() += memory.size();
        // SAFETY: it came from the inner allocator.
        unsafe { self.0.free(memory) }
    }
}

pub const CASES: &[Case] = cases![
    a_hit_makes_no_driver_call,
    buffers_keep_their_device_open_until_the_last_is_dropped_on_any_thread,
    a_reused_block_waits_for_its_last_user,
    uses_survive_merging_splitting_and_their_stream,
    a_block_that_is_busy_elsewhere_is_passed_over,
    a_full_pool_reports_it_and_recovers,
    the_drivers_refusal_makes_the_pool_trim_and_retry,
    stats_follow_buffers_and_trim_frees_the_rest,
    a_few_buffers_of_ever_new_sizes_settle_in_little_memory,
    growing_requests_do_not_hoard_memory,
    a_smaller_buffer_does_not_pin_a_large_chunk,
    at_the_limit_an_idle_chunk_is_freed_rather_than_pinned,
    at_the_limit_any_free_range_serves_and_a_pause_is_not_waited_for,
    every_kind_is_trimmed_before_the_drivers_refusal_is_reported,
    the_pool_is_trimmed_when_the_driver_has_no_memory_for_a_stream_or_a_module,
    busy_holes_do_not_hide_clean_memory,
    pinned_memory_that_is_still_in_use_is_passed_over,
];

fn a_hit_makes_no_driver_call(target: &Target) {
    let (builder, probe) = target.probed();
    let stream = builder.open().unwrap().new_stream().unwrap();
    let sizes = [1, 4096, 100_000, 3 * MIB, 20 * MIB];
    drop(sizes.map(|bytes| stream.zeros::<u8>(bytes).unwrap()));
    let before = probe.all_calls();
    for _ in 0..100 {
        drop(sizes.map(|bytes| stream.alloc::<u8>(bytes).unwrap()));
    }
    drop([77_777, 9 * MIB].map(|bytes| stream.alloc::<u8>(bytes).unwrap()));
    assert_eq!(probe.all_calls(), before);
}

fn buffers_keep_their_device_open_until_the_last_is_dropped_on_any_thread(target: &Target) {
    let (builder, probe) = target.probed();
    let stream = builder.open().unwrap().new_stream().unwrap();
    // The count of buffers returns to zero, and a failed request does not raise it.
    drop(stream.alloc::<u8>(1).unwrap());
    assert!(stream.alloc::<u8>(usize::MAX / 2).is_err());
    let mut buffers: Vec<_> = (0..400).map(|len| stream.upload(&vec![7u8; len]).unwrap()).collect();
    let pinned = stream.alloc_shared::<u8>(MemoryKind::Pinned, 1).unwrap();
    let builder = stream.new_graph();
    gpu_runtime::Enqueue::fill(&builder, &mut buffers[1], 8).unwrap();
    drop((builder, stream, pinned));

    let last = buffers.split_off(398);
    std::thread::scope(|scope| {
        while !buffers.is_empty() {
            let some = buffers.split_off(buffers.len().saturating_sub(100));
            scope.spawn(move || drop(some));
        }
    });
    assert_eq!(last[1].device().stream().download(&last[1]).unwrap(), [7; 399]);
    std::thread::scope(|scope| last.into_iter().for_each(|it| _ = scope.spawn(move || drop(it))));
    assert_eq!(probe.live_handles(), 0);
}

fn a_reused_block_waits_for_its_last_user(target: &Target) -> Result<(), Skip> {
    // The pool holds only the result and one block, so the block must be reused.
    let device = target.builder().pool_limit(8192).open().unwrap();
    let a = device.new_stream().unwrap();
    let b = device.new_stream().unwrap();
    let old = a.upload(&[1u32; 1024]).unwrap();
    let mut result = b.alloc::<u32>(1024).unwrap();
    let stall = Stall::new(&b)?;
    b.copy(&mut result, &old).unwrap();
    drop(old);
    let new = a.upload(&[2u32; 1024]).unwrap();
    let_mistakes_show();
    stall.release();
    assert!(b.download(&result).unwrap() == [1; 1024] && b.download(&new).unwrap() == [2; 1024]);
    Ok(())
}

fn uses_survive_merging_splitting_and_their_stream(target: &Target) -> Result<(), Skip> {
    let device = target.builder().pool_limit(4096).open().unwrap();
    let a = device.new_stream().unwrap();
    let b = device.new_stream().unwrap();
    let mut quarters = [(); 4].map(|()| a.alloc::<u8>(1024).unwrap());
    let stall = Stall::new(&a)?;
    quarters.iter_mut().for_each(|quarter| a.fill(quarter, 1).unwrap());
    drop((quarters, a));
    let most = b.alloc::<u8>(3072).unwrap();
    let c = device.new_stream().unwrap();
    let rest = c.upload(&[2u8; 1024]).unwrap();
    let_mistakes_show();
    stall.release();
    device.synchronize().unwrap();
    assert!(c.download(&rest).unwrap() == [2; 1024]);
    drop(most);
    Ok(())
}

fn a_block_that_is_busy_elsewhere_is_passed_over(target: &Target) -> Result<(), Skip> {
    let device = target.open();
    let a = device.new_stream().unwrap();
    let b = device.new_stream().unwrap();
    for bytes in [4096, 4 * MIB] {
        let mut old = a.alloc::<u8>(bytes).unwrap();
        let stall = Stall::new(&b)?;
        b.fill(&mut old, 1).unwrap();
        drop(old);
        assert!(a.download(&a.zeros::<u8>(bytes).unwrap()).unwrap() == vec![0; bytes]);
        stall.release();
    }
    Ok(())
}

fn a_full_pool_reports_it_and_recovers(target: &Target) {
    let (builder, probe) = target.probed();
    let device = builder.pool_limit(8 * MIB + 4096).open().unwrap();
    let stream = device.stream();
    let all: Vec<_> = (0..8).map(|_| stream.zeros::<u8>(MIB).unwrap()).collect();
    refused(stream.alloc::<u8>(MIB), ErrorKind::OutOfMemory, &["1048576 bytes", "limit"]);
    drop(all);
    let whole = stream.zeros::<u8>(8 * MIB + 4096).unwrap();
    assert_eq!(probe.held(MemoryKind::Device), whole.len());
}

fn the_drivers_refusal_makes_the_pool_trim_and_retry(target: &Target) {
    let (builder, probe) = target.probed();
    let stream = builder.open().unwrap().stream();
    drop(stream.zeros::<u8>(2 * MIB).unwrap());
    probe.fail("allocate", 0, ErrorKind::OutOfMemory);
    let _large = stream.alloc::<u8>(21 * MIB).unwrap();
    assert_eq!(probe.held(MemoryKind::Device), 21 * MIB);
}

fn stats_follow_buffers_and_trim_frees_the_rest(target: &Target) {
    let (builder, probe) = target.probed();
    let device = builder.open().unwrap();
    let stats = || device.pool_stats().map(|it| (it.used(), it.reserved())).unwrap();
    let kept = device.stream().upload(&[3u8; 1000]).unwrap();
    let dropped = device.stream().zeros::<u8>(16 * MIB).unwrap();
    assert_eq!(stats(), (16 * MIB + 1024, 18 * MIB));
    drop(dropped);
    assert_eq!(stats(), (1024, 18 * MIB));
    device.trim_pool().unwrap();
    assert_eq!((stats(), probe.held(MemoryKind::Device)), ((1024, 2 * MIB), 2 * MIB));
    assert_eq!(device.stream().download(&kept).unwrap(), [3; 1000]);
}

fn a_few_buffers_of_ever_new_sizes_settle_in_little_memory(target: &Target) {
    let (builder, probe) = target.probed();
    let stream = builder.open().unwrap().stream();
    let mut rng = fastrand::Rng::with_seed(1);
    let location = |buffer: &gpu_runtime::Buffer<u8>| {
        let span = buffer.as_view().lend().unwrap().span();
        (span.device_ptr(), span.cl_mem())
    };
    let mut alive: [Option<gpu_runtime::Buffer<u8>>; 8] = Default::default();
    let mut locations = std::collections::HashSet::new();
    for step in 0..40_000 {
        let buffer = alive[step % 8]
            .insert(stream.alloc(2_f64.powf(8.0 + 8.0 * rng.f64()) as usize).unwrap());
        if step >= 30_000 {
            locations.insert(location(buffer));
        }
    }
    assert!(
        (8..300).contains(&locations.len())
            && probe.held(gpu_runtime::MemoryKind::Device) <= 4 << 20,
        "{}",
        locations.len()
    );
}

fn growing_requests_do_not_hoard_memory(target: &Target) {
    let device = target.open();
    (10..50).for_each(|step| drop(device.stream().alloc::<u8>(step * 2 * MIB).unwrap()));
    assert!(device.pool_stats().unwrap().reserved() < 400 * MIB);
}

fn a_smaller_buffer_does_not_pin_a_large_chunk(target: &Target) -> Result<(), Skip> {
    target.needs_speed()?;
    // The pool's limit, and the sizes of a dropped buffer, a live buffer and the next request.
    for [limit, dropped, alive, next] in [
        [1024 * MIB, 520 * MIB, 4, 521 * MIB],
        [1024 * MIB, 520 * MIB, 3 * MIB, 1000 * MIB],
        [1024 * MIB, 520 * MIB, 100 * MIB, 900 * MIB],
        [100 * MIB, 60 * MIB, 4, 90 * MIB],
        [100 * MIB, 60 * MIB, 2 * MIB, 90 * MIB],
    ] {
        let stream = target.builder().pool_limit(limit).open().unwrap().stream();
        drop(stream.alloc::<u8>(dropped).unwrap());
        let _alive = stream.alloc::<u8>(alive).unwrap();
        assert!(stream.alloc::<u8>(next).is_ok(), "{next} bytes, with {alive} alive");
    }
    Ok(())
}

fn at_the_limit_an_idle_chunk_is_freed_rather_than_pinned(target: &Target) {
    let stream = target.builder().pool_limit(64 * MIB).open().unwrap().stream();
    drop([(); 2].map(|()| stream.zeros::<u8>(32 * MIB).unwrap()));
    let _small = stream.alloc::<f32>(1).unwrap();
    stream.alloc::<u8>(60 * MIB).unwrap();
}

fn at_the_limit_any_free_range_serves_and_a_pause_is_not_waited_for(
    target: &Target,
) -> Result<(), Skip> {
    let stream = target.builder().pool_limit(32 * MIB).open().unwrap().stream();
    let stall = Stall::new(&stream)?;
    drop(stream.zeros::<u8>(32 * MIB).unwrap());
    let small = stream.upload(&[7u8]).unwrap();
    stall.release();
    assert_eq!(
        (stream.download(&small).unwrap(), stream.zeros::<u8>(1).unwrap().len()),
        (vec![7], 1)
    );
    Ok(())
}

fn every_kind_is_trimmed_before_the_drivers_refusal_is_reported(target: &Target) {
    for (idle, wanted) in
        [(MemoryKind::Pinned, MemoryKind::Device), (MemoryKind::Device, MemoryKind::Pinned)]
    {
        let stream = target
            .builder()
            .allocator(|inner| Capped(inner, Mutex::new(24 * MIB)))
            .open()
            .unwrap()
            .stream();
        let allocate = |kind| match kind {
            MemoryKind::Device => stream.alloc::<u8>(16 * MIB).map(drop),
            _ => stream.alloc_shared::<u8>(kind, 16 * MIB).map(drop),
        };
        allocate(idle).and_then(|()| allocate(wanted)).unwrap();
    }
}

fn the_pool_is_trimmed_when_the_driver_has_no_memory_for_a_stream_or_a_module(target: &Target) {
    let (builder, probe) = target.probed();
    let device = builder.kernel_cache(gpu_runtime::KernelCache::off()).open().unwrap();
    let calls: [(&str, &dyn Fn() -> gpu_runtime::Result<()>); 2] = [
        ("create_queue", &|| device.new_stream().map(drop)),
        ("load", &|| device.compile("KERNEL void k(u32 x) {}").map(drop)),
    ];
    for (method, call) in calls {
        drop(device.stream().alloc::<u8>(MIB).unwrap());
        probe.fail(method, 0, ErrorKind::OutOfMemory);
        call().unwrap();
        assert_eq!((probe.disarm(), probe.held(MemoryKind::Device)), (false, 0));
    }
}

fn busy_holes_do_not_hide_clean_memory(target: &Target) -> Result<(), Skip> {
    target.needs_speed()?;
    for bytes in [4096, 2 * MIB] {
        let device = target.open();
        let a = device.new_stream().unwrap();
        let b = device.new_stream().unwrap();
        drop((a.alloc::<u8>(256 * MIB).unwrap(), b.download(&b.zeros::<u8>(bytes).unwrap())));
        let mut all: Vec<_> = (0..64).map(|_| a.alloc::<u8>(bytes).unwrap()).collect();
        drop([(); 4].map(|()| a.alloc::<u8>(2 * bytes).unwrap()));
        let stall = Stall::new(&a)?;
        all.iter_mut().for_each(|it| a.fill(it, 1).unwrap());
        let _between_the_holes: Vec<_> = all.into_iter().step_by(2).collect();
        device.pool_stats().unwrap();
        let fresh = [(); 3].map(|()| b.zeros::<u8>(bytes).unwrap());
        assert!(fresh.iter().all(|it| b.download(it).unwrap() == vec![0; bytes]));
        stall.release();
    }
    Ok(())
}

fn pinned_memory_that_is_still_in_use_is_passed_over(target: &Target) -> Result<(), Skip> {
    let stream = target.open().stream();
    let sent = stream.alloc_shared::<u8>(MemoryKind::Pinned, 1000).unwrap();
    let mut on_device = stream.alloc(1000).unwrap();
    let stall = Stall::new(&stream)?;
    stream.copy(&mut on_device, &sent).unwrap();
    drop(sent);
    stream.alloc_shared::<u8>(MemoryKind::Pinned, 1000).unwrap().write().unwrap().fill(6);
    stall.release();
    assert_eq!(stream.download(&on_device).unwrap(), [0; 1000]);
    Ok(())
}
