//! Model files that are damaged, incomplete or lying. Each gives an error that names the file and the cause.

use std::fs;

use gpu_runtime::ErrorKind;
use gpu_runtime::safetensors::Model;
use gpu_tests::{Case, Target, cases};

use crate::models::{file_of, write_tensors};
use crate::{MIB, refused};

pub const CASES: &[Case] = cases![
    a_bad_file_is_named_with_its_cause,
    a_bad_index_or_folder_is_named_with_its_cause,
    a_load_that_cannot_finish_holds_no_memory,
];

const LFS_POINTER: &str =
    "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n";

fn a_bad_file_is_named_with_its_cause(_: &Target) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("bad.safetensors");
    let assert_invalid = |bytes: &[u8], cause: &str| {
        fs::write(&path, bytes).unwrap();
        refused(Model::open(&path), ErrorKind::InvalidData, &[path.to_str().unwrap(), cause]);
    };
    // Tensor `a` fills the first 4 of 8 bytes.
    let with_b = |dtype: &str, shape: &str, offsets: &str| {
        let a = r#""a":{"dtype":"U8","shape":[4],"data_offsets":[0,4]}"#;
        file_of(
            &format!(
                r#"{{{a},"b":{{"dtype":"{dtype}","shape":[{shape}],"data_offsets":[{offsets}]}}}}"#
            ),
            &[0; 8],
        )
    };

    let whole = with_b("U8", "4", "4,8");
    (0..whole.len()).for_each(|len| assert_invalid(&whole[..len], "is cut short"));
    assert_invalid(&[&whole[..], &[0; 3]].concat(), "3 bytes after its last tensor");
    for offsets in ["3,7", "5,9", "8,4", "18446744073709551611,18446744073709551615"] {
        assert_invalid(&with_b("U8", "4", offsets), "invalid offset for tensor `b`");
    }
    assert_invalid(&with_b("U8", "1000000000000000", "4,1000000000000004"), "is cut short");
    assert_invalid(&with_b("U8", "4294967296,4294967296", "4,8"), "overflow");
    assert_invalid(&with_b("U8", "18446744073709551611", "4,18446744073709551615"), "overflow");
    assert_invalid(&with_b("F32", "4", "4,8"), "invalid shape");
    assert_invalid(&with_b("U8", "-4", "4,8"), "-4");
    assert_invalid(&with_b("F9", "4", "4,8"), "`b`: unknown dtype `F9`");
    let empty = r#""e":{"dtype":"U8","shape":[0],"data_offsets":[0,0]}"#;
    assert_invalid(&file_of(&format!("{{{empty},{empty}}}"), &[]), "`e` is listed twice");
    assert_invalid(&file_of("{\"a\":", &[]), "bad header");
    assert_invalid(&file_of(r#"{"__metadata__":{"step":7}}"#, &[]), "expected a string");
    assert_invalid(&[0; 4096], "bad header");
    assert_invalid(&[255; 64], "claims a header of 18446744073709551615 bytes");
    assert_invalid(&99_999_999_u64.to_le_bytes(), "is cut short");
    assert_invalid(LFS_POINTER.as_bytes(), "Git LFS pointer");
    assert_invalid(b"PK\x03\x04\0\0\x08\x08\0\0", "PyTorch checkpoint");
    assert_invalid(b"\n<!DOCTYPE html><html>", "web page");

    refused(Model::open(folder.path().join("absent")), ErrorKind::Io, &["absent", "No such file"]);
    #[cfg(unix)]
    {
        let pipe = folder.path().join("pipe");
        assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
        refused(Model::open(&pipe), ErrorKind::InvalidValue, &["pipe", "cannot seek"]);
    }
}

fn a_bad_index_or_folder_is_named_with_its_cause(_: &Target) {
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join("model");
    fs::create_dir(&folder).unwrap();
    let name = folder.to_str().unwrap();
    refused(Model::open(&folder), ErrorKind::Io, &[name, "no .safetensors file"]);
    write_tensors(&folder.join("one.safetensors"), &[("a", &[1]), ("both", &[1])]);
    write_tensors(&folder.join("two.safetensors"), &[("b", &[1]), ("both", &[1])]);
    refused(
        Model::open(&folder),
        ErrorKind::InvalidValue,
        &[name, "one.safetensors", "two.safetensors"],
    );
    fs::write(folder.join("model-00001-of-00002.safetensors"), LFS_POINTER).unwrap();
    refused(Model::open(&folder), ErrorKind::InvalidData, &[name, "no index"]);

    let outside = root.path().join("outside.safetensors");
    write_tensors(&outside, &[("a", &[1])]);
    let index = folder.join("model.safetensors.index.json");
    let assert_refused = |bytes: &[u8], kind, cause: &str| {
        fs::write(&index, bytes).unwrap();
        refused(Model::open(&folder), kind, &[index.to_str().unwrap(), cause]);
    };
    let invalid =
        |json: &str, cause: &str| assert_refused(json.as_bytes(), ErrorKind::InvalidData, cause);
    let with_a_in = |shard: &str| format!(r#"{{"weight_map": {{"a": {shard:?}}}}}"#);
    assert_refused(
        with_a_in("absent.safetensors").as_bytes(),
        ErrorKind::Io,
        "absent.safetensors: No such file",
    );
    for shard in
        ["../outside.safetensors", "sub/../../outside.safetensors", outside.to_str().unwrap()]
    {
        invalid(&with_a_in(shard), "outside its folder");
    }
    invalid(&with_a_in("two.safetensors"), "two.safetensors, which has no such tensor");
    invalid(
        &with_a_in("model-00001-of-00002.safetensors"),
        "00002.safetensors is a Git LFS pointer",
    );
    invalid(
        r#"{"weight_map": {"a": "one.safetensors", "b": "two.safetensors"}}"#,
        "`both`, which is in two shards",
    );
    invalid(r#"{"weight_map": {"a": 1}}"#, "not a string");
    invalid(r#"{"hidden_size": 768}"#, "no `weight_map`");
    invalid(r#"{"weight_map": {"#, "EOF");
    invalid(LFS_POINTER, "Git LFS pointer");
    assert_refused(b"\xff\xfe{\0}\0", ErrorKind::InvalidData, "not UTF-8");
}

fn a_load_that_cannot_finish_holds_no_memory(target: &Target) {
    let file = tempfile::NamedTempFile::new().unwrap();
    let name = file.path().to_str().unwrap();
    let data = vec![1; 3 * MIB];
    write_tensors(file.path(), &[("a", &data), ("b", &data)]);
    let model = Model::open(&file).unwrap();

    let device = target.builder().pool_limit(4 * MIB).open().unwrap();
    refused(model.load(&device.stream()), ErrorKind::OutOfMemory, &[name, "tensor `b`"]);
    assert_eq!(device.pool_stats().unwrap().used(), 0);

    file.as_file().set_len(5 * MIB as u64).unwrap();
    let device = target.open();
    refused(model.load(&device.stream()), ErrorKind::OutOfBounds, &[name, "only 5242880 bytes"]);
    assert_eq!(device.pool_stats().unwrap().reserved(), 0, "the check comes before any allocation");
}
