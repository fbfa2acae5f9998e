//! The file format of a cache entry.
//!
//! An entry has three parts: a line with the format's version, a SHA-256 of the key and the body, and the body, which
//! is the binary in Borsh's encoding.

use borsh::BorshDeserialize;
use gpu_core::{Binary, KernelInfo, NumberFormat, Param, ParamKind, Scalar};
use sha2::{Digest, Sha256};

use super::Key;

const VERSION_1: &[u8] = b"gpu-runtime kernel 1\n";
/// The body of version 1, followed by a `Layout` for each parameter of each kernel.
const VERSION_2: &[u8] = b"gpu-runtime kernel 2\n";

/// A value of `KINDS`, `SCALARS` or `FORMATS` is stored as its index, so their order is part of the format.
const KINDS: [ParamKind; 6] = [
    ParamKind::Value,
    ParamKind::ConstPointer,
    ParamKind::MutPointer,
    ParamKind::Shared,
    ParamKind::Opaque,
    ParamKind::Object,
];
const SCALARS: [Scalar; 10] = {
    use Scalar::*;
    [I8, U8, I16, U16, I32, U32, I64, U64, F32, F64]
};
const FORMATS: [NumberFormat; 6] = {
    use NumberFormat::*;
    [Integer, Minifloat, F16, Bf16, F32, F64]
};

/// A parameter's kind, scalar type, size, and type as the source spells it.
type StoredParam = (u8, Option<u8>, Option<u64>, String);
/// A kernel's name, symbol and parameters.
type StoredKernel = (String, String, Option<Vec<StoredParam>>);
/// A parameter's format and alignment.
type Layout = (Option<u8>, Option<u64>);

/// Encodes an entry. It writes version 1 if that loses nothing, so that older releases can read the entry too.
pub(super) fn encode(key: &Key, binary: &Binary) -> Option<Vec<u8>> {
    let param = |param: &Param| -> Option<StoredParam> {
        let scalar = convert_optional(param.scalar, |scalar| index_of(&SCALARS, scalar))?;
        Some((
            index_of(&KINDS, param.kind)?,
            scalar,
            param.size.map(|it| it as u64),
            param.spelling.clone(),
        ))
    };
    let kernel = |kernel: &KernelInfo| -> Option<StoredKernel> {
        let params =
            convert_optional(kernel.params.as_ref(), |all| all.iter().map(param).collect())?;
        Some((kernel.name.clone(), kernel.symbol.clone(), params))
    };
    let layout = |param: &Param| -> Option<Layout> {
        let format = convert_optional(param.format, |format| index_of(&FORMATS, format))?;
        Some((format, param.alignment.map(|it| it as u64)))
    };
    let kernels = binary.kernels.as_ref()?;
    let stored: Vec<_> = kernels.iter().map(kernel).collect::<Option<_>>()?;
    let mut body = borsh::to_vec(&(stored, &binary.image)).ok()?;
    let mut header = VERSION_1;
    if !params(kernels).all(fits_version_1) {
        header = VERSION_2;
        for param in params(kernels) {
            borsh::to_writer(&mut body, &layout(param)?).ok()?;
        }
    }
    Some([header, &checksum(key, &body), &body].concat())
}

/// Decodes an entry, or returns `None` if it is damaged, of an unknown version or for another key.
pub(super) fn decode(key: &Key, bytes: &[u8]) -> Option<Binary> {
    let (header, rest) = bytes.split_at_checked(VERSION_1.len())?;
    let (sum, mut body) = rest.split_first_chunk()?;
    if *sum != checksum(key, body) {
        return None;
    }
    let (kernels, image) = <(Vec<StoredKernel>, Vec<u8>)>::deserialize(&mut body).ok()?;
    let param = |(kind, scalar, size, spelling): StoredParam| {
        let scalar = convert_optional(scalar, |index| SCALARS.get(usize::from(index)).copied())?;
        let mut param = Param::new(*KINDS.get(usize::from(kind))?, scalar, spelling);
        param.size = convert_optional(size, |size| size.try_into().ok())?;
        Some(param)
    };
    let kernel = |(name, symbol, params): StoredKernel| {
        Some(KernelInfo::new(
            name,
            symbol,
            convert_optional(params, |all| all.into_iter().map(param).collect())?,
        ))
    };
    let mut kernels: Vec<_> = kernels.into_iter().map(kernel).collect::<Option<_>>()?;
    match header {
        // A version 1 entry with other parameters lacks what the argument checks need. It counts as a miss, so the
        // source is compiled again and the entry is replaced.
        VERSION_1 if params(&kernels).all(fits_version_1) => {}
        VERSION_2 => {
            for param in kernels.iter_mut().flat_map(|kernel| kernel.params.iter_mut().flatten()) {
                let (format, alignment) = Layout::deserialize(&mut body).ok()?;
                param.format =
                    convert_optional(format, |index| FORMATS.get(usize::from(index)).copied())?;
                param.alignment = convert_optional(alignment, |bytes| bytes.try_into().ok())?;
            }
        }
        _ => return None,
    }
    body.is_empty().then(|| Binary::new(image, Some(kernels)))
}

