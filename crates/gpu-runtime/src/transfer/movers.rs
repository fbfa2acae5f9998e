//! The runtime's own kernels, for copies that drivers do badly: narrow rows, and many small pieces.
//!
//! They take a whole allocation and an offset, so they need neither addresses nor aligned views.

use std::sync::{Arc, OnceLock};

use gpu_core::{Argument, Geometry, Memory, Result, Source, Span};

use super::Route;
use super::shape::{Size, Strides};
use crate::backoff::Backoff;
use crate::buffer::Extent;
use crate::code::Code;
use crate::driver::Driver;
use crate::order::{Access, Work};
use crate::sync::Mutex;

/// A device's built-in kernels, compiled at first need.
#[derive(Default)]
pub(super) struct Movers {
    code: OnceLock<Code>,
    building: Mutex<Backoff>,
}

impl Movers {
    #[cold]
    fn build(&self, driver: &Arc<Driver>) -> Option<&Code> {
        // Loading a module can block until every stream has drained.
        if driver.has_copier() || driver.is_paused() || driver.check().is_err() {
            return None;
        }
        let mut backoff = self.building.lock();
        if self.code.get().is_none() && backoff.is_due() {
            match Code::build(driver, Source::new(include_str!("movers.c"))) {
                Ok(code) => _ = self.code.set(code),
                Err(_) => backoff.failed(),
            }
        }
        self.code.get()
    }
}

impl<'a> Route<'a> {
    /// There are none without a compiler, or under a user's copier. A copy then goes to the driver, as it does if one
    /// of them cannot be launched.
    pub(super) fn movers(self) -> Option<&'a Code> {
        let movers = &self.transfers.movers;
        movers.code.get().or_else(|| movers.build(&self.transfers.driver))
    }

    /// # Safety
    /// The rows lie within each extent, and the two sides share no byte.
    pub(super) unsafe fn move_rows(
        self,
        movers: &Code,
        dst: (Extent<'_>, Strides),
        src: (Extent<'_>, Strides),
        size: Size,
    ) -> Result<()> {
        let word = word_size(dst, src, size);
        let place = |(extent, strides): (Extent<'_>, Strides)| {
            [extent.span().offset, strides.row, strides.layer].map(|it| (it / word) as u64)
        };
        let (to, from) = (place(dst), place(src));
        let counts = [size.width / word, size.rows, size.bytes() / word].map(|it| it as u64);
        let mut arguments = vec![whole(dst.0.span().memory)];
        arguments.extend(
            values(&to)
                .chain([whole(src.0.span().memory)])
                .chain(values(&from))
                .chain(values(&counts)),
        );
        let groups = (size.bytes() / word).div_ceil(256);
        // SAFETY: the kernel touches only the rows, which the accesses cover.
        unsafe {
            self.run(
                movers,
                &format!("rows_{word}"),
                groups,
                &arguments,
                &[src.0.access(false), dst.0.access(true)],
            )
        }
    }

    /// Moves the `count` pieces of `memory` that the table at the start of `packed` lists from `first` on.
    ///
    /// # Safety
    /// Those entries lie within `packed`, and within what `accesses` cover of `memory`.
    pub(super) unsafe fn move_pieces(
        self,
        movers: &Code,
        memory: &Memory,
        packed: Extent<'_>,
        [first, count]: [usize; 2],
        unpacking: bool,
        accesses: &[Access<'_>],
    ) -> Result<()> {
        let numbers = [first as u64, count as u64, unpacking.into()];
        let arguments: Vec<_> = [whole(memory), Argument::Pointer(packed.span())]
            .into_iter()
            .chain(values(&numbers))
            .collect();
        // SAFETY: passed on to the caller.
        unsafe { self.run(movers, "pieces", count, &arguments, accesses) }
    }

    /// # Safety
    /// The arguments are the kernel's, and `accesses` cover what it touches.
    unsafe fn run(
        self,
        movers: &Code,
        name: &str,
        groups: usize,
        arguments: &[Argument<'_>],
        accesses: &[Access<'_>],
    ) -> Result<()> {
        let (kernel, device) =
            (&movers.kernels[movers.find(name)?], &self.transfers.driver.properties);
        let groups = groups.min(device.compute_units.max(1) as usize * 16) as u32;
        let geometry = Geometry::new(
            [groups, 1, 1],
            [kernel.max_group_size.min(device.max_group_dims[0]).min(256), 1, 1],
        );
        // SAFETY: passed on to the caller. The movers are unloaded only after the device's last work.
        let launch = |context: &dyn gpu_core::Context, queue| unsafe {
            context.launch(queue, kernel.handle, &geometry, arguments)
        };
        self.timeline.submit(Work { accesses, ..Work::default() }, launch).map(drop)
    }
}

/// The widest word, up to 16 bytes, that every row starts on and holds a whole number of.
pub(super) fn word_size(
    dst: (Extent<'_>, Strides),
    src: (Extent<'_>, Strides),
    size: Size,
) -> usize {
    let bits = |(extent, strides): (Extent<'_>, Strides)| {
        extent.span().offset | strides.row | if size.layers > 1 { strides.layer } else { 0 }
    };
    1 << (bits(dst) | bits(src) | size.width | 16).trailing_zeros()
}

fn whole(memory: &Memory) -> Argument<'_> {
    Argument::Pointer(Span { memory, offset: 0, bytes: memory.size() })
}

fn values(numbers: &[u64]) -> impl Iterator<Item = Argument<'_>> {
    numbers.iter().map(|number| Argument::Value(bytemuck::bytes_of(number)))
}
