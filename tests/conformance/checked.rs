//! Checked mode: each kind of bug is reported with its place, and the process goes on.

use std::{env, process};

use gpu_runtime::{
    Buffer, ByValue, Device, Error, ErrorKind, Grid, Kernel, KernelArgs, RawMemory, SharedArray,
    Source, Stream,
};
use gpu_tests::{Case, Skip, Target, cases};

use crate::host_backend::needs_host;
use crate::processes::{assert_prints_done, child};
use crate::refused;

const BUGS: &str = include_str!("../kernels/bugs.c");

fn needs_checks(target: &Target) -> Result<(), Skip> {
    if cfg!(target_os = "linux") { needs_host(target) } else { Err(Skip("it needs Linux")) }
}

fn open() -> Device {
    Device::builder().select("host").check_kernels(true).open().unwrap()
}

fn load(device: &Device, name: &str) -> Kernel {
    device.compile(Source::new(BUGS)).unwrap().kernel(name).unwrap()
}

/// Returns the file and the line that has the comment `mark`.
fn line(mark: &str) -> String {
    let index = BUGS.lines().position(|line| line.ends_with(&format!("// {mark}"))).unwrap();
    format!("kernel.c:{}", index + 1)
}

/// Launches two groups of 64 items, and waits for them.
fn run(stream: &Stream, name: &str, args: impl KernelArgs) -> Result<(), Error> {
    // SAFETY: the checks stop each of these kernels before its bug does harm.
    unsafe { stream.launch(&load(stream.device(), name), Grid::new([2], [64]), args) }.unwrap();
    stream.synchronize()
}

/// Asserts that `outcome` is a fault of that name, in that item and on the kernel's marked line.
#[track_caller]
fn assert_fault(outcome: Result<(), Error>, kernel: &str, name: &str, item: &str, words: &[&str]) {
    assert_eq!(outcome.as_ref().unwrap_err().name(), Some(name), "{outcome:?}");
    let start = format!("kernel `{kernel}`, item {item} at ");
    refused(outcome, ErrorKind::KernelFault, &[&[&start[..], &line(kernel)], words].concat());
}

#[track_caller]
fn expect(kernel: &str, n: i64, name: &str, item: &str, words: &[&str]) {
    let stream = open().stream();
    let mut out = stream.zeros::<u32>(128).unwrap();
    let input = stream.zeros::<u32>(128).unwrap();
    assert_fault(run(&stream, kernel, (&mut out, &input, n)), kernel, name, item, words);
}

fn an_access_outside_a_buffer_is_reported(target: &Target) -> Result<(), Skip> {
    needs_checks(target)?;
    let outside = |kernel, n, item, words| expect(kernel, n, "OUT_OF_BOUNDS", item, &[words]);
    let past_the_input = "a read of 4 bytes at offset 512 (element 128) of parameter 2 (`in`), which has 512 bytes (128 elements)";
    outside("reads", 1, "63 of group 1", past_the_input);
    outside("reads", -1, "0 of group 0", "offset -4 (element -1) of parameter 2 (`in`)");
    outside("reads", 1 << 32, "0 of group 0", "(element 4294967296) of parameter 2");
    outside("reads", 1 << 60, "0 of group 0", "which is not near any argument");
    outside(
        "writes",
        1,
        "63 of group 1",
        "a write of 4 bytes at offset 512 (element 128) of parameter 1 (`out`)",
    );
    // With a pool, this would be the next buffer's first element.
    outside("writes", 128, "0 of group 0", "(element 128) of parameter 1");
    outside("writes", -1_000_000, "0 of group 0", "(element -1000000) of parameter 1");
    outside("adds_atomically", 2, "62 of group 1", "(element 128) of parameter 1 (`out`)");
    outside("copies", 113, "0 of group 0", "a write of 113 bytes at offset 400");
    outside("returns_a_struct", 0, "32 of group 0", "at offset 512");
    outside("follows_a_wild_pointer", 8, "0 of group 0", "address 0x8,");
    outside("indexes_private", 0, "4 of group 0", "index 4 of an array");
    expect("misaligns", 0, "MISALIGNED_ADDRESS", "0 of group 0", &["multiple of 8", "offset 4 "]);
    expect("updates_const", 0, "WRITE_TO_CONST", "0 of group 0", &["offset 0 ", "2 (`in`)"]);
    Ok(())
}