fn params(kernels: &[KernelInfo]) -> impl Iterator<Item = &Param> {
    kernels.iter().flat_map(|kernel| kernel.params.iter().flatten())
}

/// Whether the parameter's format and alignment follow from what version 1 stores.
fn fits_version_1(param: &Param) -> bool {
    let is_plain = match param.kind {
        ParamKind::Opaque => true,
        ParamKind::Value | ParamKind::Shared => param.scalar.is_some(),
        // Version 1 stores an OpenCL pipe as a pointer, but spelt with no star.
        _ if !param.spelling.ends_with('*') => false,
        _ => param.scalar.is_some() || ["void*", "void const*"].contains(&param.spelling.as_str()),
    };
    is_plain
        && param.format == param.scalar.map(Scalar::format)
        && param.alignment == param.scalar.map(Scalar::size)
}

/// Decodes a body after adding a valid header and checksum, which a fuzzer could never produce.
#[cfg(fuzzing)]
pub(crate) fn decode_without_checksum(body: &[u8]) -> Option<Binary> {
    let key = Key([0; 32]);
    let under = |header| decode(&key, &[header, &checksum(&key, body)[..], body].concat());
    under(VERSION_1).or_else(|| under(VERSION_2))
}

fn checksum(key: &Key, body: &[u8]) -> [u8; 32] {
    Sha256::new().chain_update(key.0).chain_update(body).finalize().into()
}

fn index_of<T: PartialEq>(list: &[T], item: T) -> Option<u8> {
    list.iter().position(|it| *it == item).map(|index| index as u8)
}

/// Converts an optional value. The outer `Option` is `None` only if the value is present and its conversion fails.
fn convert_optional<A, B>(
    value: Option<A>,
    convert: impl FnOnce(A) -> Option<B>,
) -> Option<Option<B>> {
    value.map_or(Some(None), |value| convert(value).map(Some))
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: Key = Key([7; 32]);

    fn sample() -> Binary {
        let params = vec![Param::new(ParamKind::MutPointer, Some(Scalar::F32), "f*".into())];
        Binary::new(vec![9], Some(vec![KernelInfo::new("k".into(), "s".into(), Some(params))]))
    }

    #[test]
    fn version_1_keeps_its_layout() {
        let body = b"\x01\0\0\0\x01\0\0\0k\x01\0\0\0s\x01\x01\0\0\0\x02\x01\x08\x01\x04\0\0\0\0\0\0\0\x02\0\0\0f*\x01\0\0\0\x09";
        let stored =
            [&b"gpu-runtime kernel 1\n"[..], &Sha256::digest([&KEY.0, &body[..]].concat()), body]
                .concat();
        assert_eq!(encode(&KEY, &sample()).unwrap(), stored);
        let read = decode(&KEY, &stored).unwrap();
        assert_eq!((read.image, read.kernels), (sample().image, sample().kernels));
    }

    #[test]
    fn a_vector_needs_version_2() {
        let mut param = Param::new(ParamKind::MutPointer, None, "float4*".into());
        param.size = Some(16);
        param.format = Some(NumberFormat::F32);
        param.alignment = Some(16);
        let kernels = Some(vec![KernelInfo::new("k".into(), "s".into(), Some(vec![param]))]);
        let stored = encode(&KEY, &Binary::new(vec![9], kernels.clone())).unwrap();
        assert_eq!(decode(&KEY, &stored).unwrap().kernels, kernels);

        let body =
            stored[VERSION_2.len() + 32..].strip_suffix(b"\x01\x04\x01\x10\0\0\0\0\0\0\0").unwrap();
        assert!(decode(&KEY, &[VERSION_1, &checksum(&KEY, body), body].concat()).is_none());
    }

    #[test]
    fn truncation_a_changed_byte_and_another_key_are_misses() {
        let stored = encode(&KEY, &sample()).unwrap();
        for at in 0..stored.len() {
            let mut changed = stored.clone();
            changed[at] ^= 1;
            assert!(decode(&KEY, &stored[..at]).is_none() && decode(&KEY, &changed).is_none());
        }
        assert!(decode(&Key([8; 32]), &stored).is_none());
    }
}
