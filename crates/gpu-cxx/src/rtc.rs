//! Compiling with NVRTC or hiprtc, which have the same functions under different prefixes.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut};

use gpu_core::{Binary, Error, ErrorKind, KernelInfo, Result, Source};
use gpu_loader::Library;

use crate::probe;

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
type GetErrorString = unsafe extern "C" fn(c_int) -> *const c_char;

const INVALID_OPTION: c_int = 5;
const COMPILATION_FAILED: c_int = 6;

/// The prelude needs C++17, and NVRTC 11 and hiprtc 6 default to older standards.
const STANDARD: &str = "-std=c++17";

/// Goes before every source, to allow the keyword `register`. C and older C++ have it, but C++17 rejects it.
const SETUP: &str = r#"#ifdef __clang__
#pragma clang diagnostic ignored "-Wregister"
#else
#define register
#endif
"#;

/// The vendor-specific settings of a compilation.
#[derive(Clone, Debug)]
pub struct Target {
    /// The option that names the architecture.
    pub architecture: String,
    /// The option that turns off contraction into fused multiply-adds.
    pub no_contraction: &'static str,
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
        [STANDARD, SETUP, probe::DECLARATIONS, crate::GPU_PRELUDE].join("\n")
    }

    /// Compiles `source`. If a kernel's symbol does not describe its parameters fully, this compiles a second time with
    /// the [`probe`].
    pub fn compile(&self, source: &Source, target: &Target) -> Result<Binary> {
        let prelude = format!("#define LANE_COUNT {}u\n{}", target.lane_count, crate::GPU_PRELUDE);
        let kernels_in = |image: &[u8]| match target.output {
            "PTX" => Ok(crate::kernels_in_ptx(&String::from_utf8_lossy(image))),
            _ => crate::kernels_in_object(image),
        };
        let (image, instances) = self.run(source, &source.unit(SETUP, &prelude), target)?;
        let mut kernels = kernels_in(&image)?;
        kernels.retain(|kernel| !instances.contains(&kernel.symbol));
        kernels.extend(source.instances.iter().zip(&instances).map(|(name, symbol)| {
            KernelInfo::new(name.clone(), symbol.clone(), crate::describe(symbol).params)
        }));

        let needs_probe = |kernel: &KernelInfo| {
            kernel.params.as_ref().is_none_or(|all| all.iter().any(|param| param.size.is_none()))
        };
        let questions = probe::questions(&kernels, needs_probe);
        if !questions.is_empty() {
            let setup =
                "#define GPU_PROBE_FUNCTION __device__\n#define GPU_PROBE_KERNEL __global__\n";
            let unit = source.unit(&format!("{SETUP}{setup}{}", probe::DECLARATIONS), &prelude)
                + &questions;
            // The source's macros can break the probe. That is not an error: those parameters stay unknown, and the
            // runtime reports them as unchecked.
            if let Ok(answers) =
                self.run(source, &unit, target).and_then(|(image, _)| kernels_in(&image))
            {
                probe::read_answers(
                    answers.iter().map(|answer| answer.symbol.as_str()),
                    &mut kernels,
                );
            }
        }
        Ok(Binary::new(image, Some(kernels)))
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
    let names_standard = |option: &String| option.trim_start_matches([' ', '-']).starts_with("std");
    let mut options = vec![target.architecture.clone()];
    if !source.options.iter().any(names_standard) {
        options.push(STANDARD.to_owned());
    }
    if !source.contracts {
        options.push(target.no_contraction.to_owned());
    }
    options.extend(source.include_paths.iter().map(|path| format!("-I{}", path.display())));
    options.extend(source.options.iter().cloned());
    options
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
