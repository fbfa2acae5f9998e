//! Pinned, mapped, managed and registered memory, and the guards on it.

use gpu_runtime::{Advice, Device, ErrorKind, Grid, Location, MemoryKind, SharedBuffer};
use gpu_tests::{Case, Skip, Stall, Target, cases, let_mistakes_show};

use crate::kernels::kernel;
use crate::{MIB, noise, refused};

const DOUBLE: &str = "KERNEL void twice(GLOBAL u32* p, u64 n) { GRID_LOOP(i, n) p[i] *= 2; }";

/// Allocates a buffer of each kind that the device supports, and checks that the other kinds fail.
pub fn of_each_kind(device: &Device, len: usize) -> Vec<SharedBuffer<u32>> {
    let allocate =
        |kind| match (device.stream().alloc_shared(kind, len), device.info().has_memory_kind(kind))
        {
            (buffer, true) => Some(buffer.unwrap()),
            (refusal, false) => {
                (refused(refusal, ErrorKind::Unsupported, &[&format!("{kind:?}")]), None).1
            }
        };
    [MemoryKind::Pinned, MemoryKind::Mapped, MemoryKind::Managed]
        .into_iter()
        .filter_map(allocate)
        .collect()
}

pub const CASES: &[Case] = cases![
    each_kind_starts_zeroed_and_takes_every_copy,
    each_kind_is_aligned_for_any_element_up_to_256_bytes,
    kernels_reach_mapped_and_managed_memory_but_not_pinned,
    pinned_copies_return_at_once_and_guards_wait_for_them,
    a_dropped_source_still_arrives,
    an_open_or_forgotten_guard_keeps_the_device_out,
    a_registered_vec_is_used_in_place_and_given_back,
    advice_and_prefetch_keep_the_contents,
    a_double_buffered_loop_uploads_ahead_of_a_stalled_kernel,
];

fn each_kind_starts_zeroed_and_takes_every_copy(target: &Target) {
    let device = target.open();
    let stream = device.stream();
    of_each_kind(&device, 6).iter_mut().for_each(|dirty| dirty.write().unwrap().fill(9));
    for mut shared in of_each_kind(&device, 6) {
        assert_eq!(*shared.read().unwrap(), [0; 6]);
        shared.write().unwrap()[0] = 1;
        stream.copy(&mut shared.slice_mut(1..2).unwrap(), &[2]).unwrap();
        stream.copy(&mut shared.slice_mut(2..3).unwrap(), &stream.upload(&[3]).unwrap()).unwrap();
        stream.fill(&mut shared.slice_mut(3..5).unwrap(), 4).unwrap();
        stream.copy_within(&mut shared, ..1, 5).unwrap();
        let mut on_device = stream.alloc(6).unwrap();
        stream.copy(&mut on_device, &shared).unwrap();
        let expected = [1, 2, 3, 4, 4, 1];
        assert_eq!(
            (stream.download(&on_device).unwrap(), stream.download(&shared).unwrap()),
            (expected.to_vec(), expected.to_vec())
        );
        assert_eq!(shared.into_vec().unwrap(), expected);
    }
    of_each_kind(&device, 0).iter().for_each(|empty| assert!(empty.read().unwrap().is_empty()));
    refused(stream.alloc_shared::<u8>(MemoryKind::Device, 1), ErrorKind::InvalidValue, &["alloc"]);
}

