//! A mirror's bytes on the device. Structs and small slices are packed into one image, which moves as one
//! transfer. Large slices of numbers lie behind it, and move straight from and to where they are.
//!
//! Places are never stored: every walk over a value claims them in the same order.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::slice::Iter;
use std::sync::Arc;

use gpu_core::{Error, ErrorKind, Result};

use super::Mirror;
use crate::api::limits;
use crate::{Buffer, Stream};

const LARGE: usize = 256 << 10;
const SMALL_ALIGNMENT: usize = 16;
const LARGE_ALIGNMENT: usize = 256;

/// Everything about a value that its layout depends on.
#[derive(Default, PartialEq)]
pub(super) struct Outline {
    claimed: Claims,
    /// For each slice, its length and the first slice that shares its storage.
    slices: Vec<(usize, usize)>,
}

/// Bytes so far in the image, and behind it.
#[derive(Clone, Copy, Default, PartialEq)]
struct Claims {
    small: usize,
    large: usize,
}

/// A walk that lays a value out. Only derived code uses it.
pub struct Packer<'a> {
    outline: Outline,
    /// Empty on a walk that only measures.
    image: Vec<u8>,
    /// The addresses of the image and of what lies behind it.
    bases: (u64, u64),
    depth: usize,
    deepest: usize,
    large: Vec<(usize, &'a [u8])>,
    /// For each `Arc`'s storage: which slice had it first, and its address on the device.
    shared: HashMap<Storage, (usize, u64)>,
}

/// A walk that fills a value in. Only derived code uses it.
pub struct Unpacker<'a> {
    stream: &'a Stream,
    arena: &'a Buffer<u8>,
    image: Vec<u8>,
    claimed: Claims,
    /// The slices that are still to come. They are followed rather than the value, which a user's
    /// `Clone` may change on the way.
    slices: Iter<'a, (usize, usize)>,
    /// Where the elements of each `Arc` lie, by the number of the first slice that has them.
    places: HashMap<usize, Place>,
    /// The new `Arc`s, by that number and their type.
    shared: HashMap<(usize, TypeId), Box<dyn Any>>,
}

/// An `Arc` slice's address and length on the host, and its element type unless that is plain. Plain elements lie on
/// the device as they do on the host, so all plain types that the storage is cast to share one copy.
type Storage = (usize, usize, Option<TypeId>);

/// Whether elements lie behind the image, and their offset there or in it.
type Place = (bool, usize);

impl Outline {
    pub(super) fn of<T: Mirror>(value: &T) -> Result<Self> {
        let packer = Packer::walk(value, Vec::new(), (0, 0));
        limits::check(packer.deepest, limits::MIRROR_DEPTH, "or more levels of slices")
            .map(|()| packer.outline)
    }

    fn image_bytes(&self) -> usize {
        self.claimed.small.next_multiple_of(LARGE_ALIGNMENT)
    }

    pub(super) fn bytes(&self) -> usize {
        self.image_bytes() + self.claimed.large
    }
}

impl Claims {
    #[inline]
    fn claim<T: Mirror>(&mut self, elements: &[T]) -> Place {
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

/// Returns the top struct's bytes.
pub(super) fn upload<T: Mirror>(
    stream: &Stream,
    arena: &mut Buffer<u8>,
    outline: &Outline,
    value: &T,
) -> Result<Vec<u8>> {
    let (base, behind) = (arena.as_view().device_address().unwrap_or(0), outline.image_bytes());
    let packer = Packer::walk(value, vec![0; behind], (base, base + behind as u64));
    stream.copy(&mut arena.slice_mut(..behind)?, &packer.image)?;
    for (at, bytes) in packer.large {
        stream.copy(&mut arena.slice_mut(behind + at..behind + at + bytes.len())?, bytes)?;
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
    let claimed = Claims { small: T::LAYOUT.0, large: 0 };
    let (slices, (places, shared)) = (outline.slices.iter(), Default::default());
    value.unpack(&mut Unpacker { stream, arena, image, claimed, slices, places, shared }, 0)
}

impl<'a> Packer<'a> {
    fn walk<T: Mirror>(value: &'a T, image: Vec<u8>, bases: (u64, u64)) -> Self {
        let outline =
            Outline { claimed: Claims { small: T::LAYOUT.0, large: 0 }, slices: Vec::new() };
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
        if let Some(place) = self.image.get_mut(at..at + bytes.len()) {
            place.copy_from_slice(bytes);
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

    /// Writes the slice's address and length at `at`, and returns the address.
    #[inline]
    pub(super) fn slice<T: Mirror>(&mut self, elements: &'a [T], at: usize) -> u64 {
        let (large, offset) = self.outline.claimed.claim(elements);
        let address = if large { self.bases.1 } else { self.bases.0 } + offset as u64;
        self.note(at, address, elements.len(), self.outline.slices.len());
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
        let class = T::plain(elements).is_none().then(TypeId::of::<T>);
        let key = (elements.as_ptr().addr(), elements.len(), class);
        let index = self.outline.slices.len();
        match self.shared.get(&key) {
            Some(&(first, address)) => self.note(at, address, elements.len(), first),
            None => {
                let address = self.slice(elements, at);
                // Empty slices that are not related can have the same address.
                self.shared.extend((!elements.is_empty()).then_some((key, (index, address))));
            }
        }
    }

    #[inline]
    fn note(&mut self, at: usize, address: u64, len: usize, first: usize) {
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
        let place = self.claimed.claim(elements);
        self.fill(elements, place)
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
        let place = *self.places.entry(first).or_insert_with(|| self.claimed.claim(elements));
        match Arc::get_mut(elements) {
            Some(unshared) => self.fill(unshared, place)?,
            None => {
                let mut new = elements.clone();
                self.fill(Arc::make_mut(&mut new), place)?;
                *elements = new;
            }
        }
        self.shared.insert(key, Box::new(elements.clone()));
        Ok(())
    }

    /// Checks the length of the next slice, and returns the number of the first that shares its storage.
    fn next_slice(&mut self, len: usize) -> Result<usize> {
        let next = self.slices.next().filter(|(expected, _)| *expected == len);
        next.map(|&(_, first)| first).ok_or_else(|| {
            let message = "a clone of an `Arc` slice's elements has other lengths than they have";
            Error::new(ErrorKind::LengthMismatch, message).with_operation("download_mirror")
        })
    }

    fn fill<T: Mirror>(&mut self, elements: &mut [T], (large, offset): Place) -> Result<()> {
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
