//! Buffers that the host can use in place.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut, RangeBounds};
use std::panic::Location;
use std::ptr::NonNull;

use bytemuck::Pod;
use gpu_core::{Advice, Error, ErrorKind, MemoryKind, Result};

use super::{Buffer, HostAccess, Kept, View, ViewMut};
use crate::order::Work;
use crate::pool::{Block, Owner};
use crate::{AsView, Device, Stream};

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

impl Stream {
    /// Allocates `len` zeroed elements of pinned, mapped or managed memory.
    ///
    /// # Errors
    /// [`Unsupported`](ErrorKind::Unsupported) unless the device
    /// [has that kind](crate::DeviceInfo::has_memory_kind); otherwise as for [`alloc`](Self::alloc).
    #[track_caller]
    pub fn alloc_shared<T: Pod>(&self, kind: MemoryKind, len: usize) -> Result<SharedBuffer<T>> {
        if !kind.is_host_accessible() {
            return Err(Error::new(ErrorKind::InvalidValue, "the host cannot share device memory")
                .with_hint("use `alloc`"));
        }
        if !self.device().info().has_memory_kind(kind) {
            return Err(Error::unsupported(format_args!("allocate {kind:?} memory")));
        }
        let buffer = Buffer::allocate(&self.home, kind, len, Some(Location::caller()))?;
        if let Some(extent) = buffer.as_view().region.extent() {
            let _access = HostAccess::open(&self.core().driver, extent, true)?;
            // SAFETY: the host has the whole extent to itself.
            unsafe { extent.host_pointer().write_bytes(0, extent.bytes) };
        }
        Ok(SharedBuffer { buffer, kind })
    }

    /// Pins a `Vec`'s own allocation, with no copy. On success it is taken from `elements`, and
    /// [`SharedBuffer::into_vec`] gives it back. Dropping the result waits for its work.
    ///
    /// # Errors
    /// [`Unsupported`](ErrorKind::Unsupported) unless the device
    /// [can register](crate::DeviceInfo::can_register_memory). After any error `elements` is as it was.
    pub fn register<T: Pod>(&self, elements: &mut Vec<T>) -> Result<SharedBuffer<T>> {
        if !self.device().info().can_register_memory() {
            return Err(Error::unsupported("register host memory"));
        }
        let (driver, bytes) = (&self.core().driver, size_of_val(&elements[..]));
        // SAFETY: the vector is neither touched nor freed until it has been unregistered.
        let register = || unsafe {
            let memory =
                driver.call(|context| context.register(elements.as_mut_ptr().cast(), bytes));
            memory.map(|memory| Block::foreign(driver, memory))
        };
        let mut block = (bytes > 0).then(register).transpose()?;
        let (len, value) = (elements.len(), Box::new(Registered(std::mem::take(elements))));
        if let Some(block) = &mut block {
            block.owner = Some(Owner { value, registered: true });
        }
        Ok(SharedBuffer { buffer: Buffer::adopt(&self.home, block, len), kind: MemoryKind::Pinned })
    }

    /// Starts moving managed memory to one side, ahead of its use there.
    ///
    /// # Errors
    /// [`Unsupported`](ErrorKind::Unsupported) unless the device
    /// [takes advice](crate::DeviceInfo::takes_memory_advice), and
    /// [`InvalidValue`](ErrorKind::InvalidValue) for memory of another kind.
    pub fn prefetch<T: Pod>(&self, memory: &impl AsView<T>, to: gpu_core::Location) -> Result<()> {
        let Some(extent) = self.managed(memory.as_view())? else { return Ok(()) };
        let work = Work { accesses: &[extent.access(false)], ..Work::default() };
        // SAFETY: the memory is managed, and the access keeps its block from reuse.
        self.timeline()
            .submit(work, |context, queue| unsafe { context.prefetch(queue, extent.span(), to) })
            .map(drop)
    }

    /// Tells the driver how managed memory will be used, by whole pages. The errors are those of
    /// [`prefetch`](Self::prefetch).
    pub fn advise<T: Pod>(&self, memory: &impl AsView<T>, advice: Advice) -> Result<()> {
        let Some(extent) = self.managed(memory.as_view())? else { return Ok(()) };
        // SAFETY: the memory is managed.
        self.core().driver.call(|context| unsafe { context.advise(extent.span(), advice) })
    }

    fn managed<'a, T: Pod>(&self, view: View<'a, T>) -> Result<Option<super::Extent<'a>>> {
        if !self.device().info().takes_memory_advice() {
            return Err(Error::unsupported("prefetch managed memory, or take advice on it"));
        }
        match self.own(view, "the memory")? {
            Some(extent) if extent.kind() != MemoryKind::Managed => Err(Error::new(
                ErrorKind::InvalidValue,
                format!("the memory is {:?}, not Managed", extent.kind()),
            )),
            extent => Ok(extent),
        }
    }
}

impl<T: Pod> SharedBuffer<T> {
    /// Its kind.
    pub fn kind(&self) -> MemoryKind {
        self.kind
    }

    /// The device that it belongs to.
    pub fn device(&self) -> &Device {
        self.buffer.device()
    }

    /// Waits for the work that writes it, and opens it to the host. Until the guard is dropped, work that would write
    /// it is refused with [`InUse`](ErrorKind::InUse). With coarse-grained SVM, both hold for work that reads it too.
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
            self.buffer.block.take_if(|block| !block.is_pooled() && !Kept::exists_for(block));
        let owner = registered.map(|block| self.buffer.home.disown(block)).transpose()?.flatten();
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
