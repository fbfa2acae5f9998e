//! The types that can be passed to a kernel. Their traits are sealed.

use std::any::{TypeId, type_name};
use std::marker::PhantomData;

use bytemuck::Pod;
use gpu_core::{NumberFormat, Scalar};

pub(crate) use self::sealed::Given;
pub(super) use self::sealed::{Arg, Passed};
use crate::{
    Buffer, BufferPart, GrowableBuffer, Mirror, Mirrored, PitchedBuffer, SharedBuffer, View,
    ViewMut,
};

/// A value that can be passed to a kernel as one argument.
///
/// | Rust argument | Kernel parameter |
/// |---|---|
/// | `f32`, `u64` and the other numbers | The same type. Note that `2.0` with no suffix is an `f64`. |
/// | `bool` | `bool` |
/// | [`ByValue`] | A struct with the same layout |
/// | `&Buffer<T>`, [`View`] | `GLOBAL const T*` |
/// | `&mut Buffer<T>`, [`ViewMut`] | `GLOBAL T*` |
/// | An `Option` of a buffer or a view | The same pointer, which is null for `None` |
/// | `*const T`, `*mut T` | The same pointers. The address must be null, or one that [`Stream::locate`](crate::Stream::locate) finds. |
/// | A reference to a [`Mirrored`] | The mirrored struct, or a pointer to it |
/// | [`SharedArray<T>`] | `SHARED_ARRAY(T)` |
/// | [`Untyped`] | Any value of that size, or a pointer to any type |
/// | [`Typed`](crate::Typed) | A value of that type, or a pointer to it |
///
/// A [`SharedBuffer`], a [`PitchedBuffer`], a [`BufferPart`] or a [`GrowableBuffer`] is passed like a [`Buffer`].
pub trait KernelArg: sealed::Arg {}
impl<A: sealed::Arg + ?Sized> KernelArg for A {}

/// The list of arguments of a launch.
///
/// It is usually a tuple of up to 16 [`KernelArg`]s, such as `(2.0f32, &x, &mut y)`, or `(&mut x,)` for one argument.
/// To build the list at run time, use a slice of `&dyn KernelArg` or of `Box<dyn KernelArg>`.
#[doc(alias = "kernelParams")]
pub trait KernelArgs: sealed::Args {}
impl<A: sealed::Args> KernelArgs for A {}

/// Passes a struct to a kernel by value.
///
/// The struct must have the same layout as the kernel's, so declare it `#[repr(C)]`. A launch checks its size, but not
/// its fields.
///
/// ```
/// use gpu_runtime::{ByValue, Device, Grid, Pod};
///
/// #[derive(Clone, Copy)]
/// #[repr(C)]
/// struct Line {
///     slope: f32,
///     intercept: f32,
/// }
/// // SAFETY: the struct has no padding, and any bits are valid for its fields.
/// unsafe impl bytemuck::Zeroable for Line {}
/// unsafe impl Pod for Line {}
///
/// let device = Device::open_default()?;
/// let module = device.compile("
///     typedef struct { float slope, intercept; } Line;
///     KERNEL void apply(Line line, GLOBAL float* x) { *x = line.slope * *x + line.intercept; }")?;
///
/// let stream = device.stream();
/// let mut x = stream.upload(&[3.0f32])?;
/// let line = ByValue(Line { slope: 2.0, intercept: 1.0 });
/// // SAFETY: the two structs match, and the one item touches only the first element of `x`.
/// unsafe { stream.launch(&module.kernel("apply")?, Grid::new([1], [1]), (line, &mut x))? };
/// assert_eq!(stream.download(&x)?, [7.0]);
/// # Ok::<(), gpu_runtime::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct ByValue<T: Pod>(pub T);

