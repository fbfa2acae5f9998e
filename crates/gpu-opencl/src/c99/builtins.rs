//! Giving built-in functions their meaning in C, and freeing the names that only OpenCL C takes.
//!
//! A macro sends each call of a built-in function to overloads that convert the arguments and call OpenCL's own. There
//! are many combinations of types, so they are generated only for the functions that a source mentions.

use super::rewrite::Names;

/// The prefix of the overloads.
const OVERLOAD_PREFIX: &str = "__gpu_c99_";
/// The prefix that keeps a name of the source's own apart from a built-in function.
pub(super) const OWN_PREFIX: &str = "__gpu_own_";

/// The number types. C's usual conversions give the later of two types, and at least `int`.
const TYPES: [&str; 11] = [
    "char",
    "signed char",
    "uchar",
    "short",
    "ushort",
    "int",
    "uint",
    "long",
    "ulong",
    "float",
    "double",
];
const INT: usize = 5;
const FLOAT: usize = 9;
const DOUBLE: usize = 10;

/// The types in which a function works.
#[derive(Clone, Copy, PartialEq)]
enum Domain {
    /// `float` or `double`. It returns that type.
    Real,
    /// `float` or `double`. It returns an `int`.
    RealTest,
    Integer,
    Number,
}

/// Functions with the same parameters: their domain, the number of arguments that convert, and their names.
const FUNCTIONS: [(Domain, usize, &str); 11] = [
    (
        Domain::Real,
        1,
        "sqrt rsqrt cbrt exp exp2 expm1 log log2 log10 log1p logb sin cos tan asin acos atan sinh cosh \
                       tanh asinh acosh atanh erf erfc tgamma lgamma fabs floor ceil trunc round rint ldexp",
    ),
    (Domain::Real, 2, "pow atan2 hypot fmod remainder fmin fmax fdim copysign nextafter"),
    (Domain::Real, 3, "fma"),
    (Domain::RealTest, 1, "isnan isinf isfinite isnormal signbit ilogb"),
    (Domain::RealTest, 2, "isgreater isgreaterequal isless islessequal islessgreater isunordered"),
    (Domain::Integer, 1, "popcount clz"),
    (Domain::Integer, 2, "mul_hi"),
    (Domain::Number, 1, "abs"),
    (Domain::Number, 2, "min"),
    (Domain::Number, 2, "max"),
    (Domain::Number, 3, "clamp"),
];

/// The functions of OpenCL C that neither C99 nor the prelude has, and whose names a program may well want.
const ONLY_IN_OPENCL: &str = "abs_diff acospi add_sat all any asinpi atan2pi atanpi barrier bitselect cospi cross ctz \
    degrees distance dot exp10 fast_distance fast_length fast_normalize fract hadd isequal isnotequal isordered length \
    mad mad24 mad_hi mad_sat maxmag minmag mix mul24 normalize pown powr prefetch radians rhadd rootn rotate select \
    shuffle shuffle2 sign sincos sinpi smoothstep step sub_sat tanpi upsample";

const REAL_ATOMICS: [&str; 4] = ["atomic_min", "atomic_max", "atomic_sub", "atomic_xchg"];

pub(super) fn is_overloaded(name: &str) -> bool {
    FUNCTIONS.iter().any(|(.., names)| names.split(' ').any(|it| it == name))
}

/// Returns whether OpenCL C has a function of that name.
pub(super) fn is_taken(name: &str) -> bool {
    is_overloaded(name) || ONLY_IN_OPENCL.split(' ').any(|it| it == name)
}

/// Returns the code to put at the end of the prelude, for a source that uses `names`.
pub(super) fn definitions(names: &Names, has_double: bool) -> String {
    let is_wanted = |name: &&str| names.used.contains(*name) && !names.macros.contains(*name);
    let mut overloads = String::new();
    // The overloads call OpenCL's functions, so the macros must follow all of them.
    let mut macros = String::new();
    for (domain, arity, all) in FUNCTIONS {
        for name in all.split(' ').filter(is_wanted) {
            overloads.extend(
                combinations(domain, arity, has_double)
                    .map(|types| overload(name, domain, &types, has_double)),
            );
            overloads.extend(
                vectors(names, domain, has_double).map(|vector| forwarder(name, arity, &vector)),
            );
            // OpenCL C forbids `...`, but Clang takes this older spelling of it.
            macros +=
                &format!("#undef {name}\n#define {name}(all...) {OVERLOAD_PREFIX}{name}(all)\n");
        }
    }
    // The prelude's `group_barrier` needs `barrier`.
    let own = ONLY_IN_OPENCL
        .split(' ')
        .filter(|&name| names.declared.contains(name) && name != "barrier");
    for name in own.filter(is_wanted) {
        macros += &format!("#undef {name}\n#define {name} {OWN_PREFIX}{name}\n");
    }
    if REAL_ATOMICS.iter().any(is_wanted)
        && !REAL_ATOMICS.iter().any(|&it| names.declared.contains(it))
    {
        macros += "#define __GPU_USES_REAL_ATOMICS\n";
    }
    overloads + &macros
}

