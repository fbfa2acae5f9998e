//! Asking the compiler for what a kernel's own symbol does not tell: the parameters of an `extern "C"`
//! kernel, and the sizes and alignments of structs. The answers come back as the symbols of template instances.

use gpu_core::{KernelInfo, Param};

use crate::signature::{demangle, measured_param, split_list};

/// What goes before the source. It needs the macros `GPU_PROBE_FUNCTION` and `GPU_PROBE_KERNEL`.
pub const DECLARATIONS: &str = include_str!("probe.h");

/// What goes behind the source, to ask about each of the `kernels` that `wanted` picks.
pub fn questions(kernels: &[KernelInfo], wanted: impl Fn(&KernelInfo) -> bool) -> String {
    // An overloaded kernel, or one in an anonymous namespace, cannot be named.
    let nameable = |kernel: &KernelInfo| {
        !kernel.name.contains("(anonymous")
            && kernels.iter().filter(|other| other.name == kernel.name).count() == 1
    };
    let asked = kernels.iter().enumerate().filter(|(_, it)| wanted(it) && nameable(it));
    asked
        .map(|(index, KernelInfo { name, .. })| {
            format!("template GPU_PROBE_KERNEL void gpu_signature<{index}, decltype(gpu_params(&{name}))>();\n")
        })
        .collect()
}

/// Fills in the parameters of the kernels that `symbols` hold an answer for.
pub fn read_answers<'a>(symbols: impl IntoIterator<Item = &'a str>, kernels: &mut [KernelInfo]) {
    for (index, params) in symbols.into_iter().filter_map(answer) {
        if let Some(kernel) = kernels.get_mut(index) {
            kernel.params = Some(params);
        }
    }
}

fn answer(symbol: &str) -> Option<(usize, Vec<Param>)> {
    let (name, _) = demangle(Some(symbol).filter(|it| it.contains("gpu_signature"))?)?;
    let (index, list) = inside(&name, "gpu_signature")?.split_once(',')?;
    let params = split_list(inside(list, "gpu_list")?).map(|item| {
        let mut parts = split_list(inside(item, "gpu_param")?);
        let spelling = parts.next()?;
        let is_void = spelling.split([' ', '*']).next() == Some("void");
        // A binary that release 0.1 compiled gives no alignment.
        let mut number = || parts.next()?.parse().ok().filter(|&bytes| bytes > 0 && !is_void);
        let size = number();
        Some(measured_param(spelling, size, number()))
    });
    Some((index.parse().ok()?, params.collect::<Option<_>>()?))
}

/// The arguments of `instance`, if it is one of `template`.
pub(crate) fn inside<'a>(instance: &'a str, template: &str) -> Option<&'a str> {
    instance.trim().strip_prefix(template)?.strip_prefix('<')?.strip_suffix('>').map(str::trim)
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
        let facts: Vec<_> = params.iter().map(|it| (it.kind, it.scalar, it.size)).collect();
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
        let facts: Vec<_> = params.iter().map(|it| (it.format, it.alignment)).collect();
        assert_eq!(facts, [(Some(gpu_core::NumberFormat::F32), Some(4)), (None, Some(4))]);
    }
}