fn each_kind_is_aligned_for_any_element_up_to_256_bytes(target: &Target) {
    #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(C, align(256))]
    struct Line([u64; 32]);

    let device = target.open();
    let stream = device.stream();
    for kind in [MemoryKind::Pinned, MemoryKind::Mapped, MemoryKind::Managed]
        .into_iter()
        .filter(|&it| device.info().has_memory_kind(it))
    {
        // Each buffer is large enough for its own chunk. There are several, as one may be aligned by chance.
        let mut buffers: Vec<_> = (1..=4)
            .map(|size| stream.alloc_shared::<Line>(kind, size * 3 * MIB / 256).unwrap())
            .collect();
        for shared in &mut buffers {
            shared.write().unwrap().fill(Line([7; 32]));
            let mut on_device = stream.alloc::<Line>(shared.len()).unwrap();
            stream.copy(&mut on_device, &*shared).unwrap();
            assert!(
                stream.download(&on_device).unwrap().iter().all(|line| line.0 == [7; 32]),
                "{kind:?}"
            );
        }
    }
}

fn kernels_reach_mapped_and_managed_memory_but_not_pinned(target: &Target) {
    let device = target.open();
    let stream = device.stream();
    let twice = kernel(&device, DOUBLE);
    for mut shared in of_each_kind(&device, 1000) {
        shared.write().unwrap().fill(21);
        let kind = shared.kind();
        let address = shared.as_view().device_address();
        // SAFETY: the buffer has 1000 elements.
        let launched =
            unsafe { stream.launch(&twice, Grid::for_len(1000), (&mut shared, 1000u64)) };
        if kind == MemoryKind::Pinned {
            refused(launched, ErrorKind::ArgumentMismatch, &["parameter 1", "pinned"]);
            assert_eq!(address, None);
        } else {
            launched.unwrap();
            assert!(*shared.read().unwrap() == [42; 1000] && address.unwrap() % 256 == 0);
        }
    }
}

fn pinned_copies_return_at_once_and_guards_wait_for_them(target: &Target) -> Result<(), Skip> {
    let device = target.open();
    let stream = device.new_stream().unwrap();
    let [mut sent, mut back] =
        [(); 2].map(|()| stream.alloc_shared::<u8>(MemoryKind::Pinned, 20 * MIB).unwrap());
    let data = noise(20 * MIB, 1);
    let mut on_device = stream.alloc(20 * MIB).unwrap();
    sent.write().unwrap().copy_from_slice(&data);
    let stall = Stall::new(&stream)?;
    stream.copy(&mut on_device, &sent).unwrap();
    stream.copy(&mut back, &on_device).unwrap();
    assert!(*sent.read().unwrap() == data, "a read waits for no read");
    std::thread::scope(|scope| {
        scope.spawn(|| sent.write().unwrap().fill(0));
        scope.spawn(|| assert!(*back.read().unwrap() == data));
        let_mistakes_show();
        stall.release();
    });
    Ok(())
}

fn a_dropped_source_still_arrives(target: &Target) -> Result<(), Skip> {
    // The source fills its chunk, and the pool cannot grow, so its block must be reused.
    const LEN: usize = 2 * MIB / 4;
    let (builder, probe) = target.probed();
    let stream = builder.open().unwrap().new_stream().unwrap();
    let mut sent = stream.alloc_shared::<u32>(MemoryKind::Pinned, LEN).unwrap();
    let mut on_device = stream.alloc(LEN).unwrap();
    sent.write().unwrap().fill(5);
    let stall = Stall::new(&stream)?;
    stream.copy(&mut on_device, &sent).unwrap();
    drop(sent);
    probe.fail("allocate", 0, ErrorKind::OutOfMemory);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            stream.alloc_shared::<u32>(MemoryKind::Pinned, LEN).unwrap().write().unwrap().fill(6)
        });
        let_mistakes_show();
        stall.release();
    });
    assert!(!probe.disarm() && stream.download(&on_device).unwrap() == vec![5; LEN]);
    Ok(())
}

