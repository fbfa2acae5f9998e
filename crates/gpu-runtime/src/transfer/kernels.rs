//! The built-in kernels, for the copies that drivers do badly: narrow rows, and batches of small copies.
//!
//! Their source is `kernels.c`. They take a whole driver allocation and an offset, so they work on a device that has no
//! addresses, and at any alignment.

use std::sync::{Arc, OnceLock};

use gpu_core::{Result, Source};

use super::shape::{Direction, Size, Strides};
use super::tuning::TUNING;
use crate::compiler::{Code, KernelCache};
use crate::driver::Driver;
use crate::launch::{BorrowedArg, Grid, Launch, LaunchArg};
use crate::memory::Extent;
use crate::order::{Access, Timeline};
use crate::platform::backoff::Backoff;
use crate::platform::sync::Mutex;

/// A device's built-in kernels, which are compiled when a copy first needs them.
pub(super) struct BuiltInKernels {
    driver: Arc<Driver>,
    cache: KernelCache,
    code: OnceLock<Arc<Code>>,
    /// Held while compiling. After failures it spaces out the attempts.
    compiling: Mutex<Backoff>,
}

/// The built-in kernels, once they are loaded.
#[derive(Clone, Copy)]
pub(super) struct LoadedKernels<'a> {
    driver: &'a Driver,
    code: &'a Arc<Code>,
}

/// One entry of a batch's table: the copy's offset in its driver allocation, its offset in the packed block, and its
/// size.
pub(super) type BatchEntry = [u64; 3];

impl BuiltInKernels {
    pub(super) fn new(driver: Arc<Driver>, cache: KernelCache) -> Self {
        Self { driver, cache, code: OnceLock::new(), compiling: Mutex::default() }
    }

    /// Returns `None` if the kernels cannot be compiled or loaded now. The copy then goes to the driver.
    pub(super) fn get(&self) -> Option<LoadedKernels<'_>> {
        let code = self.code.get().or_else(|| self.compile())?;
        Some(LoadedKernels { driver: &self.driver, code })
    }

    #[cold]
    fn compile(&self) -> Option<&Arc<Code>> {
        // Loading a module can wait until every stream is idle, which would deadlock on a pause.
        if self.driver.is_paused() || self.driver.check().is_err() {
            return None;
        }
        let mut backoff = self.compiling.lock();
        if self.code.get().is_none() && backoff.is_due() {
            match Code::build(&self.driver, &self.cache, Source::new(include_str!("kernels.c"))) {
                Ok(code) => _ = self.code.set(Arc::new(code)),
                Err(_) => backoff.failed(),
            }
        }
        self.code.get()
    }
}

impl LoadedKernels<'_> {
    /// Launches a 2D or 3D copy, in words of `word` bytes.
    ///
    /// # Safety
    /// The rows lie within each extent, and start and end at multiples of `word`. The two sides share no byte.
    pub(super) unsafe fn copy_rows(
        self,
        timeline: &Arc<Timeline>,
        (dst, dst_strides): (Extent<'_>, Strides),
        (src, src_strides): (Extent<'_>, Strides),
        size: Size,
        word: usize,
    ) -> Result<()> {
        let in_words = |bytes: usize| (bytes / word) as u64;
        let dst_layout = [dst.span().offset, dst_strides.row, dst_strides.layer].map(in_words);
        let src_layout = [src.span().offset, src_strides.row, src_strides.layer].map(in_words);
        let counts = [in_words(size.width), size.rows as u64, in_words(size.bytes())];
        let mut args = vec![LaunchArg::Allocation(dst)];
        args.extend(values(&dst_layout));
        args.push(LaunchArg::Allocation(src));
        args.extend(values(&src_layout));
        args.extend(values(&counts));
        let groups = (size.bytes() / word).div_ceil(TUNING.max_kernel_group_size);
        let accesses = [src.access(false), dst.access(true)];
        // SAFETY: these are the kernel's arguments. It touches only the rows, which the accesses cover.
        unsafe { self.launch(timeline, &format!("rows_{word}"), groups, &args, accesses) }
    }

    /// Launches the copies between `packed` and the driver allocation that holds `device`. The table at the start of
    /// `packed` describes them in its `entries`.
    ///
    /// # Safety
    /// Each of those copies lies within `packed` on one side, and within `accesses` on the other.
    pub(super) unsafe fn copy_batch(
        self,
        timeline: &Arc<Timeline>,
        direction: Direction,
        device: Extent<'_>,
        packed: Extent<'_>,
        entries: std::ops::Range<usize>,
        accesses: Vec<Access<'_>>,
    ) -> Result<()> {
        let unpacks = direction.writes_device();
        let numbers = [entries.start as u64, entries.len() as u64, unpacks.into()];
        let mut args =
            vec![LaunchArg::Allocation(device), LaunchArg::Pointer { to: packed, write: !unpacks }];
        args.extend(values(&numbers));
        // SAFETY: these are the kernel's arguments, and the caller vouches for the table.
        unsafe { self.launch(timeline, "batch", entries.len(), &args, accesses) }
    }

    /// Launches up to `groups` groups. The kernels loop over whatever work is left.
    ///
    /// # Safety
    /// As for [`Launch::submit`].
    unsafe fn launch<'a>(
        self,
        timeline: &Arc<Timeline>,
        name: &str,
        groups: usize,
        args: &[BorrowedArg<'_>],
        accesses: impl IntoIterator<Item = Access<'a>>,
    ) -> Result<()> {
        let device = &self.driver.properties;
        let kernel = &self.code.kernels[self.code.find(name)?];
        let most_groups = device.compute_units.max(1) as usize * TUNING.max_kernel_groups_per_unit;
        let limit = kernel.max_group_size.min(device.max_group_size).min(device.max_group_dims[0]);
        let group_size = TUNING.max_kernel_group_size.min(limit as usize).max(1);
        let grid = Grid::new([groups.min(most_groups)], [group_size]);
        match Launch::new(device, self.code, kernel, grid, args)? {
            // SAFETY: passed on to the caller.
            Some(launch) => unsafe { launch.submit(timeline, accesses) },
            None => Ok(()),
        }
    }
}

fn values(numbers: &[u64]) -> impl Iterator<Item = BorrowedArg<'_>> {
    numbers.iter().map(|number| LaunchArg::Value(bytemuck::bytes_of(number)))
}
