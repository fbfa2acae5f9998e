//! Reading files into buffers, and writing buffers to files.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom, Write};

use gpu_runtime::{ErrorKind, MemoryKind, Stream};
use gpu_tests::{Case, Skip, Stall, Target, cases, let_mistakes_show};
use tempfile::NamedTempFile;

use crate::{MIB, noise, refused};

pub const CASES: &[Case] = cases![
    every_size_makes_the_round_trip,
    every_setting_and_kind_of_memory_makes_the_round_trip,
    many_ranges_are_read_and_written_in_any_order,
    file_copies_are_ordered_with_other_streams,
    a_file_keeps_its_position_and_flags,
    offsets_pass_4_gib,
    a_bad_range_is_refused_before_anything_is_copied,
    a_file_of_the_wrong_kind_is_refused_by_name,
];

fn file_with(bytes: &[u8]) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    file
}

/// Reads and writes `len` bytes at unaligned offsets and addresses. The bytes around them must not change.
fn round_trip(stream: &Stream, len: usize) {
    let data = noise(len + 9, len as u64);
    let mut buffer = stream.zeros::<u8>(len + 6).unwrap();
    stream
        .read_file(&mut buffer.slice_mut(3..3 + len).unwrap(), file_with(&data).as_file(), 7)
        .unwrap();
    let read = &data[7..7 + len];
    assert!(
        stream.download(&buffer).unwrap() == [&[0; 3], read, &[0; 3]].concat(),
        "read of {len}"
    );
    let file = file_with(&vec![9; len + 10]);
    stream.write_file(file.as_file(), 5, &buffer.slice(3..3 + len).unwrap()).unwrap();
    assert!(fs::read(&file).unwrap() == [&[9; 5], read, &[9; 5]].concat(), "write of {len}");
}

fn every_size_makes_the_round_trip(target: &Target) {
    let stream = target.open().stream();
    for len in [0, 1, 4089, 65_536, 768 << 10, MIB + 1, 4 * MIB - 7, 4 * MIB - 6, 9 * MIB] {
        round_trip(&stream, len);
    }
}

fn every_setting_and_kind_of_memory_makes_the_round_trip(target: &Target) -> Result<(), Skip> {
    target.needs_speed()?;
    for (threads, staging) in [(1, 0), (4, 4 * MIB), (usize::MAX, 9 * MIB)] {
        let (builder, probe) = target.probed();
        let stream =
            builder.transfer_threads(threads).staging_limit(staging).open().unwrap().stream();
        [5, 13 * MIB + 7].into_iter().for_each(|len| round_trip(&stream, len));
        assert!(probe.held(MemoryKind::Pinned) <= staging);
    }

    // This is longer than the staging ring.
    let data = noise(50 * MIB + 1, 1);
    let source = file_with(&data);
    let stream = target.open().stream();
    for kind in [MemoryKind::Pinned, MemoryKind::Mapped, MemoryKind::Managed] {
        if stream.device().info().has_memory_kind(kind) {
            let mut shared = stream.alloc_shared::<u8>(kind, data.len() - 1).unwrap();
            stream.fill(&mut shared, 1).unwrap();
            stream.read_file(&mut shared, source.as_file(), 1).unwrap();
            assert!(*shared.read().unwrap() == data[1..], "{kind:?}");
            let copy = file_with(&[]);
            stream.write_file(copy.as_file(), 0, &shared).unwrap();
            assert!(fs::read(&copy).unwrap() == data[1..], "{kind:?}");
        }
    }
    Ok(())
}

