//! Buffers that the host can use in place.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut, RangeBounds};
use std::panic::Location;
use std::ptr::NonNull;

use bytemuck::Pod;
use gpu_core::{MemoryKind, Result};

use super::{Buffer, View, ViewMut};
use crate::memory::{Block, HostAccess, Retained};
use crate::{Device, Stream};

/// Pinned, mapped or managed memory. It goes wherever a [`Buffer`] does, and the host reaches it through
/// a guard that first waits for the device.
///
/// | Kind | Copies | Kernels |
/// |---|---|---|
/// | [`Pinned`](MemoryKind::Pinned) | At the link's full rate, while the host goes on | No |
/// | [`Mapped`](MemoryKind::Mapped) | The same | Reach it over the link |
/// | [`Managed`](MemoryKind::Managed) | As for device memory | The driver moves it to whoever uses it |
///
/// On an AMD GPU, only [some atomics](MemoryKind::Mapped) work on mapped memory.
pub struct SharedBuffer<T: Pod> {
    buffer: Buffer<T>,
    kind: MemoryKind,
}

/// The user's own allocation, while it is registered.
struct Registered<T>(Vec<T>);

// SAFETY: its elements are plain bytes, which nothing reaches through it until it is unwrapped.
unsafe impl<T: Pod> Send for Registered<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Pod> Sync for Registered<T> {}

/// A [`SharedBuffer`]'s elements, open to the host for reading.
pub struct ReadGuard<'a, T: Pod> {
    elements: NonNull<[T]>,
    _access: Option<HostAccess<'a>>,
}

/// A [`SharedBuffer`]'s elements, open to the host for writing.
pub struct WriteGuard<'a, T: Pod>(ReadGuard<'a, T>, PhantomData<&'a mut [T]>);

impl<T: Pod> SharedBuffer<T> {
    /// The device must have that kind of memory.
    #[track_caller]
    pub(crate) fn zeroed(stream: &Stream, kind: MemoryKind, len: usize) -> Result<Self> {
        let buffer = Buffer::allocate(&stream.state, kind, len, Some(Location::caller()))?;
        if let Some(extent) = buffer.as_view().region.extent() {
            let _access = HostAccess::open(&stream.device_state().driver, extent, true)?;
            // SAFETY: the host has the whole extent to itstream.
            unsafe { extent.host_pointer().write_bytes(0, extent.bytes) };
        }
        Ok(Self { buffer, kind })
    }

    /// Takes the vector only on success.
    pub(crate) fn register(stream: &Stream, elements: &mut Vec<T>) -> Result<Self> {
        let driver = &stream.device_state().driver;
        let len = elements.len();
        let bytes = size_of_val(&elements[..]);
        let block = if bytes == 0 {
            *elements = Vec::new();
            None
        } else {
            // SAFETY: the vector becomes the block's owner, so it is neither touched nor freed until the memory has
            // been unregistered.
            unsafe {
                let memory =
                    driver.call(|context| context.register(elements.as_mut_ptr().cast(), bytes))?;
                Some(Block::registered(
                    driver,
                    memory,
                    Box::new(Registered(std::mem::take(elements))),
                ))
            }
        };
        Ok(Self { buffer: Buffer::adopt(&stream.state, block, len), kind: MemoryKind::Pinned })
    }

    /// Its kind.
    pub fn kind(&self) -> MemoryKind {
        self.kind
    }

    /// The device that it belongs to.
    pub fn device(&self) -> &Device {
        self.buffer.device()
    }

    /// Waits for the work that writes it, and opens it to the host. Until the guard is dropped, work that would write
    /// it is refused with [`InUse`](crate::ErrorKind::InUse). With coarse-grained SVM, both hold for work that reads it too.
    pub fn read(&self) -> Result<ReadGuard<'_, T>> {
        self.open(false)
    }

    /// Waits for all the work on it, and opens it to the host.
    pub fn write(&mut self) -> Result<WriteGuard<'_, T>> {
        self.open(true).map(|guard| WriteGuard(guard, PhantomData))
    }

    /// Waits for its work, and gives its elements: the very `Vec`, if one was registered and no graph or loan
    /// still has it.
    pub fn into_vec(mut self) -> Result<Vec<T>> {
        self.device().0.driver.check()?;
        let registered =
            self.buffer.block.take_if(|block| !block.is_pooled() && !Retained::exists_for(block));
        let owner = registered
            .map(|block| block.into_owner(&self.device().0.driver))
            .transpose()?
            .flatten();
        match owner.and_then(|owner| owner.downcast::<Registered<T>>().ok()) {
            Some(registered) => Ok(registered.0),
            None => Ok(self.read()?.to_vec()),
        }
    }

    /// All the elements, for reading on a stream.
    pub fn as_view(&self) -> View<'_, T> {
        self.buffer.as_view()
    }

    super::view::exclusive_view_methods!();

    fn open(&self, write: bool) -> Result<ReadGuard<'_, T>> {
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

// SAFETY: a guard is a borrow of plain data, and what it holds besides is thread-safe.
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
