//! A generated test: every built-in function, on every type and mix of types, on edge values, against Rust.

mod numbers;
mod reference;

use std::collections::BTreeMap;

use gpu_runtime::{Grid, Source};
use gpu_tests::{Case, Skip, Target, cases};

use self::numbers::{Class, EDGES, OTHER_SPELLINGS, TYPES, Type};
use self::reference::{Function, Meaning, functions};

pub const CASES: &[Case] = cases![
    functions_of_one_number_agree_with_rusts,
    functions_of_two_numbers_agree_with_rusts,
    functions_of_three_numbers_agree_with_rusts,
];

fn functions_of_one_number_agree_with_rusts(target: &Target) -> Result<(), Skip> {
    check(target, 1)
}

fn functions_of_two_numbers_agree_with_rusts(target: &Target) -> Result<(), Skip> {
    target.only_on_request()?;
    check(target, 2)
}

fn functions_of_three_numbers_agree_with_rusts(target: &Target) -> Result<(), Skip> {
    target.only_on_request()?;
    check(target, 3)
}

/// A compiler takes much longer over one large kernel than over several small ones.
const CALLS_IN_A_KERNEL: usize = 100;

/// Each item makes every call with its own choice of edge values. It stores each result, and the rank of its type.
const PREAMBLE: &str = "
#define PUT(T, rank, bits) OVERLOADED void put(GLOBAL u64* at, T value) { at[0] = bits; at[1] = rank; }
PUT(char, 0, value) PUT(signed char, 0, value) PUT(u8, 1, value) PUT(i16, 2, value) PUT(u16, 3, value)
PUT(i32, 4, value) PUT(u32, 5, value) PUT(i64, 6, value) PUT(u64, 7, value)
PUT(float, 8, as_uint(value)) PUT(double, 9, as_ulong(value))
#ifdef __cplusplus
PUT(long, 6, value) PUT(unsigned long, 7, value)
#endif
";

struct Call<'a> {
    function: &'a Function,
    arguments: Vec<Type>,
    result: Type,
}

/// Returns which edge value an item passes as each argument. Every pair of values meets in the first two.
fn choices(item: usize) -> [usize; 3] {
    [item % EDGES, item / EDGES, (item * 7 + item / EDGES * 3) % EDGES]
}

fn calls(functions: &[Function], arity: usize) -> Vec<Call<'_>> {
    let mixes = (0..TYPES.len().pow(arity as u32)).map(|index| {
        (0..arity as u32).map(|at| TYPES[index / TYPES.len().pow(at) % TYPES.len()]).collect()
    });
    let mut mixes: Vec<Vec<Type>> = mixes.collect();
    for other in OTHER_SPELLINGS {
        mixes.push(vec![other; arity]);
        let beside = TYPES[4..].iter().filter(|_| arity > 1);
        mixes.extend(beside.map(|&rest| [other, rest, rest][..arity].to_vec()));
    }
    let functions = functions.iter().filter(|function| function.arity == arity);
    let all = functions.flat_map(|function| mixes.iter().map(move |types| (function, types)));
    all.filter_map(|(function, types)| {
        Some(Call { function, result: function.result_type(types)?, arguments: types.clone() })
    })
    .collect()
}

fn kernel_source((index, calls): (usize, &[Call<'_>])) -> String {
    let mut text =
        format!("KERNEL void calls_{index}(GLOBAL const u64* all, GLOBAL u64* out) {{\n");
    text += &format!("GLOBAL const u64* words = all + global_id(0) * {};\n", 3 * TYPES.len());
    text += &format!("out += global_id(0) * {};\n", 2 * CALLS_IN_A_KERNEL);
    for (slot, call) in calls.iter().enumerate() {
        text += "{ ";
        for (at, (kind, name)) in call.arguments.iter().zip(["a", "b", "c"]).enumerate() {
            let decode = match (kind.class, kind.bits) {
                (Class::Real, 32) => "as_float((u32)",
                (Class::Real, _) => "as_double(",
                _ => "(",
            };
            text += &format!(
                "const {} {name} = {decode}words[{}]); ",
                kind.name,
                at * TYPES.len() + kind.rank()
            );
        }
        text += &format!("put(out + {}, {}); }}\n", 2 * slot, call.function.call);
    }
    text + "}\n"
}

fn check(target: &Target, arity: usize) -> Result<(), Skip> {
    target.needs_own_compiler()?;
    if arity > 1 {
        target.needs_speed()?;
    }
    let device = target.open();
    let stream = device.stream();
    let functions = functions();
    let calls = calls(&functions, arity);
    let kernels: String = calls.chunks(CALLS_IN_A_KERNEL).enumerate().map(kernel_source).collect();
    let mut source = Source::new(PREAMBLE.to_owned() + &kernels);
    // Vectorising thousands of calls would take the host's compiler minutes.
    if target.backend == "host" && arity > 1 {
        source = source.option(if arity == 2 { "-O1" } else { "-O0" });
    }
    let module = device.compile(source).unwrap();

    let edges = TYPES.map(Type::edges);
    let items = if arity == 1 { EDGES } else { EDGES * EDGES };
    let words = (0..items)
        .flat_map(choices)
        .flat_map(|edge| TYPES.map(|it| it.encode(edges[it.rank()][edge])));
    let words = stream.upload(&words.collect::<Vec<_>>()).unwrap();
    let mut out = stream.zeros::<u64>(items * CALLS_IN_A_KERNEL * 2).unwrap();
    // For each function that is ever wrong: how often, and the first few times.
    let mut wrong: BTreeMap<&str, (usize, String)> = BTreeMap::new();
    for (index, calls) in calls.chunks(CALLS_IN_A_KERNEL).enumerate() {
        let kernel = module.kernel(&format!("calls_{index}")).unwrap();
        // SAFETY: each item has three words for each type, and two results for each call.
        unsafe { stream.launch(&kernel, Grid::new([items], [1]), (&words, &mut out)) }.unwrap();
        let results = stream.download(&out).unwrap();
        for (item, results) in results.chunks(CALLS_IN_A_KERNEL * 2).enumerate() {
            for (Call { function, arguments, result }, stored) in
                calls.iter().zip(results.chunks(2))
            {
                let values: Vec<_> = arguments
                    .iter()
                    .zip(choices(item))
                    .map(|(it, edge)| edges[it.rank()][edge])
                    .collect();
                let expected = function.expected(*result, &values);
                let got_type = TYPES[stored[1] as usize];
                let got = got_type.decode(stored[0]);
                // OpenCL promotes the result of a `clamp` of narrow integers.
                let may_be_promoted =
                    matches!(function.meaning, Meaning::Clamp) && result.bits < 32;
                if !(function.accepts(*result, got, expected)
                    && (got_type == *result || may_be_promoted))
                {
                    let (count, examples) = wrong.entry(&function.call).or_default();
                    *count += 1;
                    if *count <= 4 {
                        let types: Vec<_> = arguments.iter().map(|it| it.name).collect();
                        *examples += &format!(
                            "\n  {types:?} {values:?}: {} {got:?} for {} {expected:?}",
                            got_type.name, result.name
                        );
                    }
                }
            }
        }
    }
    let report = wrong
        .iter()
        .map(|(call, (count, examples))| format!("\n{call} is wrong {count} times:{examples}"));
    assert!(wrong.is_empty(), "{}", report.collect::<String>());
    Ok(())
}
