//! Finding the types of a kernel's parameters.
//!
//! A platform reports only each type's name. For a typedef or a struct, [`probe`] compiles the source a second time to
//! learn what the name stands for.

use gpu_core::{KernelInfo, NumberFormat, Param, ParamKind, Result, Scalar};
use opencl3::kernel::*;
use opencl3::types::cl_kernel;

use crate::info::{number_from, text};
use crate::program::Program;
use crate::status::Checked;

/// Each scalar type, with its name in OpenCL C and in the prelude. Plain `char` is left out, so that it accepts both
/// signs, as in C++.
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

/// The types that OpenCL C forbids as parameters, for which the `c99` module has typedefs.
const STAND_INS: [(&str, Option<Scalar>); 5] = [
    ("bool", None),
    ("size_t", Some(Scalar::U64)),
    ("uintptr_t", Some(Scalar::U64)),
    ("ptrdiff_t", Some(Scalar::I64)),
    ("intptr_t", Some(Scalar::I64)),
];

/// The lengths of OpenCL's vectors.
const LENGTHS: [usize; 5] = [2, 3, 4, 8, 16];

/// The number formats that OpenCL C has.
const FORMATS: [Family; 4] = [
    Family {
        format: NumberFormat::Integer,
        extension: None,
        numbers: &[
            ("char", 1),
            ("uchar", 1),
            ("short", 2),
            ("ushort", 2),
            ("int", 4),
            ("uint", 4),
            ("long", 8),
            ("ulong", 8),
        ],
    },
    Family { format: NumberFormat::F16, extension: Some("cl_khr_fp16"), numbers: &[("half", 2)] },
    Family { format: NumberFormat::F32, extension: None, numbers: &[("float", 4)] },
    Family { format: NumberFormat::F64, extension: Some("cl_khr_fp64"), numbers: &[("double", 8)] },
];

/// The probe's family code for a sampler. A lower code is one more than an index into `FORMATS`.
const SAMPLER: usize = FORMATS.len() + 1;
/// The probe's family code for `bf16` and its vectors, which only `<gpu/half.h>` and `<gpu/vector.h>` have.
const BF16: usize = SAMPLER + 1;

/// The number types that share one format.
struct Family {
    format: NumberFormat,
    /// The extension that vectors of these types need.
    extension: Option<&'static str>,
    /// Each type's name and size in bytes.
    numbers: &'static [(&'static str, usize)],
}

/// Returns the kernel's parameters, or `None` if the platform does not report how many there are.
pub(crate) fn params(kernel: cl_kernel, has_prelude: bool) -> Option<Vec<Param>> {
    let count = number_from(&get_kernel_data(kernel, CL_KERNEL_NUM_ARGS).ok()?) as u32;
    let all =
        (0..count).map(|index| param(kernel, index, has_prelude).unwrap_or(Param::opaque(None)));
    Some(all.filter(|param| param.spelling != "__gpu_hidden").collect())
}

/// Sets the parameter that `keywords.cl` may have given to a kernel that has none of its own.
pub(crate) fn set_hidden_argument(kernel: cl_kernel) -> Result<()> {
    if get_kernel_data(kernel, CL_KERNEL_NUM_ARGS).is_ok_and(|count| number_from(&count) == 1) {
        // SAFETY: the parameter is an `int`, and its value is copied before the call returns.
        unsafe { set_kernel_arg(kernel, 0, size_of::<i32>(), std::ptr::from_ref(&0_i32).cast()) }
            .during("clSetKernelArg")?;
    }
    Ok(())
}

