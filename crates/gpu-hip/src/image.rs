//! Listing the kernels in an AMDGPU code object.

use gpu_core::{KernelInfo, Result};
use object::{Object, ObjectSection};
use rmpv::Value;

/// Lists the kernels of a code object. Their parameters are read from its symbols and its metadata.
pub fn kernels(code: &[u8]) -> Result<Vec<KernelInfo>> {
    let mut kernels = gpu_cxx::kernels_in_object(code)?;
    let metadata = metadata(code);
    for kernel in &mut kernels {
        let sizes = metadata.as_ref().and_then(|metadata| passed_sizes(metadata, &kernel.symbol));
        gpu_cxx::add_passed_sizes(kernel, || sizes);
    }
    Ok(kernels)
}

/// Parses the code object's metadata, which is MessagePack in an ELF note of type 32.
fn metadata(code: &[u8]) -> Option<Value> {
    const HEADER: &[u8] = b"\x20\0\0\0AMDGPU\0\0";
    let notes = object::File::parse(code).ok()?.section_by_name(".note")?.data().ok()?;
    let start = notes.windows(HEADER.len()).position(|window| window == HEADER)? + HEADER.len();
    rmpv::decode::read_value_with_max_depth(&mut &notes[start..], 32).ok()
}

/// Returns the size of each parameter of the kernel `symbol`, leaving out the hidden ones that the compiler adds.
fn passed_sizes(metadata: &Value, symbol: &str) -> Option<Vec<usize>> {
    let kernels = metadata["amdhsa.kernels"].as_array()?;
    let kernel = kernels.iter().find(|kernel| kernel[".name"].as_str() == Some(symbol))?;
    let is_hidden =
        |arg: &Value| arg[".value_kind"].as_str().is_some_and(|kind| kind.starts_with("hidden"));
    let args = kernel[".args"].as_array().into_iter().flatten().filter(|arg| !is_hidden(arg));
    args.map(|arg| arg[".size"].as_u64()?.try_into().ok()).collect()
}
