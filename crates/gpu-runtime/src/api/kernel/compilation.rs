//! Trying a source on every compiler that is installed.

use std::collections::HashSet;

use gpu_core::{Error, ErrorKind, KernelInfo, Param, ParamKind, Result};

use super::Source;
use crate::driver::compiled_in;
use crate::{BackendInfo, Device, DeviceInfo, backends};

/// What one compiler made of a source. [`Source::try_compilers`] returns them.
#[derive(Clone, Debug)]
pub struct Compilation {
    backend: &'static str,
    target: String,
    signatures: Result<Vec<String>>,
}

impl Compilation {
    /// Returns the name of the compiler's backend, such as `cuda`.
    pub fn backend(&self) -> &'static str {
        self.backend
    }

    /// Describes the device or the architecture that it compiled for. The text is meant for people, and is empty if the
    /// backend has no compiler here.
    pub fn target(&self) -> &str {
        &self.target
    }

    /// Returns each kernel's name and parameters, as in `scale(float*, float)`, sorted by name. The types are spelt as
    /// the compiler spells them.
    ///
    /// # Errors
    /// - [`Compile`](ErrorKind::Compile) if the compiler rejects the source.
    /// - [`Unsupported`](ErrorKind::Unsupported) if the compiler is not installed, or does not take the language.
    /// - Any other error of [`Device::compile`].
    pub fn signatures(&self) -> Result<&[String]> {
        self.signatures.as_deref().map_err(Error::clone)
    }
}

pub(super) fn with_every_compiler(source: &Source) -> Vec<Compilation> {
    let mut all = Vec::new();
    for backend in backends() {
        let mut seen = HashSet::new();
        let kinds = backend
            .devices()
            .iter()
            .filter(|it| seen.insert((it.architecture(), it.driver_version())));
        all.extend(kinds.map(|device| on_device(source, device)));
        if backend.devices().is_empty() {
            all.push(without_a_device(source, &backend));
        }
    }
    all
}

fn on_device(source: &Source, device: &DeviceInfo) -> Compilation {
    let module = Device::open(device.selector()).and_then(|device| device.compile(source.clone()));
    Compilation {
        backend: device.backend(),
        target: format!("{}, {}", device.name(), device.driver_version()),
        signatures: module.map(|it| signatures(it.code.kernels.iter().map(|kernel| &kernel.info))),
    }
}

fn without_a_device(source: &Source, backend: &BackendInfo) -> Compilation {
    let name = backend.name();
    let not_installed =
        |cause: &Error| Error::new(ErrorKind::Unsupported, cause.message().to_owned());
    let Some(compiler) = compiled_in(name).and_then(|backend| backend.offline_compiler()) else {
        let error = backend.problems().first().map_or(Error::unsupported("compile"), not_installed);
        return Compilation { backend: name, target: String::new(), signatures: Err(error) };
    };
    let binary = source
        .clone()
        .checked(compiler.languages)
        .and_then(|it| (compiler.compile)(&crate::compiler::with_stand_ins(it)));
    let signatures = match binary {
        Ok(binary) => Ok(signatures(binary.kernels.iter().flatten())),
        Err(error) if error.kind() == ErrorKind::NoDriver => Err(not_installed(&error)),
        Err(error) => Err(error),
    };
    Compilation { backend: name, target: compiler.architecture.to_owned(), signatures }
}

fn signatures<'a>(kernels: impl Iterator<Item = &'a KernelInfo>) -> Vec<String> {
    let signature = |kernel: &KernelInfo| {
        let params = kernel.params.as_ref().map(|all| all.iter().map(spelling).collect::<Vec<_>>());
        format!("{}({})", kernel.name, params.map_or("...".to_owned(), |all| all.join(", ")))
    };
    let mut all: Vec<String> = kernels.map(signature).collect();
    all.sort_unstable();
    all
}

/// OpenCL leaves the qualifiers out of a type's name.
fn spelling(param: &Param) -> String {
    let Param { kind, spelling, .. } = param;
    match (kind, spelling.strip_suffix('*')) {
        (ParamKind::ConstPointer, Some(element)) if !element.contains(" const") => {
            format!("{element} const*")
        }
        (ParamKind::Shared, Some(element)) => format!("SHARED_ARRAY({element})"),
        _ => spelling.clone(),
    }
}
