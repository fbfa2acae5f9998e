//! The gpu-runtime device of each GPU. It is opened with the GPU's primary context, and closed before that ends.
//!
//! Opening takes milliseconds, which is little beside creating a context, but much beside a copy. Only where the context
//! was created around the stand-in does the first large copy open the device.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::panic::catch_unwind;

use gpu_runtime::{Device, ErrorKind};

use crate::driver::{self, Context, Ordinal, RelaxedCapture};
use crate::process_lock::ProcessLock;
use crate::report::{self, Reason};

/// Two slots let the CPUs fill one while the link moves the other. The copies pin more as they pay for it.
const FIRST_STAGING_BYTES: usize = 8 << 20;

static GPUS: ProcessLock<BTreeMap<Ordinal, Gpu>> = ProcessLock::new(BTreeMap::new());

#[derive(Default)]
struct Gpu {
    /// The program's references to the primary context. An open device holds one more, which is not counted.
    references: usize,
    opened: Option<Opened>,
}

#[derive(Clone)]
struct Opened {
    context: Context,
    context_id: u64,
    /// A failure is kept, so that no later copy pays for it again.
    device: Result<Device, Reason>,
}

/// Returns the device for a GPU, if `context` is its primary context.
///
/// # Safety
/// The driver has just returned `context`.
pub(crate) unsafe fn of_context(ordinal: Ordinal, context: Context) -> Result<Device, Reason> {
    // SAFETY: passed on to the caller.
    let context_id = unsafe { driver::context_id(context) }?;
    match with_gpu(ordinal, |gpu| gpu.opened.clone())? {
        Some(opened) if opened.context_id == context_id => return opened.device,
        Some(opened) if opened.context == context => {
            // The context was reset through a handle to the real driver. Our pinned memory and events have gone with
            // it, and must not be freed again.
            std::mem::forget(opened);
            with_gpu(ordinal, |gpu| gpu.opened.take_if(|it| it.context_id != context_id))?;
        }
        _ => {}
    }
    if driver::primary_context(ordinal)? != Some(context) {
        return Err(Reason::OtherContext);
    }
    let ours = Opened { context, context_id, device: open(ordinal) };
    // If another thread was first, ours is closed again as this returns.
    with_gpu(ordinal, |gpu| {
        // The context is active, so someone holds a reference, even if it was not taken through the stand-in.
        gpu.references = gpu.references.max(1);
        gpu.opened.get_or_insert_with(|| ours.clone()).device.clone()
    })?
}

fn open(ordinal: Ordinal) -> Result<Device, Reason> {
    if driver::shares_host_memory(ordinal)? {
        return Err(Reason::UnsuitableDevice);
    }
    // A user who sets the number of threads gets that many, whatever the load.
    let threads = std::env::var("GPU_RUNTIME_TRANSFER_THREADS").unwrap_or_default();
    let builder = Device::builder()
        .select(&format!("cuda:{ordinal}"))
        .idle_cpus_only(threads.trim().is_empty());
    builder.open().map_err(|error| {
        // A bad value in one of gpu-runtime's variables is the user's to fix, so it is shown even with no report.
        if error.kind() == ErrorKind::InvalidValue {
            let _ = writeln!(io::stderr(), "gpu-runtime: copies are left to the driver: {error}");
        }
        report::failure(&error)
    })
}

/// Notes that the program has retained a GPU's primary context, and gets the device ready for its first copy.
///
/// # Safety
/// The driver has just returned `context`.
pub(crate) unsafe fn retained(ordinal: Ordinal, context: Context) {
    let is_closed = with_gpu(ordinal, |gpu| {
        gpu.references += 1;
        gpu.opened.is_none()
    });
    if is_closed == Ok(true) {
        // A copy that meets the same failure will report it.
        let _ = catch_unwind(|| {
            let _relaxed = RelaxedCapture::begin().ok()?;
            // SAFETY: passed on to the caller.
            let device = unsafe { of_context(ordinal, context) }.ok()?;
            device.prepare_transfers(FIRST_STAGING_BYTES).ok()
        });
    }
}

/// Closes the device if the program is about to release its last reference, so that the context ends as it expects.
pub(crate) fn before_release(ordinal: Ordinal) {
    close_if(ordinal, |gpu| {
        gpu.references = gpu.references.saturating_sub(1);
        gpu.references == 0
    });
}

pub(crate) fn before_reset(ordinal: Ordinal) {
    close_if(ordinal, |_| true);
}

fn close_if(ordinal: Ordinal, is_ending: impl FnOnce(&mut Gpu) -> bool) {
    let take = |gpu: &mut Gpu| if is_ending(gpu) { gpu.opened.take() } else { None };
    let Ok(Some(opened)) = with_gpu(ordinal, take) else { return };
    let _relaxed = RelaxedCapture::begin();
    // SAFETY: the driver returned the handle, and that of a primary context stays the same through a reset.
    let context_id = unsafe { driver::context_id(opened.context) };
    if context_id != Ok(opened.context_id) {
        // As in `of_context`.
        std::mem::forget(opened);
        return;
    }
    drop(opened);
}

fn with_gpu<T>(ordinal: Ordinal, work: impl FnOnce(&mut Gpu) -> T) -> Result<T, Reason> {
    Ok(work(GPUS.lock().ok_or(Reason::Refused)?.entry(ordinal).or_default()))
}
