//! Stands in for a vendor's library: a copy that is enqueued with the driver's own call, behind the runtime's back.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::OnceLock;

use gpu_runtime::{AsView, AsViewMut, Device, Enqueue, Pod, RawSpan, Result};
use libloading::Library;

type Handle = *mut c_void;
type LibraryResult<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Whether a library may enqueue on the device's memory while other threads use the device. Without SVM that crashes PoCL 7,
/// which walks a buffer's sub-buffers with no lock.
pub(crate) fn allows_concurrent_libraries(device: &Device) -> bool {
    let info = device.info();
    info.has_addresses() || !info.driver_version().contains("Portable Computing Language 7.")
}

/// Copies `src` to `dst`, which must be as long, in a foreign step.
pub fn library_copy<T: Pod>(
    target: &impl Enqueue,
    dst: &mut impl AsViewMut<T>,
    src: &impl AsView<T>,
) -> Result<()> {
    let backend = target.device().info().backend();
    let mut step = target.foreign_step();
    // A real library would keep its handle here.
    step.local(|| Ok(Box::new(0_usize)))?;
    let dst = step.write(dst.as_view_mut())?;
    let src = step.read(src.as_view())?;
    assert_eq!(dst.len(), src.len());
    // SAFETY: the spans are valid within the closure, and the borrows keep them from overlapping.
    step.submit(move |stream| match unsafe { enqueue_copy(backend, stream, dst, src) }? {
        0 => Ok(()),
        status => Err(format!("the copy returned {status}").into()),
    })
}

/// # Safety
/// The stream and the spans are live and of that backend, and the spans are disjoint and equally long.
unsafe fn enqueue_copy<T>(
    backend: &str,
    stream: Handle,
    dst: RawSpan<T>,
    src: RawSpan<T>,
) -> LibraryResult<i32> {
    type Cuda = unsafe extern "C" fn(Handle, Handle, usize, Handle) -> i32;
    type Hip = unsafe extern "C" fn(Handle, Handle, usize, i32, Handle) -> i32;
    type OpenCl = unsafe extern "C" fn(
        Handle,
        Handle,
        Handle,
        usize,
        usize,
        usize,
        u32,
        Handle,
        Handle,
    ) -> i32;
    type Svm = unsafe extern "C" fn(Handle, u32, Handle, Handle, usize, u32, Handle, Handle) -> i32;
    const HIP_DEVICE_TO_DEVICE: i32 = 3;
    static CUDA: OnceLock<Library> = OnceLock::new();
    static HIP: OnceLock<Library> = OnceLock::new();
    static OPENCL: OnceLock<Library> = OnceLock::new();

    let bytes = src.len() * size_of::<T>();
    let to: Handle = dst.device_ptr().cast();
    let from: Handle = src.device_ptr().cast();
    // SAFETY: these are the functions' types, and the caller guarantees the rest.
    unsafe {
        Ok(match (backend, dst.cl_mem().zip(src.cl_mem())) {
            ("cuda", _) => load(&CUDA, &["libcuda.so.1"])?.get::<Cuda>("cuMemcpyAsync")?(
                to, from, bytes, stream,
            ),
            ("hip", _) => {
                let library =
                    load(&HIP, &["libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5"])?;
                library.get::<Hip>("hipMemcpyAsync")?(to, from, bytes, HIP_DEVICE_TO_DEVICE, stream)
            }
            (_, Some(((dst, dst_offset), (src, src_offset)))) => {
                let library = load(&OPENCL, &["libOpenCL.so.1"])?;
                if to.is_null() {
                    let copy = library.get::<OpenCl>("clEnqueueCopyBuffer")?;
                    copy(stream, src, dst, src_offset, dst_offset, bytes, 0, null_mut(), null_mut())
                } else {
                    library.get::<Svm>("clEnqueueSVMMemcpy")?(
                        stream,
                        0,
                        to,
                        from,
                        bytes,
                        0,
                        null_mut(),
                        null_mut(),
                    )
                }
            }
            _ => {
                to.cast::<u8>().copy_from_nonoverlapping(from.cast(), bytes);
                0
            }
        })
    }
}

fn load<'a>(cell: &'a OnceLock<Library>, names: &[&str]) -> LibraryResult<&'a Library> {
    if let Some(library) = cell.get() {
        return Ok(library);
    }
    // SAFETY: these are the drivers that the runtime has already loaded.
    let library = names.iter().find_map(|name| unsafe { Library::new(*name) }.ok());
    let library = library.ok_or_else(|| format!("cannot load any of {names:?}"))?;
    Ok(cell.get_or_init(|| library))
}
