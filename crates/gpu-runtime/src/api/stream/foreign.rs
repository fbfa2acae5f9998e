//! A stream's calls for working beside other libraries.

use std::any::Any;
use std::ffi::c_void;
use std::panic::Location;

use bytemuck::Pod;
use gpu_core::{Error, ErrorKind, RawMemory, Result};

use crate::memory::Block;
use crate::order::Work;
use crate::{Buffer, Foreign, Stream};

/// # Other libraries
impl Stream {
    /// Starts on a call into a library such as cuBLAS or CLBlast, as one operation of this stream.
    ///
    /// ```
    /// # let stream = gpu_runtime::Device::open_default()?.stream();
    /// # let (x, mut y) = (stream.zeros::<f32>(8)?, stream.zeros::<f32>(8)?);
    /// # fn saxpy(_: *mut std::ffi::c_void, _: *mut f32, _: *mut f32) -> i32 { 0 }
    /// stream.foreign().run(|call| {
    ///     let (x, y) = (call.read(&x)?, call.write(&mut y)?);
    ///     match saxpy(call.raw_stream(), x.device_ptr(), y.device_ptr()) {
    ///         0 => Ok(()),
    ///         status => Err(format!("saxpy returned {status}").into()),
    ///     }
    /// })?;
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    #[track_caller]
    pub fn foreign(&self) -> Foreign<'_> {
        Foreign::new(self, Location::caller())
    }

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
            return Ok(Buffer::adopt(&self.state, None, len));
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
        let memory = self
            .device_state()
            .driver
            .call(|context| unsafe { context.adopt_memory(memory, bytes) })?;
        // SAFETY: the owner keeps the memory valid, and is dropped only once the work has finished.
        let block = unsafe { Block::adopted(memory, bytes, Box::new(owner)) };
        let buffer = Buffer::adopt(&self.state, Some(block), len);
        let access = buffer.as_view().region.extent().map(|extent| extent.access(true));
        self.timeline()
            .submit(Work { accesses: access.as_slice(), ..Work::default() }, |_, _| Ok(()))?;
        Ok(buffer)
    }

    /// The `CUstream`, `hipStream_t` or `cl_command_queue`, for setting a library up. It is null on the host, and
    /// valid as long as the stream. Put work on it only within a [`foreign`](Self::foreign) call.
    pub fn raw_stream(&self) -> Result<*mut c_void> {
        self.raw_queue().map(|raw| raw.unwrap_or(0) as _)
    }

    pub(crate) fn raw_queue(&self) -> Result<Option<usize>> {
        // SAFETY: `self` keeps the queue open.
        self.device_state()
            .driver
            .call(|context| Ok(unsafe { context.raw_queue(self.timeline().queue()) }))
    }
}
