//! The `histogram` example, run as a user runs it.

use std::io::Write;
use std::path::Path;
use std::process::Stdio;

use gpu_tests::{Case, Skip, Target, cases, sibling_binary};

use crate::{MIB, noise};

/// Runs the example, and returns whether it succeeded, its standard output, and its standard error.
fn histogram(device: &str, file: &Path, flags: &[&str]) -> (bool, String, String) {
    let mut command = gpu_tests::command(&sibling_binary("histogram-under-test"));
    let output = command.env("GPU_RUNTIME_DEVICE", device).arg(file).args(flags).output().unwrap();
    (
        output.status.success(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

fn run_on(target: &Target, bytes: &[u8], flags: &[&str]) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let (succeeded, out, err) = histogram(target.selector, file.path(), flags);
    assert!(succeeded, "{err}");
    out
}

fn counts_of(bytes: &[u8]) -> String {
    let mut counts = [0u64; 256];
    bytes.iter().for_each(|&byte| counts[usize::from(byte)] += 1);
    counts.map(|count| format!("{count}\n")).concat()
}

fn assert_counts(target: &Target, bytes: &[u8]) {
    assert_eq!(run_on(target, bytes, &["--counts"]), counts_of(bytes));
}

pub const CASES: &[Case] = cases![
    counts_empty_short_and_odd_files,
    counts_a_file_of_several_chunks,
    counts_standard_input_and_a_pipe,
    prints_the_device_a_chart_and_each_stage,
    names_a_bad_file_or_device,
];

fn counts_empty_short_and_odd_files(target: &Target) {
    [0, 5, 100_003].into_iter().for_each(|len| assert_counts(target, &noise(len, 5)));
}

fn counts_a_file_of_several_chunks(target: &Target) -> Result<(), Skip> {
    target.needs_speed()?;
    assert_counts(target, &noise(130 * MIB + 3, 6));
    Ok(())
}

fn counts_standard_input_and_a_pipe(target: &Target) {
    for (name, len) in [("-", 0), ("-", 100_003), ("/dev/stdin", 5)] {
        let bytes = noise(len, 7);
        let mut command = gpu_tests::command(&sibling_binary("histogram-under-test"));
        command.env("GPU_RUNTIME_DEVICE", target.selector).args(["--counts", name]);
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        child.stdin.take().unwrap().write_all(&bytes).unwrap();
        assert_eq!(
            String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap(),
            counts_of(&bytes)
        );
    }
}

fn prints_the_device_a_chart_and_each_stage(target: &Target) {
    let out = run_on(target, &[b'a'; 100_000], &[]);
    for expected in
        [&target.open().info().to_string(), "60-6f  ########", "100000", "read", "count", "GB/s"]
    {
        assert!(out.contains(expected), "`{expected}` is missing from:\n{out}");
    }
}

fn names_a_bad_file_or_device(target: &Target) {
    let folder = tempfile::tempdir().unwrap();
    for path in [&folder.path().join("no such file"), folder.path()] {
        let (succeeded, out, err) = histogram(target.selector, path, &["--counts"]);
        assert!(!succeeded && out.is_empty() && err.contains(path.to_str().unwrap()), "{err}");
    }
    let (succeeded, _, err) = histogram("cdua", &std::env::current_exe().unwrap(), &[]);
    assert!(
        !succeeded
            && ["GPU_RUNTIME_DEVICE", "`cdua`", target.backend].iter().all(|it| err.contains(it)),
        "{err}"
    );
}
