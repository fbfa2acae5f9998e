//! Runs the built `gpu-runtime` command and checks its output.

use std::process::Command;

use serde_json::Value;

/// Runs the command, and returns whether it succeeded, its standard output and its standard error.
fn run(args: &[&str], variables: &[(&str, &str)]) -> (bool, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_gpu-runtime"));
    let output = command
        .args(args)
        .env_remove("GPU_RUNTIME_DEVICE")
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    (
        output.status.success(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

fn succeed(args: &[&str], variables: &[(&str, &str)]) -> String {
    let (succeeded, out, err) = run(args, variables);
    assert!(succeeded, "{out}{err}");
    out
}

#[test]
fn info_gives_each_backend_its_devices_or_a_reason() {
    let report: Value = serde_json::from_str(&succeed(&["info", "--json"], &[])).unwrap();
    let backends = report["backends"].as_array().unwrap();
    let text = succeed(&["info"], &[]);
    assert_eq!(
        backends.iter().map(|backend| &backend["name"]).collect::<Vec<_>>(),
        ["hip", "cuda", "opencl", "host"]
    );
    for backend in backends {
        let shown = backend["devices"][0]["name"]
            .as_str()
            .or(backend["problems"][0]["message"].as_str())
            .unwrap();
        assert!(text.contains(shown), "`{shown}` is missing from:\n{text}");
    }
    assert!(backends[3]["devices"][0]["memory_bytes"].as_u64().unwrap() > 0);
    assert!(
        text.contains(&format!("default device: {}", report["default_device"].as_str().unwrap()))
    );
}

#[test]
fn info_explains_a_default_that_cannot_be_opened() {
    let text = succeed(&["info"], &[("GPU_RUNTIME_DEVICE", "cdua")]);
    assert!(text.contains("default device: none") && text.contains("GPU_RUNTIME_DEVICE"), "{text}");
}

#[test]
fn check_passes_skips_and_fails() {
    assert_eq!(succeed(&["check"], &[]).matches(" ok\n").count(), 4);
    let out = succeed(&["check", "--device", " HOST "], &[("CXX", "no-such-compiler")]);
    assert!(out.contains("kernel   skipped") && out.contains("no-such-compiler"), "{out}");
    let (succeeded, out, err) = run(&["check", "-d", "host"], &[("CXX", "false")]);
    assert!(!succeeded && out.contains("kernel   FAILED") && err.contains("1 of 4"), "{out}{err}");
}

#[test]
fn an_absent_device_is_an_error() {
    for command in ["check", "bench"] {
        let (succeeded, out, err) = run(&[command, "--device", "cuda:99"], &[]);
        assert!(
            !succeeded && out.is_empty() && err.contains("`cuda:99`") && err.contains("host ("),
            "{err}"
        );
    }
}

#[test]
fn bench_gives_a_table_json_and_a_plot() {
    let bench =
        |more: &[&str]| run(&[&["bench", "-d", "host", "--max-size", "1"], more].concat(), &[]);
    let folder = tempfile::tempdir().unwrap();
    let plot = folder.path().join("plot.svg");
    let (succeeded, table, _) = bench(&["--svg", plot.to_str().unwrap()]);
    assert!(
        succeeded
            && ["1 KiB", "1 MiB", "allocate and free", "launch and wait"]
                .iter()
                .all(|label| table.contains(label))
    );
    let svg = std::fs::read_to_string(plot).unwrap();
    assert!(
        svg.starts_with("<svg")
            && ["upload", "download", "1 MiB"].iter().all(|label| svg.contains(label))
    );

    let (succeeded, json, err) =
        bench(&["--json", "--svg", folder.path().join("absent/plot.svg").to_str().unwrap()]);
    assert!(!succeeded && err.contains("absent/plot.svg"), "{err}");
    let report: Value = serde_json::from_str(&json).unwrap();
    assert_eq!(report["transfers"][5]["bytes"], 1 << 20);
    assert!(
        report["transfers"][5]["upload_gb_per_s"].is_f64() && report["launch_queued_us"].is_f64()
    );
}

#[test]
fn replay_runs_a_log_and_names_a_bad_one() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let args = ["replay", "-d", "host", file.path().to_str().unwrap()];
    std::fs::write(&file, "gpu-runtime allocation log 1\nalloc 1 1 device 2048\nfree 1\n").unwrap();
    let out = succeed(&args, &[]);
    assert!(out.contains("2 operations") && out.contains("2.00 KiB in use"), "{out}");
    std::fs::write(&file, "free 1\n").unwrap();
    let (succeeded, _, err) = run(&args, &[]);
    assert!(!succeeded && err.contains(args[3]) && err.contains("line 1"), "{err}");
}

#[test]
fn cache_shows_what_check_compiled_and_clears_it() {
    let folder = tempfile::tempdir().unwrap();
    let variables = [("GPU_RUNTIME_CACHE", folder.path().to_str().unwrap())];
    succeed(&["check", "--device", "host"], &variables);
    assert!(succeed(&["cache"], &variables).contains("KiB in "));
    assert!(succeed(&["cache", "--clear"], &variables).starts_with("0 B in "));
    assert!(succeed(&["cache"], &[("GPU_RUNTIME_CACHE", " Off")]).contains("off"));
}

#[test]
fn compile_prints_each_compilers_signatures_or_errors() {
    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str, text: &str| {
        let path = folder.path().join(name);
        std::fs::write(&path, text).unwrap();
        path.to_str().unwrap().to_owned()
    };
    let variables = [("GPU_RUNTIME_CACHE", "off")];
    file("real.h", "typedef REAL real;");
    let good = file(
        "good.c",
        "#include \"real.h\"\nKERNEL void dot(GLOBAL const real* x, SHARED_ARRAY(float) tile) {}",
    );
    let text = succeed(&["compile", &good, "-DREAL=float"], &variables);
    let host = text.split_once("\nhost (").unwrap().1;
    assert!(host.ends_with("): ok\n    dot(float const*, SHARED_ARRAY(float))\n"), "{text}");
    assert!(
        ["hip", "cuda", "opencl"]
            .iter()
            .all(|name| text.lines().any(|line| line.starts_with(name))),
        "{text}"
    );

    let (succeeded, out, err) = run(&["compile", &good], &variables);
    assert!(
        !succeeded
            && out.contains("failed")
            && out.contains("real.h:1")
            && err.contains("rejected"),
        "{out}{err}"
    );
    let (succeeded, _, err) = run(&["compile", "absent.c"], &variables);
    assert!(!succeeded && err.contains("absent.c"), "{err}");
    let (_, out, _) = run(&["compile", &file("native.CU", "__global__ void k() {}")], &variables);
    assert!(out.contains("host: skipped") && out.contains("CUDA C++"), "{out}");
}
