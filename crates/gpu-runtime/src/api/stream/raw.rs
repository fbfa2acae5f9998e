//! Copies between raw addresses. Looking the addresses up, in the address map or in the driver, gives the direction.

use gpu_core::{Error, ErrorKind, MemcpyKind, MemoryKind, Result};

use crate::api::buffer::Start;
use crate::transfer::Strides;
use crate::{Layout, Located, Rect, RectMut, Stream};

/// # Copies between raw addresses
impl Stream {
    /// Copies `bytes` bytes between two raw addresses, and infers the direction from the addresses.
    ///
    /// An address inside one of this device's buffers refers to that buffer. On CUDA and HIP, an address may also be in
    /// another library's memory, such as from `cudaMalloc`: see [`locate`](Self::locate). Any other address is taken to
    /// be pageable host memory.
    ///
    /// The call blocks in the same cases as [`copy`](Self::copy). It also does so if a side is another library's pinned
    /// or managed memory, so it has always finished with host memory that is in no buffer when it returns.
    ///
    /// If `kind` is given, it must agree with the addresses. Pinned, mapped and managed memory count as either host or
    /// device memory.
    ///
    /// ```
    /// # let stream = gpu_runtime::Device::open_default()?.stream();
    /// let buffer = stream.zeros::<u8>(4)?;
    /// if let Some(address) = buffer.as_view().device_address() {
    ///     let bytes = [1u8, 2];
    ///     // SAFETY: both sides have two bytes, and nothing else uses them during the call.
    ///     unsafe { stream.copy_raw((address + 1) as *mut u8, bytes.as_ptr(), 2, None)? };
    ///     assert_eq!(stream.download(&buffer)?, [0, 1, 2, 0]);
    /// }
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// - [`InvalidValue`](ErrorKind::InvalidValue) if an address is null, or `kind` does not agree with the addresses.
    /// - [`OutOfBounds`](ErrorKind::OutOfBounds) if a range starts in a buffer or in device memory, and runs past its
    ///   end.
    /// - [`Overlap`](ErrorKind::Overlap) if the two ranges share a byte.
    /// - [`WrongDevice`](ErrorKind::WrongDevice) if an address is in the memory of another device.
    ///
    /// Nothing is written in these cases.
    ///
    /// # Safety
    /// - If an address is in a buffer, the buffer lives throughout the call, and no guard or other thread makes a
    ///   conflicting access to those bytes.
    /// - Any other address is valid for `bytes` bytes: `src` for reading, and `dst` for writing. Device memory stays
    ///   valid until the copy has finished.
    #[doc(alias("cudaMemcpyDefault", "cuMemcpy", "cuMemcpyAsync", "hipMemcpyDefault"))]
    #[doc(alias = "clEnqueueSVMMemcpy")]
    pub unsafe fn copy_raw(
        &self,
        dst: *mut u8,
        src: *const u8,
        bytes: usize,
        kind: Option<MemcpyKind>,
    ) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { self.copy_raw_2d((dst, bytes), (src, bytes), bytes, 1, kind) }
    }

    /// Copies `rows` rows of `width` bytes between two raw addresses, and infers the direction from the addresses.
    ///
    /// `dst` and `src` are each an address and a pitch in bytes. In other respects it works as
    /// [`copy_raw`](Self::copy_raw) does.
    ///
    /// ```
    /// # let stream = gpu_runtime::Device::open_default()?.stream();
    /// let image = stream.upload(&[1u8, 2, 3, 4, 5, 6])?;
    /// if let Some(address) = image.as_view().device_address() {
    ///     let mut column = [0u8; 2];
    ///     let dst = (column.as_mut_ptr(), 1);
    ///     let src = (address as *const u8, 3);
    ///     // SAFETY: both sides have two such rows, and nothing else uses them during the call.
    ///     unsafe { stream.copy_raw_2d(dst, src, 1, 2, None)? };
    ///     assert_eq!(column, [1, 4]);
    /// }
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// - [`InvalidValue`](ErrorKind::InvalidValue) if a pitch is less than `width`.
    /// - [`SizeOverflow`](ErrorKind::SizeOverflow) if a pitch times `rows` does not fit in `usize`.
    /// - The errors of [`copy_raw`](Self::copy_raw).
    ///
    /// # Safety
    /// As for [`copy_raw`](Self::copy_raw), for every row.
    #[doc(alias("cudaMemcpy2D", "cudaMemcpy2DAsync", "hipMemcpy2D", "hipMemcpy2DAsync"))]
    pub unsafe fn copy_raw_2d(
        &self,
        dst: (*mut u8, usize),
        src: (*const u8, usize),
        width: usize,
        rows: usize,
        kind: Option<MemcpyKind>,
    ) -> Result<()> {
        let layout = |pitch| Layout::new([width, rows]).pitch(pitch);
        // SAFETY: passed on to the caller.
        unsafe { self.copy_raw_rect((dst.0, layout(dst.1)), (src.0, layout(src.1)), kind) }
    }

    /// Copies a 2D or 3D region between two raw addresses, and infers the direction from the addresses.
    ///
    /// `dst` and `src` are each an address and a layout in bytes. In other respects it works as
    /// [`copy_raw`](Self::copy_raw) does.
    ///
    /// # Errors
    /// - [`LengthMismatch`](ErrorKind::LengthMismatch) if the layouts differ in size.
    /// - The errors of [`Rect::new`] and of [`copy_raw`](Self::copy_raw).
    ///
    /// # Safety
    /// As for [`copy_raw`](Self::copy_raw), for every row.
    #[doc(alias("cudaMemcpy3D", "cudaMemcpy3DAsync", "hipMemcpy3D", "hipMemcpy3DAsync"))]
    pub unsafe fn copy_raw_rect(
        &self,
        dst: (*mut u8, Layout),
        src: (*const u8, Layout),
        kind: Option<MemcpyKind>,
    ) -> Result<()> {
        if dst.1.is_empty() && src.1.is_empty() {
            return Ok(());
        }
        // SAFETY: passed on to the caller.
        let to =
            unsafe { RawSide::new(self, dst.0.expose_provenance(), dst.1, "the destination") }?;
        // SAFETY: passed on to the caller.
        let from = unsafe { RawSide::new(self, src.0.expose_provenance(), src.1, "the source") }?;
        let dst = to.rect()?;
        let src = from.rect()?;
        if let Some(kind) = kind {
            check_kind(kind, to.kind(), from.kind())?;
        }
        if dst.size == src.size
            && rows_overlap((to.address, dst.strides), (from.address, src.strides), src.size)
        {
            return Err(Error::new(
                ErrorKind::Overlap,
                "the source and the destination share bytes",
            ));
        }
        let copy = || self.copy_rect(RectMut(dst), src);
        if to.is_foreign_host_memory() || from.is_foreign_host_memory() {
            self.transfers().submit_and_wait(copy)
        } else {
            copy()
        }
    }

    /// Finds the memory at `address`, so that fills, launches and other calls that take views can use it. Returns
    /// `None` for pageable host memory, and for an address that is not valid at all.
    ///
    /// It finds this device's buffers. On CUDA and HIP it also finds whatever else the driver has allocated or pinned,
    /// such as memory from `cudaMalloc` and a module's variables. The runtime keeps no record of the work on such
    /// memory, so it does not order two streams that use it. For that, [`adopt`](Self::adopt) the memory.
    ///
    /// ```
    /// # let stream = gpu_runtime::Device::open_default()?.stream();
    /// let buffer = stream.zeros::<u8>(4)?;
    /// if let Some(address) = buffer.as_view().device_address() {
    ///     // SAFETY: the buffer outlives `tail`, and nothing else uses it meanwhile.
    ///     let mut tail = unsafe { stream.locate(address as usize + 2)? }.unwrap();
    ///     stream.fill(&mut tail.as_view_mut(), 7)?;
    ///     assert_eq!(stream.download(&buffer)?, [0, 0, 7, 7]);
    /// }
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`WrongDevice`](ErrorKind::WrongDevice) if the address is in the memory of another device.
    ///
    /// # Safety
    /// - If the address is in a buffer, the buffer outlives the result.
    /// - Another library's memory stays valid until the work that is submitted through the result has finished.
    /// - No guard or other thread makes an access that conflicts with that work.
    #[doc(alias("cudaPointerGetAttributes", "hipPointerGetAttributes"))]
    pub unsafe fn locate(&self, address: usize) -> Result<Option<Located<'_>>> {
        // SAFETY: passed on to the caller.
        unsafe { Located::find(&self.state, address) }
    }
}

