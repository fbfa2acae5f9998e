//! Tests the installed C library, from C and C++.

use std::path::Path;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::{ci, install, vendors};

const TESTS: &str = "crates/gpu-capi/tests";
/// The pages whose examples are complete programs.
const PAGES: [&str; 3] = ["README.md", "docs/c-api.md", "docs/cpp.md"];

pub fn run(sh: &Shell) -> Result<()> {
    ci::build_command(sh).run()?;
    let folder = sh.create_temp_dir()?;
    let prefix = folder.path();
    install::lay_out(sh, &crate::target_folder(sh).join("debug"), prefix)?;
    run_examples(sh, prefix, |language| examples(sh, language))?;
    cmd!(sh, "{TESTS}/programs/check.sh {prefix} host opencl").run()?;
    cmd!(sh, "{TESTS}/cpp/check.sh {prefix} host opencl").run()?;
    cmd!(sh, "{TESTS}/beside/check.sh {prefix} opencl opencl").run()?;

    // The HIP backend reads the types of memory differently before ROCm 6.
    for (rocm, devices) in [(6, &["cuda", "cuda:1", "hip"][..]), (5, &["hip"])] {
        let drivers = sh.create_temp_dir()?;
        vendors::build_fake_drivers(sh, drivers.path(), rocm)?;
        cmd!(sh, "{TESTS}/beside/check.sh {prefix} fake {devices...}")
            .env("LD_LIBRARY_PATH", drivers.path())
            .env("FAKE_FEATURES", "1")
            .run()?;
    }
    Ok(())
}

/// Returns the code blocks of the docs that are marked as `language`.
pub fn examples(sh: &Shell, language: &str) -> Result<Vec<String>> {
    let mut blocks = Vec::new();
    for page in PAGES {
        let text = sh.read_file(page)?;
        let in_language =
            |block: &str| Some(block.strip_prefix(language)?.strip_prefix('\n')?.to_owned());
        blocks.extend(text.split("```").skip(1).step_by(2).filter_map(in_language));
    }
    ensure!(!blocks.is_empty(), "the docs have no example in {language}");
    Ok(blocks)
}

/// Builds and runs the programs that `sources` returns for `c` and for `cpp`.
pub fn run_examples(
    sh: &Shell,
    prefix: &Path,
    sources: impl Fn(&str) -> Result<Vec<String>>,
) -> Result<()> {
    let builds = [
        ("c", "cc", "c", "-std=c99"),
        ("c", "c++", "c++", "-std=c++11"),
        ("cpp", "c++", "c++", "-std=c++17"),
    ];
    for (marked_as, compiler, language, standard) in builds {
        for example in sources(marked_as)? {
            cmd!(
                sh,
                "{compiler} {standard} -Wall -Wextra -pedantic -Werror -I{prefix}/include/gpu-runtime -x {language} - -x none {prefix}/lib/libgpu_runtime.a -lm -o {prefix}/example"
            )
            .stdin(example)
            .run()?;
            sh.cmd(prefix.join("example")).run()?;
        }
    }
    Ok(())
}
