//! [`SharedBuffer`], whose memory the host can access directly, and the guards through which it does so.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut, RangeBounds};
use std::panic::Location;
use std::ptr::NonNull;

use bytemuck::Pod;
use gpu_core::{Error, ErrorKind, MemoryKind, Result};

use super::{Buffer, View, ViewMut};
use crate::memory::{Block, HostAccess, Owner, Retained};
use crate::{Device, Stream};

/// An array in pinned, mapped or managed memory, which the host can access directly.
///
/// [`Stream::alloc_shared`] and [`Stream::register`] create one, and dropping it frees it. Streams accept it wherever
/// they accept a [`Buffer`]. The host accesses it through [`read`](Self::read) and [`write`](Self::write), which first
/// wait for the device. It has nothing to do with a kernel's `__shared__` memory: for that, see
/// [`SharedArray`](crate::SharedArray).
///
/// | Kind | Copies | Kernels |
/// |---|---|---|
/// | [`Pinned`](MemoryKind::Pinned) | Run asynchronously, at the bus's full rate | Cannot access it |
/// | [`Mapped`](MemoryKind::Mapped) | Run asynchronously, at the bus's full rate | Access it over the bus |
/// | [`Managed`](MemoryKind::Managed) | Run as for device memory | Access it, and the driver migrates it to the side that uses it |
///
/// On an AMD GPU, only [some atomics](MemoryKind::Mapped) work on mapped memory.
///
/// ```
/// use gpu_runtime::{Device, MemoryKind};
///
/// let stream = Device::open_default()?.stream();
/// let mut pinned = stream.alloc_shared::<u32>(MemoryKind::Pinned, 3)?;
/// let mut buffer = stream.alloc::<u32>(3)?;
///
/// pinned.write()?.copy_from_slice(&[1, 2, 3]);
/// stream.copy(&mut buffer, &pinned)?;
/// pinned.write()?.fill(0); // This waits for the copy.
/// assert_eq!(stream.download(&buffer)?, [1, 2, 3]);
/// # Ok::<(), gpu_runtime::Error>(())
/// ```
#[doc(alias("cudaFreeHost", "cuMemFreeHost", "hipHostFree", "clSVMFree"))]
pub struct SharedBuffer<T: Pod> {
    buffer: Buffer<T>,
    kind: MemoryKind,
}

/// Gives the host a [`SharedBuffer`]'s elements as a `&[T]`. [`SharedBuffer::read`] returns it.
pub struct ReadGuard<'a, T: Pod> {
    elements: NonNull<[T]>,
    _access: Option<HostAccess<'a>>,
}

/// Gives the host a [`SharedBuffer`]'s elements as a `&mut [T]`. [`SharedBuffer::write`] returns it.
pub struct WriteGuard<'a, T: Pod>(ReadGuard<'a, T>, PhantomData<&'a mut [T]>);

/// Owns the user's `Vec` while its memory is registered.
struct RegisteredVec<T>(Vec<T>);

// SAFETY: the elements are plain bytes, and nothing accesses them through this wrapper until it is unwrapped.
unsafe impl<T: Pod> Send for RegisteredVec<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Pod> Sync for RegisteredVec<T> {}

impl<T: Pod> SharedBuffer<T> {
    /// Allocates `len` elements, and zeroes them on the host. The device must have that kind of memory.
    #[track_caller]
    pub(crate) fn zeroed(stream: &Stream, kind: MemoryKind, len: usize) -> Result<Self> {
        let buffer = Buffer::allocate(&stream.state, kind, len, Some(Location::caller()))?;
        if let Some(extent) = buffer.as_view().region.extent() {
            let _access = HostAccess::open(&stream.device_state().driver, extent, true)?;
            // SAFETY: the extent is host-accessible, and `_access` gives the host exclusive use of all of it.
            unsafe { extent.host_pointer().write_bytes(0, extent.bytes) };
        }
        Ok(Self { buffer, kind })
    }

    /// Pins the vector's memory. It takes the vector out of `elements` only on success.
    pub(crate) fn register(stream: &Stream, elements: &mut Vec<T>) -> Result<Self> {
        let start = elements.as_mut_ptr();
        let len = elements.len();
        // SAFETY: the vector becomes the owner, so it is neither touched nor freed until the memory has been
        // unregistered.
        unsafe {
            Self::register_raw(stream, start, len, || {
                Box::new(RegisteredVec(std::mem::take(elements)))
            })
        }
    }

    /// Pins `len` elements at `start`. It calls `owner` only on success.
    ///
    /// # Safety
    /// As for `Stream::register_raw`, for as long as the owner lives.
    pub(crate) unsafe fn register_raw(
        stream: &Stream,
        start: *mut T,
        len: usize,
        owner: impl FnOnce() -> Owner,
    ) -> Result<Self> {
        if !stream.device().info().can_register_memory() {
            return Err(Error::unsupported("register host memory"));
        }
        let driver = &stream.device_state().driver;
        let bytes =
            len.checked_mul(size_of::<T>()).filter(|&it| start.addr().checked_add(it).is_some());
        let block = match bytes.ok_or_else(|| super::overflow(len, size_of::<T>()))? {
            0 => {
                drop(owner());
                None
            }
            _ if start.is_null() => {
                return Err(Error::new(ErrorKind::InvalidValue, "the memory to register is null"));
            }
            // SAFETY: the caller keeps the range allocated for as long as the owner lives.
            bytes => unsafe {
                let memory = driver.call(|context| context.register(start.cast(), bytes))?;
                Some(Block::registered(driver, memory, owner()))
            },
        };
        Ok(Self { buffer: Buffer::adopt(&stream.state, block, len), kind: MemoryKind::Pinned })
    }

