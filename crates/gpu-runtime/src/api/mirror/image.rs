//! The layout of a mirror in its device buffer, the arena.
//!
//! The arena starts with the image, in which the structs and the small slices are packed so that they move in one
//! transfer. Large slices of numbers follow the image, and each is copied directly from and to its host memory.
//!
//! Offsets are never stored. Every traversal of a value reserves space in the same order, and so computes the same
//! offsets.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::slice::Iter;
use std::sync::Arc;

use gpu_core::{Error, ErrorKind, Result};

use super::Mirror;
use crate::api::limits;
use crate::{Buffer, Stream};

/// A slice of numbers with at least this many bytes is not packed into the image.
const LARGE: usize = 256 << 10;
const SMALL_ALIGNMENT: usize = 16;
const LARGE_ALIGNMENT: usize = 256;

/// The properties of a value that its layout depends on. Values with equal outlines have the same layout.
#[derive(Default, PartialEq)]
pub(super) struct Outline {
    reserved: Reserved,
    /// For each slice, its length and the index of the first slice that shares its storage.
    slices: Vec<(usize, usize)>,
}

/// The bytes reserved so far in the image (`small`) and after it (`large`).
#[derive(Clone, Copy, Default, PartialEq)]
struct Reserved {
    small: usize,
    large: usize,
}

/// Traverses a value to lay it out and write its image. Only the code that `derive(Mirror)` generates uses it.
pub struct Packer<'a> {
    outline: Outline,
    /// Empty if the traversal only measures the value.
    image: Vec<u8>,
    /// The device addresses of the image and of the large slices' area.
    bases: (u64, u64),
    depth: usize,
    deepest: usize,
    /// The large slices, each with its offset in their area.
    large: Vec<(usize, &'a [u8])>,
    /// For each `Arc`'s storage, the index of the first slice that has it, and its device address.
    shared: HashMap<Storage, (usize, u64)>,
}

/// Traverses a value to fill it in from the device. Only the code that `derive(Mirror)` generates uses it.
pub struct Unpacker<'a> {
    stream: &'a Stream,
    arena: &'a Buffer<u8>,
    image: Vec<u8>,
    reserved: Reserved,
    /// The outline's remaining slices. Lengths and sharing come from here and not from the value, because a user's
    /// `Clone` may change the value during the traversal.
    slices: Iter<'a, (usize, usize)>,
    /// The position of each `Arc`'s elements, keyed by the index of the first slice that has them.
    positions: HashMap<usize, Position>,
    /// The `Arc`s that have been filled in, keyed by that index and their element type.
    shared: HashMap<(usize, TypeId), Box<dyn Any>>,
}

/// Identifies an `Arc` slice by its host address, its length, and its element type unless that is plain. Plain elements
/// have the same bytes on the host and the device, so all plain types that the storage is cast to share one copy.
type Storage = (usize, usize, Option<TypeId>);

/// Whether a slice is large, and its offset in the large slices' area if so, or else in the image.
type Position = (bool, usize);

impl Outline {
    pub(super) fn of<T: Mirror>(value: &T) -> Result<Self> {
        let packer = Packer::walk(value, Vec::new(), (0, 0));
        limits::check(packer.deepest, limits::MIRROR_DEPTH, "or more levels of slices")
            .map(|()| packer.outline)
    }

    fn image_bytes(&self) -> usize {
        self.reserved.small.next_multiple_of(LARGE_ALIGNMENT)
    }

    pub(super) fn bytes(&self) -> usize {
        self.image_bytes() + self.reserved.large
    }
}

impl Reserved {
    #[inline]
    fn reserve<T: Mirror>(&mut self, elements: &[T]) -> Position {
        let bytes = elements.len() * T::LAYOUT.0;
        let large = bytes >= LARGE && T::plain(elements).is_some();
        let (end, alignment) = if large {
            (&mut self.large, LARGE_ALIGNMENT)
        } else {
            (&mut self.small, SMALL_ALIGNMENT)
        };
        let at = end.next_multiple_of(alignment);
        *end = at + bytes;
        (large, at)
    }
}

/// Copies `value` into `arena`, and returns the bytes of the top-level struct.
pub(super) fn upload<T: Mirror>(
    stream: &Stream,
    arena: &mut Buffer<u8>,
    outline: &Outline,
    value: &T,
) -> Result<Vec<u8>> {
    let base = arena.as_view().device_address().unwrap_or(0);
    let image_bytes = outline.image_bytes();
    let packer = Packer::walk(value, vec![0; image_bytes], (base, base + image_bytes as u64));
    stream.copy(&mut arena.slice_mut(..image_bytes)?, &packer.image)?;
    for (at, bytes) in packer.large {
        let start = image_bytes + at;
        stream.copy(&mut arena.slice_mut(start..start + bytes.len())?, bytes)?;
    }
    Ok(packer.image[..T::LAYOUT.0].to_vec())
}

pub(super) fn download<T: Mirror>(
    stream: &Stream,
    arena: &Buffer<u8>,
    outline: &Outline,
    value: &mut T,
) -> Result<()> {
    let image = stream.download(&arena.slice(..outline.image_bytes())?)?;
    let reserved = Reserved { small: T::LAYOUT.0, large: 0 };
    let slices = outline.slices.iter();
    let positions = HashMap::new();
    let shared = HashMap::new();
    value.unpack(&mut Unpacker { stream, arena, image, reserved, slices, positions, shared }, 0)
}

