//! Kernel source, with everything that says how to compile it.

use std::fmt;
use std::path::PathBuf;

use crate::{Error, ErrorKind};

/// The part of the prelude that is the same on every backend. It follows the backend's own part.
pub const PORTABLE_PRELUDE: &str = include_str!("prelude.h");

/// What a source is written in.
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

/// One compilation. The runtime has checked it: nothing holds a NUL or a byte-order mark, and the
/// language is one that the device lists.
#[derive(Clone, Debug, Hash)]
#[non_exhaustive]
pub struct Source {
    /// The file name that the compiler's log shows. It has no separator, quote or control character.
    pub name: String,
    /// The user's text.
    pub text: String,
    /// What the text is written in.
    pub language: Language,
    /// Macros' names and values, each on one line.
    pub defines: Vec<(String, String)>,
    /// Headers' names and texts. A name is a relative path that does not climb.
    pub headers: Vec<(String, String)>,
    /// More headers, for a compiler that refuses a byte-order mark in a file: they take the place of such files.
    pub stand_ins: Vec<(String, String)>,
    /// Absolute folders to search for other headers.
    pub include_paths: Vec<PathBuf>,
    /// Options for the compiler, as they are.
    pub options: Vec<String>,
    /// Instances of kernel templates to make, such as `sum<float>`. Each is its kernel's name.
    pub instances: Vec<String>,
    /// Whether a product and a sum may be fused into one operation.
    pub contracts: bool,
}

impl Source {
    /// Portable source named `kernel.c`.
    pub fn new(text: impl Into<String>) -> Self {
        Self {
            name: "kernel.c".to_owned(),
            text: text.into(),
            language: Language::Portable,
            defines: Vec::new(),
            headers: Vec::new(),
            stand_ins: Vec::new(),
            include_paths: Vec::new(),
            options: Vec::new(),
            instances: Vec::new(),
            contracts: true,
        }
    }

    /// What goes before the text: `setup`, then the backend's `prelude` and the portable one if the language
    /// has them, then the defines. It numbers the lines so that a log shows the user's own.
    pub fn preamble(&self, setup: &str, prelude: &str) -> String {
        let mut all = format!("#line 1 \"prelude\"\n{setup}\n");
        if self.language == Language::Portable {
            all.extend([prelude, PORTABLE_PRELUDE]);
        }
        all += "#line 1 \"defines\"\n";
        all.extend(self.defines.iter().map(|(name, value)| format!("#define {name} {value}\n")));
        all + &format!("#line 1 \"{}\"\n", self.name)
    }

    /// The [`preamble`](Self::preamble) and the text, ready for more to be appended.
    pub fn unit(&self, setup: &str, prelude: &str) -> String {
        format!("{}{}\n\n", self.preamble(setup, prelude), self.text)
    }

    /// Writes the named headers under `folder`, for a compiler that reads only files.
    pub fn write_headers(&self, folder: &std::path::Path) -> std::io::Result<()> {
        self.headers.iter().try_for_each(|(name, text)| {
            let path = folder.join(name);
            std::fs::create_dir_all(path.parent().unwrap_or(folder))?;
            std::fs::write(path, text)
        })
    }

    /// The error for a compiler that refused this source and printed `log`.
    pub fn rejected(&self, log: &str) -> Error {
        Error::new(
            ErrorKind::Compile,
            format!("{} does not compile:\n{}", self.name, log.trim_end()),
        )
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
