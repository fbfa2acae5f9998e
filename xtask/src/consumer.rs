//! Uses the C library as a project outside this repository would.

use std::path::Path;

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{ci, install};

const PROJECT: &str = "crates/gpu-capi/tests/consumer";

pub fn run(sh: &Shell) -> Result<()> {
    ci::build_command(sh).run()?;
    let prefix = sh.create_temp_dir()?;
    install::lay_out(sh, &crate::target_folder(sh).join("debug"), prefix.path())?;
    load_at_run_time(sh, &prefix.path().join("lib"))
}

fn load_at_run_time(sh: &Shell, lib: &Path) -> Result<()> {
    Ok(cmd!(sh, "python3 {PROJECT}/load.py {lib}").run()?)
}