/// Passes bytes whose type is known only at run time. It is meant for bindings to other languages.
///
/// An `Untyped<&[u8]>` is passed by value, and only its size is checked. An `Untyped` that holds a `View<u8>`, a
/// `ViewMut<u8>`, a pointer to `u8` or a `SharedArray<u8>` matches a parameter of any element type for which it is
/// aligned.
///
/// ```
/// use gpu_runtime::{Device, Grid, Untyped};
///
/// let device = Device::open_default()?;
/// let store = device.compile("KERNEL void store(u32 value, GLOBAL u32* out) { *out = value; }")?.kernel("store")?;
///
/// let stream = device.stream();
/// let value = 7u32.to_ne_bytes();
/// let mut out = stream.zeros::<u8>(4)?;
/// let arguments = (Untyped(&value[..]), Untyped(out.as_view_mut()));
/// // SAFETY: the one item writes only the four bytes of `out`.
/// unsafe { stream.launch(&store, Grid::new([1], [1]), arguments)? };
/// assert_eq!(stream.download(&out)?, value);
/// # Ok::<(), gpu_runtime::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Untyped<A>(pub A);

/// Gives each group of a launch an array in shared memory, whose length is chosen at the launch.
///
/// It corresponds to CUDA's `extern __shared__` array, and to a `__local` pointer parameter in OpenCL. The kernel
/// declares the parameter as `SHARED_ARRAY(T)`. The array's initial contents are unspecified.
///
/// ```
/// use gpu_runtime::{Device, Grid, SharedArray};
///
/// let device = Device::open_default()?;
/// let module = device.compile("
///     KERNEL void reverse(GLOBAL u32* x, SHARED_ARRAY(u32) tile) {
///         tile[local_id(0)] = x[local_id(0)];
///         group_barrier();
///         x[local_id(0)] = tile[local_size(0) - 1 - local_id(0)];
///     }")?;
///
/// let stream = device.stream();
/// let mut x = stream.upload(&[1u32, 2, 3, 4])?;
/// let tile = SharedArray::<u32>::new(4);
/// // SAFETY: there is one group, and `x` and `tile` have an element for each of its four items.
/// unsafe { stream.launch(&module.kernel("reverse")?, Grid::new([1], [4]), (&mut x, tile))? };
/// assert_eq!(stream.download(&x)?, [4, 3, 2, 1]);
/// # Ok::<(), gpu_runtime::Error>(())
/// ```
#[doc(alias("__shared__", "__local", "sharedMemBytes"))]
#[derive(Clone, Copy, Debug)]
pub struct SharedArray<T: Pod> {
    len: usize,
    elements: PhantomData<T>,
}

impl<T: Pod> SharedArray<T> {
    /// Describes an array of `len` elements.
    pub fn new(len: usize) -> Self {
        Self { len, elements: PhantomData }
    }
}

pub(super) mod sealed {
    use super::{NumberFormat, Scalar};
    use crate::state::Region;

