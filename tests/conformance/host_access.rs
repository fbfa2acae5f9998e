//! Work on memory that is lent out or under a host guard. It must fail before its first write, and only on a conflict.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{Sender, channel};

use gpu_core::{Copier, Transfer};
use gpu_runtime::{
    DeviceBuilder, ErrorKind, Grid, Layout, MemoryKind, Rect, RectMut, Result, ViewMut,
};
use gpu_tests::{Case, Edited, Skip, Stall, Target, cases, let_mistakes_show};

use crate::kernels::kernel;
use crate::{MIB, refused};

/// Makes the runtime treat the target's managed memory as coarse-grained SVM, which is safe on any device.
fn coarse(target: &Target, builder: DeviceBuilder) -> Result<DeviceBuilder, Skip> {
    if !target.open().info().has_memory_kind(MemoryKind::Managed) {
        return Err(Skip("the device has no managed memory"));
    }
    let backend = Edited::new(target.bare_backend(), |it| it.maps_managed_memory = true);
    Ok(builder.backend(Arc::new(backend)))
}

/// A copier that signals when a copy has passed its checks, and then sleeps before it enqueues the copy.
struct Slow {
    entered: Sender<()>,
    enqueued: Arc<AtomicBool>,
}

// SAFETY: every copy is passed unchanged to the default copier.
unsafe impl Copier for Slow {
    unsafe fn copy(
        &self,
        transfer: &Transfer<'_>,
        default: &dyn Fn(&Transfer<'_>) -> Result<()>,
    ) -> Result<()> {
        let _ = self.entered.send(());
        let_mistakes_show();
        default(transfer).inspect(|()| self.enqueued.store(true, SeqCst))
    }
}

pub const CASES: &[Case] = cases![
    a_refused_fill_writes_nothing,
    a_refused_batch_writes_nothing,
    a_refused_rectangle_writes_nothing_with_no_staging_memory,
    a_refused_launch_does_not_run,
    a_peer_copy_is_refused_whole_if_either_side_is_lent,
    a_batch_passes_over_a_loan_between_its_pieces,
    a_small_batch_does_not_wait_for_work_between_its_pieces,
    coarse_svm_is_not_mapped_under_a_copy_that_is_being_enqueued,
    coarse_svm_is_mapped_only_while_its_whole_allocation_is_idle,
    very_many_loans_each_keep_the_device_off_their_own_bytes,
];

fn a_refused_fill_writes_nothing(target: &Target) {
    let stream = target.open().stream();
    let mut on_device = stream.zeros::<[u32; 3]>(100_000).unwrap();
    let mut pinned = stream.alloc_shared::<[u32; 3]>(MemoryKind::Pinned, 100_000).unwrap();
    for mut view in [on_device.as_view_mut(), pinned.as_view_mut()] {
        let loan = view.slice(99_999..).unwrap().lend().unwrap();
        refused(stream.fill(&mut view, [1, 2, 3]), ErrorKind::InUse, &["loan"]);
        drop(loan);
        assert!(stream.download(&view).unwrap().iter().all(|it| *it == [0; 3]));
    }
}

fn a_refused_batch_writes_nothing(target: &Target) {
    let stream = target.open().stream();
    // Two copies are enqueued one by one. Twenty small copies are packed together, and a large one follows them.
    for lens in [vec![4; 2], [vec![4; 20], vec![100_000]].concat()] {
        let mut buffers: Vec<_> =
            lens.iter().map(|&len| stream.upload(&vec![1u8; len]).unwrap()).collect();
        let mut slices: Vec<_> = lens.iter().map(|&len| vec![2u8; len]).collect();
        let loan = buffers.last_mut().unwrap().as_view_mut().lend_mut().unwrap();
        refused(
            stream.upload_many(
                buffers.iter_mut().map(ViewMut::from).zip(slices.iter().map(Vec::as_slice)),
            ),
            ErrorKind::InUse,
            &[],
        );
        refused(
            stream.download_many(
                slices.iter_mut().map(Vec::as_mut_slice).zip(buffers.iter().map(Into::into)),
            ),
            ErrorKind::InUse,
            &[],
        );
        drop(loan);
        assert!(slices.iter().flatten().all(|&it| it == 2));
        assert!(buffers.iter().flat_map(|it| stream.download(it).unwrap()).all(|it| it == 1));
    }
}

fn a_refused_rectangle_writes_nothing_with_no_staging_memory(target: &Target) -> Result<(), Skip> {
    target.needs_speed()?;
    let (builder, probe) = target.probed();
    let stream = builder.stage_large_copies(true).open().unwrap().stream();
    let mut buffer = stream.zeros::<u8>(5 * MIB).unwrap();
    let source = vec![1u8; 10 * MIB];
    let loan = buffer.slice(5 * MIB - 1..).unwrap().lend().unwrap();
    let rows = Layout::new([MIB, 5]);
    probe.fail("allocate", 0, ErrorKind::OutOfMemory);
    let copied = stream.copy_rect(
        RectMut::new(&mut buffer, rows).unwrap(),
        Rect::new(&source, rows.pitch(2 * MIB)).unwrap(),
    );
    refused(copied, ErrorKind::InUse, &[]);
    drop(loan);
    assert_eq!(stream.get(&buffer, 0).unwrap(), 0);
    Ok(())
}

fn a_refused_launch_does_not_run(target: &Target) {
    let device = target.open();
    let stream = device.stream();
    let both = kernel(&device, "KERNEL void both(GLOBAL u32* a, GLOBAL u32* b) { *a = *b = 1; }");
    let [mut a, mut b] = [(); 2].map(|()| stream.zeros::<u32>(2).unwrap());
    let loan = b.as_view().lend().unwrap();
    // SAFETY: each view has an element. Without SVM the second reaches the kernel through a copy.
    refused(
        unsafe { stream.launch(&both, Grid::new([1], [1]), (&mut a, b.slice_mut(1..).unwrap())) },
        ErrorKind::InUse,
        &[],
    );
    drop(loan);
    assert_eq!(stream.download(&a).unwrap(), [0; 2]);
}

fn a_peer_copy_is_refused_whole_if_either_side_is_lent(target: &Target) {
    let stream = target.open().stream();
    for theirs in [
        target.open().stream(),
        gpu_runtime::Device::builder().select("host").open().unwrap().stream(),
    ] {
        let mut dst = stream.zeros::<u8>(33 * MIB).unwrap();
        let mut src = theirs.upload(&vec![1u8; 33 * MIB]).unwrap();
        for lends_source in [true, false] {
            let lent = if lends_source { &mut src } else { &mut dst };
            let loan = lent.slice_mut(33 * MIB - 1..).unwrap().lend_mut().unwrap();
            refused(stream.copy_peer(&mut dst, &src), ErrorKind::InUse, &[]);
            drop(loan);
            assert_eq!(stream.get(&dst, 0).unwrap(), 0);
        }
    }
}

fn a_batch_passes_over_a_loan_between_its_pieces(target: &Target) {
    let stream = target.open().stream();
    for pieces in [10, 200] {
        let mut buffer = stream.zeros::<u32>(2 * pieces).unwrap();
        let mut back = vec![0; pieces];
        let loan = buffer.slice_mut(3..4).unwrap().lend_mut().unwrap();
        stream
            .upload_many(buffer.chunks_mut(1).step_by(2).zip(std::iter::repeat(&[5][..])))
            .unwrap();
        stream
            .download_many(back.chunks_mut(1).zip(buffer.as_view().chunks(1).step_by(2)))
            .unwrap();
        drop(loan);
        assert_eq!(
            (back, stream.download(&buffer).unwrap()),
            (vec![5; pieces], [5, 0].repeat(pieces))
        );
    }
}

fn a_small_batch_does_not_wait_for_work_between_its_pieces(target: &Target) -> Result<(), Skip> {
    let device = target.open();
    let stream = device.stream();
    let other = device.new_stream().unwrap();
    let mut buffer = stream.zeros::<u32>(20).unwrap();
    let mut back = [1; 10];
    stream.download_many(back.chunks_mut(1).zip(buffer.as_view().chunks(1).step_by(2))).unwrap();
    let stall = Stall::new(&other)?;
    other.fill(&mut buffer.slice_mut(3..4).unwrap(), 9).unwrap();
    stream.download_many(back.chunks_mut(1).zip(buffer.as_view().chunks(1).step_by(2))).unwrap();
    stall.release();
    assert_eq!(back, [0; 10]);
    Ok(())
}

fn coarse_svm_is_not_mapped_under_a_copy_that_is_being_enqueued(
    target: &Target,
) -> Result<(), Skip> {
    let (entered, copy_has_begun) = channel();
    let enqueued = Arc::new(AtomicBool::new(false));
    let builder =
        coarse(target, target.builder())?.copier(Slow { entered, enqueued: enqueued.clone() });
    let stream = builder.open().unwrap().stream();
    let managed = stream.alloc_shared::<u32>(MemoryKind::Managed, 64).unwrap();
    let mut copy = stream.alloc(64).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| stream.copy(&mut copy, &managed).unwrap());
        copy_has_begun.recv().unwrap();
        let _guard = managed.read().unwrap();
        assert!(enqueued.load(SeqCst));
    });
    Ok(())
}

