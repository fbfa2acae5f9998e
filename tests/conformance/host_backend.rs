//! The host backend in an awkward process: seeded generators, ignored signals, low limits and long backlogs.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use gpu_runtime::{Device, ErrorKind, Grid, KernelCache, Layout, RawMemory, Source};
use gpu_tests::{Case, Skip, Stall, Target, cases};

use crate::cache::giving;
use crate::compiling::output;
use crate::kernels::kernel;
use crate::processes::{assert_silent_success, child};
use crate::{MIB, refused};

pub fn needs_host(target: &Target) -> Result<(), Skip> {
    if target.name == "host" { Ok(()) } else { Err(Skip("the case tests only the host backend")) }
}

/// Writes a shell script that can be run.
pub fn write_script(path: &Path, body: &str) {
    fs::write(path, format!("#!/bin/sh\n{body}\n")).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o700)).unwrap();
}

fn uncached_host() -> Device {
    Device::builder().select("host").kernel_cache(KernelCache::off()).open().unwrap()
}

fn value(device: &Device, source: Source) -> i32 {
    output(device, &device.compile(source).unwrap().kernel("k").unwrap())
}

/// Sets a soft limit of this process, and returns the previous limit.
fn set_limit(resource: i32, soft: u64) -> u64 {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both calls take a pointer to a local.
    unsafe {
        assert_eq!(libc::getrlimit(resource as _, &mut limit), 0);
        assert_eq!(libc::setrlimit(resource as _, &libc::rlimit { rlim_cur: soft, ..limit }), 0);
    }
    limit.rlim_cur
}

/// Returns the address space and the resident memory of this process, in bytes.
fn memory_in_use() -> [usize; 2] {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    ["VmSize:", "VmRSS:"].map(|name| {
        let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
        line.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
    })
}

pub fn run_out_of_descriptors() {
    let device = Device::open("host").unwrap();
    let without_descriptors = |call: &dyn Fn() -> gpu_runtime::Result<()>| {
        let before = set_limit(libc::RLIMIT_NOFILE as _, 0);
        let error = call().unwrap_err();
        set_limit(libc::RLIMIT_NOFILE as _, before);
        assert!(error.to_string().contains("Too many open files"), "{error}");
    };
    without_descriptors(&|| device.compile(giving(19)).map(drop));
    let kernel = device.compile(giving(19)).unwrap().kernel("k").unwrap();
    let out = device.stream().zeros::<i32>(1).unwrap();
    // SAFETY: one item writes the one element.
    without_descriptors(&|| unsafe {
        device.stream().launch(&kernel, Grid::new([1], [1]), (&out,))
    });
    assert_eq!(output(&device, &kernel), 19);
    assert!(device.compile(giving(19)).unwrap().was_cached());
}

/// Makes a strided copy, which would normally use the built-in kernels.
pub fn copy_a_box() {
    let stream = Device::open("host").unwrap().stream();
    let cube = stream.upload(&(0..64).collect::<Vec<u32>>()).unwrap();
    let mut column = stream.zeros::<u32>(8).unwrap();
    let from = cube.as_view().into_rect(Layout::new([4, 4, 4])).unwrap().cuboid(..1, ..2, ..);
    let to = column.as_view_mut().into_rect(Layout::new([1, 2, 4]));
    stream.copy_rect(to.unwrap(), from.unwrap()).unwrap();
    assert_eq!(stream.download(&column).unwrap(), [0, 4, 16, 20, 32, 36, 48, 52]);
}

pub fn ignore_children() {
    // SAFETY: ignoring a signal installs no handler.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_IGN) };
    let device = Device::open("host").unwrap();
    let version = std::env::var("COMPILER_VERSION").unwrap();
    if version.contains("clang") {
        refused(device.compile(giving(20)), ErrorKind::Unsupported, &["SIGCHLD"]);
        return;
    }
    assert_eq!(value(&device, giving(20)), 20);
    assert!(device.compile(giving(20)).unwrap().was_cached());
    refused(device.compile("KERNEL void k() { undeclared; }"), ErrorKind::Compile, &["undeclared"]);
    let unlinked = "int absent(); KERNEL void k(int* out) { *out = absent(); }";
    refused(device.compile(unlinked), ErrorKind::Compile, &["absent"]);
}

