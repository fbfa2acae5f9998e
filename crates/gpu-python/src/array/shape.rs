//! An array's shape, and what its strides say about its layout.

use std::fmt;
use std::ops::Deref;

use gpu_runtime::ErrorKind;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use smallvec::SmallVec;

use crate::error::{Error, Result};

/// The length of each axis. It displays as Python's tuple does.
#[derive(Clone, PartialEq)]
pub(crate) struct Shape(pub(crate) SmallVec<[usize; 4]>);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Layout {
    /// Contiguous, in row-major order.
    RowMajor,
    /// It would be row-major with its last two axes swapped.
    Transposed,
    Strided,
}

impl Shape {
    /// Takes an integer, or a sequence of them.
    pub(crate) fn parse(given: &Bound<'_, PyAny>) -> Result<Self> {
        // A failed conversion raises an exception, which would double the cost of a launch.
        let lengths = match given.cast::<PyTuple>() {
            Ok(tuple) => tuple.iter_borrowed().map(|length| length.extract::<usize>()).collect(),
            Err(_) => (given.extract().map(|length| SmallVec::from_elem(length, 1)))
                .or_else(|_| given.extract().map(SmallVec::from_vec)),
        };
        lengths.map(Self).map_err(|_| {
            Error::invalid(format!("{given:?} is neither a length nor a sequence of lengths"))
        })
    }

    /// Returns the size of an array of this shape. As in NumPy, the lengths other than zero must not overflow either.
    pub(crate) fn bytes(&self, element_size: usize) -> Result<usize> {
        let most = self.iter().try_fold(element_size, |bytes, &len| bytes.checked_mul(len.max(1)));
        match most.filter(|&bytes| isize::try_from(bytes).is_ok()) {
            Some(bytes) => Ok(if self.contains(&0) { 0 } else { bytes }),
            None => {
                Err(Error::new(ErrorKind::SizeOverflow, format!("the shape {self} is too large")))
            }
        }
    }

    /// `unit` is the stride from one element to the next. The shape must have passed [`bytes`](Self::bytes).
    pub(crate) fn layout(&self, strides: &[i64], unit: usize) -> Layout {
        let axes = self.len();
        // With `swaps`, the last two axes change places.
        let is_packed = |swaps: bool| {
            let mut packed = unit;
            (0..axes).all(|depth| {
                let axis = axes - 1 - if swaps && depth < 2 { 1 - depth } else { depth };
                let fits = self[axis] == 1 || strides.get(axis) == Some(&(packed as i64));
                packed *= self[axis];
                fits
            })
        };
        if self.contains(&0) || is_packed(false) {
            Layout::RowMajor
        } else if axes >= 2 && is_packed(true) {
            Layout::Transposed
        } else {
            Layout::Strided
        }
    }
}

impl Deref for Shape {
    type Target = [usize];

    fn deref(&self) -> &[usize] {
        &self.0
    }
}

impl FromIterator<usize> for Shape {
    fn from_iter<I: IntoIterator<Item = usize>>(lengths: I) -> Self {
        Self(lengths.into_iter().collect())
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lengths: Vec<_> = self.iter().map(usize::to_string).collect();
        write!(f, "({}{})", lengths.join(", "), if self.len() == 1 { "," } else { "" })
    }
}
