//! Which files a source may include.
//!
//! No compiler is asked, since a cache hit must not start one. So the search errs towards too many files: it
//! follows every `#include`, in comments and dead branches too, to every folder where that name exists.

mod scan;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::Metadata;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use gpu_core::{CompilerEnvironment, Source};

pub(crate) use self::scan::scan;

/// Past these, reading the headers would not be much quicker than compiling them.
const MOST_FILES: usize = 10_000;
const LARGEST_FILE: u64 = 64 << 20;

/// The files that a source may include.
#[derive(Default)]
pub(crate) struct Reachable {
    pub(crate) files: BTreeMap<PathBuf, Vec<u8>>,
    /// The size and the time of change of each system header that is included by name.
    pub(crate) system_files: BTreeMap<PathBuf, (u64, Option<SystemTime>)>,
    /// What a name may mean, in the order of the search, wherever `files` alone leaves that open: the name is in
    /// several folders, or is found through a link.
    pub(crate) choices: Vec<Vec<PathBuf>>,
    /// The first reason found why these files do not settle what the compiler makes.
    pub(crate) obstacle: Option<String>,
    /// The files that each name may mean.
    meanings: BTreeMap<String, BTreeSet<PathBuf>>,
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
        let here = (!found.pending.is_empty()).then(std::env::current_dir).and_then(Result::ok);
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
        let mut meanings = Vec::new();
        let mut is_open = false;
        for path in folders.map(|folder| folder.join(name)) {
            let Some(facts) = path.metadata().ok().filter(|facts| !facts.is_dir()) else {
                continue;
            };
            match self.add_file(&path, &facts) {
                Ok(real) => {
                    is_open |= real != path || meanings.first().is_some_and(|first| *first != real);
                    meanings.push(real);
                }
                Err(error) => {
                    self.obstacle.get_or_insert_with(|| {
                        format!("{} cannot be put in the key: {error}", path.display())
                    });
                }
            }
        }
        if !meanings.is_empty() {
            self.meanings.entry(name.to_owned()).or_default().extend(meanings.iter().cloned());
        }
        if is_open {
            self.choices.push(meanings);
        }
    }

    /// Reads and scans a file, unless that has been done. Returns its path with no link to a folder in it.
    fn add_file(&mut self, path: &Path, facts: &Metadata) -> io::Result<PathBuf> {
        let folder = path.parent().unwrap_or(path).canonicalize()?;
        let path = folder.join(path.file_name().unwrap_or_default());
        if self.files.contains_key(&path) {
            return Ok(path);
        }
        if !facts.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        if facts.len() > LARGEST_FILE {
            return Err(io::Error::other(format!("it has more than {LARGEST_FILE} bytes")));
        }
        if self.files.len() >= MOST_FILES {
            return Err(io::Error::other(format!(
                "the source may include more than {MOST_FILES} files"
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
            if let Ok(facts) = path.metadata() {
                self.system_files.insert(path, (facts.len(), facts.modified().ok()));
            }
        }
    }
}

/// Named headers that stand in for the files that start with a byte-order mark. Each passes on to one under
/// the file's own path, so that what it includes is still found beside it.
pub(crate) fn without_marks(source: &Source) -> Vec<(String, String)> {
    let Reachable { files, meanings, .. } = Reachable::of(source, &CompilerEnvironment::default());
    let named: HashSet<&String> = source.headers.iter().map(|(name, _)| name).collect();
    let mut headers = BTreeMap::new();
    for (name, paths) in meanings {
        if let Some(path) = paths.first().filter(|_| paths.len() == 1)
            && let Some(text) = String::from_utf8_lossy(&files[path]).strip_prefix('\u{feff}')
            && !named.contains(&name)
        {
            headers.insert(name, format!("#include \"{}\"\n", path.display()));
            headers.insert(path.display().to_string(), text.to_owned());
        }
    }
    headers.into_iter().collect()
}
