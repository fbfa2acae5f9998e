//! The temporary folder through which a platform finds a source's headers.

use std::path::Path;

use crate::c99::{COPIES, Translated, without_dots};

/// A new temporary folder that holds a source's in-memory headers, the translated copies of the files that
/// it includes, and a symlink to each of its include paths.
///
/// The symlinks solve two problems. Platforms split their options at every space, even inside a path. And NVIDIA's own
/// cache ignores changes to headers, but does miss when the options contain a new path.
#[derive(Default)]
pub(crate) struct Includes {
    /// The `-I` options.
    pub(crate) options: Vec<String>,
    /// Each folder's path as the compiler's log shows it, and as the user knows it.
    names: Vec<(String, String)>,
    _folder: Option<tempfile::TempDir>,
}

impl Includes {
    /// Writes the files, and puts the path of the copies into the source's includes by absolute path.
    pub(crate) fn new(Translated { source, files, .. }: &mut Translated) -> std::io::Result<Self> {
        if source.headers.is_empty()
            && source.include_paths.is_empty()
            && files.is_empty()
            && !source.text.contains(COPIES)
        {
            return Ok(Self::default());
        }
        let folder = private_folder()?;
        let copies = folder.path().join("copies");
        let texts = source.headers.iter_mut().map(|(_, text)| text);
        for text in texts.chain(files.iter_mut().map(|(_, text)| text)).chain([&mut source.text]) {
            *text = text.replace(COPIES, &copies.to_string_lossy());
        }
        for (path, text) in &*files {
            let path = copies.join(path);
            std::fs::create_dir_all(path.parent().unwrap_or(&copies))?;
            std::fs::write(path, text)?;
        }
        let named = folder.path().join("named");
        source.write_headers(&named)?;
        let mut names = vec![(format!("{}/", named.display()), String::new())];
        for (index, path) in source.include_paths.iter().enumerate() {
            let shown = format!("{}/", path.display());
            if !files.is_empty() {
                let copy = copies.join(without_dots(path));
                std::fs::create_dir_all(&copy)?;
                let link = link(&copy, &folder.path().join(format!("copy-{index}")))?;
                names.push((format!("{link}/"), shown.clone()));
            }
            let link = link(path, &folder.path().join(index.to_string()))?;
            names.push((format!("{link}/"), shown));
        }
        let options = names.iter().map(|(folder, _)| include_option(folder)).collect();
        names.push((copies.display().to_string(), String::new()));
        Ok(Self { options, names, _folder: Some(folder) })
    }

    /// Replaces the temporary paths in a compiler's log with the user's own.
    pub(crate) fn restore_names(&self, log: &str) -> String {
        self.names.iter().fold(log.to_owned(), |log, (ours, theirs)| log.replace(ours, theirs))
    }
}

fn private_folder() -> std::io::Result<tempfile::TempDir> {
    let prefix = gpu_core::scratch::unique_prefix();
    let mut builder = tempfile::Builder::new();
    builder.prefix(&prefix);
    // Other users must not be able to put a header there, whatever the umask is.
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    let folder = builder.tempdir()?;
    // PoCL 3 does not parse quotes in options, so prefer a path that needs none.
    if cfg!(unix) && !folder.path().to_str().is_some_and(is_one_word) {
        return Ok(builder.tempdir_in("/tmp").unwrap_or(folder));
    }
    Ok(folder)
}

fn is_one_word(path: &str) -> bool {
    !path.contains(|letter: char| letter.is_whitespace() || matches!(letter, '"' | '\''))
}

fn include_option(folder: &str) -> String {
    if is_one_word(folder) { format!("-I {folder}") } else { format!("-I \"{folder}\"") }
}

#[cfg(unix)]
fn link(target: &Path, link: &Path) -> std::io::Result<String> {
    std::os::unix::fs::symlink(target, link).map(|()| link.display().to_string())
}

#[cfg(not(unix))]
fn link(target: &Path, _: &Path) -> std::io::Result<String> {
    Ok(target.display().to_string())
}
