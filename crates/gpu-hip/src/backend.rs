//! Finding and opening AMD GPUs.

use std::ffi::c_char;
use std::mem::MaybeUninit;
use std::sync::Arc;

use gpu_core::{
    Backend, Context, DeviceKind, Error, ErrorKind, Inventory, Language, OfflineCompiler,
    Properties, Result,
};
use hip_runtime_sys::{hipDeviceProp_t, hipUUID};

use crate::context::HipContext;
use crate::driver::DRIVER;
use crate::status::call;

const LANGUAGES: &[Language] = &[Language::Hip, Language::Cuda];

/// The HIP backend.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Hip;

impl Backend for Hip {
    fn name(&self) -> &'static str {
        crate::NAME
    }

    fn offline_compiler(&self) -> Option<OfflineCompiler> {
        let compile = |source: &_| crate::compile_for("gfx90a", source);
        Some(OfflineCompiler { architecture: "gfx90a", languages: LANGUAGES, compile })
    }

    fn discover(&self) -> Result<Inventory> {
        DRIVER.library()?;
        // SAFETY: the call has no preconditions.
        unsafe { call!(hipInit(0)) }?;
        let (major, minor) = runtime_version()?;
        if major < 5 {
            let message =
                format!("the runtime is HIP {major}.{minor}, and 5.0 is the oldest that works");
            return Err(Error::new(ErrorKind::NoDriver, message).with_hint("update ROCm"));
        }
        let mut count = 0;
        // SAFETY: the pointer is to a local.
        unsafe { call!(hipGetDeviceCount(&mut count)) }?;
        let devices = (0..count).map(|ordinal| describe(ordinal, format!("HIP {major}.{minor}")));
        devices.collect::<Result<Vec<_>>>().map(Inventory::from)
    }

    fn open(&self, device: &Properties) -> Result<Arc<dyn Context>> {
        Ok(Arc::new(HipContext {
            ordinal: ordinal(device),
            architecture: device.architecture.clone(),
            shared_memory: device.shared_memory as u32,
        }))
    }
}

pub(crate) fn ordinal(device: &Properties) -> i32 {
    device.path.first().map_or(0, |&ordinal| ordinal as i32)
}

/// Returns the wavefront size that HIP compiles for: 64 before gfx10, and 32 for gfx10 and later.
pub(crate) fn lane_count(architecture: &str) -> u32 {
    if ["gfx7", "gfx8", "gfx9"].iter().any(|prefix| architecture.starts_with(prefix)) {
        64
    } else {
        32
    }
}

/// Returns the HIP runtime's version as one number, which includes the patch and build numbers.
pub(crate) fn full_version() -> Result<i32> {
    let mut version = 0;
    // SAFETY: the pointer is to a local.
    unsafe { call!(hipRuntimeGetVersion(&mut version)) }.map(|()| version)
}

/// Returns the HIP runtime's major and minor version.
pub(crate) fn runtime_version() -> Result<(i32, i32)> {
    full_version().map(|version| (version / 10_000_000, version / 100_000 % 100))
}

pub(crate) fn describe(ordinal: i32, driver_version: String) -> Result<Properties> {
    let mut raw = MaybeUninit::<hipDeviceProp_t>::zeroed();
    // SAFETY: in every ROCm release, the symbol with no version suffix writes the layout that the bindings declare.
    // Zero is valid for each field.
    let raw = unsafe {
        call!(hipGetDeviceProperties(raw.as_mut_ptr(), ordinal))?;
        raw.assume_init()
    };
    let mut properties = Properties::default();
    properties.path = vec![ordinal as u32];
    properties.name = text(&raw.name);
    properties.kind = DeviceKind::Gpu;
    properties.architecture = text(&raw.gcnArchName);
    properties.driver_version = driver_version;
    properties.uuid = uuid(ordinal);
    properties.set_pci_address(
        raw.pciDomainID as u32,
        raw.pciBusID as u32,
        raw.pciDeviceID as u32,
        0,
    );
    properties.total_memory = raw.totalGlobalMem as u64;
    properties.max_allocation = properties.total_memory;
    properties.compute_units = raw.multiProcessorCount as u32;
    properties.max_group_size = raw.maxThreadsPerBlock as u32;
    properties.max_group_dims = raw.maxThreadsDim.map(|limit| limit as u32);
    properties.max_grid_dims = raw.maxGridSize.map(|limit| limit as u32);
    // The hardware's launch packet counts items in 32 bits.
    properties.max_axis_items = Some(u32::MAX.into());
    properties.preferred_group_size = 256;
    properties.shared_memory = raw.sharedMemPerBlock as u64;
    properties.lane_count = lane_count(&properties.architecture);
    properties.languages = LANGUAGES;
    properties.has_double = true;
    properties.max_fill_pattern = 4;
    properties.unified_memory = raw.integrated != 0;
    properties.has_mapped_memory = raw.canMapHostMemory != 0;
    properties.has_managed_memory = raw.managedMemory != 0;
    properties.takes_advice = properties.has_managed_memory;
    properties.can_register = true;
    properties.has_globals = true;
    properties.has_pitched_copies = true;
    properties.can_pause = true;
    properties.stream_priorities = true;
    Ok(properties)
}

fn uuid(ordinal: i32) -> Option<[u8; 16]> {
    let mut uuid = hipUUID { bytes: [0; 16] };
    // SAFETY: the pointer is to a local.
    unsafe { call!(hipDeviceGetUuid(&mut uuid, ordinal)) }.ok()?;
    Some(uuid.bytes.map(byte)).filter(is_unique)
}

/// Rejects two placeholders: a card with no UUID reports the text "XX", and a failed query reports zeros.
fn is_unique(uuid: &[u8; 16]) -> bool {
    !uuid.starts_with(b"XX\0") && *uuid != [0; 16]
}

fn text(letters: &[c_char]) -> String {
    let bytes: Vec<u8> = letters.iter().copied().map(byte).take_while(|&byte| byte != 0).collect();
    String::from_utf8_lossy(&bytes).into_owned()
}

fn byte(letter: c_char) -> u8 {
    letter.to_ne_bytes()[0]
}
