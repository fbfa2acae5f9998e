//! The types that a mirrored struct's fields may have.

use std::sync::Arc;

use gpu_core::Result;

use super::{Declarations, Mirror, Packer, Unpacker};

macro_rules! numbers {
    ($($type:ty => $name:literal),*) => {$(
        impl Mirror for $type {
            const LAYOUT: (usize, usize) = (size_of::<Self>(), size_of::<Self>());

            fn declare(_: &mut Declarations) -> String {
                $name.to_owned()
            }

            #[inline]
            fn pack<'a>(&'a self, packer: &mut Packer<'a>, at: usize) {
                packer.write(at, bytemuck::bytes_of(self));
            }

            #[inline]
            fn unpack(&mut self, unpacker: &mut Unpacker<'_>, at: usize) -> Result<()> {
                unpacker.read(at, bytemuck::bytes_of_mut(self));
                Ok(())
            }

            #[inline]
            fn plain(elements: &[Self]) -> Option<&[u8]> {
                Some(bytemuck::cast_slice(elements))
            }

            #[inline]
            fn plain_mut(elements: &mut [Self]) -> Option<&mut [u8]> {
                Some(bytemuck::cast_slice_mut(elements))
            }
        }
    )*};
}
numbers!(i8 => "i8", u8 => "u8", i16 => "i16", u16 => "u16", i32 => "i32", u32 => "u32", i64 => "i64", u64 => "u64");
numbers!(f32 => "float", f64 => "double");
#[cfg(target_pointer_width = "64")]
numbers!(isize => "i64", usize => "u64");

impl<T: Mirror, const N: usize> Mirror for [T; N] {
    const LAYOUT: (usize, usize) = {
        assert!(N > 0, "C has no empty arrays");
        (T::LAYOUT.0 * N, T::LAYOUT.1)
    };

    fn declare(declarations: &mut Declarations) -> String {
        let element = T::declare(declarations);
        let name = format!("Array{N}_{element}");
        declarations.once(&name, &format!("typedef {element} {name}[{N}];"));
        name
    }

    fn pack<'a>(&'a self, packer: &mut Packer<'a>, at: usize) {
        packer.elements(self, at);
    }

    fn unpack(&mut self, unpacker: &mut Unpacker<'_>, at: usize) -> Result<()> {
        unpacker.elements(self, at)
    }

    fn plain(elements: &[Self]) -> Option<&[u8]> {
        T::plain(elements.as_flattened())
    }

    fn plain_mut(elements: &mut [Self]) -> Option<&mut [u8]> {
        T::plain_mut(elements.as_flattened_mut())
    }
}

macro_rules! slices {
    ($($type:ty $(where T: $bound:ident)? => $method:ident),*) => {$(
        impl<T: Mirror $(+ $bound)?> Mirror for $type {
            const LAYOUT: (usize, usize) = (16, 8);

            fn declare(declarations: &mut Declarations) -> String {
                declare_slice(&T::announce(declarations), declarations)
            }

            #[inline]
            fn pack<'a>(&'a self, packer: &mut Packer<'a>, at: usize) {
                packer.$method(self, at);
            }

            fn unpack(&mut self, unpacker: &mut Unpacker<'_>, _: usize) -> Result<()> {
                unpacker.$method(self)
            }
        }
    )*};
}
slices!(Vec<T> => slice, Box<[T]> => slice, Arc<[T]> where T: Clone => shared_slice);

/// Declares the C struct for a slice. It holds an integer address rather than a pointer, because OpenCL rejects a
/// kernel parameter that is a struct with a pointer in it.
fn declare_slice(element: &str, declarations: &mut Declarations) -> String {
    let name = format!("Slice_{element}");
    let code = format!(
        "typedef struct {{ u64 address, len; }} {name};\n\
         OVERLOADED GLOBAL {element}* elements({name} slice) {{ return (GLOBAL {element}*)slice.address; }}"
    );
    declarations.once(&name, &code);
    name
}
