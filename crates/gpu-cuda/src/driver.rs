//! Loading the driver library, and the forwarders through which `cust` calls it.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};

use cust::sys::{
    self, CUcontext, CUdevice, CUdevice_attribute, CUdeviceptr, CUevent, CUfunction,
    CUfunction_attribute, CUgraph, CUgraphExec, CUgraphNode, CUhostFn, CUjit_option, CUmodule,
    CUstream, CUuuid,
};
use gpu_core::{ErrorKind, Result};
use gpu_loader::{Driver, Library};

const WHAT: &str = "the NVIDIA driver";

/// The CUDA driver. A program that calls more of `cust` can define further forwarders to it.
pub static DRIVER: Driver = Driver::new(open, is_listed);

fn open() -> Result<Library> {
    let names: &[&str] =
        if cfg!(windows) { &["nvcuda.dll"] } else { &["libcuda.so.1", "libcuda.so"] };
    let names: Vec<_> = names.iter().map(Into::into).collect();
    let library = Library::open(WHAT, &names, ErrorKind::NoDriver).map_err(|error| {
        error.with_hint("install the NVIDIA driver; in a container, pass the GPU through to it")
    })?;
    skip_stand_in(library)
}

/// Under `gpu-runtime run`, the driver's name loads a stand-in, which sends copies to this runtime. If `library` is
/// that, this returns the real driver.
fn skip_stand_in(library: Library) -> Result<Library> {
    type DriverName = unsafe extern "C" fn() -> *const c_char;
    // SAFETY: only the stand-in has this function. It has this type, and returns a static string.
    let name = unsafe {
        match library.function::<DriverName>("gpu_accelerate_driver_name") {
            Ok(driver_name) => CStr::from_ptr(driver_name()).to_string_lossy(),
            Err(_) => return Ok(library),
        }
    };
    Library::open(WHAT, &[name.into_owned().into()], ErrorKind::NoDriver)
}

/// Returns whether `cust`'s `CUresult` enum has a variant for `status`.
fn is_listed(status: i32) -> bool {
    matches!(
        status,
        0..=8 | 34 | 100..=102 | 200..=202 | 205..=224 | 300..=304 | 400 | 401 | 500 | 600
            | 700..=705 | 708..=720 | 800..=809 | 900..=911
    )
}

