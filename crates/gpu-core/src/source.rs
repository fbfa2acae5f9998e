//! Kernel source and its compiler settings.

use std::fmt;
use std::path::PathBuf;

use crate::{Error, ErrorKind, option_macros};

/// The part of the prelude that is the same on every backend. It follows the backend's own part.
pub const PORTABLE_PRELUDE: &str = include_str!("prelude.h");

/// How GCC, Clang and NVRTC say that they cannot find a header.
const MISSING_HEADER: [&str; 3] =
    [": No such file or directory", "' file not found", "open source file"];

/// The language of a kernel source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Language {
    /// C with the prelude, which every backend compiles.
    #[default]
    Portable,
    /// CUDA C++, with no prelude.
    Cuda,
    /// HIP C++, with no prelude.
    Hip,
    /// OpenCL C, with no prelude.
    OpenCl,
}

/// The input of one compilation. The runtime has checked that no text contains a NUL or a byte-order mark, and that the
/// device supports the language.
#[derive(Clone, Debug, Hash)]
#[non_exhaustive]
pub struct Source {
    /// The file name that the compiler's log shows. It contains no path separator, quote or control character.
    pub name: String,
    /// The user's source code.
    pub text: String,
    /// The language of `text`.
    pub language: Language,
    /// The name and value of each macro to define. Each fits on one line.
    pub defines: Vec<(String, String)>,
    /// The name and text of each in-memory header. A name is a relative path with no `..` in it.
    pub headers: Vec<(String, String)>,
    /// Copies of the included files that have a byte-order mark, without the mark. A compiler that rejects the mark
    /// uses them instead of the files.
    pub stand_ins: Vec<(String, String)>,
    /// Such copies of all the included files, for a backend that has to rewrite them.
    #[doc(hidden)]
    pub all_stand_ins: Vec<(String, String)>,
    /// Absolute paths of the folders to search for other headers.
    pub include_paths: Vec<PathBuf>,
    /// Options that are passed to the compiler unchanged.
    pub options: Vec<String>,
    /// The kernel templates to instantiate, such as `sum<float>`. Each string is also the resulting kernel's name.
    pub instances: Vec<String>,
    /// Whether the compiler may contract a multiplication and an addition into a fused multiply-add.
    pub contracts: bool,
    /// Whether `float` division and `sqrt` may be approximate, where that is faster than rounding them correctly.
    pub fast_divide_sqrt: bool,
}

impl Source {
    /// Creates a portable source named `kernel.c`.
    pub fn new(text: impl Into<String>) -> Self {
        Self {
            name: "kernel.c".to_owned(),
            text: text.into(),
            language: Language::Portable,
            defines: Vec::new(),
            headers: Vec::new(),
            stand_ins: Vec::new(),
            all_stand_ins: Vec::new(),
            include_paths: Vec::new(),
            options: Vec::new(),
            instances: Vec::new(),
            contracts: true,
            fast_divide_sqrt: false,
        }
    }

    /// Returns the code that goes before the user's text: `setup`, then the backend's `prelude` and
    /// [`PORTABLE_PRELUDE`] if the language is portable, then the defines. It ends with a `#line` directive, so that
    /// the compiler's log shows the user's own line numbers.
    pub fn preamble(&self, setup: &str, prelude: &str) -> String {
        let mut fixed = format!("{setup}\n");
        if self.language == Language::Portable {
            fixed.extend([prelude, PORTABLE_PRELUDE]);
        }
        let mut all = "#line 1 \"prelude\"\n".to_owned();
        all += &option_macros::hide_from(&fixed, &self.options);
        all += "#line 1 \"defines\"\n";
        all.extend(self.defines.iter().map(|(name, value)| format!("#define {name} {value}\n")));
        all + &format!("#line 1 \"{}\"\n", self.name)
    }

    /// Returns the translation unit: the [`preamble`](Self::preamble) followed by the text. More code may be appended.
    pub fn unit(&self, setup: &str, prelude: &str) -> String {
        format!("{}{}\n\n", self.preamble(setup, prelude), self.text)
    }

    /// Writes the in-memory headers under `folder`, for a compiler that reads only files.
    pub fn write_headers(&self, folder: &std::path::Path) -> std::io::Result<()> {
        self.headers.iter().try_for_each(|(name, text)| {
            let path = folder.join(name);
            std::fs::create_dir_all(path.parent().unwrap_or(folder))?;
            std::fs::write(path, text)
        })
    }

    /// Creates the error to return when the compiler rejects this source and prints `log`. If the log says that a header
    /// is missing, the error's hint lists the include paths.
    pub fn rejected(&self, log: &str) -> Error {
        let message = format!("{} does not compile:\n{}", self.name, log.trim_end());
        let error = Error::new(ErrorKind::Compile, message);
        if !MISSING_HEADER.iter().any(|words| log.contains(words)) {
            return error;
        }
        let folders = self.include_paths.iter().map(|folder| format!(", {}", folder.display()));
        error.with_hint(format!(
            "the header was looked for in the source's in-memory headers{}, and the headers of \
             the runtime and the compiler; add its folder as an include path",
            folders.collect::<String>()
        ))
    }
}

impl fmt::Display for Language {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Portable => "portable C",
            Self::Cuda => "CUDA C++",
            Self::Hip => "HIP C++",
            Self::OpenCl => "OpenCL C",
        })
    }
}
