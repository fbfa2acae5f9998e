//! Asking backends for their devices, and choosing one.

use std::sync::{Arc, LazyLock, OnceLock};

use gpu_core::{Backend, DeviceKind, Error, ErrorKind, Result};
use parking_lot::Mutex;

use super::backends::{NAMES, compiled_in};
use super::selector::Selector;
use super::{DeviceInfo, rank};
use crate::platform::backoff::Backoff;
use crate::platform::process;

/// Overrides the default device.
const VARIABLE: &str = "GPU_RUNTIME_DEVICE";

/// The better first.
const KINDS: [DeviceKind; 2] = [DeviceKind::Gpu, DeviceKind::Cpu];

pub(crate) static BUILT_IN: LazyLock<Vec<Candidate>> =
    LazyLock::new(|| NAMES.map(|name| Candidate::new(name, compiled_in(name))).into());

/// What a backend found.
#[derive(Clone, Debug)]
pub struct BackendInfo {
    name: &'static str,
    devices: Vec<DeviceInfo>,
    problems: Vec<Error>,
    /// A driver is there, and failed.
    broken: bool,
}

impl BackendInfo {
    /// The backend's name, such as `cuda`.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Its devices. There are none, rather than an error, on a machine with no driver.
    pub fn devices(&self) -> &[DeviceInfo] {
        &self.devices
    }

    /// Why it has no devices, or why some were left out, with what was tried and the cure.
    pub fn problems(&self) -> &[Error] {
        &self.problems
    }
}

/// Every backend, compiled in or not, most preferred first. The first call starts each driver.
pub fn backends() -> Vec<BackendInfo> {
    forget_old_failures(&BUILT_IN);
    BUILT_IN.iter().map(|candidate| BackendInfo::clone(&candidate.info())).collect()
}

/// The device that [`Device::open_default`](crate::Device::open_default) would open, with the same errors.
pub fn default_device() -> Result<DeviceInfo> {
    choose_default(&BUILT_IN).map(|(_, info)| info)
}

/// A backend that is asked for its devices only when they are needed, and not again once it has found some.
pub(crate) struct Candidate {
    name: &'static str,
    backend: Option<Arc<dyn Backend>>,
    found: OnceLock<Arc<BackendInfo>>,
    /// Its last answer, if that had no devices. The cause may pass, as a lack of file descriptors does.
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
        // A forked child may have inherited the lock held.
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

/// Starts a search. Backends that had no devices are asked again, less and less often.
fn forget_old_failures(candidates: &[Candidate]) {
    for candidate in
        candidates.iter().filter(|it| it.found.get().is_none() && process::is_running())
    {
        let (failure, backoff) = &mut *candidate.failure.lock();
        failure.take_if(|_| backoff.is_due());
    }
}

pub(crate) type Chosen = (Arc<dyn Backend>, DeviceInfo);

/// The device that the environment names, or else the first GPU, or else the first CPU.
pub(crate) fn choose_default(candidates: &[Candidate]) -> Result<Chosen> {
    let named = std::env::var_os(VARIABLE).unwrap_or_default();
    let named = named.to_string_lossy();
    if named.trim().is_empty() {
        choose_best(candidates)
    } else {
        choose(candidates, &named).map_err(|error| error.with_context(VARIABLE))
    }
}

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
        Some(selector) if selector.goes_by_rank() => {
            let rank = rank::local_rank()?;
            let of_kind =
                |kind| nth_match(candidates, &selector.narrowed_to(kind), rank).transpose();
            KINDS.into_iter().find_map(of_kind).transpose()?
        }
        Some(selector) => nth_match(candidates, selector, 0)?,
        None => None,
    };
    chosen.ok_or_else(|| {
        let asked_of =
            |backend: &str| selector.as_ref().is_some_and(|it| it.allows_backend(backend));
        none_found(candidates, &format!("there is no device `{}`", name.trim()), asked_of)
    })
}

/// It counts round and round the matches of the first backend that has any.
fn nth_match(candidates: &[Candidate], selector: &Selector, n: usize) -> Result<Option<Chosen>> {
    process::check()?;
    for candidate in candidates.iter().filter(|candidate| selector.allows_backend(candidate.name)) {
        let info = candidate.info();
        if let Some(failure) =
            info.problems.first().filter(|_| info.broken && !selector.wants_a_cpu())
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

/// Lists what exists, and the problems of the backends that were `asked_of`.
fn none_found(candidates: &[Candidate], what: &str, asked_of: impl Fn(&str) -> bool) -> Error {
    let infos: Vec<_> = candidates.iter().map(Candidate::info).collect();
    let devices: Vec<String> = infos
        .iter()
        .flat_map(|info| &info.devices)
        .map(|it| format!("{} ({})", it.selector(), it.name()))
        .collect();
    let devices = if devices.is_empty() { "none".to_owned() } else { devices.join(", ") };
    let mut message = format!("{what}; the devices here are: {devices}");
    for problem in infos.iter().filter(|info| asked_of(info.name)).flat_map(|info| &info.problems) {
        message += &format!("\n  {}", problem.to_string().replace('\n', "\n    "));
    }
    Error::new(ErrorKind::NoDevice, message)
}
