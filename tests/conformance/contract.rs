//! The traits of `gpu-core`, as used by code that wraps a backend or replaces its allocator or copier.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use gpu_core::{
    Allocator, Copier, Endpoint, MemcpyKind, Memory, MemoryKind, Priority, Result, Transfer,
};
use gpu_runtime::{ErrorKind, Layout, Rect, RectMut};
use gpu_tests::{Case, Target, cases};

struct Counting(Arc<dyn Allocator>, Arc<AtomicUsize>);

// SAFETY: every allocation is the inner allocator's.
unsafe impl Allocator for Counting {
    fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<Memory> {
        self.0.allocate(kind, bytes).inspect(|_| _ = self.1.fetch_add(1, Relaxed))
    }

    unsafe fn free(&self, memory: Memory) -> Result<()> {
        self.1.fetch_sub(1, Relaxed);
        // SAFETY: it came from the inner allocator.
        unsafe { self.0.free(memory) }
    }
}

struct Logging(Arc<Mutex<Vec<(MemcpyKind, usize, usize)>>>);

// SAFETY: every copy is passed to the default copier.
unsafe impl Copier for Logging {
    unsafe fn copy(
        &self,
        transfer: &Transfer<'_>,
        default: &dyn Fn(&Transfer<'_>) -> Result<()>,
    ) -> Result<()> {
        self.0.lock().unwrap().push((transfer.kind(), transfer.rows().width, transfer.rows().rows));
        default(transfer)
    }
}

pub const CASES: &[Case] = cases![
    every_memory_kind_is_aligned_and_takes_copies,
    a_replaced_allocator_makes_and_frees_the_memory,
    a_replaced_copier_sees_each_direction_and_shape,
];

fn every_memory_kind_is_aligned_and_takes_copies(target: &Target) {
    let backend = target.bare_backend();
    let name = target.open().info().name().to_owned();
    let device =
        backend.discover().unwrap().devices.into_iter().find(|it| it.name == name).unwrap();
    let context = backend.open(&device).unwrap();
    let queue = context.create_queue(Priority::Normal).unwrap();
    for kind in [MemoryKind::Device, MemoryKind::Pinned, MemoryKind::Mapped, MemoryKind::Managed] {
        let memory = match context.allocate(kind, 1000) {
            Err(error) if error.kind() == ErrorKind::Unsupported && kind != MemoryKind::Device => {
                continue;
            }
            outcome => outcome.unwrap(),
        };
        assert_eq!(
            (memory.kind(), memory.host_pointer().is_some()),
            (kind, kind.is_host_accessible())
        );
        assert!(memory.size() >= 1000 && memory.device_address().is_none_or(|at| at % 256 == 0));
        if kind == MemoryKind::Pinned && device.argument_alignment.is_some() {
            // SAFETY: no work has used the memory. A device without addresses cannot queue a host-to-host copy.
            unsafe { context.free(memory) }.unwrap();
            continue;
        }
        let mut sent = [1u8, 2, 3];
        let mut back = [0u8; 3];
        let there = Endpoint::Memory(&memory, 997);
        // SAFETY: the ranges are in bounds, and outlive the wait.
        unsafe {
            context
                .copy(&Transfer::linear(queue, there, Endpoint::Host(sent.as_mut_ptr()), 3))
                .unwrap();
            context
                .copy(&Transfer::linear(queue, Endpoint::Host(back.as_mut_ptr()), there, 3))
                .unwrap();
            context.wait_for_queue(queue).unwrap();
            context.free(memory).unwrap();
        }
        assert_eq!(back, sent, "{kind:?}");
    }
    // SAFETY: the queue is not used again.
    unsafe { context.release_queue(queue) }.unwrap();
}

fn a_replaced_allocator_makes_and_frees_the_memory(target: &Target) {
    let live = Arc::new(AtomicUsize::new(0));
    let counter = live.clone();
    let device = target.builder().allocator(|inner| Counting(inner, counter)).open().unwrap();
    let buffer = device.stream().zeros::<u8>(100).unwrap();
    assert_eq!(live.load(Relaxed), 1);
    drop((device, buffer));
    assert_eq!(live.load(Relaxed), 0);
}

fn a_replaced_copier_sees_each_direction_and_shape(target: &Target) {
    let log = Arc::default();
    let stream = target.builder().copier(Logging(Arc::clone(&log))).open().unwrap().stream();
    let mut buffer = stream.upload(&[1u16, 2, 3]).unwrap();
    stream.copy_within(&mut buffer, ..1, 2).unwrap();
    assert_eq!(stream.download(&buffer).unwrap(), [1, 2, 1]);

    let mut tall = stream.alloc::<u8>(2000).unwrap();
    let mut host = [0u8; 2000];
    let column = Layout::new([1, 1000]).pitch(2);
    stream
        .copy_rect(RectMut::new(&mut tall, column).unwrap(), Rect::new(&[5; 2000], column).unwrap())
        .unwrap();
    stream
        .copy_rect_within(
            RectMut::new(&mut tall, Layout::new([2, 1000])).unwrap(),
            [0..1, 0..1000, 0..1],
            [1, 0, 0],
        )
        .unwrap();
    stream
        .copy_rect(
            RectMut::new(&mut host, column).unwrap(),
            Rect::new(&tall.slice(1..).unwrap(), column).unwrap(),
        )
        .unwrap();
    assert!(host == *[5, 0].repeat(1000));

    let kinds = [MemcpyKind::HostToDevice, MemcpyKind::DeviceToDevice, MemcpyKind::DeviceToHost];
    let expected =
        kinds.iter().cycle().zip([(6, 1), (2, 1), (6, 1), (1, 1000), (1, 1000), (1, 1000)]);
    assert_eq!(
        *log.lock().unwrap(),
        expected.map(|(&kind, (width, rows))| (kind, width, rows)).collect::<Vec<_>>()
    );
}
