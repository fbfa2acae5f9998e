//! Staged copies whose host's side is not memory, and can fail, as a file can. They run on the host backend.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use gpu_core::{Backend, Error, ErrorKind, Priority};

use super::*;
use crate::compiler::KernelCache;
use crate::driver::{Driver, Routines};
use crate::memory::{Extent, PoolSettings, Pools, ScratchSource};
use crate::transfer::plan::staging;
use crate::transfer::{TransferEngine, TransferSettings, Transfers};

const MIB: usize = 1 << 20;
/// One piece, several pieces in one slot, and more slots than the engine has.
const SIZES: [usize; 3] = [1000, MIB + 1, 13 * MIB + 5];

/// Bytes behind a lock, of which the one at `bad` can be neither read nor written.
struct FakeFile {
    bytes: Mutex<Vec<u8>>,
    bad: Option<usize>,
}

impl HostSide for FakeFile {
    unsafe fn copy(
        &self,
        direction: Direction,
        range: Range<usize>,
        slot: *mut u8,
        _: bool,
    ) -> Result<()> {
        if let Some(bad) = self.bad.filter(|bad| range.contains(bad)) {
            return Err(Error::new(ErrorKind::Io, format!("byte {bad} is bad")));
        }
        let part = &mut self.bytes.lock().unwrap()[range];
        let (dst, src) = direction.dst_and_src(slot, part.as_mut_ptr());
        // SAFETY: the caller vouches for the slot, which is as long as the part.
        unsafe { dst.copy_from_nonoverlapping(src, part.len()) };
        Ok(())
    }
}

/// Runs `test` with `bytes` of device memory, once with two slots and once with none.
fn with_device_memory(bytes: usize, test: impl Fn(Transfers<'_>, Extent<'_>)) {
    for staging_limit in [2 * TUNING.slot_bytes, 0] {
        let backend = gpu_host::Host::default();
        let properties = backend.discover().unwrap().devices.remove(0);
        let context = backend.open(&properties).unwrap();
        let routines = Routines { allocator: context.clone(), copier: None, context };
        let driver = Arc::new(Driver::new("host", None, properties, routines));
        let timeline = Timeline::open(&driver, Priority::Normal, None).unwrap();
        let pools = Pools::new(
            &driver,
            PoolSettings {
                limit: usize::MAX,
                is_off: false,
                is_expandable: false,
                hides_chunks: false,
            },
        );
        let cache = pools.device().new_stream_cache(&timeline);
        let settings =
            TransferSettings { staging_limit: Some(staging_limit), ..Default::default() };
        let engine = TransferEngine::new(driver, KernelCache::off(), &settings);
        let scratch = ScratchSource { pools: &pools, cache: &cache };
        test(engine.on(&timeline, scratch), scratch.allocate(bytes).unwrap().extent());
        timeline.synchronize().unwrap();
        timeline.close();
    }
}

fn copy(
    transfers: Transfers<'_>,
    extent: Extent<'_>,
    file: &FakeFile,
    direction: Direction,
) -> Result<()> {
    let staging = staging(extent.bytes, direction, &transfers.engine.device, &TUNING);
    let parts = [Part::whole(extent)];
    let device = DeviceSide::new(transfers, &parts, direction);
    // SAFETY: the file is as long as the extent, and guards its own bytes.
    unsafe { StagedCopy { device, host: file, staging }.run() }
}

fn assert_round_trip(transfers: Transfers<'_>, extent: Extent<'_>) {
    let expected: Vec<u8> = (0..251).cycle().take(extent.bytes).collect();
    let source = FakeFile { bytes: Mutex::new(expected.clone()), bad: None };
    let destination = FakeFile { bytes: Mutex::new(vec![0; extent.bytes]), bad: None };
    copy(transfers, extent, &source, Direction::Upload).unwrap();
    copy(transfers, extent, &destination, Direction::Download).unwrap();
    assert!(destination.bytes.into_inner().unwrap() == expected);
}

#[test]
fn a_host_side_that_is_not_memory_makes_a_round_trip() {
    for bytes in SIZES {
        with_device_memory(bytes, assert_round_trip);
    }
}

#[test]
fn an_error_from_the_host_side_ends_the_copy_and_later_copies_work() {
    for bytes in SIZES {
        with_device_memory(bytes, |transfers, extent| {
            for bad in [0, bytes / 2, bytes - 1] {
                let file = FakeFile { bytes: Mutex::new(vec![0; bytes]), bad: Some(bad) };
                for direction in [Direction::Upload, Direction::Download] {
                    let error = copy(transfers, extent, &file, direction).unwrap_err();
                    assert_eq!(error.kind(), ErrorKind::Io);
                    assert_eq!(error.message(), format!("byte {bad} is bad"));
                }
            }
            assert_round_trip(transfers, extent);
        });
    }
}