/// The source or the destination of a copy between raw addresses.
struct RawSide<'a> {
    address: usize,
    layout: Layout,
    /// `None` for pageable host memory.
    located: Option<Located<'a>>,
    /// Names the side in an error.
    what: &'static str,
}

impl<'a> RawSide<'a> {
    /// # Safety
    /// As for `Stream::copy_raw`, for as long as the result lives.
    unsafe fn new(
        stream: &'a Stream,
        address: usize,
        layout: Layout,
        what: &'static str,
    ) -> Result<Self> {
        if address == 0 {
            return Err(Error::new(ErrorKind::InvalidValue, format!("{what} is null")));
        }
        // SAFETY: passed on to the caller.
        let located =
            unsafe { stream.locate(address) }.map_err(|error| error.with_context(what))?;
        let mut side = Self { address, layout, located, what };
        // Another library may have pinned only the start of a larger host array.
        if side.is_foreign_host_memory()
            && side.kind() == Some(MemoryKind::Pinned)
            && side.rect().is_err()
        {
            side.located = None;
        }
        Ok(side)
    }

    fn kind(&self) -> Option<MemoryKind> {
        self.located.as_ref().map(Located::kind)
    }

    fn is_foreign_host_memory(&self) -> bool {
        self.located.as_ref().is_some_and(|it| it.is_foreign() && it.kind().is_host_accessible())
    }

