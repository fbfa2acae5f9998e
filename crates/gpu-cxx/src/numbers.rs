//! Recognising the C++ names of number types, including the vendors' vectors and small floats.

use gpu_core::{NumberFormat, Scalar};

use crate::spelling::template_arguments;

/// A type that holds `count` numbers of one format and nothing else.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Numbers {
    pub(crate) format: NumberFormat,
    number_size: usize,
    count: usize,
}

impl Numbers {
    /// Parses a type name as a demangler spells it. Returns `None` if it is not a known number or vector type.
    pub(crate) fn named(name: &str) -> Option<Self> {
        if let Some(arguments) = template_arguments(name, "HIP_vector_type") {
            let (element, count) = arguments.split_once(", ")?;
            let element = if element == "char" { "signed char" } else { element };
            let count = count.trim_matches(|letter: char| !letter.is_ascii_digit());
            return Self::single(element)?.times(count);
        }
        if let Some((element, count)) = name.split_once(" __vector(") {
            return Self::single(element)?.times(count.strip_suffix(')')?);
        }
        if let Some(own) = name.strip_prefix("gpu_") {
            return Self::supplied(own);
        }
        Self::single(name).or_else(|| Self::small_floats(name)).or_else(|| Self::cuda_vector(name))
    }

    pub(crate) fn size(self) -> usize {
        self.number_size * self.count
    }

    /// Returns the alignment that CUDA gives this type. HIP and the host's compilers align it at least as strictly.
    pub(crate) fn alignment(self) -> usize {
        if self.count.is_power_of_two() { self.size().min(16) } else { self.number_size }
    }

    fn single(name: &str) -> Option<Self> {
        let (format, number_size) = match name {
            "half" | "_Float16" | "__half" | "__half_raw" => (NumberFormat::F16, 2),
            "__bf16" | "std::bfloat16_t" | "hip_bfloat16" => (NumberFormat::Bf16, 2),
            _ => scalar(name).map(|scalar| (scalar.format(), scalar.size()))?,
        };
        Some(Self { format, number_size, count: 1 })
    }

    /// Parses the names in `<gpu/half.h>` and `<gpu/vector.h>`, such as `bf16` and `f32x4`.
    fn supplied(name: &str) -> Option<Self> {
        let (element, count) = name.split_once('x').unwrap_or((name, "1"));
        let (format, number_size) = match element {
            "f16" => (NumberFormat::F16, 2),
            "bf16" => (NumberFormat::Bf16, 2),
            "f32" => (NumberFormat::F32, 4),
            "f64" => (NumberFormat::F64, 8),
            _ => (NumberFormat::Integer, {
                let bits = element.strip_prefix(['i', 'u'])?;
                1 << ["8", "16", "32", "64"].iter().position(|&known| known == bits)?
            }),
        };
        Self { format, number_size, count: 1 }.times(count)
    }

    /// Parses names such as `__half2`, `__nv_bfloat162` and `__hip_fp8x4_e4m3_fnuz`.
    fn small_floats(name: &str) -> Option<Self> {
        let name = name.trim_end_matches("_raw");
        let rest = name
            .strip_prefix("__nv_")
            .or(name.strip_prefix("__hip_"))
            .or(name.strip_prefix("__"))?;
        let (format, number_size, count) = match rest.split('_').next()? {
            "half2" => (NumberFormat::F16, 2, 2),
            "bfloat16" => (NumberFormat::Bf16, 2, 1),
            "bfloat162" => (NumberFormat::Bf16, 2, 2),
            // Two 4-bit floats share a byte.
            "fp8" | "fp6" | "fp4" | "fp4x2" => (NumberFormat::Minifloat, 1, 1),
            "fp8x2" | "fp6x2" | "fp4x4" => (NumberFormat::Minifloat, 1, 2),
            "fp8x4" | "fp6x4" => (NumberFormat::Minifloat, 1, 4),
            _ => return None,
        };
        Some(Self { format, number_size, count })
    }

    /// Parses names such as `float4`, `uchar2` and `double4_32a`.
    fn cuda_vector(name: &str) -> Option<Self> {
        let name = name.trim_end_matches("_16a").trim_end_matches("_32a");
        let element = name.strip_suffix(['1', '2', '3', '4'])?;
        let signed = match element.strip_prefix('u').unwrap_or(element) {
            "char" => "signed char",
            "longlong" => "long long",
            other => other,
        };
        Self::single(signed)?.times(&name[element.len()..])
    }

    /// Returns a vector of `count` numbers of this format.
    fn times(self, count: &str) -> Option<Self> {
        let count = count.parse::<u16>().ok().filter(|&count| count > 0)?;
        Some(Self { count: count.into(), ..self })
    }
}

/// Parses the name of a built-in C++ number type.
pub(crate) fn scalar(name: &str) -> Option<Scalar> {
    let long_is_wide = size_of::<std::ffi::c_long>() == 8;
    Some(match name {
        "signed char" => Scalar::I8,
        "unsigned char" => Scalar::U8,
        "short" => Scalar::I16,
        "unsigned short" => Scalar::U16,
        "long" if long_is_wide => Scalar::I64,
        "unsigned long" if long_is_wide => Scalar::U64,
        "int" | "long" => Scalar::I32,
        "unsigned int" | "unsigned long" => Scalar::U32,
        "long long" => Scalar::I64,
        "unsigned long long" => Scalar::U64,
        "float" => Scalar::F32,
        "double" => Scalar::F64,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use NumberFormat::*;

    fn facts(symbol: &str) -> Vec<(Option<NumberFormat>, Option<usize>)> {
        let params = crate::describe(symbol).params.unwrap();
        params.iter().map(|param| (param.format, param.alignment)).collect()
    }

    #[test]
    fn nvrtcs_symbols_give_formats_and_alignments() {
        let symbol = "_Z1k6__halfPK7__half2P13__nv_bfloat1614__nv_bfloat162P15__nv_fp8x2_e4m3P6float46uchar410__half_rawP9longlong2";
        let expected = [
            (F16, 2),
            (F16, 4),
            (Bf16, 2),
            (Bf16, 4),
            (Minifloat, 2),
            (F32, 16),
            (Integer, 4),
            (F16, 2),
            (Integer, 16),
        ];
        assert_eq!(facts(symbol), expected.map(|(format, bytes)| (Some(format), Some(bytes))));
    }

    #[test]
    fn hips_vectors_and_the_compilers_own_are_known() {
        let expected = [(F32, 16), (Bf16, 2), (F64, 16), (F16, 2), (F32, 4)];
        assert_eq!(
            facts("_Z1kP15HIP_vector_typeIfLj4EEP12hip_bfloat16PDv2_dPDF16_PA4_f"),
            expected.map(|(format, bytes)| (Some(format), Some(bytes)))
        );
    }

    #[test]
    fn other_names_are_not_guessed_at() {
        for name in ["Point4", "float5", "lib::float4", "__nv_other", "float4*", "4"] {
            assert_eq!(Numbers::named(name), None, "{name}");
        }
    }
}