fn param(kernel: cl_kernel, index: u32, has_prelude: bool) -> Option<Param> {
    let ask = |what| get_kernel_arg_data(kernel, index, what).ok();
    let spelling = Some(text(&ask(CL_KERNEL_ARG_TYPE_NAME)?)).filter(|name| !name.is_empty())?;
    let qualifiers = number_from(&ask(CL_KERNEL_ARG_TYPE_QUALIFIER)?);
    let constant = qualifiers & u64::from(CL_KERNEL_ARG_TYPE_CONST) != 0;
    // A pipe is reported under the name of its elements' type.
    if qualifiers & u64::from(CL_KERNEL_ARG_TYPE_PIPE) != 0 {
        return Some(Param::new(ParamKind::Object, None, format!("pipe {spelling}")));
    }
    // Only images and pipes have an access qualifier, so it identifies an image even behind a typedef.
    let access = ask(CL_KERNEL_ARG_ACCESS_QUALIFIER).map(|bytes| number_from(&bytes) as u32);
    if !spelling.ends_with('*')
        && matches!(
            access,
            Some(
                CL_KERNEL_ARG_ACCESS_READ_ONLY
                    | CL_KERNEL_ARG_ACCESS_WRITE_ONLY
                    | CL_KERNEL_ARG_ACCESS_READ_WRITE
            )
        )
    {
        return Some(Param::new(ParamKind::Object, None, spelling));
    }
    if ["sampler_t", "queue_t"].contains(&spelling.as_str()) {
        let mut param = Param::new(ParamKind::Object, None, spelling);
        param.size = Some(size_of::<usize>());
        return Some(param);
    }
    let kind = match number_from(&ask(CL_KERNEL_ARG_ADDRESS_QUALIFIER)?) as u32 {
        CL_KERNEL_ARG_ADDRESS_PRIVATE => ParamKind::Value,
        CL_KERNEL_ARG_ADDRESS_LOCAL => ParamKind::Shared,
        CL_KERNEL_ARG_ADDRESS_CONSTANT => ParamKind::ConstPointer,
        _ if constant => ParamKind::ConstPointer,
        _ => ParamKind::MutPointer,
    };
    let name = spelling.strip_suffix('*').unwrap_or(&spelling).trim();
    if let Some(&(_, scalar)) =
        STAND_INS.iter().find(|&&(it, _)| name.strip_prefix("__gpu_") == Some(it))
    {
        let mut param = Param::new(kind, scalar, spelling.replace("__gpu_", ""));
        param.size.get_or_insert(size_of::<bool>());
        return Some(param);
    }
    let number = NUMBERS.iter().find(|&&(_, opencl_name, prelude_name)| {
        opencl_name == name || (has_prelude && prelude_name == name)
    });
    let built_in = built_in_type(name);
    let mut param = Param::new(kind, number.map(|&(scalar, ..)| scalar), spelling);
    if let Some((format, alignment)) = built_in {
        param.format = Some(format);
        param.alignment = Some(alignment);
    }
    Some(param)
}

/// Returns the format and alignment of a built-in type such as `half` or `float4`. A precompiled binary cannot be
/// probed, so its type names are all that is known about it.
fn built_in_type(name: &str) -> Option<(NumberFormat, usize)> {
    let number = name.trim_end_matches(|letter: char| letter.is_ascii_digit());
    let length = match &name[number.len()..] {
        "" if number == "half" => 1,
        digits => digits.parse().ok().filter(|length| LENGTHS.contains(length))?,
    };
    FORMATS.iter().find_map(|family| {
        let (_, size) = family.numbers.iter().find(|(name, _)| *name == number)?;
        Some((family.format, size * length.next_power_of_two()))
    })
}

/// Fills in the size, alignment and number type of parameters whose types are typedefs or structs. `build` compiles the
/// source again with the given code appended.
pub(crate) fn probe<'a>(kernels: &mut [KernelInfo], build: impl Fn(&str) -> Result<Program<'a>>) {
    let params = kernels.iter_mut().flat_map(|kernel| kernel.params.iter_mut().flatten());
    let mut unknown: Vec<(String, &mut Param)> =
        params.filter_map(|param| Some((type_to_ask(param)?, param))).collect();
    let mut types: Vec<String> = unknown.iter().map(|(name, _)| name.clone()).collect();
    types.sort_unstable();
    types.dedup();
    let mut learn = |types: &[String]| -> Result<()> {
        let program = build(&types.iter().enumerate().map(question).collect::<String>())?;
        for (index, name) in types.iter().enumerate() {
            let answer = answer(&program, index)?;
            for (_, param) in unknown.iter_mut().filter(|(wanted, _)| wanted == name) {
                answer.apply(param);
            }
        }
        Ok(())
    };
    // An incomplete type, such as a struct that is only declared, fails the whole build. In that case each type is
    // probed separately.
    if !types.is_empty() && learn(&types).is_err() && types.len() > 1 {
        types.chunks(1).for_each(|one| _ = learn(one));
    }
}

/// Returns the type of the parameter's value or elements, if it needs probing.
fn type_to_ask(param: &Param) -> Option<String> {
    match param.kind {
        _ if param.size.is_some() || param.spelling == "void*" => None,
        ParamKind::Opaque | ParamKind::Object => None,
        ParamKind::Value => Some(param.spelling.clone()),
        // The pointer may be inside a typedef, in which case the name has no `*` to strip.
        _ => Some(
            param
                .spelling
                .strip_suffix('*')
                .map_or(format!("__typeof__(*({})0)", param.spelling), str::to_owned),
        ),
    }
}

