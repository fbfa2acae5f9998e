//! Pitched buffers, copies of rectangles and boxes, and batches.

use fastrand::Rng;
use gpu_runtime::{
    CopyDestination, CopySource, ErrorKind, Layout, MemoryKind, Rect, RectMut, Stream,
};
use gpu_tests::{Case, Skip, Stall, Target, cases};

use crate::{MIB, noise, refused};

/// One side of a copy: its offset, its row pitch and its layer pitch.
#[derive(Clone, Copy, Debug)]
struct Side([usize; 3]);

impl Side {
    fn random(rng: &mut Rng, [width, height, _]: [usize; 3]) -> Self {
        let mut gap = || *rng.choice(&[0, 0, 1, 4, 16, 37]).unwrap();
        let pitch = width + gap();
        Self([gap(), pitch, (pitch * height).max(1) + gap()])
    }

    fn at(self, [x, y, z]: [usize; 3]) -> usize {
        self.0[0] + x + y * self.0[1] + z * self.0[2]
    }

    fn len(self, size: [usize; 3]) -> usize {
        self.at([0, 0, size[2]]) + 3
    }
}

fn copy(
    stream: &Stream,
    dst: &mut (impl CopyDestination<u8> + ?Sized),
    src: &(impl CopySource<u8> + ?Sized),
    sides: [Side; 2],
    size: [usize; 3],
) {
    let [to, from] =
        sides.map(|Side([_, pitch, layer])| Layout::new(size).pitch(pitch).layer_pitch(layer));
    stream.copy_rect(RectMut::new(dst, to).unwrap(), Rect::new(src, from).unwrap()).unwrap();
}

/// Copies a box between each pair of host, device and (if `with_pinned`) pinned memory, and compares with a plain loop.
fn check(stream: &Stream, sides: [Side; 2], size: [usize; 3], with_pinned: bool) {
    let [to, from] = sides;
    let before = noise(to.len(size), 1);
    let source = noise(from.len(size), 2);
    let mut expected = before.clone();
    for (y, z) in (0..size[2]).flat_map(|z| (0..size[1]).map(move |y| (y, z))) {
        expected[to.at([0, y, z])..][..size[0]]
            .copy_from_slice(&source[from.at([0, y, z])..][..size[0]]);
    }
    let pin = |bytes: &[u8]| {
        let mut pinned = stream.alloc_shared(MemoryKind::Pinned, bytes.len()).unwrap();
        pinned.write().unwrap().copy_from_slice(bytes);
        pinned
    };
    let on_device = stream.upload(&source).unwrap();
    let pinned = pin(if with_pinned { &source } else { &[] });
    // `None` stands for ordinary host memory.
    let mut views = vec![Some(on_device.as_view()), None];
    if with_pinned {
        views.push(Some(pinned.as_view()));
    }
    for (index, view) in views.into_iter().enumerate() {
        let view = view.map(|it| it.slice(from.0[0]..).unwrap());
        macro_rules! into {
            ($dst:expr) => {
                match &view {
                    Some(view) => copy(stream, $dst, view, sides, size),
                    None => copy(stream, $dst, &source[from.0[0]..], sides, size),
                }
            };
        }
        let mut host = before.clone();
        let mut device = stream.upload(&before).unwrap();
        into!(&mut host[to.0[0]..]);
        into!(&mut device.slice_mut(to.0[0]..).unwrap());
        let mut results = vec![host, stream.download(&device).unwrap()];
        if with_pinned {
            let mut pinned = pin(&before);
            into!(&mut pinned.slice_mut(to.0[0]..).unwrap());
            results.push(pinned.into_vec().unwrap());
        }
        let wrong = results.iter().position(|result| *result != expected);
        assert_eq!(wrong, None, "destination, from source {index}: {size:?} {sides:?}");
    }
}

pub const CASES: &[Case] = cases![
    random_boxes_match_a_plain_model,
    tall_wide_and_deep_copies_are_exact,
    a_pitched_buffer_has_aligned_rows_and_rectangular_views,
    halo_faces_move_within_one_box,
    a_contiguous_box_is_one_linear_copy,
    bad_rectangles_are_refused_and_empty_ones_succeed,
    many_small_copies_arrive_as_few_transfers,
    a_batch_is_ordered_and_checked_as_a_whole,
    the_driver_copies_while_the_built_in_kernels_cannot_run,
    the_first_batch_behind_a_pause_loads_no_module,
];

fn random_boxes_match_a_plain_model(target: &Target) {
    let stream = target.open().stream();
    let mut rng = Rng::with_seed(7);
    for round in 0..if target.is_simulated() { 12 } else { 60 } {
        let size = [&[1, 2, 3, 8, 16, 48, 100][..], &[1, 1, 2, 9, 70], &[1, 1, 1, 2, 9]]
            .map(|it| *rng.choice(it).unwrap());
        check(&stream, [(); 2].map(|()| Side::random(&mut rng, size)), size, round % 2 == 0);
    }
}

