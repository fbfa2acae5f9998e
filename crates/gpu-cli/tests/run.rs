//! Runs programs under `gpu-runtime run`, over a fake driver.
#![cfg(has_run)]

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::LazyLock;

use tempfile::TempDir;

const GPU_RUNTIME: &str = env!("CARGO_BIN_EXE_gpu-runtime");
const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs");
const BOTH_MODES: [&[&str]; 2] = [&["run", "--"], &["run", "--report", "--"]];

/// The folder of the fake driver, and of the programs that are built on it.
static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("run");
    fs::create_dir_all(&folder).unwrap();
    let compile = |source: &str, output: &str, flags: &[&str]| {
        let mut cc = Command::new("cc");
        cc.args(["-std=gnu11", "-O1", "-Wall", "-Werror", "-fPIC", "-pthread", "-o", output]);
        succeed(
            cc.current_dir(&folder).arg(Path::new(PROGRAMS).join(source)).args(flags).arg("-ldl"),
        );
    };
    let fake = "../../../../tests/fixtures/fake_cuda_whole.c";
    compile(fake, "libcuda.so.1", &["-shared", "-Wl,-Bsymbolic,-soname,libcuda.so.1"]);
    compile("scenarios.c", "scenarios", &["-L.", "-l:libcuda.so.1"]);
    compile("interposer.c", "interposer.so", &["-shared"]);
    folder
});

/// A user on a machine with the fake driver, whose folders are all new.
struct User(TempDir);

impl User {
    fn new() -> Self {
        let user = Self(tempfile::Builder::new().prefix("a user").tempdir().unwrap());
        for folder in ["", "cache", "tmp"] {
            fs::create_dir_all(user.path(folder)).unwrap();
            fs::set_permissions(user.path(folder), Permissions::from_mode(0o700)).unwrap();
        }
        user
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env("LD_LIBRARY_PATH", &*BUILT).env("FAKE_FEATURES", "1");
        command.env("XDG_CACHE_HOME", self.path("cache")).env("TMPDIR", self.path("tmp"));
        command.env("GPU_RUNTIME_TRANSFER_THREADS", "2").env_remove("XDG_RUNTIME_DIR");
        command.current_dir(&*BUILT);
        command
    }

    fn shell(&self, mode: &[&str], script: &str) -> Command {
        let mut command = self.command(GPU_RUNTIME);
        command.args(mode).args(["sh", "-c", script]);
        command
    }

    /// The folder that `run` adds to the search path.
    fn installed(&self) -> PathBuf {
        succeed(&mut self.shell(&["run"], "printf %s \"${LD_LIBRARY_PATH%%:*}\"")).0.into()
    }
}

/// Returns the standard output and the standard error.
#[track_caller]
fn succeed(command: &mut Command) -> (String, String) {
    let (status, out, err) = finish(command);
    assert_eq!(status, Some(0), "{out}{err}");
    (out, err)
}

fn finish(command: &mut Command) -> (Option<i32>, String, String) {
    let Output { status, stdout, stderr } = command.output().unwrap();
    (
        status.code(),
        String::from_utf8_lossy(&stdout).into(),
        String::from_utf8_lossy(&stderr).into(),
    )
}

#[track_caller]
fn assert_staged(report: &str, uploads: usize) {
    let line = report.lines().find(|line| line.contains("staged to the device"));
    assert_eq!(
        line.and_then(|it| it.split_whitespace().next()),
        Some(&*uploads.to_string()),
        "{report}"
    );
    assert!(line.unwrap().ends_with("GB/s"), "{report}");
}

/// Starts a script, and waits for its first line.
fn start(mut command: Command) -> Child {
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    child
}

fn send(child: &Child, signal: i32) {
    // SAFETY: the child has not been reaped, so the id is its own.
    assert_eq!(unsafe { libc::kill(child.id() as i32, signal) }, 0);
}

#[test]
fn every_scenario_gives_the_same_results_and_the_expected_report() {
    let user = User::new();
    let mut script = user.command("bash");
    let (out, _) = succeed(script.arg(format!("{PROGRAMS}/scenarios.sh")).arg(GPU_RUNTIME));
    assert!(out.lines().count() > 20 && out.lines().all(|line| line.ends_with(": ok")), "{out}");
}

