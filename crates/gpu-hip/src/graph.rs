//! Building a graph node by node. Stream capture is not used, because other threads' device-wide waits would fail
//! during a capture.

use std::ptr::null_mut;

use gpu_core::{Command, Error, GraphHandle, Result, Shape};
use hip_runtime_sys::{
    self as sys, dim3, hipGraph_t, hipGraphNode_t, hipKernelNodeParams, hipMemcpyKind,
    hipMemsetParams,
};

use crate::context::HipContext;
use crate::memory::MAX_ROWS;
use crate::status::call;

impl HipContext {
    /// Builds and instantiates a graph that is a chain of `commands`.
    ///
    /// # Safety
    /// The conditions of `Queues::build_graph` apply.
    pub(crate) unsafe fn instantiate_graph(&self, commands: &[Command<'_>]) -> Result<GraphHandle> {
        if crate::backend::runtime_version()? < (5, 4) {
            return Err(Error::unsupported("put a module's kernels in a graph"));
        }
        let mut graph = null_mut();
        let mut executable = null_mut();
        // SAFETY: the pointers are to locals. An executable graph does not need the graph that it was instantiated
        // from.
        self.bound(|| unsafe {
            call!(hipGraphCreate(&mut graph, 0))?;
            let built = commands
                .iter()
                .try_fold(None, |last, command| add_node(graph, last.as_slice(), command).map(Some))
                .and_then(|_| {
                    call!(hipGraphInstantiate(&mut executable, graph, null_mut(), null_mut(), 0))
                });
            sys::hipGraphDestroy(graph);
            built
        })?;
        Ok(GraphHandle(executable as usize))
    }
}

/// Adds a node for `command` that depends on the nodes in `after`.
///
/// # Safety
/// The conditions of `Queues::build_graph` apply. The graph is live, and its device is current.
unsafe fn add_node(
    graph: hipGraph_t,
    after: &[hipGraphNode_t],
    command: &Command<'_>,
) -> Result<hipGraphNode_t> {
    let mut node = null_mut();
    let count = after.len();
    let after = if count == 0 { std::ptr::null() } else { after.as_ptr() };
    let triple = |[x, y, z]: [u32; 3]| dim3 { x, y, z };
    let kind = hipMemcpyKind::hipMemcpyDefault;
    // SAFETY: passed on to the caller. HIP copies each node's parameters.
    unsafe {
        match *command {
            Command::Copy { dst, src, shape: Shape::Linear(bytes) } => {
                let dst = dst.address() as _;
                let src = src.address() as _;
                call!(hipGraphAddMemcpyNode1D(
                    &mut node, graph, after, count, dst, src, bytes, kind
                ))
            }
            Command::Copy { dst, src, shape: Shape::Pitched(all) } if all.rows <= MAX_ROWS => {
                let side = |address: usize, pitch| sys::hipPitchedPtr {
                    ptr: address as _,
                    pitch,
                    xsize: all.width,
                    ysize: all.rows,
                };
                let origin = sys::hipPos { x: 0, y: 0, z: 0 };
                let copy = sys::hipMemcpy3DParms {
                    srcArray: null_mut(),
                    srcPos: origin,
                    srcPtr: side(src.address(), all.src_pitch),
                    dstArray: null_mut(),
                    dstPos: origin,
                    dstPtr: side(dst.address(), all.dst_pitch),
                    extent: sys::hipExtent { width: all.width, height: all.rows, depth: 1 },
                    kind,
                };
                call!(hipGraphAddMemcpyNode(&mut node, graph, after, count, &copy))
            }
            Command::Fill(dst, pattern) => {
                let fill = hipMemsetParams {
                    dst: dst.address() as _,
                    elementSize: pattern.len() as _,
                    height: 1,
                    pitch: 0,
                    value: gpu_cxx::fill_value(pattern),
                    width: dst.bytes / pattern.len(),
                };
                call!(hipGraphAddMemsetNode(&mut node, graph, after, count, &fill))
            }
            Command::Launch(kernel, geometry, arguments) => {
                gpu_cxx::with_argument_pointers(arguments, |params| {
                    let launch = hipKernelNodeParams {
                        blockDim: triple(geometry.group_size),
                        extra: null_mut(),
                        func: kernel.0 as _,
                        gridDim: triple(geometry.groups),
                        kernelParams: params,
                        sharedMemBytes: geometry.shared_bytes,
                    };
                    call!(hipGraphAddKernelNode(&mut node, graph, after, count, &launch))
                })
            }
            _ => Err(Error::unsupported("put that command in a graph")),
        }
    }?;
    Ok(node)
}