/// The second round has enough small ranges to be packed, in more than one block.
fn many_ranges_are_read_and_written_in_any_order(target: &Target) {
    let mut random = fastrand::Rng::with_seed(2);
    for (count, staging) in [(60, 96 * MIB), (2500, 96 * MIB), (60, 0)] {
        let (builder, probe) = target.probed();
        let stream =
            builder.staging_limit(staging).stage_large_copies(true).open().unwrap().stream();
        let mut end = 0;
        let mut ranges: Vec<_> = (0..count)
            .map(|index| {
                let start = end + [0, 0, 0, 1, 5000][random.usize(..5)];
                end = start
                    + if index % (count / 12) == 0 {
                        random.usize(..2 * MIB)
                    } else {
                        random.usize(..40)
                    };
                start..end
            })
            .collect();
        random.shuffle(&mut ranges);
        let data = noise(end, 3);

        let mut buffers: Vec<_> =
            ranges.iter().map(|it| stream.alloc::<u8>(it.len()).unwrap()).collect();
        let views = buffers
            .iter_mut()
            .zip(&ranges)
            .map(|(buffer, it)| (buffer.as_view_mut(), it.start as u64));
        stream.read_file_ranges(file_with(&data).as_file(), views).unwrap();
        assert!(probe.calls("copy") < 200, "small ranges are packed");
        for (buffer, range) in buffers.iter().zip(&ranges).step_by(count / 60) {
            assert!(stream.download(buffer).unwrap() == data[range.clone()], "{range:?}");
        }

        let mut expected = vec![9; end];
        let file = file_with(&expected);
        let views =
            buffers.iter().zip(&ranges).map(|(buffer, it)| (it.start as u64, buffer.as_view()));
        stream.write_file_ranges(file.as_file(), views).unwrap();
        ranges.into_iter().for_each(|it| expected[it.clone()].copy_from_slice(&data[it]));
        assert!(fs::read(&file).unwrap() == expected);
    }

    let stream = target.open().stream();
    let mut twice = stream.zeros::<u16>(4).unwrap();
    let halves = twice.chunks_mut(2).zip([1, 0]);
    stream.read_file_ranges(file_with(&[1, 0, 2, 0, 3]).as_file(), halves).unwrap();
    assert_eq!(stream.download(&twice).unwrap(), [0x200, 0x300, 1, 2]);
}

fn file_copies_are_ordered_with_other_streams(target: &Target) -> Result<(), Skip> {
    let device = target.open();
    let stalled = device.new_stream().unwrap();
    let other = device.new_stream().unwrap();
    let mut read = other.zeros::<u8>(4).unwrap();
    let mut earlier = other.zeros::<u8>(4).unwrap();
    let mut written = other.zeros::<u8>(4).unwrap();
    other.set(&mut read, 0, 5).and_then(|()| other.synchronize()).unwrap();

    let stall = Stall::new(&stalled)?;
    stalled.copy(&mut earlier, &read).unwrap();
    stalled.fill(&mut written, 7).unwrap();
    let file = file_with(&[1, 2, 3, 4]);
    other.read_file(&mut read, file.as_file(), 0).unwrap();
    // The file has been read, though the device has not got the bytes yet.
    fs::write(&file, []).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| other.write_file(file.as_file(), 0, &written).unwrap());
        let_mistakes_show();
        stall.release();
    });
    assert_eq!(other.download(&earlier).unwrap(), [5, 0, 0, 0]);
    assert_eq!(stalled.download(&read).unwrap(), [1, 2, 3, 4]);
    assert_eq!(fs::read(&file).unwrap(), [7; 4]);
    Ok(())
}

fn a_file_keeps_its_position_and_flags(target: &Target) {
    let stream = target.open().stream();
    let data = noise(2 * MIB, 4);
    let mut buffer = stream.alloc::<u8>(data.len() - 3).unwrap();
    let mut named = file_with(&data);
    named.seek(SeekFrom::Start(11)).unwrap();
    stream.read_file(&mut buffer, named.as_file(), 3).unwrap();
    stream.write_file(named.as_file(), 0, &buffer).unwrap();
    let mut next = [0];
    named.read_exact(&mut next).unwrap();
    assert_eq!(next[0], data[14]);

    // A file with O_DIRECT would refuse these offsets itself.
    #[cfg(target_os = "linux")]
    if let Ok(direct) = std::os::unix::fs::OpenOptionsExt::custom_flags(
        File::options().read(true).write(true),
        libc::O_DIRECT,
    )
    .open(&named)
    {
        // SAFETY: the descriptor is open.
        let flags =
            || unsafe { libc::fcntl(std::os::fd::AsRawFd::as_raw_fd(&direct), libc::F_GETFL) };
        let before = flags();
        stream.write_file(&direct, 1, &buffer).unwrap();
        stream.fill(&mut buffer, 0).unwrap();
        stream.read_file(&mut buffer, &direct, 1).unwrap();
        assert!(stream.download(&buffer).unwrap() == data[3..] && flags() == before);
    }
}

