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

/// A type that goes to the device with everything that it owns. Derive it.
///
/// A field is a number, an array, a `Vec`, a boxed slice, an `Arc` slice, or another such struct. In a
/// kernel, the three kinds of slice have a `len`, and `elements(slice)` points to their elements.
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
/// let device = Device::open_default()?;
/// let source = Series::c_declaration()
///     + "KERNEL void apply(Series s) { GRID_LOOP(i, s.values.len) elements(s.values)[i] *= s.scale; }";
/// let (stream, apply) = (device.stream(), device.compile(&source)?.kernel("apply")?);
///
/// let mut series = Series { scale: 2.0, values: vec![1.0, 2.0] };
/// let mut mirrored = stream.mirror(&series)?;
/// // SAFETY: the kernel keeps within `values`.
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
    /// The C that declares this type and those in it, to go in front of a kernel. Several types'
    /// declarations may be joined. Errors in what follows still show its own line numbers.
    fn c_declaration() -> String {
        Declarations::of::<Self>()
    }

    /// Its size and its alignment on the device.
    #[doc(hidden)]
    const LAYOUT: (usize, usize);

    /// Adds what makes its C type complete, and gives that type's name.
    #[doc(hidden)]
    fn declare(declarations: &mut Declarations) -> String;

    /// Adds only what a pointer to it needs now, and gives the same name.
    #[doc(hidden)]
    fn announce(declarations: &mut Declarations) -> String {
        Self::declare(declarations)
    }

    #[doc(hidden)]
    fn pack<'a>(&'a self, packer: &mut Packer<'a>, at: usize);

    #[doc(hidden)]
    fn unpack(&mut self, unpacker: &mut Unpacker<'_>, at: usize) -> Result<()>;

    /// The elements' bytes, if they are the same on the device.
    #[doc(hidden)]
    fn plain(_elements: &[Self]) -> Option<&[u8]> {
        None
    }

    #[doc(hidden)]
    fn plain_mut(_elements: &mut [Self]) -> Option<&mut [u8]> {
        None
    }
}

/// A `T` on the device, made by [`Stream::mirror`].
///
/// Pass a reference to it for a kernel's parameter of type `T`, or of type `GLOBAL T*`. By value, the
/// kernel gets the top struct as it was uploaded. Either way the launch counts as writing all of it.
pub struct Mirrored<T: Mirror> {
    pub(crate) arena: Buffer<u8>,
    /// The top struct, with the device's addresses in it.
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

    /// The bytes that it takes on the device.
    pub fn bytes(&self) -> usize {
        self.arena.len()
    }
}

impl<T: Mirror> fmt::Debug for Mirrored<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mirrored").field("bytes", &self.bytes()).finish()
    }
}

/// C's layout of a struct whose fields have these sizes and alignments: their offsets, and its own two.
#[doc(hidden)]
pub const fn lay_out<const N: usize>(fields: [(usize, usize); N]) -> ([usize; N], (usize, usize)) {
    let (mut offsets, mut end, mut widest, mut index) = ([0; N], 0_usize, 1, 0);
    while index < N {
        let (size, align) = fields[index];
        offsets[index] = end.next_multiple_of(align);
        end = offsets[index] + size;
        widest = if align > widest { align } else { widest };
        index += 1;
    }
    (offsets, (end.next_multiple_of(widest), widest))
}
