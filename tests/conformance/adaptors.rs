//! Adaptors above the pool, and allocators beneath it.

use std::io::BufReader;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use gpu_core::{Allocator, Error, Memory, Result};
use gpu_runtime::adaptors::{AllocationLog, LeakTracker, Limit, Statistics, replay};
use gpu_runtime::{DeviceBuilder, ErrorKind, Grid, MemoryKind};
use gpu_tests::{Case, Skip, Target, cases};

use crate::kernels::kernel;
use crate::{MIB, refused};

/// An allocator that works if its mode is 0, fails if it is 1 and panics if it is 2. It pads rows to 1000 bytes.
struct Unreliable(Arc<dyn Allocator>, Arc<AtomicU8>);

// SAFETY: every allocation is the inner allocator's.
unsafe impl Allocator for Unreliable {
    fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<Memory> {
        match self.1.load(Relaxed) {
            0 => self.0.allocate(kind, bytes),
            1 => Err(Error::new(ErrorKind::Driver, "not today")),
            _ => std::panic::resume_unwind(Box::new("on purpose")),
        }
    }

    fn pitch(&self, width: usize) -> usize {
        width.next_multiple_of(1000)
    }

    unsafe fn free(&self, memory: Memory) -> Result<()> {
        // SAFETY: it came from the inner allocator.
        unsafe { self.0.free(memory) }
    }
}

type Setup = fn(DeviceBuilder) -> DeviceBuilder;

const SETUPS: [Setup; 7] = [
    |it| it.adaptor(Arc::new(Statistics::default())),
    |it| it.adaptor(Arc::new(Limit::new(64 * MIB))),
    |it| it.adaptor(Arc::new(LeakTracker::default())),
    |it| it.adaptor(Arc::new(AllocationLog::new(std::io::sink()))),
    |it| it.guard_bytes(10),
    |it| it.pool_limit(64 * MIB),
    |it| it.allocator(|inner| Unreliable(inner, Arc::default())),
];

pub const CASES: &[Case] = cases![
    every_allocator_gives_aligned_separate_memory_and_frees_it,
    stacked_adaptors_count_limit_and_name_call_sites,
    a_log_replays_as_saved_and_names_a_bad_line,
    guard_bytes_catch_a_kernels_overrun,
    an_allocator_sets_the_pitch_and_may_fail_or_panic,
    an_overrun_is_reported_with_its_size_and_place,
];

fn every_allocator_gives_aligned_separate_memory_and_frees_it(target: &Target) {
    for setups in SETUPS.chunks(1).chain([&SETUPS[..], &[]]) {
        let (builder, probe) = target.probed();
        let device = setups.iter().fold(builder, |builder, setup| setup(builder)).open().unwrap();
        let stream = device.stream();
        let mut rng = fastrand::Rng::with_seed(3);
        let mut live = Vec::new();
        for step in 0..60u8 {
            let buffer = stream.upload(&vec![step; rng.usize(..1 << (step % 18))]).unwrap();
            assert!(buffer.as_view().device_address().is_none_or(|address| address % 256 == 0));
            live.push((step, buffer));
            if step % 3 == 0 {
                live.swap_remove(rng.usize(..live.len()));
            }
        }
        refused(stream.alloc::<u8>(usize::MAX - 3), ErrorKind::OutOfMemory, &[]);
        assert_eq!(
            *stream.alloc_shared::<u8>(MemoryKind::Pinned, 3).unwrap().read().unwrap(),
            [0; 3]
        );
        live.drain(..).for_each(|(step, buffer)| {
            assert!(stream.download(&buffer).unwrap().iter().all(|&it| it == step))
        });
        drop(stream);
        device.close().unwrap();
        assert_eq!(probe.held(MemoryKind::Device) + probe.held(MemoryKind::Pinned), 0);
    }
}

fn stacked_adaptors_count_limit_and_name_call_sites(target: &Target) {
    let statistics = Arc::new(Statistics::default());
    let leaks = Arc::new(LeakTracker::default());
    let limits = [2000, 1000].map(|bytes| Arc::new(Limit::new(bytes)));
    let builder = target
        .builder()
        .adaptor(statistics.clone())
        .adaptor(limits[0].clone())
        .adaptor(limits[1].clone());
    let device = builder.adaptor(leaks.clone()).open().unwrap();
    let kept = device.stream().zeros::<u32>(100).unwrap();
    let line = line!() - 1;
    for _ in 0..5 {
        refused(
            device.stream().alloc::<u8>(601),
            ErrorKind::OutOfMemory,
            &["400 in use", "limit of 1000"],
        );
    }
    drop(device.stream().alloc::<u8>(600).unwrap());
    assert_eq!((statistics.used(), statistics.peak(), statistics.allocations()), (400, 1000, 2));
    assert!(
        leaks
            .to_string()
            .starts_with(&format!("400 bytes of Device memory, allocated at {}:{line}:", file!())),
        "{leaks}"
    );
    assert_eq!(device.pool_stats().unwrap().largest_free(), 2 * MIB - 512);
    drop(kept);
    assert_eq!(leaks.live(), []);
}

