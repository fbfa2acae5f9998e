//! Finding the devices of every platform.

use std::sync::{Arc, LazyLock};

use cl3::platform::{CL_PLATFORM_NAME, get_platform_data, get_platform_ids};
use gpu_core::{Backend, Context, Error, ErrorKind, Inventory, Properties, Result};
use opencl3::device::{CL_DEVICE_TYPE_ALL, get_device_ids};
use opencl3::error_codes::{CL_DEVICE_NOT_FOUND, CL_PLATFORM_NOT_FOUND_KHR};

use crate::context::ClContext;
use crate::device::{Device, text};
use crate::status::Checked;

/// Asked once for the process, since loaders and platforms race when first asked from several threads. Asking
/// again would not help, since the bindings and the ICD loader keep their own first answers.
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
    /// A backend that uses buffer objects even where there is SVM, as OpenCL 1.2 must.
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

pub(crate) fn describe(device: &Device, uses_svm: bool) -> Properties {
    let mut properties = device.properties.clone();
    if uses_svm {
        properties.argument_alignment = None;
        // The limit is on what is asked for, which has room for aligning.
        properties.max_allocation = properties.max_allocation.saturating_sub(4096);
        properties.has_managed_memory = true;
        properties.has_mapped_memory = device.has_fine_grained_svm;
        properties.maps_managed_memory = !device.has_fine_grained_svm;
    }
    properties
}

/// A platform or a device that fails is left out with its reason, so that it cannot hide the others.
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
                    let place = format_args!("device {index}:{ordinal} ({name})");
                    match Device::describe(id, [index, ordinal], &name) {
                        Ok(device) => found.devices.push(device),
                        Err(error) => found.skipped.push(error.with_context(place)),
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
