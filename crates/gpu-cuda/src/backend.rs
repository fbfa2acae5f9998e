//! Finding and opening NVIDIA GPUs.

use std::ffi::CStr;
use std::sync::Arc;

use cust::sys::{CUdevice, CUdevice_attribute, CUdevice_attribute::*, CUuuid};
use gpu_core::{
    Backend, Context, DeviceKind, Error, ErrorKind, Inventory, Language, OfflineCompiler,
    Properties, Result,
};

use crate::context::CudaContext;
use crate::driver::DRIVER;
use crate::status::call;

const LANGUAGES: &[Language] = &[Language::Cuda];

/// CUDA 11.2, the first release whose NVRTC lists the architectures that it supports.
const OLDEST_DRIVER: i32 = 11_020;

/// The warp size.
pub(crate) const LANE_COUNT: u32 = 32;

/// The CUDA backend.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Cuda;

impl Backend for Cuda {
    fn name(&self) -> &'static str {
        crate::NAME
    }

    fn offline_compiler(&self) -> Option<OfflineCompiler> {
        let compile = |source: &_| crate::compiler::compile_for(80, u32::MAX, source);
        Some(OfflineCompiler { architecture: "sm_80", languages: LANGUAGES, compile })
    }

    fn discover(&self) -> Result<Inventory> {
        DRIVER.library()?;
        // SAFETY: the call has no preconditions.
        unsafe { call!(cuInit(0)) }?;
        let version = driver_version()?;
        let version_name = format!("CUDA {}.{}", version / 1000, version % 1000 / 10);
        if version < OLDEST_DRIVER {
            let message =
                format!("the driver offers {version_name}, and 11.2 is the oldest that works");
            return Err(
                Error::new(ErrorKind::NoDriver, message).with_hint("update the NVIDIA driver")
            );
        }
        let mut count = 0;
        // SAFETY: the pointer is to a local.
        unsafe { call!(cuDeviceGetCount(&mut count)) }?;
        let devices = (0..count as u32).map(|ordinal| describe(ordinal, &version_name));
        devices.collect::<Result<Vec<_>>>().map(Inventory::from)
    }

    fn open(&self, properties: &Properties) -> Result<Arc<dyn Context>> {
        Ok(Arc::new(open(properties)?))
    }
}

pub(crate) fn open(properties: &Properties) -> Result<CudaContext> {
    let ordinal = properties.path.first().copied().unwrap_or(0);
    let device = device_at(ordinal)?;
    CudaContext::retain(ordinal, device, compute_capability(device)?)
}

/// Returns the driver's CUDA version, as 1000 x major + 10 x minor.
pub(crate) fn driver_version() -> Result<i32> {
    let mut version = 0;
    // SAFETY: the pointer is to a local.
    unsafe { call!(cuDriverGetVersion(&mut version)) }.map(|()| version)
}

pub(crate) fn describe(ordinal: u32, driver_version: &str) -> Result<Properties> {
    let device = device_at(ordinal)?;
    let get = |which| attribute(device, which);
    let mut name = [0_u8; 256];
    let mut memory = 0;
    // SAFETY: the pointers are to locals, and the name's length leaves its last byte zero.
    unsafe {
        call!(cuDeviceGetName(name.as_mut_ptr().cast(), 255, device))?;
        call!(cuDeviceTotalMem_v2(&mut memory, device))?;
    }

    let mut properties = Properties::default();
    properties.path = vec![ordinal];
    properties.name =
        CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned();
    properties.kind = DeviceKind::Gpu;
    properties.architecture = format!("sm_{}", compute_capability(device)?);
    properties.driver_version = driver_version.to_owned();
    properties.uuid = Some(uuid(device)?);
    properties.set_pci_address(
        get(CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID)?,
        get(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID)?,
        get(CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID)?,
        0,
    );
    properties.total_memory = memory as u64;
    properties.max_allocation = memory as u64;
    properties.compute_units = get(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
    properties.max_group_size = get(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?;
    properties.max_group_dims = [
        get(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X)?,
        get(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y)?,
        get(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z)?,
    ];
    properties.max_grid_dims = [
        get(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X)?,
        get(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y)?,
        get(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z)?,
    ];
    properties.preferred_group_size = 256;
    properties.shared_memory = get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK)?.into();
    properties.lane_count = LANE_COUNT;
    properties.languages = LANGUAGES;
    properties.has_double = true;
    properties.max_fill_pattern = 4;
    properties.has_mapped_memory = get(CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY)? != 0;
    // Without concurrent access, the host crashes if it touches any managed memory while any kernel runs.
    properties.has_managed_memory = get(CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS)? != 0;
    properties.takes_advice = properties.has_managed_memory;
    properties.can_register = get(CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED)? != 0;
    properties.can_pause = true;
    properties.has_globals = true;
    properties.has_pitched_copies = true;
    properties.unified_memory = get(CU_DEVICE_ATTRIBUTE_INTEGRATED)? != 0;
    properties.stream_priorities = get(CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED)? != 0;
    Ok(properties)
}

/// Prefers the `_v2` call of CUDA 11.4, because only that one gives each MIG instance of a GPU its own UUID.
fn uuid(device: CUdevice) -> Result<[u8; 16]> {
    let mut uuid = CUuuid { bytes: [0; 16] };
    // SAFETY: the pointer is to a local.
    unsafe {
        call!(cuDeviceGetUuid_v2(&mut uuid, device))
            .or_else(|_| call!(cuDeviceGetUuid(&mut uuid, device)))?;
    }
    Ok(uuid.bytes.map(|byte| byte.to_ne_bytes()[0]))
}

fn device_at(ordinal: u32) -> Result<CUdevice> {
    let mut device = 0;
    // SAFETY: the pointer is to a local; the driver checks the ordinal.
    unsafe { call!(cuDeviceGet(&mut device, ordinal as i32)) }.map(|()| device)
}

/// Returns the compute capability, as 10 x major + minor.
fn compute_capability(device: CUdevice) -> Result<u32> {
    let major = attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
    Ok(major * 10 + attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?)
}

pub(crate) fn attribute(device: CUdevice, which: CUdevice_attribute) -> Result<u32> {
    let mut value = 0;
    // SAFETY: the pointer is to a local.
    unsafe { call!(cuDeviceGetAttribute(&mut value, which, device)) }.map(|()| value as u32)
}
