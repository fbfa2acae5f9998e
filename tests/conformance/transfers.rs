//! Copies between host memory and the device, by every path.

use std::io::Write;
use std::thread;

use gpu_core::MemoryKind;
use gpu_runtime::{ErrorKind, Stream};
use gpu_tests::{Case, Skip, Stall, Target, cases};

use crate::{MIB, noise, refused};

/// Uploads and downloads `len` bytes at unaligned host and device addresses. The bytes around them must not change.
fn round_trip(stream: &Stream, len: usize) {
    let data = noise(len + 1, len as u64);
    let mut buffer = stream.zeros::<u8>(len + 6).unwrap();
    stream.copy(&mut buffer.slice_mut(3..3 + len).unwrap(), &data[1..]).unwrap();
    let whole = stream.download(&buffer).unwrap();
    assert!(whole == [&[0; 3], &data[1..], &[0; 3]].concat(), "upload of {len}");
    let mut back = vec![9; len + 10];
    stream.copy(&mut back[5..5 + len], &buffer.slice(3..3 + len).unwrap()).unwrap();
    assert!(back == [&[9; 5], &data[1..], &[9; 5]].concat(), "download of {len}");
}

pub const CASES: &[Case] = cases![
    every_size_makes_the_round_trip,
    every_setting_makes_the_round_trip,
    an_upload_from_a_newly_mapped_file_reads_only_its_own_pages,
    staging_is_lazy_reused_and_bounded,
    staging_can_be_pinned_before_the_first_copy,
    preparing_pins_nothing_that_would_not_be_used_or_cannot_be_had,
    small_uploads_return_on_more_paused_streams_than_there_are_staging_slots,
    staging_comes_back_after_pinning_has_failed_for_a_while,
    a_small_upload_returns_behind_a_stalled_stream,
    a_stalled_upload_does_not_hold_up_another_stream,
    threads_copy_at_once_on_shared_and_own_streams,
    a_copy_that_fails_midway_leaves_the_device_working,
    a_copy_works_when_no_memory_can_be_pinned,
    a_buffer_and_its_copies_pass_4_gib,
    buffers_pass_between_devices_and_backends,
];

fn every_size_makes_the_round_trip(target: &Target) {
    let stream = target.open().stream();
    for power in 0..=23 {
        for len in [(1 << power) - 1, 1 << power, (3 << power) / 2 + 1] {
            round_trip(&stream, len);
        }
    }
}

fn every_setting_makes_the_round_trip(target: &Target) {
    for (threads, staging) in [(0, 0), (1, 1), (4, 4 * MIB), (4, 9 * MIB), (usize::MAX, usize::MAX)]
    {
        let (builder, probe) = target.probed();
        let builder =
            builder.transfer_threads(threads).staging_limit(staging).stage_large_copies(true);
        let stream = builder.open().unwrap().stream();
        [5, 300_000, 21 * MIB + 7].into_iter().for_each(|len| round_trip(&stream, len));
        assert!(probe.held(MemoryKind::Pinned) <= staging);
    }
}

/// Reading a mapping beyond the end of its file ends the process.
fn an_upload_from_a_newly_mapped_file_reads_only_its_own_pages(target: &Target) {
    let builder = target.builder().transfer_threads(4).stage_large_copies(true);
    let stream = builder.open().unwrap().stream();
    for len in [MIB, 22 * MIB, 21 * MIB + 4096] {
        let data = noise(len, len as u64);
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&data).unwrap();
        let beyond = if cfg!(unix) { 4 * MIB } else { 0 };
        // SAFETY: nothing else has the file, and only the bytes within it are read.
        let mapped = unsafe { memmap2::MmapOptions::new().len(len + beyond).map(&file) }.unwrap();
        let buffer = stream.upload(&mapped[3..len]).unwrap();
        assert!(stream.download(&buffer).unwrap() == data[3..], "{len}");
    }
}

fn staging_is_lazy_reused_and_bounded(target: &Target) {
    let (builder, probe) = target.probed();
    let device = builder.stage_large_copies(true).open().unwrap();
    let stream = device.stream();
    let data = noise(100 * MIB, 2);
    let mut buffer = stream.zeros::<u8>(data.len()).unwrap();
    assert_eq!(probe.held(MemoryKind::Pinned), 0);
    for _ in 0..3 {
        stream.copy(&mut buffer, &data).unwrap();
        assert!(stream.download(&buffer).unwrap() == data);
    }
    assert!((1..=96 * MIB).contains(&probe.held(MemoryKind::Pinned)));
    assert_eq!(probe.calls("free"), 0);
}

