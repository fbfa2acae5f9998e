//! Compiling and loading OpenCL programs.
//!
//! The text of `prelude.cl` is part of the kernel cache's key, so even editing a comment in it makes every cached
//! kernel miss.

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

/// Environment variables from which platforms take extra compiler options.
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

/// Name prefixes of other environment variables that may change the code that a platform generates.
const SETTING_VARIABLES: [&str; 6] =
    ["POCL_", "OCLGRIND_", "CL_CONFIG_", "IGC_", "RUSTICL_", "CLOVER_"];

// SAFETY: a platform compiles and loads a program without running its code, and reports its kernels' parameters.
unsafe impl Compiler for ClContext {
    fn compile(&self, source: &Source) -> Result<Binary> {
        if let Some(instance) = source.instances.first() {
            return Err(Error::unsupported(format_args!(
                "instantiate `{instance}`: OpenCL C has no templates"
            )));
        }
        let _platform = self.lock_platform();
        let _cache = self.lock_pocl_cache();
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

        // A device-scope fence may need a newer version of OpenCL C, but newer versions reserve more names. If the
        // source does not compile as the newer version, it is built as the default one.
        let mut program = None;
        if let Some(standard) = self.device.fence_standard
            && wants_device_fence(source)
        {
            let newer = format!("{standard} {options}");
            match build(&newer, "") {
                Ok(built) => {
                    program = Some(built);
                    options = newer;
                }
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
        // A platform may read these variables only once, so the key needs their first values as well as the current
        // ones from `environment`.
        let first_values = OPTION_VARIABLES.map(std::env::var_os);
        Some(format!("{first_values:?} {:?}\n{}", self.device.fence_standard, self.prelude()))
    }

    fn environment(&self) -> Result<gpu_core::CompilerEnvironment> {
        let environment = gpu_core::CompilerEnvironment::with_options_from(&OPTION_VARIABLES);
        Ok(environment.with_settings_from(&SETTING_VARIABLES).with_clangs_paths())
    }

    unsafe fn load(&self, binary: &Binary) -> Result<(ModuleHandle, Vec<LoadedKernel>)> {
        let _platform = self.lock_platform();
        let _cache = self.lock_pocl_cache();
        let mut objects = Vec::new();
        let mut loaded = Vec::new();
        if binary.kernels.as_ref().is_none_or(|kernels| !kernels.is_empty()) {
            let rejected = |log: &str| {
                Error::new(ErrorKind::InvalidBinary, format!("the binary does not build: {log}"))
            };
            // SAFETY: the caller guarantees that the image is well formed.
            let program = unsafe { Program::from_binary(self, &binary.image) }?
                .built(c"-cl-kernel-arg-info", rejected)?;
            for info in binary.kernels.clone().map_or_else(|| describe(&program, false), Ok)? {
                let kernel = program.kernel(&info.symbol)?;
                let query = |what| program.work_group_info(&kernel, what);
                let [max_group_size, ..] = query(CL_KERNEL_WORK_GROUP_SIZE)?;
                let [declared, ..] = query(CL_KERNEL_LOCAL_MEM_SIZE)?;
                let shared =
                    u32::try_from(self.device.properties.shared_memory).unwrap_or(u32::MAX);
                let dynamic = shared.saturating_sub(declared);
                let mut description =
                    LoadedKernel::new(info, KernelHandle(0), max_group_size, dynamic);
                description.required_group_size =
                    Some(query(CL_KERNEL_COMPILE_WORK_GROUP_SIZE)?).filter(|size| size[0] > 0);
                loaded.push(description);
                objects.push(Kernel(Mutex::new(kernel)));
            }
        }
        // A handle is the address of an element of `objects`, so it is set only after the vector has stopped growing.
        for (description, object) in loaded.iter_mut().zip(&objects) {
            description.handle = KernelHandle(std::ptr::from_ref(object) as usize);
        }
        Ok((ModuleHandle(Box::into_raw(Box::new(objects)) as usize), loaded))
    }

    unsafe fn unload(&self, module: ModuleHandle) -> Result<()> {
        let _platform = self.lock_platform();
        // SAFETY: the handle is the box that `load` created, and its kernels are idle.
        drop(unsafe { Box::from_raw(module.0 as *mut Vec<Kernel>) });
        Ok(())
    }
}

impl ClContext {
    fn lock_pocl_cache(&self) -> Option<CacheLock> {
        if self.device.races_on_its_cache { CacheLock::take() } else { None }
    }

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

/// Returns whether the source may call the prelude's `memory_fence` and does not choose an OpenCL C version itself.
/// Files on an include path are not read, so any source that has an include path is assumed to call it.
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

/// A new temporary folder that holds a source's in-memory headers and a symlink to each of its include paths.
///
/// The symlinks solve two problems. Platforms split their options at every space, even inside a path. And NVIDIA's own
/// cache ignores changes to headers, but does miss when the options contain a new path.
#[derive(Default)]
struct Includes {
    /// The `-I` options.
    options: Vec<String>,
    /// Each folder's path as the compiler's log shows it, and as the user knows it.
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

    /// Replaces the temporary paths in a compiler's log with the user's own.
    fn restore_names(&self, log: &str) -> String {
        self.names.iter().fold(log.to_owned(), |log, (ours, theirs)| log.replace(ours, theirs))
    }
}

fn private_folder() -> std::io::Result<tempfile::TempDir> {
    let prefix = gpu_core::scratch::unique_prefix();
    let mut builder = tempfile::Builder::new();
    builder.prefix(&prefix);
    // Other users must not be able to put a header there, whatever the umask is.
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    let folder = builder.tempdir()?;
    // PoCL 3 does not parse quotes in options, so prefer a path that needs none.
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

/// Rewrites the file names and line numbers in a log to match the user's source. Oclgrind and NVIDIA ignore `#line`, so
/// they use a file name of their own and count the `skipped` lines of the preamble.
fn renumber(log: &str, name: &str, skipped: usize) -> String {
    let renumbered = |line: &str| {
        let location = line.strip_prefix("input.cl:").or(line.strip_prefix("<kernel>:"))?;
        let (number, rest) = location.split_once(':')?;
        let number =
            number.parse::<usize>().ok()?.checked_sub(skipped).filter(|&number| number > 0)?;
        Some(format!("{name}:{number}:{rest}"))
    };
    log.lines().map(|line| renumbered(line).unwrap_or(line.to_owned()) + "\n").collect()
}
