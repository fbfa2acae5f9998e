//! [`Source`], and the checks that it must pass before a compiler sees it.

use std::collections::HashSet;
use std::path::{Component, Path, PathBuf};

use gpu_core::{Error, ErrorKind, Language, Result};

use super::Compilation;
use crate::api::limits;

/// Kernel source code with its macros, headers and compiler options, for [`Device::compile`](crate::Device::compile).
///
/// A string converts into a `Source` with the default settings. By default the text is *portable C*: C99 with a prelude
/// that defines `KERNEL`, `GLOBAL`, `global_id` and so on for every backend. The repository's `docs/kernels.md` lists
/// the prelude.
///
/// The methods only store the settings. `compile` checks them, and returns [`InvalidValue`](ErrorKind::InvalidValue)
/// for one that is malformed.
///
/// ```
/// use gpu_runtime::{Device, Grid, Source};
///
/// let source = Source::new("#include \"scale.h\"\nKERNEL void k(GLOBAL REAL* x) { x[0] = scale(x[0]); }")
///     .define("REAL", "float")
///     .header("scale.h", "DEVICE REAL scale(REAL x) { return 2 * x + 1; }")
///     .contract_fma(false);
/// let device = Device::open_default()?;
/// let kernel = device.compile(source)?.kernel("k")?;
///
/// let stream = device.stream();
/// let mut x = stream.upload(&[3.0f32])?;
/// // SAFETY: the one item touches only the first element of `x`.
/// unsafe { stream.launch(&kernel, Grid::new([1], [1]), (&mut x,))? };
/// assert_eq!(stream.download(&x)?, [7.0]);
/// # Ok::<(), gpu_runtime::Error>(())
/// ```
#[doc(alias("nvrtcProgram", "nvrtcCreateProgram", "hiprtcProgram", "hiprtcCreateProgram"))]
#[doc(alias = "clCreateProgramWithSource")]
#[derive(Clone, Debug)]
#[must_use]
pub struct Source(gpu_core::Source);

impl Source {
    /// Creates a source from portable C. Compile errors call it `kernel.c`, unless you set its [name](Self::name).
    pub fn new(text: impl Into<String>) -> Self {
        Self(gpu_core::Source::new(text))
    }