    /// An argument as the caller gave it, with the facts about its type that the signature check needs.
    #[derive(Clone, Copy)]
    pub struct Given<'a> {
        pub passed: Passed<'a>,
        /// The type of the value or of its elements, if that is a plain number.
        pub scalar: Option<Scalar>,
        /// Returns the format of the floats in the type. It is computed on demand, because only a parameter that is a
        /// vector or a small float needs it.
        pub format: fn() -> Option<NumberFormat>,
        /// The size in bytes of the value, or of one element.
        pub size: usize,
        pub type_name: &'static str,
        /// Whether the argument is wrapped in `Untyped`.
        pub untyped: bool,
    }

    /// What an argument passes to the kernel.
    #[derive(Clone, Copy)]
    pub enum Passed<'a> {
        Value(&'a [u8]),
        /// A buffer or a view.
        Region {
            region: Region<'a>,
            /// Whether it is borrowed mutably.
            exclusive: bool,
        },
        /// The bytes of a mirror's outermost struct, and all the mirror's device memory.
        Mirror(&'a [u8], Region<'a>),
        /// A raw address that is not null, and whether it came from a `*mut`.
        Address(usize, bool),
        /// A shared array with this number of elements.
        Shared(usize),
        Null,
    }

    pub trait Arg {
        fn given(&self) -> Given<'_>;
    }

    pub trait Args {
        fn with_list<R>(&self, take: impl FnOnce(&[Given<'_>]) -> R) -> R;
    }
}

impl<'a> Given<'a> {
    #[inline]
    fn of<T: Pod>(passed: Passed<'a>) -> Self {
        Self {
            passed,
            scalar: scalar_of::<T>(),
            format: format_of::<T>,
            size: size_of::<T>(),
            type_name: type_name::<T>(),
            untyped: false,
        }
    }
}

/// Returns the format of the floats in a `T`. Integers and structs have none, because they may hold any bits.
fn format_of<T: Pod>() -> Option<NumberFormat> {
    /// Returns whether `T` is `N`, or an array of `N` with the length of a vector type.
    fn is_number_or_vector<T: Pod, N: Pod>() -> bool {
        [
            TypeId::of::<N>(),
            TypeId::of::<[N; 1]>(),
            TypeId::of::<[N; 2]>(),
            TypeId::of::<[N; 3]>(),
            TypeId::of::<[N; 4]>(),
            TypeId::of::<[N; 8]>(),
            TypeId::of::<[N; 16]>(),
        ]
        .contains(&TypeId::of::<T>())
    }
    macro_rules! return_if_made_of {
        ($format:ident: $float:ty) => {
            if is_number_or_vector::<T, $float>() {
                return Some(NumberFormat::$format);
            }
        };
    }
    return_if_made_of!(F32: f32);
    return_if_made_of!(F64: f64);
    #[cfg(feature = "half")]
    return_if_made_of!(F16: half::f16);
    #[cfg(feature = "half")]
    return_if_made_of!(Bf16: half::bf16);
    None
}

macro_rules! numbers {
    ($($(#[$only:meta])? $type:ty => $scalar:expr),* $(,)?) => {
        #[inline]
        fn scalar_of<T: Pod>() -> Option<Scalar> {
            $($(#[$only])? if TypeId::of::<T>() == TypeId::of::<$type>() {
                return Some($scalar);
            })*
            None
        }

        $($(#[$only])? impl sealed::Arg for $type {
            #[inline]
            fn given(&self) -> Given<'_> {
                Given::of::<Self>(Passed::Value(bytemuck::bytes_of(self)))
            }
        })*
    };
}
numbers! {
    i8 => Scalar::I8, u8 => Scalar::U8, i16 => Scalar::I16, u16 => Scalar::U16,
    i32 => Scalar::I32, u32 => Scalar::U32, i64 => Scalar::I64, u64 => Scalar::U64,
    f32 => Scalar::F32, f64 => Scalar::F64,
    isize => if isize::BITS == 64 { Scalar::I64 } else { Scalar::I32 },
    usize => if usize::BITS == 64 { Scalar::U64 } else { Scalar::U32 },
    // A portable kernel takes these as `u16` bits. A parameter of a vendor's half type is checked by its format.
    #[cfg(feature = "half")] half::f16 => Scalar::U16,
    #[cfg(feature = "half")] half::bf16 => Scalar::U16,
}

impl sealed::Arg for bool {
    #[inline]
    fn given(&self) -> Given<'_> {
        Given { type_name: "bool", ..Given::of::<[u8; 1]>(Passed::Value(bytemuck::bytes_of(self))) }
    }
}

macro_rules! addresses {
    ($($mutability:tt: $exclusive:literal),*) => {$(
        impl<T: Pod> sealed::Arg for *$mutability T {
            fn given(&self) -> Given<'_> {
                Given::of::<T>(if self.is_null() { Passed::Null } else { Passed::Address(self.expose_provenance(), $exclusive) })
            }
        }
    )*};
}
addresses!(const: false, mut: true);

impl<T: Pod> sealed::Arg for ByValue<T> {
    #[inline]
    fn given(&self) -> Given<'_> {
        Given::of::<T>(Passed::Value(bytemuck::bytes_of(&self.0)))
    }
}

