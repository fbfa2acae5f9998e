//! A kernel's parameters. A platform reports only their types' names, so the compiler is asked what those are.

use gpu_core::{KernelInfo, Param, ParamKind, Result, Scalar};
use opencl3::kernel::*;
use opencl3::types::cl_kernel;

use crate::device::{number_from, text};
use crate::program::Program;

/// Each number under OpenCL's name and the prelude's. Plain `char` is taken for either sign, as in C++.
const NUMBERS: [(Scalar, &str, &str); 10] = [
    (Scalar::I8, "signed char", "i8"),
    (Scalar::U8, "uchar", "u8"),
    (Scalar::I16, "short", "i16"),
    (Scalar::U16, "ushort", "u16"),
    (Scalar::I32, "int", "i32"),
    (Scalar::U32, "uint", "u32"),
    (Scalar::I64, "long", "i64"),
    (Scalar::U64, "ulong", "u64"),
    (Scalar::F32, "float", "float"),
    (Scalar::F64, "double", "double"),
];

/// Nothing, if the platform does not even count them.
pub(crate) fn params(kernel: cl_kernel, has_prelude: bool) -> Option<Vec<Param>> {
    let count = number_from(&get_kernel_data(kernel, CL_KERNEL_NUM_ARGS).ok()?) as u32;
    Some(
        (0..count)
            .map(|index| param(kernel, index, has_prelude).unwrap_or(Param::opaque(None)))
            .collect(),
    )
}

fn param(kernel: cl_kernel, index: u32, has_prelude: bool) -> Option<Param> {
    let ask = |what| get_kernel_arg_data(kernel, index, what).ok();
    let spelling = Some(text(&ask(CL_KERNEL_ARG_TYPE_NAME)?)).filter(|it| !it.is_empty())?;
    let constant =
        number_from(&ask(CL_KERNEL_ARG_TYPE_QUALIFIER)?) & u64::from(CL_KERNEL_ARG_TYPE_CONST) != 0;
    let kind = match number_from(&ask(CL_KERNEL_ARG_ADDRESS_QUALIFIER)?) as u32 {
        CL_KERNEL_ARG_ADDRESS_PRIVATE => ParamKind::Value,
        CL_KERNEL_ARG_ADDRESS_LOCAL => ParamKind::Shared,
        CL_KERNEL_ARG_ADDRESS_CONSTANT => ParamKind::ConstPointer,
        _ if constant => ParamKind::ConstPointer,
        _ => ParamKind::MutPointer,
    };
    let name = spelling.strip_suffix('*').unwrap_or(&spelling).trim();
    let number = NUMBERS.iter().find(|it| it.1 == name || (has_prelude && it.2 == name));
    Some(Param::new(kind, number.map(|it| it.0), spelling))
}

/// Fills in what typedefs and structs hide. `build` compiles the source again, with something appended.
pub(crate) fn probe<'a>(kernels: &mut [KernelInfo], build: impl Fn(&str) -> Result<Program<'a>>) {
    let params = kernels.iter_mut().flat_map(|kernel| kernel.params.iter_mut().flatten());
    let mut vague: Vec<(String, &mut Param)> =
        params.filter_map(|it| Some((type_to_ask(it)?, it))).collect();
    let mut types: Vec<String> = vague.iter().map(|(name, _)| name.clone()).collect();
    types.sort_unstable();
    types.dedup();
    let mut learn = |types: &[String]| -> Result<()> {
        let program = build(&types.iter().enumerate().map(question).collect::<String>())?;
        for (index, name) in types.iter().enumerate() {
            let (scalar, size) = answer(&program, index)?;
            for (_, param) in vague.iter_mut().filter(|(wanted, _)| wanted == name) {
                (param.scalar, param.size) = (scalar, Some(size));
            }
        }
        Ok(())
    };
    // A type that has no size, such as a struct that is only declared, must not spoil it for the others.
    if !types.is_empty() && learn(&types).is_err() && types.len() > 1 {
        types.chunks(1).for_each(|one| _ = learn(one));
    }
}

fn type_to_ask(param: &Param) -> Option<String> {
    match param.kind {
        _ if param.size.is_some() || param.spelling == "void*" => None,
        ParamKind::Opaque => None,
        ParamKind::Value => Some(param.spelling.clone()),
        // A typedef may hide the star too.
        _ => Some(
            param
                .spelling
                .strip_suffix('*')
                .map_or(format!("__typeof__(*({})0)", param.spelling), str::to_owned),
        ),
    }
}

/// Nothing is run: each ten bits of the answer are the group size that a kernel requires.
fn question((index, name): (usize, &String)) -> String {
    let is = |number: usize| {
        format!("{} * __builtin_types_compatible_p({name}, {})", number + 1, NUMBERS[number].1)
    };
    let tests: Vec<String> = (0..NUMBERS.len() - 1).map(is).collect();
    let double = format!("\n#ifdef cl_khr_fp64\n+ {}\n#endif\n", is(NUMBERS.len() - 1));
    let facts = format!(
        "enum {{ gpu_facts_{index} = sizeof({name}) * 16 + {}{double} }};\n",
        tests.join(" + ")
    );
    (0..3).fold(facts, |text, part| {
        text + &format!(
            "__kernel __attribute__((reqd_work_group_size((gpu_facts_{index} >> {}) % 1024 + 1, 1, 1))) \
             void gpu_probe_{index}_{part}(__global int* gpu_out) {{ *gpu_out = 0; }}\n",
            part * 10
        )
    })
}

fn answer(program: &Program<'_>, index: usize) -> Result<(Option<Scalar>, usize)> {
    let mut facts = 0;
    for part in 0..3 {
        let kernel = program.kernel(&format!("gpu_probe_{index}_{part}"))?;
        let [bits, ..] = program.fact(&kernel, CL_KERNEL_COMPILE_WORK_GROUP_SIZE)?;
        facts |= (bits.saturating_sub(1) as usize) << (part * 10);
    }
    Ok((NUMBERS.get((facts % 16).wrapping_sub(1)).map(|it| it.0), facts / 16))
}
