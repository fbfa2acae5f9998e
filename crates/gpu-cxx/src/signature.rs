//! Reading a kernel's signature from its mangled name, in which the compiler has resolved all macros and typedefs.

use cpp_demangle::{DemangleOptions, Symbol};
use gpu_core::{KernelInfo, Param, ParamKind, Scalar};

use crate::numbers::{Numbers, scalar};
use crate::spelling::{split_list, template_arguments};

/// Describes the kernel with the given symbol. An `extern "C"` symbol holds no signature, so its `params` are `None`.
pub fn describe(symbol: &str) -> KernelInfo {
    match demangle(symbol) {
        Some((name, params)) => KernelInfo::new(name, symbol.to_owned(), Some(params)),
        None => KernelInfo::new(symbol.to_owned(), symbol.to_owned(), None),
    }
}

/// Fills in missing parameter sizes. `sizes` returns the number of bytes that are passed for each parameter, from the
/// binary's metadata. It is called only if a size is missing.
pub fn add_passed_sizes(kernel: &mut KernelInfo, sizes: impl FnOnce() -> Option<Vec<usize>>) {
    let lacks_size = |param: &Param| param.kind == ParamKind::Value && param.size.is_none();
    match &mut kernel.params {
        None => {
            kernel.params =
                sizes().map(|all| all.into_iter().map(Some).map(Param::opaque).collect());
        }
        Some(params) if params.iter().any(lacks_size) => {
            let sizes = sizes().filter(|sizes| sizes.len() == params.len()).unwrap_or_default();
            for (param, size) in params.iter_mut().zip(sizes).filter(|(param, _)| lacks_size(param))
            {
                param.size = Some(size);
            }
        }
        Some(_) => {}
    }
}

/// Returns the name and the parameters of a mangled function symbol.
pub(crate) fn demangle(symbol: &str) -> Option<(String, Vec<Param>)> {
    // Without this check, an unmangled name such as `f` would be read as a type.
    if !symbol.starts_with("_Z") {
        return None;
    }
    let parsed = Symbol::new(symbol).ok()?;
    let options = DemangleOptions::new().no_return_type();
    let name = parsed.demangle_with_options(&options.no_params()).ok()?;
    let whole = parsed.demangle_with_options(&options).ok()?;
    let list = whole.strip_prefix(&name)?.strip_prefix('(')?.strip_suffix(')')?;
    Some((name, split_list(list).map(param).collect()))
}

/// Returns the name that a mangled symbol stands for, with its scopes.
pub fn demangled(symbol: &str) -> Option<String> {
    Symbol::new(symbol).ok()?.demangle().ok()
}

/// Describes a parameter from its type, as a demangler spells it.
fn param(spelling: &str) -> Param {
    let Type { kind, element, is_array } = Type::parse(spelling);
    let spelling = match kind {
        ParamKind::Shared => format!("SHARED_ARRAY({element})"),
        _ => spelling.to_owned(),
    };
    let scalar = if is_array { None } else { scalar(element) };
    let mut param = Param::new(kind, scalar, spelling);
    if let Some(numbers) = Numbers::named(element) {
        param.format = Some(numbers.format);
        param.alignment = Some(numbers.alignment());
    }
    param
}

/// Describes a parameter from its type, and from the size and alignment that the probe measured for the value or for
/// one element.
pub(crate) fn measured_param(
    spelling: &str,
    size: Option<usize>,
    alignment: Option<usize>,
) -> Param {
    let mut param = param(spelling);
    let Type { element, is_array, .. } = Type::parse(spelling);
    // A source may define its own struct with a vendor's type name. If the size differs, the format is unknown.
    if !is_array && Numbers::named(element).map(Numbers::size) != size {
        param.format = None;
    }
    param.size = size;
    param.alignment = alignment.or(param.scalar.map(Scalar::size));
    param
}

/// A parsed parameter type.
struct Type<'a> {
    kind: ParamKind,
    element: &'a str,
    /// Whether the parameter points to arrays of `element`.
    is_array: bool,
}

impl<'a> Type<'a> {
    fn parse(spelling: &'a str) -> Self {
        if let Some(element) = template_arguments(spelling, "gpu_shared_array") {
            return Self { kind: ParamKind::Shared, element, is_array: false };
        }
        // A pointer is spelt `float const*` or `float&`, and a pointer to arrays `float const (*) [4]`.
        let to_arrays = spelling.split_once(" (*) [").filter(|_| spelling.ends_with(']'));
        let target = to_arrays.map(|(element, _)| element).or(spelling.strip_suffix(['*', '&']));
        let Some(target) = target else {
            return Self { kind: ParamKind::Value, element: spelling, is_array: false };
        };
        let target = target.trim_end_matches(" volatile");
        let (kind, element) = match target.strip_suffix(" const") {
            Some(element) => (ParamKind::ConstPointer, element),
            None => (ParamKind::MutPointer, target),
        };
        Self { kind, element, is_array: to_arrays.is_some() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use ParamKind::*;

    fn shape(symbol: &str) -> Vec<(ParamKind, Option<Scalar>)> {
        describe(symbol).params.unwrap().iter().map(|param| (param.kind, param.scalar)).collect()
    }

    #[test]
    fn reads_values_and_both_kinds_of_pointer() {
        let float = Some(Scalar::F32);
        assert_eq!(describe("_Z5saxpyfPKfPfy").name, "saxpy");
        assert_eq!(
            shape("_Z5saxpyfPKfPfy"),
            [
                (Value, float),
                (ConstPointer, float),
                (MutPointer, float),
                (Value, Some(Scalar::U64))
            ]
        );
        assert_eq!(shape("_Z1kv"), []);
    }

    #[test]
    fn only_the_outermost_const_counts() {
        assert_eq!(shape("_Z1kPPKf"), [(MutPointer, None)]);
        assert_eq!(shape("_Z1kPKPf"), [(ConstPointer, None)]);
        assert_eq!(shape("_Z1kPA4_Kf"), [(ConstPointer, None)]);
    }

    #[test]
    fn commas_in_templates_do_not_split() {
        assert_eq!(shape("_Z1k4PairIifEi"), [(Value, None), (Value, Some(Scalar::I32))]);
    }

    #[test]
    fn a_c_name_has_no_signature() {
        let kernel = describe("f");
        assert_eq!((kernel.name.as_str(), kernel.params), ("f", None));
    }
}
