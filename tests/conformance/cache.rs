//! The disk cache of compiled kernels.

use std::fs;
use std::path::{Path, PathBuf};

use gpu_runtime::{Checks, Device, KernelCache, Source};
use gpu_tests::{Case, Skip, Target, cases};

use crate::compiling::{GIVES_VALUE, output};

/// Returns the source of a kernel that writes `value`.
pub fn giving(value: i32) -> Source {
    Source::new(GIVES_VALUE).define("VALUE", value)
}

fn open(target: &Target, cache: &KernelCache) -> Device {
    target.builder().kernel_cache(cache.clone()).open().unwrap()
}

/// Returns the kernel's output, and whether its module came from the cache.
fn run(device: &Device, source: Source) -> (i32, bool) {
    let module = device.compile(source).unwrap();
    let kernel = module.kernel("k").unwrap();
    assert_eq!(kernel.checks(), Checks::Types);
    (output(device, &kernel), module.was_cached())
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|file| file.unwrap().path()).collect()
}

pub const CASES: &[Case] = cases![
    a_second_device_compiles_nothing_until_the_cache_is_cleared_or_off,
    any_change_to_a_header_a_define_or_an_option_is_a_miss,
    a_damaged_or_unusable_cache_is_a_miss,
    code_is_never_taken_from_where_another_user_can_write,
    past_its_limit_the_least_recently_used_go,
    eight_processes_share_a_cold_cache,
];

fn a_second_device_compiles_nothing_until_the_cache_is_cleared_or_off(target: &Target) {
    let folder = tempfile::tempdir().unwrap();
    let cache = KernelCache::at(folder.path().join("made/on need"));
    assert_eq!(
        (run(&open(target, &cache), giving(1)), cache.size().unwrap() > 0),
        ((1, false), true)
    );

    let moved = KernelCache::at(folder.path().join("moved"));
    fs::rename(cache.folder().unwrap(), moved.folder().unwrap()).unwrap();
    let (builder, probe) = target.probed();
    let device = builder.kernel_cache(moved.clone()).open().unwrap();
    assert_eq!((run(&device, giving(1)), probe.calls("compile")), ((1, true), 0));

    let theirs = moved.folder().unwrap().join("notes.txt");
    fs::write(&theirs, "not the cache's").unwrap();
    moved.clear().unwrap();
    assert_eq!((entries(moved.folder().unwrap()), moved.size().unwrap()), (vec![theirs], 0));
    let off = open(target, &KernelCache::off());
    assert_eq!(
        [run(&device, giving(1)), run(&off, giving(1)), run(&off, giving(1))],
        [(1, false); 3]
    );
}

fn any_change_to_a_header_a_define_or_an_option_is_a_miss(target: &Target) {
    let folder = tempfile::tempdir().unwrap();
    let includes = tempfile::tempdir().unwrap();
    let device = open(target, &KernelCache::at(&folder));
    let [first, second] = ["first", "second"].map(|name| includes.path().join(name));
    [&first, &second].into_iter().for_each(|path| fs::create_dir(path).unwrap());
    fs::write(second.join("outer.h"), "#include <inner.h>").unwrap();
    fs::write(second.join("inner.h"), "#define INNER 1").unwrap();
    let source = |named: i32, defined: i32, raw: i32| {
        Source::new(format!("#include \"named.h\"\n{GIVES_VALUE}"))
            .header("named.h", format!("#include <outer.h>\n#define NAMED {named}"))
            .include_path(&first)
            .include_path(&second)
            .define("VALUE", format!("INNER + NAMED + RAW + {defined}"))
            .option(format!("-DRAW={raw}"))
    };
    assert_eq!(
        [run(&device, source(0, 0, 0)), run(&device, source(0, 0, 0))],
        [(1, false), (1, true)]
    );
    for (source, value) in [
        (source(10, 0, 0), 11),
        (source(0, 20, 0), 21),
        (source(0, 0, 30), 31),
        (source(0, 0, 0).contract_fma(false), 1),
    ] {
        assert_eq!(run(&device, source), (value, false));
    }
    for (folder, value) in [(&second, 2), (&first, 3)] {
        fs::write(folder.join("inner.h"), format!("#define INNER {value}")).unwrap();
        assert_eq!(run(&device, source(0, 0, 0)), (value, false));
    }
    let by_macro = || {
        Source::new(format!("#include NAME\n{GIVES_VALUE}"))
            .define("NAME", "<inner.h>")
            .define("VALUE", "INNER")
            .include_path(&first)
    };
    assert_eq!([run(&device, by_macro()), run(&device, by_macro())], [(3, false); 2]);
}

