//! The header of one file: 8 bytes that give its length, and then JSON that describes each tensor.

use std::collections::HashMap;
use std::fmt::{self, Display};
use std::fs::{self, File};
use std::path::Path;

use gpu_core::{Error, ErrorKind, Result};
use safetensors::tensor::{Metadata, TensorInfo as Entry};
use serde::de::{self, Deserialize, Deserializer, MapAccess, Visitor};

use super::dtype::Dtype;
use crate::platform::file::{NamedFile, io_error};

/// The format's limit on the JSON.
const MAX_JSON_BYTES: u64 = 100_000_000;
const LENGTH_BYTES: usize = size_of::<u64>();
pub(super) const METADATA_KEY: &str = "__metadata__";

/// What a file's header says about one tensor.
#[derive(Clone, Debug)]
pub struct TensorInfo {
    pub(super) dtype: Dtype,
    pub(super) shape: Vec<usize>,
    /// The index of its file among the model's.
    pub(super) shard: usize,
    /// From the start of that file.
    pub(super) offset: u64,
    pub(super) bytes: usize,
}

pub(crate) struct Header {
    pub(super) tensors: Vec<(String, TensorInfo)>,
    pub(super) metadata: HashMap<String, String>,
}

impl TensorInfo {
    /// Returns the type of the elements.
    pub fn dtype(&self) -> Dtype {
        self.dtype
    }

    /// Returns the size of each dimension. It is empty for a scalar.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Returns the offset of the tensor's first byte in its file.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Returns the size of the tensor in bytes.
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

/// Opens a regular file, and returns it with its length. Opening a named pipe could block for ever.
pub(super) fn open(path: &Path) -> Result<(File, u64)> {
    let failed = |error| io_error("read", path.display(), &error);
    if !fs::metadata(path).map_err(failed)?.is_file() {
        let message =
            format!("cannot read {}: it is not a regular file, and so cannot seek", path.display());
        return Err(Error::new(ErrorKind::InvalidValue, message));
    }
    let file = File::open(path).map_err(failed)?;
    let length = file.metadata().map_err(failed)?.len();
    Ok((file, length))
}

/// Reads the header of a file of `length` bytes, and checks that the tensors exactly fill the rest.
pub(super) fn read(file: NamedFile<'_>, length: u64, shard: usize) -> Result<Header> {
    let cut_short = |needed: u64| {
        invalid(file, format_args!("is cut short: it has {length} bytes, and needs {needed}"))
            .with_hint("download or copy it again")
    };
    let mut start = [0; 32];
    let start = &mut start[..length.min(32) as usize];
    file.read(start, 0)?;
    let json_bytes = u64::from_le_bytes(*start.first_chunk().ok_or_else(|| cut_short(8))?);
    if json_bytes > MAX_JSON_BYTES {
        check_for_other_formats(file, start)?;
        return Err(invalid(
            file,
            format_args!(
                "is not a safetensors file: it claims a header of {json_bytes} bytes, and the limit is {MAX_JSON_BYTES}"
            ),
        ));
    }
    let data_start = LENGTH_BYTES as u64 + json_bytes;
    if data_start > length {
        return Err(cut_short(data_start));
    }

    let mut json = vec![0; json_bytes as usize];
    file.read(&mut json, LENGTH_BYTES as u64)?;
    let mut header =
        parse(&json).map_err(|cause| invalid(file, format_args!("has a bad header: {cause}")))?;
    let end =
        data_start.saturating_add(header.tensors.iter().map(|(_, info)| info.bytes as u64).sum());
    if end > length {
        return Err(cut_short(end));
    }
    if end < length {
        return Err(invalid(
            file,
            format_args!("has {} bytes after its last tensor", length - end),
        ));
    }

    for (_, info) in &mut header.tensors {
        info.shard = shard;
        info.offset += data_start;
    }
    Ok(header)
}

/// Parses the JSON, and checks that the tensors follow each other with no gap or overlap, and fit their shapes. The
/// offsets count from the first tensor.
pub(crate) fn parse(json: &[u8]) -> Result<Header, String> {
    // The dtype is the header's only enum.
    let Entries { mut tensors, metadata } = serde_json::from_slice(json)
        .map_err(|error| error.to_string().replace("unknown variant", "unknown dtype"))?;
    tensors.sort_by(|a, b| a.0.cmp(&b.0));
    if let Some([(name, _), _]) = tensors.array_windows().find(|[a, b]| a.0 == b.0) {
        return Err(format!("tensor `{name}` is listed twice"));
    }
    let describe = |(name, entry): &(String, Entry)| {
        let dtype = Dtype::from_format(entry.dtype)
            .ok_or_else(|| format!("tensor `{name}`: unknown dtype `{}`", entry.dtype))?;
        let (start, end) = entry.data_offsets;
        let shape = entry.shape.clone();
        let bytes = end.saturating_sub(start);
        Ok((name.clone(), TensorInfo { dtype, shape, shard: 0, offset: start as u64, bytes }))
    };
    let described = tensors.iter().map(describe).collect::<Result<_, String>>()?;
    tensors.sort_by_key(|(_, entry)| entry.data_offsets);
    Metadata::new(None, tensors).map_err(|error| error.to_string())?;
    Ok(Header { tensors: described, metadata: metadata.unwrap_or_default() })
}

/// The JSON's entries. The `safetensors` crate's own parser takes twice as long, and its errors name no tensor.
#[derive(Default)]
struct Entries {
    tensors: Vec<(String, Entry)>,
    metadata: Option<HashMap<String, String>>,
}

impl<'de> Deserialize<'de> for Entries {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Entries {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object with an entry for each tensor")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(name) = map.next_key::<String>()? {
            let in_entry = |error| de::Error::custom(format_args!("`{name}`: {error}"));
            if name == METADATA_KEY {
                self.metadata = map.next_value().map_err(in_entry)?;
            } else {
                let entry = map.next_value().map_err(in_entry)?;
                self.tensors.push((name, entry));
            }
        }
        Ok(self)
    }
}

