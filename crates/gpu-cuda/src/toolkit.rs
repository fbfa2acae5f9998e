//! Finding CUDA's installations and their headers: a toolkit, a conda environment, or NVIDIA's packages from PyPI.

use std::path::{Path, PathBuf};

use gpu_core::Error;

/// Where an installation keeps its headers, relative to its root. PyPI's packages for CUDA 11 and 12 have a folder each,
/// and the root is NVRTC's.
const LAYOUTS: [&[&str]; 4] = [
    &["include"],
    &["targets/x86_64-linux/include"],
    &["targets/sbsa-linux/include"],
    &[
        "../cuda_runtime/include",
        "../cuda_cccl/include",
        "../cuda_nvcc/include",
        "../curand/include",
    ],
];

/// Lists the folders that may be the root of an installation of NVRTC, in order of preference.
pub(crate) fn roots() -> Vec<PathBuf> {
    gpu_loader::cuda_roots("cuda_nvrtc")
}

/// Returns the header folders for the NVRTC that is loaded by `library`, which is a path or a bare name. They are those
/// of its own installation if that has headers, and otherwise those of the first installation that has.
pub(crate) fn header_folders(library: &Path) -> Vec<PathBuf> {
    let mut searched = own_root(library).into_iter().chain(other_roots());
    searched.find_map(|root| headers_in(&root)).unwrap_or_default()
}

/// Returns every folder that [`header_folders`] may return for one of `libraries`.
pub(crate) fn all_header_folders(libraries: &[PathBuf]) -> Vec<PathBuf> {
    let own = libraries.iter().filter_map(|library| own_root(library));
    let first_other = other_roots().find_map(|root| headers_in(&root));
    own.filter_map(|root| headers_in(&root)).chain(first_other).flatten().collect()
}

/// If `error` says that one of CUDA's headers is missing, adds where the installations were looked for.
pub(crate) fn with_installation_hint(error: Error) -> Error {
    let Some(hint) = error.hint().filter(|_| error.message().contains("open source file")) else {
        return error;
    };
    let roots: Vec<String> = other_roots().map(|root| root.display().to_string()).collect();
    let hint = format!(
        "{hint}. CUDA's own headers are looked for beside NVRTC, and under {}: if it is one of \
         those, install the toolkit, or the packages `nvidia-cuda-runtime` and `nvidia-cuda-cccl`",
        roots.join(", ")
    );
    error.with_hint(hint)
}

/// Returns the root of the installation that `library` is in, if its file can be found without loading it.
fn own_root(library: &Path) -> Option<PathBuf> {
    let mut files = gpu_loader::on_search_path(library).into_iter().chain([library.to_owned()]);
    let file = files.find(|file| file.is_absolute() && file.is_file())?;
    Some(file.parent()?.parent()?.to_owned())
}

/// A distribution's own package of the toolkit puts its headers in `/usr/include`.
fn other_roots() -> impl Iterator<Item = PathBuf> {
    roots().into_iter().chain([PathBuf::from("/usr")])
}

fn headers_in(root: &Path) -> Option<Vec<PathBuf>> {
    let layout =
        LAYOUTS.iter().find(|folders| root.join(folders[0]).join("cuda_fp16.h").is_file())?;
    // From CUDA 13, libcu++, CUB and Thrust are in a folder of their own.
    let folders =
        layout.iter().flat_map(|folder| [root.join(folder), root.join(folder).join("cccl")]);
    Some(folders.filter(|folder| folder.is_dir()).collect())
}
