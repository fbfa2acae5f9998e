//! Computes y = a * x + y on 256-bit integers, and compares the result with `num-bigint`'s.
//!
//! The integers are stored in pitched memory, with one row for each 32-bit limb. The example also replaces the device's
//! allocator and copier with wrappers that count the allocations and the bytes copied.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::{Result, ensure};
use gpu_core::{Allocator, Copier, MemcpyKind, Memory, MemoryKind, Transfer};
use gpu_runtime::{Device, Grid, Layout, Rect, RectMut};
use num_bigint::BigUint;

const SOURCE: &str = include_str!("bignum_axpy.c");
const LIMBS: usize = 8;
const COUNT: usize = 5001;

#[derive(Default)]
struct Counts {
    allocations: AtomicUsize,
    frees: AtomicUsize,
    bytes_up: AtomicUsize,
    bytes_down: AtomicUsize,
}

struct CountingAllocator {
    inner: Arc<dyn Allocator>,
    counts: Arc<Counts>,
}

// SAFETY: every allocation comes unchanged from the inner allocator.
unsafe impl Allocator for CountingAllocator {
    fn allocate(&self, kind: MemoryKind, bytes: usize) -> gpu_core::Result<Memory> {
        let memory = self.inner.allocate(kind, bytes)?;
        self.counts.allocations.fetch_add(1, Relaxed);
        Ok(memory)
    }

    unsafe fn free(&self, memory: Memory) -> gpu_core::Result<()> {
        self.counts.frees.fetch_add(1, Relaxed);
        // SAFETY: the memory came from the inner allocator, and the caller guarantees that it is unused.
        unsafe { self.inner.free(memory) }
    }
}

struct CountingCopier(Arc<Counts>);

// SAFETY: every copy is passed unchanged to the default copier.
unsafe impl Copier for CountingCopier {
    unsafe fn copy(
        &self,
        transfer: &Transfer<'_>,
        default: &dyn Fn(&Transfer<'_>) -> gpu_core::Result<()>,
    ) -> gpu_core::Result<()> {
        let bytes = transfer.rows().width * transfer.rows().rows;
        match transfer.kind() {
            MemcpyKind::HostToDevice => _ = self.0.bytes_up.fetch_add(bytes, Relaxed),
            MemcpyKind::DeviceToHost => _ = self.0.bytes_down.fetch_add(bytes, Relaxed),
            _ => {}
        }
        default(transfer)
    }
}

fn main() -> Result<()> {
    let random =
        |len: usize| std::iter::repeat_with(|| fastrand::u32(..)).take(len).collect::<Vec<u32>>();
    let a = random(LIMBS);
    let x = random(LIMBS * COUNT);
    let y = random(LIMBS * COUNT);

    let counts = Arc::new(Counts::default());
    let allocator_counts = counts.clone();
    let device = Device::builder()
        .allocator(|inner| CountingAllocator { inner, counts: allocator_counts })
        .copier(CountingCopier(counts.clone()))
        .open()?;
    let name = device.info().to_string();
    let result = axpy(&device, &a, &x, &y)?;
    device.close()?;

    let number = |limbs: &[u32], index: usize| {
        BigUint::new(limbs[index..].iter().copied().step_by(COUNT).collect())
    };
    let factor = BigUint::new(a);
    let modulus = BigUint::from(1_u32) << (32 * LIMBS);
    for index in 0..COUNT {
        let found = number(&result, index);
        let expected = (&factor * number(&x, index) + number(&y, index)) % &modulus;
        ensure!(found == expected, "number {index} is {found}, but should be {expected}");
    }
    let allocations = counts.allocations.load(Relaxed);
    let frees = counts.frees.load(Relaxed);
    let up = counts.bytes_up.load(Relaxed);
    let down = counts.bytes_down.load(Relaxed);
    println!("{COUNT} numbers of {} bits on {name} match num-bigint", 32 * LIMBS);
    println!("{allocations} allocations, {frees} frees, {up} bytes up, {down} bytes down");
    ensure!(allocations == frees, "memory was leaked");
    ensure!(
        (up, down) == (4 * LIMBS * (2 * COUNT + 1), 4 * LIMBS * COUNT),
        "the copier missed some bytes"
    );
    Ok(())
}

fn axpy(device: &Device, a: &[u32], x: &[u32], y: &[u32]) -> Result<Vec<u32>> {
    let stream = device.stream();
    let kernel = device.compile(SOURCE)?.kernel("axpy")?;
    let packed = Layout::new([COUNT, LIMBS]);
    let upload = |limbs: &[u32]| -> Result<_> {
        let mut rows = stream.alloc_pitched::<u32>(COUNT, LIMBS)?;
        stream.copy_rect(rows.rect_mut(.., ..)?, Rect::new(limbs, packed)?)?;
        Ok(rows)
    };
    let a = stream.upload(a)?;
    let x = upload(x)?;
    let mut y = upload(y)?;
    let args = (&a, &x, &mut y, x.pitch() as u64, LIMBS as u32, COUNT as u64);
    // SAFETY: the kernel stays within `a` and within the rows of `x` and `y`, which have the same shape and pitch.
    unsafe { stream.launch(&kernel, Grid::for_len(COUNT), args)? };

    let mut result = vec![0; LIMBS * COUNT];
    stream.copy_rect(RectMut::new(&mut result, packed)?, y.rect(.., ..)?)?;
    Ok(result)
}
