//! Automatic ordering between streams: conflicting work waits, and independent work does not.

use gpu_runtime::{Buffer, Device, Grid, Stream};
use gpu_tests::{Case, Skip, Stall, Target, cases, let_mistakes_show};

use crate::kernels::kernel;

fn streams<const N: usize>(device: &Device) -> [Stream; N] {
    std::array::from_fn(|_| device.new_stream().unwrap())
}

/// Uploads a buffer for each value, and waits until the device is idle.
fn settled<const N: usize>(device: &Device, values: [u32; N]) -> [Buffer<u32>; N] {
    let buffers = values.map(|value| device.stream().upload(&[value; 1000]).unwrap());
    device.synchronize().unwrap();
    buffers
}

#[track_caller]
fn assert_all(stream: &Stream, view: &impl gpu_runtime::AsView<u32>, value: u32) {
    let elements = stream.download(view).unwrap();
    assert!(
        elements.iter().all(|&it| it == value),
        "expected all {value}, found {:?}",
        &elements[..4]
    );
}

pub const CASES: &[Case] = cases![
    a_read_waits_for_a_write,
    a_stream_waits_for_another_or_for_a_recorded_use,
    a_write_waits_for_every_read_and_write,
    a_download_waits_for_a_stream_that_is_gone,
    reads_do_not_wait_for_reads,
    disjoint_halves_do_not_wait_for_each_other,
    one_half_waits_for_the_whole_but_not_for_the_other_half,
    a_buffer_that_has_crossed_streams_does_not_wait_for_the_tail,
    a_kernels_parameters_say_what_it_writes,
    one_stream_needs_no_events,
    random_programs_match_a_sequential_model,
    random_programs_have_no_race_on_the_strict_host,
    the_strict_host_reports_a_race_that_does_no_harm,
    a_write_waits_for_each_of_very_many_streams,
];

fn a_read_waits_for_a_write(target: &Target) -> Result<(), Skip> {
    let device = target.open();
    let [a, b] = streams(&device);
    let [mut x, mut y] = settled(&device, [1, 2]);
    let stall = Stall::new(&a)?;
    a.fill(&mut x, 3).unwrap();
    b.copy(&mut y, &x).unwrap();
    let_mistakes_show();
    stall.release();
    assert_all(&b, &y, 3);
    Ok(())
}

fn a_stream_waits_for_another_or_for_a_recorded_use(target: &Target) -> Result<(), Skip> {
    let device = target.open();
    let [stalled, follower, reader, writer] = streams(&device);
    let [mut x] = settled(&device, [1]);
    let stall = Stall::new(&stalled)?;
    stalled.record_read(&x).unwrap();
    follower.wait_for_stream(&stalled).unwrap();
    reader.record_read(&x).unwrap();
    reader.synchronize().unwrap();
    writer.record_write(&mut x).unwrap();
    let_mistakes_show();
    assert!(!follower.is_idle().unwrap() && !writer.is_idle().unwrap());
    stall.release();
    device.synchronize().unwrap();
    Ok(())
}

fn a_write_waits_for_every_read_and_write(target: &Target) -> Result<(), Skip> {
    let device = target.open();
    for stalled in 0..3 {
        let all = streams::<4>(&device);
        let [mut x, mut y, mut z] = settled(&device, [1, 2, 3]);
        let stall = Stall::new(&all[stalled])?;
        all[0].fill(&mut x.slice_mut(500..).unwrap(), 9).unwrap();
        all[1].copy(&mut y.slice_mut(..500).unwrap(), &x.slice(..500).unwrap()).unwrap();
        all[2].copy(&mut z.slice_mut(..500).unwrap(), &x.slice(..500).unwrap()).unwrap();
        all[3].fill(&mut x, 4).unwrap();
        let_mistakes_show();
        stall.release();
        device.synchronize().unwrap();
        assert_all(&all[0], &x, 4);
        [y, z].iter().for_each(|copy| assert_all(&all[0], &copy.slice(..500).unwrap(), 1));
    }
    Ok(())
}

fn a_download_waits_for_a_stream_that_is_gone(target: &Target) -> Result<(), Skip> {
    let device = target.open();
    let [a, b] = streams(&device);
    let [mut x] = settled(&device, [1]);
    let stall = Stall::new(&a)?;
    a.fill(&mut x, 2).unwrap();
    drop(a);
    std::thread::scope(|scope| {
        scope.spawn(|| assert_all(&b, &x, 2));
        let_mistakes_show();
        stall.release();
    });
    Ok(())
}

fn reads_do_not_wait_for_reads(target: &Target) -> Result<(), Skip> {
    let device = target.open();
    let [a, b] = streams(&device);
    let [x, mut y] = settled(&device, [1, 2]);
    let stall = Stall::new(&a)?;
    a.copy(&mut y, &x).unwrap();
    assert_all(&b, &x, 1);
    stall.release();
    Ok(())
}

fn disjoint_halves_do_not_wait_for_each_other(target: &Target) -> Result<(), Skip> {
    let device = target.open();
    let [a, b] = streams(&device);
    let mut whole = a.upload(&[1u32; 1001]).unwrap();
    let (mut left, mut right) = whole.split_at_mut(333).unwrap();
    let stall = Stall::new(&a)?;
    a.fill(&mut left, 2).unwrap();
    assert_all(&b, &right, 1);
    b.fill(&mut right, 3).unwrap();
    assert_all(&b, &right, 3);
    assert!(!a.is_idle().unwrap());
    stall.release();
    assert_eq!(b.download(&whole).unwrap(), [vec![2; 333], vec![3; 668]].concat());
    Ok(())
}

