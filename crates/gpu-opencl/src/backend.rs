//! Finding and opening the devices of every OpenCL platform.

use std::sync::{Arc, LazyLock};

use cl3::platform::{CL_PLATFORM_NAME, get_platform_data, get_platform_ids};
use gpu_core::{Backend, Context, Error, ErrorKind, Inventory, Properties, Result};
use opencl3::device::{CL_DEVICE_TYPE_ALL, get_device_ids};
use opencl3::error_codes::{CL_DEVICE_NOT_FOUND, CL_PLATFORM_NOT_FOUND_KHR};

use crate::context::ClContext;
use crate::device::Device;
use crate::info::text;
use crate::status::Checked;

/// The devices are enumerated once for the process, because loaders and platforms race when their first queries come
/// from several threads. Retrying would not help, because the bindings and the ICD loader cache their first results.
static FOUND: LazyLock<Result<Found>> = LazyLock::new(enumerate);

#[derive(Default)]
struct Found {
    devices: Vec<Device>,
    skipped: Vec<Error>,
}

/// The OpenCL backend.
#[derive(Clone, Copy, Debug, Default)]
pub struct OpenCl {
    avoid_svm: bool,
}

impl OpenCl {
    /// Returns a backend that uses buffer objects even on devices that have SVM, as it must on OpenCL 1.2.
    pub fn without_svm() -> Self {
        Self { avoid_svm: true }
    }
}

impl Backend for OpenCl {
    fn name(&self) -> &'static str {
        crate::NAME
    }

    fn discover(&self) -> Result<Inventory> {
        let found = FOUND.as_ref().map_err(Error::clone)?;
        let mut inventory = Inventory::default();
        inventory.skipped.clone_from(&found.skipped);
        let describe = |device: &Device| describe(device, device.has_svm && !self.avoid_svm);
        inventory.devices = found.devices.iter().map(describe).collect();
        Ok(inventory)
    }

    fn open(&self, properties: &Properties) -> Result<Arc<dyn Context>> {
        let found = FOUND.as_ref().map_err(Error::clone)?;
        let device = found.devices.iter().find(|device| device.properties.path == properties.path);
        let device =
            device.ok_or_else(|| Error::new(ErrorKind::NoDevice, "no such platform and device"))?;
        let uses_svm = device.has_svm && properties.argument_alignment.is_none();
        Ok(Arc::new(ClContext::open(device, uses_svm)?))
    }
}

/// Returns the device's properties, adjusted for whether its memory is SVM.
pub(crate) fn describe(device: &Device, uses_svm: bool) -> Properties {
    let mut properties = device.properties.clone();
    if uses_svm {
        properties.argument_alignment = None;
        // The driver's limit applies to the size that is requested, which includes padding for alignment.
        properties.max_allocation = properties.max_allocation.saturating_sub(4096);
        properties.has_managed_memory = true;
        properties.has_mapped_memory = device.has_fine_grained_svm;
        properties.maps_managed_memory = !device.has_fine_grained_svm;
    }
    properties
}

/// Lists the devices of every platform. A platform or device that fails is skipped and its error is kept, so that it
/// cannot hide the others.
fn enumerate() -> Result<Found> {
    let platforms =
        non_empty(get_platform_ids(), CL_PLATFORM_NOT_FOUND_KHR).during("clGetPlatformIDs")?;
    let mut found = Found::default();
    for (index, platform) in (0..).zip(platforms) {
        let name = text(&get_platform_data(platform, CL_PLATFORM_NAME).unwrap_or_default());
        match non_empty(get_device_ids(platform, CL_DEVICE_TYPE_ALL), CL_DEVICE_NOT_FOUND)
            .during("clGetDeviceIDs")
        {
            Err(error) => {
                found.skipped.push(error.with_context(format_args!("platform {index} ({name})")))
            }
            Ok(ids) => {
                for (ordinal, id) in (0..).zip(ids) {
                    let label = format_args!("device {index}:{ordinal} ({name})");
                    match Device::describe(id, [index, ordinal], &name) {
                        Ok(device) => found.devices.push(device),
                        Err(error) => found.skipped.push(error.with_context(label)),
                    }
                }
            }
        }
    }
    Ok(found)
}

fn non_empty<T>(list: Result<Vec<T>, i32>, otherwise: i32) -> Result<Vec<T>, i32> {
    list.and_then(|list| if list.is_empty() { Err(otherwise) } else { Ok(list) })
}