pub fn limit_the_address_space() {
    let device = Device::open("host").unwrap();
    let reverse = kernel(
        &device,
        "
        KERNEL void reverse(GLOBAL u32* out) {
            SHARED u32 tile[1024];
            volatile u32 kept[8192];
            kept[local_id(0) * 8] = tile[local_id(0)] = local_id(0);
            group_barrier();
            out[global_id(0)] = tile[local_size(0) - 1 - local_id(0)] + kept[local_id(0) * 8];
        }",
    );
    let stream = device.stream();
    let mut out = stream.zeros::<u32>(64 * 1024).unwrap();
    // Each thread's first allocation may reserve an arena, so all of them run before the limit is set.
    // SAFETY: there is an element for each item.
    unsafe { stream.launch(&reverse, Grid::new([1024], [1]), (&mut out,)) }.unwrap();
    stream.synchronize().unwrap();
    set_limit(libc::RLIMIT_AS as _, (memory_in_use()[0] + 700 * MIB) as u64);
    for size in [1024, 64, 1024] {
        // SAFETY: there is an element for each item.
        unsafe { stream.launch(&reverse, Grid::new([64], [size]), (&mut out,)) }.unwrap();
        let sums = stream.download(&out).unwrap();
        assert!(sums[..64 * size].iter().all(|&sum| sum as usize == size - 1));
    }
    stream.zeros::<u8>(128 * MIB).unwrap();
}

pub fn enqueue_behind_a_pause() {
    let stream = Device::open("host").unwrap().stream();
    let mut buffer = stream.zeros::<u32>(1024).unwrap();
    let pause = stream.pause().unwrap();
    let [_, before] = memory_in_use();
    (0..100_000).for_each(|value| stream.fill(&mut buffer, value).unwrap());
    let each = memory_in_use()[1].saturating_sub(before) / 100_000;
    pause.resume().unwrap();
    assert_eq!(stream.get(&buffer, 1023).unwrap(), 99_999);
    assert!(each < 1024, "a queued fill takes {each} bytes");
}

pub const CASES: &[Case] = cases![
    a_seeded_generator_does_not_mix_up_modules,
    instances_of_one_template_in_two_modules_share_no_variable,
    an_include_does_not_climb_into_the_temporary_folder,
    running_out_of_descriptors_is_not_remembered,
    an_ignored_sigchld_is_survived_or_named,
    cxx_may_be_a_relative_path_and_its_failures_name_their_cause,
    a_copy_needs_no_temporary_folder_though_its_kernel_is_cached,
    barriers_work_in_a_small_address_space,
    a_queued_fill_is_small,
    enqueueing_stays_a_bounded_way_ahead_of_running,
    any_amount_of_work_can_wait_behind_a_pause_or_a_host_function,
    work_can_pile_up_behind_a_kernel_that_waits_for_the_program,
];

fn a_seeded_generator_does_not_mix_up_modules(target: &Target) {
    let device = target.open();
    let source = |value| {
        Source::new("#include \"value.h\"\nKERNEL void k(GLOBAL i32* out) { *out = VALUE; }")
            .header("value.h", format!("#define VALUE {value}"))
    };
    let kernels = [201, 202].map(|value| {
        fastrand::seed(42);
        device.compile(source(value)).unwrap().kernel("k").unwrap()
    });
    let outputs = kernels.each_ref().map(|kernel| {
        fastrand::seed(42);
        output(&device, kernel)
    });
    assert_eq!(outputs, [201, 202]);
}

