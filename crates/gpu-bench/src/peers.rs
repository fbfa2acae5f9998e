//! Opens the same GPU through each library under test, with the settings that make that library fastest.

use std::ffi::{c_char, c_uint, c_void};
use std::sync::Arc;

use anyhow::Result;
use cudarc::driver::{CudaContext, CudaStream};
use cust::stream::StreamFlags;
use cust::sys::{self, CUdeviceptr, CUresult};

/// A stream on the first CUDA device from each library: gpu-runtime (`ours`), cudarc and cust.
pub struct Peers {
    pub ours: gpu_runtime::Stream,
    pub cudarc: Arc<CudaStream>,
    pub cust: cust::stream::Stream,
    _cust_context: cust::context::Context,
}

impl Peers {
    pub fn open() -> Result<Self> {
        let ours = gpu_runtime::Device::open("cuda:0")?.new_stream()?;

        let context = CudaContext::new(0)?;
        // Event tracking would slow cudarc down by recording events in every call.
        // SAFETY: each of cudarc's buffers is used on only one stream.
        unsafe { context.disable_event_tracking() };
        keep_freed_memory_in_the_drivers_pool(&context)?;
        let cudarc = context.new_stream()?;

        let _cust_context = cust::context::Context::new(cust::device::Device::get_device(0)?)?;
        let cust = cust::stream::Stream::new(StreamFlags::NON_BLOCKING, None)?;
        Ok(Self { ours, cudarc, cust, _cust_context })
    }

    pub fn empty_the_drivers_pool(&self) -> Result<()> {
        use cudarc::driver::{result, sys};
        self.cudarc.synchronize()?;
        // SAFETY: the device is open.
        unsafe {
            let pool = result::device::get_default_mem_pool(self.cudarc.context().cu_device())?;
            Ok(sys::cuMemPoolTrimTo(pool, 0).result()?)
        }
    }
}

/// By default, the driver's pool that cudarc allocates from releases its memory at every synchronization. That would
/// make the comparison unfair to cudarc.
fn keep_freed_memory_in_the_drivers_pool(context: &CudaContext) -> Result<()> {
    use cudarc::driver::{result, sys};
    let mut threshold = u64::MAX;
    let attribute = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
    // SAFETY: the device is open, and the attribute is a 64-bit number.
    unsafe {
        let pool = result::device::get_default_mem_pool(context.cu_device())?;
        Ok(sys::cuMemPoolSetAttribute(pool, attribute, (&raw mut threshold).cast()).result()?)
    }
}

// The driver symbols that cust's wrappers call here and that gpu-cuda does not define.
gpu_loader::forwarders! {
    gpu_cuda::DRIVER, sys;
    fn cuGetErrorString(status: CUresult, text: *mut *const c_char);
    fn cuMemAllocHost_v2(pointer: *mut *mut c_void, bytes: usize);
    fn cuMemcpyHtoD_v2(dst: CUdeviceptr, src: *const c_void, bytes: usize);
    fn cuMemcpyDtoH_v2(dst: *mut c_void, src: CUdeviceptr, bytes: usize);
    fn cuStreamCreate(stream: *mut sys::CUstream, flags: c_uint);
}
