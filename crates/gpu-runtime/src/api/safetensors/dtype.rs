//! The element types of tensors.

use std::fmt;
use std::str::FromStr;

use bytemuck::Pod;
use gpu_core::{Error, ErrorKind};

/// Defines [`Dtype`], with each variant's counterpart in the `safetensors` crate.
macro_rules! dtypes {
    ($($(#[$doc:meta])* $ours:ident = $theirs:ident,)*) => {
        /// The type of a tensor's elements. It displays as, and is parsed from, its name in the file, such as `BF16`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Dtype {
            $($(#[$doc])* $ours,)*
        }

        impl Dtype {
            const ALL: &[Self] = &[$(Self::$ours),*];

            pub(super) fn to_format(self) -> safetensors::Dtype {
                match self {
                    $(Self::$ours => safetensors::Dtype::$theirs,)*
                }
            }

            pub(super) fn from_format(dtype: safetensors::Dtype) -> Option<Self> {
                match dtype {
                    $(safetensors::Dtype::$theirs => Some(Self::$ours),)*
                    _ => None,
                }
            }
        }
    };
}
dtypes! {
    /// A boolean in one byte.
    Bool = BOOL,
    /// An 8-bit unsigned integer.
    U8 = U8,
    /// An 8-bit signed integer.
    I8 = I8,
    /// A 16-bit unsigned integer.
    U16 = U16,
    /// A 16-bit signed integer.
    I16 = I16,
    /// A 32-bit unsigned integer.
    U32 = U32,
    /// A 32-bit signed integer.
    I32 = I32,
    /// A 64-bit unsigned integer.
    U64 = U64,
    /// A 64-bit signed integer.
    I64 = I64,
    /// A 4-bit float, packed two to a byte.
    F4 = F4,
    /// A 6-bit float with two exponent bits, packed four to three bytes.
    F6E2M3 = F6_E2M3,
    /// A 6-bit float with three exponent bits, packed four to three bytes.
    F6E3M2 = F6_E3M2,
    /// An 8-bit float with four exponent bits: PyTorch's `float8_e4m3fn`.
    F8E4M3 = F8_E4M3,
    /// PyTorch's `float8_e4m3fnuz`.
    F8E4M3Fnuz = F8_E4M3FNUZ,
    /// An 8-bit float with five exponent bits: PyTorch's `float8_e5m2`.
    F8E5M2 = F8_E5M2,
    /// PyTorch's `float8_e5m2fnuz`.
    F8E5M2Fnuz = F8_E5M2FNUZ,
    /// An 8-bit power of two, used as a scale.
    F8E8M0 = F8_E8M0,
    /// An IEEE half-precision float.
    F16 = F16,
    /// A bfloat16.
    Bf16 = BF16,
    /// A single-precision float.
    F32 = F32,
    /// A double-precision float.
    F64 = F64,
    /// A complex number of two single-precision floats.
    C64 = C64,
}

impl Dtype {
    /// Returns the size of one element in bits.
    pub fn bits(self) -> usize {
        self.to_format().bitsize()
    }
}

impl fmt::Display for Dtype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.to_format().to_string())
    }
}

impl FromStr for Dtype {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let found = Self::ALL.iter().copied().find(|dtype| dtype.to_string() == name);
        found.ok_or_else(|| Error::new(ErrorKind::InvalidValue, format!("unknown dtype `{name}`")))
    }
}

/// A Rust type that holds one element of a tensor.
///
/// Booleans and floats of up to 8 bits have no such type here. Use their bytes, or implement this for a type of yours.
pub trait Element: Pod {
    /// The dtype of a tensor of these elements.
    const DTYPE: Dtype;
}

macro_rules! elements {
    ($($type:ty = $dtype:ident,)*) => {
        $(impl Element for $type {
            const DTYPE: Dtype = Dtype::$dtype;
        })*
    };
}
elements! {
    u8 = U8, i8 = I8, u16 = U16, i16 = I16, u32 = U32, i32 = I32, u64 = U64, i64 = I64,
    half::f16 = F16, half::bf16 = Bf16, f32 = F32, f64 = F64, [f32; 2] = C64,
}