    /// Reads portable C from a UTF-8 file. Bytes that are not UTF-8, as in a comment saved as Latin-1, become U+FFFD.
    ///
    /// The source takes the file's name, and the file's folder becomes an include path.
    ///
    /// # Errors
    /// [`Io`](ErrorKind::Io) if the file cannot be read. The message names the file.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let bytes = std::fs::read(path).map_err(|error| {
            Error::new(ErrorKind::Io, format!("cannot read {}: {error}", path.display()))
        })?;
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        Ok(Self::new(String::from_utf8_lossy(&bytes))
            .name(name)
            .include_path(Path::new(".").join(path.parent().unwrap_or(path))))
    }

    /// Sets the file name that compile errors show. Quotes, slashes and control characters in it become `_`.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.0.name = name.into();
        self
    }

    /// Sets the language of the text. CUDA C++, HIP C++ and OpenCL C are compiled without the prelude.
    ///
    /// Every device takes portable C and its own [native language](crate::DeviceInfo::native_language), and a HIP
    /// device also takes CUDA C++. For any other language, `compile` returns [`Unsupported`](ErrorKind::Unsupported).
    pub fn language(mut self, language: Language) -> Self {
        self.0.language = language;
        self
    }

    /// Defines a macro, as a compiler's `-D` option does.
    ///
    /// The name may have parameters, as in `SQUARE(x)`. The value must be one line.
    pub fn define(mut self, name: impl Into<String>, value: impl ToString) -> Self {
        self.0.defines.push((name.into(), value.to_string()));
        self
    }

    /// Adds an in-memory header, which `#include "name"` finds.
    ///
    /// The name must be a relative path with no `.` or `..` component, and must differ from those of the other headers.
    pub fn header(mut self, name: impl Into<String>, text: impl Into<String>) -> Self {
        self.0.headers.push((name.into(), text.into()));
        self
    }

    /// Adds a folder to search for header files, as a compiler's `-I` option does.
    pub fn include_path(mut self, folder: impl Into<PathBuf>) -> Self {
        self.0.include_paths.push(folder.into());
        self
    }

    /// Passes one option to the backend's compiler, unchanged.
    pub fn option(mut self, option: impl Into<String>) -> Self {
        self.0.options.push(option.into());
        self
    }

    /// Instantiates a C++ kernel template, such as `sum<float, 64>`.
    ///
    /// Pass the same name to [`Module::kernel`](crate::Module::kernel) to get the kernel.
    #[doc(alias("nvrtcAddNameExpression", "hiprtcAddNameExpression"))]
    pub fn instantiate(mut self, name: impl Into<String>) -> Self {
        self.0.instances.push(name.into());
        self
    }

    /// Sets whether the compiler may fuse a multiplication and an addition, which it may by default.
    ///
    /// An explicit call of `fma` is always fused.
    #[doc(alias("fmad", "FP_CONTRACT"))]
    pub fn contract_fma(mut self, contract: bool) -> Self {
        self.0.contracts = contract;
        self
    }

    /// Sets whether `float` division and `sqrt` may be approximate, which is faster on a GPU.
    ///
    /// By default they are correctly rounded, on every device that can. The approximate results are within 3 ulps,
    /// unless a number is near the limits of `float`.
    #[doc(alias("prec-div", "prec-sqrt", "cl-fp32-correctly-rounded-divide-sqrt"))]
    pub fn fast_divide_sqrt(mut self, fast: bool) -> Self {
        self.0.fast_divide_sqrt = fast;
        self
    }

    /// Compiles the source with every compiler on this machine, to show whether it is portable. It needs no GPU.
    ///
    /// There is one result for each kind of device that is present, and at least one for each backend. Without a GPU,
    /// NVRTC compiles for `sm_80` and hiprtc for `gfx90a`.
    ///
    /// ```
    /// use gpu_runtime::{ErrorKind, Source};
    ///
    /// for compilation in Source::new("KERNEL void clear(GLOBAL float* x) { *x = 0; }").try_compilers() {
    ///     match compilation.signatures() {
    ///         Ok(kernels) => assert_eq!(kernels, ["clear(float*)"]),
    ///         Err(error) => assert_eq!(error.kind(), ErrorKind::Unsupported),
    ///     }
    /// }
    /// ```
    pub fn try_compilers(&self) -> Vec<Compilation> {
        super::compilation::with_every_compiler(self)
    }

    /// Validates and normalises the source, so that it is what `gpu_core::Source` promises to a backend that takes
    /// `languages` besides the portable one.
    pub(crate) fn checked(self, languages: &[Language]) -> Result<gpu_core::Source> {
        let mut source = self.0;
        let bytes =
            source.text.len() + source.headers.iter().map(|(_, text)| text.len()).sum::<usize>();
        limits::check(bytes, limits::SOURCE_BYTES, "bytes of source")?;
        if source.language != Language::Portable && !languages.contains(&source.language) {
            let or_native =
                languages.first().map_or(String::new(), |native| format!(" or {native}"));
            return Err(Error::unsupported(format_args!(
                "compile {}; it takes portable C{or_native}",
                source.language
            )));
        }
        source.name = safe_file_name(&source.name);
        source.text = strip_byte_order_mark(source.text);
        source.headers = source
            .headers
            .into_iter()
            .map(|(name, text)| (name, strip_byte_order_mark(text)))
            .collect();
        for (name, text) in source
            .headers
            .iter()
            .map(|(name, text)| (name, text))
            .chain([(&source.name, &source.text)])
        {
            if let Some(line) = text.lines().position(|line| line.contains('\0')) {
                return Err(source.rejected(&format!(
                    "{name}: line {} has a NUL character, as a file that was saved as UTF-16 does",
                    line + 1
                )));
            }
        }
        check_settings(&source)?;
        let mut seen = HashSet::new();
        source.instances = source.instances.iter().map(|name| name.trim().to_owned()).collect();
        // Instances that differ only in their spaces are duplicates.
        source.instances.retain(|name| seen.insert(name.replace(' ', "")));
        for folder in &mut source.include_paths {
            *folder = std::path::absolute(&*folder)
                .ok()
                .filter(|path| path.to_str().is_some_and(|path| !path.contains('\0')))
                .ok_or_else(|| {
                    invalid(format!("the include path {folder:?} is empty or is not text"))
                })?;
        }
        Ok(source)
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

/// Compilers allow a byte-order mark only at the very start of the text, and the prelude goes there.
fn strip_byte_order_mark(text: String) -> String {
    text.strip_prefix('\u{feff}').map(str::to_owned).unwrap_or(text)
}

/// Replaces the characters that are unsafe in a file name or a C string literal, and keeps the last 200 bytes.
fn safe_file_name(name: &str) -> String {
    let is_unsafe = |letter: char| letter.is_control() || "\"/\\?".contains(letter);
    let name = name.replace(is_unsafe, "_");
    let name = &name[name.ceil_char_boundary(name.len().saturating_sub(200))..];
    if name.trim_matches(['.', ' ']).is_empty() { "kernel.c" } else { name }.to_owned()
}

/// Checks the macros, the names of the headers, the options and the template instances.
fn check_settings(source: &gpu_core::Source) -> Result<()> {
    let is_one_line =
        |text: &str| !text.contains(['\n', '\r', '\0']) && !text.trim_end().ends_with('\\');
    for (name, value) in &source.defines {
        let identifier =
            name.split_once('(').filter(|_| name.ends_with(')')).map_or(&name[..], |it| it.0);
        let is_identifier = identifier.starts_with(|letter: char| !letter.is_ascii_digit())
            && identifier.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
        if !is_identifier || !is_one_line(name) {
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
