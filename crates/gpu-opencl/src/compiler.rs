//! Compiling and loading OpenCL programs.
//!
//! The text of `prelude.cl` and of the `c99` module is part of the kernel cache's key, so even editing a comment there
//! makes every cached kernel miss.

use std::ffi::CString;

use gpu_core::{
    Binary, Compiler, DeviceKind, Error, ErrorKind, KernelHandle, KernelInfo, KernelResources,
    Language, LoadedKernel, ModuleHandle, Result, Source,
};
use opencl3::kernel::{
    CL_KERNEL_COMPILE_WORK_GROUP_SIZE, CL_KERNEL_LOCAL_MEM_SIZE, CL_KERNEL_PRIVATE_MEM_SIZE,
    CL_KERNEL_WORK_GROUP_SIZE,
};
use parking_lot::Mutex;

use crate::c99::{self, Level, Translated, Translation};
use crate::context::ClContext;
use crate::device::{Device, takes_ptx};
use crate::includes::Includes;
use crate::kernel::Kernel;
use crate::kernel_objects::KernelObjects;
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
        if source.language != Language::Portable {
            let unchanged = Translated {
                source: source.clone(),
                definitions: String::new(),
                files: Vec::new(),
            };
            return self.build(unchanged, &[""]);
        }

        let translation = Translation::of(source);
        // A device-scope fence may need a newer version of OpenCL C, but newer versions reserve more names. If the
        // source does not compile as the newer version, it is built as the default one.
        let newer = self.device.fence_standard.filter(|_| wants_device_fence(source, &translation));
        let standards: Vec<&str> = newer.into_iter().chain([""]).collect();
        let at = |level| {
            self.build(translation.at(level, self.device.properties.has_double), &standards)
        };
        let mut rejections = Vec::new();
        for level in [Level::TypesAndNames, Level::Types, Level::Unchanged] {
            match at(level) {
                Err(error) if error.kind() == ErrorKind::Compile => rejections.push(error),
                outcome => return outcome,
            }
        }
        // Every log has the source's real errors. A longer one also has some that only its level causes.
        let shortest =
            rejections.into_iter().take(2).min_by_key(|error| error.message().lines().count());
        Err(shortest.unwrap_or_else(|| source.rejected("")))
    }

    fn identity(&self) -> Option<String> {
        // A platform may read these variables only once, so the key needs their first values as well as the current
        // ones from `environment`.
        let first_values = OPTION_VARIABLES.map(std::env::var_os);
        let Device { fence_standard, rounds_correctly, .. } = self.device;
        let texts = self.prelude() + &c99::RULES.concat();
        Some(format!("{first_values:?} {fence_standard:?} {rounds_correctly}\n{texts}"))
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
                if info.params.as_ref().is_some_and(Vec::is_empty) {
                    signature::set_hidden_argument(kernel.0)?;
                }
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
                let mut resources = KernelResources::default();
                resources.shared_memory = Some(declared as usize);
                resources.local_memory =
                    query(CL_KERNEL_PRIVATE_MEM_SIZE).ok().map(|[bytes, ..]| bytes as usize);
                let needs_copies = self.uses_svm && takes_ptx(&self.device.properties);
                objects.push(Kernel {
                    objects: Mutex::new(KernelObjects::new(kernel, needs_copies)),
                    resources,
                });
            }
        }
        // A handle is the address of an element of `objects`, so it is set only after the vector has stopped growing.
        for (description, object) in loaded.iter_mut().zip(&objects) {
            description.handle = KernelHandle(std::ptr::from_ref(object) as usize);
        }
        Ok((ModuleHandle(Box::into_raw(Box::new(objects)) as usize), loaded))
    }

    unsafe fn kernel_resources(&self, kernel: KernelHandle) -> Result<KernelResources> {
        // SAFETY: the kernel is live.
        Ok(unsafe { Kernel::from_handle(kernel) }.resources)
    }

    unsafe fn unload(&self, module: ModuleHandle) -> Result<()> {
        let _platform = self.lock_platform();
        // SAFETY: the handle is the box that `load` created, and its kernels are idle.
        drop(unsafe { Box::from_raw(module.0 as *mut Vec<Kernel>) });
        Ok(())
    }
}

