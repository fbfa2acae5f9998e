//! Computes y = a * x + y on 256-bit integers that are held limb by limb in pitched memory, with the
//! device's allocator and copier replaced by ones that count, and compares the result with `num-bigint`'s.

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

struct CountingAllocator(Arc<dyn Allocator>, Arc<Counts>);

// SAFETY: every allocation is the inner allocator's.
unsafe impl Allocator for CountingAllocator {
    fn allocate(&self, kind: MemoryKind, bytes: usize) -> gpu_core::Result<Memory> {
        self.0.allocate(kind, bytes).inspect(|_| _ = self.1.allocations.fetch_add(1, Relaxed))
    }

    unsafe fn free(&self, memory: Memory) -> gpu_core::Result<()> {
        self.1.frees.fetch_add(1, Relaxed);
        // SAFETY: it came from the inner allocator.
        unsafe { self.0.free(memory) }
    }
}

struct CountingCopier(Arc<Counts>);

// SAFETY: every copy is the default one.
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
    let (a, x, y) = (random(LIMBS), random(LIMBS * COUNT), random(LIMBS * COUNT));

    let counts = Arc::new(Counts::default());
    let for_allocator = counts.clone();
    let device = Device::builder()
        .allocator(|inner| CountingAllocator(inner, for_allocator))
        .copier(CountingCopier(counts.clone()))
        .open()?;
    let (name, result) = (device.info().to_string(), axpy(&device, &a, &x, &y)?);
    device.close()?;

    let number = |limbs: &[u32], index: usize| {
        BigUint::new(limbs[index..].iter().copied().step_by(COUNT).collect())
    };
    let (factor, modulus) = (BigUint::new(a), BigUint::from(1_u32) << (32 * LIMBS));
    for index in 0..COUNT {
        let (found, expected) =
            (number(&result, index), (&factor * number(&x, index) + number(&y, index)) % &modulus);
        ensure!(found == expected, "number {index} is {found}, where it should be {expected}");
    }
    let [allocations, frees, up, down] =
        [&counts.allocations, &counts.frees, &counts.bytes_up, &counts.bytes_down]
            .map(|it| it.load(Relaxed));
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
    let (stream, kernel) = (device.stream(), device.compile(SOURCE)?.kernel("axpy")?);
    let packed = Layout::new([COUNT, LIMBS]);
    let upload = |limbs: &[u32]| -> Result<_> {
        let mut rows = stream.alloc_pitched::<u32>(COUNT, LIMBS)?;
        stream.copy_rect(rows.rect_mut(.., ..)?, Rect::new(limbs, packed)?)?;
        Ok(rows)
    };
    let (a, x, mut y) = (stream.upload(a)?, upload(x)?, upload(y)?);
    let args = (&a, &x, &mut y, x.pitch() as u64, LIMBS as u32, COUNT as u64);
    // SAFETY: the kernel keeps within `a`, and within the rows of two buffers of one shape and pitch.
    unsafe { stream.launch(&kernel, Grid::for_len(COUNT), args)? };

    let mut result = vec![0; LIMBS * COUNT];
    stream.copy_rect(RectMut::new(&mut result, packed)?, y.rect(.., ..)?)?;
    Ok(result)
}
