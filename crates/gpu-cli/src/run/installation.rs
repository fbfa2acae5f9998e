//! Writing the embedded libraries into a folder for `LD_LIBRARY_PATH`.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use gpu_accelerate::DRIVER_LINK;

use super::driver::RealDriver;
use super::private_folder;

const LIBRARIES: [(&str, &[u8]); 2] = [
    ("libgpu_accelerate.so", include_bytes!(concat!(env!("OUT_DIR"), "/libgpu_accelerate.so"))),
    ("libcuda.so.1", include_bytes!(concat!(env!("OUT_DIR"), "/libcuda.so.1"))),
];

/// The libraries are in subfolders that the dynamic loader searches by itself: this one from glibc 2.33 on, and `tls`
/// before. So tools that search `LD_LIBRARY_PATH` for a driver to link against, as Triton does, find the real one.
const SUBFOLDER: &str = "glibc-hwcaps/x86-64-v2";
const OLD_SUBFOLDER: &str = "tls";

/// Returns a folder that holds the stand-in for `driver`. It is never removed, since the command's children may outlive
/// the command.
pub fn install(driver: &RealDriver) -> Result<PathBuf> {
    let mut hasher = DefaultHasher::new();
    (driver, LIBRARIES).hash(&mut hasher);
    let name = format!("{:016x}", hasher.finish());
    let mut problems = String::new();
    for parent in private_folder::candidates() {
        let installed = private_folder::open(&parent).and_then(|parent| {
            let folder = parent.join(&name);
            fill(&folder, driver)?;
            Ok(folder)
        });
        match installed {
            Ok(folder) => return Ok(folder),
            Err(error) => problems += &format!("\n  {}: {error:#}", parent.display()),
        }
    }
    bail!(
        "no folder can hold the library; set XDG_CACHE_HOME to one that only you can write{problems}"
    )
}

/// If `library` is an installed stand-in, returns its folder.
pub fn folder_of(library: &Path) -> Option<PathBuf> {
    let link = library.with_file_name(OsStr::from_bytes(DRIVER_LINK.to_bytes()));
    Some(link.parent()?.canonicalize().ok()?.ancestors().nth(2)?.into()).filter(|_| link.exists())
}

/// Writes whatever is missing or damaged. Other processes may be doing the same, or be using the files.
fn fill(folder: &Path, driver: &RealDriver) -> io::Result<()> {
    let libraries = folder.join(SUBFOLDER);
    DirBuilder::new().recursive(true).mode(0o700).create(&libraries)?;
    link(&driver.path, &libraries.join(OsStr::from_bytes(DRIVER_LINK.to_bytes())))?;
    for (name, bytes) in LIBRARIES {
        let path = libraries.join(name);
        if fs::read(&path).is_ok_and(|found| found == bytes) {
            continue;
        }
        let mut file = tempfile::NamedTempFile::new_in(&libraries)?;
        file.write_all(bytes)?;
        file.persist(path)?;
    }
    if driver.has_short_name {
        link("libcuda.so.1".as_ref(), &libraries.join("libcuda.so"))?;
    }
    link(SUBFOLDER.as_ref(), &folder.join(OLD_SUBFOLDER))
}

fn link(target: &Path, path: &Path) -> io::Result<()> {
    if !fs::read_link(path).is_ok_and(|found| found == target) {
        let folder = path.with_file_name("");
        tempfile::Builder::new().make_in(folder, |new| symlink(target, new))?.persist(path)?;
    }
    Ok(())
}