fn staging_can_be_pinned_before_the_first_copy(target: &Target) {
    let (builder, probe) = target.probed();
    let device = builder.stage_large_copies(true).staging_limit(17 * MIB).open().unwrap();
    for (asked, held) in [(0, 0), (5 * MIB, 8 * MIB), (MIB, 8 * MIB), (usize::MAX, 16 * MIB)] {
        device.prepare_transfers(asked).unwrap();
        assert_eq!(probe.held(MemoryKind::Pinned), held);
    }
    round_trip(&device.new_stream().unwrap(), 21 * MIB);
    assert_eq!(probe.held(MemoryKind::Pinned), 16 * MIB);
}

fn preparing_pins_nothing_that_would_not_be_used_or_cannot_be_had(target: &Target) {
    for stages in [false, true] {
        let (builder, probe) = target.probed();
        let device = builder.stage_large_copies(stages).open().unwrap();
        probe.fail("allocate", 0, ErrorKind::OutOfMemory);
        device.prepare_transfers(8 * MIB).unwrap();
        assert_eq!((probe.disarm(), probe.held(MemoryKind::Pinned)), (!stages, 0));
        round_trip(&device.stream(), 5 * MIB);
    }
}

fn small_uploads_return_on_more_paused_streams_than_there_are_staging_slots(
    target: &Target,
) -> Result<(), Skip> {
    let (builder, probe) = target.probed();
    let device = builder.open().unwrap();
    let streams: Vec<_> = (0..40).map(|_| device.new_stream().unwrap()).collect();
    let mut stalls = streams.iter().map(Stall::new).collect::<Result<Vec<_>, _>>()?;
    let upload_everywhere = |first: u32| {
        (first..)
            .zip(&streams)
            .map(|(value, stream)| (value, stream.upload(&[value]).unwrap()))
            .collect::<Vec<_>>()
    };
    let mut buffers = upload_everywhere(0);
    assert_eq!(
        probe.held(MemoryKind::Pinned),
        96 * MIB,
        "the default limit is reached, and not passed"
    );
    // A slot must not be reused while an earlier stream's bytes are still in it.
    let last = stalls.split_off(24);
    last.into_iter().for_each(Stall::release);
    if target.backend == "host" {
        streams[24..].iter().for_each(|stream| stream.synchronize().unwrap());
    }
    buffers.extend(upload_everywhere(100));
    stalls.into_iter().for_each(Stall::release);
    assert!(
        buffers.iter().all(|(value, buffer)| device.stream().get(buffer, 0).unwrap() == *value)
    );
    Ok(())
}

fn staging_comes_back_after_pinning_has_failed_for_a_while(target: &Target) {
    let (builder, probe) = target.probed();
    let stream = builder.staging_limit(4 * MIB).open().unwrap().stream();
    let mut buffer = stream.alloc::<u8>(1).unwrap();
    probe.fail("allocate", 0, ErrorKind::OutOfMemory);
    (0..3).for_each(|value| stream.set(&mut buffer, 0, value).unwrap());
    assert_eq!((probe.held(MemoryKind::Pinned), stream.get(&buffer, 0).unwrap()), (4 * MIB, 2));
}

fn a_small_upload_returns_behind_a_stalled_stream(target: &Target) -> Result<(), Skip> {
    let stream = target.open().new_stream().unwrap();
    let stall = Stall::new(&stream)?;
    let mut source = vec![0u32; 10_000];
    let mut upload = |round| {
        source.fill(round);
        stream.upload(&source).unwrap()
    };
    let buffers: Vec<_> = (0..100).map(&mut upload).collect();
    drop(source);
    assert!(!stream.is_idle().unwrap());
    stall.release();
    for (round, buffer) in (0..).zip(&buffers) {
        assert!(stream.download(buffer).unwrap() == [round; 10_000]);
    }
    Ok(())
}