fn tall_wide_and_deep_copies_are_exact(target: &Target) -> Result<(), Skip> {
    target.needs_speed()?;
    let stream = target.open().stream();
    for (size, pitches) in [
        ([12, 2_000_000, 1], [13, 12]),
        ([8, 300_000, 1], [8, 16]),
        ([1024, 400, 1], [1056, 2048]),
        ([16, 700, 300], [32, 48]),
        ([100_001, 30, 2], [100_100, 100_003]),
    ] {
        check(&stream, pitches.map(|pitch| Side([0, pitch, pitch * size[1] + 16])), size, false);
    }
    let unstaged =
        target.builder().stage_large_copies(true).staging_limit(0).open().unwrap().stream();
    check(
        &unstaged,
        [Side([1, 9, 9 * 600_000]), Side([0, 11, 11 * 600_000])],
        [8, 600_000, 1],
        false,
    );
    Ok(())
}

fn a_pitched_buffer_has_aligned_rows_and_rectangular_views(target: &Target) {
    let stream = target.open().stream();
    let mut rows = stream.alloc_pitched::<[u32; 3]>(5, 4).unwrap();
    assert_eq!(
        (rows.width(), rows.height(), rows.pitch() * 12 % 256, rows.as_view().len()),
        (5, 4, 0, rows.pitch() * 4)
    );
    let cells: Vec<[u32; 3]> = (0..20).map(|it| [it; 3]).collect();
    stream
        .copy_rect(rows.rect_mut(.., ..).unwrap(), Rect::new(&cells, Layout::new([5, 4])).unwrap())
        .unwrap();
    assert_eq!(stream.get(&rows.as_view(), 2 * rows.pitch() + 1).unwrap(), [11; 3]);
    let mut inner = [[0; 3]; 4];
    let view = rows.rect(1.., 1..).unwrap().rect(2.., ..2).unwrap();
    stream.copy_rect(RectMut::new(&mut inner, Layout::new([2, 2])).unwrap(), view).unwrap();
    assert_eq!(inner.map(|it| it[0]), [8, 9, 13, 14]);
}

fn halo_faces_move_within_one_box(target: &Target) {
    let stream = target.open().stream();
    let mut model: Vec<u16> = (0..6 * 5 * 4).collect();
    let mut grid = stream.upload(&model).unwrap();
    for axis in 0..3 {
        let mut face = [0..6, 0..5, 0..4];
        let size = [6, 5, 4];
        face[axis] = size[axis] - 2..size[axis] - 1;
        stream
            .copy_rect_within(RectMut::new(&mut grid, Layout::new(size)).unwrap(), face, [0; 3])
            .unwrap();
        let stride = [1, 6, 30][axis];
        (0..model.len())
            .filter(|at| at / stride % size[axis] == 0)
            .for_each(|at| model[at] = model[at + (size[axis] - 2) * stride]);
    }
    assert_eq!(stream.download(&grid).unwrap(), model);
}

fn a_contiguous_box_is_one_linear_copy(target: &Target) {
    let (builder, probe) = target.probed();
    let stream = builder.open().unwrap().stream();
    let layout = Layout::new([4, 50, 50]);
    let source = stream.zeros::<u8>(10_000).unwrap();
    let mut copy = stream.alloc(10_000).unwrap();
    stream
        .copy_rect(RectMut::new(&mut copy, layout).unwrap(), Rect::new(&source, layout).unwrap())
        .unwrap();
    assert_eq!((probe.calls("copy"), probe.calls("compile")), (1, 0));
}

fn bad_rectangles_are_refused_and_empty_ones_succeed(target: &Target) {
    let stream = target.open().stream();
    let mut buffer = stream.upload(&[1u8; 16]).unwrap();
    let host = [2u8; 16];
    let square = Layout::new([4, 4]);
    refused(Rect::new(&host, square.pitch(3)), ErrorKind::InvalidValue, &["pitch 3", "width 4"]);
    refused(
        Rect::new(&host, Layout::new([2, 2, 2]).layer_pitch(3)),
        ErrorKind::InvalidValue,
        &["layer pitch 3"],
    );
    refused(Rect::new(&buffer, square.pitch(5)), ErrorKind::OutOfBounds, &["19 elements", "16"]);
    refused(Rect::new(&host, square.pitch(usize::MAX / 2)), ErrorKind::SizeOverflow, &[]);
    refused(stream.alloc_pitched::<u32>(1 << 40, 1 << 40), ErrorKind::SizeOverflow, &[]);
    refused(stream.alloc_pitched::<u8>(usize::MAX - 3, 1), ErrorKind::OutOfMemory, &[]);
    let source = Rect::new(&host, square).unwrap();
    refused(source.rect(..5, ..), ErrorKind::OutOfBounds, &["4 columns"]);
    let mut whole = RectMut::new(&mut buffer, square).unwrap();
    refused(
        stream.copy_rect(whole.reborrow(), source.rect(.., 1..).unwrap()),
        ErrorKind::LengthMismatch,
        &["[4, 3, 1]"],
    );
    refused(
        stream.copy_rect_within(whole.reborrow(), [0..2, 0..2, 0..1], [1, 1, 0]),
        ErrorKind::Overlap,
        &[],
    );
    refused(
        stream.copy_rect_within(whole.reborrow(), [0..2, 0..2, 0..1], [3, 0, 0]),
        ErrorKind::OutOfBounds,
        &[],
    );
    refused(
        target.open().stream().copy_rect(whole.reborrow(), source),
        ErrorKind::WrongDevice,
        &[],
    );
    stream
        .copy_rect(whole.reborrow().rect(4.., ..).unwrap(), source.rect(..0, ..).unwrap())
        .unwrap();
    stream.copy_rect(whole.rect(.., 4..).unwrap(), source.rect(.., ..0).unwrap()).unwrap();
    assert!(stream.alloc_pitched::<u8>(0, 9).unwrap().as_view().is_empty());
    assert_eq!(stream.download(&buffer).unwrap(), [1; 16]);
}