impl<'a> Packer<'a> {
    fn walk<T: Mirror>(value: &'a T, image: Vec<u8>, bases: (u64, u64)) -> Self {
        let outline =
            Outline { reserved: Reserved { small: T::LAYOUT.0, large: 0 }, slices: Vec::new() };
        let mut packer = Self {
            outline,
            image,
            bases,
            depth: 0,
            deepest: 0,
            large: Vec::new(),
            shared: HashMap::new(),
        };
        value.pack(&mut packer, 0);
        packer
    }

    #[inline]
    pub(super) fn write(&mut self, at: usize, bytes: &[u8]) {
        if let Some(target) = self.image.get_mut(at..at + bytes.len()) {
            target.copy_from_slice(bytes);
        }
    }

    #[inline]
    pub(super) fn elements<T: Mirror>(&mut self, elements: &'a [T], at: usize) {
        match T::plain(elements) {
            Some(bytes) => self.write(at, bytes),
            None => elements
                .iter()
                .enumerate()
                .for_each(|(index, it)| it.pack(self, at + index * T::LAYOUT.0)),
        }
    }

    /// Lays out a slice, writes its device address and length at `at`, and returns the address.
    #[inline]
    pub(super) fn slice<T: Mirror>(&mut self, elements: &'a [T], at: usize) -> u64 {
        let (large, offset) = self.outline.reserved.reserve(elements);
        let address = if large { self.bases.1 } else { self.bases.0 } + offset as u64;
        self.record_slice(at, address, elements.len(), self.outline.slices.len());
        self.depth += 1;
        self.deepest = self.deepest.max(self.depth);
        match T::plain(elements).filter(|_| large) {
            Some(bytes) => self.large.push((offset, bytes)),
            None if self.depth > limits::MIRROR_DEPTH => {}
            None => self.elements(elements, offset),
        }
        self.depth -= 1;
        address
    }

    pub(super) fn shared_slice<T: Mirror>(&mut self, elements: &'a Arc<[T]>, at: usize) {
        let element_type = T::plain(elements).is_none().then(TypeId::of::<T>);
        let key = (elements.as_ptr().addr(), elements.len(), element_type);
        let index = self.outline.slices.len();
        match self.shared.get(&key) {
            Some(&(first, address)) => self.record_slice(at, address, elements.len(), first),
            None => {
                let address = self.slice(elements, at);
                // Unrelated empty slices can have the same host address, so they do not count as shared.
                if !elements.is_empty() {
                    self.shared.insert(key, (index, address));
                }
            }
        }
    }

    #[inline]
    fn record_slice(&mut self, at: usize, address: u64, len: usize, first: usize) {
        self.outline.slices.push((len, first));
        self.write(at, bytemuck::bytes_of(&[address, len as u64]));
    }
}

impl Unpacker<'_> {
    #[inline]
    pub(super) fn read(&self, at: usize, bytes: &mut [u8]) {
        bytes.copy_from_slice(&self.image[at..at + bytes.len()]);
    }

    pub(super) fn elements<T: Mirror>(&mut self, elements: &mut [T], at: usize) -> Result<()> {
        if let Some(bytes) = T::plain_mut(elements) {
            self.read(at, bytes);
            return Ok(());
        }
        elements
            .iter_mut()
            .enumerate()
            .try_for_each(|(index, it)| it.unpack(self, at + index * T::LAYOUT.0))
    }

    pub(super) fn slice<T: Mirror>(&mut self, elements: &mut [T]) -> Result<()> {
        self.next_slice(elements.len())?;
        let position = self.reserved.reserve(elements);
        self.fill(elements, position)
    }

    pub(super) fn shared_slice<T: Mirror + Clone>(
        &mut self,
        elements: &mut Arc<[T]>,
    ) -> Result<()> {
        let first = self.next_slice(elements.len())?;
        let key = (first, TypeId::of::<T>());
        if let Some(new) = self.shared.get(&key).and_then(|new| new.downcast_ref::<Arc<[T]>>()) {
            *elements = new.clone();
            return Ok(());
        }
        let position =
            *self.positions.entry(first).or_insert_with(|| self.reserved.reserve(elements));
        match Arc::get_mut(elements) {
            Some(unshared) => self.fill(unshared, position)?,
            None => {
                let mut new = elements.clone();
                self.fill(Arc::make_mut(&mut new), position)?;
                *elements = new;
            }
        }
        self.shared.insert(key, Box::new(elements.clone()));
        Ok(())
    }

    /// Checks that the next slice has the length `len`, and returns the index of the first slice that shares its
    /// storage.
    fn next_slice(&mut self, len: usize) -> Result<usize> {
        let next = self.slices.next().filter(|(expected, _)| *expected == len);
        next.map(|&(_, first)| first).ok_or_else(|| {
            let message = "a clone of an `Arc` slice's elements has other lengths than they have";
            Error::new(ErrorKind::LengthMismatch, message).with_operation("download_mirror")
        })
    }

    fn fill<T: Mirror>(&mut self, elements: &mut [T], (large, offset): Position) -> Result<()> {
        match T::plain_mut(elements).filter(|_| large) {
            Some(bytes) => {
                let start = self.image.len() + offset;
                let source = self.arena.slice(start..start + bytes.len())?;
                self.stream.copy(bytes, &source)
            }
            None => self.elements(elements, offset),
        }
    }
}