/// Lists the parameter types of a function's overloads, as indices into `TYPES`.
fn combinations(
    domain: Domain,
    arity: usize,
    has_double: bool,
) -> impl Iterator<Item = Vec<usize>> {
    // Without an overload of its own, a narrow integer is promoted to `int`.
    let keeps_narrow_types = matches!(domain, Domain::Integer | Domain::Number) && arity < 3;
    let first = if keeps_narrow_types { 0 } else { INT };
    let end = if domain == Domain::Integer { FLOAT } else { DOUBLE + usize::from(has_double) };
    let count = end - first;
    (0..count.pow(arity as u32)).map(move |index| {
        (0..arity as u32).map(|at| first + index / count.pow(at) % count).collect()
    })
}

fn overload(name: &str, domain: Domain, types: &[usize], has_double: bool) -> String {
    let widest = types.iter().copied().max().unwrap_or(INT);
    let common = match domain {
        Domain::Real | Domain::RealTest if widest < FLOAT => {
            if has_double {
                DOUBLE
            } else {
                FLOAT
            }
        }
        // `char` is signed, and OpenCL's functions take no `signed char`.
        _ if types.iter().all(|&it| it < 2) => 0,
        _ if types.iter().all(|&it| it == widest) => widest,
        _ => widest.max(INT),
    };
    let common_name = TYPES[common];
    let named = || types.iter().zip(["a", "b", "c"]);
    let mut parameters: Vec<String> =
        named().map(|(&it, name)| format!("{} __{name}", TYPES[it])).collect();
    let mut arguments: Vec<String> =
        named().map(|(_, name)| format!("({common_name})__{name}")).collect();
    if name == "ldexp" {
        parameters.push("int __power".to_owned());
        arguments.push("__power".to_owned());
    }
    let is_real = common >= FLOAT;
    let call = match (name, &arguments[..]) {
        ("abs", [a]) if is_real => format!("fabs({a})"),
        ("min" | "max", [a, b]) if is_real => format!("f{name}({a}, {b})"),
        ("clamp", [a, low, high]) if is_real => format!("fmin(fmax({a}, {low}), {high})"),
        ("clamp", [a, low, high]) => format!("min(max({a}, {low}), {high})"),
        _ => format!("{name}({})", arguments.join(", ")),
    };
    let result = if domain == Domain::RealTest { "int" } else { common_name };
    format!(
        "OVERLOADED {result} {OVERLOAD_PREFIX}{name}({}) {{ return ({result}){call}; }}\n",
        parameters.join(", ")
    )
}

/// Lists those of OpenCL's own vector types that the source mentions and that are in the domain.
fn vectors(names: &Names, domain: Domain, has_double: bool) -> impl Iterator<Item = String> {
    let first = if matches!(domain, Domain::Real | Domain::RealTest) { FLOAT } else { 0 };
    let end = if domain == Domain::Integer { FLOAT } else { DOUBLE + usize::from(has_double) };
    let all = TYPES[first..end]
        .iter()
        .flat_map(|element| [2, 3, 4, 8, 16].map(|length| format!("{element}{length}")));
    all.filter(|vector| names.used.contains(vector))
}

/// Returns an overload that passes vectors to OpenCL's function as they are.
fn forwarder(name: &str, arity: usize, vector: &str) -> String {
    if name == "ldexp"
        || name == "abs" && (vector.starts_with("float") || vector.starts_with("double"))
    {
        return String::new();
    }
    let list = |item: &dyn Fn(&&str) -> String| {
        ["__a", "__b", "__c"][..arity].iter().map(item).collect::<Vec<_>>().join(", ")
    };
    let zeros = list(&|_| format!("({vector})0"));
    let parameters = list(&|it| format!("{vector} {it}"));
    let arguments = list(&|it| (*it).to_owned());
    format!(
        "OVERLOADED __typeof__({name}({zeros})) {OVERLOAD_PREFIX}{name}({parameters}) {{ return {name}({arguments}); }}\n"
    )
}

/// Removes our prefixes from a kernel's symbol or a compiler's log.
pub(crate) fn without_prefixes(text: &str) -> String {
    text.replace(OVERLOAD_PREFIX, "").replace(OWN_PREFIX, "")
}

/// Returns the name that the source gave to the kernel with that symbol.
pub(crate) fn kernel_name(symbol: &str) -> String {
    let name = without_prefixes(symbol);
    // PoCL has a macro that adds `_cl_` to each built-in's name, even where another macro makes a kernel's name of it.
    match name.rsplit_once("_cl_") {
        Some((start, end)) if is_taken(end) && (start.is_empty() || start.ends_with('_')) => {
            [start, end].concat()
        }
        _ => name,
    }
}
