//! What one device says of itself.

use std::sync::Weak;

use gpu_core::{DeviceKind, Error, ErrorKind, Language, Properties, Result};
use opencl3::device::*;
use opencl3::types::cl_device_id;
use parking_lot::Mutex;

use crate::context::Shared;
use crate::status::Checked;

pub(crate) struct Device {
    id: usize,
    /// As without SVM.
    pub(crate) properties: Properties,
    pub(crate) has_svm: bool,
    pub(crate) has_fine_grained_svm: bool,
    /// The option for the version of OpenCL C in which the device has a fence of device scope, if one is needed.
    pub(crate) fence_standard: Option<&'static str>,
    /// Whether the platform needs [`HeldSubBuffers`](crate::sub_buffers::HeldSubBuffers).
    pub(crate) races_on_sub_buffers: bool,
    /// Whether a build needs a [`CacheLock`](crate::pocl_cache::CacheLock).
    pub(crate) races_on_its_cache: bool,
    /// Held around every call to a platform that is not thread-safe.
    pub(crate) turn: Option<Mutex<()>>,
    /// A context takes long to make, so everyone who opens the device shares one.
    pub(crate) context: Mutex<Weak<Shared>>,
}

#[derive(Clone, Copy)]
struct Info(cl_device_id);

impl Device {
    pub(crate) fn id(&self) -> cl_device_id {
        self.id as _
    }

    pub(crate) fn describe(id: cl_device_id, path: [u32; 2], platform: &str) -> Result<Self> {
        let info = Info(id);
        let version = info.text(CL_DEVICE_VERSION)?;
        let number = version.split(' ').nth(1).unwrap_or_default();
        if number < "1.2" {
            let message = format!("it offers {version}, and 1.2 is the oldest that works");
            return Err(Error::new(ErrorKind::NoDriver, message).with_hint("update its driver"));
        }
        if info.number(CL_DEVICE_AVAILABLE)? == 0 {
            return Err(Error::new(ErrorKind::NoDevice, "it is marked as not available"));
        }
        // Oclgrind has no locks, and runs a queue inside the call that flushes it.
        let simulated = platform == "Oclgrind";
        let kinds = info.number(CL_DEVICE_TYPE)?;
        let svm =
            if number < "2.0" { 0 } else { info.number(CL_DEVICE_SVM_CAPABILITIES).unwrap_or(0) };
        let at_most_u32 = |value: u64| u32::try_from(value).unwrap_or(u32::MAX);

        let mut it = Properties::default();
        it.path = path.to_vec();
        it.name = info.text(CL_DEVICE_NAME)?;
        // The simulator claims every kind, and must not be taken for a GPU.
        it.kind = match (kinds & CL_DEVICE_TYPE_CPU, kinds & CL_DEVICE_TYPE_GPU) {
            (0, 0) => DeviceKind::Other,
            (0, _) => DeviceKind::Gpu,
            _ => DeviceKind::Cpu,
        };
        it.architecture = info.text(CL_DEVICE_OPENCL_C_VERSION)?;
        it.driver_version =
            format!("OpenCL {number}, {platform} {}", info.text(CL_DRIVER_VERSION)?);
        it.total_memory = info.number(CL_DEVICE_GLOBAL_MEM_SIZE)?;
        it.max_allocation = info.number(CL_DEVICE_MAX_MEM_ALLOC_SIZE)?.min(it.total_memory);
        it.compute_units = at_most_u32(info.number(CL_DEVICE_MAX_COMPUTE_UNITS)?);
        it.max_group_size = at_most_u32(info.number(CL_DEVICE_MAX_WORK_GROUP_SIZE)?);
        let item_sizes = info.bytes(CL_DEVICE_MAX_WORK_ITEM_SIZES)?;
        let mut item_sizes =
            item_sizes.chunks(size_of::<usize>()).map(number_from).map(at_most_u32);
        it.max_group_dims = std::array::from_fn(|_| item_sizes.next().unwrap_or(1));
        // OpenCL states no limit, but NVIDIA's has CUDA's.
        it.max_grid_dims = [i32::MAX as u32, 65_535, 65_535];
        it.max_axis_items = (info.number(CL_DEVICE_ADDRESS_BITS)? < 64).then_some(u32::MAX.into());
        it.preferred_group_size = 256;
        it.shared_memory = info.number(CL_DEVICE_LOCAL_MEM_SIZE)?;
        (it.lane_count, it.languages) = (32, &[Language::OpenCl]);
        it.max_fill_pattern = 128;
        it.argument_alignment =
            Some((info.number(CL_DEVICE_MEM_BASE_ADDR_ALIGN)? as usize / 8).next_power_of_two());
        it.unified_memory =
            info.number(CL_DEVICE_HOST_UNIFIED_MEMORY).is_ok_and(|unified| unified != 0);
        it.can_pause = !simulated;
        info.add_extensions(&mut it)?;

        let driver_major = info.text(CL_DRIVER_VERSION)?.split('.').next().map(str::parse::<u32>);
        let pocl_major =
            driver_major.and_then(Result::ok).filter(|_| platform == "Portable Computing Language");
        Ok(Self {
            id: id as usize,
            races_on_sub_buffers: matches!(pocl_major, Some(7..)),
            races_on_its_cache: matches!(pocl_major, Some(..6)),
            fence_standard: if takes_ptx(&it) { None } else { info.fence_standard(number) },
            properties: it,
            has_svm: svm & CL_DEVICE_SVM_COARSE_GRAIN_BUFFER != 0,
            has_fine_grained_svm: svm & CL_DEVICE_SVM_FINE_GRAIN_BUFFER != 0,
            turn: simulated.then(Mutex::default),
            context: Mutex::default(),
        })
    }
}

