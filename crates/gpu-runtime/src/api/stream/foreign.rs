//! Sharing a stream and device memory with other libraries.

use std::any::Any;
use std::ffi::c_void;
use std::panic::Location;
use std::sync::Arc;

use bytemuck::Pod;
use gpu_core::{Error, ErrorKind, Memory, RawMemory, Result};

use crate::api::foreign::call_library;
use crate::memory::Block;
use crate::order::Work;
use crate::{AsView, AsViewMut, Buffer, Foreign, Stream, View};

/// # Other libraries
impl Stream {
    /// Prepares a call into another library, such as cuBLAS or CLBlast, which runs as one operation of this stream.
    ///
    /// Declare each buffer that the library reads or writes. That gives you its raw pointer, and orders the call with
    /// other work on the buffer.
    ///
    /// ```
    /// # let stream = gpu_runtime::Device::open_default()?.stream();
    /// # let x = stream.zeros::<f32>(8)?;
    /// # let mut y = stream.zeros::<f32>(8)?;
    /// # fn saxpy(_: *mut std::ffi::c_void, _: *mut f32, _: *mut f32) -> i32 { 0 }
    /// stream.foreign().run(|call| {
    ///     let x = call.read(&x)?;
    ///     let y = call.write(&mut y)?;
    ///     assert_eq!(x.len(), y.len());
    ///     match saxpy(call.raw_stream(), x.device_ptr(), y.device_ptr()) {
    ///         0 => Ok(()),
    ///         status => Err(format!("saxpy returned {status}").into()),
    ///     }
    /// })?;
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    #[doc(alias("cublasSetStream", "hipblasSetStream", "interop"))]
    #[track_caller]
    pub fn foreign(&self) -> Foreign<'_> {
        Foreign::new(self, Location::caller())
    }

    /// Wraps `len` elements of another library's device memory in a buffer, without copying them.
    ///
    /// Work on the buffer is ordered after the work that is on this stream now. Dropping the buffer blocks until the
    /// work that uses it has finished, and then drops `owner`.
    ///
    /// ```
    /// use gpu_runtime::{Device, RawMemory};
    ///
    /// // On the host backend, any allocation can serve as device memory.
    /// let stream = Device::open("host")?.stream();
    /// let mut owner = vec![1u32, 2, 3];
    /// let memory = RawMemory::Address(owner.as_mut_ptr() as u64);
    ///
    /// // SAFETY: the vector keeps the three elements valid, and nothing else uses them.
    /// let buffer = unsafe { stream.adopt::<u32>(memory, 3, owner)? };
    /// assert_eq!(stream.download(&buffer)?, [1, 2, 3]);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// - [`InvalidValue`](ErrorKind::InvalidValue) if `memory` is null.
    /// - [`Misaligned`](ErrorKind::Misaligned) if it is not aligned for `T`.
    /// - [`SizeOverflow`](ErrorKind::SizeOverflow) if `len` elements would run past the end of the address space.
    /// - [`Unsupported`](ErrorKind::Unsupported) if the device does not use that form of [`RawMemory`], such as a
    ///   `cl_mem` on CUDA.
    /// - [`WrongDevice`](ErrorKind::WrongDevice) and [`OutOfBounds`](ErrorKind::OutOfBounds), if the driver can tell
    ///   that the memory is another device's or is too short.
    ///
    /// # Safety
    /// - The memory belongs to this device, and stays valid for as long as `owner` lives.
    /// - The other library's earlier work on the memory has finished, or is on this stream.
    /// - Its later work on the memory goes through a [`foreign`](Self::foreign) call or a [loan](crate::Loan).
    pub unsafe fn adopt<T: Pod>(
        &self,
        memory: RawMemory,
        len: usize,
        owner: impl Any + Send + Sync,
    ) -> Result<Buffer<T>> {
        let Some(bytes) = checked_bytes::<T>(memory, len)? else {
            return Ok(Buffer::adopt(&self.state, None, len));
        };
        let driver = &self.device_state().driver;
        // SAFETY: passed on to the caller.
        let memory = driver.call(|context| unsafe { context.adopt_memory(memory, bytes) })?;
        // SAFETY: the owner keeps the memory valid, and is dropped only once the work has finished.
        let block = unsafe { Block::adopted(driver, memory, bytes, Box::new(owner)) };
        let mut buffer = Buffer::adopt(&self.state, Some(block), len);
        // Other streams must wait for the work that is on this one now.
        self.record_write(&mut buffer)?;
        Ok(buffer)
    }

    /// Wraps `len` elements of another library's device memory in a buffer, for a call or two.
    ///
    /// Unlike [`adopt`](Self::adopt), it asks the driver nothing about an address, and dropping the buffer does not wait.
    /// So it is cheap enough to use for each argument of a launch on another library's arrays.
    ///
    /// ```
    /// use gpu_runtime::{Device, RawMemory};
    ///
    /// let stream = Device::open("host")?.stream();
    /// let mut theirs = [0u32; 3];
    /// // SAFETY: the array outlives the fill, and nothing else uses it until the wait.
    /// let mut buffer = unsafe { stream.wrap::<u32>(RawMemory::Address(theirs.as_mut_ptr() as u64), 3)? };
    /// stream.fill(&mut buffer, 7)?;
    /// stream.synchronize()?;
    /// assert_eq!(theirs, [7; 3]);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for `adopt`, except that a wrong address is not noticed.
    ///
    /// # Safety
    /// - The memory belongs to this device, and stays valid until the work on the buffer has finished.
    /// - You order that work with all other work on the memory.
    pub unsafe fn wrap<T: Pod>(&self, memory: RawMemory, len: usize) -> Result<Buffer<T>> {
        let Some(bytes) = checked_bytes::<T>(memory, len)? else {
            return Ok(Buffer::adopt(&self.state, None, len));
        };
        let memory = match memory {
            RawMemory::Address(address) if self.device().info().has_addresses() => {
                Memory::ending_with(address as usize, bytes)
            }
            // SAFETY: passed on to the caller.
            _ => self.device_state().driver.call(|it| unsafe { it.adopt_memory(memory, bytes) })?,
        };
        // SAFETY: passed on to the caller.
        let block = unsafe { Block::borrowed(memory, memory.size() - bytes) };
        Ok(Buffer::adopt(&self.state, Some(block), len))
    }

    /// Counts this point of the stream as a read of `elements`, and enqueues no work.
    ///
    /// The stream's later work waits for the earlier writes of the elements on any stream. Later writes, and the reuse of
    /// the memory, wait for the stream's earlier work. On an [adopted](crate::Device::adopt_stream) stream, both include the
    /// other library's work.
    ///
    /// ```
    /// # let device = gpu_runtime::Device::open_default()?;
    /// let (writer, reader) = (device.new_stream()?, device.new_stream()?);
    /// let buffer = writer.zeros::<u32>(1024)?;
    /// let written = writer.record()?;
    /// reader.record_read(&buffer)?;
    /// reader.synchronize()?;
    /// assert!(written.is_complete()?);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    #[doc(alias = "record_stream")]
    pub fn record_read<T: Pod>(&self, elements: &impl AsView<T>) -> Result<()> {
        self.record_use(elements.as_view(), false)
    }

    /// Like [`record_read`](Self::record_read), but counts as a write, and so is ordered with reads too.
    pub fn record_write<T: Pod>(&self, elements: &mut impl AsViewMut<T>) -> Result<()> {
        self.record_use(elements.as_view_mut().into_view(), true)
    }

    fn record_use<T: Pod>(&self, view: View<'_, T>, write: bool) -> Result<()> {
        let access = self.extent_of(view, "the buffer")?.map(|extent| extent.access(write));
        let work = Work { accesses: access.as_slice(), ..Work::default() };
        self.timeline().submit(work, |_, _| Ok(())).map(drop)
    }

    /// Returns the driver's handle for this stream: a `CUstream`, a `hipStream_t` or a `cl_command_queue`.
    ///
    /// Use it to set up another library. The handle is valid for as long as the stream lives, and is null on the host
    /// backend. Enqueue work on it only within a [`foreign`](Self::foreign) call, unless the device has
    /// [implicit ordering](crate::DeviceBuilder::implicit_ordering).
    pub fn raw_stream(&self) -> Result<*mut c_void> {
        let Some(raw) = self.raw_queue()? else { return Ok(std::ptr::null_mut()) };
        self.device_state().expose(self.timeline())?;
        Ok(raw as _)
    }

    /// Returns the value of type `T` that this stream keeps, such as a cuBLAS handle. If it has none, `create` makes one.
    ///
    /// The stream drops its values when it closes, after waiting for its work, and the shared stream when the device
    /// closes. The device is current on the thread both then and during `create`. A value must not own a buffer, a
    /// stream or a kernel of the device, because that could keep the device open for ever.
    ///
    /// ```
    /// struct BlasHandle(usize);
    ///
    /// let stream = gpu_runtime::Device::open_default()?.new_stream()?;
    /// let first = stream.local(|| Ok(BlasHandle(1)))?;
    /// let again = stream.local(|| Ok(BlasHandle(2)))?;
    /// assert_eq!((first.0, again.0), (1, 1));
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// The error of `create`, as for [`Foreign::run`]. A failure is not kept, so the next call tries again.
    #[doc(alias("cublasCreate", "hipblasCreate", "cudnnCreate"))]
    pub fn local<T: Any + Send + Sync>(
        &self,
        create: impl FnOnce() -> Result<T, Box<dyn std::error::Error + Send + Sync>>,
    ) -> Result<Arc<T>> {
        self.state.locals().get_or_create(&self.device_state().driver, || call_library(create))
    }

    /// Returns the driver's handle for this stream, or `None` if the backend has none.
    pub(crate) fn raw_queue(&self) -> Result<Option<usize>> {
        // SAFETY: `self` keeps the queue open.
        self.device_state()
            .driver
            .call(|context| Ok(unsafe { context.raw_queue(self.timeline().queue()) }))
    }
}

/// Checks that `len` elements can start at `memory`, and returns their size in bytes, or `None` if that is zero.
fn checked_bytes<T>(memory: RawMemory, len: usize) -> Result<Option<usize>> {
    // `handle` is checked for null, and `start` for overflow and alignment.
    let (handle, start) = match memory {
        RawMemory::Address(address) => (address, address),
        RawMemory::ClMem(object, offset) => (object as u64, offset as u64),
        _ => return Err(Error::unsupported("adopt that sort of memory")),
    };
    let bytes =
        len.checked_mul(size_of::<T>()).filter(|&bytes| start.checked_add(bytes as u64).is_some());
    let bytes = bytes.ok_or_else(|| {
        Error::new(
            ErrorKind::SizeOverflow,
            format!("{len} elements from {start:#x} on overflow the address space"),
        )
    })?;
    if bytes == 0 {
        return Ok(None);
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
    Ok(Some(bytes))
}
