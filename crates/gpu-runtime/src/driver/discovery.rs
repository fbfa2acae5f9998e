//! Asking backends for their devices, and choosing one.

use std::sync::{Arc, LazyLock, OnceLock};

use gpu_core::{Backend, DeviceKind, Error, ErrorKind, Result};
use parking_lot::Mutex;

use super::backends::{NAMES, compiled_in};
use super::selector::Selector;
use super::{DeviceInfo, rank};
use crate::platform::backoff::Backoff;
use crate::platform::{environment, process};

/// The environment variable that overrides the default device.
const VARIABLE: &str = "GPU_RUNTIME_DEVICE";

/// The kinds of device, most preferred first.
const KINDS: [DeviceKind; 2] = [DeviceKind::Gpu, DeviceKind::Cpu];

pub(crate) static BUILT_IN: LazyLock<Vec<Candidate>> =
    LazyLock::new(|| NAMES.map(|name| Candidate::new(name, compiled_in(name))).into());

/// Lists the devices that one backend has found, and the problems that it met. [`backends`] returns one for each
/// backend.
#[derive(Clone, Debug)]
pub struct BackendInfo {
    name: &'static str,
    devices: Vec<DeviceInfo>,
    problems: Vec<Error>,
    /// Whether a driver is installed but failed, as opposed to being absent or having no device.
    broken: bool,
}

impl BackendInfo {
    /// Returns the backend's name, such as `cuda`.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Returns the backend's devices. The list is empty if the backend is not compiled in or the machine has no driver
    /// for it.
    pub fn devices(&self) -> &[DeviceInfo] {
        &self.devices
    }

    /// Returns the reasons why the backend has no devices, or left some out. Each error says what was tried and how to
    /// fix it.
    pub fn problems(&self) -> &[Error] {
        &self.problems
    }
}

/// Lists every backend with its devices, most preferred first. Backends that are not compiled in are listed too.
///
/// The first call initialises each driver. A missing or failing driver is reported in [`BackendInfo::problems`].
///
/// ```
/// let backends = gpu_runtime::backends();
/// let names: Vec<_> = backends.iter().map(|backend| backend.name()).collect();
/// assert_eq!(names, ["hip", "cuda", "opencl", "host"]);
///
/// for backend in &backends {
///     for device in backend.devices() {
///         println!("{device}");
///     }
///     // A backend with no devices always says why.
///     assert!(!backend.devices().is_empty() || !backend.problems().is_empty());
/// }
/// ```
#[doc(alias(
    "cudaGetDeviceCount",
    "cuDeviceGetCount",
    "cuInit",
    "hipGetDeviceCount",
    "clGetPlatformIDs",
    "clGetDeviceIDs"
))]
pub fn backends() -> Vec<BackendInfo> {
    forget_old_failures(&BUILT_IN);
    BUILT_IN.iter().map(|candidate| BackendInfo::clone(&candidate.info())).collect()
}

/// Describes the device that [`Device::open_default`](crate::Device::open_default) would open, without opening it.
///
/// ```
/// let info = gpu_runtime::default_device()?;
/// let device = gpu_runtime::Device::open_default()?;
/// assert_eq!(device.info().selector(), info.selector());
/// # Ok::<(), gpu_runtime::Error>(())
/// ```
///
/// # Errors
/// - [`NoDevice`](crate::ErrorKind::NoDevice) if there is no device, or none matches `GPU_RUNTIME_DEVICE`. The message
///   lists the devices that exist.
/// - [`InvalidValue`](crate::ErrorKind::InvalidValue) if `GPU_RUNTIME_DEVICE` is `local-rank` and the launcher's rank
///   is not a number.
/// - The driver's error, if a driver is installed but fails.
#[doc(alias("cudaGetDevice", "hipGetDevice"))]
pub fn default_device() -> Result<DeviceInfo> {
    choose_default(&BUILT_IN, environment::asks_for_checks()?).map(|(_, info)| info)
}

/// A backend whose devices are discovered when they are first needed. Once it has found some, it is not asked again.
pub(crate) struct Candidate {
    name: &'static str,
    backend: Option<Arc<dyn Backend>>,
    found: OnceLock<Arc<BackendInfo>>,
    /// The last result, if it had no devices, and when to retry. The cause may be transient, such as a lack of file
    /// descriptors.
    failure: Mutex<(Option<Arc<BackendInfo>>, Backoff)>,
}

impl Candidate {
    pub(crate) fn new(name: &'static str, backend: Option<Arc<dyn Backend>>) -> Self {
        Self { name, backend, found: OnceLock::new(), failure: Mutex::default() }
    }

    fn info(&self) -> Arc<BackendInfo> {
        if let Some(found) = self.found.get() {
            return found.clone();
        }
        // In a forked child the lock may be held by a thread that no longer exists.
        if !process::is_running() {
            return self.discover();
        }
        let (failure, backoff) = &mut *self.failure.lock();
        if let Some(known) = self.found.get().or(failure.as_ref()) {
            return known.clone();
        }
        let info = self.discover();
        if info.devices.is_empty() {
            backoff.failed();
            failure.insert(info).clone()
        } else {
            self.found.get_or_init(|| info).clone()
        }
    }

