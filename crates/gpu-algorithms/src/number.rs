//! The element types that the algorithms compute with.

use gpu_runtime::Pod;
#[cfg(feature = "half")]
use half::{bf16, f16};

pub(crate) use self::sealed::{Class, NumberType};

/// An integer of 8 to 64 bits, `f32` or `f64`. With the feature `half`, also `f16` and `bf16`.
///
/// Arithmetic on `f16` and `bf16` is done in `f32`, and only the results are rounded. This trait is sealed.
pub trait Number: Pod + PartialOrd + std::fmt::Debug + sealed::Sealed {}

/// A [`Number`] that is an integer.
pub trait Integer: Number {}

/// A [`Number`] that is a float.
pub trait Float: Number {}

mod sealed {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum Class {
        Unsigned,
        Signed,
        Float { exponent_bits: u32 },
    }

    /// A number's type, as a value.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct NumberType {
        /// The name in Rust.
        pub name: &'static str,
        pub bytes: usize,
        pub class: Class,
    }

    /// It has no methods, since those would clash with other traits' in a user's generic code.
    pub trait Sealed {
        const NUMBER_TYPE: NumberType;
    }
}

/// Access to a number's stored bits. Every supported platform is little-endian.
pub(crate) trait Stored: Number {
    const TYPE: NumberType = Self::NUMBER_TYPE;

    /// Returns the bits, with zeros above them.
    fn bits(self) -> u64 {
        let mut bytes = [0; 8];
        bytes[..size_of::<Self>()].copy_from_slice(bytemuck::bytes_of(&self));
        u64::from_le_bytes(bytes)
    }

    /// Takes the low end of `bits`.
    fn with_bits(bits: u64) -> Self {
        bytemuck::pod_read_unaligned(Self::TYPE.bits_argument(&bits))
    }

    /// Returns a float's exact value, and `None` for an integer.
    fn float_value(self) -> Option<f64> {
        let bits = self.bits();
        match Self::TYPE.name {
            "f64" => Some(f64::from_bits(bits)),
            "f32" => Some(f32::from_bits(bits as u32).into()),
            #[cfg(feature = "half")]
            "f16" => Some(half::f16::from_bits(bits as u16).into()),
            #[cfg(feature = "half")]
            "bf16" => Some(half::bf16::from_bits(bits as u16).into()),
            _ => None,
        }
    }
}

impl<T: Number> Stored for T {}

impl NumberType {
    pub(crate) fn unsigned(bytes: usize) -> Self {
        let name = match bytes {
            1 => "u8",
            2 => "u16",
            4 => "u32",
            _ => "u64",
        };
        Self { name, bytes, class: Class::Unsigned }
    }

    pub(crate) fn is_float(self) -> bool {
        matches!(self.class, Class::Float { .. })
    }

    /// Returns the C type that holds the bits.
    pub(crate) fn bits_in_c(self) -> &'static str {
        Self::unsigned(self.bytes).name
    }

    /// Returns the C type that arithmetic is done in.
    pub(crate) fn arithmetic_in_c(self) -> &'static str {
        match (self.is_float(), self.bytes) {
            (true, 8) => "double",
            (true, _) => "float",
            (false, _) => self.name,
        }
    }

    /// Returns the bytes of `value` in a float's arithmetic type.
    pub(crate) fn float_argument(self, value: f64) -> Vec<u8> {
        if self.bytes == 8 {
            value.to_ne_bytes().into()
        } else {
            (value as f32).to_ne_bytes().into()
        }
    }

    /// Returns the bytes of the number that has these bits.
    pub(crate) fn bits_argument(self, bits: &u64) -> &[u8] {
        &bytemuck::bytes_of(bits)[..self.bytes]
    }

    pub(crate) fn all_bits(self) -> u64 {
        u64::MAX >> (64 - 8 * self.bytes)
    }

    /// It is zero if the type has no sign.
    pub(crate) fn sign_bit(self) -> u64 {
        if self.class == Class::Unsigned { 0 } else { 1 << (8 * self.bytes - 1) }
    }

    /// It is zero for an integer.
    pub(crate) fn infinity_bits(self) -> u64 {
        let Class::Float { exponent_bits } = self.class else { return 0 };
        self.sign_bit() - (self.sign_bit() >> exponent_bits)
    }

    /// Returns the `flip` of `order.h`.
    pub(crate) fn flip(self, descending: bool) -> u64 {
        if descending { self.sign_bit() ^ self.all_bits() } else { self.sign_bit() }
    }

    /// Returns a number's position among all those of its type, in ascending order.
    pub(crate) fn rank(self, bits: u64) -> u64 {
        self.invert_negative_floats(bits) ^ self.sign_bit()
    }

    pub(crate) fn bits_at_rank(self, rank: u64) -> u64 {
        self.invert_negative_floats(rank ^ self.sign_bit())
    }

    fn invert_negative_floats(self, bits: u64) -> u64 {
        if self.is_float() && bits >= self.sign_bit() { bits ^ (self.sign_bit() - 1) } else { bits }
    }
}

macro_rules! numbers {
    ($kind:ident, $class:expr, $($type:ident),*) => {$(
        impl sealed::Sealed for $type {
            const NUMBER_TYPE: NumberType = NumberType { name: stringify!($type), bytes: size_of::<$type>(), class: $class };
        }
        impl Number for $type {}
        impl $kind for $type {}
    )*};
}
numbers!(Integer, Class::Unsigned, u8, u16, u32, u64);
numbers!(Integer, Class::Signed, i8, i16, i32, i64);
numbers!(Float, Class::Float { exponent_bits: 8 }, f32);
numbers!(Float, Class::Float { exponent_bits: 11 }, f64);
#[cfg(feature = "half")]
numbers!(Float, Class::Float { exponent_bits: 5 }, f16);
#[cfg(feature = "half")]
numbers!(Float, Class::Float { exponent_bits: 8 }, bf16);
