//! The trace that `GPU_RUNTIME_TRACE` writes. A process has one trace, so each case runs a child.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use gpu_runtime::{Device, Grid, Kernel, Stream, profile};
use gpu_tests::{Case, Skip, Target, cases, eventually};
use serde_json::Value;

use crate::host_backend::needs_host;
use crate::kernels::kernel;
use crate::processes::{assert_prints_done, child};

const LEN: usize = 4096;
const AWKWARD_NAME: &str = "\"quoted\", \\ \n\t\0 \u{1b}[2J ]} é 核";

fn adder(device: &Device, name: &str) -> Kernel {
    let source = format!(
        "KERNEL void {name}(GLOBAL u32* out, GLOBAL const u32* in) {{ out[global_id(0)] += in[global_id(0)]; }}"
    );
    kernel(device, &source)
}

fn grid() -> Grid {
    Grid::new([LEN / 64], [64])
}

/// Uploads on one stream, computes on a second, and copies and downloads on a third. The device is never closed.
pub fn use_three_streams(selector: &str) {
    let device = Device::open(selector).unwrap();
    let [produce, consume] = ["produce", "consume"].map(|name| adder(&device, name));
    let [first, second, third]: [Stream; 3] = [(); 3].map(|()| device.new_stream().unwrap());
    let [mut input, mut middle, mut output] = [(); 3].map(|()| first.alloc::<u32>(LEN).unwrap());
    first.copy(&mut input, &[3; LEN]).unwrap();
    second.fill(&mut middle, 0).unwrap();
    // SAFETY: each buffer has an element for each item.
    unsafe { second.launch(&produce, grid(), (&mut middle, &input)) }.unwrap();
    let mut builder = third.new_graph();
    builder.copy(&mut output, &middle).unwrap();
    // SAFETY: as above.
    unsafe { builder.launch(&consume, grid(), (&mut output, &middle)) }.unwrap();
    third.replay(&builder.build().unwrap()).unwrap();
    first.wait(&third.record().unwrap()).unwrap();
    first.run_on_host(|| {}).ok();
    let range = profile::range(AWKWARD_NAME);
    first.foreign().null_stream(false).run(|_| Ok(())).unwrap();
    drop(range);
    assert_eq!(third.download(&output).unwrap(), [6; LEN]);
    device.synchronize().unwrap();
    std::mem::forget(device);
}

pub fn launch_for_ever(selector: &str) {
    let device = Device::open(selector).unwrap();
    let stream = device.stream();
    let again = adder(&device, "again");
    let mut output = stream.zeros::<u32>(LEN).unwrap();
    let input = stream.zeros::<u32>(LEN).unwrap();
    loop {
        // SAFETY: each buffer has an element for each item.
        unsafe { stream.launch(&again, grid(), (&mut output, &input)) }.unwrap();
        stream.synchronize().unwrap();
    }
}

pub fn enqueue_a_long_backlog(selector: &str) {
    let stream = Device::open(selector).unwrap().stream();
    let mut buffer = stream.alloc::<u8>(1).unwrap();
    let pause = stream.pause().unwrap();
    (0..20_000).for_each(|_| stream.fill(&mut buffer, 1).unwrap());
    pause.resume().unwrap();
}

fn traced(target: &Target, scenario: &str, path: &Path) -> Command {
    let mut command = child(target, scenario);
    command.env("GPU_RUNTIME_TRACE", path);
    command
}

fn events(path: &Path) -> Vec<Value> {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

fn with<'a>(events: &'a [Value], key: &str, value: &str) -> Vec<&'a Value> {
    events.iter().filter(|event| event[key] == value).collect()
}

/// Returns when a slice starts and ends, in nanoseconds.
fn time(slice: &Value) -> (u64, u64) {
    let [start, duration] =
        ["ts", "dur"].map(|key| (slice[key].as_f64().unwrap() * 1e3).round() as u64);
    (start, start + duration)
}

