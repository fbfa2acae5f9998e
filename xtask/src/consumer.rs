//! Uses the C library and the command as someone outside this repository would: from git, and from an archive.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use xshell::{Cmd, Shell, cmd};

use crate::{ci, dist};

const PROJECT: &str = "crates/gpu-capi/tests/consumer";
const PROGRAMS: [&str; 2] = ["with_shared", "with_static"];
const MAKE: &str = "Unix Makefiles";

pub fn run(sh: &Shell) -> Result<()> {
    let scratch = sh.create_temp_dir()?;
    // Every path in the checks has a space.
    let folder = sh.create_dir(scratch.path().join("a user"))?;
    cmd!(sh, "cp -r {PROJECT} {folder}/project").quiet().run()?;
    let _device = sh.push_env("GPU_RUNTIME_DEVICE", "host");
    let _cache = sh.push_env("GPU_RUNTIME_CACHE", folder.join("cache"));
    from_archive(sh, &folder)?;
    from_git(sh, &folder)
}

fn from_archive(sh: &Shell, folder: &Path) -> Result<()> {
    ci::build_command(sh).run()?;
    let archive = dist::pack(sh, &crate::target_folder(sh).join("debug"), folder)?;
    let prefix = sh.create_dir(folder.join("unpacked"))?;
    cmd!(sh, "tar -C {prefix} --strip-components=1 -xf {archive}").run()?;
    cmd!(sh, "python3 {PROJECT}/load.py {prefix}/lib").run()?;
    check_run(sh, &sh.current_dir(), &prefix, folder)?;
    for (name, setting) in [
        ("found", format!("-DCMAKE_PREFIX_PATH={}", prefix.display())),
        ("fetched", format!("-DFROM_URL={}", archive.display())),
    ] {
        let build = Build::configure(sh, folder.join(name), MAKE, &[setting])?;
        build.run()?;
        build.install_and_run()?;
    }
    Ok(())
}

fn from_git(sh: &Shell, folder: &Path) -> Result<()> {
    let repository = folder.join("repository.git");
    commit_working_tree(sh, &repository)?;
    // Cargo gets a folder of its own, so that this copy's libraries never replace those that the other steps use.
    let target = crate::target_folder(sh).join("cmake");
    let settings = [
        format!("-DFROM_GIT=file://{}", repository.display()),
        "-DGPU_RUNTIME_CARGO_PROFILE=dev".to_owned(),
        format!("-DGPU_RUNTIME_CARGO_TARGET_DIR={}", target.display()),
    ];
    let ninja = Build::configure(sh, folder.join("ninja"), "Ninja", &settings)?;
    // Make builds from Ninja's clone, so that Cargo compiles the library only once.
    let source = ninja.folder.join("_deps/gpu-runtime-src");
    let same_source = format!("-DFETCHCONTENT_SOURCE_DIR_GPU-RUNTIME={}", source.display());
    let settings = [&settings[..], &[same_source]].concat();
    let make = Build::configure(sh, folder.join("make"), MAKE, &settings)?;

    for build in [&make, &ninja] {
        build.run()?;
        let linked = build.link_times()?;
        build.run()?;
        ensure!(build.link_times()? == linked, "a build with no change linked the programs again");

        cmd!(sh, "touch {source}/crates/gpu-capi/src/lib.rs").run()?;
        build.run()?;
        let relinked = build.link_times()?.iter().zip(&linked).all(|(new, old)| new > old);
        ensure!(relinked, "a change to the Rust sources did not reach both programs");
    }
    let written = as_user(cmd!(sh, "git -C {source} status --porcelain --ignored")).read()?;
    ensure!(written.is_empty(), "the build wrote into the source folder:\n{written}");
    ninja.install_and_run()?;

    let url = format!("file://{}", repository.display());
    let root = folder.join("cargo");
    // Building in the install's own temporary folder shows that the command needs nothing from there afterwards.
    as_user(cmd!(sh, "cargo install --locked --debug --git {url} --root {root} gpu-cli"))
        .env_remove("CARGO_TARGET_DIR")
        .run()?;
    check_run(sh, &sh.current_dir(), &root, folder)
}

