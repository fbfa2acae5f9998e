//! Code objects, the bundles that `hipcc --genco` wraps them in, and the kernels in them.

use gpu_core::{Error, ErrorKind, KernelInfo, Result};
use object::{Object, ObjectSection};
use rmpv::Value;

const BUNDLE_MAGIC: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
const COMPRESSED_MAGIC: &[u8] = b"CCOB";

/// The code object for `architecture`, if `image` is a bundle; otherwise `image`.
pub fn unbundle<'a>(image: &'a [u8], architecture: &str) -> Result<&'a [u8]> {
    let invalid = |why: String| Error::new(ErrorKind::InvalidBinary, why);
    if image.starts_with(COMPRESSED_MAGIC) {
        return Err(invalid("the bundle is compressed".into())
            .with_hint("build it with --no-offload-compress"));
    }
    if !image.starts_with(BUNDLE_MAGIC) {
        return Ok(image);
    }
    let entries =
        entries(image).ok_or_else(|| invalid("the bundle is damaged or cut short".into()))?;
    // An id ends as in `amdhsa--gfx90a:xnack-`, and suits a device that has each part of that.
    let targets =
        || entries.iter().filter_map(|(id, code)| Some((id.split_once("amdhsa--")?.1, *code)));
    let suits =
        |target: &str| target.split(':').all(|part| architecture.split(':').any(|it| it == part));
    targets().find(|(target, _)| suits(target)).map(|(_, code)| code).ok_or_else(|| {
        let has: Vec<&str> = targets().map(|(target, _)| target).collect();
        invalid(format!("the bundle has no code for {architecture}; it has: {}", has.join(", ")))
            .with_hint("add that architecture to --offload-arch")
    })
}

/// A count, then for each an offset, a size, and an id behind its length.
fn entries(bundle: &[u8]) -> Option<Vec<(&str, &[u8])>> {
    fn number(rest: &mut &[u8]) -> Option<usize> {
        u64::from_le_bytes(rest.split_off(..8)?.try_into().ok()?).try_into().ok()
    }
    let mut rest = bundle.get(BUNDLE_MAGIC.len()..)?;
    (0..number(&mut rest)?)
        .map(|_| {
            let (offset, size, id) = (number(&mut rest)?, number(&mut rest)?, number(&mut rest)?);
            Some((str::from_utf8(rest.split_off(..id)?).ok()?, bundle.get(offset..)?.get(..size)?))
        })
        .collect()
}

/// The kernels of a code object, with what its symbols and its metadata tell of their parameters.
pub fn kernels(code: &[u8]) -> Result<Vec<KernelInfo>> {
    let (mut kernels, metadata) = (gpu_cxx::kernels_in_object(code)?, metadata(code));
    for kernel in &mut kernels {
        let sizes = metadata.as_ref().and_then(|it| passed_sizes(it, &kernel.symbol));
        gpu_cxx::add_passed_sizes(kernel, || sizes);
    }
    Ok(kernels)
}

/// It is MessagePack, in a note of type 32.
fn metadata(code: &[u8]) -> Option<Value> {
    const HEADER: &[u8] = b"\x20\0\0\0AMDGPU\0\0";
    let notes = object::File::parse(code).ok()?.section_by_name(".note")?.data().ok()?;
    let start = notes.windows(HEADER.len()).position(|it| it == HEADER)? + HEADER.len();
    rmpv::decode::read_value_with_max_depth(&mut &notes[start..], 32).ok()
}

fn passed_sizes(metadata: &Value, symbol: &str) -> Option<Vec<usize>> {
    let kernels = metadata["amdhsa.kernels"].as_array()?;
    let kernel = kernels.iter().find(|it| it[".name"].as_str() == Some(symbol))?;
    let is_hidden =
        |arg: &Value| arg[".value_kind"].as_str().is_some_and(|it| it.starts_with("hidden"));
    let args = kernel[".args"].as_array().into_iter().flatten().filter(|arg| !is_hidden(arg));
    args.map(|arg| arg[".size"].as_u64()?.try_into().ok()).collect()
}
