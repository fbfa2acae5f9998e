//! Checks against real vendors' libraries that need no GPU.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::thread;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::{artifacts, c_library};

pub const HIP_FIXTURE: &str = "tests/fixtures/hip_on_cuda.c";
pub const HIPBLAS_FIXTURE: &str = "tests/fixtures/hipblas_on_cublas.c";
const FAKE_CUDA: &str = "tests/fixtures/fake_cuda.c";

// The packages on conda-forge. The two OpenCL platforms run on a CPU.
const ROCM: &str = "hip-runtime-amd=6.3.3";
const INTEL_OPENCL: &str = "intel-opencl-rt=2026.2.0";
const POCL: &str = "pocl-cpu=7.1";
const NVCC: [&str; 2] = ["cuda-nvcc-impl=13.0", "cuda-version=13.0"];

const C_HEADERS: &str = "crates/gpu-capi/include";
/// It uses the C++ header beside its own kernels, and is both CUDA and HIP.
const KERNELS: &str = "crates/gpu-capi/tests/cpp/kernels.cu";

/// Each major release of NVRTC, the packages on PyPI that have it and its headers, and the folder that `CUDA_PATH` would
/// name.
const NVRTC: [(&str, [&str; 3], &str); 3] = [
    (
        "11",
        [
            "nvidia-cuda-nvrtc-cu11==11.8.89",
            "nvidia-cuda-runtime-cu11==11.8.89",
            "nvidia-cuda-cccl-cu11==11.8.89",
        ],
        "nvidia/cuda_nvrtc",
    ),
    (
        "12",
        [
            "nvidia-cuda-nvrtc-cu12==12.9.86",
            "nvidia-cuda-runtime-cu12==12.9.79",
            "nvidia-cuda-cccl-cu12==12.9.27",
        ],
        "nvidia/cuda_nvrtc",
    ),
    (
        "13",
        ["nvidia-cuda-nvrtc==13.0.88", "nvidia-cuda-runtime==13.0.96", "nvidia-cuda-cccl==13.0.85"],
        "nvidia/cu13",
    ),
];

/// The test executables, which are built once before any check starts.
///
/// A check must not call Cargo. The variables that it sets can start a rebuild, as `ROCM_PATH` does for
/// `hip-runtime-sys`, and that would replace the executables while other checks are running them.
struct Tests {
    conformance: PathBuf,
    fake_drivers: PathBuf,
    vendor_libraries: PathBuf,
}

impl Tests {
    fn build(sh: &Shell) -> Result<Self> {
        let mut built = artifacts::executables(cmd!(
            sh,
            "cargo test --locked --no-run --test conformance --test fake_drivers --test vendor_libraries"
        ))?;
        let mut take =
            |name: &str| built.remove(name).with_context(|| format!("Cargo did not build {name}"));
        Ok(Self {
            conformance: take("tests/conformance")?,
            fake_drivers: take("tests/fake_drivers")?,
            vendor_libraries: take("tests/vendor_libraries")?,
        })
    }
}

type Check = fn(&Shell, &Tests) -> Result<()>;

/// PoCL takes minutes to compile these cases, so only the older release runs them.
const MIXED_TYPES: [&str; 2] = ["functions_of_two_numbers", "functions_of_three_numbers"];

/// These modules test kernels, the compiler, the file system or error handling, which SVM does not affect. On the extra
/// platforms they run with SVM only.
const SAME_WITHOUT_SVM: [&str; 11] = [
    "::algorithms::",
    "::c99::",
    "::cache::",
    "::compiler_inputs::",
    "::compiling::",
    "::examples::",
    "::faults::",
    "::file_faults::",
    "::headers::",
    "::histogram::",
    "::prelude::",
];

/// The checks and their names. The longest come first, so that the threads finish at about the same time.
const CHECKS: [(&str, Check); 9] = [
    ("Oclgrind", oclgrind),
    ("Intel's OpenCL", |sh, tests| suite_on_platform(sh, tests, "intel-opencl", INTEL_OPENCL, &[])),
    ("PoCL 7", |sh, tests| suite_on_platform(sh, tests, "pocl-7", POCL, &MIXED_TYPES)),
    ("ROCm 6", rocm),
    ("ROCm 5", rocm_5),
    ("NVRTC", nvrtc),
    ("nvcc", |sh, _| nvcc(sh)),
    ("HIP's headers", |sh, _| hip_headers(sh)),
    ("HIP's waits", hip_waits),
];

/// A check spends most of its time in a download or on one CPU, so this many run at once.
const THREADS: usize = 3;

