//! Finding AMD GPUs.

use std::ffi::c_char;
use std::mem::MaybeUninit;
use std::sync::Arc;

use gpu_core::{
    Backend, Context, DeviceKind, Error, ErrorKind, Inventory, Language, Properties, Result,
};
use hip_runtime_sys::{hipDeviceProp_t, hipUUID};

use crate::context::HipContext;
use crate::driver::DRIVER;
use crate::status::call;

/// The HIP backend.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Hip;

impl Backend for Hip {
    fn name(&self) -> &'static str {
        crate::NAME
    }

    fn discover(&self) -> Result<Inventory> {
        DRIVER.library()?;
        // SAFETY: the call has no conditions.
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

/// HIP compiles for 64 lanes before gfx10, and for 32 from it on.
pub(crate) fn lane_count(architecture: &str) -> u32 {
    if ["gfx7", "gfx8", "gfx9"].iter().any(|it| architecture.starts_with(it)) { 64 } else { 32 }
}

/// With the patch and build numbers.
pub(crate) fn full_version() -> Result<i32> {
    let mut version = 0;
    // SAFETY: the pointer is to a local.
    unsafe { call!(hipRuntimeGetVersion(&mut version)) }.map(|()| version)
}

pub(crate) fn runtime_version() -> Result<(i32, i32)> {
    full_version().map(|version| (version / 10_000_000, version / 100_000 % 100))
}

pub(crate) fn describe(ordinal: i32, driver_version: String) -> Result<Properties> {
    let (mut raw, mut uuid) =
        (MaybeUninit::<hipDeviceProp_t>::zeroed(), hipUUID { bytes: [0; 16] });
    // SAFETY: the symbol with no version suffix fills the bindings' layout in every ROCm, and zero is
    // valid for each field.
    let (raw, has_uuid) = unsafe {
        call!(hipGetDeviceProperties(raw.as_mut_ptr(), ordinal))?;
        (raw.assume_init(), call!(hipDeviceGetUuid(&mut uuid, ordinal)).is_ok())
    };
    let mut it = Properties::default();
    it.path = vec![ordinal as u32];
    it.name = text(&raw.name);
    it.kind = DeviceKind::Gpu;
    it.architecture = text(&raw.gcnArchName);
    it.driver_version = driver_version;
    it.uuid = has_uuid.then_some(uuid.bytes.map(byte)).filter(is_unique);
    it.set_pci_address(raw.pciDomainID as u32, raw.pciBusID as u32, raw.pciDeviceID as u32, 0);
    (it.total_memory, it.max_allocation) = (raw.totalGlobalMem as u64, raw.totalGlobalMem as u64);
    it.compute_units = raw.multiProcessorCount as u32;
    it.max_group_size = raw.maxThreadsPerBlock as u32;
    it.max_group_dims = raw.maxThreadsDim.map(|limit| limit as u32);
    it.max_grid_dims = raw.maxGridSize.map(|limit| limit as u32);
    // The hardware's launch packet counts items in 32 bits.
    it.max_axis_items = Some(u32::MAX.into());
    it.preferred_group_size = 256;
    it.shared_memory = raw.sharedMemPerBlock as u64;
    it.lane_count = lane_count(&it.architecture);
    (it.languages, it.has_double) = (&[Language::Hip, Language::Cuda], true);
    it.max_fill_pattern = 4;
    it.unified_memory = raw.integrated != 0;
    it.has_mapped_memory = raw.canMapHostMemory != 0;
    it.has_managed_memory = raw.managedMemory != 0;
    it.takes_advice = it.has_managed_memory;
    (it.can_register, it.has_globals, it.has_pitched_copies) = (true, true, true);
    (it.can_pause, it.stream_priorities) = (true, true);
    Ok(it)
}

/// A card with no id of its own reports the text "XX", and a runtime that could not ask reports zeros.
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
