//! The bundles that `hipcc --genco` makes, which hold a code object for each of several architectures.

use std::borrow::Cow;
use std::io::Read;

use gpu_core::{Error, ErrorKind, Result};
use miniz_oxide::inflate::decompress_to_vec_zlib_with_limit;
use ruzstd::decoding::StreamingDecoder;

const BUNDLE_MAGIC: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
const COMPRESSED_MAGIC: &[u8] = b"CCOB";

/// The most bytes that a compressed bundle may expand to.
const MAX_EXPANDED: usize = 1 << 30;

/// Each generic target of LLVM, and how the names of the processors that run its code start.
const FAMILIES: [(&str, &[&str]); 7] = [
    ("gfx9-generic", &["gfx900", "gfx902", "gfx904", "gfx906", "gfx909", "gfx90c"]),
    ("gfx9-4-generic", &["gfx94", "gfx950"]),
    ("gfx10-1-generic", &["gfx101"]),
    ("gfx10-3-generic", &["gfx103"]),
    ("gfx11-generic", &["gfx110", "gfx115"]),
    ("gfx12-generic", &["gfx120"]),
    ("gfx12-5-generic", &["gfx125"]),
];

/// The plain bundle, if `image` is a compressed one; otherwise `image`.
///
/// The header has a version, a method, the file's size from version 2 on, the plain bundle's size, and a hash. The
/// sizes take 8 bytes from version 3 on.
pub fn decompress(image: &[u8]) -> Result<Cow<'_, [u8]>> {
    let Some(mut rest) = image.strip_prefix(COMPRESSED_MAGIC) else { return Ok(image.into()) };
    let mut field = |bytes| number(&mut rest, bytes).ok_or_else(damaged);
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

/// The code object for `architecture`, if `image` is a plain bundle; otherwise `image`. Code for the very processor
/// is preferred to generic code for its family.
pub fn unbundle<'a>(image: &'a [u8], architecture: &str) -> Result<&'a [u8]> {
    if !image.starts_with(BUNDLE_MAGIC) {
        return Ok(image);
    }
    let entries = entries(image).ok_or_else(damaged)?;
    // An id ends as in `amdhsa--gfx90a:xnack-`: with a processor, and the features that the code needs.
    let targets =
        || entries.iter().filter_map(|(id, code)| Some((id.split_once("amdhsa--")?.1, *code)));
    let has = |feature: &str| architecture.split(':').any(|it| it == feature);
    let code_for = |processor: &str| {
        targets().find_map(|(target, code)| {
            let mut parts = target.split(':');
            (parts.next() == Some(processor) && parts.all(has)).then_some(code)
        })
    };
    let processor = architecture.split(':').next().unwrap_or_default();
    code_for(processor).or_else(|| code_for(family_of(processor)?)).ok_or_else(|| {
        let has: Vec<&str> = targets().map(|(target, _)| target).collect();
        invalid(format!("the bundle has no code for {architecture}; it has: {}", has.join(", ")))
            .with_hint("add that architecture to --offload-arch")
    })
}

fn family_of(processor: &str) -> Option<&'static str> {
    let holds = |members: &[&str]| members.iter().any(|start| processor.starts_with(start));
    FAMILIES.iter().find(|(_, members)| holds(members)).map(|&(family, _)| family)
}

/// Gives at most one byte more than `size`, which is enough to tell that the size was wrong.
fn expand_zstd(data: &[u8], size: usize) -> Option<Vec<u8>> {
    // The decoder holds a window of output, which clang may make as large as the whole bundle.
    let window = size.next_power_of_two().max(8 << 20);
    let decoder = StreamingDecoder::new_with_max_window_size(data, window as u64).ok()?;
    let mut plain = Vec::new();
    decoder.take(size as u64 + 1).read_to_end(&mut plain).ok()?;
    Some(plain)
}

/// A count, then for each an offset, a size, and an id behind its length.
fn entries(bundle: &[u8]) -> Option<Vec<(&str, &[u8])>> {
    let mut rest = bundle.get(BUNDLE_MAGIC.len()..)?;
    (0..number(&mut rest, 8)?)
        .map(|_| {
            let offset = number(&mut rest, 8)?;
            let size = number(&mut rest, 8)?;
            let id_length = number(&mut rest, 8)?;
            let id = str::from_utf8(rest.split_off(..id_length)?).ok()?;
            Some((id, bundle.get(offset..)?.get(..size)?))
        })
        .collect()
}

/// Takes a little-endian number of up to 8 bytes from the front of `rest`.
fn number(rest: &mut &[u8], bytes: usize) -> Option<usize> {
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

    /// What `clang-offload-bundler -compress` of LLVM 19 makes of a line of text.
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