fn many_small_copies_arrive_as_few_transfers(target: &Target) -> Result<(), Skip> {
    target.needs_speed()?;
    let (builder, probe) = target.probed();
    let stream = builder.stage_large_copies(true).open().unwrap().stream();
    let mut rng = Rng::with_seed(8);
    let sources: Vec<Vec<u8>> = (0..2000)
        .map(|seed| noise(if seed == 5 { MIB } else { rng.usize(..3000) }, seed))
        .collect();
    let mut buffers: Vec<_> =
        sources.iter().map(|it| stream.zeros::<u8>(it.len() + 2).unwrap()).collect();
    let inner = buffers.iter_mut().zip(&sources).enumerate().map(|(at, (buffer, source))| {
        (buffer.slice_mut(at % 2..at % 2 + source.len()).unwrap(), &source[..])
    });
    stream.upload_many(inner).unwrap();
    let mut back: Vec<Vec<u8>> = buffers.iter().map(|it| vec![9; it.len()]).collect();
    stream
        .download_many(
            back.iter_mut().zip(&buffers).map(|(back, buffer)| (&mut back[..], buffer.as_view())),
        )
        .unwrap();
    assert!(probe.calls("copy") < 50, "{}", probe.calls("copy"));
    for (at, (back, source)) in back.iter().zip(&sources).enumerate() {
        assert!(*back == [&[0; 2][..at % 2], source, &[0; 2][at % 2..]].concat(), "{at}");
    }
    Ok(())
}

fn a_batch_is_ordered_and_checked_as_a_whole(target: &Target) {
    let device = target.open();
    let stream = device.stream();
    let other = device.new_stream().unwrap();
    let source = [3u32; 4];
    let mut buffer = stream.zeros::<u32>(83).unwrap();
    refused(
        stream.upload_many(buffer.chunks_mut(4).map(|part| (part, &source[..]))),
        ErrorKind::LengthMismatch,
        &["copy 20"],
    );
    assert_eq!(stream.download(&buffer).unwrap(), [0; 83]);
    stream
        .upload_many(buffer.chunks_mut(4).step_by(2).take(10).map(|part| (part, &source[..])))
        .unwrap();
    assert_eq!(
        other.download(&buffer).unwrap(),
        (0..83).map(|at| if at % 8 < 4 && at < 80 { 3 } else { 0 }).collect::<Vec<_>>()
    );
}

fn the_driver_copies_while_the_built_in_kernels_cannot_run(target: &Target) {
    for method in ["launch", "load"] {
        let (builder, probe) = target.probed();
        let stream = builder.open().unwrap().stream();
        let cube = stream.upload(&(0..64).collect::<Vec<u32>>()).unwrap();
        probe.fail(method, 0, ErrorKind::Driver);
        let launches = [(); 3].map(|()| {
            let mut column = stream.zeros::<u32>(8).unwrap();
            let before = probe.calls("launch");
            let from =
                Rect::new(&cube, Layout::new([4, 4, 4])).unwrap().cuboid(..1, ..2, ..).unwrap();
            stream
                .copy_rect(RectMut::new(&mut column, Layout::new([1, 2, 4])).unwrap(), from)
                .unwrap();
            assert_eq!(stream.download(&column).unwrap(), [0, 4, 16, 20, 32, 36, 48, 52]);
            probe.calls("launch") - before
        });
        assert_eq!((probe.disarm(), launches[2]), (false, 1), "the kernels are tried again");
    }
}

fn the_first_batch_behind_a_pause_loads_no_module(target: &Target) -> Result<(), Skip> {
    let (builder, probe) = target.probed();
    let stream = builder.stage_large_copies(true).open().unwrap().stream();
    let mut buffer = stream.zeros::<u8>(20).unwrap();
    let stall = Stall::new(&stream)?;
    stream.upload_many(buffer.chunks_mut(1).zip(std::iter::repeat(&[3][..]))).unwrap();
    stall.release();
    assert_eq!((probe.calls("load"), stream.download(&buffer).unwrap()), (0, vec![3; 20]));
    Ok(())
}