fn one_half_waits_for_the_whole_but_not_for_the_other_half(target: &Target) -> Result<(), Skip> {
    let device = target.open();
    let [a, b, blocker] = streams(&device);
    let stall = Stall::new(&blocker)?;
    let late = blocker.upload(&[2u32; 500]).unwrap();
    let mut whole = a.upload(&[1u32; 1000]).unwrap();
    let (mut left, right) = whole.split_at_mut(500).unwrap();
    a.copy(&mut left, &late).unwrap();
    assert_all(&b, &right, 1);
    stall.release();
    assert_all(&b, &left, 2);
    Ok(())
}

fn a_buffer_that_has_crossed_streams_does_not_wait_for_the_tail(
    target: &Target,
) -> Result<(), Skip> {
    let device = target.open();
    let [a, b, blocker] = streams(&device);
    let mut x = a.upload(&[1u32; 1000]).unwrap();
    assert_all(&b, &x, 1);
    let stall = Stall::new(&blocker)?;
    a.fill(&mut x, 2).unwrap();
    a.wait(&blocker.record().unwrap()).unwrap();
    assert_all(&b, &x, 2);
    stall.release();
    Ok(())
}

fn a_kernels_parameters_say_what_it_writes(target: &Target) -> Result<(), Skip> {
    let device = target.open();
    let source = "
        KERNEL void step(GLOBAL const u32* from, GLOBAL u32* to) { GRID_LOOP(i, 1000) to[i] = from[i] + 10; }";
    let step = kernel(&device, source);
    let [a, b] = streams(&device);
    let [x, y, mut z] = settled(&device, [1, 2, 3]);
    let stall = Stall::new(&a)?;
    // SAFETY: both buffers have 1000 elements. `y` is shared, yet written.
    unsafe { a.launch(&step, Grid::for_len(1000), (&x, &y)) }.unwrap();
    assert_all(&b, &x, 1);
    b.copy(&mut z, &y).unwrap();
    let_mistakes_show();
    stall.release();
    assert_all(&b, &z, 11);
    Ok(())
}

fn one_stream_needs_no_events(target: &Target) {
    let (builder, probe) = target.probed();
    let stream = builder.open().unwrap().stream();
    for round in 0..100 {
        let mut x = stream.upload(&[round; 64]).unwrap();
        let mut y = stream.zeros(64).unwrap();
        stream.copy(&mut y.slice_mut(1..).unwrap(), &x.slice(1..).unwrap()).unwrap();
        stream.fill(&mut x, 0u32).unwrap();
    }
    stream.synchronize().unwrap();
    assert_eq!((probe.calls("record_event"), probe.calls("order_after")), (0, 0));
}

fn random_programs_match_a_sequential_model(target: &Target) -> Result<(), Skip> {
    target.needs_speed()?;
    let program = gpu_tests::Program::new(target.open(), true).unwrap();
    (0..3).for_each(|seed| program.run(seed, 4, 150).unwrap());
    let device = target.builder().expandable_pool(true).open().unwrap();
    if device.has_virtual_memory() {
        gpu_tests::Program::new(device, true).unwrap().run(3, 4, 300).unwrap();
    }
    Ok(())
}

fn random_programs_have_no_race_on_the_strict_host(target: &Target) -> Result<(), Skip> {
    for seed in 0..12 {
        let device = target.strict(seed)?.expandable_pool(seed % 3 == 0).open().unwrap();
        let program = gpu_tests::Program::new(device, true).unwrap();
        program.run(seed, 1 + seed % 4, 500).unwrap();
    }
    Ok(())
}

fn the_strict_host_reports_a_race_that_does_no_harm(target: &Target) -> Result<(), Skip> {
    let device = target.strict(0)?.open().unwrap();
    let [a, b] = streams(&device);
    let [mut x] = settled(&device, [0]);
    let address = gpu_runtime::RawMemory::Address(x.as_view().device_address().unwrap() + 400);
    // SAFETY: the memory outlives the alias, and conflicting work on the alias fails before it runs.
    let mut alias = unsafe { b.adopt::<u32>(address, 10, ()) }.unwrap();
    a.fill(&mut x, 1)
        .and_then(|()| b.wait(&a.record()?))
        .and_then(|()| b.fill(&mut alias, 2))
        .unwrap();
    a.fill(&mut x.slice_mut(..100).unwrap(), 3).unwrap();
    let_mistakes_show();
    crate::refused(
        a.fill(&mut x.slice_mut(..101).unwrap(), 3),
        gpu_runtime::ErrorKind::DeviceLost,
        &["nothing orders a fill on stream 2", "fill on stream 3"],
    );
    Ok(())
}

fn a_write_waits_for_each_of_very_many_streams(target: &Target) -> Result<(), Skip> {
    target.needs_speed()?;
    let device = target.open();
    for stalled in [0, 70, 149] {
        let all = streams::<150>(&device);
        let [mut x, mut y] = settled(&device, [1, 2]);
        let stall = Stall::new(&all[stalled])?;
        for (stream, mut part) in all.iter().zip(y.chunks_mut(1)) {
            stream.copy(&mut part, &x.slice(..1).unwrap()).unwrap();
        }
        device.stream().fill(&mut x, 3).unwrap();
        let_mistakes_show();
        stall.release();
        assert_all(&device.stream(), &y.slice(..150).unwrap(), 1);
    }
    Ok(())
}
