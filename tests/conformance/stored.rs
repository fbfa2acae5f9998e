//! Files that releases have written, which must keep opening.

use std::fs;

use gpu_runtime::adaptors::replay;
use gpu_runtime::{Checks, Grid, KernelCache, SharedArray};
use gpu_tests::{Case, Skip, Target, cases};
use sha2::{Digest, Sha256};

const LOG: &[u8] = include_bytes!("../released/0.1.0/stored/allocations.log");

/// A release's cache entry, with its key.
macro_rules! entry {
    ($release:literal, $key:literal) => {
        ($key, include_bytes!(concat!("../released/", $release, "/stored/", $key, ".gpukernel")))
    };
}

const ENTRIES: [(&str, &[u8]); 2] = [
    entry!("0.1.0", "ceaa9a5a0c0b806ed122b70b593e0125d67358ada5904de446dde179a1b6cc99"),
    entry!("0.1.1", "c6406e264d0f63ee6943174094da3b77f799342b063772b6e2f6eb01b6abefaf"),
];
const HEADER: &[u8] = b"gpu-runtime kernel 1\n";

/// Computes the checksum of an entry, as docs/kernels.md defines it.
fn checksum(key: &str, body: &[u8]) -> Vec<u8> {
    let key: Vec<u8> =
        (0..64).step_by(2).map(|at| u8::from_str_radix(&key[at..at + 2], 16).unwrap()).collect();
    Sha256::new().chain_update(key).chain_update(body).finalize().to_vec()
}

pub const CASES: &[Case] = cases![
    an_allocation_log_of_version_1_replays,
    a_cache_entry_of_version_1_is_a_hit_and_its_kernel_runs,
];

fn an_allocation_log_of_version_1_replays(target: &Target) -> Result<(), Skip> {
    crate::host_backend::needs_host(target)?;
    let replayed = replay(LOG, &target.open()).unwrap();
    assert_eq!((replayed.operations, replayed.peak_used), (8, 4096 + 300 + (1 << 20)));
    Ok(())
}

fn a_cache_entry_of_version_1_is_a_hit_and_its_kernel_runs(target: &Target) -> Result<(), Skip> {
    if target.name != "host" || !cfg!(all(target_os = "linux", target_arch = "x86_64")) {
        return Err(Skip("the entry holds a library for x86-64 Linux"));
    }
    for (key, entry) in ENTRIES {
        run_entry(target, key, entry);
    }
    Ok(())
}

fn run_entry(target: &Target, key: &str, entry: &[u8]) {
    let (sum, body) = entry.strip_prefix(HEADER).unwrap().split_at(32);
    assert_eq!(sum, checksum(key, body));

    // A key covers the machine's CPU and compiler, so store the entry under this machine's key for an empty source.
    let folder = tempfile::tempdir().unwrap();
    let device = target.builder().kernel_cache(KernelCache::at(&folder)).open().unwrap();
    device.compile("").unwrap();
    let path = fs::read_dir(&folder).unwrap().next().unwrap().unwrap().path();
    let key = path.file_stem().unwrap().to_str().unwrap();
    fs::write(&path, [HEADER, &checksum(key, body), body].concat()).unwrap();

    let module = device.compile("").unwrap();
    let stream = device.stream();
    let kernel = module.kernel("sum").unwrap();
    assert_eq!((module.was_cached(), kernel.checks()), (true, Checks::Types));
    let values = stream.upload(&(1..=16).collect::<Vec<u32>>()).unwrap();
    let mut total = stream.zeros::<u32>(1).unwrap();
    let args = (3u32, &values, &mut total, SharedArray::<u32>::new(8));
    // SAFETY: the kernel passes each item's value through the shared array, and adds it, scaled, to the total.
    unsafe { stream.launch(&kernel, Grid::new([2], [8]), args) }.unwrap();
    assert_eq!(stream.download(&total).unwrap(), [3 * 136]);
}
