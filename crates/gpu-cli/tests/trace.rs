//! Runs `gpu-runtime trace` on whole, edited, damaged and foreign files.

use std::fs;
use std::process::Command;

const TRACE: &str = r#"[{"ph":"M","name":"gpu_runtime_trace","pid":1,"args":{"version":1}},
{"ph":"M","name":"process_name","pid":2,"args":{"name":"a device"}},
{"ph":"C","name":"device pool","pid":2,"ts":1.000,"args":{"bytes":2097152}},
{"ph":"C","name":"device pool","pid":2,"ts":2.000,"args":{"bytes":0}},
{"ph":"X","cat":"kernel","name":"short\u001b[2J\n","pid":2,"tid":3,"ts":1.000,"dur":1000.000,"args":{"items":500}},
{"ph":"X","cat":"kernel","name":"long","pid":2,"tid":3,"ts":2000.000,"dur":500.000,"args":{"items":1000000}},
{"ph":"X","cat":"kernel","name":"long","pid":2,"tid":3,"ts":3000.000,"dur":1900.000,"args":{"items":1000000}},
{"ph":"X","cat":"kernel","name":"long","pid":2,"tid":3,"ts":5000.000,"dur":600.000,"args":{"items":1000000}},
{"ph":"X","cat":"library","name":"long","pid":2,"tid":3,"ts":5600.000,"dur":1000.000,"args":{"enqueue us":900}},
{"ph":"X","cat":"copy","name":"upload","pid":2,"tid":3,"ts":6000.000,"dur":100.000,"args":{"bytes":1048576}},
{"ph":"X","cat":"wait","name":"pause","pid":2,"tid":3,"ts":7000.000,"dur":0.000,"args":{"cause":"none"}}
]
"#;

fn command() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_gpu-runtime"));
    command.env_remove("GPU_RUNTIME_TRACE");
    command
}

/// Returns the lines that the command prints for a file, with single spaces, or else its error.
fn table(contents: impl AsRef<[u8]>) -> Result<Vec<String>, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, contents).unwrap();
    let output = command().arg("trace").arg(file.path()).output().unwrap();
    if !output.status.success() {
        assert_eq!((output.status.code(), &output.stdout[..]), (Some(1), &b""[..]));
        return Err(String::from_utf8(output.stderr).unwrap());
    }
    let squeeze = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    Ok(String::from_utf8(output.stdout).unwrap().lines().map(squeeze).collect())
}

#[test]
fn the_tables_add_up_the_slices() {
    let lines = table(TRACE).unwrap();
    let rows: Vec<&str> = lines
        .iter()
        .map(String::as_str)
        .filter(|it| !it.is_empty() && !it.starts_with("Total"))
        .collect();
    let expected = [
        "a device",
        "3.000 60.0% 3 600.0 1900.0 1.000 Gitems/s long",
        "1.000 20.0% 1 1000.0 1000.0 long (slow to enqueue)",
        "1.000 20.0% 1 1000.0 1000.0 0.001 Gitems/s short\\u{1b}[2J\\n",
        "0.100 100.0% 1 100.0 100.0 10.49 GB/s 1.00 MiB upload",
        "0.000 0.0% 1 0.0 0.0 pause",
        "The device pool held at most 2.00 MiB.",
    ];
    assert_eq!(rows, expected);
}

#[test]
fn a_programs_own_trace_is_read() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a trace.json");
    let check = command().args(["check", "--device=host"]).env("GPU_RUNTIME_TRACE", &path).output();
    assert!(check.unwrap().status.success());
    let lines = table(fs::read(&path).unwrap()).unwrap();
    for end in ["(host)", "Kernel or library call", " upload", " download", " compile"] {
        assert!(lines.iter().any(|line| line.ends_with(end)), "`{end}` is missing from {lines:#?}");
    }
}

#[test]
fn a_trace_from_release_0_1_1_is_read() {
    let lines = table(include_bytes!("../../../tests/released/0.1.1/stored/trace.json")).unwrap();
    for row in [
        "5.254 100.0% 1 5254.4 5254.4 3.193 Gitems/s twice",
        "7.982 13.5% 1 7981.9 7981.9 8.41 GB/s 64.00 MiB download",
        "5.330 9.9% 1 5329.7 5329.7 wait for twice on stream 2",
        "The device pool held at most 64.00 MiB.",
    ] {
        assert!(lines.iter().any(|line| line == row), "`{row}` is missing from {lines:#?}");
    }
}

#[test]
fn a_file_that_an_editor_has_saved_gives_the_same_tables() {
    let formatted = format!("{:#}", serde_json::from_str::<serde_json::Value>(TRACE).unwrap());
    for saved in [format!("\u{feff}{TRACE}"), TRACE.replace('\n', "\r\n"), formatted] {
        assert_eq!(table(saved), table(TRACE));
    }
}

#[test]
fn a_file_that_is_cut_short_gives_what_it_has() {
    let cut = TRACE.find("\"upload\"").unwrap();
    for end in [cut, cut + 3, TRACE.len() - 2] {
        let lines = table(&TRACE[..end]).unwrap();
        assert!(
            lines[3].ends_with(" long") && lines.last().unwrap().contains("stops short"),
            "{lines:?}"
        );
    }
}

#[test]
fn any_other_file_is_refused() {
    let utf16: Vec<u8> = TRACE.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let others: [&[u8]; 7] = [
        b"",
        b"text",
        b"[]",
        b"[1]",
        br#"{"traceEvents":[]}"#,
        br#"[{"ph":"X","name":"k"}]"#,
        &utf16,
    ];
    for other in others {
        assert!(table(other).unwrap_err().contains("it is not a trace"));
    }
    assert!(
        table(TRACE.replace("\"version\":1", "\"version\":2"))
            .unwrap_err()
            .contains("has version 2")
    );
    let damaged = table(TRACE.replace("1900.000", "oops")).unwrap_err();
    assert!(damaged.contains("it is damaged") && damaged.contains("line 7"), "{damaged}");
    let missing = command().args(["trace", "no such file"]).output().unwrap();
    assert!(String::from_utf8(missing.stderr).unwrap().contains("cannot read no such file"));
}
