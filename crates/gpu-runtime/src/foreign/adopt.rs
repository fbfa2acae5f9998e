//! Taking another library's streams and memory as our own, with no copy.

use std::any::Any;
use std::ffi::c_void;

use bytemuck::Pod;
use gpu_core::{Error, ErrorKind, RawMemory, Result};

use crate::order::{Timeline, Work};
use crate::pool::{Block, Owner};
use crate::{Buffer, Device, Stream};

impl Device {
    /// Takes a `CUstream`, `hipStream_t` or in-order `cl_command_queue` as a stream of this device. It is never
    /// destroyed here; `owner` is dropped with the last clone of the result.
    ///
    /// Both libraries may put work on it, which runs in order. [`Stream::synchronize`] waits for the work of both.
    ///
    /// # Errors
    /// [`WrongDevice`](ErrorKind::WrongDevice) if it is of another context, and
    /// [`Unsupported`](ErrorKind::Unsupported) on the host.
    ///
    /// # Safety
    /// `raw` is such a handle, for this device, and stays valid as long as `owner` lives.
    pub unsafe fn adopt_stream(
        &self,
        raw: *mut c_void,
        owner: impl Any + Send + Sync,
    ) -> Result<Stream> {
        // SAFETY: passed on to the caller; the stream holds the owner until it has been closed.
        let timeline = unsafe { Timeline::adopt(&self.0.driver, raw as usize) }?;
        Ok(self.stream_on(timeline, Some(Box::new(owner))))
    }
}

impl Stream {
    /// Takes `len` elements of another library's device memory as a buffer. Work on it comes after the work that
    /// is on this stream now. Dropping the buffer waits for its work, and then drops `owner`.
    ///
    /// # Errors
    /// [`InvalidValue`](ErrorKind::InvalidValue) for null, [`Misaligned`](ErrorKind::Misaligned), and where the
    /// driver can tell, [`WrongDevice`](ErrorKind::WrongDevice) and [`OutOfBounds`](ErrorKind::OutOfBounds).
    ///
    /// # Safety
    /// The memory is this device's, and stays valid as long as `owner` lives. Other work on it has finished or
    /// is on this stream, and from now on goes through a [`foreign`](Self::foreign) call or a [loan](crate::Loan).
    pub unsafe fn adopt<T: Pod>(
        &self,
        memory: RawMemory,
        len: usize,
        owner: impl Any + Send + Sync,
    ) -> Result<Buffer<T>> {
        let (handle, start) = match memory {
            RawMemory::Address(address) => (address, address),
            RawMemory::ClMem(object, offset) => (object as u64, offset as u64),
            _ => return Err(Error::unsupported("adopt that sort of memory")),
        };
        let bytes = len
            .checked_mul(size_of::<T>())
            .filter(|&bytes| start.checked_add(bytes as u64).is_some());
        let bytes = bytes.ok_or_else(|| {
            Error::new(
                ErrorKind::SizeOverflow,
                format!("{len} elements from {start:#x} on overflow the address space"),
            )
        })?;
        if bytes == 0 {
            return Ok(Buffer::adopt(&self.home, None, len));
        }
        if handle == 0 {
            return Err(Error::new(ErrorKind::InvalidValue, "the memory to adopt is null"));
        }
        if !start.is_multiple_of(align_of::<T>() as u64) {
            let name = std::any::type_name::<T>();
            return Err(Error::new(
                ErrorKind::Misaligned,
                format!("{start:#x} is not aligned for {name}"),
            ));
        }
        // SAFETY: passed on to the caller.
        let memory =
            self.core().driver.call(|context| unsafe { context.adopt_memory(memory, bytes) })?;
        // SAFETY: the owner keeps the memory valid, and is dropped only once the work has finished.
        let mut block = unsafe { Block::unlisted(memory, bytes) };
        block.owner = Some(Owner { value: Box::new(owner), registered: false });
        let buffer = Buffer::adopt(&self.home, Some(block), len);
        let access = buffer.as_view().region.extent().map(|extent| extent.access(true));
        self.timeline()
            .submit(Work { accesses: access.as_slice(), ..Work::default() }, |_, _| Ok(()))?;
        Ok(buffer)
    }
}
