//! A kernel's parameters, as the platform reports them.

use gpu_core::{Param, ParamKind, Scalar};
use opencl3::kernel::*;
use opencl3::types::cl_kernel;

use crate::device::{number_from, text};

/// Nothing, if the platform does not tell.
pub(crate) fn params(kernel: cl_kernel) -> Option<Vec<Param>> {
    let count = number_from(&get_kernel_data(kernel, CL_KERNEL_NUM_ARGS).ok()?) as u32;
    (0..count).map(|index| param(kernel, index)).collect()
}

fn param(kernel: cl_kernel, index: u32) -> Option<Param> {
    let ask = |what| get_kernel_arg_data(kernel, index, what).ok();
    let spelling = text(&ask(CL_KERNEL_ARG_TYPE_NAME)?);
    let constant =
        number_from(&ask(CL_KERNEL_ARG_TYPE_QUALIFIER)?) & u64::from(CL_KERNEL_ARG_TYPE_CONST) != 0;
    let kind = match number_from(&ask(CL_KERNEL_ARG_ADDRESS_QUALIFIER)?) as u32 {
        CL_KERNEL_ARG_ADDRESS_PRIVATE => ParamKind::Value,
        CL_KERNEL_ARG_ADDRESS_CONSTANT => ParamKind::ConstPointer,
        _ if constant => ParamKind::ConstPointer,
        _ => ParamKind::MutPointer,
    };
    Some(Param::new(kind, scalar(spelling.strip_suffix('*').unwrap_or(&spelling).trim()), spelling))
}

/// Platforms report a typedef by its own name, so the prelude's are listed and the user's go unchecked.
fn scalar(name: &str) -> Option<Scalar> {
    Some(match name {
        "i8" => Scalar::I8,
        "u8" | "uchar" => Scalar::U8,
        "i16" | "short" => Scalar::I16,
        "u16" | "ushort" => Scalar::U16,
        "i32" | "int" => Scalar::I32,
        "u32" | "uint" => Scalar::U32,
        "i64" | "long" => Scalar::I64,
        "u64" | "ulong" => Scalar::U64,
        "float" => Scalar::F32,
        "double" => Scalar::F64,
        _ => return None,
    })
}