    fn rect(&self) -> Result<Rect<'_, u8>> {
        let rect = match &self.located {
            Some(located) => located.as_view().into_rect(self.layout),
            // SAFETY: the caller of `new` guarantees that the rows are valid.
            None => unsafe {
                Rect::over(Start::Host(self.address), usize::MAX - self.address, self.layout)
            },
        };
        rect.map_err(|error| error.with_context(self.what))
    }
}

/// Checks the direction that the caller gave against the memory on each side. `None` means pageable host memory.
fn check_kind(kind: MemcpyKind, dst: Option<MemoryKind>, src: Option<MemoryKind>) -> Result<()> {
    let from_host = matches!(kind, MemcpyKind::HostToHost | MemcpyKind::HostToDevice);
    let to_host = matches!(kind, MemcpyKind::HostToHost | MemcpyKind::DeviceToHost);
    for (what, actual, on_host) in [("source", src, from_host), ("destination", dst, to_host)] {
        let contradiction = match actual {
            None if !on_host => "ordinary host memory",
            Some(MemoryKind::Device) if on_host => "device memory",
            _ => continue,
        };
        return Err(Error::new(
            ErrorKind::InvalidValue,
            format!("the copy is {kind:?}, but the {what} is {contradiction}"),
        ));
    }
    Ok(())
}

/// Whether any row of `a` shares a byte with a row of `b`. Each is an address and its strides, and the caller has
/// checked that its last row does not overflow the address space.
fn rows_overlap(
    a: (usize, Strides),
    b: (usize, Strides),
    [width, rows, layers]: [usize; 3],
) -> bool {
    let layer_bytes = |strides: Strides| (rows - 1) * strides.row + width;
    let end = |(start, strides): (usize, Strides)| {
        start + (layers - 1) * strides.layer + layer_bytes(strides)
    };
    let touches_b = |start: usize| {
        // The first layer of `b` that ends after `start`, and then the first such row of it.
        let layer = (start + 1).saturating_sub(b.0 + layer_bytes(b.1)).div_ceil(b.1.layer);
        layer < layers && {
            let layer_start = b.0 + layer * b.1.layer;
            let row = (start + 1).saturating_sub(layer_start + width).div_ceil(b.1.row);
            layer_start + row * b.1.row < start + width
        }
    };
    let layer_touches_b =
        |layer| (0..rows).any(|row| touches_b(a.0 + layer * a.1.layer + row * a.1.row));
    a.0 < end(b) && b.0 < end(a) && (0..layers).any(layer_touches_b)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn overlap_is_exact(
            starts in prop::array::uniform2(0..60usize),
            gaps in prop::array::uniform4(0..7usize),
            size in prop::array::uniform3(1..4usize),
        ) {
            let [width, rows, layers] = size;
            let [a, b] = [0, 1].map(|side| {
                let row = width + gaps[side];
                (starts[side], Strides { row, layer: rows * row + gaps[side + 2] })
            });
            let bytes = |(start, strides): (usize, Strides)| {
                let row_starts = (0..layers * rows).map(move |at| start + at / rows * strides.layer + at % rows * strides.row);
                row_starts.flat_map(move |start| start..start + width)
            };
            prop_assert_eq!(rows_overlap(a, b, size), bytes(a).any(|byte| bytes(b).any(|other| other == byte)));
        }
    }
}
