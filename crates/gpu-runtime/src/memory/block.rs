//! A block: the memory behind one buffer, together with its unfinished accesses.

use std::any::Any;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut, Range};
use std::ptr::NonNull;
use std::sync::{Arc, Weak};

use gpu_core::{Memory, Result};

use super::adaptor::Request;
use super::address_map::{self, AddressEntry};
use super::address_range::AddressRange;
use super::pool::{Cut, SegmentId};
use super::retained::Retainer;
use crate::driver::Driver;
use crate::order::{Access, AccessTracker, Timeline, Usage};
use crate::platform::sync::Mutex;

/// A range of one driver allocation. One buffer or one stream cache has it at a time, in a [`BlockBox`].
pub(crate) struct Block {
    /// The whole driver allocation.
    pub(crate) memory: Memory,
    /// The bytes of `memory` that belong to this block.
    pub(crate) range: Range<usize>,
    pub(crate) tracker: AccessTracker,
    pub(crate) origin: Origin,
    /// `None` if `allocation_at` cannot find the block, as when its memory has no address.
    entry: Option<AddressEntry>,
    /// Alive while a graph, a loan or a foreign call keeps the block from being freed.
    pub(super) retainer: Mutex<Weak<Retainer>>,
    /// The block's own address, with the provenance of its box's pointer exposed.
    address: usize,
}

/// Where a block's memory came from, which decides how it is released.
// Every allocation and free tests the variant, which is fastest with a tag of its own.
#[repr(u8)]
pub(crate) enum Origin {
    /// The pool cut it from a chunk, and takes it back.
    Pool(Pooled),
    /// An address range of its own, whose pages are mapped as a growable buffer needs them.
    Growable { growth: Box<Mutex<Growth>> },
    /// The user's host memory, which the driver has pinned in place and must unpin.
    Registered { owner: ManuallyDrop<Owner> },
    /// Another library's device memory.
    Adopted { owner: ManuallyDrop<Owner> },
    /// Another library's memory, which the user has named by its address for one call. Its owner waits for the work.
    Borrowed,
    /// A variable of a module, which is released with the module.
    Variable,
}

/// A value that keeps memory from outside the pool valid. It is leaked unless [`BlockBox::into_owner`] has seen the
/// work on that memory finish.
pub(crate) type Owner = Box<dyn Any + Send + Sync>;

pub(crate) struct Pooled {
    pub(super) segment: SegmentId,
    is_virtual: bool,
    /// `None` if no stream cache can hold the block.
    pub(super) size_class: Option<usize>,
    /// Set while the block backs a buffer of a device that has adaptors or guard bytes.
    pub(crate) watched: Option<Watched>,
}

/// The pages of a growable buffer. They are mapped from the start of the range, with no gaps.
pub(crate) struct Growth {
    pub(crate) range: AddressRange,
    /// For each mapping, the request that the adaptors admitted.
    pub(crate) requests: Vec<Request>,
}

/// What must be checked and reported when the buffer is dropped.
#[derive(Clone, Copy)]
pub(crate) struct Watched {
    /// The request that the adaptors admitted.
    pub(crate) request: Request,
    /// The number of guard bytes on each side of the buffer. It may be zero.
    pub(crate) guard_bytes: usize,
}

/// Owns a block, as a `Box` would. Address entries and retainers keep [a pointer](Block::pointer) to the block, and
/// moving or mutably borrowing a real `Box` would invalidate that pointer.
pub(crate) struct BlockBox(NonNull<Block>);

// SAFETY: it owns its block, which is thread-safe.
unsafe impl Send for BlockBox {}
// SAFETY: as for `Send`.
unsafe impl Sync for BlockBox {}

impl Block {
    /// A block of the pool, which inherits the unfinished accesses of `cut`.
    #[inline]
    pub(super) fn pooled(driver: &Driver, cut: Cut, size_class: Option<usize>) -> BlockBox {
        let Cut { segment, memory, is_virtual, range, usage } = cut;
        let pooled = Pooled { segment, is_virtual, size_class, watched: None };
        BlockBox::new(memory, range, usage, Origin::Pool(pooled)).with_address_entry(driver)
    }

