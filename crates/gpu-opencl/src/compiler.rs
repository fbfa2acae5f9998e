//! Building programs, and loading them.

use std::ffi::CString;
use std::path::Path;

use gpu_core::{
    Binary, Compiler, Error, ErrorKind, KernelHandle, KernelInfo, Language, LoadedKernel,
    ModuleHandle, Result, Source,
};
use opencl3::kernel::{
    CL_KERNEL_COMPILE_WORK_GROUP_SIZE, CL_KERNEL_LOCAL_MEM_SIZE, CL_KERNEL_WORK_GROUP_SIZE,
};
use parking_lot::Mutex;

use crate::context::ClContext;
use crate::device::takes_ptx;
use crate::kernel::Kernel;
use crate::pocl_cache::CacheLock;
use crate::program::Program;
use crate::signature;

/// Variables through which platforms take more options.
const OPTION_VARIABLES: [&str; 11] = [
    "POCL_EXTRA_BUILD_FLAGS",
    "OCLGRIND_BUILD_OPTIONS",
    "AMD_OCL_BUILD_OPTIONS",
    "AMD_OCL_BUILD_OPTIONS_APPEND",
    "AMD_OCL_LINK_OPTIONS",
    "AMD_OCL_LINK_OPTIONS_APPEND",
    "AMD_COMGR_DRIVER_OPTIONS_APPEND",
    "CLOVER_EXTRA_BUILD_OPTIONS",
    "CLOVER_EXTRA_COMPILE_OPTIONS",
    "CLOVER_EXTRA_LINK_OPTIONS",
    "IGC_ExtraOCLOptions",
];

/// The starts of the names of other variables that may change the code that a platform makes.
const SETTING_VARIABLES: [&str; 6] =
    ["POCL_", "OCLGRIND_", "CL_CONFIG_", "IGC_", "RUSTICL_", "CLOVER_"];

// SAFETY: a platform compiles and loads without running the source's code, and reports the parameters.
unsafe impl Compiler for ClContext {
    fn compile(&self, source: &Source) -> Result<Binary> {
        if let Some(instance) = source.instances.first() {
            return Err(Error::unsupported(format_args!(
                "make `{instance}`: OpenCL C has no templates"
            )));
        }
        let _turn = self.turn();
        let _cache = self.device.races_on_its_cache.then(CacheLock::take);
        let includes = Includes::new(source).map_err(|error| {
            Error::new(
                ErrorKind::Io,
                format!("cannot put the headers in a temporary folder: {error}"),
            )
        })?;
        let options =
            [&["-cl-kernel-arg-info".to_owned()], &includes.options[..], &source.options].concat();
        let mut options = options.join(" ");
        let setup = if source.contracts { "" } else { "#pragma OPENCL FP_CONTRACT OFF" };
        let prelude = self.prelude();
        let skipped = source.preamble(setup, &prelude).lines().count();
        let build = |options: &str, appendix: &str| {
            let options = CString::new(options).unwrap_or_default();
            Program::from_source(self, &(source.unit(setup, &prelude) + appendix))?.built(
                &options,
                |log| {
                    source.rejected(&includes.restore_names(&renumber(log, &source.name, skipped)))
                },
            )
        };

        // Later versions of OpenCL C reserve more names. A source that uses one is built as the default version.
        let mut program = None;
        if let Some(standard) = self.device.fence_standard.filter(|_| wants_device_fence(source)) {
            let newer = format!("{standard} {options}");
            match build(&newer, "") {
                Ok(built) => (program, options) = (Some(built), newer),
                Err(error) if error.kind() == ErrorKind::Compile => {}
                Err(error) => return Err(error),
            }
        }
        let program = program.map_or_else(|| build(&options, ""), Ok)?;
        let mut kernels = describe(&program, source.language == Language::Portable)?;
        signature::probe(&mut kernels, |appendix| build(&options, appendix));
        let image = if kernels.is_empty() { Vec::new() } else { program.image()? };
        Ok(Binary::new(image, Some(kernels)))
    }

    fn identity(&self) -> Option<String> {
        // A platform may read these only once, so their first values count as well as those in `environment`.
        let first_values = OPTION_VARIABLES.map(std::env::var_os);
        Some(format!("{first_values:?} {:?}\n{}", self.device.fence_standard, self.prelude()))
    }

    fn environment(&self) -> Result<gpu_core::CompilerEnvironment> {
        let environment = gpu_core::CompilerEnvironment::with_options_from(&OPTION_VARIABLES);
        Ok(environment.with_settings_from(&SETTING_VARIABLES).with_clangs_paths())
    }

