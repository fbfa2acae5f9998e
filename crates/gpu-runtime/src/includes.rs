//! Which files a source may include. No compiler is asked, since a hit must not start one, so this errs
//! towards too many: it follows every `include` of a name, in comments and dead branches too, to every
//! folder where that name exists.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use gpu_core::Source;

/// Past these, reading the headers would not be much quicker than compiling them.
const MOST_FILES: usize = 10_000;
const LARGEST_FILE: u64 = 64 << 20;

#[derive(Default)]
pub(crate) struct Reachable {
    pub(crate) files: BTreeMap<PathBuf, Vec<u8>>,
    /// The files that each name may mean.
    meanings: BTreeMap<String, BTreeSet<PathBuf>>,
}

/// Named headers that stand in for the files that start with a byte-order mark. Each passes on to one under
/// the file's own path, so that what it includes is still found beside it.
pub(crate) fn without_marks(source: &Source) -> Vec<(String, String)> {
    let Reachable { files, meanings } = reachable(source).unwrap_or_default();
    let mut headers = BTreeMap::new();
    for (name, paths) in meanings {
        if let Some(path) = paths.first().filter(|_| paths.len() == 1)
            && let Some(text) = String::from_utf8_lossy(&files[path]).strip_prefix('\u{feff}')
            && source.headers.iter().all(|(named, _)| *named != name)
        {
            headers.insert(name, format!("#include \"{}\"\n", path.display()));
            headers.insert(path.display().to_string(), text.to_owned());
        }
    }
    headers.into_iter().collect()
}

/// Nothing, if a macro gives a name.
pub(crate) fn reachable(source: &Source) -> Option<Reachable> {
    // Some compilers search the current folder.
    let here = std::env::current_dir().ok();
    let texts =
        source.headers.iter().chain(&source.defines).map(|(_, text)| text).chain([&source.text]);
    let mut pending: Vec<(Option<PathBuf>, Vec<String>)> =
        texts.map(|text| Some((None, names_in(text)?))).collect::<Option<_>>()?;
    let mut found = Reachable::default();
    while let Some((own, names)) = pending.pop() {
        let folders = || own.iter().chain(&source.include_paths).chain(&here);
        for (name, folder) in names.iter().flat_map(|name| folders().map(move |it| (name, it))) {
            let path = folder.join(name);
            let Some(facts) = path.metadata().ok().filter(|facts| facts.is_file()) else {
                continue;
            };
            let folder = path.parent().and_then(|folder| Path::canonicalize(folder).ok())?;
            let path = folder.join(path.file_name()?);
            found.meanings.entry(name.clone()).or_default().insert(path.clone());
            if !found.files.contains_key(&path) {
                (facts.len() <= LARGEST_FILE && found.files.len() < MOST_FILES).then_some(())?;
                let bytes = std::fs::read(&path).ok()?;
                pending.push((Some(folder), names_in(&String::from_utf8_lossy(&bytes))?));
                found.files.insert(path, bytes);
            }
        }
    }
    Some(found)
}

pub(crate) fn names_in(text: &str) -> Option<Vec<String>> {
    let text = text.replace("\\\r\n", "").replace("\\\n", "");
    let mut names = Vec::new();
    for word in ["include", "import", "embed"] {
        for (at, _) in text.match_indices(word) {
            let before = text[..at].trim_end_matches([' ', '\t']);
            let after = &text[at + word.len()..];
            let after =
                after.strip_prefix("_next").unwrap_or(after).trim_start_matches([' ', '\t']);
            let asks = before.ends_with("__has_") && after.starts_with('(');
            let operand = after.trim_start_matches([' ', '\t', '(']);
            match operand.strip_prefix(['"', '<']) {
                Some(name) => names.extend(name.split(['"', '>', '\n']).next().map(str::to_owned)),
                None if asks || starts_directive(before) => return None,
                None => {}
            }
        }
    }
    Some(names)
}

/// Whether what follows `before` may be a directive's name.
fn starts_directive(before: &str) -> bool {
    let line = before.rsplit(['\n', '\r']).next().unwrap_or(before);
    let ends_comment = |text: &str| text.trim_end().ends_with("*/");
    match line.strip_suffix('#') {
        Some(lead) => lead.trim_matches([' ', '\t', '\u{feff}']).is_empty() || ends_comment(lead),
        None => ends_comment(line),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_a_name_however_it_is_laid_out_and_gives_up_on_a_macro() {
        for text in [
            "#include \"a.h\"",
            " #\tinclude<a.h> // x",
            "#inc\\\r\nlude \"a.h\"",
            "#/**/include_next <a.h>",
            "#if __has_include ( \"a.h\" )",
        ] {
            assert_eq!(names_in(text).unwrap(), ["a.h"], "{text}");
        }
        for text in [
            "#include NAME",
            "x\n # include /**/ \"a.h\"",
            "#/**/include NAME",
            "#if __has_include(NAME)",
        ] {
            assert_eq!(names_in(text), None, "{text}");
        }
        assert_eq!(
            names_in("// these include all; #include it\nint included;\n#ifdef __has_include"),
            Some(vec![])
        );
    }
}