    /// Makes a block that has just given its range back to the heap stand for `cut`, which is of the same pool. That is
    /// much faster than dropping it and making another.
    pub(super) fn reassign(&mut self, cut: Cut, size_class: Option<usize>) {
        let Cut { segment, memory, is_virtual, range, usage } = cut;
        self.origin = Origin::Pool(Pooled { segment, is_virtual, size_class, watched: None });
        self.memory = memory;
        self.range = range;
        *self.tracker.get_mut() = usage;
        if let Some((start, entry)) = address_map::start_of(self).zip(self.entry.as_mut()) {
            entry.relocate(start, self.range.len());
        }
    }

    /// A block of all of `range`. Only its mapped part may be given to a copy or a fill.
    pub(crate) fn growable(driver: &Driver, range: AddressRange) -> BlockBox {
        let memory = range.memory;
        let growth = Box::new(Mutex::new(Growth { range, requests: Vec::new() }));
        let origin = Origin::Growable { growth };
        BlockBox::new(memory, 0..memory.size(), Usage::default(), origin).with_address_entry(driver)
    }

    /// # Safety
    /// `driver` has registered `memory`, which stays valid as long as `owner` lives.
    pub(crate) unsafe fn registered(driver: &Driver, memory: Memory, owner: Owner) -> BlockBox {
        let origin = Origin::Registered { owner: ManuallyDrop::new(owner) };
        BlockBox::new(memory, 0..memory.size(), Usage::default(), origin).with_address_entry(driver)
    }

    /// The last `bytes` of `memory`.
    ///
    /// # Safety
    /// Those bytes stay valid as long as `owner` lives.
    pub(crate) unsafe fn adopted(
        driver: &Driver,
        memory: Memory,
        bytes: usize,
        owner: Owner,
    ) -> BlockBox {
        assert!(bytes <= memory.size());
        let range = memory.size() - bytes..memory.size();
        let origin = Origin::Adopted { owner: ManuallyDrop::new(owner) };
        BlockBox::new(memory, range, Usage::default(), origin).with_address_entry(driver)
    }

    /// The part of `memory` from `offset` on.
    ///
    /// # Safety
    /// The memory stays valid until the work on the block has finished.
    pub(crate) unsafe fn borrowed(memory: Memory, offset: usize) -> BlockBox {
        assert!(offset < memory.size());
        BlockBox::new(memory, offset..memory.size(), Usage::default(), Origin::Borrowed)
    }

    /// # Safety
    /// The variable's module stays loaded until the work on the block has finished.
    pub(crate) unsafe fn variable(memory: Memory) -> Arc<Self> {
        let block = BlockBox::new(memory, 0..memory.size(), Usage::default(), Origin::Variable);
        // Any thread that has the module can reach the variable, with no borrow.
        block.tracker.mark_aliased();
        Arc::new(block.into_inner())
    }

    /// A pointer to a block that is in its box. Every reference to the block is derived from the same pointer, so
    /// this one stays valid while those references come and go.
    pub(super) fn pointer(&self) -> *const Self {
        assert_eq!(self.address, std::ptr::from_ref(self).addr(), "the block has left its box");
        std::ptr::with_exposed_provenance(self.address)
    }

    #[inline]
    pub(crate) fn is_pooled(&self) -> bool {
        matches!(self.origin, Origin::Pool(_))
    }

    /// Whether the block lies in a reserved address range, and not in a plain allocation.
    pub(crate) fn is_virtual(&self) -> bool {
        match &self.origin {
            Origin::Pool(pooled) => pooled.is_virtual,
            origin => matches!(origin, Origin::Growable { .. }),
        }
    }

    /// It is `None` unless the block is a growable buffer's own address range.
    #[inline]
    pub(crate) fn growth(&self) -> Option<&Mutex<Growth>> {
        if let Origin::Growable { growth } = &self.origin { Some(growth) } else { None }
    }