fn an_access_outside_a_view_is_reported_before_it_happens(target: &Target) -> Result<(), Skip> {
    needs_checks(target)?;
    let fault =
        |outcome, item, words| assert_fault(outcome, "writes", "OUT_OF_BOUNDS", item, &[words]);
    let stream = open().stream();
    let mut memory = vec![0u32; 300];
    // SAFETY: the vector outlives the buffer, and is not used meanwhile.
    let mut whole =
        unsafe { stream.adopt::<u32>(RawMemory::Address(memory.as_mut_ptr() as _), 300, ()) }
            .unwrap();
    let outcome =
        run(&stream, "writes", (whole.slice_mut(50..150).unwrap(), None::<&Buffer<u32>>, 0i64));
    fault(outcome, "36 of group 1", "which has 400 bytes");
    drop(whole);
    assert_eq!(memory, [vec![0; 50], vec![1; 100], vec![0; 150]].concat());

    let stream = open().stream();
    let mut empty = stream.zeros::<u32>(0).unwrap();
    let input = stream.zeros::<u32>(1).unwrap();
    fault(run(&stream, "writes", (&mut empty, &input, 0i64)), "0 of group 0", "null or empty");

    // One half of a buffer runs into the other half, which is an argument too.
    for (n, item) in [(0i64, None), (1, Some("63 of group 1")), (200, Some("0 of group 0"))] {
        let stream = open().stream();
        let mut both = stream.upload(&[[1u32; 128], [2; 128]].concat()).unwrap();
        let (mut out, input) = both.split_at_mut(128).unwrap();
        match (run(&stream, "writes", (&mut out, &input.into_view(), n)), item) {
            (outcome, Some(item)) => fault(outcome, item, "of parameter 1 (`out`), which has 512"),
            (outcome, None) => {
                outcome.unwrap();
                let (out, input) = both.split_at_mut(128).unwrap();
                run(&stream, "reads", (out, input, 0i64)).unwrap();
                assert_eq!(stream.download(&both).unwrap(), [2; 256]);
            }
        }
    }

    // A stored pointer into either half is no overrun.
    let stream = open().stream();
    let mut both = stream.zeros::<u32>(256).unwrap();
    let stored = both.as_view().device_address().unwrap() as i64 + 200 * 4;
    let (out, input) = both.split_at_mut(128).unwrap();
    run(&stream, "follows_a_wild_pointer", (out, input, stored)).unwrap();

    // A growable buffer ends at the length that it has when a graph is replayed.
    for capacity in [1000, 1 << 20] {
        let stream = open().stream();
        let input = stream.zeros::<u32>(1).unwrap();
        let mut growable = stream.alloc_growable::<u32>(capacity).unwrap();
        growable.resize(128).unwrap();
        let mut builder = stream.new_graph();
        let kernel = load(stream.device(), "writes");
        // SAFETY: as in `run`.
        unsafe { builder.launch(&kernel, Grid::new([2], [64]), (&mut growable, &input, 0i64)) }
            .unwrap();
        let graph = builder.build().unwrap();
        let replay = || stream.replay(&graph).and_then(|()| stream.synchronize());
        replay().unwrap();
        growable.resize(100).unwrap();
        fault(replay(), "36 of group 1", "which has 400 bytes");
    }
    Ok(())
}

fn an_access_outside_shared_memory_is_reported(target: &Target) -> Result<(), Skip> {
    needs_checks(target)?;
    let outside = |kernel, n, item, words| expect(kernel, n, "OUT_OF_BOUNDS", item, words);
    let in_helper = format!("{} (called from {})", line("store"), line("overruns_shared"));
    let words = [&in_helper[..], "offset 256 of the shared variable `first`, which has 256 bytes"];
    outside("overruns_shared", 1, "63 of group 0", &words);
    outside("overruns_shared", -1, "0 of group 0", &["offset -4 of the shared variable `first`"]);
    outside("overruns_shared", 1 << 28, "0 of group 0", &["a write of 4 bytes"]);
    outside("indexes_shared", 0, "7 of group 0", &["index 8 of an array"]);
    for (n, item, element) in [(1i64, "63 of group 0", 64), (1000, "0 of group 0", 1000)] {
        let kernel = "overruns_a_shared_array";
        let arrays = SharedArray::<u32>::new(64);
        let outcome = run(&open().stream(), kernel, (arrays, arrays, n));
        let words = format!("(element {element}) of parameter 1 (`left`), which has 256 bytes");
        assert_fault(outcome, kernel, "OUT_OF_BOUNDS", item, &[&words]);
    }
    Ok(())
}

