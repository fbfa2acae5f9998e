//! Copies from and to `ndarray` arrays. On the device the elements are contiguous, in row-major order.

use bytemuck::Pod;
use gpu_core::{Error, ErrorKind, Result};
use ndarray::{Array, ArrayView, ArrayViewMut, Dimension, IntoDimension};

use crate::api::buffer::Start;
use crate::api::stream::check_lengths;
use crate::{AsView, AsViewMut, Buffer, Layout, Rect, RectMut, Stream};

/// # `ndarray` arrays
impl Stream {
    /// Allocates a buffer and copies an array into it, in row-major order.
    ///
    /// It needs the Cargo feature `ndarray`. The array may have any strides, as in
    /// [`copy_from_array`](Self::copy_from_array).
    ///
    /// ```
    /// # let stream = gpu_runtime::Device::open_default()?.stream();
    /// let matrix = ndarray::array![[1, 2, 3], [4, 5, 6]];
    /// let transposed = stream.upload_array(matrix.t())?;
    /// assert_eq!(stream.download(&transposed)?, [1, 4, 2, 5, 3, 6]);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`OutOfMemory`](ErrorKind::OutOfMemory), as for [`alloc`](Self::alloc).
    #[track_caller]
    pub fn upload_array<T: Pod, D: Dimension>(
        &self,
        src: ArrayView<'_, T, D>,
    ) -> Result<Buffer<T>> {
        let mut buffer = self.alloc(src.len())?;
        self.copy_from_array(&mut buffer, src)?;
        Ok(buffer)
    }

    /// Copies `src` into a new array of the given shape, in row-major order.
    ///
    /// It needs the Cargo feature `ndarray`.
    ///
    /// ```
    /// # let stream = gpu_runtime::Device::open_default()?.stream();
    /// let buffer = stream.upload(&[1, 2, 3, 4, 5, 6])?;
    /// assert_eq!(stream.download_array(&buffer, (2, 3))?, ndarray::array![[1, 2, 3], [4, 5, 6]]);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`LengthMismatch`](ErrorKind::LengthMismatch) unless `shape` has as many elements as `src`, and the errors of
    /// [`download`](Self::download).
    pub fn download_array<T: Pod, S: IntoDimension>(
        &self,
        src: &impl AsView<T>,
        shape: S,
    ) -> Result<Array<T, S::Dim>> {
        let shape = shape.into_dimension();
        let src = src.as_view();
        let len = src.len();
        let mismatch = Error::new(
            ErrorKind::LengthMismatch,
            format!("{len} elements cannot have the shape {:?}", shape.slice()),
        );
        if shape.size_checked() != Some(len) {
            return Err(mismatch);
        }
        Array::from_shape_vec(shape, self.download(&src)?).map_err(|_| mismatch)
    }

    /// Copies an array with any strides to `dst`, in row-major order.
    ///
    /// It needs the Cargo feature `ndarray`. An array with gaps between its rows is uploaded as a 2D or 3D copy. One
    /// that is transposed, reversed or broadcast is first packed on the host.
    ///
    /// ```
    /// # let stream = gpu_runtime::Device::open_default()?.stream();
    /// let matrix = ndarray::array![[1, 2, 3], [4, 5, 6]];
    /// let mut buffer = stream.alloc(2)?;
    /// stream.copy_from_array(&mut buffer, matrix.column(1))?;
    /// assert_eq!(stream.download(&buffer)?, [2, 5]);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`LengthMismatch`](ErrorKind::LengthMismatch) unless `dst` and `src` have equally many elements, and the other
    /// errors of [`copy`](Self::copy).
    pub fn copy_from_array<T: Pod, D: Dimension>(
        &self,
        dst: &mut impl AsViewMut<T>,
        src: ArrayView<'_, T, D>,
    ) -> Result<()> {
        let mut dst = dst.as_view_mut();
        check_lengths(dst.len(), src.len())?;
        // SAFETY: the pointer, shape and strides are those of the array, which is borrowed throughout.
        match unsafe { array_as_rect(src.as_ptr().expose_provenance(), src.shape(), src.strides()) }
        {
            Some(rect) => self.copy_rect(dst.into_rect(Layout::new(rect.size()))?, rect),
            None => self.copy(&mut dst, &src.iter().copied().collect::<Vec<T>>()),
        }
    }

    /// Copies `src` to an array with any strides, in row-major order.
    ///
    /// It needs the Cargo feature `ndarray`. It is the reverse of [`copy_from_array`](Self::copy_from_array), and
    /// treats strides in the same way.
    ///
    /// ```
    /// # let stream = gpu_runtime::Device::open_default()?.stream();
    /// let buffer = stream.upload(&[7, 8])?;
    /// let mut matrix = ndarray::Array2::zeros((2, 3));
    /// stream.copy_to_array(matrix.column_mut(1), &buffer)?;
    /// assert_eq!(matrix, ndarray::array![[0, 7, 0], [0, 8, 0]]);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`LengthMismatch`](ErrorKind::LengthMismatch) unless `dst` and `src` have equally many elements, and the other
    /// errors of [`copy`](Self::copy).
    pub fn copy_to_array<T: Pod, D: Dimension>(
        &self,
        mut dst: ArrayViewMut<'_, T, D>,
        src: &impl AsView<T>,
    ) -> Result<()> {
        let src = src.as_view();
        check_lengths(dst.len(), src.len())?;
        // SAFETY: the pointer, shape and strides are those of the array, which is exclusively borrowed throughout.
        match unsafe {
            array_as_rect(dst.as_mut_ptr().expose_provenance(), dst.shape(), dst.strides())
        } {
            Some(rect) => self.copy_rect(RectMut(rect), src.into_rect(Layout::new(rect.size()))?),
            None => {
                let elements = self.download(&src)?;
                for (to, from) in dst.iter_mut().zip(elements) {
                    *to = from;
                }
                Ok(())
            }
        }
    }
}

/// Describes an array's elements as a 2D or 3D region, so that they can be copied without packing. It returns `None`
/// unless they fit at most three axes with ascending strides.
///
/// # Safety
/// The arguments describe an array whose elements meet the conditions of `Rect::over`.
unsafe fn array_as_rect<'a, T: Pod>(
    start: usize,
    shape: &'a [usize],
    strides: &[isize],
) -> Option<Rect<'a, T>> {
    // Each axis is a length and a stride, innermost first. An axis that is contiguous with the last is merged into it.
    let mut axes = vec![(1_usize, 1_usize)];
    for (&len, &stride) in shape.iter().zip(strides).rev().filter(|(len, _)| **len != 1) {
        let stride = usize::try_from(stride).ok()?;
        let (inner_len, inner_stride) = axes.last_mut()?;
        if inner_len.checked_mul(*inner_stride)? == stride {
            *inner_len *= len;
        } else {
            axes.push((len, stride));
        }
    }
    let layout = match axes[..] {
        [(width, _)] => Layout::new([width, 1]),
        [(width, _), (height, pitch)] => Layout::new([width, height]).pitch(pitch),
        [(width, _), (height, pitch), (depth, layer)] => {
            Layout::new([width, height, depth]).pitch(pitch).layer_pitch(layer)
        }
        _ => return None,
    };
    // SAFETY: the layout covers exactly the array's elements.
    unsafe { Rect::over(Start::Host(start), usize::MAX, layout) }.ok()
}
