//! Folders of fake driver libraries, and running a test's body in a process that loads from one.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::sync::{Mutex, PoisonError};
use std::{env, fs, thread};

const IN_CHILD: &str = "FAKE_DRIVERS_CHILD";

/// The variable that tells the child where its libraries are.
pub const FOLDER: &str = "LD_LIBRARY_PATH";

/// A library's file name, its source in `fixtures`, and flags for the compiler.
pub type Library = (&'static str, &'static str, &'static [&'static str]);

pub const CUDA: Library = ("libcuda.so.1", "fake_cuda.c", &[]);
pub const NVRTC: Library = ("libnvrtc.so.13", "fake_nvrtc.c", &[]);
pub const HIP: Library = ("libamdhip64.so.7", "hip_on_cuda.c", &["-DROCM_MAJOR=7"]);
pub const HIPRTC: Library = ("libhiprtc.so.7", "hip_on_cuda.c", &[]);
const COMGR: Library = ("libamd_comgr.so.3", "hip_on_cuda.c", &[]);
const OPENCL: Library = ("libOpenCL.so.1", "fake_opencl.c", &[]);

/// Runs `body` in a child process that loads `libraries`. A process loads its drivers only once, so this function
/// runs the calling test again in a child, and calls `body` there.
/// A test may call it several times. The child never sees the machine's own OpenCL platforms or comgr.
/// In a variable's value, `{folder}` stands for the folder of the libraries.
#[track_caller]
pub fn with(libraries: &[Library], variables: &[(&str, &str)], body: impl FnOnce()) {
    let scenario = format!("{} {libraries:?} {variables:?}", std::panic::Location::caller());
    if let Ok(wanted) = env::var(IN_CHILD) {
        if wanted == scenario {
            body();
            println!("the body ran");
        }
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    for (name, source, flags) in [OPENCL, COMGR].iter().chain(libraries) {
        compile(&folder.path().join(name), source, &[&["-shared"], *flags].concat());
    }
    let cubin = folder.path().join("report.o");
    compile(&cubin, "fake_nvrtc.c", &["-c", "-DKERNEL_OBJECT"]);

    let path = folder.path().to_str().unwrap();
    let output = Command::new(env::current_exe().unwrap())
        .args(["--exact", thread::current().name().unwrap(), "--nocapture", "--include-ignored"])
        .env(IN_CHILD, &scenario)
        .env(FOLDER, folder.path())
        .env("FAKE_CUBIN", cubin)
        .env("GPU_RUNTIME_CACHE", folder.path().join("cache"))
        .env_remove("GPU_RUNTIME_DEVICE")
        .env_remove("OPENCL_DYLIB_PATH")
        .envs(variables.iter().map(|(name, value)| (name, value.replace("{folder}", path))))
        .output()
        .unwrap();
    let out = String::from_utf8_lossy(&output.stdout);
    let err = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && out.contains("the body ran"), "{scenario}\n{out}\n{err}");
}

/// Returns whether a real ROCm is installed. The runtime would load it in preference to an older fake one.
pub fn machine_has_rocm() -> bool {
    let is_absent = |hip: &gpu_runtime::BackendInfo| {
        hip.problems().iter().any(|it| it.kind() == gpu_runtime::ErrorKind::NoDriver)
    };
    env::var(IN_CHILD).is_err()
        && !gpu_runtime::backends().iter().filter(|it| it.name() == "hip").all(is_absent)
}

/// Writes the compiled fixture to `output`. Most tests use the same few libraries, so each is compiled only once.
fn compile(output: &Path, source: &str, flags: &[&str]) {
    static COMPILED: Mutex<BTreeMap<String, Vec<u8>>> = Mutex::new(BTreeMap::new());
    fs::create_dir_all(output.parent().unwrap()).unwrap();
    let mut compiled = COMPILED.lock().unwrap_or_else(PoisonError::into_inner);
    let bytes = compiled.entry(format!("{source} {flags:?}")).or_insert_with(|| {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(source);
        let mut command = Command::new("cc");
        command.args(["-std=gnu11", "-Wall", "-Werror", "-fPIC", "-pthread"]).args(flags);
        assert!(command.arg(source).arg("-o").arg(output).status().unwrap().success());
        fs::read(output).unwrap()
    });
    fs::write(output, bytes).unwrap();
}