pub fn run(sh: &Shell) -> Result<()> {
    let tests = Tests::build(sh)?;
    let next = AtomicUsize::new(0);
    let failures = Mutex::new(Vec::new());
    let take_checks = |sh: Shell| {
        while let Some((name, check)) = CHECKS.get(next.fetch_add(1, Relaxed)) {
            if let Err(error) = check(&sh, &tests) {
                let mut failures = failures.lock().unwrap_or_else(PoisonError::into_inner);
                failures.push(format!("{name}: {error:#}"));
            }
        }
    };
    thread::scope(|scope| {
        for sh in vec![sh.clone(); THREADS] {
            scope.spawn(|| take_checks(sh));
        }
    });
    let failures = failures.into_inner()?;
    ensure!(failures.is_empty(), "these checks failed:\n{}", failures.join("\n"));
    Ok(())
}

/// Installs an OpenCL platform in `target/{folder}`, and runs the suite on it alone, with and without SVM.
fn suite_on_platform(
    sh: &Shell,
    tests: &Tests,
    folder: &str,
    package: &str,
    skipped: &[&str],
) -> Result<()> {
    let root = install(sh, folder, &[package])?;
    for (target, repeated) in [("opencl", &[][..]), ("nosvm", &SAME_WITHOUT_SVM)] {
        sh.cmd(&tests.conformance)
            .args(["--format=terse", &format!("{target}::")])
            .args(skipped.iter().chain(repeated).map(|case| format!("--skip={case}")))
            .env("OCL_ICD_VENDORS", root.join("etc/OpenCL/vendors"))
            .env_remove("OCL_ICD_FILENAMES")
            .env("GPU_RUNTIME_TEST_REQUIRE", target)
            .run()?;
    }
    Ok(())
}

/// Runs the suite on Oclgrind, a simulator of OpenCL 1.2 with no SVM, which reports every bad access and API misuse.
fn oclgrind(sh: &Shell, tests: &Tests) -> Result<()> {
    let library = ["/usr/lib/oclgrind", "/usr/local/lib"]
        .map(|folder| PathBuf::from(folder).join("liboclgrind-rt-icd.so"))
        .into_iter()
        .find(|path| path.exists())
        .context("Oclgrind is not installed; on Debian, install `oclgrind`")?;
    let output = sh
        .cmd(&tests.conformance)
        .arg("opencl::")
        .env("OCL_ICD_VENDORS", library)
        .env("GPU_RUNTIME_TEST_REQUIRE", "opencl")
        .ignore_status()
        .output()?;
    let log = String::from_utf8_lossy(&output.stderr);
    print!("{log}{}", String::from_utf8_lossy(&output.stdout));
    ensure!(
        output.status.success() && log.contains("opencl: Oclgrind"),
        "the suite did not pass on Oclgrind"
    );
    let faults = ["Invalid ", "divergence", "data race", "OpenCL runtime error"];
    ensure!(!faults.iter().any(|it| log.contains(it)), "Oclgrind reported a fault");
    Ok(())
}

/// Checks the HIP fixture's definitions against AMD's declarations, and the C++ header with Clang in HIP mode, which is
/// what hipcc runs. The headers are unpacked rather than installed, which would bring a HIP runtime onto the machine.
fn hip_headers(sh: &Shell) -> Result<()> {
    let folder = sh.create_temp_dir()?;
    let root = folder.path();
    unpack(sh, &["libamdhip64-dev"], root)?;
    let flags = ["-std=gnu11", "-Wall", "-Werror", "-DREAL_HEADERS", "-D__HIP_PLATFORM_AMD__"];
    cmd!(sh, "cc -fsyntax-only {flags...} -isystem {root}/usr/include {HIP_FIXTURE}").run()?;
    // No package of hipBLAS is at hand, so this one is compiled without AMD's header.
    cmd!(sh, "cc -fsyntax-only -std=gnu11 -Wall -Werror {HIPBLAS_FIXTURE}").run()?;
    let hip = [
        "-x",
        "hip",
        "--offload-arch=gfx90a",
        "-nogpulib",
        "-std=c++17",
        "-Wall",
        "-Wextra",
        "-Werror",
    ];
    Ok(cmd!(sh, "clang++ -fsyntax-only {hip...} --rocm-path={root}/usr -I{C_HEADERS} {KERNELS}")
        .run()?)
}

/// Compiles the CUDA sources that only a GPU host can run, and the docs' CUDA examples.
fn nvcc(sh: &Shell) -> Result<()> {
    let root = install(sh, "nvcc", &NVCC)?;
    let folder = sh.create_temp_dir()?;
    let scratch = folder.path();
    let mut sources: Vec<PathBuf> = [
        KERNELS,
        "crates/gpu-capi/tests/beside/vendor_cuda.cu",
        "crates/gpu-capi/tests/beside/overrun.cu",
        "crates/gpu-bench/c_library.cu",
        "crates/gpu-bench/cub.cu",
    ]
    .map(PathBuf::from)
    .into();
    for (index, example) in c_library::examples(sh, "cuda")?.iter().enumerate() {
        sh.write_file(sources.push_mut(scratch.join(format!("example{index}.cu"))), example)?;
    }
    let flags = ["-std=c++17", "-Werror=all-warnings", "-Xcompiler=-Wall,-Wextra,-Werror"];
    Ok(cmd!(sh, "{root}/bin/nvcc {flags...} -I{C_HEADERS} -c {sources...} -odir {scratch}")
        .run()?)
}