gpu_loader::forwarders! {
    DRIVER, sys;
    fn cuInit(flags: c_uint);
    fn cuDriverGetVersion(version: *mut c_int);
    fn cuDeviceGetCount(count: *mut c_int);
    fn cuDeviceGet(device: *mut CUdevice, ordinal: c_int);
    fn cuDeviceGetName(name: *mut c_char, len: c_int, device: CUdevice);
    fn cuDeviceGetUuid(uuid: *mut CUuuid, device: CUdevice);
    fn cuDeviceGetUuid_v2(uuid: *mut CUuuid, device: CUdevice);
    fn cuDeviceGetAttribute(value: *mut c_int, attribute: CUdevice_attribute, device: CUdevice);
    fn cuDeviceTotalMem_v2(bytes: *mut usize, device: CUdevice);
    fn cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
    fn cuDevicePrimaryCtxRelease_v2(device: CUdevice);
    fn cuCtxGetCurrent(context: *mut CUcontext);
    fn cuCtxSetCurrent(context: CUcontext);
    fn cuCtxSynchronize();
    fn cuCtxPushCurrent_v2(context: CUcontext);
    fn cuCtxPopCurrent_v2(context: *mut CUcontext);
    fn cuCtxGetStreamPriorityRange(least: *mut c_int, greatest: *mut c_int);

    fn cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
    fn cuMemAlloc_v2(address: *mut CUdeviceptr, bytes: usize);
    fn cuMemAllocManaged(address: *mut CUdeviceptr, bytes: usize, flags: c_uint);
    fn cuMemHostAlloc(pointer: *mut *mut c_void, bytes: usize, flags: c_uint);
    fn cuPointerGetAttribute(value: *mut c_void, attribute: sys::CUpointer_attribute, address: CUdeviceptr);
    fn cuPointerGetAttributes(
        count: c_uint, attributes: *mut sys::CUpointer_attribute, values: *mut *mut c_void, address: CUdeviceptr,
    );
    fn cuMemFree_v2(address: CUdeviceptr);
    fn cuMemFreeHost(pointer: *mut c_void);
    fn cuMemGetAllocationGranularity(
        bytes: *mut usize, properties: *const sys::CUmemAllocationProp, which: sys::CUmemAllocationGranularity_flags,
    );
    fn cuMemAddressReserve(address: *mut CUdeviceptr, bytes: usize, alignment: usize, hint: CUdeviceptr, flags: u64);
    fn cuMemAddressFree(address: CUdeviceptr, bytes: usize);
    fn cuMemCreate(handle: *mut u64, bytes: usize, properties: *const sys::CUmemAllocationProp, flags: u64);
    fn cuMemRelease(handle: u64);
    fn cuMemMap(address: CUdeviceptr, bytes: usize, offset: usize, handle: u64, flags: u64);
    fn cuMemUnmap(address: CUdeviceptr, bytes: usize);
    fn cuMemSetAccess(address: CUdeviceptr, bytes: usize, access: *const sys::CUmemAccessDesc, count: usize);
    fn cuMemcpyAsync(dst: CUdeviceptr, src: CUdeviceptr, bytes: usize, stream: CUstream);
    fn cuMemcpyHtoDAsync_v2(dst: CUdeviceptr, src: *const c_void, bytes: usize, stream: CUstream);
    fn cuMemcpyDtoHAsync_v2(dst: *mut c_void, src: CUdeviceptr, bytes: usize, stream: CUstream);
    fn cuMemcpy2DAsync_v2(copy: *const sys::CUDA_MEMCPY2D, stream: CUstream);
    fn cuMemHostRegister_v2(pointer: *mut c_void, bytes: usize, flags: c_uint);
    fn cuMemHostUnregister(pointer: *mut c_void);
    fn cuMemPrefetchAsync(address: CUdeviceptr, bytes: usize, to: CUdevice, stream: CUstream);
    fn cuMemAdvise(address: CUdeviceptr, bytes: usize, advice: sys::CUmem_advise, device: CUdevice);
    fn cuDeviceCanAccessPeer(can: *mut c_int, device: CUdevice, peer: CUdevice);
    fn cuCtxEnablePeerAccess(peer: CUcontext, flags: c_uint);
    fn cuMemsetD8Async(dst: CUdeviceptr, value: u8, count: usize, stream: CUstream);
    fn cuMemsetD16Async(dst: CUdeviceptr, value: u16, count: usize, stream: CUstream);
    fn cuMemsetD32Async(dst: CUdeviceptr, value: u32, count: usize, stream: CUstream);

    fn cuStreamCreateWithPriority(stream: *mut CUstream, flags: c_uint, priority: c_int);
    fn cuStreamDestroy_v2(stream: CUstream);
    fn cuStreamGetCtx(stream: CUstream, context: *mut CUcontext);
    fn cuStreamQuery(stream: CUstream);
    fn cuStreamSynchronize(stream: CUstream);
    fn cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: c_uint);
    fn cuLaunchHostFunc(stream: CUstream, function: CUhostFn, data: *mut c_void);
    fn cuEventCreate(event: *mut CUevent, flags: c_uint);
    fn cuEventRecord(event: CUevent, stream: CUstream);
    fn cuEventQuery(event: CUevent);
    fn cuEventSynchronize(event: CUevent);
    fn cuEventElapsedTime(milliseconds: *mut f32, start: CUevent, end: CUevent);
    fn cuEventDestroy_v2(event: CUevent);

    fn cuModuleLoadDataEx(
        module: *mut CUmodule, image: *const c_void,
        count: c_uint, options: *mut CUjit_option, values: *mut *mut c_void,
    );
    fn cuModuleUnload(module: CUmodule);
    fn cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
    fn cuModuleGetGlobal_v2(address: *mut CUdeviceptr, bytes: *mut usize, module: CUmodule, name: *const c_char);
    fn cuFuncGetAttribute(value: *mut c_int, attribute: CUfunction_attribute, function: CUfunction);
    fn cuFuncSetAttribute(function: CUfunction, attribute: CUfunction_attribute, value: c_int);
    fn cuOccupancyMaxActiveBlocksPerMultiprocessor(
        blocks: *mut c_int, function: CUfunction, block_size: c_int, shared_bytes: usize,
    );
    fn cuLaunchKernel(
        function: CUfunction, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
        block_x: c_uint, block_y: c_uint, block_z: c_uint, shared_bytes: c_uint,
        stream: CUstream, params: *mut *mut c_void, extra: *mut *mut c_void,
    );

    fn cuGraphCreate(graph: *mut CUgraph, flags: c_uint);
    fn cuGraphDestroy(graph: CUgraph);
    fn cuGraphAddKernelNode(
        node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, count: usize,
        launch: *const sys::CUDA_KERNEL_NODE_PARAMS,
    );
    fn cuGraphAddMemcpyNode(
        node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, count: usize,
        copy: *const sys::CUDA_MEMCPY3D, context: CUcontext,
    );
    fn cuGraphAddMemsetNode(
        node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, count: usize,
        fill: *const sys::CUDA_MEMSET_NODE_PARAMS, context: CUcontext,
    );
    fn cuGraphAddChildGraphNode(
        node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, count: usize, child: CUgraph,
    );
    fn cuGraphGetNodes(graph: CUgraph, nodes: *mut CUgraphNode, count: *mut usize);
    fn cuGraphNodeGetType(node: CUgraphNode, kind: *mut sys::CUgraphNodeType);
    fn cuStreamBeginCapture_v2(stream: CUstream, mode: sys::CUstreamCaptureMode);
    fn cuStreamEndCapture(stream: CUstream, graph: *mut CUgraph);
    fn cuGraphExecKernelNodeSetParams(
        executable: CUgraphExec, node: CUgraphNode, launch: *const sys::CUDA_KERNEL_NODE_PARAMS,
    );
    fn cuGraphInstantiate_v2(
        executable: *mut CUgraphExec, graph: CUgraph, error_node: *mut CUgraphNode, log: *mut c_char, bytes: usize,
    );
    fn cuGraphLaunch(executable: CUgraphExec, stream: CUstream);
    fn cuGraphExecDestroy(executable: CUgraphExec);
}