fn offsets_pass_4_gib(target: &Target) {
    let stream = target.open().stream();
    let file = tempfile::tempfile().unwrap();
    stream.write_file(&file, (5 << 30) + 1, &stream.upload(&[0x0201_u16]).unwrap()).unwrap();
    let mut back = stream.alloc::<u8>(3).unwrap();
    stream.read_file(&mut back, &file, 5 << 30).unwrap();
    assert_eq!(
        (stream.download(&back).unwrap(), file.metadata().unwrap().len()),
        (vec![0, 1, 2], (5 << 30) + 3)
    );
}

fn a_bad_range_is_refused_before_anything_is_copied(target: &Target) {
    let stream = target.open().stream();
    let named = file_with(&[1; 10]);
    let file = named.as_file();
    let name = named.path().to_str().unwrap();
    let mut buffer = stream.zeros::<u8>(8).unwrap();

    refused(
        stream.read_file(&mut buffer, file, 3),
        ErrorKind::OutOfBounds,
        &[name, "byte 11", "only 10"],
    );
    refused(
        stream.read_file_ranges(file, buffer.chunks_mut(4).zip([0, 7])),
        ErrorKind::OutOfBounds,
        &[name],
    );
    for offset in [u64::MAX, i64::MAX as u64] {
        refused(stream.read_file(&mut buffer, file, offset), ErrorKind::OutOfBounds, &[name]);
        refused(stream.write_file(file, offset, &buffer), ErrorKind::OutOfBounds, &[name]);
    }
    let overlapping = [3, 0].into_iter().zip(buffer.as_view().chunks(4));
    refused(stream.write_file_ranges(file, overlapping), ErrorKind::Overlap, &[name, "byte 3"]);
    let mut elsewhere = target.open().stream().zeros::<u8>(1).unwrap();
    refused(stream.read_file(&mut elsewhere, file, 0), ErrorKind::WrongDevice, &[]);
    refused(stream.write_file(file, 0, &elsewhere), ErrorKind::WrongDevice, &[]);

    let loan = buffer.slice_mut(7..).unwrap().lend_mut().unwrap();
    refused(stream.read_file_ranges(file, buffer.chunks_mut(4).zip([0, 4])), ErrorKind::InUse, &[]);
    refused(
        stream.write_file_ranges(file, [0, 4].into_iter().zip(buffer.as_view().chunks(4))),
        ErrorKind::InUse,
        &[],
    );
    drop(loan);
    assert_eq!(
        (stream.download(&buffer).unwrap(), fs::read(&named).unwrap()),
        (vec![0; 8], vec![1; 10])
    );
}

fn a_file_of_the_wrong_kind_is_refused_by_name(target: &Target) {
    let stream = target.open().stream();
    let mut buffer = stream.zeros::<u8>(4).unwrap();
    let named = file_with(&[1; 4]);
    let name = named.path().to_str().unwrap();
    let invalid =
        |outcome, mentions: &[&str]| refused::<()>(outcome, ErrorKind::InvalidValue, mentions);

    let appending = File::options().append(true).open(&named).unwrap();
    invalid(stream.write_file(&appending, 0, &buffer), &[name, "appending"]);
    invalid(stream.read_file(&mut buffer, &appending, 0), &[name, "not opened for reading"]);
    invalid(
        stream.write_file(&File::open(&named).unwrap(), 0, &buffer),
        &[name, "not opened for writing"],
    );
    assert_eq!(fs::read(&named).unwrap(), [1; 4]);

    #[cfg(target_os = "linux")]
    {
        use std::os::fd::OwnedFd;
        let (reader, writer) = std::io::pipe().unwrap();
        invalid(
            stream.read_file(&mut buffer, &OwnedFd::from(reader).into(), 0),
            &["pipe:[", "cannot seek"],
        );
        invalid(
            stream.write_file(&OwnedFd::from(writer).into(), 0, &buffer),
            &["pipe:[", "cannot seek"],
        );
        invalid(
            stream.read_file(&mut buffer, &File::open("/usr").unwrap(), 0),
            &["/usr", "folder"],
        );

        let full = File::options().write(true).open("/dev/full").unwrap();
        refused(
            stream.write_file(&full, 0, &buffer),
            ErrorKind::Io,
            &["/dev/full", "No space left"],
        );
        refused(
            stream.read_file(&mut buffer, &File::open("/dev/null").unwrap(), 0),
            ErrorKind::Io,
            &["/dev/null", "cut short"],
        );
    }
}