fn instances_of_one_template_in_two_modules_share_no_variable(target: &Target) -> Result<(), Skip> {
    needs_host(target)?;
    let device = target.open();
    let text =
        "template <class T> KERNEL void k(T* out) { static volatile T kept = VALUE; *out = kept; }";
    let kernels = [1, 2].map(|value| {
        device
            .compile(Source::new(text).define("VALUE", value).instantiate("k<int>"))
            .unwrap()
            .kernel("k<int>")
            .unwrap()
    });
    assert_eq!(kernels.each_ref().map(|kernel| output(&device, kernel)), [1, 2]);
    Ok(())
}

fn an_include_does_not_climb_into_the_temporary_folder(target: &Target) -> Result<(), Skip> {
    needs_host(target)?;
    let stray = tempfile::NamedTempFile::new().unwrap();
    let root = tempfile::tempdir().unwrap();
    let name = stray.path().file_name().unwrap().to_str().unwrap();
    fs::write(&stray, "#define VALUE 1").unwrap();
    fs::write(root.path().join(name), "#define VALUE 2").unwrap();
    fs::create_dir(root.path().join("kernels")).unwrap();
    let source = Source::new(format!("#include \"../{name}\"\n{}", crate::compiling::GIVES_VALUE));
    assert_eq!(value(&uncached_host(), source.include_path(root.path().join("kernels"))), 2);
    Ok(())
}

fn running_out_of_descriptors_is_not_remembered(target: &Target) -> Result<(), Skip> {
    needs_host(target)?;
    assert_silent_success(target, "descriptors");
    Ok(())
}

