//! The pool under long traces of changing sizes, by default and when it is expandable.

use std::sync::Arc;

use gpu_core::{Allocator, Memory};
use gpu_runtime::{
    Buffer, Device, DeviceBuilder, Error, ErrorKind, Layout, MemoryKind, Rect, RectMut, Result,
    Stream,
};
use gpu_tests::{Case, Edited, Skip, Stall, Target, cases, let_mistakes_show};

use crate::{MIB, noise, refused};

/// A replaced allocator that implements only the required methods.
pub struct Plain(pub Arc<dyn Allocator>);

// SAFETY: every allocation is the inner allocator's.
unsafe impl Allocator for Plain {
    fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<Memory> {
        self.0.allocate(kind, bytes)
    }

    unsafe fn free(&self, memory: Memory) -> Result<()> {
        // SAFETY: it came from the inner allocator.
        unsafe { self.0.free(memory) }
    }
}

pub fn with_virtual_memory(builder: DeviceBuilder) -> Result<Device, Skip> {
    Some(builder.open().unwrap())
        .filter(Device::has_virtual_memory)
        .ok_or(Skip("the device has no virtual memory"))
}

/// Replaces each of `count` buffers with one that is `step` longer, until that fails. Returns the bytes that were then
/// live, and the error.
fn regrow(stream: &Stream, count: usize, step: usize) -> (usize, Error) {
    let mut buffers: Vec<Buffer<u8>> = (0..count).map(|_| stream.alloc(step).unwrap()).collect();
    loop {
        for index in 0..count {
            match stream.alloc(buffers[index].len() + step) {
                Ok(longer) => buffers[index] = longer,
                Err(error) => return (buffers.iter().map(Buffer::len).sum(), error),
            }
        }
    }
}

pub const CASES: &[Case] = cases![
    a_regrown_cache_fills_most_of_the_limit_and_its_error_names_the_setting,
    an_expandable_pool_fills_nearly_all_of_the_limit,
    batches_that_each_keep_a_result_need_little_more_than_is_live,
    a_trim_unmaps_the_pages_between_live_buffers,
    copies_and_fills_cross_mappings,
    pages_are_unmapped_and_reused_only_after_their_work,
    a_failed_expansion_holds_nothing_and_a_plain_chunk_is_the_last_resort,
    the_setting_is_off_under_a_replaced_allocator,
    another_device_is_not_asked_to_reach_virtual_memory,
];

fn a_regrown_cache_fills_most_of_the_limit_and_its_error_names_the_setting(
    target: &Target,
) -> Result<(), Skip> {
    target.needs_speed()?;
    let device = target.builder().pool_limit(2048 * MIB).open().unwrap();
    let (live, error) = regrow(&device.stream(), 64, 16 << 10);
    assert!(live >= 1500 * MIB && error.kind() == ErrorKind::OutOfMemory, "{live}: {error}");
    assert_eq!(
        error.to_string().contains("GPU_RUNTIME_POOL=expandable"),
        device.has_virtual_memory(),
        "{error}"
    );

    let too_large = refused(device.stream().alloc::<u8>(2049 * MIB), ErrorKind::OutOfMemory, &[]);
    assert!(!too_large.contains("expandable"), "{too_large}");
    Ok(())
}

fn an_expandable_pool_fills_nearly_all_of_the_limit(target: &Target) -> Result<(), Skip> {
    for count in [64, 24] {
        let device =
            with_virtual_memory(target.builder().expandable_pool(true).pool_limit(1024 * MIB))?;
        let (live, error) = regrow(&device.stream(), count, 32 << 10);
        assert!(live >= 900 * MIB && !error.to_string().contains("expandable"), "{live}: {error}");
    }
    Ok(())
}

fn batches_that_each_keep_a_result_need_little_more_than_is_live(
    target: &Target,
) -> Result<(), Skip> {
    let device = with_virtual_memory(target.builder().expandable_pool(true))?;
    let stream = device.stream();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut results = Vec::new();
    for _ in 0..300 {
        let tokens = rng.usize(1..=8192);
        let _activations = [8, 32, 8].map(|kib| stream.alloc::<u8>(tokens * kib * 1024).unwrap());
        results.push(stream.alloc::<u8>(tokens * 16).unwrap());
    }
    let stats = device.pool_stats().unwrap();
    assert!(stats.reserved() <= stats.used() + 384 * MIB * 11 / 10, "{stats:?}");
    Ok(())
}

fn a_trim_unmaps_the_pages_between_live_buffers(target: &Target) -> Result<(), Skip> {
    let (builder, probe) = target.probed();
    let device = with_virtual_memory(builder.expandable_pool(true))?;
    let stream = device.stream();
    let held = || {
        assert_eq!(device.pool_stats().unwrap().reserved(), probe.held(MemoryKind::Device));
        probe.held(MemoryKind::Device) / MIB
    };
    let data = noise(2 * MIB, 1);
    let before = stream.upload(&data).unwrap();
    let between = stream.zeros::<u8>(100 * MIB).unwrap();
    let after = stream.upload(&data).unwrap();
    drop(between);
    device.trim_pool().unwrap();
    assert!(held() <= 16, "{}", held());

    let refilled = stream.zeros::<u8>(80 * MIB).unwrap();
    assert!(held() <= 96, "{}", held());
    assert!(stream.download(&before).unwrap() == data && stream.download(&after).unwrap() == data);
    drop((before, refilled, after));
    device.trim_pool().unwrap();
    assert_eq!((held(), probe.calls("reserve_addresses")), (0, 1));
    drop((stream, device));
    assert_eq!(probe.live_handles(), 0);
    Ok(())
}