    /// Returns the host's address of the first element, or null if the buffer is empty. It does not wait.
    ///
    /// Use the pointer only while no work and no guard conflicts with the access, as during a [`Loan`](crate::Loan).
    pub fn as_ptr(&self) -> *mut T {
        self.as_view().region.extent().map_or(std::ptr::null_mut(), |it| it.host_pointer().cast())
    }

    /// Returns whether the memory is pinned, mapped or managed.
    pub fn kind(&self) -> MemoryKind {
        self.kind
    }

    /// Returns the device that the buffer belongs to.
    pub fn device(&self) -> &Device {
        self.buffer.device()
    }

    /// Waits for the work that writes the buffer, and returns a guard through which the host can read it.
    ///
    /// Until the guard is dropped, a call that would write the buffer fails with [`InUse`](crate::ErrorKind::InUse). If
    /// the memory is OpenCL's [coarse-grained SVM](crate::DeviceInfo::maps_managed_memory), the wait and the refusal
    /// also apply to work that reads it.
    ///
    /// ```
    /// # let stream = gpu_runtime::Device::open_default()?.stream();
    /// let mut pinned = stream.alloc_shared::<u32>(gpu_runtime::MemoryKind::Pinned, 3)?;
    /// stream.copy(&mut pinned, &stream.upload(&[1, 2, 3])?)?;
    /// assert_eq!(*pinned.read()?, [1, 2, 3]);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`InUse`](crate::ErrorKind::InUse) if a [`Loan`](crate::Loan) lets another library write the buffer. With
    /// coarse-grained SVM, any loan of the buffer causes that error.
    #[doc(alias("clEnqueueSVMMap", "clEnqueueMapBuffer"))]
    pub fn read(&self) -> Result<ReadGuard<'_, T>> {
        self.access_on_host(false)
    }

    /// Waits for all the work on the buffer, and returns a guard through which the host can read and write it.
    ///
    /// ```
    /// # let stream = gpu_runtime::Device::open_default()?.stream();
    /// let mut pinned = stream.alloc_shared::<u32>(gpu_runtime::MemoryKind::Pinned, 3)?;
    /// pinned.write()?[1] = 7;
    /// assert_eq!(stream.download(&pinned)?, [0, 7, 0]);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`InUse`](crate::ErrorKind::InUse) if another library has a [`Loan`](crate::Loan) of the buffer.
    #[doc(alias("clEnqueueSVMMap", "clEnqueueMapBuffer"))]
    pub fn write(&mut self) -> Result<WriteGuard<'_, T>> {
        self.access_on_host(true).map(|guard| WriteGuard(guard, PhantomData))
    }

    /// Waits for the work on the buffer, and returns its elements as a `Vec`.
    ///
    /// If the buffer came from [`Stream::register`], and no graph or loan still uses it, this unpins and returns the
    /// original `Vec`. Otherwise it copies the elements.
    ///
    /// # Errors
    /// The same as for [`read`](Self::read).
    #[doc(alias("cudaHostUnregister", "cuMemHostUnregister", "hipHostUnregister"))]
    pub fn into_vec(mut self) -> Result<Vec<T>> {
        self.device().0.driver.check()?;
        self.device().0.shared_timeline.wait_for_exposed_streams()?;
        let registered = self.buffer.memory.take_unpooled_if(|block| !Retained::exists_for(block));
        let owner = registered
            .map(|block| block.into_owner(&self.device().0.driver))
            .transpose()?
            .flatten();
        match owner.and_then(|owner| owner.downcast::<RegisteredVec<T>>().ok()) {
            Some(registered) => Ok(registered.0),
            None => Ok(self.read()?.to_vec()),
        }
    }

    /// Returns a read-only view of all the elements, for use on a stream.
    pub fn as_view(&self) -> View<'_, T> {
        self.buffer.as_view()
    }

    super::view::exclusive_view_methods!();

    /// Waits for conflicting work, and returns a guard. If `write` is set, the caller must borrow `self` mutably.
    fn access_on_host(&self, write: bool) -> Result<ReadGuard<'_, T>> {
        self.device().0.shared_timeline.wait_for_exposed_streams()?;
        let extent = self.as_view().region.extent();
        let access = extent
            .map(|extent| HostAccess::open(&self.device().0.driver, extent, write))
            .transpose()?;
        let start = extent.map_or(Ok(NonNull::dangling()), |extent| extent.host_elements())?;
        Ok(ReadGuard {
            elements: NonNull::slice_from_raw_parts(start, self.len()),
            _access: access,
        })
    }
}

// SAFETY: the pointer acts as a borrow of plain data, and the `HostAccess` is thread-safe.
unsafe impl<T: Pod + Sync + Send> Send for ReadGuard<'_, T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Pod + Sync> Sync for ReadGuard<'_, T> {}

impl<T: Pod> Deref for ReadGuard<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the elements are initialised, and nothing writes them while the guard lives.
        unsafe { self.elements.as_ref() }
    }
}

impl<T: Pod> Deref for WriteGuard<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T: Pod> DerefMut for WriteGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: the buffer is exclusively borrowed, and the device's work on it has finished.
        unsafe { self.0.elements.as_mut() }
    }
}

impl<T: Pod> fmt::Debug for SharedBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedBuffer").field("kind", &self.kind).field("len", &self.len()).finish()
    }
}

impl<T: Pod + fmt::Debug> fmt::Debug for ReadGuard<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

impl<T: Pod + fmt::Debug> fmt::Debug for WriteGuard<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