fn a_log_replays_as_saved_and_names_a_bad_line(target: &Target) {
    let file = tempfile::NamedTempFile::new().unwrap();
    let log = Arc::new(AllocationLog::new(file.reopen().unwrap()));
    let device = target.builder().adaptor(log.clone()).open().unwrap();
    let first = device.stream().alloc::<u8>(100).unwrap();
    let _second = device.new_stream().unwrap().alloc_shared::<u8>(MemoryKind::Pinned, 50).unwrap();
    drop(first);
    log.flush().unwrap();

    let saved = std::fs::read_to_string(&file).unwrap();
    let fresh = target.open();
    let edited = format!("\u{feff}{}\r\n  ", saved.replace('\n', " \r\n"));
    for text in [
        &saved,
        &edited,
        "gpu-runtime allocation log 1\nalloc 7 1 device 100\nalloc 8 2 pinned 50\nfree 7",
    ] {
        let replayed = replay(BufReader::new(text.as_bytes()), &fresh).unwrap();
        assert_eq!((replayed.operations, replayed.peak_used), (3, 150));
    }
    for (text, words) in [
        ("", "empty"),
        ("hello", "line 1"),
        ("gpu-runtime allocation log 2", "version is 2"),
        (&format!("{saved}free 0"), "line 5"),
        (&format!("{saved}alloc 0 1 device -1"), "`-1`"),
    ] {
        refused(replay(text.as_bytes(), &fresh), ErrorKind::InvalidValue, &[words]);
    }
    refused(
        AllocationLog::new(std::fs::File::open(&file).unwrap()).flush(),
        ErrorKind::Io,
        &["allocation log"],
    );
}

fn guard_bytes_catch_a_kernels_overrun(target: &Target) -> Result<(), Skip> {
    if target.is_simulated() {
        return Err(Skip("the simulator stops the write itself"));
    }
    let device = target.builder().guard_bytes(64).open().unwrap();
    let stream = device.stream();
    let poke = kernel(&device, "KERNEL void poke(GLOBAL u32* p, i32 at) { p[at] = 1; }");
    for (at, damage) in
        [(9, None), (11, Some("4 bytes past the end")), (-1, Some("before the start"))]
    {
        let mut buffer = stream.alloc::<u32>(10).unwrap();
        // SAFETY: the write is within the buffer or its guard bytes.
        unsafe { stream.launch(&poke, Grid::new([1], [1]), (&mut buffer, at)) }.unwrap();
        let checked = buffer.check_guards();
        drop(buffer);
        for outcome in [checked, device.take_error().map_or(Ok(()), Err)] {
            match damage {
                None => outcome.unwrap(),
                Some(words) => {
                    drop(refused(outcome, ErrorKind::Overrun, &[words, "40 bytes", file!()]))
                }
            }
        }
    }
    Ok(())
}

fn an_allocator_sets_the_pitch_and_may_fail_or_panic(target: &Target) {
    let mode = Arc::new(AtomicU8::new(1));
    let limit = Arc::new(Limit::new(2000));
    let shared_mode = mode.clone();
    let stream = target
        .builder()
        .allocator(|inner| Unreliable(inner, shared_mode))
        .adaptor(limit)
        .open()
        .unwrap()
        .stream();
    refused(stream.alloc::<u8>(2000), ErrorKind::Driver, &["not today"]);
    mode.store(2, Relaxed);
    assert!(catch_unwind(AssertUnwindSafe(|| stream.alloc::<u8>(2000))).is_err());
    mode.store(0, Relaxed);
    assert_eq!(stream.alloc_pitched::<u32>(3, 2).unwrap().pitch(), 250);
    assert_eq!(stream.download(&stream.upload(&[1u8; 2000]).unwrap()).unwrap(), [1; 2000]);
}

fn an_overrun_is_reported_with_its_size_and_place(target: &Target) -> Result<(), Skip> {
    if target.is_simulated() {
        return Err(Skip("the simulator stops the write itself"));
    }
    let device = target.builder().guard_bytes(4096).open().unwrap();
    let smear = kernel(
        &device,
        "KERNEL void smear(GLOBAL u8* p, i32 from, i32 to) { while (from < to) p[from++] = 1; }",
    );
    for (from, to, words) in [
        (0, 296, "256 bytes just past the end"),
        (44, 45, "1 byte starting 4 bytes past the end"),
        (40, 4136, "at least 4096 bytes just past the end"),
        (-10, -2, "8 bytes starting 10 bytes before the start"),
        (-3, 42, "3 bytes just before the start and 2 bytes just past the end"),
    ] {
        let mut buffer = device.stream().alloc::<u8>(40).unwrap();
        // SAFETY: the writes are within the buffer and its guard bytes.
        unsafe { device.stream().launch(&smear, Grid::new([1], [1]), (&mut buffer, from, to)) }
            .unwrap();
        refused(buffer.check_guards(), ErrorKind::Overrun, &[words, "a buffer of 40 bytes"]);
    }
    Ok(())
}