fn an_ignored_sigchld_is_survived_or_named(target: &Target) -> Result<(), Skip> {
    needs_host(target)?;
    let version = gpu_tests::command("c++".as_ref()).arg("--version").output().unwrap().stdout;
    let mut command = child(target, "ignore-children");
    let output = command
        .env_remove("CXX")
        .env("COMPILER_VERSION", String::from_utf8(version).unwrap())
        .output()
        .unwrap();
    assert_eq!(output.stdout, b"done\n", "{}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

fn cxx_may_be_a_relative_path_and_its_failures_name_their_cause(
    target: &Target,
) -> Result<(), Skip> {
    needs_host(target)?;
    let folder = tempfile::tempdir().unwrap();
    write_script(&folder.path().join("wrapper"), "exec c++ \"$@\"");
    write_script(&folder.path().join("my wrapper"), "exec c++ \"$@\"");
    write_script(&folder.path().join("killed"), "kill -9 $$");
    fs::write(folder.path().join("plain"), "").unwrap();
    let compile = |compiler: &str| {
        let mut command = child(target, "compile");
        let output = command
            .current_dir(&folder)
            .env("CXX", compiler)
            .env("GPU_RUNTIME_CACHE", "off")
            .output()
            .unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    for compiler in ["./wrapper", "sh ./wrapper -O1", "./my wrapper"] {
        assert_eq!(compile(compiler), "8 false\ndone\n", "{compiler}");
    }
    for (compiler, cause, advises) in [
        ("./absent", "No such file", true),
        ("./plain", "Permission denied", false),
        ("./killed", "SIGKILL", false),
    ] {
        let said = compile(compiler);
        assert!(said.contains(cause) && said.contains("install one") == advises, "{said}");
    }
    Ok(())
}

fn a_copy_needs_no_temporary_folder_though_its_kernel_is_cached(
    target: &Target,
) -> Result<(), Skip> {
    needs_host(target)?;
    assert_silent_success(target, "no-scratch");
    let output = child(target, "no-scratch").env("TMPDIR", "/no/such/folder").output().unwrap();
    assert_eq!(output.stdout, b"done\n", "{}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

fn barriers_work_in_a_small_address_space(target: &Target) -> Result<(), Skip> {
    needs_host(target)?;
    if !cfg!(target_os = "linux") {
        return Err(Skip("it reads /proc"));
    }
    assert_silent_success(target, "address-space");
    Ok(())
}

fn a_queued_fill_is_small(target: &Target) -> Result<(), Skip> {
    needs_host(target)?;
    if !cfg!(target_os = "linux") {
        return Err(Skip("it reads /proc"));
    }
    assert_silent_success(target, "backlog");
    Ok(())
}

fn enqueueing_stays_a_bounded_way_ahead_of_running(target: &Target) -> Result<(), Skip> {
    needs_host(target)?;
    let device = target.open();
    let slow = kernel(
        &device,
        "KERNEL void k(GLOBAL u32* n) { for (volatile u32 i = 0; i < 20000; i = i + 1) {} ++*n; }",
    );
    let stream = device.stream();
    let follower = device.new_stream().unwrap();
    let mut count = stream.zeros::<u32>(1).unwrap();
    let mut other = follower.zeros::<u32>(1).unwrap();
    let mut enqueue = |times| {
        for _ in 0..times {
            // SAFETY: one item writes the one element.
            unsafe { stream.launch(&slow, Grid::new([1], [1]), (&mut count,)) }.unwrap();
        }
    };
    enqueue(10_000);
    let early = stream.record().unwrap();
    enqueue(20_000);
    assert!(early.is_complete().unwrap());

    // A stream that waits for a running one is held back too.
    let late = stream.record().unwrap();
    follower.wait(&late).unwrap();
    (0..20_000).for_each(|value| follower.fill(&mut other, value).unwrap());
    assert!(late.is_complete().unwrap());
    assert_eq!(stream.get(&count, 0).unwrap(), 30_000);
    Ok(())
}

fn any_amount_of_work_can_wait_behind_a_pause_or_a_host_function(
    target: &Target,
) -> Result<(), Skip> {
    needs_host(target)?;
    let device = target.open();
    let [first, second, third] = [(); 3].map(|()| device.new_stream().unwrap());
    let enqueue_on_all = || {
        second.wait(&first.record().unwrap()).unwrap();
        third.wait(&second.record().unwrap()).unwrap();
        [&first, &second, &third].map(|stream| {
            let mut buffer = stream.zeros::<u32>(1).unwrap();
            (0..200_000).for_each(|value| stream.fill(&mut buffer, value).unwrap());
            buffer
        })
    };
    let stall = Stall::new(&first)?;
    let behind_pause = enqueue_on_all();
    stall.release();
    let (release, released) = std::sync::mpsc::channel::<()>();
    first.run_on_host(move || _ = released.recv()).unwrap();
    let behind_function = enqueue_on_all();
    drop(release);
    for buffer in behind_pause.iter().chain(&behind_function) {
        assert_eq!(first.get(buffer, 0).unwrap(), 199_999);
    }
    Ok(())
}

fn work_can_pile_up_behind_a_kernel_that_waits_for_the_program(
    target: &Target,
) -> Result<(), Skip> {
    needs_host(target)?;
    let device = target.open();
    let waits = kernel(
        &device,
        "KERNEL void k(const u32* flag) { while (!__atomic_load_n(flag, __ATOMIC_ACQUIRE)) {} }",
    );
    let stream = device.stream();
    let flag = std::sync::atomic::AtomicU32::new(0);
    let mut buffer = stream.zeros::<u32>(1).unwrap();
    // SAFETY: the flag outlives its buffer, and is accessed only atomically.
    let adopted =
        unsafe { stream.adopt::<u32>(RawMemory::Address(flag.as_ptr() as u64), 1, ()) }.unwrap();
    // SAFETY: the kernel ends once the flag is set.
    unsafe { stream.launch(&waits, Grid::new([1], [1]), (&adopted,)) }.unwrap();
    (0..20_000).for_each(|value| stream.fill(&mut buffer, value).unwrap());
    flag.store(1, std::sync::atomic::Ordering::Release);
    assert_eq!(stream.get(&buffer, 0).unwrap(), 19_999);
    Ok(())
}