fn coarse_svm_is_mapped_only_while_its_whole_allocation_is_idle(
    target: &Target,
) -> Result<(), Skip> {
    let (builder, probe) = target.probed();
    let stream = coarse(target, builder)?.open().unwrap().stream();
    let allocate = |len| stream.alloc_shared::<u32>(MemoryKind::Managed, len).unwrap();
    drop(allocate(1000));
    let before = probe.calls("allocate");
    let [mut first, _second, _reused] = [100, 100, 1000].map(allocate);
    assert_eq!(probe.calls("allocate") - before, 2, "each buffer has an allocation to itself");

    let (mut left, mut right) = first.split_at_mut(50).unwrap();
    let loan = left.lend_mut().unwrap();
    refused(stream.fill(&mut right, 1), ErrorKind::InUse, &[]);
    drop((right.lend_mut().unwrap(), loan));
    stream.fill(&mut right, 1).unwrap();
    let _loan = left.lend_mut().unwrap();
    assert!(stream.is_idle().unwrap());
    Ok(())
}

fn very_many_loans_each_keep_the_device_off_their_own_bytes(target: &Target) {
    let stream = target.open().stream();
    let mut buffer = stream.zeros::<u8>(4000).unwrap();
    let mut loans: Vec<_> =
        buffer.chunks_mut(1).step_by(2).map(|mut it| it.lend_mut().unwrap()).collect();
    let twice = [(); 2].map(|()| buffer.slice(1..2).unwrap().lend().unwrap());
    refused(buffer.slice(3..5).unwrap().lend(), ErrorKind::InUse, &[]);
    drop(loans.remove(1000));
    let [first, second] = twice;
    drop(first);
    let mut is_free = |at: usize| stream.set(&mut buffer, at, 1).is_ok();
    assert_eq!(
        [0, 1, 3, 1998, 2000, 3998].map(&mut is_free),
        [false, false, true, false, true, false]
    );
    drop((loans, second));
    stream.fill(&mut buffer, 2).unwrap();
}