fn an_open_or_forgotten_guard_keeps_the_device_out(target: &Target) {
    let device = target.open();
    let stream = device.stream();
    let twice = kernel(&device, DOUBLE);
    for mut shared in of_each_kind(&device, 1) {
        if shared.kind().is_device_accessible() {
            let guard = shared.read().unwrap();
            // SAFETY: the buffer has one element.
            let launch = || unsafe { stream.launch(&twice, Grid::for_len(1), (&shared, 1u64)) };
            refused(launch(), ErrorKind::InUse, &["guard"]);
            drop(guard);
            launch().unwrap();
        }
        std::mem::forget(shared.write().unwrap());
        refused(stream.copy(&mut stream.alloc(1).unwrap(), &shared), ErrorKind::InUse, &[]);
    }
}

fn a_registered_vec_is_used_in_place_and_given_back(target: &Target) -> Result<(), Skip> {
    let device = target.open();
    let stream = device.stream();
    let mut elements = vec![3u32; 100_000];
    let address = elements.as_ptr();
    if !device.info().can_register_memory() {
        refused(stream.register(&mut elements), ErrorKind::Unsupported, &["register"]);
        assert_eq!(elements.len(), 100_000);
        return Ok(());
    }
    let mut shared = stream.register(&mut elements).unwrap();
    assert_eq!(
        gpu_runtime::allocation_at(address as usize + 7).map(|it| it.kind()),
        Some(MemoryKind::Pinned)
    );
    stream.copy(&mut shared.slice_mut(1..).unwrap(), &stream.zeros(99_999).unwrap()).unwrap();
    let elements = shared.into_vec().unwrap();
    assert!(elements.as_ptr() == address && elements[0] == 3 && elements[1..] == [0; 99_999]);
    assert_eq!(gpu_runtime::allocation_at(address as usize), None);
    assert!(stream.register::<u8>(&mut Vec::new()).unwrap().is_empty());
    Ok(())
}

fn advice_and_prefetch_keep_the_contents(target: &Target) -> Result<(), Skip> {
    let device = target.open();
    let stream = device.stream();
    let plain = device.stream().zeros::<u32>(1).unwrap();
    if !device.info().takes_memory_advice() {
        refused(stream.prefetch(&plain, Location::Device), ErrorKind::Unsupported, &[]);
        refused(stream.advise(&plain, Advice::Reset), ErrorKind::Unsupported, &[]);
        return Err(Skip("the driver takes no advice"));
    }
    refused(stream.prefetch(&plain, Location::Device), ErrorKind::InvalidValue, &["Managed"]);
    let mut managed = stream.alloc_shared::<u32>(MemoryKind::Managed, 100_000).unwrap();
    managed.write().unwrap().fill(8);
    for (advice, side) in [
        (Advice::ReadMostly, Location::Device),
        (Advice::Prefer(Location::Host), Location::Host),
        (Advice::Reset, Location::Device),
    ] {
        stream.advise(&managed, advice).unwrap();
        stream.prefetch(&managed, side).unwrap();
        assert!(*managed.read().unwrap() == [8; 100_000]);
    }
    Ok(())
}

fn a_double_buffered_loop_uploads_ahead_of_a_stalled_kernel(target: &Target) -> Result<(), Skip> {
    let device = target.open();
    let twice = kernel(&device, DOUBLE);
    let [up, run, down] = [(); 3].map(|()| device.new_stream().unwrap());
    let pinned = || up.alloc_shared::<u32>(MemoryKind::Pinned, 1000).unwrap();
    let mut sets = [(); 2].map(|()| (pinned(), up.alloc::<u32>(1000).unwrap(), pinned()));
    for round in 1..=3 {
        let stall = Stall::new(&run)?;
        for (input, work, output) in &mut sets {
            input.write().unwrap().fill(round);
            up.copy(work, input).unwrap();
            // SAFETY: the buffer has 1000 elements.
            unsafe { run.launch(&twice, Grid::for_len(1000), (&mut *work, 1000u64)) }.unwrap();
            down.copy(output, work).unwrap();
        }
        up.synchronize().unwrap();
        stall.release();
        sets.iter().for_each(|(.., output)| assert!(*output.read().unwrap() == [2 * round; 1000]));
    }
    Ok(())
}
