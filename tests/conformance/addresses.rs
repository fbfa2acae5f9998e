//! Looking addresses up, and copying between them.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use gpu_runtime::{Buffer, ErrorKind, MemcpyKind, MemoryKind, allocation_at};
use gpu_tests::{Case, Skip, Target, cases};

use crate::refused;

/// Calls `allocation_at` on every heap address that the suite frees, as a malloc interposer would. It aborts if the
/// runtime claims the address, or if the lookup allocates.
struct Interposer;

#[global_allocator]
static INTERPOSER: Interposer = Interposer;

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

// SAFETY: every allocation is the system's.
unsafe impl GlobalAlloc for Interposer {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller meets the same requirements.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        let before = ALLOCATIONS.get();
        if allocation_at(pointer as usize).is_some() || ALLOCATIONS.get() != before {
            std::process::abort();
        }
        // SAFETY: the caller meets the same requirements.
        unsafe { System.dealloc(pointer, layout) }
    }
}

fn address<T: gpu_runtime::Pod>(buffer: &Buffer<T>) -> Result<*mut u8, Skip> {
    buffer
        .as_view()
        .device_address()
        .map(|it| it as *mut u8)
        .ok_or(Skip("the device has no addresses"))
}

pub const CASES: &[Case] = cases![
    any_address_gives_its_live_buffer,
    a_raw_copy_finds_or_checks_its_direction,
    a_bad_raw_copy_is_refused_and_writes_nothing,
];

fn any_address_gives_its_live_buffer(target: &Target) -> Result<(), Skip> {
    let device = target.open();
    let describe =
        |address: usize| allocation_at(address).map(|it| (it.base(), it.size(), it.kind()));
    for shared in crate::shared::of_each_kind(&device, 10) {
        let base = shared.read().unwrap().as_ptr() as usize;
        assert_eq!(describe(base + 39), Some((base, 40, shared.kind())));
    }
    assert_eq!([0, usize::MAX, &raw const device as usize].map(describe), [None; 3]);
    for len in [1000, 999] {
        let buffer = device.stream().alloc::<u8>(len).unwrap();
        let base = address(&buffer)? as usize;
        let found = Some((base, len, MemoryKind::Device));
        assert_eq!([base, base + len - 1, base + len].map(describe), [found, found, None]);
        drop(buffer);
        assert_eq!(describe(base), None);
    }
    Ok(())
}

fn a_raw_copy_finds_or_checks_its_direction(target: &Target) -> Result<(), Skip> {
    use MemcpyKind::*;
    let stream = target.open().stream();
    for explicit in [false, true] {
        let first = stream.zeros::<u8>(8).unwrap();
        let second = stream.zeros::<u8>(8).unwrap();
        let a = address(&first)?;
        let b = address(&second)?;
        let kind = |kind| explicit.then_some(kind);
        let sent = [1u8, 2, 3, 4];
        let mut back = [0u8; 6];
        let mut last = [0u8; 6];
        // SAFETY: the buffers live throughout, and the host's ranges are within the arrays.
        unsafe {
            stream.copy_raw(a.wrapping_add(1), sent.as_ptr(), 4, kind(HostToDevice)).unwrap();
            stream
                .copy_raw_2d(
                    (b.wrapping_add(1), 4),
                    (a.wrapping_add(1), 2),
                    2,
                    2,
                    kind(DeviceToDevice),
                )
                .unwrap();
            stream
                .copy_raw_2d(
                    (back.as_mut_ptr(), 3),
                    (b.wrapping_add(1), 4),
                    2,
                    2,
                    kind(DeviceToHost),
                )
                .unwrap();
            stream.copy_raw(last.as_mut_ptr().add(1), back.as_ptr(), 5, kind(HostToHost)).unwrap();
        }
        assert_eq!(
            (stream.download(&second).unwrap(), last),
            (vec![0, 1, 2, 0, 0, 3, 4, 0], [0, 1, 2, 0, 3, 4])
        );
    }
    Ok(())
}

fn a_bad_raw_copy_is_refused_and_writes_nothing(target: &Target) -> Result<(), Skip> {
    let stream = target.open().stream();
    let other = target.open().stream();
    let buffer = stream.upload(&[7u8; 8]).unwrap();
    let mut host = [0u8; 16];
    let device = address(&buffer)?;
    let ram = host.as_mut_ptr();
    // SAFETY: the buffer lives throughout, and the host's ranges are within the array.
    unsafe {
        refused(
            stream.copy_raw(device, ram, 4, Some(MemcpyKind::DeviceToHost)),
            ErrorKind::InvalidValue,
            &["DeviceToHost", "source is ordinary"],
        );
        refused(
            stream.copy_raw(ram, device, 4, Some(MemcpyKind::HostToHost)),
            ErrorKind::InvalidValue,
            &["source is device memory"],
        );
        refused(
            stream.copy_raw(device.wrapping_add(5), ram, 4, None),
            ErrorKind::OutOfBounds,
            &["the destination"],
        );
        refused(stream.copy_raw(device.wrapping_add(1), device, 4, None), ErrorKind::Overlap, &[]);
        refused(
            stream.copy_raw(device, std::ptr::null(), 4, None),
            ErrorKind::InvalidValue,
            &["null"],
        );
        refused(
            stream.copy_raw_2d((device, 1), (ram, 2), 2, 2, None),
            ErrorKind::InvalidValue,
            &["pitch 1"],
        );
        refused(other.copy_raw(device, ram, 4, None), ErrorKind::WrongDevice, &[]);
    }
    assert_eq!((stream.download(&buffer).unwrap(), host), (vec![7; 8], [0; 16]));
    Ok(())
}
