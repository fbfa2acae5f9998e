//! Kernel source with its settings, and the checks that it passes before any compiler sees it.

use std::collections::HashSet;
use std::path::{Component, Path, PathBuf};

use gpu_core::{Error, ErrorKind, Language, Properties, Result};

use crate::api::limits;

/// Source for [`Device::compile`](crate::Device::compile), with how to compile it. Text converts into one.
///
/// ```
/// use gpu_runtime::{Device, Source};
///
/// let source = Source::new("#include \"scale.h\"\nKERNEL void k(GLOBAL REAL* x) { x[0] = scale(x[0]); }")
///     .define("REAL", "float")
///     .header("scale.h", "DEVICE REAL scale(REAL x) { return 2 * x + 1; }")
///     .contract_fma(false);
/// Device::open_default()?.compile(source)?.kernel("k")?;
/// # Ok::<(), gpu_runtime::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Source(gpu_core::Source);

impl Source {
    /// Portable source, which a compile error calls `kernel.c`.
    pub fn new(text: impl Into<String>) -> Self {
        Self(gpu_core::Source::new(text))
    }

    /// Portable source from a UTF-8 file, under its own name, with its folder as an include path.
    ///
    /// # Errors
    /// [`Io`](ErrorKind::Io), which names the file.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let text = std::fs::read_to_string(path).map_err(|error| {
            Error::new(ErrorKind::Io, format!("cannot read {}: {error}", path.display()))
        })?;
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        Ok(Self::new(text)
            .name(name)
            .include_path(Path::new(".").join(path.parent().unwrap_or(path))))
    }

    /// Sets the file name that a compile error shows. Quotes, slashes and control characters become `_`.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.0.name = name.into();
        self
    }

    /// Says that the text is in a vendor's own language, and gets no prelude.
    pub fn language(mut self, language: Language) -> Self {
        self.0.language = language;
        self
    }

    /// Defines a macro. The name may have parameters, as in `SQUARE(x)`.
    pub fn define(mut self, name: impl Into<String>, value: impl ToString) -> Self {
        self.0.defines.push((name.into(), value.to_string()));
        self
    }

    /// Adds a header that `#include "name"` finds.
    pub fn header(mut self, name: impl Into<String>, text: impl Into<String>) -> Self {
        self.0.headers.push((name.into(), text.into()));
        self
    }

    /// Adds a folder to search for other headers.
    pub fn include_path(mut self, folder: impl Into<PathBuf>) -> Self {
        self.0.include_paths.push(folder.into());
        self
    }

    /// Passes one option to the backend's compiler, as it is.
    pub fn option(mut self, option: impl Into<String>) -> Self {
        self.0.options.push(option.into());
        self
    }

    /// Makes an instance of a C++ kernel template, such as `sum<float, 64>`, which is then that kernel's name.
    pub fn instantiate(mut self, name: impl Into<String>) -> Self {
        self.0.instances.push(name.into());
        self
    }

    /// Whether the compiler may fuse a product and a sum, as it does by default. A call of `fma` always fuses.
    pub fn contract_fma(mut self, contract: bool) -> Self {
        self.0.contracts = contract;
        self
    }

    /// The source as the contract promises it to a backend.
    pub(crate) fn checked(self, device: &Properties) -> Result<gpu_core::Source> {
        let mut it = self.0;
        let bytes = it.text.len() + it.headers.iter().map(|(_, text)| text.len()).sum::<usize>();
        limits::check(bytes, limits::SOURCE_BYTES, "bytes of source")?;
        if it.language != Language::Portable && !device.languages.contains(&it.language) {
            let own = device.languages.first().map_or(String::new(), |own| format!(" or {own}"));
            return Err(Error::unsupported(format_args!(
                "compile {}; it takes portable C{own}",
                it.language
            )));
        }
        it.name = file_name(&it.name);
        it.text = without_mark(it.text);
        it.headers =
            it.headers.into_iter().map(|(name, text)| (name, without_mark(text))).collect();
        for (name, text) in
            it.headers.iter().map(|(name, text)| (name, text)).chain([(&it.name, &it.text)])
        {
            if let Some(line) = text.lines().position(|line| line.contains('\0')) {
                return Err(it.rejected(&format!("{name}: line {} has a NUL character", line + 1)));
            }
        }
        check_settings(&it)?;
        let mut seen = HashSet::new();
        it.instances = it.instances.iter().map(|name| name.trim().to_owned()).collect();
        // A template's arguments may be spaced in any way.
        it.instances.retain(|name| seen.insert(name.replace(' ', "")));
        for folder in &mut it.include_paths {
            *folder = std::path::absolute(&*folder)
                .ok()
                .filter(|path| path.to_str().is_some_and(|path| !path.contains('\0')))
                .ok_or_else(|| {
                    invalid(format!("the include path {folder:?} is empty or is not text"))
                })?;
        }
        Ok(it)
    }
}

impl<T: AsRef<str> + ?Sized> From<&T> for Source {
    fn from(text: &T) -> Self {
        Self::new(text.as_ref())
    }
}

impl From<String> for Source {
    fn from(text: String) -> Self {
        Self::new(text)
    }
}

/// Compilers allow a byte-order mark only at the very start, where the prelude goes.
fn without_mark(text: String) -> String {
    text.strip_prefix('\u{feff}').map(str::to_owned).unwrap_or(text)
}

fn file_name(name: &str) -> String {
    let unfit = |letter: char| letter.is_control() || "\"/\\?".contains(letter);
    let name = name.replace(unfit, "_");
    let name = &name[name.ceil_char_boundary(name.len().saturating_sub(200))..];
    if name.trim_matches(['.', ' ']).is_empty() { "kernel.c" } else { name }.to_owned()
}

fn check_settings(source: &gpu_core::Source) -> Result<()> {
    let is_one_line =
        |text: &str| !text.contains(['\n', '\r', '\0']) && !text.trim_end().ends_with('\\');
    for (name, value) in &source.defines {
        let word =
            name.split_once('(').filter(|_| name.ends_with(')')).map_or(&name[..], |it| it.0);
        let is_word = word.starts_with(|letter: char| !letter.is_ascii_digit())
            && word.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
        if !is_word || !is_one_line(name) {
            return Err(invalid(format!("{name:?} cannot be the name of a macro")));
        }
        if !is_one_line(value) {
            return Err(invalid(format!("the value of the macro {name} must be one line")));
        }
    }
    let mut names = HashSet::new();
    for (name, _) in &source.headers {
        let stays_inside =
            Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
        if name.is_empty() || !stays_inside || !is_one_line(name) {
            return Err(invalid(format!(
                "the header's name {name:?} must be a relative path with no `.` or `..`"
            )));
        }
        if !names.insert(name) {
            return Err(invalid(format!("there are two headers named {name:?}")));
        }
    }
    match source
        .options
        .iter()
        .chain(&source.instances)
        .find(|it| it.trim().is_empty() || !is_one_line(it))
    {
        Some(text) => Err(invalid(format!(
            "an option or an instance must be one line of text, and {text:?} is not"
        ))),
        None => Ok(()),
    }
}

fn invalid(message: String) -> Error {
    Error::new(ErrorKind::InvalidValue, message).with_operation("compile")
}
