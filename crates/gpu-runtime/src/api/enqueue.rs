//! [`Enqueue`], the work that both a stream and a graph builder take.

use std::panic::Location;

use bytemuck::Pod;
use gpu_core::Result;

pub(crate) use self::sealed::Target;
use crate::{
    AsView, AsViewMut, Buffer, Device, ForeignStep, GraphBuilder, Grid, Kernel, KernelArgs,
    LaunchId, Rect, RectMut, Stream,
};

/// A [`Stream`], which runs work, or a [`GraphBuilder`], which records it. A function that takes `&impl Enqueue` serves
/// both.
///
/// Each method does what the one of the same name on that type does, and has the same errors. The trait has no call that
/// waits for a result or takes a host slice, since a graph cannot record one. It is sealed. Its methods take
/// `&self`, so a builder need not be `mut` where the trait is in scope.
///
/// ```
/// use gpu_runtime::{Buffer, Device, Enqueue, Grid, Result};
///
/// fn double(target: &impl Enqueue, x: &mut Buffer<u32>) -> Result<()> {
///     #[derive(PartialEq, Eq, Hash)]
///     struct Double;
///     let source = "KERNEL void twice(GLOBAL u32* x, u64 n) { GRID_LOOP(i, n) x[i] *= 2; }";
///     let twice = target.device().cached_module(Double, || source)?.kernel("twice")?;
///     let len = x.len();
///     // SAFETY: the kernel touches only the first n elements of x.
///     unsafe { target.launch(&twice, Grid::for_len(len), (x, len)) }
/// }
///
/// let stream = Device::open_default()?.stream();
/// let mut x = stream.upload(&[1u32, 2])?;
/// double(&stream, &mut x)?;
///
/// let builder = stream.new_graph();
/// double(&builder, &mut x)?;
/// stream.replay(&builder.build()?)?;
/// assert_eq!(stream.download(&x)?, [4, 8]);
/// # Ok::<(), gpu_runtime::Error>(())
/// ```
pub trait Enqueue: sealed::Sealed {
    /// Returns the device that the work is for.
    fn device(&self) -> &Device {
        self.target().stream().device()
    }

    /// Allocates a buffer, whose values are unspecified. A graph allocates it once, and keeps it if a step uses it.
    #[track_caller]
    fn alloc<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        self.target().stream().alloc(len)
    }

    /// Allocates a buffer, and sets all its bytes to zero. A graph zeroes it at each replay.
    #[track_caller]
    fn zeros<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        let mut buffer = self.alloc(len)?;
        self.fill(&mut buffer.cast_mut::<u8>()?, 0)?;
        Ok(buffer)
    }

    /// Sets every element of `dst` to `value`.
    fn fill<T: Pod>(&self, dst: &mut impl AsViewMut<T>, value: T) -> Result<()> {
        match self.target() {
            Target::Stream(stream) => stream.fill(dst, value),
            Target::Graph(builder) => builder.record_fill(dst.as_view_mut(), value),
        }
    }

    /// Copies `src` to `dst`.
    fn copy<T: Pod>(&self, dst: &mut impl AsViewMut<T>, src: &impl AsView<T>) -> Result<()> {
        match self.target() {
            Target::Stream(stream) => stream.copy(&mut dst.as_view_mut(), &src.as_view()),
            Target::Graph(builder) => builder.record_copy(dst.as_view_mut(), src.as_view()),
        }
    }

    /// Copies a 2D or 3D range between buffers.
    fn copy_rect<T: Pod>(&self, dst: RectMut<'_, T>, src: Rect<'_, T>) -> Result<()> {
        match self.target() {
            Target::Stream(stream) => stream.copy_rect(dst, src),
            Target::Graph(builder) => builder.record_copy_rect(dst, src),
        }
    }

    /// Launches a kernel.
    ///
    /// # Safety
    /// As for [`Stream::launch`]. In a graph, that must hold at every replay.
    unsafe fn launch(&self, kernel: &Kernel, grid: Grid, args: impl KernelArgs) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe {
            match self.target() {
                Target::Stream(stream) => stream.launch(kernel, grid, args),
                Target::Graph(builder) => builder.record_launch(kernel, grid, args),
            }
        }
    }

    /// Returns the id of the latest launch that a graph has recorded, for [updating](crate::Graph::update_argument) it.
    ///
    /// It is `None` on a stream, and before a graph's first launch.
    fn last_launch(&self) -> Option<LaunchId> {
        match self.target() {
            Target::Stream(_) => None,
            Target::Graph(builder) => builder.last_launch(),
        }
    }

    /// Prepares a call into another library, such as cuBLAS. [`ForeignStep`] has an example.
    #[track_caller]
    fn foreign_step(&self) -> ForeignStep<'_> {
        ForeignStep::new(self.target(), Location::caller())
    }
}

impl Enqueue for Stream {}
impl Enqueue for GraphBuilder {}

mod sealed {
    use crate::{GraphBuilder, Stream};

    #[derive(Clone, Copy)]
    pub enum Target<'a> {
        Stream(&'a Stream),
        Graph(&'a GraphBuilder),
    }

    impl<'a> Target<'a> {
        /// The stream itself, or the one that the builder came from.
        #[inline]
        pub(crate) fn stream(self) -> &'a Stream {
            match self {
                Self::Stream(stream) => stream,
                Self::Graph(builder) => builder.stream(),
            }
        }
    }

    pub trait Sealed {
        fn target(&self) -> Target<'_>;
    }

    impl Sealed for Stream {
        #[inline]
        fn target(&self) -> Target<'_> {
            Target::Stream(self)
        }
    }

    impl Sealed for GraphBuilder {
        #[inline]
        fn target(&self) -> Target<'_> {
            Target::Graph(self)
        }
    }
}
