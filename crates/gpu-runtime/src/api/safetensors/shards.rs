//! Finding the files of a model: one file, or the shards that an index lists.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Component, Path, PathBuf};

use gpu_core::{Error, ErrorKind, Result};
use serde_json::Value;

use super::header::{self, check_for_other_formats, invalid};
use crate::platform::file::{NamedFile, io_error};

/// An index has one line for each tensor, so a real one has a few tens of megabytes at most.
const MAX_INDEX_BYTES: u64 = 100_000_000;

/// A sharded model's index.
pub(super) struct Index {
    /// For each tensor, the path of its shard.
    pub(super) shards: BTreeMap<String, PathBuf>,
}

/// Returns the file or the index in `folder`. It prefers the names that Hugging Face's libraries look for.
pub(super) fn find_in_folder(folder: &Path) -> Result<PathBuf> {
    let list = || fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name())).collect();
    let mut names: Vec<_> =
        std::io::Result::map_err(list(), |error| io_error("read", folder.display(), &error))?;
    // macOS leaves a hidden `._NAME` beside each file that it copies.
    names.retain(|name: &std::ffi::OsString| !name.as_encoded_bytes().starts_with(b"."));
    names.sort();

    let preferences: [fn(&str) -> bool; 4] = [
        |name| name == "model.safetensors",
        |name| name == "model.safetensors.index.json",
        |name| name.contains(".safetensors.index.") && name.ends_with(".json"),
        |name| name.ends_with(".safetensors"),
    ];
    for is_wanted in preferences {
        let found: Vec<_> =
            names.iter().filter(|name| is_wanted(&name.to_string_lossy())).collect();
        if let Some(shard) = found.iter().find(|name| is_one_of_several(&name.to_string_lossy())) {
            return Err(invalid(
                folder.display(),
                format_args!("has the shard {}, but no index", shard.display()),
            )
            .with_hint(
                "fetch the model's .safetensors.index.json too, or open each shard by its path",
            ));
        }
        match found[..] {
            [] => {}
            [name] => return Ok(folder.join(name)),
            _ => {
                let message = format!("{} has several models: {found:?}", folder.display());
                return Err(
                    Error::new(ErrorKind::InvalidValue, message).with_hint("open one by its path")
                );
            }
        }
    }
    Err(Error::new(ErrorKind::Io, format!("{} has no .safetensors file", folder.display())))
}

/// Whether `name` is like `model-00001-of-00003.safetensors`.
fn is_one_of_several(name: &str) -> bool {
    let count = name.rsplit_once("-of-").and_then(|(_, rest)| rest.split('.').next()?.parse().ok());
    count.is_some_and(|count: u32| count > 1)
}

impl Index {
    pub(super) fn read(path: &Path) -> Result<Self> {
        let name = path.display();
        let bad = |cause: &dyn std::fmt::Display| {
            invalid(&name, format_args!("is not a valid index: {cause}"))
        };
        let (file, length) = header::open(path)?;
        if length > MAX_INDEX_BYTES {
            return Err(bad(&format_args!(
                "it has {length} bytes, and the limit is {MAX_INDEX_BYTES}"
            )));
        }
        let mut bytes = vec![0; length as usize];
        NamedFile { file: &file, path: Some(path) }.read(&mut bytes, 0)?;
        check_for_other_formats(&name, &bytes)?;
        let text = str::from_utf8(&bytes)
            .map_err(|error| bad(&format_args!("it is not UTF-8 ({error})")))?;
        let index: Value = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|error| bad(&error))?;
        let weight_map =
            index["weight_map"].as_object().ok_or_else(|| bad(&"it has no `weight_map`"))?;

        let folder = path.parent().unwrap_or(Path::new(""));
        let mut shards = BTreeMap::new();
        for (tensor, shard) in weight_map {
            let shard = shard
                .as_str()
                .ok_or_else(|| bad(&format_args!("the shard of `{tensor}` is not a string")))?;
            // Symbolic links are followed, because every file in Hugging Face's cache is one.
            let parts = || Path::new(shard).components().filter(|part| *part != Component::CurDir);
            if !parts().all(|part| matches!(part, Component::Normal(_))) {
                return Err(bad(&format_args!(
                    "the shard of `{tensor}` is `{shard}`, which is outside its folder"
                )));
            }
            shards.insert(tensor.clone(), folder.join(parts().collect::<PathBuf>()));
        }
        Ok(Self { shards })
    }
}
