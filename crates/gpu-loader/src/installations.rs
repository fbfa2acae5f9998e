//! Where the vendors' SDKs may be installed.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

/// The variables that name a Python or conda environment that is active.
const ENVIRONMENTS: [&str; 2] = ["VIRTUAL_ENV", "CONDA_PREFIX"];

static PYTHON_PACKAGES: OnceLock<Vec<PathBuf>> = OnceLock::new();

/// Names the `site-packages` folders of the Python that this process is, whose environment may not be active. Only the
/// first call counts.
pub fn add_python_packages(folders: Vec<PathBuf>) {
    PYTHON_PACKAGES.get_or_init(|| folders);
}

/// Lists an SDK's roots: the values of the environment `variables`, then `default_root`.
pub fn roots(variables: &[&str], default_root: &str) -> Vec<PathBuf> {
    let mut roots: Vec<PathBuf> = variables
        .iter()
        .filter_map(env::var_os)
        .map(PathBuf::from)
        .chain([PathBuf::from(default_root)])
        // A relative root would load code from wherever the program happens to run.
        .filter(|root| root.is_absolute())
        .collect();
    roots.dedup();
    roots
}

/// Lists the roots of ROCm or the HIP SDK, in order of preference. `other_variables` come after ROCm's own.
pub fn rocm_roots(other_variables: &[&str]) -> Vec<PathBuf> {
    roots(&[&["ROCM_PATH", "HIP_PATH"], other_variables].concat(), "/opt/rocm")
}

/// Lists the roots of CUDA, in order of preference: toolkits, then NVIDIA's packages from PyPI and conda.
///
/// Before CUDA 13, each library from PyPI has a folder of its own, which `package` names.
pub fn cuda_roots(package: &str) -> Vec<PathBuf> {
    let mut roots = roots(&["CUDA_PATH", "CUDA_HOME"], "/usr/local/cuda");
    let installed_in = |packages: &Path| {
        let folders = ["cu13", package].map(|it| packages.join("nvidia").join(it));
        folders.into_iter().filter(|root| root.is_absolute() && root.is_dir())
    };
    roots.extend(PYTHON_PACKAGES.get().into_iter().flatten().flat_map(|it| installed_in(it)));
    let active = ENVIRONMENTS.iter().filter_map(env::var_os).map(PathBuf::from);
    for prefix in active.filter(|prefix| prefix.is_absolute()) {
        let versions = prefix.join("lib").read_dir().into_iter().flatten().flatten();
        let pythons = versions.filter(|it| it.file_name().to_string_lossy().starts_with("python"));
        let mut pythons: Vec<PathBuf> = pythons.map(|it| it.path()).collect();
        pythons.sort_unstable();
        for python in pythons.into_iter().chain([prefix.join("Lib")]) {
            roots.extend(installed_in(&python.join("site-packages")));
        }
        roots.push(prefix);
    }
    roots
}
