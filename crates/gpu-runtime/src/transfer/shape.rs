//! The shape of a copy with gaps, in bytes. It calls no driver.

/// The bytes that move.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Size {
    pub(crate) width: usize,
    pub(crate) rows: usize,
    pub(crate) layers: usize,
}

/// Where they lie on one side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Strides {
    pub(crate) row: usize,
    pub(crate) layer: usize,
}

impl Size {
    pub(crate) fn bytes(&self) -> usize {
        self.width * self.rows * self.layers
    }

    /// The strides with no gaps.
    pub(super) fn packed(&self) -> Strides {
        Strides { row: self.width, layer: self.width * self.rows }
    }

    /// From the first byte to just past the last. The size is not empty.
    pub(crate) fn reach(&self, strides: Strides) -> usize {
        (self.layers - 1) * strides.layer + (self.rows - 1) * strides.row + self.width
    }

    /// The same bytes in as few rows and layers as both sides allow. The size is not empty.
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
            prop_assert_eq!(simple.width == size.bytes(), linear);
        }
    }
}
