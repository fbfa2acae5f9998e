//! One device's properties and driver quirks, and the `cl_context` that everyone who opens it shares.

use std::ptr::{null, null_mut};
use std::sync::{Arc, Weak};

use cl3::context::{create_context, release_context};
use gpu_core::{DeviceKind, Error, ErrorKind, Language, Properties, Result};
use opencl3::command_queue::{create_command_queue, release_command_queue};
use opencl3::device::*;
use opencl3::types::cl_device_id;
use parking_lot::{Mutex, MutexGuard};

use crate::info::{number_from, text};
use crate::status::Checked;
use crate::sub_buffers::HeldSubBuffers;

pub(crate) struct Device {
    id: usize,
    /// The properties that apply when SVM is not used.
    pub(crate) properties: Properties,
    pub(crate) has_svm: bool,
    pub(crate) has_fine_grained_svm: bool,
    /// The `-cl-std` option that enables device-scope fences, if the device has them and needs an option for them.
    pub(crate) fence_standard: Option<&'static str>,
    /// Whether the device can round `float` division and square roots correctly.
    pub(crate) rounds_correctly: bool,
    /// Whether the platform needs [`HeldSubBuffers`].
    pub(crate) races_on_sub_buffers: bool,
    /// Whether the compiler may move a load of shared memory past a barrier.
    pub(crate) repeats_loads: bool,
    /// Whether a build needs a [`CacheLock`](crate::pocl_cache::CacheLock).
    pub(crate) races_on_its_cache: bool,
    /// Whether a launch starts without a flush, which would only add to its cost.
    pub(crate) starts_launches_at_once: bool,
    /// Serialises all calls to a platform that is not thread-safe. It is `None` on other platforms.
    platform_lock: Option<Mutex<()>>,
    /// Creating a context is slow, so everyone who opens the device shares one.
    context: Mutex<Weak<SharedContext>>,
}

/// A device's `cl_context`, and the state that belongs to it.
pub(crate) struct SharedContext {
    device: &'static Device,
    pub(crate) context: usize,
    /// The queue that maps and commits memory. Its commands never wait for the user's work.
    pub(crate) service_queue: usize,
    pub(crate) sub_buffers: Option<Mutex<HeldSubBuffers>>,
    /// Held during `clSVMAlloc` and `clSVMFree` on NVIDIA's platform, where one corrupts the other. It is `None` elsewhere.
    svm_lock: Option<Mutex<()>>,
}

/// Wraps `clGetDeviceInfo`.
#[derive(Clone, Copy)]
struct Info(cl_device_id);

impl Device {
    pub(crate) fn id(&self) -> cl_device_id {
        self.id as _
    }

    #[inline]
    pub(crate) fn lock_platform(&self) -> Option<MutexGuard<'_, ()>> {
        self.platform_lock.as_ref().map(Mutex::lock)
    }

    /// Returns the device's context, and creates it if no one else has the device open.
    pub(crate) fn shared_context(&'static self) -> Result<Arc<SharedContext>> {
        let mut cached = self.context.lock();
        if let Some(shared) = cached.upgrade() {
            return Ok(shared);
        }
        let shared = Arc::new(SharedContext::create(self)?);
        *cached = Arc::downgrade(&shared);
        Ok(shared)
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
        // The Oclgrind simulator is not thread-safe, and runs a queue's commands inside the call that flushes it.
        let simulated = platform == "Oclgrind";
        let kinds = info.number(CL_DEVICE_TYPE)?;
        let svm =
            if number < "2.0" { 0 } else { info.number(CL_DEVICE_SVM_CAPABILITIES).unwrap_or(0) };
        let at_most_u32 = |value: u64| u32::try_from(value).unwrap_or(u32::MAX);

        let mut properties = Properties::default();
        properties.path = path.to_vec();
        properties.name = info.text(CL_DEVICE_NAME)?;
        // Oclgrind claims to be every type of device, and must not be mistaken for a GPU.
        properties.kind = match (kinds & CL_DEVICE_TYPE_CPU, kinds & CL_DEVICE_TYPE_GPU) {
            (0, 0) => DeviceKind::Other,
            (0, _) => DeviceKind::Gpu,
            _ => DeviceKind::Cpu,
        };
        properties.architecture = info.text(CL_DEVICE_OPENCL_C_VERSION)?;
        properties.driver_version =
            format!("OpenCL {number}, {platform} {}", info.text(CL_DRIVER_VERSION)?);
        properties.total_memory = info.number(CL_DEVICE_GLOBAL_MEM_SIZE)?;
        properties.max_allocation =
            info.number(CL_DEVICE_MAX_MEM_ALLOC_SIZE)?.min(properties.total_memory);
        properties.compute_units = at_most_u32(info.number(CL_DEVICE_MAX_COMPUTE_UNITS)?);
        properties.max_group_size = at_most_u32(info.number(CL_DEVICE_MAX_WORK_GROUP_SIZE)?);
        let item_sizes = info.bytes(CL_DEVICE_MAX_WORK_ITEM_SIZES)?;
        let mut item_sizes =
            item_sizes.chunks(size_of::<usize>()).map(number_from).map(at_most_u32);
        properties.max_group_dims = std::array::from_fn(|_| item_sizes.next().unwrap_or(1));
        // OpenCL defines no limit on the grid, but NVIDIA's platform has CUDA's.
        properties.max_grid_dims = [i32::MAX as u32, 65_535, 65_535];
        properties.max_axis_items =
            (info.number(CL_DEVICE_ADDRESS_BITS)? < 64).then_some(u32::MAX.into());
        properties.preferred_group_size = 256;
        properties.shared_memory = info.number(CL_DEVICE_LOCAL_MEM_SIZE)?;
        properties.lane_count = 32;
        properties.languages = &[Language::OpenCl];
        properties.max_fill_pattern = 128;
        properties.argument_alignment =
            Some((info.number(CL_DEVICE_MEM_BASE_ADDR_ALIGN)? as usize / 8).next_power_of_two());
        properties.unified_memory =
            info.number(CL_DEVICE_HOST_UNIFIED_MEMORY).is_ok_and(|unified| unified != 0);
        properties.can_pause = !simulated;
        info.add_extensions(&mut properties)?;

        let driver_major = info.text(CL_DRIVER_VERSION)?.split('.').next().map(str::parse::<u32>);
        let is_pocl = platform == "Portable Computing Language";
        let pocl_major = if is_pocl { driver_major.and_then(Result::ok) } else { None };
        Ok(Self {
            id: id as usize,
            races_on_sub_buffers: matches!(pocl_major, Some(7..)),
            repeats_loads: matches!(pocl_major, Some(7..)),
            races_on_its_cache: matches!(pocl_major, Some(..6)),
            // On Windows, NVIDIA's driver gathers commands into batches.
            starts_launches_at_once: takes_ptx(&properties) && cfg!(target_os = "linux"),
            fence_standard: if takes_ptx(&properties) { None } else { info.fence_standard(number) },
            rounds_correctly: info
                .number(CL_DEVICE_SINGLE_FP_CONFIG)
                .is_ok_and(|it| it & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT != 0),
            properties,
            has_svm: svm & CL_DEVICE_SVM_COARSE_GRAIN_BUFFER != 0,
            has_fine_grained_svm: svm & CL_DEVICE_SVM_FINE_GRAIN_BUFFER != 0,
            platform_lock: if simulated { Some(Mutex::default()) } else { None },
            context: Mutex::default(),
        })
    }
}