fn a_stalled_upload_does_not_hold_up_another_stream(target: &Target) -> Result<(), Skip> {
    for staging in [4 * MIB, 96 * MIB] {
        let device =
            target.builder().stage_large_copies(true).staging_limit(staging).open().unwrap();
        let stalled = device.new_stream().unwrap();
        let free = device.new_stream().unwrap();
        let data = noise(40 * MIB, 3);
        let mut first = stalled.alloc(data.len()).unwrap();
        let mut second = free.alloc(data.len()).unwrap();
        let stall = Stall::new(&stalled)?;
        thread::scope(|scope| {
            scope.spawn(|| stalled.copy(&mut first, &data).unwrap());
            gpu_tests::let_mistakes_show();
            free.copy(&mut second, &data).unwrap();
            assert!(free.download(&second).unwrap() == data);
            stall.release();
        });
        assert!(free.download(&first).unwrap() == data);
    }
    Ok(())
}

fn threads_copy_at_once_on_shared_and_own_streams(target: &Target) {
    let device = target.open();
    thread::scope(|scope| {
        for index in 0..6 {
            let stream =
                if index % 2 == 0 { device.stream() } else { device.new_stream().unwrap() };
            scope.spawn(move || {
                [7, 50_000, 5 * MIB, 999, MIB].map(|len| round_trip(&stream, len + index))
            });
        }
    });
}

fn a_copy_that_fails_midway_leaves_the_device_working(target: &Target) {
    let (builder, probe) = target.probed();
    let stream = builder.stage_large_copies(true).open().unwrap().stream();
    let mut buffer = stream.alloc::<u8>(12 * MIB).unwrap();
    for passing in 0..3 {
        probe.fail("copy", passing, ErrorKind::Driver);
        refused(stream.copy(&mut buffer, &noise(12 * MIB, 4)), ErrorKind::Driver, &["injected"]);
        probe.fail("copy", passing, ErrorKind::Driver);
        refused(stream.download(&buffer), ErrorKind::Driver, &["injected"]);
        round_trip(&stream, 6 * MIB);
    }
}

fn a_copy_works_when_no_memory_can_be_pinned(target: &Target) {
    let (builder, probe) = target.probed();
    let stream = builder.open().unwrap().stream();
    let mut buffer = stream.alloc::<u8>(3).unwrap();
    probe.fail("allocate", 0, ErrorKind::OutOfMemory);
    stream.copy(&mut buffer, &[1, 2, 3]).unwrap();
    assert_eq!(probe.held(MemoryKind::Pinned), 0);
    assert_eq!(stream.download(&buffer).unwrap(), [1, 2, 3]);
}

fn a_buffer_and_its_copies_pass_4_gib(target: &Target) -> Result<(), Skip> {
    let device = target.open();
    if device.info().has_unified_memory() || device.info().max_allocation() < 16 << 30 {
        return Err(Skip("it needs a discrete device of 16 GiB"));
    }
    let stream = device.stream();
    let len = (1 << 29) + 1000;
    let mut words = stream.download(&stream.zeros::<u64>(len).unwrap()).unwrap();
    let marks = [1, 1 << 28, 1 << 29, len - 1];
    marks.iter().for_each(|&at| words[at] = at as u64);
    let mut copy = stream.alloc(len).unwrap();
    stream.fill(&mut copy, 7).unwrap();
    assert_eq!(stream.get(&copy, len - 1).unwrap(), 7);
    stream.copy(&mut copy, &stream.upload(&words).unwrap()).unwrap();
    marks.iter().for_each(|&at| words[at] = 0);
    stream.copy(&mut words, &copy).unwrap();
    assert!(
        words
            .iter()
            .enumerate()
            .filter(|(_, word)| **word != 0)
            .map(|(at, &word)| (at, word as usize))
            .eq(marks.map(|at| (at, at)))
    );
    Ok(())
}

fn buffers_pass_between_devices_and_backends(target: &Target) {
    let stream = target.open().stream();
    let data = noise(33 * MIB + 1, 9);
    for other in
        [target.open(), gpu_runtime::Device::open("host").unwrap(), stream.device().clone()]
    {
        let theirs = other.new_stream().unwrap();
        let mut here = stream.zeros(data.len()).unwrap();
        let mut there = theirs.zeros(data.len() - 1).unwrap();
        stream.copy_peer(&mut here, &theirs.upload(&data).unwrap()).unwrap();
        theirs.copy_peer(&mut there, &here.slice(1..).unwrap()).unwrap();
        refused(stream.copy_peer(&mut here, &there), ErrorKind::LengthMismatch, &[]);
        assert!(theirs.download(&there).unwrap() == data[1..]);
    }
}
