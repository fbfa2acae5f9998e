//! Copies between bare addresses, whose direction is found by looking them up.

use gpu_core::{Error, ErrorKind, MemcpyKind, MemoryKind, Result};

use crate::api::buffer::Start;
use crate::memory::Block;
use crate::state::Region;
use crate::{Layout, Rect, RectMut, Stream, allocation_at};

/// # Copies between raw addresses
impl Stream {
    /// Copies `bytes` between addresses, as [`copy`](Self::copy) does. An address inside one of this
    /// device's buffers is that buffer's, and any other is ordinary host memory.
    ///
    /// With a `kind`, the addresses must bear it out. Pinned, mapped and managed memory fit either side.
    ///
    /// # Errors
    /// [`InvalidValue`](ErrorKind::InvalidValue) for a null address or the wrong `kind`,
    /// [`OutOfBounds`](ErrorKind::OutOfBounds), [`Overlap`](ErrorKind::Overlap) and
    /// [`WrongDevice`](ErrorKind::WrongDevice), with nothing written.
    ///
    /// # Safety
    /// A buffer that an address lies in lives throughout the call, and no guard or other thread is using
    /// the bytes in conflict. Any other address is valid for them.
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

    /// Copies `rows` of `width` bytes, as [`copy_raw`](Self::copy_raw) copies one. Each side is an address
    /// and a pitch in bytes.
    ///
    /// # Safety
    /// As for `copy_raw`.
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
        let (to, from) = ((dst.0.expose_provenance(), dst.1), (src.0.expose_provenance(), src.1));
        // SAFETY: passed on to the caller.
        let ((dst, dst_kind), (src, src_kind)) = unsafe {
            (
                self.resolve(to, width, rows, "the destination")?,
                self.resolve(from, width, rows, "the source")?,
            )
        };
        kind.map_or(Ok(()), |kind| check_kind(kind, dst_kind, src_kind))?;
        if rows_overlap(to, from, width, rows) {
            return Err(Error::new(
                ErrorKind::Overlap,
                "the source and the destination share bytes",
            ));
        }
        self.copy_rect(RectMut(dst), src)
    }

    /// # Safety
    /// As for `copy_raw`.
    unsafe fn resolve(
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
                // SAFETY: a block stays in its box while a buffer has it, as the caller promises.
                let block = unsafe { &*std::ptr::with_exposed_provenance::<Block>(it.block) };
                let (offset, len) = (address - it.base(), it.base() + it.size() - address);
                (
                    Start::Device(
                        Region::new(self.device_state(), Some(block), it.size()).part(offset, len),
                    ),
                    len,
                )
            }
        };
        // SAFETY: a buffer has `len` bytes from there on, and the caller vouches for any other address.
        let rect = unsafe { Rect::over(start, len, Layout::new([width, rows]).pitch(pitch)) }
            .map_err(|error| error.with_context(what))?;
        Ok((rect, found.map(|it| it.kind())))
    }
}

/// A side with no kind is ordinary host memory.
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

/// Each side is an address and a pitch, and has been checked not to wrap.
fn rows_overlap(a: (usize, usize), b: (usize, usize), width: usize, rows: usize) -> bool {
    let end = |(start, pitch): (usize, usize)| start + (rows - 1) * pitch + width;
    let touches_b = |start: usize| {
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
