//! Finds the files that a source may include, for the cache key.
//!
//! It does not ask a compiler, because a cache hit must not start one. The search therefore errs towards too many
//! files. It follows every `#include`, even in comments and in disabled `#if` branches, into every folder where that
//! name exists.

mod scan;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::Metadata;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use gpu_core::{CompilerEnvironment, Source};

pub(crate) use self::scan::scan;

/// Beyond these limits the source is not cached, because reading its headers would not be much quicker than compiling
/// it.
const MAX_FILES: usize = 10_000;
const MAX_FILE_BYTES: u64 = 64 << 20;

/// The files that a source may include.
#[derive(Default)]
pub(crate) struct Reachable {
    pub(crate) files: BTreeMap<PathBuf, Vec<u8>>,
    /// The size and the modification time of each system header that is included by name.
    pub(crate) system_files: BTreeMap<PathBuf, (u64, Option<SystemTime>)>,
    /// For each ambiguous name, the files that it may refer to, in search order. A name is ambiguous if `files` alone
    /// does not show which file it refers to, because it exists in several folders or is found through a link.
    pub(crate) choices: Vec<Vec<PathBuf>>,
    /// The first reason found why these files do not determine the compiler's output. With one, the source is not
    /// cached.
    pub(crate) obstacle: Option<String>,
    /// The files that each name may refer to.
    candidates: BTreeMap<String, BTreeSet<PathBuf>>,
    /// Names still to look for, each with the folder of the file that includes it.
    pending: Vec<(Option<PathBuf>, BTreeSet<String>)>,
}

impl Reachable {
    pub(crate) fn of(source: &Source, environment: &CompilerEnvironment) -> Self {
        let mut found = Self::default();
        for (name, text) in &source.headers {
            let folder = Path::new(name).parent().filter(|folder| *folder != Path::new(""));
            found.add_text(name, text, folder.map(Path::to_owned));
        }
        for (name, value) in &source.defines {
            found.add_text(name, &format!("#define {name} {value}"), None);
        }
        for option in source.options.iter().chain(&environment.options) {
            found.add_text("an option", &format!("#define {option}"), None);
        }
        found.add_text(&source.name, &source.text, None);

        // Some compilers search the current folder.
        let here = if found.pending.is_empty() { None } else { std::env::current_dir().ok() };
        let searched = source.include_paths.iter().chain(&here).chain(&environment.include_paths);
        while let Some((beside, names)) = found.pending.pop() {
            for name in names {
                found.look_for(&name, beside.iter().chain(searched.clone()));
                found.look_in_system(&name, &environment.system_paths);
            }
        }
        found
    }

    fn add_text(&mut self, name: impl AsRef<Path>, text: &str, folder: Option<PathBuf>) {
        let scanned = scan(text);
        if let Some(obstacle) = scanned.obstacle {
            self.obstacle.get_or_insert_with(|| format!("{} {obstacle}", name.as_ref().display()));
        }
        if !scanned.names.is_empty() {
            self.pending.push((folder, scanned.names));
        }
    }

    fn look_for<'a>(&mut self, name: &str, folders: impl Iterator<Item = &'a PathBuf>) {
        let mut candidates = Vec::new();
        let mut is_ambiguous = false;
        for path in folders.map(|folder| folder.join(name)) {
            let Some(metadata) = path.metadata().ok().filter(|metadata| !metadata.is_dir()) else {
                continue;
            };
            match self.add_file(&path, &metadata) {
                Ok(real) => {
                    is_ambiguous |=
                        real != path || candidates.first().is_some_and(|first| *first != real);
                    candidates.push(real);
                }
                Err(error) => {
                    self.obstacle.get_or_insert_with(|| {
                        format!("{} cannot be put in the key: {error}", path.display())
                    });
                }
            }
        }
        if !candidates.is_empty() {
            self.candidates.entry(name.to_owned()).or_default().extend(candidates.iter().cloned());
        }
        if is_ambiguous {
            self.choices.push(candidates);
        }
    }

    /// Reads and scans a file, unless that has been done. Returns its path, with the links in its folder's path
    /// resolved.
    fn add_file(&mut self, path: &Path, metadata: &Metadata) -> io::Result<PathBuf> {
        let folder = path.parent().unwrap_or(path).canonicalize()?;
        let path = folder.join(path.file_name().unwrap_or_default());
        if self.files.contains_key(&path) {
            return Ok(path);
        }
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        if metadata.len() > MAX_FILE_BYTES {
            return Err(io::Error::other(format!("it has more than {MAX_FILE_BYTES} bytes")));
        }
        if self.files.len() >= MAX_FILES {
            return Err(io::Error::other(format!(
                "the source may include more than {MAX_FILES} files"
            )));
        }
        let bytes = std::fs::read(&path)?;
        self.add_text(&path, &String::from_utf8_lossy(&bytes), Some(folder));
        self.files.insert(path.clone(), bytes);
        Ok(path)
    }

    fn look_in_system(&mut self, name: &str, folders: &[PathBuf]) {
        // An absolute name is the user's own file, which `look_for` has read.
        for path in
            folders.iter().filter(|_| Path::new(name).is_relative()).map(|folder| folder.join(name))
        {
            if let Ok(metadata) = path.metadata() {
                self.system_files.insert(path, (metadata.len(), metadata.modified().ok()));
            }
        }
    }
}

/// Gives `source` in-memory headers that can replace the files that it includes. A backend uses them where its compiler
/// rejects a byte-order mark, or to rewrite a file.
///
/// Each file gets two. The header with the included name only includes the second, which has the file's text and is
/// named by the file's full path, so that the file's own relative includes are still found.
pub(crate) fn with_stand_ins(mut source: Source) -> Source {
    let Reachable { files, candidates, .. } =
        Reachable::of(&source, &CompilerEnvironment::default());
    let named: HashSet<&String> = source.headers.iter().map(|(name, _)| name).collect();
    let mut marked = BTreeMap::new();
    let mut all = BTreeMap::new();
    for (name, paths) in candidates {
        let Some(path) = paths.first().filter(|_| paths.len() == 1 && !named.contains(&name))
        else {
            continue;
        };
        let text = String::from_utf8_lossy(&files[path]);
        let unmarked = text.strip_prefix('\u{feff}');
        let pair = [
            (name, format!("#include \"{}\"\n", path.display())),
            (path.display().to_string(), unmarked.unwrap_or(&text).to_owned()),
        ];
        if unmarked.is_some() {
            marked.extend(pair.clone());
        }
        all.extend(pair);
    }
    source.stand_ins = marked.into_iter().collect();
    source.all_stand_ins = all.into_iter().collect();
    source
}
