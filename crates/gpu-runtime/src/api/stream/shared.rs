//! Pinned, mapped and managed memory, which the host can use in place.

use bytemuck::Pod;
use gpu_core::{Advice, Error, ErrorKind, MemoryKind, Result};

use crate::memory::Extent;
use crate::order::Work;
use crate::{AsView, SharedBuffer, Stream, View};

/// # Pinned, mapped and managed memory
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
        SharedBuffer::zeroed(self, kind, len)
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
        SharedBuffer::register(self, elements)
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
        self.device_state().driver.call(|context| unsafe { context.advise(extent.span(), advice) })
    }

    fn managed<'a, T: Pod>(&self, view: View<'a, T>) -> Result<Option<Extent<'a>>> {
        if !self.device().info().takes_memory_advice() {
            return Err(Error::unsupported("prefetch managed memory, or take advice on it"));
        }
        match self.extent_of(view, "the memory")? {
            Some(extent) if extent.kind() != MemoryKind::Managed => Err(Error::new(
                ErrorKind::InvalidValue,
                format!("the memory is {:?}, not Managed", extent.kind()),
            )),
            extent => Ok(extent),
        }
    }
}
