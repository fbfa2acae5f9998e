//! Loading the HIP runtime library, and the forwarders through which `hip-runtime-sys` calls it.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::path::PathBuf;

use gpu_core::{ErrorKind, Result};
use gpu_loader::{Driver, Library};
use hip_runtime_sys::{
    self as sys, hipDeviceProp_t, hipEvent_t, hipFunction_attribute, hipFunction_t, hipGraph_t,
    hipGraphExec_t, hipGraphNode_t, hipMemcpyKind, hipModule_t, hipStream_t, hipStreamCallback_t,
    hipUUID,
};

pub(crate) static DRIVER: Driver = Driver::new(open, is_listed);

fn open() -> Result<Library> {
    let names: &[&str] = if cfg!(windows) {
        &["amdhip64_7.dll", "amdhip64_6.dll", "amdhip64.dll"]
    } else {
        &["libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5", "libamdhip64.so"]
    };
    let candidates = in_installations(names);
    Library::open("AMD's HIP runtime", &candidates, ErrorKind::NoDriver).map_err(|error| {
        error.with_hint("install ROCm, and set ROCM_PATH if it is not in /opt/rocm")
    })
}

/// Lists the paths at which to look for each of `names`: the system's search path, then each installation of ROCm or
/// the HIP SDK.
pub(crate) fn in_installations(names: &[&str]) -> Vec<PathBuf> {
    gpu_loader::in_roots(names, &gpu_loader::rocm_roots(&[]))
}

/// Returns the folder of HIP's headers in the first installation that has them. Clang searches `/usr/include` itself.
pub(crate) fn header_folders() -> Vec<PathBuf> {
    let folders =
        gpu_loader::rocm_roots(&["CONDA_PREFIX"]).into_iter().map(|it| it.join("include"));
    folders.filter(|folder| folder.join("hip/hip_runtime.h").is_file()).take(1).collect()
}

/// Returns whether the bindings' `hipError_t` enum has a variant for `status`.
fn is_listed(status: i32) -> bool {
    matches!(
        status,
        0..=9 | 12 | 13 | 17 | 21 | 35 | 52 | 53 | 98 | 100 | 101 | 200..=202 | 205..=219 | 300..=304
            | 400 | 401 | 500 | 600 | 700..=702 | 704 | 705 | 708..=710 | 712 | 713 | 719 | 720 | 801
            | 900..=908 | 910 | 1052..=1054
    )
}