/// Checks that the command under `prefix` stages a program's copies, over the fake driver.
pub fn check_run(sh: &Shell, checkout: &Path, prefix: &Path, folder: &Path) -> Result<()> {
    if std::env::consts::ARCH != "x86_64" {
        return Ok(());
    }
    let fake = checkout.join("tests/fixtures/fake_cuda_whole.c");
    let program = checkout.join("crates/gpu-cli/tests/programs/scenarios.c");
    let flags = ["-std=gnu11", "-Wall", "-Werror", "-fPIC", "-pthread"];
    cmd!(sh, "cc {flags...} -shared -Wl,-Bsymbolic {fake} -o {folder}/libcuda.so.1").run()?;
    cmd!(sh, "cc {flags...} {program} -L{folder} -l:libcuda.so.1 -o {folder}/scenarios").run()?;
    let report =
        cmd!(sh, "{prefix}/bin/gpu-runtime run --report {folder}/scenarios sleeping_workers")
            .env("LD_LIBRARY_PATH", folder)
            .env("XDG_CACHE_HOME", folder)
            .env("GPU_RUNTIME_TRANSFER_THREADS", "2")
            .read_stderr()?;
    ensure!(report.contains("staged to the device, at"), "no copy was staged:\n{report}");
    Ok(())
}

/// Makes a repository whose one commit holds the working tree, with its uncommitted changes and new files.
pub fn commit_working_tree(sh: &Shell, repository: &Path) -> Result<()> {
    let git = || {
        let settings = [
            "user.name=xtask",
            "user.email=xtask@example.invalid",
            "core.excludesFile=.git/info/exclude",
        ];
        let settings = settings.into_iter().flat_map(|setting| ["-c", setting]);
        // The user's settings could add hooks, or ask for a signature.
        as_user(cmd!(sh, "git --git-dir={repository} --work-tree=. {settings...}"))
            .env("GIT_CONFIG_GLOBAL", "/dev/null")
            .quiet()
    };
    git().args(["init", "--quiet", "--initial-branch=main"]).run()?;
    git().args(["add", "--all"]).run()?;
    Ok(git().args(["commit", "--quiet", "--message=Working tree"]).run()?)
}

/// A build folder of the user's project.
struct Build<'a> {
    sh: &'a Shell,
    folder: PathBuf,
}

impl<'a> Build<'a> {
    /// Configures `folder` for the copy of the project that is beside it.
    fn configure(
        sh: &'a Shell,
        folder: PathBuf,
        generator: &str,
        settings: &[String],
    ) -> Result<Self> {
        let project = folder.with_file_name("project");
        let strict = ["-Werror=dev", "-Werror=deprecated"];
        as_user(cmd!(
            sh,
            "cmake -S {project} -B {folder} -G {generator} {strict...} {settings...}"
        ))
        .run()?;
        Ok(Self { sh, folder })
    }

    /// Builds the programs, and runs them from the build folder.
    fn run(&self) -> Result<()> {
        let folder = &self.folder;
        as_user(cmd!(self.sh, "cmake --build {folder} --parallel")).run()?;
        self.run_programs(folder)
    }

    /// Installs the project, and runs its programs once the build folder is gone.
    fn install_and_run(self) -> Result<()> {
        let folder = &self.folder;
        let prefix = folder.with_extension("installed");
        as_user(cmd!(self.sh, "cmake --install {folder} --prefix {prefix}")).run()?;
        self.sh.remove_path(folder)?;
        self.run_programs(&prefix.join("bin"))
    }

    fn run_programs(&self, folder: &Path) -> Result<()> {
        for program in PROGRAMS {
            as_user(cmd!(self.sh, "{folder}/{program}")).run()?;
        }
        Ok(())
    }

    fn link_times(&self) -> Result<Vec<SystemTime>> {
        let modified = |program| fs::metadata(self.folder.join(program))?.modified();
        PROGRAMS.into_iter().map(modified).collect::<Result<_, _>>().context("a program is missing")
    }
}

/// Removes the variables that a user's shell lacks, and that `cargo xtask` or a git hook sets.
pub fn as_user(command: Cmd<'_>) -> Cmd<'_> {
    let variables = ["HIP_PATH", "LD_LIBRARY_PATH", "GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE"];
    variables.into_iter().fold(command, Cmd::env_remove)
}