    fn discover(&self) -> Arc<BackendInfo> {
        let name = self.name;
        let found = match &self.backend {
            Some(backend) => process::check().and_then(|()| backend.discover()),
            None => Err(Error::new(ErrorKind::NoDriver, "not compiled in")
                .with_hint(format!("build with the Cargo feature `{name}`"))),
        };
        let (devices, mut problems, broken) = match found {
            Ok(inventory) => (inventory.devices, inventory.skipped, false),
            Err(error) => {
                let broken = !matches!(error.kind(), ErrorKind::NoDriver | ErrorKind::NoDevice);
                (Vec::new(), vec![error], broken)
            }
        };
        if !devices.is_empty() {
            process::watch(name);
        } else if problems.is_empty() {
            problems.push(Error::new(ErrorKind::NoDevice, "the driver reports no device"));
        }
        let devices =
            devices.into_iter().map(|properties| DeviceInfo::new(name, properties)).collect();
        let problems = problems.into_iter().map(|error| error.with_backend(name)).collect();
        Arc::new(BackendInfo { name, devices, problems, broken })
    }
}

/// Called at the start of a search. It lets backends that found no devices be asked again, with exponential backoff.
fn forget_old_failures(candidates: &[Candidate]) {
    for candidate in
        candidates.iter().filter(|it| it.found.get().is_none() && process::is_running())
    {
        let (failure, backoff) = &mut *candidate.failure.lock();
        if failure.is_some() && backoff.is_due() {
            *failure = None;
        }
    }
}

pub(crate) type Chosen = (Arc<dyn Backend>, DeviceInfo);

/// Chooses the device that `GPU_RUNTIME_DEVICE` names. Without that, it chooses the host if kernels are to be checked,
/// and otherwise the best device.
pub(crate) fn choose_default(candidates: &[Candidate], checks_kernels: bool) -> Result<Chosen> {
    let named = std::env::var_os(VARIABLE).unwrap_or_default();
    let named = named.to_string_lossy();
    if !named.trim().is_empty() {
        choose(candidates, &named).map_err(|error| error.with_context(VARIABLE))
    } else if checks_kernels {
        choose(candidates, "host").map_err(|error| error.with_context("in checked mode"))
    } else {
        choose_best(candidates)
    }
}

/// Chooses the first GPU, or else the first CPU.
pub(crate) fn choose_best(candidates: &[Candidate]) -> Result<Chosen> {
    forget_old_failures(candidates);
    for kind in KINDS {
        if let Some(chosen) = nth_match(candidates, &Selector::of_kind(kind), 0)? {
            return Ok(chosen);
        }
    }
    Err(none_found(candidates, "there is no GPU or CPU device", |_| true))
}

pub(crate) fn choose(candidates: &[Candidate], name: &str) -> Result<Chosen> {
    forget_old_failures(candidates);
    let selector = Selector::parse(name);
    let chosen = match &selector {
        Some(selector) if selector.is_local_rank() => {
            let rank = rank::local_rank()?;
            let of_kind =
                |kind| nth_match(candidates, &selector.narrowed_to(kind), rank).transpose();
            KINDS.into_iter().find_map(of_kind).transpose()?
        }
        Some(selector) => nth_match(candidates, selector, 0)?,
        None => None,
    };
    chosen.ok_or_else(|| {
        let was_searched =
            |backend: &str| selector.as_ref().is_some_and(|it| it.allows_backend(backend));
        none_found(candidates, &format!("there is no device `{}`", name.trim()), was_searched)
    })
}

/// Finds the first backend with devices that match `selector`, and returns match number `n`, modulo the number of
/// matches.
fn nth_match(candidates: &[Candidate], selector: &Selector, n: usize) -> Result<Option<Chosen>> {
    process::check()?;
    for candidate in candidates.iter().filter(|candidate| selector.allows_backend(candidate.name)) {
        let info = candidate.info();
        if let Some(failure) =
            info.problems.first().filter(|_| info.broken && !selector.is_any_cpu())
        {
            return Err(failure.clone());
        }
        let mut matches = info.devices.iter().filter(|device| selector.matches(&device.properties));
        let device = n.checked_rem(matches.clone().count()).and_then(|n| matches.nth(n));
        if let Some((backend, device)) = candidate.backend.as_ref().zip(device) {
            return Ok(Some((backend.clone(), device.clone())));
        }
    }
    Ok(None)
}

/// Builds the error for a failed search. It lists all devices, and the problems of the backends that were searched.
fn none_found(candidates: &[Candidate], what: &str, was_searched: impl Fn(&str) -> bool) -> Error {
    let infos: Vec<_> = candidates.iter().map(Candidate::info).collect();
    let devices: Vec<String> = infos
        .iter()
        .flat_map(|info| &info.devices)
        .map(|it| format!("{} ({})", it.selector(), it.name()))
        .collect();
    let devices = if devices.is_empty() { "none".to_owned() } else { devices.join(", ") };
    let mut message = format!("{what}; the devices here are: {devices}");
    for problem in
        infos.iter().filter(|info| was_searched(info.name)).flat_map(|info| &info.problems)
    {
        message += &format!("\n  {}", problem.to_string().replace('\n', "\n    "));
    }
    Error::new(ErrorKind::NoDevice, message)
}
