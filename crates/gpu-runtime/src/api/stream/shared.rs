//! Pinned, mapped and managed memory, which the host can access directly.

use bytemuck::Pod;
use gpu_core::{Advice, Error, ErrorKind, MemoryKind, Result};

use crate::memory::Extent;
use crate::order::Work;
use crate::platform::trace::Operation;
use crate::{AsView, SharedBuffer, Stream, View};

/// # Pinned, mapped and managed memory
impl Stream {
    /// Allocates `len` zeroed elements of pinned, mapped or managed memory, which the host can access directly.
    ///
    /// [`SharedBuffer`] compares the three kinds. None of them is a kernel's `__shared__` memory.
    ///
    /// ```
    /// use gpu_runtime::{Device, MemoryKind};
    ///
    /// let stream = Device::open_default()?.stream();
    /// let mut pinned = stream.alloc_shared::<u32>(MemoryKind::Pinned, 3)?;
    /// pinned.write()?[1] = 7;
    ///
    /// let mut on_device = stream.alloc(3)?;
    /// stream.copy(&mut on_device, &pinned)?;
    /// assert_eq!(stream.download(&on_device)?, [0, 7, 0]);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// - [`Unsupported`](ErrorKind::Unsupported) unless the device
    ///   [has that kind of memory](crate::DeviceInfo::has_memory_kind).
    /// - [`InvalidValue`](ErrorKind::InvalidValue) if `kind` is [`MemoryKind::Device`].
    /// - [`OutOfMemory`](ErrorKind::OutOfMemory) and [`SizeOverflow`](ErrorKind::SizeOverflow), as for
    ///   [`alloc`](Self::alloc).
    #[doc(alias("cudaMallocHost", "cudaHostAlloc", "cudaMallocManaged"))]
    #[doc(alias("cuMemAllocHost", "cuMemHostAlloc", "cuMemAllocManaged"))]
    #[doc(alias("hipHostMalloc", "hipMallocManaged", "clSVMAlloc", "CL_MEM_ALLOC_HOST_PTR"))]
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

    /// Pins the memory of an existing `Vec`, without copying it.
    ///
    /// On success the buffer takes the allocation and leaves `elements` empty. [`SharedBuffer::into_vec`] gives the
    /// allocation back. Dropping the buffer blocks until the work that uses it has finished.
    ///
    /// ```
    /// # let device = gpu_runtime::Device::open_default()?;
    /// # let stream = device.stream();
    /// if device.info().can_register_memory() {
    ///     let mut elements = vec![0u32; 3];
    ///     let mut pinned = stream.register(&mut elements)?;
    ///     assert!(elements.is_empty());
    ///
    ///     stream.copy(&mut pinned, &stream.upload(&[1, 2, 3])?)?;
    ///     assert_eq!(pinned.into_vec()?, [1, 2, 3]);
    /// }
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Unsupported`](ErrorKind::Unsupported) unless the device
    /// [can register memory](crate::DeviceInfo::can_register_memory). After any error, `elements` is unchanged.
    #[doc(alias("cudaHostRegister", "cuMemHostRegister", "hipHostRegister"))]
    pub fn register<T: Pod>(&self, elements: &mut Vec<T>) -> Result<SharedBuffer<T>> {
        SharedBuffer::register(self, elements)
    }

    /// Pins `len` elements of host memory that the caller goes on owning, as [`register`](Self::register) does for a
    /// `Vec`. Dropping the buffer waits for the work that uses it, and unpins the memory.
    ///
    /// # Errors
    /// - [`Unsupported`](ErrorKind::Unsupported) unless the device
    ///   [can register memory](crate::DeviceInfo::can_register_memory).
    /// - [`InvalidValue`](ErrorKind::InvalidValue) if `start` is null.
    /// - [`SizeOverflow`](ErrorKind::SizeOverflow) if the elements would run past the end of the address space.
    ///
    /// # Safety
    /// - The elements are initialised, and are in no other buffer.
    /// - They stay allocated until the buffer, and every graph and loan that uses it, has been dropped.
    /// - Nothing else accesses them in a way that conflicts with the buffer's work or guards.
    #[doc(alias("cudaHostRegister", "cuMemHostRegister", "hipHostRegister"))]
    pub unsafe fn register_raw<T: Pod>(
        &self,
        start: *mut T,
        len: usize,
    ) -> Result<SharedBuffer<T>> {
        // SAFETY: passed on to the caller.
        unsafe { SharedBuffer::register_raw(self, start, len, || Box::new(())) }
    }

    /// Enqueues a migration of managed memory to the host or to the device, ahead of its use there.
    ///
    /// ```
    /// use gpu_runtime::{Advice, Device, Location, MemoryKind};
    ///
    /// let device = Device::open_default()?;
    /// let stream = device.stream();
    /// if device.info().takes_memory_advice() {
    ///     let mut table = stream.alloc_shared::<u32>(MemoryKind::Managed, 1024)?;
    ///     table.write()?.fill(7);
    ///     stream.advise(&table, Advice::ReadMostly)?;
    ///     stream.prefetch(&table, Location::Device)?;
    ///     assert_eq!(stream.get(&table, 0)?, 7);
    /// }
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// - [`Unsupported`](ErrorKind::Unsupported) unless the device
    ///   [takes memory advice](crate::DeviceInfo::takes_memory_advice).
    /// - [`InvalidValue`](ErrorKind::InvalidValue) if the memory is not managed.
    #[doc(alias("cudaMemPrefetchAsync", "cuMemPrefetchAsync", "hipMemPrefetchAsync"))]
    pub fn prefetch<T: Pod>(&self, memory: &impl AsView<T>, to: gpu_core::Location) -> Result<()> {
        let Some(extent) = self.managed_extent(memory.as_view())? else { return Ok(()) };
        let work = Work { accesses: &[extent.access(false)], ..Work::default() };
        let timeline = self.timeline();
        let submitted = timeline.submit(work, |context, queue| {
            // SAFETY: the memory is managed, and the recorded access keeps its block from being reused.
            let prefetch = || unsafe { context.prefetch(queue, extent.span(), to) };
            timeline.traced(context, || Operation::on_bytes("prefetch", extent.bytes), prefetch)
        });
        submitted.map(drop)
    }

    /// Tells the driver how managed memory will be used. The advice applies to whole pages.
    ///
    /// [`prefetch`](Self::prefetch) has an example.
    ///
    /// # Errors
    /// - [`Unsupported`](ErrorKind::Unsupported) unless the device
    ///   [takes memory advice](crate::DeviceInfo::takes_memory_advice).
    /// - [`InvalidValue`](ErrorKind::InvalidValue) if the memory is not managed.
    #[doc(alias("cudaMemAdvise", "cuMemAdvise", "hipMemAdvise"))]
    pub fn advise<T: Pod>(&self, memory: &impl AsView<T>, advice: Advice) -> Result<()> {
        let Some(extent) = self.managed_extent(memory.as_view())? else { return Ok(()) };
        // SAFETY: `managed_extent` has checked that the memory is managed, and `memory` keeps it alive.
        self.device_state().driver.call(|context| unsafe { context.advise(extent.span(), advice) })
    }

    /// Checks that the device takes memory advice and that the view is managed memory. It returns `None` if the view is
    /// empty.
    fn managed_extent<'a, T: Pod>(&self, view: View<'a, T>) -> Result<Option<Extent<'a>>> {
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