gpu_loader::forwarders! {
    DRIVER, sys;
    fn hipInit(flags: c_uint);
    fn hipRuntimeGetVersion(version: *mut c_int);
    fn hipGetLastError();
    fn hipGetDeviceCount(count: *mut c_int);
    fn hipGetDeviceProperties(properties: *mut hipDeviceProp_t, device: c_int);
    fn hipDeviceGetUuid(uuid: *mut hipUUID, device: c_int);
    fn hipGetDevice(device: *mut c_int);
    fn hipSetDevice(device: c_int);
    fn hipDeviceGetStreamPriorityRange(least: *mut c_int, greatest: *mut c_int);

    fn hipMemGetInfo(free: *mut usize, total: *mut usize);
    fn hipMalloc(pointer: *mut *mut c_void, bytes: usize);
    fn hipMallocManaged(pointer: *mut *mut c_void, bytes: usize, flags: c_uint);
    fn hipHostMalloc(pointer: *mut *mut c_void, bytes: usize, flags: c_uint);
    fn hipPointerGetAttributes(attributes: *mut sys::hipPointerAttribute_t, pointer: *const c_void);
    fn hipMemGetAddressRange(start: *mut *mut c_void, bytes: *mut usize, pointer: *mut c_void);
    fn hipFree(pointer: *mut c_void);
    fn hipHostFree(pointer: *mut c_void);
    fn hipMemcpyAsync(dst: *mut c_void, src: *const c_void, bytes: usize, kind: hipMemcpyKind, stream: hipStream_t);
    fn hipMemcpy2DAsync(
        dst: *mut c_void, dst_pitch: usize, src: *const c_void, src_pitch: usize,
        width: usize, rows: usize, kind: hipMemcpyKind, stream: hipStream_t,
    );
    fn hipHostRegister(pointer: *mut c_void, bytes: usize, flags: c_uint);
    fn hipHostUnregister(pointer: *mut c_void);
    fn hipMemPrefetchAsync(pointer: *const c_void, bytes: usize, to: c_int, stream: hipStream_t);
    fn hipMemAdvise(pointer: *const c_void, bytes: usize, advice: sys::hipMemoryAdvise, device: c_int);
    fn hipDeviceCanAccessPeer(can: *mut c_int, device: c_int, peer: c_int);
    fn hipDeviceEnablePeerAccess(peer: c_int, flags: c_uint);
    fn hipMemsetD8Async(dst: *mut c_void, value: u8, count: usize, stream: hipStream_t);
    fn hipMemsetD16Async(dst: *mut c_void, value: u16, count: usize, stream: hipStream_t);
    fn hipMemsetD32Async(dst: *mut c_void, value: c_int, count: usize, stream: hipStream_t);

    fn hipStreamCreateWithPriority(stream: *mut hipStream_t, flags: c_uint, priority: c_int);
    fn hipStreamDestroy(stream: hipStream_t);
    fn hipDeviceSynchronize();
    fn hipStreamQuery(stream: hipStream_t);
    fn hipStreamSynchronize(stream: hipStream_t);
    fn hipStreamWaitEvent(stream: hipStream_t, event: hipEvent_t, flags: c_uint);
    fn hipStreamAddCallback(stream: hipStream_t, callback: hipStreamCallback_t, data: *mut c_void, flags: c_uint);
    fn hipEventCreateWithFlags(event: *mut hipEvent_t, flags: c_uint);
    fn hipEventRecord(event: hipEvent_t, stream: hipStream_t);
    fn hipEventQuery(event: hipEvent_t);
    fn hipEventSynchronize(event: hipEvent_t);
    fn hipEventElapsedTime(milliseconds: *mut f32, start: hipEvent_t, end: hipEvent_t);
    fn hipEventDestroy(event: hipEvent_t);

    fn hipModuleLoadData(module: *mut hipModule_t, image: *const c_void);
    fn hipModuleUnload(module: hipModule_t);
    fn hipModuleGetFunction(function: *mut hipFunction_t, module: hipModule_t, name: *const c_char);
    fn hipModuleGetGlobal(pointer: *mut *mut c_void, bytes: *mut usize, module: hipModule_t, name: *const c_char);
    fn hipFuncGetAttribute(value: *mut c_int, attribute: hipFunction_attribute, function: hipFunction_t);
    fn hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(
        blocks: *mut c_int, function: hipFunction_t, block_size: c_int, shared_bytes: usize,
    );
    fn hipModuleLaunchKernel(
        function: hipFunction_t, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
        block_x: c_uint, block_y: c_uint, block_z: c_uint, shared_bytes: c_uint,
        stream: hipStream_t, params: *mut *mut c_void, extra: *mut *mut c_void,
    );

    fn hipGraphCreate(graph: *mut hipGraph_t, flags: c_uint);
    fn hipGraphDestroy(graph: hipGraph_t);
    fn hipGraphAddKernelNode(
        node: *mut hipGraphNode_t, graph: hipGraph_t, after: *const hipGraphNode_t, count: usize,
        launch: *const sys::hipKernelNodeParams,
    );
    fn hipGraphAddMemcpyNode(
        node: *mut hipGraphNode_t, graph: hipGraph_t, after: *const hipGraphNode_t, count: usize,
        copy: *const sys::hipMemcpy3DParms,
    );
    fn hipGraphAddMemcpyNode1D(
        node: *mut hipGraphNode_t, graph: hipGraph_t, after: *const hipGraphNode_t, count: usize,
        dst: *mut c_void, src: *const c_void, bytes: usize, kind: hipMemcpyKind,
    );
    fn hipGraphAddMemsetNode(
        node: *mut hipGraphNode_t, graph: hipGraph_t, after: *const hipGraphNode_t, count: usize,
        fill: *const sys::hipMemsetParams,
    );
    fn hipGraphAddChildGraphNode(
        node: *mut hipGraphNode_t, graph: hipGraph_t, after: *const hipGraphNode_t, count: usize, child: hipGraph_t,
    );
    fn hipGraphGetNodes(graph: hipGraph_t, nodes: *mut hipGraphNode_t, count: *mut usize);
    fn hipGraphNodeGetType(node: hipGraphNode_t, kind: *mut sys::hipGraphNodeType);
    fn hipStreamBeginCapture(stream: hipStream_t, mode: sys::hipStreamCaptureMode);
    fn hipStreamEndCapture(stream: hipStream_t, graph: *mut hipGraph_t);
    fn hipGraphExecKernelNodeSetParams(
        executable: hipGraphExec_t, node: hipGraphNode_t, launch: *const sys::hipKernelNodeParams,
    );
    fn hipGraphInstantiate(
        executable: *mut hipGraphExec_t, graph: hipGraph_t,
        error_node: *mut hipGraphNode_t, log: *mut c_char, bytes: usize,
    );
    fn hipGraphLaunch(executable: hipGraphExec_t, stream: hipStream_t);
    fn hipGraphExecDestroy(executable: hipGraphExec_t);
}