fn bad_arithmetic_and_assertions_are_reported(target: &Target) -> Result<(), Skip> {
    needs_checks(target)?;
    expect("divides", 0, "DIVISION_BY_ZERO", "6 of group 1", &["is `BUG(divides) { out["]);
    expect("takes_a_remainder", 0, "DIVISION_BY_ZERO", "0 of group 0", &[]);
    expect("shifts", 0, "INVALID_SHIFT", "32 of group 0", &["32-bit value is shifted by 32 bits"]);
    expect("shifts", -1, "INVALID_SHIFT", "0 of group 0", &["by -1 bits"]);
    expect("asserts", 0, "FAILED_ASSERTION", "6 of group 1", &["`global_id(0) != 70`"]);
    Ok(())
}

fn a_barrier_that_some_items_miss_is_reported(target: &Target) -> Result<(), Skip> {
    needs_checks(target)?;
    let name = "DIVERGENT_BARRIER";
    expect("returns_early", 0, name, "1 of group 0", &["item 0 finishes without it"]);
    expect("returns_early", 63, name, "0 of group 0", &["item 63 finishes without it"]);
    expect("loops_unevenly", 0, name, "63 of group 0", &["item 0 finishes without it"]);

    let stream = open().stream();
    let none = None::<&Buffer<u32>>;
    let at = |branch| format!("at {} (called from {})", line("wait_here"), line(branch));
    let words = [
        &format!("item 32 of group 0 {}", at("second_branch"))[..],
        &format!("item 0 waits at another {}", at("first_branch")),
        name,
    ];
    refused(
        run(&stream, "waits_in_two_branches", (none, none, 0i64)),
        ErrorKind::KernelFault,
        &words,
    );
    Ok(())
}

fn races_and_unwritten_shared_memory_are_reported(target: &Target) -> Result<(), Skip> {
    needs_checks(target)?;
    let race = |kernel, item, access, other: &str, mark| {
        let other = format!("{other} it at {}", line(mark));
        expect(kernel, 0, "SHARED_MEMORY_RACE", item, &[access, &other]);
    };
    let read = "a read of 4 bytes at offset 0 of the shared variable `values`";
    race("reads_after_a_write", "1 of group 0", read, "item 0 wrote", "earlier_write");
    race(
        "writes_after_a_read",
        "1 of group 0",
        "a write of 4 bytes at offset 4",
        "item 0 read",
        "earlier_read",
    );
    race("writes_twice", "1 of group 0", "`winner`", "item 0 wrote", "writes_twice");
    race("clears_with_no_barrier", "1 of group 0", "`total`", "item 0 wrote", "clears");
    expect(
        "takes_a_shuffle_for_a_barrier",
        0,
        "SHARED_MEMORY_RACE",
        "0 of group 0",
        &["item 1 wrote"],
    );

    let name = "UNWRITTEN_SHARED_MEMORY";
    expect(
        "reads_unwritten",
        0,
        name,
        "63 of group 1",
        &["offset 252 of the shared variable `values`"],
    );
    expect("counts_from_nothing", 0, name, "0 of group 0", &["`counts`"]);
    Ok(())
}

fn a_fault_ends_the_groups_that_wait_for_it(target: &Target) -> Result<(), Skip> {
    needs_checks(target)?;
    if target.open().info().compute_units() < 2 {
        return Err(Skip("the two groups must run at once"));
    }
    expect("fails_while_awaited", 0, "OUT_OF_BOUNDS", "0 of group 1", &[]);
    Ok(())
}