/// Builds the fake CUDA driver in `folder`, and over it the HIP fixture, which reports that major version of ROCm.
pub fn build_fake_drivers(sh: &Shell, folder: &Path, rocm: u32) -> Result<()> {
    let version = format!("-DROCM_MAJOR={rocm}");
    // The fixture takes the newest library name, so that a machine's own ROCm is not preferred.
    for (name, source) in [("libamdhip64.so.7", HIP_FIXTURE), ("libcuda.so.1", FAKE_CUDA)] {
        cmd!(sh, "cc -std=gnu11 -O2 -shared -fPIC -pthread {version} {source} -o {folder}/{name}")
            .run()?;
    }
    Ok(())
}

/// The suite's cases on waiting need no kernel, so they run on HIP over the fixture and the fake CUDA driver.
fn hip_waits(sh: &Shell, tests: &Tests) -> Result<()> {
    let folder = sh.create_temp_dir()?;
    let libraries = folder.path();
    build_fake_drivers(sh, libraries, 6)?;
    Ok(sh
        .cmd(&tests.conformance)
        .arg("hip::waits::")
        .env("LD_LIBRARY_PATH", libraries)
        .env("GPU_RUNTIME_TEST_REQUIRE", "hip")
        .run()?)
}

fn rocm(sh: &Shell, tests: &Tests) -> Result<()> {
    let root = install(sh, "rocm", &[ROCM])?;
    // One test tries sources on every compiler, and needs only hiprtc.
    let no_platforms = sh.create_temp_dir()?;
    Ok(sh
        .cmd(&tests.vendor_libraries)
        .arg("--ignored")
        .env("ROCM_PATH", &root)
        .env("CXX", "false")
        .env("OCL_ICD_VENDORS", no_platforms.path())
        .run()?)
}

/// Tests the distribution's ROCm 5, which is 5.2 on Debian 12. It is unpacked so that no HIP runtime is installed.
fn rocm_5(sh: &Shell, tests: &Tests) -> Result<()> {
    let packages = ["libamdhip64-5", "libhiprtc-builtins5", "libamd-comgr2"];
    let plan =
        cmd!(sh, "apt-get install --simulate --no-install-recommends {packages...}").read()?;
    let missing = plan.lines().filter_map(|line| line.strip_prefix("Inst ")?.split(' ').next());
    let folder = sh.create_temp_dir()?;
    unpack(sh, &packages.into_iter().chain(missing).collect::<Vec<_>>(), folder.path())?;
    let architecture = cmd!(sh, "cc -print-multiarch").read()?;
    Ok(sh
        .cmd(&tests.vendor_libraries)
        .args(["--ignored", "any_hiprtc"])
        .env("LD_LIBRARY_PATH", folder.path().join("usr/lib").join(architecture))
        .run()?)
}

/// Compiles kernels with each release of NVRTC, which the runtime must find in a folder that is on no search path.
fn nvrtc(sh: &Shell, tests: &Tests) -> Result<()> {
    for (major, packages, toolkit) in NVRTC {
        let root = crate::target_folder(sh).join(format!("cuda-{major}"));
        if !root.join(toolkit).exists() {
            cmd!(sh, "python3 -m pip install --quiet --no-deps --target {root} {packages...}")
                .run()?;
        }
        sh.cmd(&tests.fake_drivers)
            .args(["--ignored", "real_nvrtc::"])
            .env("CUDA_PATH", root.join(toolkit))
            .env("NVRTC_MAJOR", major)
            .run()?;
    }
    Ok(())
}

/// Puts the files of the distribution's packages under `root`, without installing them.
fn unpack(sh: &Shell, packages: &[&str], root: &Path) -> Result<()> {
    let downloads = sh.create_temp_dir()?;
    let _inside = sh.push_dir(downloads.path());
    cmd!(sh, "apt-get download --quiet {packages...}").run()?;
    for package in sh.read_dir(".")? {
        cmd!(sh, "dpkg --extract {package} {root}").run()?;
    }
    Ok(())
}

/// Installs conda-forge packages in `target/{name}`, unless that folder already has them. Returns the folder.
pub fn install(sh: &Shell, name: &str, packages: &[&str]) -> Result<PathBuf> {
    // All installations write to micromamba's one package cache.
    static INSTALLING: Mutex<()> = Mutex::new(());
    let _guard = INSTALLING.lock().unwrap_or_else(PoisonError::into_inner);
    let root = crate::target_folder(sh).join(name);
    if !root.join("conda-meta").exists() {
        cmd!(
            sh,
            "micromamba create --yes --quiet --prefix {root} --channel conda-forge {packages...}"
        )
        .run()
        .with_context(|| format!("cannot install {packages:?} with micromamba"))?;
    }
    Ok(root)
}
