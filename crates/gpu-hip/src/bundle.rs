//! Reading the offload bundles that `hipcc --genco` produces, which hold one code object for each architecture.

use std::borrow::Cow;
use std::io::Read;

use gpu_core::{Error, ErrorKind, Result};
use miniz_oxide::inflate::decompress_to_vec_zlib_with_limit;
use ruzstd::decoding::StreamingDecoder;

const BUNDLE_MAGIC: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
const COMPRESSED_MAGIC: &[u8] = b"CCOB";

/// The maximum size of a decompressed bundle, in bytes.
const MAX_EXPANDED: usize = 1 << 30;

/// LLVM's generic targets, each with the name prefixes of the processors that can run its code.
const FAMILIES: [(&str, &[&str]); 7] = [
    ("gfx9-generic", &["gfx900", "gfx902", "gfx904", "gfx906", "gfx909", "gfx90c"]),
    ("gfx9-4-generic", &["gfx94", "gfx950"]),
    ("gfx10-1-generic", &["gfx101"]),
    ("gfx10-3-generic", &["gfx103"]),
    ("gfx11-generic", &["gfx110", "gfx115"]),
    ("gfx12-generic", &["gfx120"]),
    ("gfx12-5-generic", &["gfx125"]),
];

/// Decompresses `image` if it is a compressed bundle, and otherwise returns it unchanged.
///
/// The header holds a version, a compression method, the file's size (since version 2), the decompressed size and a
/// hash. The sizes take 4 bytes each before version 3, and 8 bytes since.
pub fn decompress(image: &[u8]) -> Result<Cow<'_, [u8]>> {
    let Some(mut rest) = image.strip_prefix(COMPRESSED_MAGIC) else { return Ok(image.into()) };
    let mut field = |bytes| take_number(&mut rest, bytes).ok_or_else(damaged);
    let version = field(2)?;
    let method = field(2)?;
    let size = match version {
        1 => field(4)?,
        2 => field(4).and_then(|_| field(4))?,
        3 => field(8).and_then(|_| field(8))?,
        _ => return Err(unreadable(format!("version {version} of the format"))),
    };
    if size > MAX_EXPANDED {
        let message =
            format!("the bundle expands to {size} bytes, and the limit is {MAX_EXPANDED}");
        return Err(invalid(message).with_hint("build it with --no-offload-compress"));
    }
    let data = rest.get(8..).ok_or_else(damaged)?;
    let plain = match method {
        0 => decompress_to_vec_zlib_with_limit(data, size).ok(),
        1 => expand_zstd(data, size),
        _ => return Err(unreadable(format!("method {method}"))),
    };
    plain.filter(|plain| plain.len() == size).map(Cow::Owned).ok_or_else(damaged)
}

/// Returns the code object for `architecture` if `image` is an uncompressed bundle, and otherwise returns `image`. Code
/// for the exact processor is preferred to generic code for its family.
pub fn unbundle<'a>(image: &'a [u8], architecture: &str) -> Result<&'a [u8]> {
    if !image.starts_with(BUNDLE_MAGIC) {
        return Ok(image);
    }
    let entries = entries(image).ok_or_else(damaged)?;
    // An id such as `hipv4-amdgcn-amd-amdhsa--gfx90a:xnack-` ends with a processor and the features that the code
    // needs.
    let targets =
        || entries.iter().filter_map(|(id, code)| Some((id.split_once("amdhsa--")?.1, *code)));
    let has_feature = |wanted: &str| architecture.split(':').any(|feature| feature == wanted);
    let code_for = |processor: &str| {
        targets().find_map(|(target, code)| {
            let mut parts = target.split(':');
            (parts.next() == Some(processor) && parts.all(has_feature)).then_some(code)
        })
    };
    let processor = architecture.split(':').next().unwrap_or_default();
    code_for(processor).or_else(|| code_for(family_of(processor)?)).ok_or_else(|| {
        let available: Vec<&str> = targets().map(|(target, _)| target).collect();
        invalid(format!(
            "the bundle has no code for {architecture}; it has: {}",
            available.join(", ")
        ))
        .with_hint("add that architecture to --offload-arch")
    })
}

fn family_of(processor: &str) -> Option<&'static str> {
    let holds = |members: &[&str]| members.iter().any(|start| processor.starts_with(start));
    FAMILIES.iter().find(|(_, members)| holds(members)).map(|&(family, _)| family)
}

/// Decompresses at most `size + 1` bytes, which is enough for the caller to detect a wrong `size`.
fn expand_zstd(data: &[u8], size: usize) -> Option<Vec<u8>> {
    // The decoder holds a window of output, which clang may make as large as the whole bundle.
    let window = size.next_power_of_two().max(8 << 20);
    let decoder = StreamingDecoder::new_with_max_window_size(data, window as u64).ok()?;
    let mut plain = Vec::new();
    decoder.take(size as u64 + 1).read_to_end(&mut plain).ok()?;
    Some(plain)
}

/// Returns each entry's id and code. The table holds a count, then for each entry an offset, a size, the id's length
/// and the id.
fn entries(bundle: &[u8]) -> Option<Vec<(&str, &[u8])>> {
    let mut rest = bundle.get(BUNDLE_MAGIC.len()..)?;
    (0..take_number(&mut rest, 8)?)
        .map(|_| {
            let offset = take_number(&mut rest, 8)?;
            let size = take_number(&mut rest, 8)?;
            let id_length = take_number(&mut rest, 8)?;
            let id = str::from_utf8(rest.split_off(..id_length)?).ok()?;
            Some((id, bundle.get(offset..)?.get(..size)?))
        })
        .collect()
}

/// Takes a little-endian number of up to 8 bytes from the front of `rest`.
fn take_number(rest: &mut &[u8], bytes: usize) -> Option<usize> {
    let mut padded = [0; 8];
    padded[..bytes].copy_from_slice(rest.split_off(..bytes)?);
    u64::from_le_bytes(padded).try_into().ok()
}

fn invalid(why: String) -> Error {
    Error::new(ErrorKind::InvalidBinary, why)
}

fn damaged() -> Error {
    invalid("the bundle is damaged or cut short".into())
}

fn unreadable(how: String) -> Error {
    invalid(format!("the bundle is compressed with {how}, which cannot be read"))
        .with_hint("build it with --no-offload-compress")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The output of LLVM 19's `clang-offload-bundler -compress` for one line of text.
    const FROM_CLANG: &[u8] = b"\
        CCOB\x02\x00\x01\x00\x9d\x00\x00\x00\xa0\x00\x00\x00\x04\x04\xd7,!\xb0\xf6t(\xb5/\xfd\
        \x20\xa0\xe5\x03\x00t\x06__CLANG_OFFLOAD_BUNDLE__\x02\x00\x8d\x00\x1e\x00host-x86_64-unk\
        nown-linux-gnu-\x13\x1fipv4-amdgcnhsa--gfx90athe\x20code\x20for\x20gfx90a\x08\x00\xbb\
        \x00*\xc1\x01a\x20\x0b\xb3\x22\x0e\x0c\x18H,\x06\xc6";

    #[test]
    fn clangs_own_compressed_bundle_is_read() {
        let plain = decompress(FROM_CLANG).unwrap();
        assert_eq!(unbundle(&plain, "gfx90a:xnack-").unwrap(), b"the code for gfx90a");
    }
}