fn copies_and_fills_cross_mappings(target: &Target) -> Result<(), Skip> {
    let stream = with_virtual_memory(target.builder().expandable_pool(true))?.stream();
    let _first = stream.alloc::<u8>(MIB + 256).unwrap();
    let mut model = noise(70 * MIB, 2);
    let a = stream.upload(&model).unwrap();
    let mut b = stream.zeros::<u8>(70 * MIB).unwrap();
    let mut rows = stream.zeros::<u8>(70 * MIB).unwrap();
    let layout = Layout::new([1000, 17_000]).pitch(4096);

    let mut builder = stream.new_graph();
    builder.copy(&mut b, &a).unwrap();
    builder.fill(&mut b.slice_mut(5..40 * MIB).unwrap(), 9).unwrap();
    builder
        .copy_rect(RectMut::new(&mut rows, layout).unwrap(), Rect::new(&b, layout).unwrap())
        .unwrap();
    stream.replay(&builder.build().unwrap()).unwrap();
    model[5..40 * MIB].fill(9);
    assert!(stream.download(&b).unwrap() == model);

    stream
        .copy_rect(RectMut::new(&mut b, layout).unwrap(), Rect::new(&rows, layout).unwrap())
        .unwrap();
    let other = target.open().stream();
    let mut elsewhere = other.alloc::<u8>(70 * MIB).unwrap();
    other.copy_peer(&mut elsewhere, &b).unwrap();
    assert!(other.download(&elsewhere).unwrap() == model);
    Ok(())
}

fn pages_are_unmapped_and_reused_only_after_their_work(target: &Target) -> Result<(), Skip> {
    let (builder, probe) = target.probed();
    let device = with_virtual_memory(builder.expandable_pool(true))?;
    let [a, b] = [(); 2].map(|()| device.new_stream().unwrap());
    let mut result = a.zeros::<u8>(4 * MIB).unwrap();
    let mut old = a.alloc::<u8>(4 * MIB).unwrap();
    a.fill(&mut old, 1).unwrap();
    b.download(&b.zeros::<u8>(1).unwrap()).unwrap();
    let stall = Stall::new(&a)?;
    a.copy(&mut result, &old).unwrap();
    drop(old);

    // The free end of the range is busy, so the new buffer must get pages of its own.
    let new = b.zeros::<u8>(6 * MIB).unwrap();
    b.synchronize().unwrap();
    std::thread::scope(|scope| {
        let trim = scope.spawn(|| device.trim_pool());
        let_mistakes_show();
        assert_eq!(probe.calls("unmap_pages"), 0);
        stall.release();
        trim.join().unwrap().unwrap();
    });
    assert!(probe.calls("unmap_pages") > 0 && a.download(&result).unwrap() == vec![1; 4 * MIB]);
    drop(new);
    Ok(())
}

fn a_failed_expansion_holds_nothing_and_a_plain_chunk_is_the_last_resort(
    target: &Target,
) -> Result<(), Skip> {
    let (builder, probe) = target.probed();
    let device = with_virtual_memory(builder.expandable_pool(true).pool_limit(101 * MIB))?;
    let stream = device.stream();
    probe.fail("map_pages", 2, ErrorKind::Driver);
    refused(stream.alloc::<u8>(100 * MIB), ErrorKind::Driver, &["injected"]);
    assert_eq!((probe.held(MemoryKind::Device), device.pool_stats().unwrap().reserved()), (0, 0));

    // The limit is not a whole number of pages.
    let whole = stream.zeros::<u8>(101 * MIB).unwrap();
    assert_eq!((probe.calls("allocate"), probe.held(MemoryKind::Device)), (1, whole.len()));
    Ok(())
}

fn the_setting_is_off_under_a_replaced_allocator(target: &Target) {
    let (builder, probe) = target.probed();
    let device = builder.expandable_pool(true).allocator(Plain).open().unwrap();
    drop(device.stream().alloc::<u8>(20 * MIB).unwrap());
    assert_eq!(
        (device.has_virtual_memory(), probe.calls("map_pages"), probe.calls("allocate")),
        (false, 0, 1)
    );
    assert_eq!(target.open().has_virtual_memory(), ["cuda", "host"].contains(&target.backend));
}

fn another_device_is_not_asked_to_reach_virtual_memory(target: &Target) -> Result<(), Skip> {
    if target.backend != "host" {
        return Err(Skip("only the host can pose as a second device"));
    }
    let source = with_virtual_memory(target.builder().expandable_pool(true))?.stream();
    let second = Edited::new(target.bare_backend(), |device| device.path = vec![1]);
    let (builder, probe) = target.probed();
    let stream = builder.backend(Arc::new(second)).open().unwrap().stream();
    for (len, attempts) in [(MIB, 0), (100, 1)] {
        let data = noise(len, 3);
        let mut copy = stream.alloc::<u8>(len).unwrap();
        stream.copy_peer(&mut copy, &source.upload(&data).unwrap()).unwrap();
        assert!(stream.download(&copy).unwrap() == data && probe.calls("enable_peer") == attempts);
    }
    Ok(())
}
