//! Copies between raw addresses. Looking the addresses up in the address map gives the direction.

use gpu_core::{Error, ErrorKind, MemcpyKind, MemoryKind, Result};

use crate::api::buffer::Start;
use crate::memory::Block;
use crate::state::Region;
use crate::{Layout, Rect, RectMut, Stream, allocation_at};

/// # Copies between raw addresses
impl Stream {
    /// Copies `bytes` bytes between two raw addresses, and infers the direction from the addresses.
    ///
    /// An address inside one of this device's buffers refers to that buffer. An address that is in no buffer is taken
    /// to be pageable host memory. The call blocks in the same cases as [`copy`](Self::copy).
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
    /// - [`OutOfBounds`](ErrorKind::OutOfBounds) if a range starts in a buffer and runs past its end.
    /// - [`Overlap`](ErrorKind::Overlap) if the two ranges share a byte.
    /// - [`WrongDevice`](ErrorKind::WrongDevice) if an address is in a buffer of another device.
    ///
    /// Nothing is written in these cases.
    ///
    /// # Safety
    /// - If an address is in a buffer, the buffer lives throughout the call, and no guard or other thread makes a
    ///   conflicting access to those bytes.
    /// - Any other address is valid for `bytes` bytes: `src` for reading, and `dst` for writing.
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
        if width == 0 || rows == 0 {
            return Ok(());
        }
        let to = (dst.0.expose_provenance(), dst.1);
        let from = (src.0.expose_provenance(), src.1);
        // SAFETY: passed on to the caller.
        let (dst, dst_kind) = unsafe { self.rect_at(to, width, rows, "the destination") }?;
        // SAFETY: passed on to the caller.
        let (src, src_kind) = unsafe { self.rect_at(from, width, rows, "the source") }?;
        if let Some(kind) = kind {
            check_kind(kind, dst_kind, src_kind)?;
        }
        if rows_overlap(to, from, width, rows) {
            return Err(Error::new(
                ErrorKind::Overlap,
                "the source and the destination share bytes",
            ));
        }
        self.copy_rect(RectMut(dst), src)
    }

    /// Looks an address up, and returns the rows that start there and their kind of memory. The kind is `None` for
    /// pageable host memory. `what` names the address in an error.
    ///
    /// # Safety
    /// As for `copy_raw`.
    unsafe fn rect_at(
        &self,
        (address, pitch): (usize, usize),
        width: usize,
        rows: usize,
        what: &str,
    ) -> Result<(Rect<'_, u8>, Option<MemoryKind>)> {
        let found = allocation_at(address);
        let (start, len) = match found {
            None if address == 0 => {
                return Err(Error::new(ErrorKind::InvalidValue, format!("{what} is null")));
            }
            None => (Start::Host(address), usize::MAX - address),
            Some(it) if it.driver != std::sync::Arc::as_ptr(&self.device_state().driver).addr() => {
                return Err(Error::new(
                    ErrorKind::WrongDevice,
                    format!("{what} belongs to another device than the stream"),
                ));
            }
            Some(it) => {
                // SAFETY: the caller keeps the buffer alive, and a live buffer's block is boxed and does not move.
                let block = unsafe { &*std::ptr::with_exposed_provenance::<Block>(it.block) };
                let offset = address - it.base();
                let len = it.base() + it.size() - address;
                (
                    Start::Device(
                        Region::new(self.device_state(), Some(block), it.size()).part(offset, len),
                    ),
                    len,
                )
            }
        };
        // SAFETY: a buffer has `len` bytes from `address` on, and the caller guarantees any other address.
        let rect = unsafe { Rect::over(start, len, Layout::new([width, rows]).pitch(pitch)) }
            .map_err(|error| error.with_context(what))?;
        Ok((rect, found.map(|it| it.kind())))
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

/// Whether any row of `a` shares a byte with a row of `b`. Each is an address and a pitch, and the caller has checked
/// that its last row does not overflow the address space.
fn rows_overlap(a: (usize, usize), b: (usize, usize), width: usize, rows: usize) -> bool {
    let end = |(start, pitch): (usize, usize)| start + (rows - 1) * pitch + width;
    let touches_b = |start: usize| {
        // The first row of `b` that ends after `start`.
        let first_row = (start + 1).saturating_sub(b.0 + width).div_ceil(b.1);
        first_row < rows && b.0 + first_row * b.1 < start + width
    };
    a.0 < end(b) && b.0 < end(a) && (0..rows).any(|row| touches_b(a.0 + row * a.1))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn overlap_is_exact(starts in prop::array::uniform2(0..30usize), gaps in prop::array::uniform2(0..7usize), width in 1..4usize, rows in 1..5usize) {
            let [a, b] = [0, 1].map(|side| (starts[side], width + gaps[side]));
            let bytes = |(start, pitch): (usize, usize)| (0..rows).flat_map(move |row| start + row * pitch..start + row * pitch + width);
            prop_assert_eq!(rows_overlap(a, b, width, rows), bytes(a).any(|byte| bytes(b).any(|other| other == byte)));
        }
    }
}