/// The probe's result for one type.
struct Answer {
    scalar: Option<Scalar>,
    size: usize,
    alignment: usize,
    /// Zero for an unknown family, one more than an index into `FORMATS`, `SAMPLER` or `BF16`.
    family: usize,
}

impl Answer {
    fn apply(&self, param: &mut Param) {
        if self.family == SAMPLER {
            param.kind = ParamKind::Object;
            param.size = Some(size_of::<usize>());
            return;
        }
        let family = FORMATS.get(self.family.wrapping_sub(1));
        param.scalar = self.scalar;
        param.size = Some(self.size);
        param.alignment = Some(self.alignment);
        let format =
            if self.family == BF16 { Some(NumberFormat::Bf16) } else { family.map(|it| it.format) };
        param.format = format.or(self.scalar.map(Scalar::format));
    }
}

/// Returns the source of four kernels that encode facts about the type `name`.
///
/// The kernels never run. Each one encodes ten bits in its required group size, which the host can query. The first
/// three hold the type's size and scalar type, and the fourth holds its alignment and family.
fn question((index, name): (usize, &String)) -> String {
    let add_if_it_is = |code: usize, other: &str, extension: Option<&str>| {
        let term = format!("+ {code} * __builtin_types_compatible_p({name}, {other})\n");
        extension.map_or(term.clone(), |extension| format!("#ifdef {extension}\n{term}#endif\n"))
    };
    let mut text = format!("enum {{ gpu_facts_{index} = sizeof({name}) * 16\n");
    for (code, (scalar, number, _)) in (1..).zip(NUMBERS) {
        text += &add_if_it_is(code, number, (scalar == Scalar::F64).then_some("cl_khr_fp64"));
    }
    text += &format!(", gpu_family_{index} = 0\n");
    for (code, family) in (1..).zip(&FORMATS) {
        for (number, _) in family.numbers {
            for length in LENGTHS {
                text += &add_if_it_is(code, &format!("{number}{length}"), family.extension);
            }
        }
        if family.format == NumberFormat::F16 {
            text += &add_if_it_is(code, "half", None);
        }
    }
    for (code, number) in [(2, "f16"), (BF16, "bf16"), (3, "f32"), (4, "f64")] {
        for (suffix, header) in [("", "GPU_HALF_H"), ("x2", "GPU_VECTOR_H"), ("x4", "GPU_VECTOR_H")]
        {
            text += &add_if_it_is(code, &format!("struct gpu_{number}{suffix}"), Some(header));
        }
    }
    text += &add_if_it_is(SAMPLER, "sampler_t", None);
    text += "};\n";
    let exponent: String =
        (0..16).map(|bit| format!(" + (__alignof__({name}) > {})", 1 << bit)).collect();
    let parts = [
        format!("gpu_facts_{index}"),
        format!("gpu_facts_{index} >> 10"),
        format!("gpu_facts_{index} >> 20"),
        format!("gpu_family_{index} + 8 * (0{exponent})"),
    ];
    for (part, bits) in parts.iter().enumerate() {
        text += &format!(
            "__kernel __attribute__((reqd_work_group_size(({bits}) % 1024 + 1, 1, 1))) \
             void gpu_probe_{index}_{part}(__global int* gpu_out) {{ *gpu_out = 0; }}\n"
        );
    }
    text
}

/// Decodes the kernels that [`question`] generated for the type at `index`.
fn answer(program: &Program<'_>, index: usize) -> Result<Answer> {
    let part = |part: usize| -> Result<usize> {
        let kernel = program.kernel(&format!("gpu_probe_{index}_{part}"))?;
        let [bits, ..] = program.work_group_info(&kernel, CL_KERNEL_COMPILE_WORK_GROUP_SIZE)?;
        Ok(bits.saturating_sub(1) as usize)
    };
    let facts = part(0)? | part(1)? << 10 | part(2)? << 20;
    let layout = part(3)?;
    Ok(Answer {
        scalar: NUMBERS.get((facts % 16).wrapping_sub(1)).map(|&(scalar, ..)| scalar),
        size: facts / 16,
        alignment: 1 << (layout / 8).min(16),
        family: layout % 8,
    })
}