    #[inline]
    pub(crate) fn watched(&self) -> Option<&Watched> {
        match &self.origin {
            Origin::Pool(pooled) => pooled.watched.as_ref(),
            _ => None,
        }
    }

    /// The number of guard bytes before the buffer's first element, and after its last.
    #[inline]
    pub(crate) fn guard_bytes(&self) -> usize {
        self.watched().map_or(0, |watched| watched.guard_bytes)
    }

    /// Lets [`allocation_at`](super::allocation_at) find a buffer of `bytes` in this block.
    #[inline]
    pub(crate) fn publish_buffer(&self, bytes: usize) {
        if let Some(entry) = &self.entry {
            entry.set_buffer(self.guard_bytes(), bytes);
        }
    }

    /// Where the block's buffer now ends in the driver allocation, if that is known.
    pub(super) fn buffer_end(&self) -> Option<usize> {
        let size = self.entry.as_ref()?.buffer_size();
        (size > 0 || self.growth().is_some()).then(|| self.range.start + self.guard_bytes() + size)
    }

    /// Undoes [`publish_buffer`](Self::publish_buffer).
    #[inline]
    pub(crate) fn withdraw_buffer(&self) {
        if let Some(entry) = &self.entry {
            entry.set_buffer(0, 0);
        }
    }

    /// Waits until all the work on any part of the block has finished.
    pub(crate) fn wait_until_idle(&self) -> Result<()> {
        Access { tracker: &self.tracker, range: self.range.clone(), write: true }.wait_on_host()
    }
}

impl BlockBox {
    #[inline]
    fn new(
        memory: Memory,
        range: Range<usize>,
        usage: Usage<Arc<Timeline>>,
        origin: Origin,
    ) -> Self {
        let tracker = AccessTracker::new(usage);
        let block = Block {
            memory,
            range,
            tracker,
            origin,
            entry: None,
            retainer: Mutex::default(),
            address: 0,
        };
        let mut block = Self(NonNull::from(Box::leak(Box::new(block))));
        block.address = block.0.expose_provenance().get();
        block
    }

    /// An entry holds the block's address, so it can be made only once the block is in its box.
    fn with_address_entry(mut self, driver: &Driver) -> Self {
        self.entry = AddressEntry::new(driver, &self);
        self
    }

    pub(super) fn into_inner(self) -> Block {
        // SAFETY: the pointer came from a `Box`, and `ManuallyDrop` keeps `self` from freeing it again.
        *unsafe { Box::from_raw(ManuallyDrop::new(self).0.as_ptr()) }
    }

    /// Releases a block that is not the pool's: waits for its work, unpins it if it was registered, and returns its
    /// owner. After an error the owner is leaked, because the device may still be using the memory.
    #[cold]
    pub(crate) fn into_owner(self, driver: &Driver) -> Result<Option<Owner>> {
        driver.check()?;
        // Giving up leaks the user's memory, so a wait that fails is worth a second try.
        self.wait_until_idle().or_else(|_| self.wait_until_idle())?;
        if matches!(self.origin, Origin::Registered { .. }) {
            // SAFETY: the memory is registered, and its work has finished.
            driver.call(|context| unsafe { context.unregister(self.memory) })?;
        }
        Ok(match self.into_inner().origin {
            Origin::Registered { owner } | Origin::Adopted { owner } => {
                Some(ManuallyDrop::into_inner(owner))
            }
            Origin::Pool(_) | Origin::Growable { .. } | Origin::Borrowed | Origin::Variable => None,
        })
    }
}

impl Deref for BlockBox {
    type Target = Block;

    #[inline]
    fn deref(&self) -> &Block {
        // SAFETY: it owns the block.
        unsafe { self.0.as_ref() }
    }
}

impl DerefMut for BlockBox {
    #[inline]
    fn deref_mut(&mut self) -> &mut Block {
        // SAFETY: it owns the block, and the runtime changes a block only while no buffer, graph or loan uses it.
        unsafe { self.0.as_mut() }
    }
}

impl Drop for BlockBox {
    fn drop(&mut self) {
        // SAFETY: the pointer came from a `Box`, and nothing else frees it.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}
