//! [`Located`], the memory that a raw address turns out to be.

use std::fmt;
use std::sync::Arc;

use gpu_core::{Error, ErrorKind, MemoryKind, Result};

use super::{Buffer, View, ViewMut};
use crate::allocation_at;
use crate::memory::Block;
use crate::state::{Region, StreamState};

/// The memory from an address to the end of its allocation. [`Stream::locate`](crate::Stream::locate) returns it.
pub struct Located<'a> {
    place: Place<'a>,
    kind: MemoryKind,
}

enum Place<'a> {
    /// A part of one of the device's buffers.
    Own(Region<'a>),
    /// Another library's memory, in a buffer that exists only for this value.
    Foreign(Buffer<u8>),
}

impl<'a> Located<'a> {
    /// # Safety
    /// As for `Stream::locate`.
    pub(crate) unsafe fn find(
        stream: &'a Arc<StreamState>,
        address: usize,
    ) -> Result<Option<Self>> {
        let device = &*stream.device;
        if let Some(found) = allocation_at(address) {
            if found.driver != Arc::as_ptr(&device.driver).addr() {
                let message = "the memory belongs to another device than the stream";
                return Err(Error::new(ErrorKind::WrongDevice, message));
            }
            // SAFETY: the caller keeps the buffer alive, and a live buffer's block is boxed and does not move.
            let block = unsafe { &*std::ptr::with_exposed_provenance::<Block>(found.block) };
            let offset = address - found.base();
            let region = Region::new(device, Some(block), found.size());
            let place = Place::Own(region.part(offset, found.size() - offset));
            return Ok(Some(Self { place, kind: found.kind() }));
        }

        let memory = device.driver.call(|context| context.find_memory(address))?;
        Ok(memory.and_then(|memory| {
            let offset = address.checked_sub(memory.handle()).filter(|&it| it < memory.size())?;
            // SAFETY: the caller keeps the memory valid until the work on it has finished.
            let block = unsafe { Block::borrowed(memory, offset) };
            let buffer = Buffer::adopt(stream, Some(block), memory.size() - offset);
            Some(Self { place: Place::Foreign(buffer), kind: memory.kind() })
        }))
    }

    /// Returns the kind of memory.
    pub fn kind(&self) -> MemoryKind {
        self.kind
    }

    /// Returns whether the memory is another library's, and so in none of the device's buffers.
    #[doc(hidden)]
    pub fn is_foreign(&self) -> bool {
        matches!(self.place, Place::Foreign(_))
    }

    /// Borrows the bytes from the address to the end of the allocation.
    pub fn as_view(&self) -> View<'_, u8> {
        match &self.place {
            Place::Own(region) => View::new(*region, region.bytes),
            Place::Foreign(buffer) => buffer.as_view(),
        }
    }

    /// Mutably borrows the bytes from the address to the end of the allocation.
    pub fn as_view_mut(&mut self) -> ViewMut<'_, u8> {
        ViewMut(self.as_view())
    }
}

impl fmt::Debug for Located<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Located")
            .field("kind", &self.kind)
            .field("len", &self.as_view().len())
            .finish()
    }
}