    unsafe fn load(&self, binary: &Binary) -> Result<(ModuleHandle, Vec<LoadedKernel>)> {
        let _turn = self.turn();
        let _cache = self.device.races_on_its_cache.then(CacheLock::take);
        let (mut objects, mut loaded) = (Vec::new(), Vec::new());
        if binary.kernels.as_ref().is_none_or(|kernels| !kernels.is_empty()) {
            let rejected = |log: &str| {
                Error::new(ErrorKind::InvalidBinary, format!("the binary does not build: {log}"))
            };
            // SAFETY: the caller vouches for the image.
            let program = unsafe { Program::from_binary(self, &binary.image) }?
                .built(c"-cl-kernel-arg-info", rejected)?;
            for info in binary.kernels.clone().map_or_else(|| describe(&program, false), Ok)? {
                let kernel = program.kernel(&info.symbol)?;
                let fact = |what| program.fact(&kernel, what);
                let ([most, ..], [declared, ..]) =
                    (fact(CL_KERNEL_WORK_GROUP_SIZE)?, fact(CL_KERNEL_LOCAL_MEM_SIZE)?);
                let shared =
                    u32::try_from(self.device.properties.shared_memory).unwrap_or(u32::MAX);
                let mut it =
                    LoadedKernel::new(info, KernelHandle(0), most, shared.saturating_sub(declared));
                it.required_group_size =
                    Some(fact(CL_KERNEL_COMPILE_WORK_GROUP_SIZE)?).filter(|size| size[0] > 0);
                loaded.push(it);
                objects.push(Kernel(Mutex::new(kernel)));
            }
        }
        for (it, object) in loaded.iter_mut().zip(&objects) {
            it.handle = KernelHandle(std::ptr::from_ref(object) as usize);
        }
        Ok((ModuleHandle(Box::into_raw(Box::new(objects)) as usize), loaded))
    }

    unsafe fn unload(&self, module: ModuleHandle) -> Result<()> {
        let _turn = self.turn();
        // SAFETY: this is the box that `load` made, and its kernels are idle.
        drop(unsafe { Box::from_raw(module.0 as *mut Vec<Kernel>) });
        Ok(())
    }
}

impl ClContext {
    fn prelude(&self) -> String {
        let device = &self.device.properties;
        format!(
            "#define LANE_COUNT {}u\n#define GPU_MAX_GROUP_SIZE {}\n#define GPU_TAKES_PTX {}\n{}",
            device.lane_count,
            device.max_group_size,
            u8::from(takes_ptx(device)),
            include_str!("prelude.cl")
        )
    }
}

/// Whether the source may call the prelude's `memory_fence`, and leaves the version of OpenCL C to us. Files on
/// an include path are not read, so any may call it.
fn wants_device_fence(source: &Source) -> bool {
    let named = source.headers.iter().chain(&source.defines).map(|(_, text)| text);
    let mut texts = named.chain(&source.options).chain([&source.text]);
    source.language == Language::Portable
        && !source.options.iter().any(|option| option.contains("-cl-std"))
        && (!source.include_paths.is_empty() || texts.any(|text| text.contains("memory_fence")))
}

fn describe(program: &Program<'_>, has_prelude: bool) -> Result<Vec<KernelInfo>> {
    let describe = |name: String| {
        let params = signature::params(program.kernel(&name)?.0, has_prelude);
        Ok(KernelInfo::new(name.clone(), name, params))
    };
    program.kernel_names()?.into_iter().map(describe).collect()
}

/// Headers and include paths as links in a new folder. Platforms split their options at every space, and
/// NVIDIA's own cache does not look at headers, but does miss when the options differ.
#[derive(Default)]
struct Includes {
    options: Vec<String>,
    /// What the log will call each folder, and what the user does.
    names: Vec<(String, String)>,
    _folder: Option<tempfile::TempDir>,
}

impl Includes {
    fn new(source: &Source) -> std::io::Result<Self> {
        if source.headers.is_empty() && source.include_paths.is_empty() {
            return Ok(Self::default());
        }
        let folder = private_folder()?;
        let named = folder.path().join("named");
        source.write_headers(&named)?;
        let mut names = vec![(format!("{}/", named.display()), String::new())];
        for (index, path) in source.include_paths.iter().enumerate() {
            let link = link(path, &folder.path().join(index.to_string()))?;
            names.push((format!("{link}/"), format!("{}/", path.display())));
        }
        let options = names.iter().map(|(folder, _)| include_option(folder)).collect();
        Ok(Self { options, names, _folder: Some(folder) })
    }

    fn restore_names(&self, log: &str) -> String {
        self.names.iter().fold(log.to_owned(), |log, (ours, theirs)| log.replace(ours, theirs))
    }
}

fn private_folder() -> std::io::Result<tempfile::TempDir> {
    let prefix = gpu_core::scratch::unique_prefix();
    let mut builder = tempfile::Builder::new();
    builder.prefix(&prefix);
    // Whatever the umask, no other user may put a header there.
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    let folder = builder.tempdir()?;
    // PoCL 3 does not understand quotes, so a path that needs none is better.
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

/// Oclgrind and NVIDIA ignore `#line`, and count the preamble's lines under a file name of their own.
fn renumber(log: &str, name: &str, skipped: usize) -> String {
    let renumbered = |line: &str| {
        let place = line.strip_prefix("input.cl:").or(line.strip_prefix("<kernel>:"))?;
        let (number, rest) = place.split_once(':')?;
        let number = number.parse::<usize>().ok()?.checked_sub(skipped).filter(|&it| it > 0)?;
        Some(format!("{name}:{number}:{rest}"))
    };
    log.lines().map(|line| renumbered(line).unwrap_or(line.to_owned()) + "\n").collect()
}
