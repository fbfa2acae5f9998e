//! A second compilation that reveals what a kernel's own symbol does not: the parameters of an `extern "C"` kernel, and
//! the sizes and alignments of structs.
//!
//! A *question* is an explicit instantiation of the template `gpu_signature` in `probe.h`, appended to the source. Its
//! *answer* is that instance's mangled symbol, which spells out each parameter's type, size and alignment.

use gpu_core::{KernelInfo, Param};

use crate::signature::{demangle, measured_param};
use crate::spelling::{split_list, template_arguments};

/// The declarations to put before the source. The macros `GPU_PROBE_FUNCTION` and `GPU_PROBE_KERNEL` must be defined
/// before them.
pub const DECLARATIONS: &str = include_str!("probe.h");

/// How the appended code refers to a kernel.
#[derive(Clone, Copy, PartialEq)]
pub enum Naming {
    /// By its name alone, which must not be overloaded.
    Name,
    /// By its name and its parameters, which tells a kernel named `max` from the built-in function. The source's macros
    /// can break this form, so it is the second choice.
    Signature,
}

impl Naming {
    /// Returns an expression for the address of `kernel`, which is one of `all`.
    pub fn address(self, kernel: &KernelInfo, all: &[KernelInfo]) -> String {
        let name = &kernel.name;
        match &kernel.params {
            Some(params) if self == Self::Signature && is_nameable(kernel, all) => {
                let types: Vec<&str> = params.iter().map(|it| it.spelling.as_str()).collect();
                format!("static_cast<void (*)({})>(&{name})", types.join(", "))
            }
            _ => format!("&{name}"),
        }
    }
}

/// Returns the code to append to the source: one question for each of the `kernels` that `wanted` selects.
pub fn questions(
    kernels: &[KernelInfo],
    naming: Naming,
    wanted: impl Fn(&KernelInfo) -> bool,
) -> String {
    let asked = kernels
        .iter()
        .enumerate()
        .filter(|(_, kernel)| wanted(kernel) && is_nameable(kernel, kernels));
    asked
        .map(|(index, kernel)| {
            let params = format!("decltype(gpu_params({}))", naming.address(kernel, kernels));
            format!("template GPU_PROBE_KERNEL void gpu_signature<{index}, {params}>();\n")
        })
        .collect()
}

/// A kernel that shares its name with another, or is in an anonymous namespace, cannot be named.
fn is_nameable(kernel: &KernelInfo, all: &[KernelInfo]) -> bool {
    !kernel.name.contains("(anonymous")
        && all.iter().filter(|other| other.name == kernel.name).count() == 1
}

/// Sets the parameters of each kernel that has an answer among `symbols`.
pub fn read_answers<'a>(symbols: impl IntoIterator<Item = &'a str>, kernels: &mut [KernelInfo]) {
    for (index, params) in symbols.into_iter().filter_map(answer) {
        if let Some(kernel) = kernels.get_mut(index) {
            kernel.params = Some(params);
        }
    }
}

/// If `symbol` is an answer, returns its kernel's index and parameters.
fn answer(symbol: &str) -> Option<(usize, Vec<Param>)> {
    if !symbol.contains("gpu_signature") {
        return None;
    }
    let (name, _) = demangle(symbol)?;
    let (index, list) = template_arguments(&name, "gpu_signature")?.split_once(',')?;
    let params = split_list(template_arguments(list, "gpu_list")?).map(|item| {
        let mut parts = split_list(template_arguments(item, "gpu_param")?);
        let spelling = parts.next()?;
        let is_void = spelling.split([' ', '*']).next() == Some("void");
        // The size comes next, then the alignment, which a binary compiled by release 0.1.0 lacks.
        let mut number = || parts.next()?.parse().ok().filter(|&bytes| bytes > 0 && !is_void);
        let size = number();
        Some(measured_param(spelling, size, number()))
    });
    Some((index.parse().ok()?, params.collect::<Option<_>>()?))
}

#[cfg(test)]
mod tests {
    use gpu_core::{ParamKind::*, Scalar};

    use super::*;

    #[test]
    fn an_answer_gives_kinds_numbers_and_sizes() {
        let symbol =
            "_Z13gpu_signatureILi1E8gpu_listIJ9gpu_paramIPKfLi4EES1_I4LineLi16EES1_IPvLi0EEEEEvv";
        let (index, params) = answer(symbol).unwrap();
        let facts: Vec<_> =
            params.iter().map(|param| (param.kind, param.scalar, param.size)).collect();
        let expected = [
            (ConstPointer, Some(Scalar::F32), Some(4)),
            (Value, None, Some(16)),
            (MutPointer, None, None),
        ];
        assert_eq!((index, &facts[..]), (1, &expected[..]));
        assert_eq!(answer("_Z13gpu_signatureILi0E8gpu_listIJEEEvv"), Some((0, vec![])));
    }

    #[test]
    fn the_compilers_figures_overrule_a_vendors_name() {
        let symbol = "_Z13gpu_signatureILi0E8gpu_listIJ9gpu_paramIP6float4Li16ELi4EES1_IP7double2Li8ELi4EEEEEvv";
        let (_, params) = answer(symbol).unwrap();
        let facts: Vec<_> = params.iter().map(|param| (param.format, param.alignment)).collect();
        assert_eq!(facts, [(Some(gpu_core::NumberFormat::F32), Some(4)), (None, Some(4))]);
    }
}
