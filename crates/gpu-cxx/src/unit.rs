//! What NVRTC or hiprtc is given for one source: the text around it, the headers and the options.

use std::path::Path;
use std::{fs, io};

use gpu_core::tokens::{Kind, Token, tokens};
use gpu_core::{Language, Source};
use tempfile::TempDir;

use crate::{Target, headers, initialisers};

/// The prelude needs C++17, and NVRTC 11 and hiprtc 6 default to older standards.
const STANDARD: &str = "-std=c++17";

/// Turns off the cache that NVRTC has had since 12.9. Its key leaves out `--prec-div`, `--prec-sqrt` and `--ftz`, so it
/// can answer with a cubin that was compiled for another setting.
const NO_CACHE: &str = "--no-cache";

/// Goes before every source, to allow the keyword `register` and narrowing conversions in braces. C and older C++ have
/// both, but C++17 rejects them. NVRTC is also kept from warning of the `1.0f / 0.0f` in `<math.h>`.
const SETUP: &str = r#"#ifdef __clang__
#pragma clang diagnostic ignored "-Wregister"
#pragma clang diagnostic ignored "-Wc++11-narrowing"
#else
#pragma nv_diag_suppress 39, 222, 2361, 2362
#define register
#endif
"#;

/// What nvcc and hipcc give a file that includes nothing.
const IMPLICIT_HEADERS: &str = "\
#include <assert.h>
#include <climits>
#include <cmath>
#include <cstdint>
#include <cstdlib>
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;
";

const PROMOTIONS: &str = include_str!("promotions.h");
const POW: &str = include_str!("pow.h");

/// Makes Clang compile a function that has no `__device__` for the device.
const DEFAULT_DEVICE: &str =
    "#ifdef __clang__\n#pragma clang force_cuda_host_device begin\n#endif\n";

/// What a compilation adds to the source. They are tried in this order, and the first that compiles is used. They differ
/// only in what they accept, not in what it means.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Additions {
    /// The supplied headers and the toolkit's.
    Headers,
    /// Those, C99's keywords and initialisers, functions that have no `__device__`, and [`IMPLICIT_HEADERS`].
    HeadersAndC,
    /// Nothing, for a source that finds other headers of the same names through its options or the system.
    Nothing,
}

pub(crate) struct Unit {
    /// The source, which may have been rewritten. Its include paths end with the toolkit's.
    pub(crate) source: Source,
    /// All the compiler's options.
    pub(crate) options: Vec<String>,
    setup: String,
    prelude: String,
    _supplied: Option<TempDir>,
}

impl Unit {
    /// Returns the text and options that every unit gets, for the kernel cache's key.
    pub(crate) fn fixed_inputs() -> String {
        [
            STANDARD,
            NO_CACHE,
            SETUP,
            crate::GPU_PRELUDE,
            POW,
            PROMOTIONS,
            IMPLICIT_HEADERS,
            &headers::all_text(),
        ]
        .join("\n")
    }

    /// `nvrtc` is NVRTC's major and minor version, or `None` for hiprtc.
    pub(crate) fn new(
        additions: Additions,
        source: &Source,
        target: &Target,
        nvrtc: Option<(i32, i32)>,
    ) -> Self {
        let mut source = source.clone();
        let mut setup = SETUP.to_owned();
        let mut prelude =
            format!("#define LANE_COUNT {}u\n{}", target.lane_count, crate::GPU_PRELUDE);
        if additions != Additions::Nothing && !may_define_pow(&source) {
            prelude += POW;
        }
        if additions == Additions::HeadersAndC {
            setup.extend([crate::C99_KEYWORDS, initialisers::DECLARATION]);
            let before_the_source =
                if source.language == Language::Portable { &mut prelude } else { &mut setup };
            *before_the_source += DEFAULT_DEVICE;
            if let Some((major, _)) = nvrtc {
                make_nvrtc_accept_c(&mut source, major);
            }
        }

        let mut options = options(&source, target);
        if nvrtc >= Some((12, 9)) && !options.iter().any(|it| it.ends_with("-no-cache")) {
            options.push(NO_CACHE.to_owned());
        }
        let mut supplied = None;
        if additions != Additions::Nothing {
            // A source that needs none of them compiles even if they cannot be written.
            supplied = write_supplied(&source, target, nvrtc.is_some()).ok();
            // A toolkit may share its folder with the host's C library, whose headers a kernel cannot use.
            let folders = supplied
                .iter()
                .map(TempDir::path)
                .chain(target.toolkit_headers.iter().map(AsRef::as_ref));
            options.extend(folders.map(include_option));
            source.include_paths.extend_from_slice(&target.toolkit_headers);
        }
        if additions == Additions::HeadersAndC
            && source.language != Language::Portable
            && supplied.is_some()
        {
            setup.extend([PROMOTIONS, IMPLICIT_HEADERS]);
        }
        Self { source, options, setup, prelude, _supplied: supplied }
    }

