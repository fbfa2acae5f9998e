//! Finding the files that a Cargo build produces.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::Cmd;

/// Runs a build, and returns Cargo's JSON messages.
pub fn messages(build: Cmd<'_>) -> Result<Vec<Value>> {
    let output = build.arg("--message-format=json-render-diagnostics").read()?;
    Ok(output.lines().map(serde_json::from_str).collect::<Result<_, _>>()?)
}

/// Runs a build, and returns the path of each executable by name. A test's name starts with `tests/`.
pub fn executables(build: Cmd<'_>) -> Result<BTreeMap<String, PathBuf>> {
    let mut found = BTreeMap::new();
    for message in messages(build)? {
        if let Some(path) = message["executable"].as_str() {
            let name = message["target"]["name"]
                .as_str()
                .context("Cargo reported a target with no name")?;
            let folder = if message["target"]["kind"][0] == "test" { "tests/" } else { "" };
            found.insert(format!("{folder}{name}"), path.into());
        }
    }
    Ok(found)
}
