//! A vendor's run-time compiler. NVRTC and hiprtc have the same functions under different prefixes.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut};

use gpu_core::{Error, ErrorKind, Result, Source};
use gpu_loader::Library;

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
type GetErrorString = unsafe extern "C" fn(c_int) -> *const c_char;

const COMPILATION_FAILED: c_int = 6;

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
    /// Its functions that start with `prefix` have NVRTC's signatures.
    pub unsafe fn new(library: Library, prefix: &'static str) -> Self {
        Self { library, prefix }
    }

    /// The library, for the calls that only one vendor has.
    pub fn library(&self) -> Library {
        self.library
    }

    /// Compiles `source` behind the prelude, and returns the `output` of that name: `CUBIN`, `PTX` or
    /// `Code`.
    pub fn compile(
        &self,
        source: &Source<'_>,
        options: &[String],
        output: &str,
    ) -> Result<Vec<u8>> {
        let text = c_string(&source.after(crate::GPU_PRELUDE))?;
        let name = c_string(source.name)?;
        let options: Vec<CString> =
            options.iter().map(|option| c_string(option)).collect::<Result<_>>()?;
        let options: Vec<*const c_char> = options.iter().map(|option| option.as_ptr()).collect();
        let mut program = null_mut();
        // SAFETY: the types are those that `new` was promised. The strings outlive the program, which
        // is destroyed once, after its last use.
        unsafe {
            let create: Create = self.function("CreateProgram")?;
            let compile: Compile = self.function("CompileProgram")?;
            let destroy: Destroy = self.function("DestroyProgram")?;
            self.check(create(&mut program, text.as_ptr(), name.as_ptr(), 0, null(), null()))?;
            let image = match compile(program, options.len() as c_int, options.as_ptr()) {
                0 => self.fetch(program, output),
                status => {
                    let log = self.fetch(program, "ProgramLog").unwrap_or_default();
                    let log = String::from_utf8_lossy(&log).replace('\0', "");
                    match status {
                        COMPILATION_FAILED => Err(source.rejected(&log)),
                        _ => Err(self.error(status).with_hint(log)),
                    }
                }
            };
            destroy(&mut program);
            image
        }
    }

    /// # Safety
    /// `program` is live.
    unsafe fn fetch(&self, program: Program, what: &str) -> Result<Vec<u8>> {
        // SAFETY: every getter has these two types, and the buffer has the size that it asked for.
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

fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|error| Error::new(ErrorKind::InvalidValue, error.to_string()))
}
