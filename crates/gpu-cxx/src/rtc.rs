//! Compiling with NVRTC or hiprtc, which have the same functions under different prefixes.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::PathBuf;
use std::ptr::{null, null_mut};

use gpu_core::{Binary, Error, ErrorKind, KernelInfo, Result, Source};
use gpu_loader::Library;

use crate::if_rejected;
use crate::probe::{self, Naming};
use crate::unit::{Additions, Unit};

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

const PLAIN_PROBE: &str =
    "#define GPU_PROBE_FUNCTION __device__\n#define GPU_PROBE_KERNEL __global__\n";
/// Turns the source's kernels into functions that nothing calls, so that the probe does not generate their code again.
const QUICK_PROBE: &str = "\
#define GPU_PROBE_FUNCTION __device__
#define GPU_PROBE_KERNEL __attribute__((global))
#undef __global__
#define __global__ __device__ inline
#undef __launch_bounds__
#define __launch_bounds__(...)
";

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
        Unit::fixed_inputs() + probe::DECLARATIONS + QUICK_PROBE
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
        let nvrtc = (self.prefix == "nvrtc").then(|| self.version());
        let unit = &Unit::new(additions, source, target, nvrtc);
        let kernels_in = |image: &[u8]| match target.output {
            "PTX" => Ok(crate::kernels_in_ptx(&String::from_utf8_lossy(image))),
            _ => crate::kernels_in_object(image),
        };
        let (image, instances) = self.run(unit, &unit.text(""), target)?;
        let mut kernels = kernels_in(&image)?;
        kernels.retain(|kernel| !instances.contains(&kernel.symbol));
        kernels.extend(source.instances.iter().zip(&instances).map(|(name, symbol)| {
            KernelInfo::new(name.clone(), symbol.clone(), crate::describe(symbol).params)
        }));

        let needs_probe = |kernel: &KernelInfo| {
            kernel.params.as_ref().is_none_or(|all| all.iter().any(|param| param.size.is_none()))
        };
        // The source's macros can break the probe. That is not an error: those parameters stay unknown, and the runtime
        // reports them as unchecked.
        let ways = [
            (QUICK_PROBE, Naming::Name),
            (QUICK_PROBE, Naming::Signature),
            (PLAIN_PROBE, Naming::Name),
        ];
        let answers = ways.into_iter().find_map(|(setup, naming)| {
            let questions = Some(probe::questions(&kernels, naming, needs_probe))
                .filter(|it| !it.is_empty())?;
            let text = unit.text(&[setup, probe::DECLARATIONS].concat()) + &questions;
            kernels_in(&self.run(unit, &text, target).ok()?.0).ok()
        });
        probe::read_answers(
            answers.iter().flatten().map(|answer| answer.symbol.as_str()),
            &mut kernels,
        );
        Ok(Binary::new(image, Some(kernels)))
    }

    /// Returns the major and minor version, or zeros if the library does not say.
    fn version(&self) -> (c_int, c_int) {
        let [mut major, mut minor] = [0; 2];
        // SAFETY: the function has this type, and the pointers are to locals.
        let _ = unsafe {
            self.function::<GetVersion>("Version").map(|get| get(&mut major, &mut minor))
        };
        (major, minor)
    }

    /// Compiles `text` once, with the unit's headers and options. Returns the image, and the mangled symbol of each of
    /// the source's template instances.
    fn run(&self, unit: &Unit, text: &str, target: &Target) -> Result<(Vec<u8>, Vec<String>)> {
        let source = &unit.source;
        let options = CStringArray::new(&unit.options)?;
        let instances = CStringArray::new(&source.instances)?;
        // Only NVRTC rejects a byte-order mark in a file.
        let stand_ins: &[_] = if self.prefix == "nvrtc" { &source.stand_ins } else { &[] };
        let headers = || source.headers.iter().chain(stand_ins);
        let names = CStringArray::new(headers().map(|(name, _)| name))?;
        // hiprtc rejects an empty header.
        let texts = headers().map(|(_, text)| if text.is_empty() { "\n" } else { text });
        let headers = CStringArray::new(texts)?;
        let main = CStringArray::new([text, &source.name])?;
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
