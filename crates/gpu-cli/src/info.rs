//! `info`: lists each backend's devices, and explains why any are unavailable.

use std::io::{self, Write};

use gpu_runtime::{BackendInfo, DeviceInfo, Error, MemoryKind};
use indicatif::HumanBytes;
use serde::Serialize;

#[derive(Serialize)]
pub struct Report {
    version: &'static str,
    /// The selector of the device that `Device::open_default` opens.
    default_device: Option<String>,
    default_device_problem: Option<Problem>,
    backends: Vec<Backend>,
}

#[derive(Serialize)]
struct Backend {
    name: &'static str,
    devices: Vec<Device>,
    problems: Vec<Problem>,
}

#[derive(Serialize)]
struct Device {
    selector: String,
    name: String,
    kind: String,
    memory_bytes: u64,
    max_allocation_bytes: u64,
    compute_units: usize,
    max_group_size: usize,
    shared_memory_bytes: u64,
    lane_count: usize,
    architecture: String,
    uuid: Option<String>,
    pci_address: Option<String>,
    capabilities: Vec<&'static str>,
    driver_version: String,
}

/// An error that made a backend or a device unavailable.
#[derive(Serialize)]
struct Problem {
    kind: String,
    message: String,
    operation: Option<String>,
    code: Option<i32>,
    name: Option<String>,
    hint: Option<String>,
}

impl Report {
    pub fn gather() -> Self {
        let default = gpu_runtime::default_device();
        Self {
            version: env!("CARGO_PKG_VERSION"),
            default_device: default.as_ref().ok().map(|device| device.selector().to_owned()),
            default_device_problem: default.as_ref().err().map(Problem::from),
            backends: gpu_runtime::backends().iter().map(Backend::from).collect(),
        }
    }

    pub fn print(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "gpu-runtime {}", self.version)?;
        for Backend { name, devices, problems } in &self.backends {
            match devices.len() {
                0 => writeln!(out, "\n{name}: no devices"),
                1 => writeln!(out, "\n{name}: 1 device"),
                count => writeln!(out, "\n{name}: {count} devices"),
            }?;
            devices.iter().try_for_each(|device| device.print(out))?;
            problems.iter().try_for_each(|problem| problem.print(out))?;
        }
        writeln!(out, "\ndefault device: {}", self.default_device.as_deref().unwrap_or("none"))?;
        self.default_device_problem.iter().try_for_each(|problem| problem.print(out))
    }
}

impl Device {
    fn print(&self, out: &mut impl Write) -> io::Result<()> {
        let memory = HumanBytes(self.memory_bytes);
        let largest = HumanBytes(self.max_allocation_bytes);
        let groups = format!(
            "up to {} threads, warps of {}, {} of shared memory",
            self.max_group_size,
            self.lane_count,
            HumanBytes(self.shared_memory_bytes)
        );
        let rows = [
            ("memory", Some(format!("{memory}, up to {largest} in one buffer"))),
            ("compute units", Some(self.compute_units.to_string())),
            ("groups", Some(groups)),
            ("architecture", Some(self.architecture.clone())),
            ("UUID", self.uuid.clone()),
            ("PCI address", self.pci_address.clone()),
            ("capabilities", Some(self.capabilities.join(", ")).filter(|list| !list.is_empty())),
            ("driver", Some(self.driver_version.clone())),
        ];
        writeln!(out, "  {}  {} ({})", self.selector, self.name, self.kind)?;
        let mut known = rows.into_iter().filter_map(|(label, value)| Some((label, value?)));
        known.try_for_each(|(label, value)| writeln!(out, "    {label:<14} {value}"))
    }
}

impl Problem {
    fn print(&self, out: &mut impl Write) -> io::Result<()> {
        let status =
            self.name.as_ref().zip(self.code).map(|(name, code)| format!(" ({name}, code {code})"));
        writeln!(out, "  why:  {}{}", self.message, status.unwrap_or_default())?;
        self.hint.iter().try_for_each(|hint| writeln!(out, "  hint: {hint}"))
    }
}

impl From<&BackendInfo> for Backend {
    fn from(info: &BackendInfo) -> Self {
        Self {
            name: info.name(),
            devices: info.devices().iter().map(Device::from).collect(),
            problems: info.problems().iter().map(Problem::from).collect(),
        }
    }
}

impl From<&DeviceInfo> for Device {
    fn from(info: &DeviceInfo) -> Self {
        let capabilities = [
            ("addresses", info.has_addresses()),
            ("double", info.has_double()),
            ("globals", info.has_globals()),
            ("managed-memory", info.has_memory_kind(MemoryKind::Managed)),
            ("mapped-memory", info.has_memory_kind(MemoryKind::Mapped)),
            ("memory-advice", info.takes_memory_advice()),
            ("register-memory", info.can_register_memory()),
            ("pause-streams", info.can_pause_streams()),
            ("stream-priorities", info.has_stream_priorities()),
            ("unified-memory", info.has_unified_memory()),
        ];
        Self {
            selector: info.selector().to_owned(),
            name: info.name().to_owned(),
            kind: format!("{:?}", info.kind()).to_lowercase(),
            memory_bytes: info.total_memory(),
            max_allocation_bytes: info.max_allocation(),
            compute_units: info.compute_units(),
            max_group_size: info.max_group_size(),
            shared_memory_bytes: info.shared_memory(),
            lane_count: info.lane_count(),
            architecture: info.architecture().to_owned(),
            uuid: info.uuid(),
            pci_address: info.pci_address().map(str::to_owned),
            capabilities: capabilities
                .into_iter()
                .filter_map(|(name, has)| has.then_some(name))
                .collect(),
            driver_version: info.driver_version().to_owned(),
        }
    }
}

impl From<&Error> for Problem {
    fn from(error: &Error) -> Self {
        Self {
            kind: format!("{:?}", error.kind()),
            message: error.message().to_owned(),
            operation: error.operation().map(str::to_owned),
            code: error.code(),
            name: error.name().map(str::to_owned),
            hint: error.hint().map(str::to_owned),
        }
    }
}
