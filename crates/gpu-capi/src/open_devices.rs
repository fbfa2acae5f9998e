//! Opening and closing devices, and finding the device or the stream that a handle stands for. The default device is
//! opened here when it is first used.

use std::cell::Cell;
use std::ffi::c_int;
use std::ptr::{null_mut, without_provenance_mut};
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, Ordering::SeqCst};

use gpu_runtime::{Result, Stream};
use parking_lot::Mutex;

use crate::allocations;
use crate::arguments::to_c_string;
use crate::error_codes::invalid;
use crate::handle_table::{self, Handle};
use crate::handles::{DeviceObject, StreamObject, gpurt_device_t, gpurt_stream_t};
use crate::options::{self, Settings};

/// `GPURT_DEFAULT_DEVICE`.
const DEFAULT_DEVICE: *mut gpurt_device_t = without_provenance_mut(1);
/// `GPURT_DEFAULT_STREAM`.
pub(crate) const DEFAULT_STREAM: *mut gpurt_stream_t = without_provenance_mut(2);
/// What `gpurt_stream_of` returns for a vendor's stream that the library does not know.
pub(crate) const UNKNOWN_STREAM: *mut gpurt_stream_t = without_provenance_mut(3);

/// The default device of the threads that have chosen none. It is null or stale until that device is open.
static PROCESS_DEFAULT: AtomicPtr<gpurt_device_t> = AtomicPtr::new(null_mut());
/// The handles of the devices that the whole process shares: one for each GPU that has served as a default.
static SHARED: Mutex<Vec<usize>> = Mutex::new(Vec::new());

thread_local! {
    /// The default device that this thread has chosen, and its number if it was chosen by one.
    static CHOSEN: Cell<(*mut gpurt_device_t, Option<c_int>)> = const { Cell::new((null_mut(), None)) };
}

pub(crate) fn open(settings: Settings) -> Result<*mut gpurt_device_t> {
    let device = settings.builder.open()?;
    let shared_stream = StreamObject {
        stream: device.stream(),
        is_shared: true,
        waits_for_host_memory: settings.implicit_ordering,
    };
    let shared_stream = gpurt_stream_t::insert(&device, shared_stream);
    let object = DeviceObject {
        device: device.clone(),
        shared_stream: shared_stream.addr(),
        shared_stream_object: gpurt_stream_t::get(shared_stream)?,
        name: to_c_string(device.info().name()),
        selector: to_c_string(device.info().selector()),
    };
    Ok(gpurt_device_t::insert(&device, object))
}

pub(crate) fn close(handle: *mut gpurt_device_t) -> Result<()> {
    let handle = match handle {
        DEFAULT_DEVICE => default_if_open().map_or(null_mut(), |(handle, _)| handle),
        _ => handle,
    };
    let Some(device) = gpurt_device_t::remove(handle)?.map(|object| object.device.clone()) else {
        return Ok(());
    };
    handle_table::remove_all_of(&device);
    allocations::free_all_of(&device);
    device.close()
}

pub(crate) fn get_device(handle: *mut gpurt_device_t) -> Result<Arc<DeviceObject>> {
    if handle == DEFAULT_DEVICE { default() } else { gpurt_device_t::get(handle) }
}

pub(crate) fn get_stream_object(handle: *mut gpurt_stream_t) -> Result<Arc<StreamObject>> {
    if handle == DEFAULT_STREAM {
        return Ok(default()?.shared_stream_object.clone());
    }
    if handle == UNKNOWN_STREAM {
        return Err(invalid("the stream that was passed to gpurt_stream_of is not this library's")
            .with_hint(
                "create it with gpurt_raw_stream_create, or adopt it with gpurt_stream_adopt",
            ));
    }
    gpurt_stream_t::get(handle)
}

pub(crate) fn get_stream(handle: *mut gpurt_stream_t) -> Result<Stream> {
    Ok(get_stream_object(handle)?.stream.clone())
}

/// Makes a device this thread's default, and its current device in the vendor's runtime.
pub(crate) fn make_current(handle: *mut gpurt_device_t) -> Result<()> {
    if handle == DEFAULT_DEVICE {
        CHOSEN.set((null_mut(), None));
        return get_device(handle)?.device.make_current();
    }
    get_device(handle)?.device.make_current()?;
    CHOSEN.set((handle, None));
    Ok(())
}

/// Like [`make_current`], for the process's shared device with that number.
pub(crate) fn make_number_current(number: c_int) -> Result<*mut gpurt_device_t> {
    let handle = open_shared(Some(&selector_for(options::default_backend(), -1, number)?))?;
    make_current(handle)?;
    CHOSEN.set((handle, Some(number)));
    Ok(handle)
}

/// Opens the process's shared device for `selector`, unless it is open, and makes it the process's default.
pub(crate) fn open_process_default(selector: Option<&str>) -> Result<*mut gpurt_device_t> {
    open_shared(selector).inspect(|&handle| PROCESS_DEFAULT.store(handle, SeqCst))
}

/// Returns the selector for a platform's and a device's number. A negative number is unset. The backend is `backend`,
/// unless that is `None` or GPU_RUNTIME_DEVICE is set. It is then the default device's.
pub(crate) fn selector_for(
    backend: Option<&str>,
    platform: c_int,
    device: c_int,
) -> Result<String> {
    let default = match backend.filter(|_| !options::environment_names_device()) {
        Some(backend) => backend.to_owned(),
        None => gpu_runtime::default_device()?.selector().to_owned(),
    };
    let mut parts = default.split(':');
    Ok(match parts.next().unwrap_or_default() {
        _ if platform < 0 && device < 0 => default,
        "opencl" if platform < 0 => format!("opencl:{}:{device}", parts.next().unwrap_or("0")),
        "opencl" => format!("opencl:{platform}:{}", device.max(0)),
        backend => format!("{backend}:{}", device.max(0)),
    })
}

/// Returns this thread's default device, and opens it if need be.
fn default() -> Result<Arc<DeviceObject>> {
    match (default_if_open(), CHOSEN.get()) {
        (Some((_, object)), _) => Ok(object),
        (None, (_, Some(number))) => gpurt_device_t::get(make_number_current(number)?),
        (None, (_, None)) => gpurt_device_t::get(open_process_default(None)?),
    }
}

/// Returns this thread's default device, if that is open.
fn default_if_open() -> Option<(*mut gpurt_device_t, Arc<DeviceObject>)> {
    let find = |handle| Some((handle, gpurt_device_t::find(handle)?));
    match CHOSEN.get() {
        (chosen, Some(_)) => find(chosen),
        (chosen, None) => find(chosen).or_else(|| find(PROCESS_DEFAULT.load(SeqCst))),
    }
}

fn open_shared(selector: Option<&str>) -> Result<*mut gpurt_device_t> {
    let mut shared = SHARED.lock();
    shared.retain(|&handle| gpurt_device_t::find(without_provenance_mut(handle)).is_some());
    let find = |shared: &[usize], selector: &[u8]| {
        let mut handles = shared.iter().map(|&handle| without_provenance_mut(handle));
        handles
            .find(|&it| gpurt_device_t::get(it).is_ok_and(|it| it.selector.as_bytes() == selector))
    };
    if let Some(known) = selector.and_then(|selector| find(&shared, selector.as_bytes())) {
        return Ok(known);
    }
    // A device has several selectors, and only opening it tells which device this one names.
    let opened = open(Settings::selecting(selector))?;
    if let Some(known) = find(&shared, gpurt_device_t::get(opened)?.selector.as_bytes()) {
        return close(opened).map(|()| known);
    }
    shared.push(opened.addr());
    Ok(opened)
}
