//! Selectors, which are the strings that name a device.

use gpu_core::{DeviceKind, Properties};

/// A parsed selector, such as `cuda:1`, `gpu` or `opencl:0000:3b:00.0`.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Selector {
    backend: Option<String>,
    which: Which,
}

#[derive(Debug, PartialEq, Eq)]
enum Which {
    Kind(DeviceKind),
    /// The leading numbers of a device's path.
    Path(Vec<u32>),
    Uuid([u8; 16]),
    Pci(String),
    /// The GPU whose index is the process's local rank, or the CPU if there are no GPUs.
    LocalRank,
}

impl Selector {
    pub(super) fn of_kind(kind: DeviceKind) -> Self {
        Self { backend: None, which: Which::Kind(kind) }
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        let text = text.to_lowercase().split(':').map(str::trim).collect::<Vec<_>>().join(":");
        if let Some(which) = without_backend(&text) {
            return Some(Self { backend: None, which });
        }
        let (backend, which) = match text.split_once(':') {
            Some((backend, rest)) => (backend, without_backend(rest).or_else(|| path(rest))?),
            None => (text.as_str(), Which::Path(Vec::new())),
        };
        Some(Self { backend: Some(backend.to_owned()), which })
    }

    pub(super) fn allows_backend(&self, name: &str) -> bool {
        self.backend.as_deref().is_none_or(|backend| backend == name)
    }

    /// Whether the selector is a bare `cpu`. A search for that ignores a broken GPU driver.
    pub(super) fn is_any_cpu(&self) -> bool {
        *self == Self::of_kind(DeviceKind::Cpu)
    }

    pub(super) fn is_local_rank(&self) -> bool {
        self.which == Which::LocalRank
    }

    /// Returns a selector for any device of that kind, in the backends that this one allows.
    pub(super) fn narrowed_to(&self, kind: DeviceKind) -> Self {
        Self { backend: self.backend.clone(), which: Which::Kind(kind) }
    }

    pub(super) fn matches(&self, device: &Properties) -> bool {
        match &self.which {
            Which::Kind(kind) => device.kind == *kind,
            Which::Path(path) => {
                device.path.starts_with(path) || (device.path.is_empty() && path == &[0])
            }
            Which::LocalRank => true,
            Which::Uuid(uuid) => device.uuid == Some(*uuid),
            Which::Pci(address) => device.pci_address.as_ref() == Some(address),
        }
    }
}

/// Parses the forms that are valid with no backend's name in front.
fn without_backend(text: &str) -> Option<Which> {
    match text {
        "gpu" => Some(Which::Kind(DeviceKind::Gpu)),
        "local-rank" => Some(Which::LocalRank),
        "cpu" => Some(Which::Kind(DeviceKind::Cpu)),
        _ => uuid(text).or_else(|| pci(text)),
    }
}

fn path(text: &str) -> Option<Which> {
    text.split(':').map(|number| number.parse().ok()).collect::<Option<_>>().map(Which::Path)
}

/// Parses a UUID as nvidia-smi prints it for a GPU or a MIG instance, or as rocminfo prints it.
fn uuid(text: &str) -> Option<Which> {
    let prefixed = text.strip_prefix("gpu-").or(text.strip_prefix("mig-"));
    // The bytes of an AMD card's UUID are the 16 hexadecimal digits of its id, as text.
    if let Some(Ok(digits)) = prefixed.map(|it| <[u8; 16]>::try_from(it.as_bytes())) {
        return Some(Which::Uuid(digits));
    }
    let digits = prefixed.unwrap_or(text).replace('-', "");
    let value = u128::from_str_radix(&digits, 16).ok().filter(|_| digits.len() == 32)?;
    Some(Which::Uuid(value.to_be_bytes()))
}

/// Parses a PCI address as lspci prints it, with no domain, or as nvidia-smi does, with an eight-digit domain.
fn pci(text: &str) -> Option<Which> {
    let (bus_and_device, function) = text.split_once('.')?;
    let numbers =
        bus_and_device.split(':').chain([function]).map(|part| u32::from_str_radix(part, 16).ok());
    let mut formatted = Properties::default();
    match numbers.collect::<Option<Vec<_>>>()?[..] {
        [bus, device, function] => formatted.set_pci_address(0, bus, device, function),
        [domain, bus, device, function] => formatted.set_pci_address(domain, bus, device, function),
        _ => {}
    }
    formatted.pci_address.map(Which::Pci)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn picks(text: &str) -> bool {
        let mut device = Properties::default();
        device.path = vec![1, 2];
        device.kind = DeviceKind::Gpu;
        device.uuid = Some([0xab; 16]);
        device.set_pci_address(0, 0x3b, 0, 0);
        Selector::parse(text).is_some_and(|it| it.allows_backend("opencl") && it.matches(&device))
    }

    #[test]
    fn every_spelling_finds_the_device() {
        for text in [
            "opencl",
            "opencl:1",
            " OpenCL : 1:2\r\n",
            "GPU",
            "opencl:gpu",
            "3B:00.0",
            "00000000:3B:00.0",
            "opencl:0000:3b:00.0",
            "GPU-abababab-abab-abab-abab-abababababab",
            "opencl:ABABABABABABABABABABABABABABABAB",
        ] {
            assert!(picks(text), "{text:?}");
        }
    }

    #[test]
    fn an_amd_card_is_found_by_the_id_that_rocminfo_prints() {
        let expected = Selector { backend: None, which: Which::Uuid(*b"4f2a9c01d3b7e865") };
        assert_eq!(Selector::parse("GPU-4f2a9c01d3b7e865"), Some(expected));
    }

    #[test]
    fn near_misses_find_nothing() {
        for text in [
            "",
            ":",
            "opencl:",
            "opencl:2",
            "opencl:1:2:0",
            "opencl:-1",
            "cuda:1",
            "cpu",
            "3c:00.0",
            "1:3b:00.0",
            "GPU-abab",
            "opencl:99999999999",
            "cuda:3b:00.0",
        ] {
            assert!(!picks(text), "{text:?}");
        }
    }
}
