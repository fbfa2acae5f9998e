//! Builds the Python package as a user would, and tests the wheel outside the checkout.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::{compat, consumer, vendors};

pub const PACKAGE: &str = "crates/gpu-python";

/// On conda-forge, whose PyTorch for CPUs is a fraction of the size of PyPI's.
const ENVIRONMENT: [&str; 4] = ["python=3.12", "pytorch=2.13=cpu_generic*", "numpy=2.5", "pip"];
/// On PyPI.
const TEST_TOOLS: [&str; 4] =
    ["pytest==9.1.1", "safetensors==0.8.0", "ml-dtypes==0.7.0", "mypy==2.3.0"];

pub fn run(sh: &Shell) -> Result<()> {
    let scratch = sh.create_temp_dir()?;
    let folder = sh.create_dir(scratch.path().join("a user"))?;
    let repository = folder.join("repository.git");
    consumer::commit_working_tree(sh, &repository)?;
    let commit = cmd!(sh, "git --git-dir={repository} rev-parse HEAD").read()?;
    let location = repository.display().to_string().replace(' ', "%20");
    let url = format!("git+file://{location}@{commit}#subdirectory={PACKAGE}");
    let conda = vendors::install(sh, "python-tests", &ENVIRONMENT)?;
    let root = sh.current_dir();
    let released_programs = compat::manual_files(sh, "py")?;
    let target = crate::target_folder(sh).join("wheel");

    let sh = &sh.clone();
    sh.change_dir(&folder);
    sh.set_var("CARGO_TARGET_DIR", target);
    sh.set_var("MATURIN_PEP517_ARGS", "--profile=dev");
    sh.set_var("CARGO_PROFILE_DEV_DEBUG", "false");
    sh.set_var("PIP_CACHE_DIR", folder.join("pip"));
    sh.set_var("PIP_DISABLE_PIP_VERSION_CHECK", "1");
    sh.set_var("PYTHONDONTWRITEBYTECODE", "1");

    // With no other package, it installs from git, and its command works.
    cmd!(sh, "{conda}/bin/python -m venv --without-pip bare").run()?;
    let pip =
        |environment: &str| cmd!(sh, "{conda}/bin/python -m pip --quiet --python={environment}");
    consumer::as_user(pip("bare").args(["install", &url])).run()?;
    consumer::check_run(sh, &root, &folder.join("bare"), &folder)?;

    // The URL names a commit, so pip takes this wheel from its cache.
    consumer::as_user(pip("bare").args(["wheel", &url])).run()?;
    cmd!(sh, "{conda}/bin/python -m venv --without-pip --system-site-packages tests").run()?;
    pip("tests")
        .args(["install", "--no-compile"])
        .arg(wheel_in(sh, &folder)?)
        .args(TEST_TOOLS)
        .run()?;
    let python = folder.join("tests/bin/python");
    cmd!(sh, "{python} -m pytest --quiet -p no:cacheprovider {root}/{PACKAGE}/tests")
        .env("GPU_RUNTIME_TEST_REQUIRE", "host,opencl")
        .env("GPU_RUNTIME_CACHE", folder.join("kernels"))
        .run()?;
    for program in released_programs {
        cmd!(sh, "{python} {program}")
            .env("GPU_RUNTIME_DEVICE", "host")
            .env("GPU_RUNTIME_CACHE", folder.join("kernels"))
            .run()?;
    }
    Ok(cmd!(sh, "{python} -m mypy.stubtest gpu_runtime._native").run()?)
}

fn wheel_in(sh: &Shell, folder: &Path) -> Result<PathBuf> {
    let mut files = sh.read_dir(folder)?.into_iter();
    files.find(|file| file.extension() == Some("whl".as_ref())).context("pip made no wheel")
}
