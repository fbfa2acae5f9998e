//! The traits that let a stream's operations take buffers, views and host slices.
//!
//! Users can implement `AsView` and `AsViewMut`, and an implementation may return a different view on each call. So an
//! operation must ask for the view only once, and must write only through a view that `as_view_mut` returned.

use bytemuck::Pod;

use self::sealed::{Input, Output, Side};
use super::{Buffer, BufferPart, GrowableBuffer, SharedBuffer, View, ViewMut};

/// Device memory that can be read: a [`Buffer`] of any sort, a [`View`] or a [`ViewMut`].
///
/// ```
/// use gpu_runtime::{AsView, Device, Result, Stream};
///
/// fn sum(stream: &Stream, values: &impl AsView<u32>) -> Result<u32> {
///     Ok(stream.download(values)?.iter().sum())
/// }
///
/// let stream = Device::open_default()?.stream();
/// let buffer = stream.upload(&[1, 2, 3])?;
/// assert_eq!(sum(&stream, &buffer)?, 6);
/// assert_eq!(sum(&stream, &buffer.slice(1..)?)?, 5);
/// # Ok::<(), gpu_runtime::Error>(())
/// ```
pub trait AsView<T: Pod>: CopySource<T> {
    /// Returns a read-only view of all the elements.
    fn as_view(&self) -> View<'_, T>;
}

/// Device memory that can be written: a [`Buffer`] of any sort, or a [`ViewMut`].
pub trait AsViewMut<T: Pod>: AsView<T> + CopyDestination<T> {
    /// Returns a writable view of all the elements.
    fn as_view_mut(&mut self) -> ViewMut<'_, T>;
}

/// The source of a [`Stream::copy`](crate::Stream::copy): an [`AsView`], or a slice, an array or a `Vec` on the host.
pub trait CopySource<T: Pod>: Input<T> {}
impl<T: Pod, S: Input<T> + ?Sized> CopySource<T> for S {}

/// The destination of a [`Stream::copy`](crate::Stream::copy): an [`AsViewMut`], or a slice, an array or a `Vec` on the
/// host.
pub trait CopyDestination<T: Pod>: Output<T> {}
impl<T: Pod, D: Output<T> + ?Sized> CopyDestination<T> for D {}

pub(crate) mod sealed {
    use super::{Pod, View};

    /// The source or the destination of a copy. `Slice` is `&[T]` or `&mut [T]`.
    pub enum Side<'a, T: Pod, Slice> {
        Host(Slice),
        Device(View<'a, T>),
    }

    pub trait Input<T: Pod> {
        fn input(&self) -> Side<'_, T, &[T]>;
    }

    pub trait Output<T: Pod> {
        fn output(&mut self) -> Side<'_, T, &mut [T]>;
    }
}

macro_rules! readable_on_device {
    ($($type:ty => |$it:ident| $view:expr),*) => {$(
        impl<T: Pod> AsView<T> for $type {
            #[inline]
            fn as_view(&self) -> View<'_, T> {
                let $it = self;
                $view
            }
        }

        impl<T: Pod> Input<T> for $type {
            #[inline]
            fn input(&self) -> Side<'_, T, &[T]> {
                Side::Device(AsView::as_view(self))
            }
        }
    )*};
}
readable_on_device!(GrowableBuffer<T> => |it| it.as_view(), BufferPart<T> => |it| it.as_view());
readable_on_device!(Buffer<T> => |it| it.as_view(), SharedBuffer<T> => |it| it.as_view(), ViewMut<'_, T> => |it| it.0, View<'_, T> => |it| *it);

macro_rules! writable_on_device {
    ($($type:ty),*) => {$(
        impl<T: Pod> AsViewMut<T> for $type {
            #[inline]
            fn as_view_mut(&mut self) -> ViewMut<'_, T> {
                ViewMut(self.as_view())
            }
        }

        impl<T: Pod> Output<T> for $type {
            #[inline]
            fn output(&mut self) -> Side<'_, T, &mut [T]> {
                Side::Device(Self::as_view(self))
            }
        }
    )*};
}
writable_on_device!(Buffer<T>, BufferPart<T>, GrowableBuffer<T>, SharedBuffer<T>, ViewMut<'_, T>);

macro_rules! on_host {
    ($([$($generics:tt)*] $type:ty),*) => {$(
        impl<T: Pod, $($generics)*> Input<T> for $type {
            #[inline]
            fn input(&self) -> Side<'_, T, &[T]> {
                Side::Host(&self[..])
            }
        }

        impl<T: Pod, $($generics)*> Output<T> for $type {
            #[inline]
            fn output(&mut self) -> Side<'_, T, &mut [T]> {
                Side::Host(&mut self[..])
            }
        }
    )*};
}
on_host!([] [T], [] Vec<T>, [] Box<[T]>, [] &mut [T], [const N: usize] [T; N]);

impl<T: Pod> Input<T> for &[T] {
    #[inline]
    fn input(&self) -> Side<'_, T, &[T]> {
        Side::Host(self)
    }
}

macro_rules! into_views {
    ($($type:ty),*) => {$(
        impl<'a, T: Pod> From<&'a $type> for View<'a, T> {
            fn from(elements: &'a $type) -> Self {
                AsView::as_view(elements)
            }
        }

        impl<'a, T: Pod> From<&'a mut $type> for ViewMut<'a, T> {
            fn from(elements: &'a mut $type) -> Self {
                AsViewMut::as_view_mut(elements)
            }
        }
    )*};
}
into_views!(Buffer<T>, BufferPart<T>, GrowableBuffer<T>, SharedBuffer<T>, ViewMut<'_, T>);