#[test]
fn children_count_in_the_report_even_under_a_second_run() {
    let script = format!(
        "./scenarios sleeping_workers & ./scenarios sleeping_workers; '{GPU_RUNTIME}' run ./scenarios sleeping_workers; wait"
    );
    let user = User::new();
    assert_staged(&succeed(&mut user.shell(BOTH_MODES[1], &script)).1, 3);
    let mut left = fs::read_dir(user.installed()).unwrap().map(|it| it.unwrap().file_name());
    assert!(!left.any(|name| name.to_string_lossy().starts_with("report")));
}

#[test]
fn without_the_flag_nothing_is_printed() {
    let output = succeed(&mut User::new().shell(BOTH_MODES[0], "./scenarios sleeping_workers"));
    assert_eq!(output, (String::new(), String::new()));
}

#[test]
fn another_preloaded_library_still_sees_its_calls() {
    let user = User::new();
    let mut command = user.shell(BOTH_MODES[1], "./scenarios sleeping_workers");
    let (out, report) = succeed(command.env("LD_PRELOAD", BUILT.join("interposer.so")));
    assert_eq!(out, "the interposer saw 5242883 bytes\n");
    assert_staged(&report, 1);
}

#[test]
fn gpu_runtimes_own_loader_reaches_the_real_driver() {
    let user = User::new();
    let mut command = user.command(GPU_RUNTIME);
    command.args(BOTH_MODES[1]).args([GPU_RUNTIME, "replay", "--device", "cuda"]);
    let (_, report) = succeed(
        command.arg(format!("{PROGRAMS}/../../../../tests/released/0.1.0/stored/allocations.log")),
    );
    assert!(report.contains("no copy was staged"), "{report}");
}

#[test]
fn a_program_that_never_uses_cuda_loads_nothing_of_ours() {
    let (maps, report) = succeed(&mut User::new().shell(BOTH_MODES[1], "cat /proc/self/maps"));
    assert!(!maps.contains("libcuda") && !maps.contains("accelerate"), "{maps}");
    assert!(report.contains("no process used CUDA"), "{report}");
}

#[test]
fn with_no_driver_the_environment_is_unchanged() {
    let user = User::new();
    // A file that is no library ends the search, so this also hides a real driver.
    fs::write(user.path("libcuda.so.1"), "").unwrap();
    let run = |program, words: &[&str]| {
        succeed(user.command(program).env("LD_LIBRARY_PATH", user.path("")).args(words))
    };
    let (environment, report) = run(GPU_RUNTIME, &["run", "--report", "env"]);
    assert_eq!(environment, run("env", &[]).0);
    assert!(report.contains("libcuda.so.1 could not be loaded"), "{report}");
    assert_eq!(fs::read_dir(user.path("cache")).unwrap().count(), 0);
}

#[test]
fn arguments_input_and_the_exit_status_pass_through() {
    use std::os::unix::ffi::OsStrExt;
    let user = User::new();
    fs::write(user.path("input"), "typed\n").unwrap();
    for mode in [BOTH_MODES[0], BOTH_MODES[1], &["run"]] {
        let mut command = user.shell(mode, "printf '[%s]' \"$@\"; cat; exit 42");
        command
            .args(["sh", "", "a b", "--report", "--", "--help"])
            .arg(std::ffi::OsStr::from_bytes(b"\xff"));
        let output = command.stdin(fs::File::open(user.path("input")).unwrap()).output().unwrap();
        assert_eq!(output.stdout, b"[][a b][--report][--][--help][\xff]typed\n");
        assert_eq!(output.status.code(), Some(42));
    }
}

#[test]
fn a_command_that_cannot_start_is_named() {
    let user = User::new();
    fs::write(user.path("text"), "").unwrap();
    let text = user.path("text");
    for mode in BOTH_MODES {
        for (name, expected) in [("no-such-program", 127), (text.to_str().unwrap(), 126)] {
            let (status, _, err) = finish(user.command(GPU_RUNTIME).args(mode).arg(name));
            assert!(status == Some(expected) && err.contains(name), "{status:?} {err}");
        }
    }
}

#[test]
fn a_bad_setting_is_named_once_and_the_program_still_works() {
    let user = User::new();
    let mut command = user.shell(BOTH_MODES[0], "./scenarios sleeping_workers");
    let (_, err) = succeed(command.env("GPU_RUNTIME_STAGING_LIMIT", "lots"));
    assert_eq!(err.matches("GPU_RUNTIME_STAGING_LIMIT is `lots`").count(), 1, "{err}");
}