/// Returns the bytes that come before the first tensor. Spaces pad them to a multiple of 8.
pub(super) fn serialize(header: &Metadata) -> Result<Vec<u8>, String> {
    let mut json = serde_json::to_vec(header).map_err(|error| error.to_string())?;
    json.resize(json.len().next_multiple_of(LENGTH_BYTES), b' ');
    let length = json.len() as u64;
    if length > MAX_JSON_BYTES {
        return Err(format!(
            "its header would have {length} bytes, and the limit is {MAX_JSON_BYTES}"
        ));
    }
    Ok([&length.to_le_bytes()[..], &json].concat())
}

/// Fails if `start` begins one of the files that are often found in a model's place.
pub(super) fn check_for_other_formats(file: impl Display, start: &[u8]) -> Result<()> {
    const FORMATS: [(&[u8], &str, &str); 4] = [
        (
            b"version https://git-lfs",
            "a Git LFS pointer",
            "run `git lfs pull` to fetch the file itself",
        ),
        (b"PK\x03\x04", "a zip archive, as a PyTorch checkpoint is", "convert it to safetensors"),
        (b"GGUF", "a GGUF model", "convert it to safetensors"),
        (b"<", "a web page", "the download has failed, perhaps for want of a login"),
    ];
    let start = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(start).trim_ascii_start();
    match FORMATS.iter().find(|(magic, ..)| start.starts_with(magic)) {
        Some(&(_, what, hint)) => Err(invalid(file, format_args!("is {what}")).with_hint(hint)),
        None => Ok(()),
    }
}

/// Makes the error "`file` `predicate`".
pub(super) fn invalid(file: impl Display, predicate: impl Display) -> Error {
    Error::new(ErrorKind::InvalidData, format!("{file} {predicate}"))
}
