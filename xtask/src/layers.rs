//! The layer check: a module may name only modules that come before it in its crate's table.
//!
//! The check reads the source as written, so it covers every `cfg`, tests included. It follows paths and not types:
//! it cannot see a call to a method that a higher module adds to a lower module's type.

mod parse;
mod resolve;
#[cfg(test)]
mod tests;
mod tree;

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, ensure};
use xshell::Shell;

use resolve::{Target, resolve};
use tree::{Mention, MentionKind, Module, Segments, Tree, is_in_root_file};

/// The source folder of each checked crate, with its modules from the lowest layer to the highest.
///
/// - An entry may be a nested module, such as `api::buffer`. A module belongs to the longest entry that is a prefix of
///   its path.
/// - `lib.rs` is above every entry.
/// - A parent needs no entry if it only declares its children and re-exports their names.
/// - A name that `lib.rs` or a parent re-exports belongs to the module that defines it.
const CRATES: &[(&str, &[&str])] =
    &[("crates/gpu-runtime/src", GPU_RUNTIME), ("crates/gpu-capi/src", GPU_CAPI)];

/// docs/architecture.md describes these layers.
const GPU_RUNTIME: &[&str] = &[
    "platform",
    "driver",
    "compiler",
    "order",
    "memory",
    "launch",
    // Describing and planning a copy.
    "transfer::shape",
    "transfer::tuning",
    "transfer::plan",
    "transfer::request",
    // The engine's parts.
    "transfer::memcpy",
    "transfer::workers",
    "transfer::slots",
    "transfer::kernels",
    "transfer::engine",
    // Staged copies.
    "transfer::driver_copy",
    "transfer::host_side",
    "transfer::device_side",
    "transfer::source_pages",
    "transfer::ring",
    "transfer::pipeline",
    "transfer::staged",
    // The engine's operations.
    "transfer::new_pages",
    "transfer::execute",
    "transfer::batch",
    "transfer::file",
    "transfer::fill",
    "transfer::peer",
    "state",
    "api",
];

const GPU_CAPI: &[&str] = &[
    "version",
    "system_allocator",
    "suspension",
    // Errors and conversions.
    "error_codes",
    "arguments",
    "last_error",
    "kinds",
    // The tables of live objects.
    "handle_table",
    "handles",
    "chunks",
    "allocations",
    "operands",
    // Opening a device.
    "routines",
    "options",
    "open_devices",
    // The other entry points.
    "devices",
    "streams",
    "callbacks",
    "raw_handles",
    "memory",
    "advice",
    "copies",
    "batches",
    "files",
    "modules",
    "launch",
    "foreign",
    "shim",
];

pub fn run(sh: &Shell) -> Result<()> {
    let mut problems = Vec::new();
    for (folder, table) in CRATES {
        problems.extend(check(sh, Path::new(folder), table)?);
    }
    ensure!(
        problems.is_empty(),
        "the modules do not follow the layers in xtask/src/layers.rs:\n{}",
        problems.join("\n")
    );
    Ok(())
}

/// Returns one line for each problem in the crate whose sources are in `folder`.
fn check(sh: &Shell, folder: &Path, table: &[&str]) -> Result<Vec<String>> {
    let tree = parse::read_crate(sh, folder)?;
    let layers = Layers { table, tree: &tree };

    let mut problems = Vec::new();
    for entry in table {
        if !tree.contains_key(&split(entry)) {
            let folder = folder.display();
            problems.push(format!("{folder}: the table lists `{entry}`, which is not a module"));
        }
    }
    for (path, module) in &tree {
        problems.extend(layers.problems_of(path, module));
    }
    Ok(problems)
}

/// Compares a crate's modules with its table.
struct Layers<'a> {
    table: &'a [&'a str],
    tree: &'a Tree,
}

impl Layers<'_> {
    fn problems_of(&self, path: &[String], module: &Module) -> Vec<String> {
        let file = module.file.display();
        let dependencies = self.dependencies(path, module);
        let Some(layer) = self.layer_of(path) else {
            let has_children = self.tree.keys().any(|key| key != path && key.starts_with(path));
            if has_children && !module.has_code && dependencies.is_empty() {
                return Vec::new();
            }
            return vec![format!("{file}: the table does not list `{}`", path.join("::"))];
        };

        let mut problems = Vec::new();
        let mut reported = BTreeSet::new();
        for (mention, target) in dependencies {
            if let Some(target_layer) = self.layer_of(&target.module)
                && target_layer > layer
                && reported.insert(target)
            {
                problems.push(format!(
                    "{file}:{}: `{}` is in layer `{}`, which is above this module's layer `{}`",
                    mention.line,
                    mention.path.join("::"),
                    self.table.get(target_layer).unwrap_or(&"lib.rs"),
                    self.table[layer],
                ));
            }
        }
        problems
    }

    /// Lists the parts of the crate that a module depends on, each with the path that names it.
    fn dependencies<'m>(&self, path: &[String], module: &'m Module) -> Vec<(&'m Mention, Target)> {
        let mut dependencies = Vec::new();
        for mention in &module.mentions {
            let targets = resolve(self.tree, path, &mention.path);
            let names_own_child = targets.iter().any(|target| target.module.starts_with(path));
            for target in targets {
                let is_dependency = match mention.kind {
                    MentionKind::Import => true,
                    MentionKind::ReExport => !names_own_child,
                    // A lone word that matches a module's name is a variable.
                    MentionKind::Code => mention.path.len() > 1 || target.item.is_some(),
                };
                if is_dependency {
                    dependencies.push((mention, target));
                }
            }
        }
        dependencies
    }

    /// Returns the index of a module's entry in the table. The layer of `lib.rs` is one past the last entry.
    fn layer_of(&self, path: &[String]) -> Option<usize> {
        let entries = self.table.iter().map(|entry| split(entry)).enumerate();
        let prefixes = entries.filter(|(_, entry)| path.starts_with(entry));
        match prefixes.max_by_key(|(_, entry)| entry.len()) {
            Some((index, _)) => Some(index),
            None if is_in_root_file(self.tree, path) => Some(self.table.len()),
            None => None,
        }
    }
}

fn split(path: &str) -> Segments {
    path.split("::").map(str::to_owned).collect()
}
