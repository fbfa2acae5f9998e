//! The test harness, which runs every case on every target.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::sync::LazyLock;

use gpu_runtime::{Device, ErrorKind};
use libtest_mimic::{Arguments, Completion, Trial};

use crate::Target;

/// This variable lists, separated by commas, the targets whose absence is a failure rather than a skip.
const REQUIRE: &str = "GPU_RUNTIME_TEST_REQUIRE";

/// The environment before any driver started. An OpenCL loader may truncate `OCL_ICD_FILENAMES` in place.
static ENVIRONMENT: LazyLock<Vec<(OsString, OsString)>> =
    LazyLock::new(|| env::vars_os().collect());

/// A test that can run on any target.
#[derive(Clone, Copy)]
pub struct Case {
    /// The path of the case's function.
    pub name: &'static str,
    /// Runs the case, and panics if it fails.
    pub run: fn(&Target) -> Result<(), Skip>,
}

/// Why a case cannot run on a target that is present.
#[derive(Debug)]
pub struct Skip(pub &'static str);

/// The return type of a case's function: `()`, or `Result<(), Skip>` if the case can skip itself.
pub trait Outcome {
    /// Returns an error if the case was skipped.
    fn into_result(self) -> Result<(), Skip>;
}

impl Outcome for () {
    fn into_result(self) -> Result<(), Skip> {
        Ok(())
    }
}

impl Outcome for Result<(), Skip> {
    fn into_result(self) -> Self {
        self
    }
}

/// Makes a `&[Case]` from the names of functions that take a `&Target` and return an [`Outcome`].
///
/// The suite denies `dead_code`, so a function that is missing from its module's list does not compile.
#[macro_export]
macro_rules! cases {
    ($($function:ident),* $(,)?) => {
        &[$($crate::Case {
            name: concat!(module_path!(), "::", stringify!($function)),
            run: |target| $crate::Outcome::into_result($function(target)),
        }),*]
    };
}

/// Runs `cases` as a test binary's `main`.
pub fn run(cases: &[Case]) -> ExitCode {
    // Each run starts with an empty kernel cache, and leaves the user's own cache alone.
    let cache = tempfile::tempdir().expect("cannot create a temporary folder");
    // SAFETY: no other thread has started.
    unsafe { env::set_var("GPU_RUNTIME_CACHE", cache.path()) };
    LazyLock::force(&ENVIRONMENT);
    let mut arguments = Arguments::from_args();
    // One test's stalled stream would block another's call that waits for the whole device.
    arguments.test_threads = Some(1);
    let targets = Target::all();
    let required = env::var(REQUIRE).unwrap_or_default();
    let required: Vec<&str> =
        required.split(',').map(str::trim).filter(|name| !name.is_empty()).collect();
    if let Some(unknown) = required.iter().find(|&&name| targets.iter().all(|it| it.name != name)) {
        eprintln!("{REQUIRE} names `{unknown}`; the targets are {:?}", targets.map(|it| it.name));
        return ExitCode::FAILURE;
    }

    // The devices stay open, so that a driver does not rebuild its context for every test.
    let opened = targets.map(|target| Device::open(target.selector));
    let mut trials = Vec::new();
    for (mut target, device) in targets.into_iter().zip(&opened) {
        let open_error = device.as_ref().err();
        let skipped = open_error.is_some_and(|it| it.kind() == ErrorKind::NoDevice)
            && !required.contains(&target.name);
        target.is_requested = arguments.filter.is_some() || required.contains(&target.name);
        // The variants double the suite's time, so a plain `cargo test` leaves them to CI.
        let left_out = target.is_variant() && !target.is_requested;
        match device {
            Ok(_) if left_out => {
                eprintln!("{}: skipped: name it in a filter or in {REQUIRE} to run it", target.name)
            }
            Ok(device) => eprintln!("{}: {}", target.name, device.info()),
            Err(error) => eprintln!(
                "{}: {}: {error}",
                target.name,
                if skipped { "skipped" } else { "FAILED" }
            ),
        }
        for &case in cases {
            let name = format!(
                "{}::{}",
                target.name,
                case.name.split_once("::").map_or(case.name, |it| it.1)
            );
            let open_error = open_error.cloned();
            let trial = Trial::ignorable_test(name, move || match open_error {
                Some(error) => Err(error.into()),
                None => Ok((case.run)(&target).map_or_else(
                    |Skip(why)| Completion::ignored_with(why),
                    |()| Completion::Completed,
                )),
            });
            trials.push(trial.with_ignored_flag(skipped || left_out));
        }
    }
    libtest_mimic::run(&arguments, trials).exit_code()
}

/// Returns a command for a child process that sees the same devices as this process.
pub fn command(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.envs(ENVIRONMENT.iter().cloned());
    command
}

/// Returns the path of a binary of this package. It is one folder above the test, under `target` and in the bundle.
pub fn sibling_binary(name: &str) -> PathBuf {
    let test = env::current_exe().expect("cannot find the test's executable");
    test.ancestors().nth(2).expect("the test's folder has no parent").join(name)
}
