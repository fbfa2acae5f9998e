//! Buffers, views, fills, and the checks on their input.

use std::ops::Bound;

use gpu_runtime::{ErrorKind, Stream};
use gpu_tests::{Case, Target, cases};

use crate::{noise, refused};

fn fill_at_offsets<const N: usize>(stream: &Stream) {
    let value: [u8; N] = std::array::from_fn(|index| index as u8 ^ 0xa5);
    for (offset, count) in [(0, 1), (1, 7), (N, 33), (256, 300_000 / N + 1)] {
        let mut expected = noise(offset + count * N + 5, 1);
        let mut buffer = stream.upload(&expected).unwrap();
        let mut part = buffer.slice_mut(offset..offset + count * N).unwrap();
        stream.fill(&mut part.cast_mut::<[u8; N]>().unwrap(), value).unwrap();
        expected[offset..offset + count * N].copy_from_slice(&value.repeat(count));
        assert!(stream.download(&buffer).unwrap() == expected, "{count} of {N} bytes at {offset}");
    }
}

pub const CASES: &[Case] = cases![
    zeros_are_zero_in_a_recycled_block,
    fill_is_exact_for_any_element_size,
    views_slice_split_and_cast,
    copy_takes_host_memory_on_either_side,
    size_zero_succeeds,
    impossible_sizes_are_refused,
    bad_ranges_are_refused_and_write_nothing,
    another_devices_buffer_is_refused,
    one_element_is_written_and_read,
    shared_storage_lives_until_its_last_owner_goes,
    a_mutable_view_can_be_narrowed_cast_and_returned,
];

fn zeros_are_zero_in_a_recycled_block(target: &Target) {
    let stream = target.open().stream();
    drop(stream.upload(&[u64::MAX; 1000]).unwrap());
    assert_eq!(stream.download(&stream.zeros::<u64>(1000).unwrap()).unwrap(), [0; 1000]);
}

fn fill_is_exact_for_any_element_size(target: &Target) {
    let stream = target.open().stream();
    let sizes = [
        fill_at_offsets::<1>,
        fill_at_offsets::<2>,
        fill_at_offsets::<3>,
        fill_at_offsets::<4>,
        fill_at_offsets::<8>,
        fill_at_offsets::<12>,
        fill_at_offsets::<128>,
        fill_at_offsets::<256>,
    ];
    sizes.iter().for_each(|fill| fill(&stream));
    let mut large = stream.alloc::<f64>(700_001).unwrap();
    stream.fill(&mut large, -1.5).unwrap();
    assert!(stream.download(&large).unwrap() == vec![-1.5; 700_001]);
}

fn views_slice_split_and_cast(target: &Target) {
    let stream = target.open().stream();
    let mut buffer = stream.upload(&(0..10u32).collect::<Vec<_>>()).unwrap();
    let inner = buffer.slice(1..).unwrap().slice(2..=4).unwrap();
    assert_eq!(stream.download(&inner).unwrap(), [3, 4, 5]);
    assert_eq!(
        stream.download(&inner.cast::<u8>().unwrap().slice(4..8).unwrap()).unwrap(),
        4u32.to_ne_bytes()
    );

    let (mut left, mut right) = buffer.split_at_mut(4).unwrap();
    stream.copy(&mut left, &right.slice(2..).unwrap()).unwrap();
    stream.fill(&mut right.slice_mut(5..).unwrap().cast_mut::<f32>().unwrap(), 1.0).unwrap();
    assert_eq!(stream.download(&buffer).unwrap(), [6, 7, 8, 9, 4, 5, 6, 7, 8, 1.0f32.to_bits()]);
}

fn copy_takes_host_memory_on_either_side(target: &Target) {
    let stream = target.open().stream();
    let mut first = stream.alloc::<i16>(3).unwrap();
    let mut second = stream.alloc::<i16>(3).unwrap();
    let mut vec = vec![0; 3];
    let mut array = [0; 3];
    let mut last = [0; 4];
    stream.copy(&mut first, &[1, -2, 3]).unwrap();
    stream.copy(&mut second, &first).unwrap();
    stream.copy(&mut vec, &second).unwrap();
    stream.copy(&mut array, &vec).unwrap();
    stream.copy(&mut first.slice_mut(1..).unwrap(), &array[..2]).unwrap();
    stream.copy(&mut last[1..], &first).unwrap();
    assert_eq!(last, [0, 1, 1, -2]);
}

fn size_zero_succeeds(target: &Target) {
    let stream = target.open().stream();
    let mut empty = stream.upload::<f32>(&[]).unwrap();
    let mut full = stream.upload(&[1.0f32]).unwrap();
    stream.fill(&mut empty, 2.0).unwrap();
    stream.fill(&mut full.slice_mut(1..).unwrap(), 2.0).unwrap();
    stream.copy(&mut empty, &stream.zeros(0).unwrap()).unwrap();
    stream.copy_within(&mut full, 0..0, 0).unwrap();
    assert!(empty.is_empty() && stream.download(&empty).unwrap().is_empty());
    assert_eq!(stream.download(&full).unwrap(), [1.0]);

    let mut units = stream.zeros::<()>(5).unwrap();
    stream.fill(&mut units, ()).unwrap();
    stream.copy(&mut units, &[(); 5]).unwrap();
    assert_eq!(stream.download(&units.slice(1..).unwrap()).unwrap().len(), 4);
}

