//! The bytes of a cache entry: a line with the format's version, a SHA-256 of the key and the rest, and
//! the binary in Borsh's encoding.

use gpu_core::{Binary, KernelInfo, Param, ParamKind, Scalar};
use sha2::{Digest, Sha256};

use super::Key;

/// It is a part of every key too, so that two versions never share a file.
pub(super) const HEADER: &[u8] = b"gpu-runtime kernel 1\n";

/// Each is stored as its place in the list.
const KINDS: [ParamKind; 5] = [
    ParamKind::Value,
    ParamKind::ConstPointer,
    ParamKind::MutPointer,
    ParamKind::Shared,
    ParamKind::Opaque,
];
const SCALARS: [Scalar; 10] = {
    use Scalar::*;
    [I8, U8, I16, U16, I32, U32, I64, U64, F32, F64]
};

/// The kind, the number, the size and the spelling.
type StoredParam = (u8, Option<u8>, Option<u64>, String);
/// The name, the symbol and the parameters.
type StoredKernel = (String, String, Option<Vec<StoredParam>>);

pub(super) fn encode(key: &Key, binary: &Binary) -> Option<Vec<u8>> {
    let param = |param: &Param| -> Option<StoredParam> {
        let scalar = all_or_none(param.scalar, |scalar| place(&SCALARS, scalar))?;
        Some((
            place(&KINDS, param.kind)?,
            scalar,
            param.size.map(|it| it as u64),
            param.spelling.clone(),
        ))
    };
    let kernel = |kernel: &KernelInfo| -> Option<StoredKernel> {
        let params = all_or_none(kernel.params.as_ref(), |all| all.iter().map(param).collect())?;
        Some((kernel.name.clone(), kernel.symbol.clone(), params))
    };
    let kernels: Vec<_> = binary.kernels.as_ref()?.iter().map(kernel).collect::<Option<_>>()?;
    let body = borsh::to_vec(&(kernels, &binary.image)).ok()?;
    Some([HEADER, &checksum(key, &body), &body].concat())
}

pub(super) fn decode(key: &Key, bytes: &[u8]) -> Option<Binary> {
    let (sum, body) = bytes.strip_prefix(HEADER)?.split_first_chunk()?;
    (*sum == checksum(key, body)).then_some(())?;
    let (kernels, image): (Vec<StoredKernel>, Vec<u8>) = borsh::from_slice(body).ok()?;
    let param = |(kind, scalar, size, spelling): StoredParam| {
        let scalar = all_or_none(scalar, |place| SCALARS.get(usize::from(place)).copied())?;
        let mut param = Param::new(*KINDS.get(usize::from(kind))?, scalar, spelling);
        param.size = all_or_none(size, |size| size.try_into().ok())?;
        Some(param)
    };
    let kernel = |(name, symbol, params): StoredKernel| {
        Some(KernelInfo::new(
            name,
            symbol,
            all_or_none(params, |all| all.into_iter().map(param).collect())?,
        ))
    };
    Some(Binary::new(image, Some(kernels.into_iter().map(kernel).collect::<Option<_>>()?)))
}

/// A fuzzer would never get past the checksum.
#[cfg(fuzzing)]
pub(crate) fn decode_unsealed(body: &[u8]) -> Option<Binary> {
    let key = Key([0; 32]);
    decode(&key, &[HEADER, &checksum(&key, body), body].concat())
}

fn checksum(key: &Key, body: &[u8]) -> [u8; 32] {
    Sha256::new().chain_update(key.0).chain_update(body).finalize().into()
}

fn place<T: PartialEq>(list: &[T], item: T) -> Option<u8> {
    list.iter().position(|it| *it == item).map(|place| place as u8)
}

/// Converts what may be absent. Only a conversion that fails gives `None`.
fn all_or_none<A, B>(value: Option<A>, convert: impl FnOnce(A) -> Option<B>) -> Option<Option<B>> {
    value.map_or(Some(None), |value| convert(value).map(Some))
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: Key = Key([7; 32]);

    fn sample() -> Binary {
        let params = vec![Param::new(ParamKind::MutPointer, Some(Scalar::F32), "f".into())];
        Binary::new(vec![9], Some(vec![KernelInfo::new("k".into(), "s".into(), Some(params))]))
    }

    #[test]
    fn version_1_keeps_its_layout() {
        let body = b"\x01\0\0\0\x01\0\0\0k\x01\0\0\0s\x01\x01\0\0\0\x02\x01\x08\x01\x04\0\0\0\0\0\0\0\x01\0\0\0f\x01\0\0\0\x09";
        let stored =
            [&b"gpu-runtime kernel 1\n"[..], &Sha256::digest([&KEY.0, &body[..]].concat()), body]
                .concat();
        assert_eq!(encode(&KEY, &sample()).unwrap(), stored);
        let read = decode(&KEY, &stored).unwrap();
        assert_eq!((read.image, read.kernels), (sample().image, sample().kernels));
    }

    #[test]
    fn any_cut_any_changed_byte_and_another_key_are_misses() {
        let stored = encode(&KEY, &sample()).unwrap();
        for at in 0..stored.len() {
            let mut changed = stored.clone();
            changed[at] ^= 1;
            assert!(decode(&KEY, &stored[..at]).is_none() && decode(&KEY, &changed).is_none());
        }
        assert!(decode(&Key([8; 32]), &stored).is_none());
    }
}
