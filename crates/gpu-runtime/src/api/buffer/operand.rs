//! What a stream's operations take: buffers, views and host slices.
//!
//! Users can implement `AsView` and `AsViewMut`, and an implementation may give another view each time. So an operation
//! asks once and keeps the view, and it writes only through what `as_view_mut` gave.

use bytemuck::Pod;

use self::sealed::{Input, Output, Side};
use super::{Buffer, SharedBuffer, View, ViewMut};

/// Device elements that can be read: a [`Buffer`], a [`SharedBuffer`], a [`View`] or a [`ViewMut`].
pub trait AsView<T: Pod>: CopySource<T> {
    /// All the elements.
    fn as_view(&self) -> View<'_, T>;
}

/// Device elements that can be written: a [`Buffer`], a [`SharedBuffer`] or a [`ViewMut`].
pub trait AsViewMut<T: Pod>: AsView<T> + CopyDestination<T> {
    /// All the elements.
    fn as_view_mut(&mut self) -> ViewMut<'_, T>;
}

/// What [`Stream::copy`](crate::Stream::copy) reads: an [`AsView`], a slice, an array or a `Vec`.
pub trait CopySource<T: Pod>: Input<T> {}
impl<T: Pod, S: Input<T> + ?Sized> CopySource<T> for S {}

/// What [`Stream::copy`](crate::Stream::copy) writes: an [`AsViewMut`], a slice, an array or a `Vec`.
pub trait CopyDestination<T: Pod>: Output<T> {}
impl<T: Pod, D: Output<T> + ?Sized> CopyDestination<T> for D {}

pub(crate) mod sealed {
    use super::{Pod, View};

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
writable_on_device!(Buffer<T>, SharedBuffer<T>, ViewMut<'_, T>);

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
into_views!(Buffer<T>, SharedBuffer<T>, ViewMut<'_, T>);
