//! A kernel's signature, from its mangled name. The compiler has resolved macros and typedefs by then.

use cpp_demangle::{DemangleOptions, Symbol};
use gpu_core::{KernelInfo, Param, ParamKind, Scalar};

use crate::numbers::{Numbers, scalar};

/// The kernel with that symbol. An `extern "C"` kernel has no signature in its name, and gets none.
pub fn describe(symbol: &str) -> KernelInfo {
    match demangle(symbol) {
        Some((name, params)) => KernelInfo::new(name, symbol.to_owned(), Some(params)),
        None => KernelInfo::new(symbol.to_owned(), symbol.to_owned(), None),
    }
}

/// Completes a signature from a binary's metadata, which gives how many bytes are passed for each parameter.
pub fn add_passed_sizes(kernel: &mut KernelInfo, sizes: impl FnOnce() -> Option<Vec<usize>>) {
    let lacks_size = |param: &Param| param.kind == ParamKind::Value && param.size.is_none();
    match &mut kernel.params {
        None => {
            kernel.params =
                sizes().map(|all| all.into_iter().map(Some).map(Param::opaque).collect());
        }
        Some(params) if params.iter().any(lacks_size) => {
            let sizes = sizes().filter(|sizes| sizes.len() == params.len()).unwrap_or_default();
            for (param, size) in params.iter_mut().zip(sizes).filter(|(it, _)| lacks_size(it)) {
                param.size = Some(size);
            }
        }
        Some(_) => {}
    }
}

pub(crate) fn demangle(symbol: &str) -> Option<(String, Vec<Param>)> {
    // Without the prefix, a name such as `f` would be read as a type.
    let parsed = Symbol::new(symbol.starts_with("_Z").then_some(symbol)?).ok()?;
    let options = DemangleOptions::new().no_return_type();
    let name = parsed.demangle_with_options(&options.no_params()).ok()?;
    let whole = parsed.demangle_with_options(&options).ok()?;
    let list = whole.strip_prefix(&name)?.strip_prefix('(')?.strip_suffix(')')?;
    Some((name, split_list(list).map(param).collect()))
}

pub(crate) fn split_list(list: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0_i32;
    let at_top_level_comma = move |letter: char| {
        depth += i32::from("<(".contains(letter)) - i32::from(">)".contains(letter));
        letter == ',' && depth == 0
    };
    list.split(at_top_level_comma).map(str::trim).filter(|item| !item.is_empty())
}

/// The parameter whose type a demangler spells so.
pub(crate) fn param(spelling: &str) -> Param {
    let Type { kind, element, is_array } = Type::parse(spelling);
    let spelling = match kind {
        ParamKind::Shared => format!("SHARED_ARRAY({element})"),
        _ => spelling.to_owned(),
    };
    let mut param = Param::new(kind, scalar(element).filter(|_| !is_array), spelling);
    if let Some(numbers) = Numbers::named(element) {
        param.format = Some(numbers.format);
        param.alignment = Some(numbers.alignment());
    }
    param
}

/// The same, with the size and the alignment that the compiler gave for the value or for an element.
pub(crate) fn measured_param(
    spelling: &str,
    size: Option<usize>,
    alignment: Option<usize>,
) -> Param {
    let mut param = param(spelling);
    let Type { element, is_array, .. } = Type::parse(spelling);
    // A source may use a vendor's name for a struct of its own.
    if !is_array && Numbers::named(element).map(Numbers::size) != size {
        param.format = None;
    }
    param.size = size;
    param.alignment = alignment.or(param.scalar.map(Scalar::size));
    param
}

/// A parameter's type, taken apart.
struct Type<'a> {
    kind: ParamKind,
    element: &'a str,
    /// Whether it points to arrays of `element`.
    is_array: bool,
}

impl<'a> Type<'a> {
    fn parse(spelling: &'a str) -> Self {
        if let Some(element) = crate::probe::inside(spelling, "gpu_shared_array") {
            return Self { kind: ParamKind::Shared, element, is_array: false };
        }
        // `float const*`, `float&`, or `float const (*) [4]` for a pointer to arrays.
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
