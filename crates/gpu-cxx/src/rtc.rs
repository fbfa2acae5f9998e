//! Compiling with NVRTC or hiprtc, which have the same functions under different prefixes.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::PathBuf;
use std::ptr::{null, null_mut};

use gpu_core::tokens::{Kind, Token, tokens};
use gpu_core::{Binary, Error, ErrorKind, KernelInfo, Language, Result, Source};
use gpu_loader::Library;

use crate::probe::{self, Naming};
use crate::{headers, if_rejected, initialisers};

type Program = *mut c_void;
type Strings = *const *const c_char;
type Create = unsafe extern "C" fn(
    *mut Program,
    *const c_char,
    *const c_char,
    c_int,
    Strings,
    Strings,
) -> c_int;
type Compile = unsafe extern "C" fn(Program, c_int, Strings) -> c_int;
type Destroy = unsafe extern "C" fn(*mut Program) -> c_int;
type GetSize = unsafe extern "C" fn(Program, *mut usize) -> c_int;
type GetBytes = unsafe extern "C" fn(Program, *mut u8) -> c_int;
type AddName = unsafe extern "C" fn(Program, *const c_char) -> c_int;
type GetName = unsafe extern "C" fn(Program, *const c_char, *mut *const c_char) -> c_int;
type GetVersion = unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int;
type GetErrorString = unsafe extern "C" fn(c_int) -> *const c_char;

const INVALID_OPTION: c_int = 5;
const COMPILATION_FAILED: c_int = 6;

/// The prelude needs C++17, and NVRTC 11 and hiprtc 6 default to older standards.
const STANDARD: &str = "-std=c++17";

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

const POW: &str = include_str!("pow.h");

/// Makes Clang compile a function that has no `__device__` for the device.
const DEFAULT_DEVICE: &str =
    "#ifdef __clang__\n#pragma clang force_cuda_host_device begin\n#endif\n";

/// What a compilation adds to the source. They are tried in this order, and the first that compiles is used. They differ
/// only in what they accept, not in what it means.
#[derive(Clone, Copy, PartialEq)]
enum Additions {
    /// The supplied headers and the toolkit's.
    Headers,
    /// Those, C99's keywords and initialisers, and functions that have no `__device__`.
    HeadersAndC,
    /// Nothing, for a source that finds other headers of the same names through its options or the system.
    Nothing,
}

/// The vendor-specific settings of a compilation.
#[derive(Clone, Debug)]
pub struct Target {
    /// The option that names the architecture.
    pub architecture: String,
    /// The option that turns off contraction into fused multiply-adds.
    pub no_contraction: &'static str,
    /// The options that make `float` division and square roots approximate.
    pub fast_divide_sqrt: &'static [&'static str],
    /// The folders of the toolkit's headers, which are searched after the source's include paths.
    pub toolkit_headers: Vec<PathBuf>,
    /// The output to fetch, as it is spelt in the getter's name: `CUBIN`, `PTX` or `Code`.
    pub output: &'static str,
    /// The width of a warp or a wavefront.
    pub lane_count: u32,
}

/// A loaded run-time compiler.
#[derive(Clone, Copy, Debug)]
pub struct Rtc {
    library: Library,
    prefix: &'static str,
}

impl Rtc {
    /// Wraps `library`.
    ///
    /// # Safety
    /// The library's functions whose names start with `prefix` have NVRTC's signatures.
    pub unsafe fn new(library: Library, prefix: &'static str) -> Self {
        Self { library, prefix }
    }

    /// Returns the library, for calls that only one vendor has.
    pub fn library(&self) -> Library {
        self.library
    }

    /// Returns the text and options that every compilation gets besides its source and target, for the kernel cache's
    /// key.
    pub fn fixed_inputs() -> String {
        [STANDARD, SETUP, probe::DECLARATIONS, crate::GPU_PRELUDE, POW, &headers::all_text()]
            .join("\n")
    }

    /// Compiles `source`.
    pub fn compile(&self, source: &Source, target: &Target) -> Result<Binary> {
        let attempt = |additions| self.compile_with(additions, source, target);
        attempt(Additions::Headers)
            .or_else(|error| if_rejected(error, || attempt(Additions::HeadersAndC)))
            .or_else(|error| {
                if_rejected(error.clone(), || attempt(Additions::Nothing).or(Err(error)))
            })
    }