fn impossible_sizes_are_refused(target: &Target) {
    let device = target.open();
    let stream = device.stream();
    refused(
        stream.alloc::<u8>(1 << 60),
        ErrorKind::OutOfMemory,
        &[&(1u64 << 60).to_string(), "never fit"],
    );
    refused(stream.zeros::<u8>(usize::MAX - 3), ErrorKind::OutOfMemory, &[]);
    refused(stream.alloc::<u64>(usize::MAX / 8 + 2), ErrorKind::SizeOverflow, &["8 bytes"]);
    assert_eq!(device.pool_stats().unwrap().reserved(), 0);
    assert_eq!(stream.download(&stream.upload(&[5u8]).unwrap()).unwrap(), [5]);
}

fn bad_ranges_are_refused_and_write_nothing(target: &Target) {
    let stream = target.open().stream();
    let mut buffer = stream.upload(&[1u32, 2, 3, 4]).unwrap();
    refused(buffer.slice(2..5), ErrorKind::OutOfBounds, &["2..5", "4 elements"]);
    refused(buffer.slice(..=usize::MAX), ErrorKind::OutOfBounds, &[]);
    refused(
        buffer.slice((Bound::Included(3), Bound::Excluded(2))),
        ErrorKind::OutOfBounds,
        &["3..2"],
    );
    refused(buffer.slice(1..).unwrap().slice(..4), ErrorKind::OutOfBounds, &["3 elements"]);
    refused(buffer.split_at_mut(5), ErrorKind::OutOfBounds, &[]);
    refused(buffer.slice(..3).unwrap().cast::<u64>(), ErrorKind::Misaligned, &["12 bytes", "u64"]);
    refused(buffer.slice(1..3).unwrap().cast::<u64>(), ErrorKind::Misaligned, &["byte 4"]);
    refused(buffer.cast::<()>(), ErrorKind::Misaligned, &[]);
    refused(stream.copy(&mut buffer, &[9; 3]), ErrorKind::LengthMismatch, &["has 4", "has 3"]);
    refused(stream.copy(&mut [0; 5], &buffer), ErrorKind::LengthMismatch, &["has 5", "has 4"]);
    refused(stream.copy_within(&mut buffer, 0..2, 1), ErrorKind::Overlap, &["2 elements"]);
    refused(stream.copy_within(&mut buffer, 2..4, 2), ErrorKind::Overlap, &[]);
    refused(stream.copy_within(&mut buffer, 0..2, usize::MAX), ErrorKind::OutOfBounds, &[]);
    assert_eq!(stream.download(&buffer).unwrap(), [1, 2, 3, 4]);
}

fn another_devices_buffer_is_refused(target: &Target) {
    let ours = target.open().stream();
    let theirs = target.open().stream();
    let mut own = ours.upload(&[1u8]).unwrap();
    let mut foreign = theirs.upload(&[2u8]).unwrap();
    refused(ours.download(&foreign), ErrorKind::WrongDevice, &["the source", target.backend]);
    refused(ours.fill(&mut foreign, 0), ErrorKind::WrongDevice, &["the destination"]);
    refused(ours.copy(&mut own, &foreign), ErrorKind::WrongDevice, &[]);
    refused(ours.copy(&mut foreign, &[0]), ErrorKind::WrongDevice, &[]);
    refused(ours.wait(&theirs.record().unwrap()), ErrorKind::WrongDevice, &["the event"]);
    assert_eq!(
        (ours.download(&own).unwrap(), theirs.download(&foreign).unwrap()),
        (vec![1], vec![2])
    );
}

fn one_element_is_written_and_read(target: &Target) {
    let stream = target.open().stream();
    let mut buffer = stream.zeros::<f64>(3).unwrap();
    stream.set(&mut buffer, 2, 1.5).unwrap();
    assert_eq!([1, 2].map(|at| stream.get(&buffer, at).unwrap()), [0.0, 1.5]);
    refused(stream.set(&mut buffer, 3, 0.0), ErrorKind::OutOfBounds, &["3 elements"]);
    refused(stream.get(&buffer, usize::MAX), ErrorKind::OutOfBounds, &[]);
}

fn shared_storage_lives_until_its_last_owner_goes(target: &Target) {
    let device = target.open();
    let first = std::sync::Arc::new(device.stream().upload(&[1u8, 2, 3]).unwrap());
    let second = first.clone();
    std::thread::spawn(move || drop(first)).join().unwrap();
    assert_eq!(device.stream().download(&second.slice(1..).unwrap()).unwrap(), [2, 3]);
    drop(second);
    assert_eq!(device.pool_stats().unwrap().used(), 0);
}

fn a_mutable_view_can_be_narrowed_cast_and_returned(target: &Target) {
    fn words(
        bytes: &mut gpu_runtime::Buffer<u8>,
    ) -> gpu_runtime::Result<gpu_runtime::ViewMut<'_, u32>> {
        bytes.slice_mut(4..)?.into_cast()?.into_slice(..4)
    }
    let stream = target.open().stream();
    let mut bytes = stream.zeros::<u8>(24).unwrap();
    let (first, rest) = words(&mut bytes).unwrap().into_split_at(1).unwrap();
    for (value, mut part) in (1..).zip([first].into_iter().chain(rest.into_chunks(2))) {
        stream.fill(&mut part, value).unwrap();
    }
    assert_eq!(stream.download(&bytes.cast::<u32>().unwrap()).unwrap(), [0, 1, 2, 2, 3, 0]);
    refused(bytes.slice_mut(1..5).unwrap().into_cast::<u32>(), ErrorKind::Misaligned, &["u32"]);
}