impl<T: Pod> sealed::Arg for SharedArray<T> {
    #[inline]
    fn given(&self) -> Given<'_> {
        Given::of::<T>(Passed::Shared(self.len))
    }
}

impl sealed::Arg for Untyped<&[u8]> {
    fn given(&self) -> Given<'_> {
        Given {
            size: self.0.len(),
            type_name: "bytes",
            untyped: true,
            ..Given::of::<()>(Passed::Value(self.0))
        }
    }
}

macro_rules! untyped {
    ($($type:ty),*) => {$(
        impl sealed::Arg for Untyped<$type> {
            fn given(&self) -> Given<'_> {
                Given { type_name: "bytes", untyped: true, ..self.0.given() }
            }
        }
    )*};
}
untyped!(View<'_, u8>, Option<View<'_, u8>>, ViewMut<'_, u8>, SharedArray<u8>, *const u8, *mut u8);

macro_rules! pointers {
    ($exclusive:literal: $($type:ty),*) => {
        pointers!($exclusive, |it| it.as_view().region, $($type),*);
    };
    ($exclusive:literal, |$it:ident| $region:expr, $($type:ty),*) => {$(
        impl<T: Pod> sealed::Arg for $type {
            #[inline]
            fn given(&self) -> Given<'_> {
                #[allow(unused_imports, reason = "only a `View` lacks a method of its own")]
                use crate::AsView;
                let $it = self;
                Given::of::<T>(Passed::Region { region: $region, exclusive: $exclusive })
            }
        }

        impl<T: Pod> sealed::Arg for Option<$type> {
            #[inline]
            fn given(&self) -> Given<'_> {
                self.as_ref().map_or(Given::of::<T>(Passed::Null), sealed::Arg::given)
            }
        }
    )*};
}
pointers!(false, |it| it.reserved_region(), &GrowableBuffer<T>);
pointers!(true, |it| it.reserved_region(), &mut GrowableBuffer<T>);
pointers!(false: &Buffer<T>, &BufferPart<T>, &SharedBuffer<T>, &PitchedBuffer<T>, View<'_, T>, &View<'_, T>, &ViewMut<'_, T>);
pointers!(true: &mut Buffer<T>, &mut BufferPart<T>, &mut SharedBuffer<T>, &mut PitchedBuffer<T>, ViewMut<'_, T>, &mut ViewMut<'_, T>);

macro_rules! mirrors {
    ($($type:ty),*) => {$(
        impl<T: Mirror> sealed::Arg for $type {
            fn given(&self) -> Given<'_> {
                Given { passed: Passed::Mirror(&self.root, self.arena.as_view().region), scalar: None, format: || None, size: self.root.len(), type_name: type_name::<T>(), untyped: false }
            }
        }
    )*};
}
mirrors!(&Mirrored<T>, &mut Mirrored<T>);

impl sealed::Args for &[&dyn KernelArg] {
    fn with_list<R>(&self, take: impl FnOnce(&[Given<'_>]) -> R) -> R {
        take(&self.iter().map(|arg| arg.given()).collect::<Vec<_>>())
    }
}

impl sealed::Args for &[Box<dyn KernelArg + '_>] {
    fn with_list<R>(&self, take: impl FnOnce(&[Given<'_>]) -> R) -> R {
        take(&self.iter().map(|arg| arg.given()).collect::<Vec<_>>())
    }
}

macro_rules! tuples {
    () => { tuples!(@one); };
    ($first:ident $($rest:ident)*) => {
        tuples!(@one $first $($rest)*);
        tuples!($($rest)*);
    };
    (@one $($name:ident)*) => {
        impl<$($name: KernelArg),*> sealed::Args for ($($name,)*) {
            #[inline]
            #[allow(non_snake_case, reason = "each binding is named for its type")]
            fn with_list<R>(&self, take: impl FnOnce(&[Given<'_>]) -> R) -> R {
                let ($($name,)*) = self;
                take(&[$($name.given()),*])
            }
        }
    };
}
tuples!(A B C D E F G H I J K L M N O P);