    /// Compiles `source` in one way. If a kernel's symbol does not describe its parameters fully, this compiles a second
    /// time with the [`probe`].
    fn compile_with(
        &self,
        additions: Additions,
        source: &Source,
        target: &Target,
    ) -> Result<Binary> {
        let source = &self.extended(additions, source, target);
        let mut setup = SETUP.to_owned();
        let mut prelude =
            format!("#define LANE_COUNT {}u\n{}", target.lane_count, crate::GPU_PRELUDE);
        if additions != Additions::Nothing && !may_define_pow(source) {
            prelude += POW;
        }
        if additions == Additions::HeadersAndC {
            setup.extend([crate::C99_KEYWORDS, initialisers::DECLARATION]);
            *if source.language == Language::Portable { &mut prelude } else { &mut setup } +=
                DEFAULT_DEVICE;
        }
        let kernels_in = |image: &[u8]| match target.output {
            "PTX" => Ok(crate::kernels_in_ptx(&String::from_utf8_lossy(image))),
            _ => crate::kernels_in_object(image),
        };
        let (image, instances) = self.run(source, &source.unit(&setup, &prelude), target)?;
        let mut kernels = kernels_in(&image)?;
        kernels.retain(|kernel| !instances.contains(&kernel.symbol));
        kernels.extend(source.instances.iter().zip(&instances).map(|(name, symbol)| {
            KernelInfo::new(name.clone(), symbol.clone(), crate::describe(symbol).params)
        }));

        let needs_probe = |kernel: &KernelInfo| {
            kernel.params.as_ref().is_none_or(|all| all.iter().any(|param| param.size.is_none()))
        };
        setup += "#define GPU_PROBE_FUNCTION __device__\n#define GPU_PROBE_KERNEL __global__\n";
        setup += probe::DECLARATIONS;
        let mut questions = [Naming::Name, Naming::Signature]
            .map(|it| probe::questions(&kernels, it, needs_probe))
            .to_vec();
        questions.dedup();
        // The source's macros can break the probe. That is not an error: those parameters stay unknown, and the runtime
        // reports them as unchecked.
        let answers = questions.iter().filter(|text| !text.is_empty()).find_map(|text| {
            let (image, _) =
                self.run(source, &(source.unit(&setup, &prelude) + text), target).ok()?;
            kernels_in(&image).ok()
        });
        probe::read_answers(
            answers.iter().flatten().map(|answer| answer.symbol.as_str()),
            &mut kernels,
        );
        Ok(Binary::new(image, Some(kernels)))
    }

    /// Returns `source` with the headers, include paths and options that `additions` stands for.
    fn extended(&self, additions: Additions, source: &Source, target: &Target) -> Source {
        let mut extended = source.clone();
        if additions == Additions::Nothing {
            return extended;
        }
        let is_nvrtc = self.prefix == "nvrtc";
        // A toolkit may share its folder with the host's C library, whose headers a kernel cannot use.
        let in_toolkit = |name: &str| {
            name.contains("cuda") && target.toolkit_headers.iter().any(|it| it.join(name).is_file())
        };
        let supplied =
            headers::supplied(source, is_nvrtc).filter(|(name, _)| !(is_nvrtc && in_toolkit(name)));
        extended.headers.extend(supplied.map(|(name, text)| (name.to_owned(), text.to_owned())));
        extended.include_paths.extend_from_slice(&target.toolkit_headers);
        if additions == Additions::HeadersAndC && is_nvrtc {
            self.accept_c(&mut extended);
        }
        extended
    }

    /// Makes NVRTC accept what Clang and GCC accept of C.
    fn accept_c(&self, source: &mut Source) {
        let is_set = |option: &String| {
            option.contains("default-device") || option.contains("device-as-default")
        };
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
        if has_designators
            && self.major_version() >= 12
            && !source.options.iter().any(|it| names_standard(it))
        {
            source.options.push("-std=c++20".to_owned());
        }
    }

    /// Returns zero if the library does not say.
    fn major_version(&self) -> c_int {
        let [mut major, mut minor] = [0; 2];
        // SAFETY: the function has this type, and the pointers are to locals.
        let _ = unsafe {
            self.function::<GetVersion>("Version").map(|get| get(&mut major, &mut minor))
        };
        major
    }

