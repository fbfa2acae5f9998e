//! A crate's modules, with the names that each one defines, imports and mentions.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

/// A path split at each `::`. A module's path leaves out `crate`, so the root's is empty.
pub type Segments = Vec<String>;

/// Every module of a crate, by its path.
pub type Tree = BTreeMap<Segments, Module>;

#[derive(Default)]
pub struct Module {
    pub file: PathBuf,
    /// Whether it has any item besides `mod` and `use`.
    pub has_code: bool,
    /// The names of the items that it defines.
    pub items: BTreeSet<String>,
    /// Each name that a `use` binds, with the path that it stands for. A glob is listed under [`GLOB`].
    pub imports: Vec<(String, Segments)>,
    /// Every path in its source.
    pub mentions: Vec<Mention>,
}

/// The last segment of a glob import.
pub const GLOB: &str = "*";

/// A path as the source spells it.
pub struct Mention {
    pub path: Segments,
    pub line: usize,
    pub kind: MentionKind,
}

#[derive(Clone, Copy, PartialEq)]
pub enum MentionKind {
    /// A private `use`.
    Import,
    /// A `use` with any kind of `pub`.
    ReExport,
    /// A path in a type, an expression, a pattern, an attribute or a macro.
    Code,
}

/// Returns whether a module is the root, or is written inline in the root's file.
pub fn is_in_root_file(tree: &Tree, module: &[String]) -> bool {
    let file_of = |path: &[String]| tree.get(path).map(|module| &module.file);
    file_of(module) == file_of(&[])
}
