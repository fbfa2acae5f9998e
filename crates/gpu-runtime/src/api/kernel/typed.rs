//! Arguments whose element type is given at run time.

use gpu_core::{NumberFormat, Scalar};

use super::args::{Arg, Given, Passed, Untyped};

/// The type of a value or of an array's elements, for [`Typed`] arguments and DLPack tensors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each number is named for its Rust type")]
pub enum ElementType {
    I8,
    U8,
    I16,
    U16,
    I32,
    U32,
    I64,
    U64,
    F16,
    Bf16,
    F32,
    F64,
    /// One byte, which is 0 or 1.
    Bool,
    /// A complex number of two `f32`.
    C64,
    /// A complex number of two `f64`.
    C128,
    /// An 8-bit float with four exponent bits: PyTorch's `float8_e4m3fn`.
    F8E4M3,
    /// PyTorch's `float8_e4m3fnuz`.
    F8E4M3Fnuz,
    /// An 8-bit float with five exponent bits: PyTorch's `float8_e5m2`.
    F8E5M2,
    /// PyTorch's `float8_e5m2fnuz`.
    F8E5M2Fnuz,
    /// An 8-bit power of two: PyTorch's `float8_e8m0fnu`.
    F8E8M0,
    /// A struct or an array of this many bytes.
    Other(usize),
}

/// Gives an [`Untyped`] argument a type at run time, which the launch checks as it would the Rust type. It is meant for
/// bindings to other languages.
///
/// Lengths stay in bytes. A value that does not have the size of the type matches no parameter of that type.
///
/// ```
/// use gpu_runtime::{Device, ElementType, ErrorKind, Grid, Typed, Untyped};
///
/// let device = Device::open_default()?;
/// let store = device.compile("KERNEL void store(GLOBAL float* out) { *out = 1; }")?.kernel("store")?;
///
/// let stream = device.stream();
/// let mut out = stream.zeros::<u8>(4)?;
/// let mut launch = |element| {
///     // SAFETY: the one item writes only the four bytes of `out`.
///     unsafe { stream.launch(&store, Grid::new([1], [1]), (Typed(element, Untyped(out.as_view_mut())),)) }
/// };
/// assert_eq!(launch(ElementType::U32).unwrap_err().kind(), ErrorKind::ArgumentMismatch);
/// launch(ElementType::F32)?;
/// # Ok::<(), gpu_runtime::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Typed<A>(pub ElementType, pub Untyped<A>);

impl<A> Arg for Typed<A>
where
    Untyped<A>: Arg,
{
    fn given(&self) -> Given<'_> {
        let untyped = self.1.given();
        let mut element = self.0;
        if matches!(untyped.passed, Passed::Value(_)) && untyped.size != element.size() {
            element = ElementType::Other(untyped.size);
        }
        let (scalar, type_name) = element.scalar_and_name();
        let size = element.size();
        let passed = match untyped.passed {
            Passed::Shared(bytes) => Passed::Shared(bytes.div_ceil(size.max(1))),
            passed => passed,
        };
        let format: fn() -> Option<NumberFormat> = match element.float_format() {
            Some(NumberFormat::Minifloat) => || Some(NumberFormat::Minifloat),
            Some(NumberFormat::F16) => || Some(NumberFormat::F16),
            Some(NumberFormat::Bf16) => || Some(NumberFormat::Bf16),
            Some(NumberFormat::F32) => || Some(NumberFormat::F32),
            Some(NumberFormat::F64) => || Some(NumberFormat::F64),
            _ => || None,
        };
        Given { passed, scalar, format, size, type_name, untyped: false }
    }
}

impl ElementType {
    /// Returns the size of one element in bytes.
    pub fn size(self) -> usize {
        match self {
            Self::C64 => 8,
            Self::C128 => 16,
            Self::Other(size) => size,
            number => number.scalar_and_name().0.map_or(0, Scalar::size),
        }
    }

    /// Returns the format of a float, or of a complex number's parts. Other types have none.
    #[doc(hidden)]
    pub fn float_format(self) -> Option<NumberFormat> {
        match self {
            Self::F8E4M3 | Self::F8E4M3Fnuz | Self::F8E5M2 | Self::F8E5M2Fnuz | Self::F8E8M0 => {
                Some(NumberFormat::Minifloat)
            }
            Self::F16 => Some(NumberFormat::F16),
            Self::Bf16 => Some(NumberFormat::Bf16),
            Self::F32 | Self::C64 => Some(NumberFormat::F32),
            Self::F64 | Self::C128 => Some(NumberFormat::F64),
            _ => None,
        }
    }

    fn scalar_and_name(self) -> (Option<Scalar>, &'static str) {
        let (scalar, name) = match self {
            Self::I8 => (Scalar::I8, "i8"),
            Self::U8 => (Scalar::U8, "u8"),
            Self::I16 => (Scalar::I16, "i16"),
            Self::U16 => (Scalar::U16, "u16"),
            Self::I32 => (Scalar::I32, "i32"),
            Self::U32 => (Scalar::U32, "u32"),
            Self::I64 => (Scalar::I64, "i64"),
            Self::U64 => (Scalar::U64, "u64"),
            // A portable kernel takes these two as `u16` bits.
            Self::F16 => (Scalar::U16, "f16"),
            Self::Bf16 => (Scalar::U16, "bf16"),
            Self::F32 => (Scalar::F32, "f32"),
            Self::F64 => (Scalar::F64, "f64"),
            // It takes these as `u8`.
            Self::Bool => (Scalar::U8, "bool"),
            Self::F8E4M3 | Self::F8E4M3Fnuz | Self::F8E5M2 | Self::F8E5M2Fnuz | Self::F8E8M0 => {
                (Scalar::U8, "an 8-bit float type")
            }
            Self::C64 => return (None, "complex f32"),
            Self::C128 => return (None, "complex f64"),
            Self::Other(_) => return (None, "another type"),
        };
        (Some(scalar), name)
    }
}