impl SharedContext {
    fn create(device: &'static Device) -> Result<Self> {
        let _platform = device.lock_platform();
        let context =
            create_context(&[device.id()], null(), None, null_mut()).during("clCreateContext")?;
        // SAFETY: the context contains this device, and is released only if it is not kept.
        let queue = unsafe {
            create_command_queue(context, device.id(), 0)
                .inspect_err(|_| _ = release_context(context))
        };
        Ok(Self {
            device,
            context: context as usize,
            service_queue: queue.during("clCreateCommandQueue")? as usize,
            sub_buffers: if device.races_on_sub_buffers { Some(Mutex::default()) } else { None },
            svm_lock: takes_ptx(&device.properties).then(Mutex::default),
        })
    }

    pub(crate) fn lock_svm_calls(&self) -> Option<MutexGuard<'_, ()>> {
        self.svm_lock.as_ref().map(Mutex::lock)
    }
}

impl Drop for SharedContext {
    fn drop(&mut self) {
        let _platform = self.device.lock_platform();
        // SAFETY: this undoes `create`, once. A destructor cannot report a failure.
        unsafe {
            let _ = release_command_queue(self.service_queue as _);
            let _ = release_context(self.context as _);
        }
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

    /// Fills in the properties that only an extension reports.
    fn add_extensions(self, properties: &mut Properties) -> Result<()> {
        let extensions = self.text(CL_DEVICE_EXTENSIONS)?;
        let has = |extension: &str| extensions.split(' ').any(|name| name == extension);
        let ask =
            |extension: &str, what: u32| if has(extension) { self.bytes(what).ok() } else { None };
        properties.has_double = has("cl_khr_fp64");
        properties.uuid =
            ask("cl_khr_device_uuid", CL_DEVICE_UUID_KHR).and_then(|bytes| bytes.try_into().ok());
        let pci = ask("cl_khr_pci_bus_info", CL_DEVICE_PCI_BUS_INFO_KHR).unwrap_or_default();
        if let [domain, bus, device, function] =
            pci.chunks(4).map(|bytes| number_from(bytes) as u32).collect::<Vec<_>>()[..]
        {
            properties.set_pci_address(domain, bus, device, function);
        }
        let capability =
            [CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV, CL_DEVICE_COMPUTE_CAPABILITY_MINOR_NV];
        if let [Some(major), Some(minor)] =
            capability.map(|what| ask("cl_nv_device_attribute_query", what))
        {
            properties.architecture = format!("sm_{}{}", number_from(&major), number_from(&minor));
        }
        // AMD reports the architecture as the device's name, and the product name as the board's.
        let board = ask("cl_amd_device_attribute_query", CL_DEVICE_BOARD_NAME_AMD)
            .map(|bytes| text(&bytes));
        if let Some(board) = board.filter(|board| !board.is_empty()) {
            properties.architecture = std::mem::replace(&mut properties.name, board);
        }
        Ok(())
    }
}

/// Returns whether kernels may contain inline PTX assembly, as they may on NVIDIA's platform.
pub(crate) fn takes_ptx(device: &Properties) -> bool {
    device.architecture.starts_with("sm_")
}
