//! One description for the arguments of all the driver's copy functions.

use std::ffi::{c_uint, c_void};
use std::ops::Range;

use gpu_runtime::Layout;

use crate::report::Reason;

/// The largest pitch that the driver accepts.
const MAX_PITCH: usize = i32::MAX as usize;

/// A copy whose sides lie within the address space.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Request {
    pub(crate) dst: Side,
    pub(crate) src: Side,
    /// The width in bytes, the rows and the layers. None is zero.
    pub(crate) size: [usize; 3],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Side {
    pub(crate) place: Place,
    pub(crate) start: usize,
    /// Just past the last byte.
    pub(crate) end: usize,
    pitch: usize,
    layer_pitch: usize,
}

/// Where the program says that a side is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Host,
    Device,
    /// The driver is to find out from the address.
    Either,
}

/// The arguments of a copy function, before any check.
pub(crate) trait Arguments {
    /// How many bytes the program has asked to copy.
    fn bytes(&self) -> usize;

    /// The destination's and the source's pointers, if the program has not said where either is.
    fn unified_addresses(&self) -> Option<[usize; 2]>;

    fn request(&self) -> Result<Request, Reason>;
}

/// The arguments of `cuMemcpy`, `cuMemcpyHtoD` and `cuMemcpyDtoH`.
pub(crate) struct Linear {
    pub(crate) dst: (Place, usize),
    pub(crate) src: (Place, usize),
    pub(crate) bytes: usize,
}

/// `CUDA_MEMCPY2D`.
#[repr(C)]
pub(crate) struct Memcpy2d {
    src: Side2d,
    dst: Side2d,
    width: usize,
    rows: usize,
}

#[repr(C)]
struct Side2d {
    x: usize,
    y: usize,
    base: Base,
    pitch: usize,
}

/// `CUDA_MEMCPY3D`.
#[repr(C)]
pub(crate) struct Memcpy3d {
    src: Side3d,
    dst: Side3d,
    size: [usize; 3],
}

#[repr(C)]
struct Side3d {
    origin: [usize; 3],
    level_of_detail: usize,
    base: Base,
    reserved: usize,
    pitch: usize,
    rows_per_layer: usize,
}

#[repr(C)]
struct Base {
    memory_type: c_uint,
    host: usize,
    device: usize,
    array: *mut c_void,
}

const _: () = assert!(size_of::<Memcpy2d>() == 128 && size_of::<Memcpy3d>() == 200);

impl Request {
    pub(crate) fn bytes(&self) -> usize {
        self.size.iter().product()
    }

    pub(crate) fn has_gaps(&self, side: &Side) -> bool {
        side.range().len() != self.bytes()
    }

    pub(crate) fn layout(&self, side: &Side) -> Layout {
        Layout::new(self.size).pitch(side.pitch).layer_pitch(side.layer_pitch)
    }

    /// The copy without its first `bytes`. It has no gaps, and is longer than that.
    pub(crate) fn after(&self, bytes: usize) -> Result<Self, Reason> {
        let skip = |side: Side| (side.place, side.start + bytes);
        Linear { dst: skip(self.dst), src: skip(self.src), bytes: self.bytes() - bytes }.request()
    }
}

impl Side {
    pub(crate) fn range(&self) -> Range<usize> {
        self.start..self.end
    }

    /// Returns `None` for arguments that the driver would refuse.
    fn new(
        (place, base): (Place, usize),
        [x, y, z]: [usize; 3],
        [pitch, rows_per_layer]: [usize; 2],
        [width, rows, layers]: [usize; 3],
    ) -> Option<Self> {
        let fits = x.checked_add(width)? <= pitch && y.checked_add(rows)? <= rows_per_layer;
        if base == 0 || width == 0 || rows == 0 || layers == 0 || !fits {
            return None;
        }
        let layer_pitch = pitch.checked_mul(rows_per_layer)?;
        // Nothing below can overflow if the end of the last layer does not.
        base.checked_add(layer_pitch.checked_mul(z.checked_add(layers)?)?)?;
        let start = base + z * layer_pitch + y * pitch + x;
        let end = start + (layers - 1) * layer_pitch + (rows - 1) * pitch + width;
        Some(Self { place, start, end, pitch, layer_pitch })
    }
}

