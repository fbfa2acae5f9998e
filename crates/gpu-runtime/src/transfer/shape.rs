//! The direction, size and strides of a copy, in bytes.

use std::ops::Range;

/// The direction of a copy between the host and the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    Upload,
    Download,
}

/// The bytes that a copy moves. A contiguous copy is one row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Size {
    pub(crate) width: usize,
    pub(crate) rows: usize,
    pub(crate) layers: usize,
}

/// The distances between rows and between layers, on one side of a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Strides {
    pub(crate) row: usize,
    pub(crate) layer: usize,
}

/// Adjacent rows of one layer, or a part of one row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Run {
    /// Where it starts among the packed rows.
    pub(super) packed_offset: usize,
    /// Where it starts among the rows with their gaps.
    pub(super) strided_offset: usize,
    pub(super) size: Size,
}

impl Direction {
    #[inline]
    pub(super) fn writes_device(self) -> bool {
        self == Self::Upload
    }

    /// Returns the destination and the source.
    #[inline]
    pub(super) fn dst_and_src<T>(self, device: T, host: T) -> (T, T) {
        match self {
            Self::Upload => (device, host),
            Self::Download => (host, device),
        }
    }

    /// Returns the device's side and the host's side.
    #[inline]
    pub(super) fn device_and_host<T>(self, dst: T, src: T) -> (T, T) {
        // Swapping twice changes nothing, so the function is its own inverse.
        self.dst_and_src(dst, src)
    }
}

impl Size {
    #[inline]
    pub(super) fn one_row(width: usize) -> Self {
        Self { width, rows: 1, layers: 1 }
    }

    #[inline]
    pub(super) fn is_one_row(&self) -> bool {
        self.rows == 1 && self.layers == 1
    }

    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        self.width * self.rows * self.layers
    }

    /// The strides that leave no gaps.
    #[inline]
    pub(super) fn packed(&self) -> Strides {
        Strides { row: self.width, layer: self.width * self.rows }
    }

    /// Whether `strides` leave no gaps. The size must not be empty.
    #[inline]
    pub(super) fn is_packed(&self, strides: Strides) -> bool {
        self.reach(strides) == self.bytes()
    }

    /// The distance from the first byte to just past the last. The size must not be empty.
    #[inline]
    pub(crate) fn reach(&self, strides: Strides) -> usize {
        (self.layers - 1) * strides.layer + (self.rows - 1) * strides.row + self.width
    }

    /// Cuts a range of the packed rows into as few runs as possible.
    #[inline]
    pub(super) fn runs(self, strides: Strides, range: Range<usize>) -> impl Iterator<Item = Run> {
        let mut offset = range.start;
        std::iter::from_fn(move || {
            let remaining = range.end.checked_sub(offset).filter(|&bytes| bytes > 0)?;
            let row = offset / self.width;
            let x = offset % self.width;
            let y = row % self.rows;
            let z = row / self.rows;
            let whole_rows = if x == 0 { (remaining / self.width).min(self.rows - y) } else { 0 };
            let size = match whole_rows {
                0 => Self::one_row(remaining.min(self.width - x)),
                rows => Self { width: self.width, rows, layers: 1 },
            };
            let strided_offset = z * strides.layer + y * strides.row + x;
            let run = Run { packed_offset: offset, strided_offset, size };
            offset += size.bytes();
            Some(run)
        })
    }

    /// The same bytes in as few rows and layers as the strides of both sides allow. The size must not be empty.
    pub(crate) fn simplified(mut self, mut sides: [Strides; 2]) -> (Self, [Strides; 2]) {
        loop {
            let before = self;
            if self.rows == 1 {
                (self.rows, self.layers) = (self.layers, 1);
                sides.iter_mut().for_each(|side| side.row = side.layer);
            } else if sides.iter().all(|side| side.row == self.width) {
                (self.width, self.rows) = (self.width * self.rows, 1);
            } else if sides.iter().all(|side| side.layer == side.row * self.rows) {
                (self.rows, self.layers) = (self.rows * self.layers, 1);
            }
            if self == before {
                return (self, sides);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn offsets(size: Size, strides: Strides) -> Vec<usize> {
        let rows = (0..size.layers)
            .flat_map(|z| (0..size.rows).map(move |y| z * strides.layer + y * strides.row));
        rows.flat_map(|start| start..start + size.width).collect()
    }

    proptest! {
        #[test]
        fn simplifying_keeps_every_byte_and_finds_what_is_linear(
            (width, rows, layers) in (1..4usize, 1..4usize, 1..4usize),
            gaps in prop::array::uniform2((0..2usize, 0..2usize)),
        ) {
            let size = Size { width, rows, layers };
            let sides = gaps.map(|(row, layer)| Strides { row: width + row, layer: (width + row) * rows + layer });
            let (simple, simple_sides) = size.simplified(sides);
            prop_assert_eq!(sides.map(|it| offsets(size, it)), simple_sides.map(|it| offsets(simple, it)));
            let linear = sides.iter().all(|&it| size.reach(it) == size.bytes());
            prop_assert_eq!(simple.is_one_row(), linear);
        }

        #[test]
        fn runs_cover_exactly_their_range(
            (width, rows, layers) in (1..5usize, 1..5usize, 1..4usize),
            (start, length) in (0..48usize, 0..48usize),
        ) {
            let size = Size { width, rows, layers };
            let strides = Strides { row: width + 2, layer: (width + 2) * rows + 1 };
            let range = start.min(size.bytes())..(start + length).min(size.bytes());
            let mut covered = Vec::new();
            for run in size.runs(strides, range.clone()) {
                prop_assert_eq!(run.packed_offset, range.start + covered.len());
                covered.extend(offsets(run.size, strides).iter().map(|at| run.strided_offset + at));
            }
            prop_assert_eq!(&covered[..], &offsets(size, strides)[range]);
        }
    }
}
