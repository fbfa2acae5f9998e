//! Checks the snapshots in `api/`, which list every public Rust item, C declaration and Python name. Lines are never removed.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::python::PACKAGE;

/// Programs use the first two. They need the other crates only to replace a routine or to name a backend.
const CRATES: [&str; 7] =
    ["gpu-runtime", "gpu-algorithms", "gpu-core", "gpu-host", "gpu-cuda", "gpu-hip", "gpu-opencl"];

pub fn run(sh: &Shell) -> Result<()> {
    let packages = CRATES.map(|name| format!("--package={name}"));
    cmd!(sh, "cargo doc --locked --lib --no-deps --all-features {packages...}")
        .env("RUSTC_BOOTSTRAP", CRATES.join(",").replace('-', "_"))
        .env("RUSTDOCFLAGS", "-Zunstable-options --output-format=json")
        .run()?;
    for name in CRATES {
        let json = crate::target_folder(sh).join(format!("doc/{}.json", name.replace('-', "_")));
        let api = public_api::Builder::from_rustdoc_json(json).omit_blanket_impls(true).build()?;
        // Whether a type unwinds safely, or holds a cell, follows from its private fields.
        let incidental = |line: &String| {
            ["UnwindSafe for", "Freeze for", "UnsafeUnpin for", "impl !", "> !"]
                .iter()
                .any(|it| line.contains(it))
        };
        compare(
            sh,
            name,
            api.items().map(ToString::to_string).filter(|line| !incidental(line)).collect(),
        )?;
    }
    let headers = [
        sh.read_file("crates/gpu-capi/include/gpu_runtime.h")?,
        sh.read_file("crates/gpu-capi/include/runtime.h")?,
    ];
    let mut public = declarations(&headers.concat());
    public.retain(|declaration| !is_header_helper(declaration));
    compare(sh, "c", public.into_iter().map(without_version_number).collect())?;
    let script = "xtask/python_api.py";
    let python = cmd!(sh, "python3 {script} {PACKAGE}/python/gpu_runtime").read()?;
    compare(sh, "python", python.lines().map(str::to_owned).collect())
}

/// The parts of the version are the only macros whose values change.
fn without_version_number(declaration: String) -> String {
    match declaration.rsplit_once(' ') {
        Some((name, _)) if name.starts_with("#define GPURT_VERSION_") => name.to_owned(),
        _ => declaration,
    }
}

/// Returns whether only the headers' own inline code uses the declaration. That is compiled into programs, so it may
/// change.
fn is_header_helper(declaration: &str) -> bool {
    let is_inline = declaration.starts_with("static inline");
    ["GPURT_WEAK", "GPURT_SHIM_", "GPU_RUNTIME_VENDOR_H"].iter().any(|it| declaration.contains(it))
        || (is_inline && declaration.contains(" gpurt_shim_"))
}

fn compare(sh: &Shell, name: &str, now: BTreeSet<String>) -> Result<()> {
    let path = format!("api/{name}.txt");
    let saved: BTreeSet<String> =
        sh.read_file(&path).unwrap_or_default().lines().map(str::to_owned).collect();
    let gone = missing_from(&now, &saved);
    ensure!(gone.is_empty(), "removing these items of {path} would break programs: {gone:#?}");
    if sh.var_os("UPDATE_API").is_some() {
        return Ok(
            sh.write_file(&path, now.iter().flat_map(|line| [line, "\n"]).collect::<String>())?
        );
    }
    let new = missing_from(&saved, &now);
    ensure!(
        new.is_empty(),
        "these public items are new; to support them for ever, run this step with UPDATE_API=1: {new:#?}"
    );
    Ok(())
}

/// Returns the `lines` that `set` does not have.
fn missing_from<'a>(set: &BTreeSet<String>, lines: &'a BTreeSet<String>) -> Vec<&'a String> {
    let set: BTreeSet<String> = set.iter().map(|line| without_sealed_paths(line)).collect();
    lines.iter().filter(|line| !set.contains(&without_sealed_paths(line))).collect()
}

/// Removes the private modules before each `sealed::`. No program can name those, so moving them breaks nothing.
fn without_sealed_paths(line: &str) -> String {
    let is_in_path = |it: char| it.is_alphanumeric() || "_:".contains(it);
    let mut rest = line;
    let mut shortened = String::new();
    while let Some((before, after)) = rest.split_once("::sealed::") {
        shortened += before.trim_end_matches(is_in_path);
        shortened += "sealed::";
        rest = after;
    }
    shortened + rest
}

/// Returns each C declaration as one line. It includes a struct's fields, but not the body of a function or a macro.
fn declarations(headers: &str) -> BTreeSet<String> {
    let mut all = BTreeSet::new();
    let mut pending = String::new();
    for line in headers.lines().map(|line| line.split("//").next().unwrap_or_default().trim_end()) {
        let is_body = pending.is_empty() && line.starts_with([' ', '}']);
        if is_body
            || line.is_empty()
            || line.starts_with("extern")
            || line.starts_with("__attribute__((constructor")
            || (line.starts_with('#') && !line.starts_with("#define"))
        {
            continue;
        }
        let is_inline = line.starts_with("static inline");
        pending.extend([
            if is_inline {
                line.split(" {").next().unwrap_or(line)
            } else {
                line.trim_end_matches('\\')
            },
            " ",
        ]);
        if is_inline
            || line.starts_with('#')
            || (line.ends_with(';') && pending.contains('{') == pending.contains('}'))
        {
            all.insert(
                std::mem::take(&mut pending).split_whitespace().collect::<Vec<_>>().join(" "),
            );
        }
    }
    all
}