fn a_damaged_or_unusable_cache_is_a_miss(target: &Target) {
    let folder = tempfile::tempdir().unwrap();
    let device = open(target, &KernelCache::at(&folder));
    run(&device, giving(4));
    let entry = entries(folder.path()).remove(0);
    let whole = fs::read(&entry).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    for damaged in [&whole[..whole.len() - 1], &flipped] {
        fs::write(&entry, damaged).unwrap();
        assert_eq!([run(&device, giving(4)), run(&device, giving(4))], [(4, false), (4, true)]);
    }
    // Neither can be written, even by root.
    fs::remove_file(&entry).and_then(|()| fs::create_dir(&entry)).unwrap();
    assert_eq!((run(&device, giving(4)), entries(folder.path())), ((4, false), vec![entry]));
    assert_eq!(run(&open(target, &KernelCache::at("/proc/self/cache")), giving(4)), (4, false));
}

fn code_is_never_taken_from_where_another_user_can_write(target: &Target) -> Result<(), Skip> {
    #[cfg(not(unix))]
    return Err(Skip("it sets Unix permissions"));
    #[cfg(unix)]
    {
        use std::os::unix::fs::PermissionsExt;
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("cache");
        let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
        let cache = KernelCache::at(&folder);
        let device = open(target, &cache);
        run(&device, giving(5));
        let entry = entries(&folder).remove(0);
        assert_eq!((mode(&folder), mode(&entry)), (0o700, 0o600));
        for (path, open) in [(&entry, 0o606), (&folder, 0o770)] {
            fs::set_permissions(path, fs::Permissions::from_mode(open)).unwrap();
            assert_eq!(run(&device, giving(5)), (5, false));
        }
        crate::refused(cache.size(), gpu_runtime::ErrorKind::Io, &["another user can write it"]);
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o500)).unwrap();
        assert_eq!(run(&device, giving(5)), (5, true));
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o700)).unwrap();
    }
    Ok(())
}

fn past_its_limit_the_least_recently_used_go(target: &Target) {
    let folder = tempfile::tempdir().unwrap();
    let cache = KernelCache::at(&folder);
    run(&open(target, &cache), giving(1));
    let limit = cache.size().unwrap() * 5 / 2;
    let device = open(target, &cache.clone().limit(limit));
    let hits = [2, 1, 3, 1, 3, 2].map(|value| run(&device, giving(value)).1);
    assert_eq!(
        (hits, cache.size().unwrap() <= limit),
        ([false, true, false, true, true, false], true)
    );
}

fn eight_processes_share_a_cold_cache(target: &Target) {
    let folder = tempfile::tempdir().unwrap();
    let start = || {
        crate::processes::child(target, "compile")
            .env("GPU_RUNTIME_CACHE", folder.path())
            .spawn()
            .unwrap()
    };
    for child in [(); 8].map(|()| start()) {
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success() && output.stdout.starts_with(b"8 "), "{output:?}");
    }
    assert_eq!(entries(folder.path()).len(), 1);
    assert_eq!(start().wait_with_output().unwrap().stdout, b"8 true\ndone\n");
    let off = crate::processes::child(target, "compile")
        .env("GPU_RUNTIME_CACHE", " Off ")
        .output()
        .unwrap();
    assert_eq!(off.stdout, b"8 false\ndone\n");
}

pub fn compile_in_child(selector: &str) {
    let (value, cached) = run(&Device::open(selector).unwrap(), giving(8));
    println!("{value} {cached}");
}