fn a_trace_has_each_operation_and_wait_of_three_streams(target: &Target) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("trace.json");
    fs::write(&path, "an older and longer file ".repeat(10_000)).unwrap();
    assert_prints_done(&mut traced(target, "three-streams", &path));
    let events = events(&path);
    let on = |stream: &str| -> Vec<&Value> {
        let track = events.iter().find(|it| it["args"]["name"] == stream).unwrap();
        events.iter().filter(|it| it["ph"] == "X" && it["tid"] == track["tid"]).collect()
    };
    // Stream 1 is the device's shared stream.
    let [first, second, third] = ["stream 2", "stream 3", "stream 4"].map(on);
    let names = |slices: &[&Value]| -> Vec<String> {
        slices.iter().map(|it| it["name"].as_str().unwrap().to_owned()).collect()
    };
    let mut expected =
        vec!["upload", "wait for consume on stream 4", "host function", AWKWARD_NAME];
    expected.retain(|&it| it != "host function" || target.open().info().can_pause_streams());
    assert_eq!(names(&first), expected);
    assert_eq!(names(&second), ["fill", "wait for upload on stream 2", "produce"]);
    assert_eq!(
        names(&third),
        ["wait for produce on stream 3", "copy on the device", "consume", "download"]
    );

    let cause = |wait: &Value| wait["args"]["cause"].as_str().unwrap().to_owned();
    assert_eq!(
        cause(second[1]),
        "the next operation reads 16384 bytes that `upload` on stream 2 writes"
    );
    assert_eq!(
        cause(third[0]),
        "the next operation reads 16384 bytes that `produce` on stream 3 writes"
    );
    assert_eq!(cause(first[1]), "the program asked for it");
    for copy in [first[0], second[0], third[1], third[3]] {
        assert_eq!(copy["args"]["bytes"], LEN * 4);
        let (start, end) = time(copy);
        let rate = (LEN * 4) as f64 / (end - start).max(1) as f64;
        assert!((copy["args"]["GB/s"].as_f64().unwrap() - rate).abs() < 0.001, "{copy}");
    }
    for launch in [second[2], third[2]] {
        assert_eq!((&launch["cat"], &launch["args"]["items"]), (&"kernel".into(), &LEN.into()));
    }
    for stream in [&first, &second, &third] {
        assert!(stream.windows(2).all(|pair| time(pair[0]).1 <= time(pair[1]).0), "{stream:?}");
    }
    assert!(time(first[0]).0 <= time(second[2]).1 && time(second[2]).0 <= time(third[2]).1);
    let arrows =
        |phase| with(&events, "ph", phase).iter().map(|it| it["tid"].clone()).collect::<Vec<_>>();
    let tracks = |streams: [&[&Value]; 3]| streams.map(|it| it[0]["tid"].clone());
    assert_eq!(arrows("s"), tracks([&first, &second, &third]));
    assert_eq!(arrows("f"), tracks([&second, &third, &first]));

    assert!(
        with(&events, "name", "device pool")[0]["args"]["bytes"].as_u64() >= Some(LEN as u64 * 4)
    );
    assert_eq!(with(&events, "cat", "range")[0]["name"], AWKWARD_NAME);
    assert!(names(&with(&events, "cat", "call")).contains(&"compile".to_owned()));
}

fn a_killed_process_leaves_a_trace_and_a_second_process_writes_its_own(
    target: &Target,
) -> Result<(), Skip> {
    needs_host(target)?;
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("trace.json");
    let mut first = traced(target, "launch-for-ever", &path).spawn().unwrap();
    let has_launched =
        eventually(|| fs::read_to_string(&path).is_ok_and(|it| it.contains("\"again\"")));
    let second = traced(target, "three-streams", &path).spawn().unwrap();
    let own_path = folder.path().join(format!("trace.{}.json", second.id()));
    let second = second.wait_with_output();
    first.kill().and_then(|()| first.wait()).unwrap();
    assert!(has_launched && second.unwrap().status.success());
    assert_eq!(with(&events(&own_path), "name", "produce").len(), 1);

    // The signal may have come in the middle of a write, which can cut the last line short.
    let text = fs::read_to_string(&path).unwrap();
    let whole_lines = text.rsplit_once('\n').unwrap().0.trim_end_matches([',', ']']);
    let events: Vec<Value> = serde_json::from_str(&format!("{whole_lines}]")).unwrap();
    assert!(
        !with(&events, "name", "again").is_empty() && with(&events, "name", "produce").is_empty()
    );
    Ok(())
}

fn a_long_backlog_is_counted_and_not_kept(target: &Target) -> Result<(), Skip> {
    needs_host(target)?;
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("trace.json");
    assert_prints_done(&mut traced(target, "long-backlog", &path));
    let events = events(&path);
    let left_out =
        with(&events, "name", "left out").last().unwrap()["args"]["operations"].as_u64().unwrap();
    let kept = with(&events, "name", "fill").len() as u64;
    assert_eq!(
        (kept + with(&events, "name", "pause").len() as u64, kept + left_out),
        (16_384, 20_000)
    );
    Ok(())
}

fn a_trace_that_cannot_be_written_is_reported_once(target: &Target) -> Result<(), Skip> {
    needs_host(target)?;
    let assert_one_warning = |command: &mut Command, cause: &str| {
        let output = command.stdout(Stdio::piped()).output().unwrap();
        let warnings = String::from_utf8(output.stderr).unwrap();
        assert_eq!(
            (&output.stdout[..], warnings.lines().count()),
            (&b"done\n"[..], 1),
            "{warnings}"
        );
        assert!(
            warnings.contains("GPU_RUNTIME_TRACE: cannot write") && warnings.contains(cause),
            "{warnings}"
        );
    };
    let folder = tempfile::tempdir().unwrap();
    let missing = folder.path().join("missing/trace.json");
    assert_one_warning(&mut traced(target, "three-streams", &missing), "No such file");
    assert_one_warning(&mut traced(target, "three-streams", folder.path()), "directory");

    // A limit on the size of files stands in for a disk that fills up. What was written before still opens.
    let path = folder.path().join("trace.json");
    let program = traced(target, "long-backlog", &path);
    let mut limited = gpu_tests::command(Path::new("sh"));
    limited.args(["-c", "trap '' XFSZ; ulimit -f 16; exec \"$@\"", "sh"]);
    limited.arg(program.get_program()).args(program.get_args()).env("GPU_RUNTIME_TRACE", &path);
    assert_one_warning(&mut limited, "File too large");
    assert_eq!(events(&path)[0]["args"]["version"], 1);
    Ok(())
}

pub const CASES: &[Case] = cases![
    a_trace_has_each_operation_and_wait_of_three_streams,
    a_killed_process_leaves_a_trace_and_a_second_process_writes_its_own,
    a_long_backlog_is_counted_and_not_kept,
    a_trace_that_cannot_be_written_is_reported_once,
];
