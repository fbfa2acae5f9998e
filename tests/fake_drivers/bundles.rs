//! The bundles of code objects that hipcc makes.

use gpu_runtime::{Device, ErrorKind};
use ruzstd::encoding::{CompressionLevel, compress_to_vec};

use crate::installation::{CUDA, HIP, with};

const ZLIB: u16 = 0;
const ZSTD: u16 = 1;

/// Builds a bundle with the code for each target.
fn bundle(entries: &[(&str, &[u8])]) -> Vec<u8> {
    const FIRST_CODE: usize = 4096;
    let number = |value: usize| (value as u64).to_le_bytes();
    let mut header = [&b"__CLANG_OFFLOAD_BUNDLE__"[..], &number(entries.len())].concat();
    let mut codes = Vec::new();
    for (target, code) in entries {
        let id = format!("hipv4-amdgcn-amd-amdhsa--{target}");
        header.extend([FIRST_CODE + codes.len(), code.len(), id.len()].map(number).as_flattened());
        header.extend(id.as_bytes());
        codes.extend(*code);
    }
    header.resize(FIRST_CODE, 0);
    [header, codes].concat()
}

/// Compresses `bundle`, behind a header that gives its uncompressed size as `size`.
fn compressed(bundle: &[u8], version: u16, method: u16, size: usize) -> Vec<u8> {
    let data = match method {
        ZLIB => miniz_oxide::deflate::compress_to_vec_zlib(bundle, 6),
        _ => compress_to_vec(bundle, CompressionLevel::Fastest),
    };
    let sizes = match version {
        1 => (size as u32).to_le_bytes().to_vec(),
        2 => [24 + data.len(), size].map(|it| (it as u32).to_le_bytes()).concat(),
        _ => [32 + data.len(), size].map(|it| (it as u64).to_le_bytes()).concat(),
    };
    let hash = [0; 8];
    [&b"CCOB"[..], &version.to_le_bytes(), &method.to_le_bytes(), &sizes, &hash, &data].concat()
}

#[test]
fn a_compressed_bundle_loads_and_a_damaged_one_is_refused() {
    with(&[CUDA, HIP], &[], || {
        let code = std::fs::read(std::env::var("FAKE_CUBIN").unwrap()).unwrap();
        let device = Device::open("hip").unwrap();
        let plain = bundle(&[("sm_80", &code)]);
        // SAFETY: the fake driver runs none of it.
        let load = |image: &[u8]| unsafe { device.load_binary(image) };
        let refused = |image: &[u8], words: &str| {
            let error = load(image).unwrap_err();
            assert!(
                error.kind() == ErrorKind::InvalidBinary && error.message().contains(words),
                "{error}"
            );
        };
        for version in 1..=3 {
            for method in [ZLIB, ZSTD] {
                let image = compressed(&plain, version, method, plain.len());
                assert!(load(&image).unwrap().kernel("report").is_ok());
                for len in [5, 12, image.len() / 2] {
                    refused(&image[..len], "cut short");
                }
                for wrong_size in [plain.len() - 1, plain.len() + 1] {
                    refused(&compressed(&plain, version, method, wrong_size), "damaged");
                }
            }
        }
        refused(&compressed(&plain, 4, ZSTD, plain.len()), "version 4");
        refused(&compressed(&plain, 3, 7, plain.len()), "method 7");
        refused(&compressed(&plain, 3, ZSTD, 1 << 40), "limit");
    });
}

#[test]
fn generic_code_serves_its_family_unless_there_is_exact_code() {
    let targets =
        ["gfx9-generic:xnack-", "gfx9-4-generic", "gfx10-3-generic", "gfx11-generic", "gfx1101"];
    let image = bundle(&targets.map(|target| (target, target.as_bytes())));
    let chosen =
        |device| gpu_hip::unbundle(&image, device).ok().map(|it| str::from_utf8(it).unwrap());
    for (device, expected) in [
        ("gfx1100", Some("gfx11-generic")),
        ("gfx1151", Some("gfx11-generic")),
        ("gfx1101", Some("gfx1101")),
        ("gfx1030", Some("gfx10-3-generic")),
        ("gfx942:sramecc+:xnack-", Some("gfx9-4-generic")),
        ("gfx906:sramecc+:xnack-", Some("gfx9-generic:xnack-")),
        ("gfx906:xnack+", None),
        ("gfx90a:xnack-", None),
        ("gfx1010", None),
        ("gfx1200", None),
    ] {
        assert_eq!(chosen(device), expected, "{device}");
    }
}