    /// Returns the text to compile, with `more_setup` before the prelude.
    pub(crate) fn text(&self, more_setup: &str) -> String {
        self.source.unit(&[&self.setup, more_setup].concat(), &self.prelude)
    }
}

fn options(source: &Source, target: &Target) -> Vec<String> {
    let mut options = vec![target.architecture.clone()];
    if !source.options.iter().any(|it| names_standard(it)) {
        options.push(STANDARD.to_owned());
    }
    if !source.contracts {
        options.push(target.no_contraction.to_owned());
    }
    if source.fast_divide_sqrt {
        options.extend(target.fast_divide_sqrt.iter().map(|&option| option.to_owned()));
    }
    options.extend(source.include_paths.iter().map(|path| include_option(path)));
    options.extend(source.options.iter().cloned());
    options
}

fn include_option(folder: &Path) -> String {
    format!("-I{}", folder.display())
}

/// Writes the supplied headers to a new folder. As in-memory headers, they would also replace any file of the same name
/// that another header includes from its own folder.
fn write_supplied(source: &Source, target: &Target, is_nvrtc: bool) -> io::Result<TempDir> {
    let folder = crate::private_folder()?;
    let in_toolkit = |name: &str| {
        is_nvrtc
            && name.starts_with("cuda")
            && target.toolkit_headers.iter().any(|it| it.join(name).is_file())
    };
    for (name, text) in
        headers::supplied(source.language, is_nvrtc).filter(|(name, _)| !in_toolkit(name))
    {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap_or(folder.path()))?;
        fs::write(path, text)?;
    }
    Ok(folder)
}

/// Makes NVRTC accept what Clang and GCC accept of C.
fn make_nvrtc_accept_c(source: &mut Source, major: i32) {
    let is_set =
        |option: &String| option.contains("default-device") || option.contains("device-as-default");
    if !source.options.iter().any(is_set) {
        source.options.push("-default-device".to_owned());
    }
    let mut files = source.all_stand_ins.clone();
    let mut has_designators = false;
    let named = source.headers.iter_mut().chain(&mut files).map(|(_, text)| text);
    for text in named.chain([&mut source.text]) {
        has_designators |= initialisers::has_designators(text);
        *text = initialisers::without_compound_literals(text);
    }
    if files != source.all_stand_ins {
        source.stand_ins = files;
    }
    if has_designators && major >= 12 && !source.options.iter().any(|it| names_standard(it)) {
        source.options.push("-std=c++20".to_owned());
    }
}

/// Returns whether the source has its own `pow`, which the macro in `pow.h` would break.
fn may_define_pow(source: &Source) -> bool {
    let texts = source.headers.iter().chain(&source.all_stand_ins).map(|(_, text)| text);
    let is_definition = |run: &[Token<'_>]| {
        run[1].text == "pow" && run[0].kind == Kind::Word && run[0].text != "return"
    };
    let mut mentions = texts.chain([&source.text]).filter(|text| text.contains("pow"));
    mentions.any(|text| tokens(text).windows(2).any(is_definition))
}

fn names_standard(option: &str) -> bool {
    option.trim_start_matches([' ', '-']).starts_with("std")
}
