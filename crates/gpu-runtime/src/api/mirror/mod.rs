//! Deep copies: a struct and all that it owns, in one device allocation.

mod declarations;
mod fields;
mod image;

use std::fmt;
use std::marker::PhantomData;

use gpu_core::{Error, ErrorKind, Result};

pub use self::declarations::Declarations;
use self::image::Outline;
pub use self::image::{Packer, Unpacker};
use crate::{Buffer, Stream};

/// A type that can be deep-copied to the device, with all the slices that it owns. Implement it with
/// `#[derive(Mirror)]`.
///
/// A field may be a number, an array, a `Vec<T>`, a `Box<[T]>`, an `Arc<[T]>`, or another struct that derives `Mirror`.
/// In a kernel, each of the three kinds of slice has a `len` field, and `elements(slice)` returns a pointer to its
/// elements.
///
/// ```
/// use gpu_runtime::{Device, Grid, Mirror};
///
/// #[derive(Mirror)]
/// struct Series {
///     scale: f32,
///     values: Vec<f32>,
/// }
///
/// # let device = Device::builder().kernel_cache(gpu_runtime::KernelCache::off()).open()?;
/// let stream = device.stream();
/// let source = Series::c_declaration()
///     + "KERNEL void apply(Series s) { GRID_LOOP(i, s.values.len) elements(s.values)[i] *= s.scale; }";
/// let apply = device.compile(&source)?.kernel("apply")?;
///
/// let mut series = Series { scale: 2.0, values: vec![1.0, 2.0] };
/// let mut mirrored = stream.mirror(&series)?;
/// // SAFETY: the kernel stays within `values`.
/// unsafe { stream.launch(&apply, Grid::for_len(2), (&mut mirrored,))? };
/// stream.download_mirror(&mut series, &mirrored)?;
/// assert_eq!(series.values, [2.0, 4.0]);
/// # Ok::<(), gpu_runtime::Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be mirrored",
    note = "a field must be a number, an array, a `Vec`, a `Box<[T]>`, an `Arc<[T]>`, or a struct that derives `Mirror`"
)]
pub trait Mirror: Sized + 'static {
    /// Returns the C declarations of this type and of the types in it, to put in front of a kernel's source.
    ///
    /// The declarations of several types may be concatenated. They end with `#line 1`, so compile errors in the source
    /// that follows show that source's own line numbers.
    ///
    /// ```
    /// use gpu_runtime::Mirror;
    ///
    /// #[derive(Mirror)]
    /// struct Point {
    ///     x: f32,
    ///     y: f32,
    /// }
    ///
    /// assert!(Point::c_declaration().contains("struct Point {\n    float x;\n    float y;\n};"));
    /// ```
    fn c_declaration() -> String {
        Declarations::of::<Self>()
    }

    /// The type's size and alignment on the device.
    #[doc(hidden)]
    const LAYOUT: (usize, usize);

    /// Adds the type's C definition, and returns its C name.
    #[doc(hidden)]
    fn declare(declarations: &mut Declarations) -> String;

    /// Adds only what a pointer to the type needs, such as a forward declaration, and returns its C name.
    #[doc(hidden)]
    fn announce(declarations: &mut Declarations) -> String {
        Self::declare(declarations)
    }

    /// Writes the value at offset `at` of the image, and lays out the slices that it owns.
    #[doc(hidden)]
    fn pack<'a>(&'a self, packer: &mut Packer<'a>, at: usize);

    /// Reads the value from offset `at` of the image, and fills in the slices that it owns.
    #[doc(hidden)]
    fn unpack(&mut self, unpacker: &mut Unpacker<'_>, at: usize) -> Result<()>;

    /// Returns the elements' bytes if the type is plain, which means that it has the same bytes on the host and the
    /// device.
    #[doc(hidden)]
    fn plain(_elements: &[Self]) -> Option<&[u8]> {
        None
    }

    #[doc(hidden)]
    fn plain_mut(_elements: &mut [Self]) -> Option<&mut [u8]> {
        None
    }
}

/// A deep copy of a `T` in device memory. [`Stream::mirror`] creates one.
///
/// Pass a reference to it for a kernel parameter of type `T` or `GLOBAL T*`. A parameter of type `T` receives the
/// top-level struct as it was uploaded. In both cases the launch counts as writing the whole mirror.
///
/// ```
/// use gpu_runtime::{Device, Mirror};
///
/// #[derive(Mirror)]
/// struct Table {
///     rows: Vec<Vec<u32>>,
/// }
///
/// let stream = Device::open_default()?.stream();
/// let mirrored = stream.mirror(&Table { rows: vec![vec![1], vec![2, 3]] })?;
///
/// let mut copy = Table { rows: vec![vec![0], vec![0, 0]] };
/// stream.download_mirror(&mut copy, &mirrored)?;
/// assert_eq!(copy.rows, [vec![1], vec![2, 3]]);
/// # Ok::<(), gpu_runtime::Error>(())
/// ```
pub struct Mirrored<T: Mirror> {
    pub(crate) arena: Buffer<u8>,
    /// The bytes of the top-level struct, which contain device addresses.
    pub(crate) root: Vec<u8>,
    outline: Outline,
    value: PhantomData<fn() -> T>,
}

impl<T: Mirror> Mirrored<T> {
    #[track_caller]
    pub(crate) fn upload(stream: &Stream, value: &T) -> Result<Self> {
        if !stream.device().info().has_addresses() {
            return Err(Error::unsupported("hold a mirror, since its memory has no addresses"));
        }
        let outline = Outline::of(value)?;
        let mut arena = stream.alloc::<u8>(outline.bytes())?;
        let root = image::upload(stream, &mut arena, &outline, value)?;
        Ok(Self { arena, root, outline, value: PhantomData })
    }

    pub(crate) fn download(&self, stream: &Stream, value: &mut T) -> Result<()> {
        if Outline::of(value)? != self.outline {
            let message =
                "the value's slices differ, in length or in sharing, from those that were mirrored";
            return Err(
                Error::new(ErrorKind::LengthMismatch, message).with_operation("download_mirror")
            );
        }
        image::download(stream, &self.arena, &self.outline, value)
    }

    /// Returns the size of the mirror in device memory, in bytes.
    pub fn bytes(&self) -> usize {
        self.arena.len()
    }
}

impl<T: Mirror> fmt::Debug for Mirrored<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mirrored").field("bytes", &self.bytes()).finish()
    }
}

/// Lays out a C struct whose fields have these sizes and alignments. Returns the fields' offsets, and the struct's size
/// and alignment.
#[doc(hidden)]
pub const fn lay_out<const N: usize>(fields: [(usize, usize); N]) -> ([usize; N], (usize, usize)) {
    let mut offsets = [0; N];
    let mut end = 0_usize;
    let mut widest = 1;
    let mut index = 0;
    while index < N {
        let (size, align) = fields[index];
        offsets[index] = end.next_multiple_of(align);
        end = offsets[index] + size;
        widest = if align > widest { align } else { widest };
        index += 1;
    }
    (offsets, (end.next_multiple_of(widest), widest))
}
