//! What can be passed to a kernel. The traits are sealed.

use std::any::{TypeId, type_name};
use std::marker::PhantomData;

use bytemuck::Pod;
use gpu_core::{NumberFormat, Scalar};

pub(super) use self::sealed::{Given, Passed};
use crate::{Buffer, Mirror, Mirrored, PitchedBuffer, SharedBuffer, View, ViewMut};

/// One argument of a launch.
///
/// | Rust | Kernel |
/// |---|---|
/// | `f32`, `u64` and the other numbers | the same type |
/// | [`ByValue`] | a struct |
/// | `&Buffer<T>`, [`View`] | `GLOBAL const T*` |
/// | `&mut Buffer<T>`, [`ViewMut`] | `GLOBAL T*` |
/// | a reference to a [`Mirrored`] | its struct, or a pointer to that |
/// | [`SharedArray<T>`] | `SHARED_ARRAY(T)` |
/// | [`Untyped`] bytes | a value of that size, or a pointer to anything |
/// | an `Option` of a buffer or a view | the pointer, or null |
pub trait KernelArg: sealed::Arg {}
impl<A: sealed::Arg + ?Sized> KernelArg for A {}

/// All the arguments of a launch: a tuple of up to 16 [`KernelArg`]s, or a slice of `&dyn KernelArg` or
/// `Box<dyn KernelArg>` that was built at run time.
pub trait KernelArgs: sealed::Args {}
impl<A: sealed::Args> KernelArgs for A {}

/// Passes a struct by value. Its layout must be the kernel's: use `#[repr(C)]`.
#[derive(Clone, Copy, Debug)]
pub struct ByValue<T: Pod>(pub T);

/// Passes bytes whose type is known only at run time, as bindings to other languages must.
///
/// A `&[u8]` is a value, of which only the size is checked. A `View<u8>`, a `ViewMut<u8>` or a `SharedArray<u8>`
/// fits a parameter of any element type that it is aligned for.
#[derive(Clone, Copy, Debug)]
pub struct Untyped<A>(pub A);

/// An array in each group's shared memory, whose length the launch chooses. Its contents start unspecified.
#[derive(Clone, Copy, Debug)]
pub struct SharedArray<T: Pod> {
    len: usize,
    elements: PhantomData<T>,
}

impl<T: Pod> SharedArray<T> {
    /// An array of `len` elements.
    pub fn new(len: usize) -> Self {
        Self { len, elements: PhantomData }
    }
}

mod sealed {
    use super::{NumberFormat, Scalar};
    use crate::state::Region;

    pub struct Given<'a> {
        pub passed: Passed<'a>,
        pub scalar: Option<Scalar>,
        /// A function, since only a parameter that is a vector or a small float needs the answer.
        pub format: fn() -> Option<NumberFormat>,
        /// Of the value, or of an element.
        pub size: usize,
        pub type_name: &'static str,
        pub untyped: bool,
    }

    pub enum Passed<'a> {
        Value(&'a [u8]),
        Region {
            region: Region<'a>,
            exclusive: bool,
        },
        /// Its top struct's bytes, and all its memory.
        Mirror(&'a [u8], Region<'a>),
        /// That many elements.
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

/// The format of the floats in a `T`. Integers and structs have none, since they may hold any bits.
fn format_of<T: Pod>() -> Option<NumberFormat> {
    /// Whether `T` is `N`, or an array of it that is as long as some vector.
    fn holds<T: Pod, N: Pod>() -> bool {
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
    macro_rules! try_one {
        ($format:ident: $float:ty) => {
            if holds::<T, $float>() {
                return Some(NumberFormat::$format);
            }
        };
    }
    try_one!(F32: f32);
    try_one!(F64: f64);
    #[cfg(feature = "half")]
    try_one!(F16: half::f16);
    #[cfg(feature = "half")]
    try_one!(Bf16: half::bf16);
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
    // Portable kernels take their bits, and a vendor's own type is checked by its format.
    #[cfg(feature = "half")] half::f16 => Scalar::U16,
    #[cfg(feature = "half")] half::bf16 => Scalar::U16,
}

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
untyped!(View<'_, u8>, Option<View<'_, u8>>, ViewMut<'_, u8>, SharedArray<u8>);

macro_rules! pointers {
    ($exclusive:literal: $($type:ty),*) => {$(
        impl<T: Pod> sealed::Arg for $type {
            #[inline]
            fn given(&self) -> Given<'_> {
                #[allow(unused_imports, reason = "only a `View` lacks a method of its own")]
                use crate::AsView;
                Given::of::<T>(Passed::Region { region: self.as_view().region, exclusive: $exclusive })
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
pointers!(false: &Buffer<T>, &SharedBuffer<T>, &PitchedBuffer<T>, View<'_, T>, &View<'_, T>, &ViewMut<'_, T>);
pointers!(true: &mut Buffer<T>, &mut SharedBuffer<T>, &mut PitchedBuffer<T>, ViewMut<'_, T>, &mut ViewMut<'_, T>);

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