impl Info {
    fn bytes(self, what: u32) -> Result<Vec<u8>> {
        get_device_data(self.0, what).during("clGetDeviceInfo")
    }

    fn text(self, what: u32) -> Result<String> {
        self.bytes(what).map(|bytes| text(&bytes))
    }

    fn number(self, what: u32) -> Result<u64> {
        self.bytes(what).map(|bytes| number_from(&bytes))
    }

    fn fence_standard(self, device_version: &str) -> Option<&'static str> {
        const DEVICE_SCOPE: u64 = 1 << 5;
        if device_version >= "3.0" {
            let fences = self.number(CL_DEVICE_ATOMIC_FENCE_CAPABILITIES).ok()?;
            (fences & DEVICE_SCOPE != 0).then_some("-cl-std=CL3.0")
        } else {
            let language = self.text(CL_DEVICE_OPENCL_C_VERSION).ok()?;
            language.starts_with("OpenCL C 2.").then_some("-cl-std=CL2.0")
        }
    }

    fn add_extensions(self, it: &mut Properties) -> Result<()> {
        let extensions = self.text(CL_DEVICE_EXTENSIONS)?;
        let ask = |extension: &str, what: u32| {
            extensions.split(' ').any(|it| it == extension).then(|| self.bytes(what).ok()).flatten()
        };
        it.has_double = extensions.split(' ').any(|it| it == "cl_khr_fp64");
        it.uuid =
            ask("cl_khr_device_uuid", CL_DEVICE_UUID_KHR).and_then(|bytes| bytes.try_into().ok());
        let pci = ask("cl_khr_pci_bus_info", CL_DEVICE_PCI_BUS_INFO_KHR).unwrap_or_default();
        if let [domain, bus, device, function] =
            pci.chunks(4).map(|it| number_from(it) as u32).collect::<Vec<_>>()[..]
        {
            it.set_pci_address(domain, bus, device, function);
        }
        let capability =
            [CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV, CL_DEVICE_COMPUTE_CAPABILITY_MINOR_NV];
        if let [Some(major), Some(minor)] =
            capability.map(|what| ask("cl_nv_device_attribute_query", what))
        {
            it.architecture = format!("sm_{}{}", number_from(&major), number_from(&minor));
        }
        // AMD's device name is the architecture.
        let board = ask("cl_amd_device_attribute_query", CL_DEVICE_BOARD_NAME_AMD)
            .map(|bytes| text(&bytes));
        if let Some(board) = board.filter(|board| !board.is_empty()) {
            it.architecture = std::mem::replace(&mut it.name, board);
        }
        Ok(())
    }
}

/// Whether kernels may hold PTX assembly, as on NVIDIA's platform.
pub(crate) fn takes_ptx(device: &Properties) -> bool {
    device.architecture.starts_with("sm_")
}

pub(crate) fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_matches(['\0', ' ']).to_owned()
}

/// A `cl_uint`, `cl_ulong` or `size_t`.
pub(crate) fn number_from(bytes: &[u8]) -> u64 {
    let narrow = || bytes.try_into().map_or(0, u32::from_ne_bytes).into();
    bytes.try_into().map_or_else(|_| narrow(), u64::from_ne_bytes)
}