#[test]
fn signals_reach_the_command_and_its_death_shows() {
    use libc::{SIGHUP, SIGINT, SIGKILL, SIGTERM, SIGUSR1};
    let user = User::new();
    for mode in BOTH_MODES {
        for signal in [SIGHUP, SIGINT, SIGTERM, SIGUSR1] {
            let script =
                format!("trap 'exit 7' {signal}; echo; for i in $(seq 600); do sleep 0.05; done");
            let mut command = user.shell(mode, &script);
            // A shell cannot trap a signal that was ignored when it started, as some are in a background job.
            // SAFETY: the closure makes one system call, which is allowed after a fork.
            unsafe { command.pre_exec(move || Ok(_ = libc::signal(signal, libc::SIG_DFL))) };
            let mut child = start(command);
            send(&child, signal);
            assert_eq!(child.wait().unwrap().code(), Some(7), "{mode:?} {signal}");
        }
        for signal in [SIGTERM, SIGKILL] {
            let mut child = start(user.shell(
                mode,
                "echo; exec sh -c 'for i in $(seq 600); do sleep 0.05; done; echo alive'",
            ));
            send(&child, signal);
            let mut rest = String::new();
            child.stdout.take().unwrap().read_to_string(&mut rest).unwrap();
            assert_eq!((child.wait().unwrap().signal(), &*rest), (Some(signal), ""));
        }
        let crashed = user.shell(mode, "ulimit -c 0; kill -SEGV $$").output().unwrap();
        assert_eq!(crashed.status.signal(), Some(libc::SIGSEGV));
    }
}

#[test]
fn ignored_and_blocked_signals_are_inherited() {
    let user = User::new();
    let show = ["grep", "-E", "^Sig(Ign|Blk)", "/proc/self/status"];
    for settings in
        [&["--default-signal"][..], &["--ignore-signal=PIPE,CHLD,HUP", "--block-signal=USR2"]]
    {
        // `env` starts both, because Rust's own way of starting a child changes glibc's internal signals.
        let expected = succeed(user.command("env").args(settings).args(show)).0;
        for mode in BOTH_MODES {
            let mut command = user.command("env");
            let seen = succeed(command.args(settings).arg(GPU_RUNTIME).args(mode).args(show)).0;
            assert_eq!(seen, expected, "{settings:?} {mode:?}");
        }
    }
}

#[test]
fn the_library_is_written_only_where_no_other_user_can_write() {
    let user = User::new();
    let share =
        |name, mode| fs::set_permissions(user.path(name), Permissions::from_mode(mode)).unwrap();
    let folder = user.installed();
    assert!(folder.starts_with(user.path("cache")));
    assert_eq!(folder.metadata().unwrap().permissions().mode() & 0o777, 0o700);
    // A linker that searches the path must not find the stand-in.
    assert!(!folder.join("libcuda.so.1").exists());

    for (name, mode) in [("cache", 0o777), ("cache", 0o770), ("cache/gpu-runtime-run", 0o1777)] {
        share(name, mode);
        assert!(user.installed().starts_with(user.path("tmp")), "{name}");
        share(name, 0o700);
    }
    share("", 0o777);
    let (status, out, err) = finish(&mut user.shell(&["run"], "echo started"));
    assert!(
        status == Some(125) && out.is_empty() && err.contains("other users can write to"),
        "{err}"
    );
}

#[test]
fn a_folder_whose_name_would_split_the_search_path_is_not_used() {
    let user = User::new();
    let mut command = user.shell(BOTH_MODES[1], "./scenarios sleeping_workers");
    assert_staged(&succeed(command.env("XDG_CACHE_HOME", user.path("a:b"))).1, 1);
}

#[test]
fn a_damaged_installation_is_repaired_by_several_runs_at_once() {
    let user = User::new();
    let libraries = user.installed().join("tls");
    fs::write(libraries.join("libgpu_accelerate.so"), "cut short").unwrap();
    fs::remove_file(libraries.join("libgpu_accelerate_driver.so")).unwrap();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            let mut command = user.shell(BOTH_MODES[1], "./scenarios sleeping_workers");
            scope.spawn(move || assert_staged(&succeed(&mut command).1, 1));
        }
    });
}
