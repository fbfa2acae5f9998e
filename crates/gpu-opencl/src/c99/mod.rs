//! Making OpenCL C read a portable source as C99.
//!
//! OpenCL C differs in its types (`long long` has 128 bits, and a kernel cannot take a `size_t` or a `bool`), in its
//! built-in functions, and in the names that it reserves. [`Translation`] passes over the source and every file that it
//! may include, and offers the result at several [`Level`]s.

mod builtins;
mod rewrite;

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use gpu_core::{Source, headers};

pub(crate) use self::builtins::{kernel_name, without_prefixes};
use self::rewrite::{Names, Rewritten, rewrite};

/// The text that decides what a translation gives, for the kernel cache's key.
pub(crate) const RULES: [&str; 4] =
    [KEYWORDS, include_str!("mod.rs"), include_str!("builtins.rs"), include_str!("rewrite.rs")];

/// Stands for the folder that has the copies of included files, until that folder has been made.
pub(crate) const COPIES: &str = "/__gpu_copies__";

/// A larger file is left as it is.
const MAX_FILE_BYTES: u64 = 64 << 20;
/// Symbolic links can give one file any number of paths.
const MAX_FILES: usize = 10_000;

/// What the levels above `Unchanged` add to the prelude.
const KEYWORDS: &str = include_str!("keywords.cl");

/// How much of C99's meaning a source gets. A source that relies on OpenCL C's own, as by defining both `f(long)` and
/// `f(long long)`, does not compile at a higher level, and is compiled at the next.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Level {
    TypesAndNames,
    Types,
    Unchanged,
}

/// A source at one level, ready to be written out.
pub(crate) struct Translated {
    /// The source. Its headers include the ones that the runtime supplies.
    pub(crate) source: Source,
    /// The code to put at the end of the prelude.
    pub(crate) definitions: String,
    /// The files that the source may include, by their paths from the root. It is empty if the pass changed none of them.
    pub(crate) files: Vec<(PathBuf, String)>,
}

pub(crate) struct Translation<'a> {
    source: &'a Source,
    names: Names,
    text: Rewritten,
    defines: Vec<Rewritten>,
    options: Vec<Rewritten>,
    headers: Vec<Rewritten>,
    /// Each file, and whether the pass changed it.
    files: BTreeMap<PathBuf, (Rewritten, bool)>,
    supplied: BTreeMap<&'static str, String>,
}

impl<'a> Translation<'a> {
    pub(crate) fn of(source: &'a Source) -> Self {
        let mut names = Names::default();
        let mut pass = |text: &str| rewrite(text, COPIES, &mut names);
        let mut translation = Self {
            source,
            text: pass(&source.text),
            defines: source
                .defines
                .iter()
                .map(|(name, value)| pass(&format!("#define {name} {value}")))
                .collect(),
            options: source
                .options
                .iter()
                .map(
                    |option| {
                        if option.starts_with("-D") { pass(option) } else { unchanged(option) }
                    },
                )
                .collect(),
            headers: source.headers.iter().map(|(_, text)| pass(text)).collect(),
            names,
            files: BTreeMap::new(),
            supplied: BTreeMap::new(),
        };
        translation.follow_includes();
        translation
    }

    /// Returns whether the source or a file that it includes has that identifier.
    pub(crate) fn mentions(&self, name: &str) -> bool {
        self.names.used.contains(name)
    }

    pub(crate) fn at(&self, level: Level, has_double: bool) -> Translated {
        let mut source = self.source.clone();
        let mut definitions = String::new();
        let mut files = Vec::new();
        let pick = |done: &Rewritten| {
            if level == Level::Types { done.types.clone() } else { done.types_and_names.clone() }
        };
        if level != Level::Unchanged {
            source.text = pick(&self.text);
            for ((name, value), done) in source.defines.iter_mut().zip(&self.defines) {
                *value = pick(done).split_off("#define  ".len() + name.len());
            }
            source.options = self.options.iter().map(pick).collect();
            source
                .headers
                .iter_mut()
                .zip(&self.headers)
                .for_each(|((_, text), done)| *text = pick(done));
            if self.files.iter().any(|(_, &(_, is_changed))| is_changed)
                || self.has_absolute_includes()
            {
                files =
                    self.files.iter().map(|(path, (done, _))| (path.clone(), pick(done))).collect();
            }
            if level == Level::TypesAndNames {
                definitions = builtins::definitions(&self.names, has_double);
            }
            definitions += KEYWORDS;
        }
        source
            .headers
            .extend(self.supplied.iter().map(|(&name, text)| (name.to_owned(), text.clone())));
        Translated { source, definitions, files }
    }

    fn in_memory(&self) -> impl Iterator<Item = &Rewritten> {
        self.headers.iter().chain(&self.defines).chain([&self.text])
    }

    fn has_absolute_includes(&self) -> bool {
        self.in_memory().any(|done| done.types.contains(COPIES))
    }

    /// Passes over every file that an `#include` may find, even in an `#if` that is false.
    fn follow_includes(&mut self) {
        let named = self.in_memory().flat_map(|done| done.includes.clone());
        let mut pending: Vec<(Option<PathBuf>, String)> = named.map(|name| (None, name)).collect();
        while let Some((beside, name)) = pending.pop() {
            let mut supplied = headers::PORTABLE.iter().chain(&headers::STANDARD);
            if let Some(&(name, text)) = supplied.find(|it| it.0 == name)
                && !self.supplied.contains_key(name)
                && !has_header(self.source, name)
            {
                // These need no overloads, so the names in them do not count.
                let done = rewrite(text, COPIES, &mut Names::default());
                pending.extend(done.includes.into_iter().map(|name| (None, name)));
                self.supplied.insert(name, done.types);
            }
            let root = name.starts_with('/').then(|| PathBuf::from("/"));
            for found in root
                .iter()
                .chain(&beside)
                .chain(&self.source.include_paths)
                .map(|it| it.join(&name))
            {
                let path = without_dots(&found);
                let is_small =
                    found.metadata().is_ok_and(|it| it.is_file() && it.len() <= MAX_FILE_BYTES);
                if !is_small || self.files.contains_key(&path) || self.files.len() >= MAX_FILES {
                    continue;
                }
                // If the file cannot be read, the compiler says so.
                let Ok(bytes) = std::fs::read(&found) else { continue };
                let text = String::from_utf8_lossy(&bytes);
                let done = rewrite(&text, COPIES, &mut self.names);
                pending.extend(
                    done.includes
                        .iter()
                        .map(|name| (found.parent().map(Path::to_owned), name.clone())),
                );
                let is_changed = done.types_and_names != text;
                self.files.insert(path, (done, is_changed));
            }
        }
    }
}

/// Returns whether the source brings its own header of that name, which takes precedence over a supplied one.
fn has_header(source: &Source, name: &str) -> bool {
    source.headers.iter().any(|(own, _)| own == name)
        || source.include_paths.iter().any(|folder| folder.join(name).is_file())
}

fn unchanged(text: &str) -> Rewritten {
    Rewritten { types: text.to_owned(), types_and_names: text.to_owned(), includes: Vec::new() }
}

/// Returns the names in `path`, after resolving `..`. The result is relative, so it can be joined to another folder.
pub(crate) fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match part {
            Component::Normal(name) => plain.push(name),
            Component::ParentDir => _ = plain.pop(),
            _ => {}
        }
    }
    plain
}