fn a_correct_kernel_gives_no_report(target: &Target) -> Result<(), Skip> {
    needs_checks(target)?;
    let binary = open().compile(BUGS).unwrap().binary().to_vec();
    let plain = target.builder().check_kernels(false).open().unwrap();
    for device in [open(), plain.clone()] {
        let stream = device.stream();
        let mut out = stream.upload(&[10u32; 128]).unwrap();
        let held = stream.upload(&[100u32; 64]).unwrap();
        let holder = ByValue(held.as_view().device_address().unwrap());
        let address = out.as_view().device_address().unwrap() as *const u32;
        // SAFETY: the binary is this backend's, and the kernel is correct. Each item reads only its own output.
        unsafe {
            let kernel = device.load_binary(&binary).unwrap().kernel("correct").unwrap();
            let args = (&mut out, address, holder, i32::MIN, -1);
            stream.launch(&kernel, Grid::new([2], [64]), args).unwrap();
        }
        let expected: Vec<u32> =
            (0..128).map(|i| 2 + 10 + 100 + 3 + i % 2 + 64 + 63 * 32).collect();
        assert_eq!(stream.download(&out).unwrap(), expected);
    }
    let unchecked = plain.compile("KERNEL void k() {}").unwrap();
    // SAFETY: the binary is this backend's.
    let loaded = unsafe { open().load_binary(unchecked.binary()) };
    refused(loaded, ErrorKind::InvalidBinary, &["not compiled in checked mode"]);
    Ok(())
}

/// The cases above, again. Clang's instrumentation differs from GCC's.
fn clang_gives_the_same_reports(target: &Target) -> Result<(), Skip> {
    needs_checks(target)?;
    target.only_on_request()?;
    process::Command::new("clang++")
        .arg("--version")
        .output()
        .or(Err(Skip("there is no Clang")))?;
    let mut suite = gpu_tests::command(&env::current_exe().unwrap());
    suite.args(["host::checked::", "--skip=clang", "--skip=variable"]).env("CXX", "clang++");
    let output = suite.env_remove("GPU_RUNTIME_TEST_REQUIRE").output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && printed.contains("a_correct_kernel"), "{printed}");
    Ok(())
}

/// Runs in a child, in which the variable is set.
pub fn fail_and_open_again() {
    let overrun = |device: &Device, n: i64| {
        let stream = device.stream();
        let input = stream.zeros::<u32>(128).unwrap();
        run(&stream, "reads", (&mut stream.zeros::<u32>(128).unwrap(), &input, n))
    };
    let device = Device::open_default().unwrap();
    assert_eq!(device.info().selector(), "host");
    assert!(overrun(&device, 1).unwrap_err().is_fatal());
    refused(device.stream().zeros::<u8>(1), ErrorKind::KernelFault, &["OUT_OF_BOUNDS"]);
    overrun(&Device::open_default().unwrap(), 0).unwrap();
}

fn the_variable_chooses_the_host_and_a_fault_costs_only_the_device(
    target: &Target,
) -> Result<(), Skip> {
    needs_checks(target)?;
    let mut child = child(target, "checked");
    assert_prints_done(child.env("GPU_RUNTIME_CHECK", "1").env_remove("GPU_RUNTIME_DEVICE"));
    let output = child.env("GPU_RUNTIME_CHECK", "maybe").output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("GPU_RUNTIME_CHECK is `maybe`"));
    Ok(())
}

fn another_backend_says_that_it_cannot_check(target: &Target) -> Result<(), Skip> {
    if target.backend == "host" {
        return Err(Skip("the host can check"));
    }
    refused(
        target.builder().check_kernels(true).open(),
        ErrorKind::Unsupported,
        &["only the host"],
    );
    let output = child(target, "exit").env("GPU_RUNTIME_CHECK", "1").output().unwrap();
    let warnings = String::from_utf8_lossy(&output.stderr).matches("are not checked").count();
    assert_eq!((output.status.code(), warnings), (Some(0), 1));
    Ok(())
}

pub const CASES: &[Case] = cases![
    an_access_outside_a_buffer_is_reported,
    an_access_outside_a_view_is_reported_before_it_happens,
    an_access_outside_shared_memory_is_reported,
    bad_arithmetic_and_assertions_are_reported,
    a_barrier_that_some_items_miss_is_reported,
    races_and_unwritten_shared_memory_are_reported,
    a_fault_ends_the_groups_that_wait_for_it,
    a_correct_kernel_gives_no_report,
    clang_gives_the_same_reports,
    the_variable_chooses_the_host_and_a_fault_costs_only_the_device,
    another_backend_says_that_it_cannot_check,
];