impl Base {
    /// Returns `None` for a CUDA array, and for a type that is not known.
    fn address(&self) -> Option<(Place, usize)> {
        match self.memory_type {
            1 => Some((Place::Host, self.host)),
            2 => Some((Place::Device, self.device)),
            4 => Some((Place::Either, self.device)),
            _ => None,
        }
    }
}

impl Arguments for Linear {
    fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    fn unified_addresses(&self) -> Option<[usize; 2]> {
        if_unified(self.dst, self.src)
    }

    fn request(&self) -> Result<Request, Reason> {
        let size = [self.bytes, 1, 1];
        let side = |base| Side::new(base, [0; 3], [self.bytes, 1], size).ok_or(Reason::Refused);
        Ok(Request { dst: side(self.dst)?, src: side(self.src)?, size })
    }
}

impl Arguments for Memcpy2d {
    fn bytes(&self) -> usize {
        self.width.saturating_mul(self.rows)
    }

    #[inline]
    fn unified_addresses(&self) -> Option<[usize; 2]> {
        if_unified(self.dst.base.address()?, self.src.base.address()?)
    }

    fn request(&self) -> Result<Request, Reason> {
        let size = [self.width, self.rows, 1];
        let side = |side: &Side2d| {
            let base = side.base.address().filter(|_| side.pitch <= MAX_PITCH)?;
            Side::new(base, [side.x, side.y, 0], [side.pitch, side.y.checked_add(self.rows)?], size)
        };
        let (dst, src) = side(&self.dst).zip(side(&self.src)).ok_or(Reason::OtherShape)?;
        Ok(Request { dst, src, size })
    }
}

impl Arguments for Memcpy3d {
    fn bytes(&self) -> usize {
        self.size.into_iter().fold(1, usize::saturating_mul)
    }

    #[inline]
    fn unified_addresses(&self) -> Option<[usize; 2]> {
        if_unified(self.dst.base.address()?, self.src.base.address()?)
    }

    fn request(&self) -> Result<Request, Reason> {
        let size @ [_, rows, layers] = self.size;
        let side = |side: &Side3d| {
            let is_plain = side.level_of_detail == 0 && side.reserved == 0;
            let base = side.base.address().filter(|_| is_plain && side.pitch <= MAX_PITCH)?;
            let [_, y, z] = side.origin;
            // A copy of the first layer alone need not say how tall the layers are.
            let rows_per_layer = match (side.rows_per_layer, z, layers) {
                (0, 0, 1) => y.checked_add(rows)?,
                (given, ..) => given,
            };
            Side::new(base, side.origin, [side.pitch, rows_per_layer], size)
        };
        let (dst, src) = side(&self.dst).zip(side(&self.src)).ok_or(Reason::OtherShape)?;
        Ok(Request { dst, src, size })
    }
}

#[inline]
fn if_unified(dst: (Place, usize), src: (Place, usize)) -> Option<[usize; 2]> {
    (dst.0 == Place::Either && src.0 == Place::Either).then_some([dst.1, src.1])
}

#[cfg(test)]
mod tests {
    use super::*;

    const BASE: (Place, usize) = (Place::Host, 1000);

    #[test]
    fn a_side_starts_at_its_origin_and_ends_with_its_last_row() {
        let side = Side::new(BASE, [1, 2, 3], [10, 5], [4, 3, 2]).unwrap();
        assert_eq!(side.range(), 1171..1245);
    }

    #[test]
    fn the_rest_of_a_copy_starts_later_on_both_sides() {
        let whole = Linear { dst: (Place::Device, 5000), src: BASE, bytes: 100 }.request();
        let rest = whole.unwrap().after(30).unwrap();
        assert_eq!(
            (rest.dst.range(), rest.src.range(), rest.bytes()),
            (5030..5100, 1030..1100, 70)
        );
    }

    #[test]
    fn rows_that_do_not_fit_and_sizes_that_overflow_are_not_understood() {
        let huge = usize::MAX / 2;
        for (origin, pitches, size) in [
            ([7, 0, 0], [10, 5], [4, 3, 2]),
            ([0, 3, 0], [10, 5], [4, 3, 2]),
            ([0, 0, huge], [10, 5], [4, 3, 2]),
            ([0, 0, 0], [10, huge], [4, huge, 1]),
            ([0, 0, 0], [usize::MAX, 1], [usize::MAX, 1, 1]),
            ([0, 0, 0], [10, 5], [4, 0, 2]),
        ] {
            assert_eq!(Side::new(BASE, origin, pitches, size), None, "{origin:?} {size:?}");
        }
    }
}
