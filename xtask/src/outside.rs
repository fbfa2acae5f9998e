//! Follows the README as a new user would: in an empty folder, with no SDK and no environment variable set.

use std::path::Path;

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

pub fn run(repository: &Shell) -> Result<()> {
    let root = repository.current_dir();
    let folder = repository.create_temp_dir()?;
    let sh = Shell::new()?;
    let readme = repository.read_file("README.md")?;
    let url = format!("file://{}", root.display());
    let block = |language: &str, holding: &str| {
        let blocks = readme.split("```").filter_map(|it| it.strip_prefix(language));
        blocks
            .map(|it| it.replace("URL", &url))
            .find(|it| it.contains(holding))
            .with_context(|| format!("the README has no block with `{holding}`"))
    };
    sh.change_dir(folder.path());
    sh.set_var("CARGO_TARGET_DIR", folder.path().join("target"));
    sh.set_var("CARGO_INSTALL_ROOT", folder.path());
    for line in block("sh", "cargo install")?.lines().filter(|line| line.contains("cargo install"))
    {
        let line = line.split('#').next().unwrap_or(line);
        bare(cmd!(sh, "sh -c {line}")).run()?;
        sh.cmd(folder.path().join("bin/gpu-runtime")).arg("check").run()?;
    }

    let header = "[package]\nname = \"user\"\nedition = \"2024\"\n";
    sh.write_file("src/main.rs", block("rust", "fn main")?)?;
    sh.copy_file(root.join("crates/gpu-runtime/tests/macros.rs"), sh.create_dir("tests")?)?;
    sh.write_file("Cargo.toml", header.to_owned() + &block("toml", "[dependencies]")?)?;
    with_each_feature(&sh)?;

    cmd!(repository, "cargo package --locked --no-verify --workspace --exclude xtask --exclude gpu-tests --exclude gpu-python --exclude find_cuda_helper").run()?;
    let mut patches = format!("find_cuda_helper = {{ git = \"{url}\" }}\n");
    for archive in sh
        .read_dir(crate::target_folder(repository).join("package"))?
        .iter()
        .filter(|it| it.extension() == Some("crate".as_ref()))
    {
        cmd!(sh, "tar xf {archive}").quiet().run()?;
        let unpacked = archive
            .file_stem()
            .map(Path::new)
            .and_then(Path::to_str)
            .context("a package archive has no UTF-8 name")?;
        patches += &format!(
            "{} = {{ path = \"{unpacked}\" }}\n",
            unpacked.rsplit_once('-').unwrap_or_default().0
        );
    }
    sh.write_file(
        "Cargo.toml",
        format!("{header}[dependencies]\ngpu-runtime = \"*\"\n[patch.crates-io]\n{patches}"),
    )?;
    with_each_feature(&sh)
}

fn with_each_feature(sh: &Shell) -> Result<()> {
    let manifest = sh.read_file("Cargo.toml")?.replace(", features = [\"cuda\", \"opencl\"]", "");
    sh.write_file("Cargo.toml", manifest)?;
    bare(cmd!(sh, "cargo test --quiet --test macros")).run()?;
    for features in ["host", "cuda", "opencl", "hip", "dlpack half ndarray nvtx roctx tracing"] {
        let named = features.split(' ').map(|it| format!("--features=gpu-runtime/{it}"));
        let mut run = bare(cmd!(sh, "cargo run --quiet {named...}"));
        if features == "hip" {
            run = run.env("DOCS_RS", "1");
        }
        run.run()?;
    }
    Ok(())
}

/// Removes the variables that this repository's Cargo settings and tasks put in the environment.
fn bare(command: Cmd<'_>) -> Cmd<'_> {
    command.env_remove("HIP_PATH").env_remove("CUDA_LIBRARY_PATH").env_remove("DOCS_RS")
}
