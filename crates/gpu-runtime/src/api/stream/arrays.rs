//! Copies from and to `ndarray` arrays. On the device the elements lie in row-major order, with no gaps.

use bytemuck::Pod;
use gpu_core::{Error, ErrorKind, Result};
use ndarray::{Array, ArrayView, ArrayViewMut, Dimension, IntoDimension};

use crate::api::buffer::Start;
use crate::api::stream::check_lengths;
use crate::{AsView, AsViewMut, Buffer, Layout, Rect, RectMut, Stream};

/// # `ndarray` arrays
impl Stream {
    /// Allocates a buffer and copies an array into it, as [`copy_from_array`](Self::copy_from_array) does.
    #[track_caller]
    pub fn upload_array<T: Pod, D: Dimension>(
        &self,
        src: ArrayView<'_, T, D>,
    ) -> Result<Buffer<T>> {
        let mut buffer = self.alloc(src.len())?;
        self.copy_from_array(&mut buffer, src)?;
        Ok(buffer)
    }

    /// Copies `src` into a new array of that shape, or fails with [`LengthMismatch`](ErrorKind::LengthMismatch).
    pub fn download_array<T: Pod, S: IntoDimension>(
        &self,
        src: &impl AsView<T>,
        shape: S,
    ) -> Result<Array<T, S::Dim>> {
        let (shape, src) = (shape.into_dimension(), src.as_view());
        let len = src.len();
        let unfit = Error::new(
            ErrorKind::LengthMismatch,
            format!("{len} elements cannot have the shape {:?}", shape.slice()),
        );
        if shape.size_checked() != Some(len) {
            return Err(unfit);
        }
        Array::from_shape_vec(shape, self.download(&src)?).map_err(|_| unfit)
    }

    /// Copies an array of any strides to `dst`, in row-major order. A view with gaps goes as a 2D or 3D copy; one that
    /// is transposed, reversed or broadcast is first put in order on the host.
    pub fn copy_from_array<T: Pod, D: Dimension>(
        &self,
        dst: &mut impl AsViewMut<T>,
        src: ArrayView<'_, T, D>,
    ) -> Result<()> {
        let mut dst = dst.as_view_mut();
        check_lengths(dst.len(), src.len())?;
        // SAFETY: these describe the array, which is borrowed throughout.
        match unsafe { in_place(src.as_ptr().expose_provenance(), src.shape(), src.strides()) } {
            Some(rect) => self.copy_rect(dst.into_rect(Layout::new(rect.size()))?, rect),
            None => self.copy(&mut dst, &src.iter().copied().collect::<Vec<T>>()),
        }
    }

    /// The reverse of [`copy_from_array`](Self::copy_from_array).
    pub fn copy_to_array<T: Pod, D: Dimension>(
        &self,
        mut dst: ArrayViewMut<'_, T, D>,
        src: &impl AsView<T>,
    ) -> Result<()> {
        let src = src.as_view();
        check_lengths(dst.len(), src.len())?;
        // SAFETY: these describe the array, which is exclusively borrowed throughout.
        match unsafe { in_place(dst.as_mut_ptr().expose_provenance(), dst.shape(), dst.strides()) }
        {
            Some(rect) => self.copy_rect(RectMut(rect), src.into_rect(Layout::new(rect.size()))?),
            None => self
                .download(&src)
                .map(|all| dst.iter_mut().zip(all).for_each(|(to, from)| *to = from)),
        }
    }
}

/// The array's own elements as a box, if three ascending axes can describe them.
///
/// # Safety
/// The arguments describe an array whose elements may be used as `Rect::over` asks.
unsafe fn in_place<'a, T: Pod>(
    start: usize,
    shape: &'a [usize],
    strides: &[isize],
) -> Option<Rect<'a, T>> {
    let mut axes = vec![(1_usize, 1_usize)];
    for (&len, &stride) in shape.iter().zip(strides).rev().filter(|(len, _)| **len != 1) {
        let (stride, inner) = (usize::try_from(stride).ok()?, axes.last_mut()?);
        match inner.0.checked_mul(inner.1)? == stride {
            true => inner.0 *= len,
            false => axes.push((len, stride)),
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
    // SAFETY: the layout picks exactly the array's elements.
    unsafe { Rect::over(Start::Host(start), usize::MAX, layout) }.ok()
}