impl ClContext {
    /// Compiles with the first of the `-cl-std` options in `standards` that works.
    fn build(&self, mut translated: Translated, standards: &[&str]) -> Result<Binary> {
        let includes = Includes::new(&mut translated).map_err(|error| {
            Error::new(
                ErrorKind::Io,
                format!("cannot put the headers in a temporary folder: {error}"),
            )
        })?;
        let Translated { source, definitions, .. } = &translated;
        let mut options = vec!["-cl-kernel-arg-info".to_owned()];
        if self.device.rounds_correctly && wants_correct_rounding(source) {
            options.push("-cl-fp32-correctly-rounded-divide-sqrt".to_owned());
        }
        let options = [&options[..], &includes.options, &source.options].concat().join(" ");
        let setup = if source.contracts { "" } else { "#pragma OPENCL FP_CONTRACT OFF" };
        let prelude = self.prelude() + definitions;
        let skipped = source.preamble(setup, &prelude).lines().count();
        let build = |standard: &str, appendix: &str| {
            let options =
                CString::new(format!("{standard} {options}").trim_start()).unwrap_or_default();
            Program::from_source(self, &(source.unit(setup, &prelude) + appendix))?.built(
                &options,
                |log| {
                    let log = includes.restore_names(&renumber(log, &source.name, skipped));
                    source.rejected(&c99::without_prefixes(&log))
                },
            )
        };

        let mut standards = standards.iter().peekable();
        let (program, standard) = loop {
            let standard = standards.next().unwrap_or(&"");
            match build(standard, "") {
                Err(error) if error.kind() == ErrorKind::Compile && standards.peek().is_some() => {}
                outcome => break (outcome?, standard),
            }
        };
        let mut kernels = describe(&program, source.language == Language::Portable)?;
        signature::probe(&mut kernels, |appendix| build(standard, appendix));
        let image = if kernels.is_empty() { Vec::new() } else { program.image()? };
        Ok(Binary::new(image, Some(kernels)))
    }

    fn lock_pocl_cache(&self) -> Option<CacheLock> {
        if self.device.races_on_its_cache { CacheLock::take() } else { None }
    }

    fn prelude(&self) -> String {
        let device = &self.device.properties;
        format!(
            "#define LANE_COUNT {}u\n#define GPU_MAX_GROUP_SIZE {}\n#define GPU_TAKES_PTX {}\n#define __GPU_IS_CPU {}\n\
             #define __GPU_REPEATS_LOADS {}\n{}",
            device.lane_count,
            device.max_group_size,
            u8::from(takes_ptx(device)),
            u8::from(device.kind == DeviceKind::Cpu),
            u8::from(self.device.repeats_loads),
            include_str!("prelude.cl")
        )
    }
}

/// Returns whether the source may need a fence of device scope, and does not choose an OpenCL C version itself. A macro
/// can hide which files a source includes, so any source that has an include path is assumed to need it.
fn wants_device_fence(source: &Source, translation: &Translation<'_>) -> bool {
    let needs_fence =
        ["memory_fence", "load_acquire", "store_release"].map(|it| translation.mentions(it));
    !source.options.iter().any(|option| option.contains("-cl-std"))
        && (!source.include_paths.is_empty() || needs_fence.contains(&true))
}

/// OpenCL C's own default is approximate division, so only portable C asks for more.
fn wants_correct_rounding(source: &Source) -> bool {
    let relaxes = |option: &String| {
        option.contains("-cl-fast-relaxed-math") || option.contains("-cl-unsafe-math")
    };
    source.language == Language::Portable
        && !source.fast_divide_sqrt
        && !source.options.iter().any(relaxes)
}

fn describe(program: &Program<'_>, has_prelude: bool) -> Result<Vec<KernelInfo>> {
    let describe = |name: String| {
        let params = signature::params(program.kernel(&name)?.0, has_prelude);
        Ok(KernelInfo::new(c99::kernel_name(&name), name, params))
    };
    program.kernel_names()?.into_iter().map(describe).collect()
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