    /// Compiles `unit` once. Returns the image, and the mangled symbol of each of the source's template instances.
    fn run(&self, source: &Source, unit: &str, target: &Target) -> Result<(Vec<u8>, Vec<String>)> {
        let options = CStringArray::new(options(source, target))?;
        let instances = CStringArray::new(&source.instances)?;
        // Only NVRTC rejects a byte-order mark in a file.
        let stand_ins: &[_] = if self.prefix == "nvrtc" { &source.stand_ins } else { &[] };
        let headers = || source.headers.iter().chain(stand_ins);
        let names = CStringArray::new(headers().map(|(name, _)| name))?;
        // hiprtc rejects an empty header.
        let texts = headers().map(|(_, text)| if text.is_empty() { "\n" } else { text });
        let headers = CStringArray::new(texts)?;
        let main = CStringArray::new([unit, &source.name])?;
        let mut program = null_mut();
        // SAFETY: the caller of `new` guaranteed these function types. The strings outlive the program. The program is
        // destroyed once, after its last use, and each symbol is copied out of it before then.
        unsafe {
            let create: Create = self.function("CreateProgram")?;
            let compile: Compile = self.function("CompileProgram")?;
            let destroy: Destroy = self.function("DestroyProgram")?;
            let text = main.pointers[0];
            let name = main.pointers[1];
            self.check(create(
                &mut program,
                text,
                name,
                headers.len(),
                headers.array(),
                names.array(),
            ))?;
            let build = || {
                for &instance in &instances.pointers {
                    self.check(self.function::<AddName>("AddNameExpression")?(program, instance))?;
                }
                let status = compile(program, options.len(), options.array());
                if status != 0 {
                    let log = self.fetch(program, "ProgramLog").unwrap_or_default();
                    let log = String::from_utf8_lossy(&log).replace('\0', "");
                    return Err(match status {
                        INVALID_OPTION | COMPILATION_FAILED => source.rejected(&log),
                        _ => self.error(status).with_hint(log),
                    });
                }
                let symbols = instances.pointers.iter().map(|&instance| {
                    let mut symbol = null();
                    let get_name = self.function::<GetName>("GetLoweredName")?;
                    // hiprtc 5 compares the name with demangled symbols, as text.
                    self.check(get_name(program, instance, &mut symbol)).map_err(|error| {
                        error.with_hint("spell each instance in full, with no macro or typedef")
                    })?;
                    Ok(CStr::from_ptr(symbol).to_string_lossy().into_owned())
                });
                Ok((self.fetch(program, target.output)?, symbols.collect::<Result<_>>()?))
            };
            let built = build();
            destroy(&mut program);
            built
        }
    }

    /// Returns one of the program's outputs, through the functions `Get{what}Size` and `Get{what}`.
    ///
    /// # Safety
    /// `program` is live.
    unsafe fn fetch(&self, program: Program, what: &str) -> Result<Vec<u8>> {
        // SAFETY: every pair of getters has these two types, and the buffer has the size that the first one reported.
        unsafe {
            let mut size = 0;
            self.check(self.function::<GetSize>(&format!("Get{what}Size"))?(program, &mut size))?;
            let mut bytes = vec![0; size + 1];
            self.check(self.function::<GetBytes>(&format!("Get{what}"))?(
                program,
                bytes.as_mut_ptr(),
            ))?;
            bytes.truncate(size);
            Ok(bytes)
        }
    }

    /// # Safety
    /// `F` is the type of the function.
    unsafe fn function<F: Copy>(&self, name: &str) -> Result<F> {
        // SAFETY: passed on to the caller.
        unsafe { self.library.function(&format!("{}{name}", self.prefix)) }
    }

    fn check(&self, status: c_int) -> Result<()> {
        if status == 0 { Ok(()) } else { Err(self.error(status)) }
    }

    fn error(&self, status: c_int) -> Error {
        // SAFETY: the function has this type, and returns a static string for any number.
        let name = unsafe {
            let describe = self.function::<GetErrorString>("GetErrorString");
            describe.map(|describe| CStr::from_ptr(describe(status)).to_string_lossy())
        };
        Error::new(ErrorKind::Driver, "the run-time compiler failed")
            .with_status(status, name.unwrap_or_default())
            .with_operation(self.prefix)
    }
}

/// Returns the compiler's command-line options.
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
    options.extend(source.include_paths.iter().map(|path| format!("-I{}", path.display())));
    options.extend(source.options.iter().cloned());
    options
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

/// An array of C strings that owns them.
struct CStringArray {
    pointers: Vec<*const c_char>,
    _owned: Vec<CString>,
}

impl CStringArray {
    fn new(texts: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        let owned: Result<Vec<_>, _> =
            texts.into_iter().map(|text| CString::new(text.as_ref())).collect();
        let owned =
            owned.map_err(|error| Error::new(ErrorKind::InvalidValue, error.to_string()))?;
        Ok(Self { pointers: owned.iter().map(|text| text.as_ptr()).collect(), _owned: owned })
    }

    fn len(&self) -> c_int {
        self.pointers.len() as c_int
    }

    fn array(&self) -> Strings {
        if self.pointers.is_empty() { null() } else { self.pointers.as_ptr() }
    }
}
