//! Building a graph node by node. Stream capture is not used, because other threads' device-wide waits would fail
//! during a capture.

use std::ptr::null_mut;

use cust::sys::{
    self, CUDA_KERNEL_NODE_PARAMS, CUDA_MEMCPY3D, CUDA_MEMSET_NODE_PARAMS, CUgraph, CUgraphNode,
};
use gpu_core::{Command, Error, GraphHandle, Pitched, Result};

use crate::context::CudaContext;
use crate::memory::{MAX_PITCH, memory_type};
use crate::status::call;

impl CudaContext {
    /// Builds and instantiates a graph that is a chain of `commands`.
    ///
    /// # Safety
    /// The conditions of `Queues::build_graph` apply.
    pub(crate) unsafe fn instantiate_graph(&self, commands: &[Command<'_>]) -> Result<GraphHandle> {
        let mut graph = null_mut();
        let mut executable = null_mut();
        // SAFETY: the pointers are to locals. An executable graph does not need the graph that it was instantiated
        // from.
        self.bound(|| unsafe {
            call!(cuGraphCreate(&mut graph, 0))?;
            let built = commands
                .iter()
                .try_fold(None, |last, command| {
                    self.add_node(graph, last.as_slice(), command).map(Some)
                })
                .and_then(|_| {
                    call!(cuGraphInstantiate_v2(&mut executable, graph, null_mut(), null_mut(), 0))
                });
            sys::cuGraphDestroy(graph);
            built
        })?;
        Ok(GraphHandle(executable as usize))
    }

    /// Adds a node for `command` that depends on the nodes in `after`.
    ///
    /// # Safety
    /// The conditions of `Queues::build_graph` apply. The graph is live, and the context is current.
    unsafe fn add_node(
        &self,
        graph: CUgraph,
        after: &[CUgraphNode],
        command: &Command<'_>,
    ) -> Result<CUgraphNode> {
        let mut node = null_mut();
        let count = after.len();
        let after = if count == 0 { std::ptr::null() } else { after.as_ptr() };
        // SAFETY: passed on to the caller. The driver copies each node's parameters.
        unsafe {
            match *command {
                Command::Copy { dst, src, shape } => {
                    let Pitched { width, rows, dst_pitch, src_pitch } = shape.rows();
                    if rows > 1 && dst_pitch.max(src_pitch) > MAX_PITCH {
                        return Err(Error::unsupported(
                            "put a 2D copy with such a large pitch in a graph",
                        ));
                    }
                    // A single row needs no pitch, and may be longer than the largest pitch allowed.
                    let pitch = |pitch| if rows > 1 { pitch } else { 0 };
                    let copy = CUDA_MEMCPY3D {
                        srcXInBytes: 0,
                        srcY: 0,
                        srcZ: 0,
                        srcLOD: 0,
                        srcMemoryType: memory_type(src),
                        srcHost: src.address() as _,
                        srcDevice: src.address() as _,
                        srcArray: null_mut(),
                        reserved0: null_mut(),
                        srcPitch: pitch(src_pitch),
                        srcHeight: 0,
                        dstXInBytes: 0,
                        dstY: 0,
                        dstZ: 0,
                        dstLOD: 0,
                        dstMemoryType: memory_type(dst),
                        dstHost: dst.address() as _,
                        dstDevice: dst.address() as _,
                        dstArray: null_mut(),
                        reserved1: null_mut(),
                        dstPitch: pitch(dst_pitch),
                        dstHeight: 0,
                        WidthInBytes: width,
                        Height: rows,
                        Depth: 1,
                    };
                    call!(cuGraphAddMemcpyNode(&mut node, graph, after, count, &copy, self.context))
                }
                Command::Fill(dst, pattern) => {
                    let fill = CUDA_MEMSET_NODE_PARAMS {
                        dst: dst.address() as _,
                        pitch: 0,
                        value: gpu_cxx::fill_value(pattern),
                        elementSize: pattern.len() as _,
                        width: dst.bytes / pattern.len(),
                        height: 1,
                    };
                    call!(cuGraphAddMemsetNode(&mut node, graph, after, count, &fill, self.context))
                }
                Command::Launch(kernel, geometry, arguments) => {
                    gpu_cxx::with_argument_pointers(arguments, |params| {
                        let launch = CUDA_KERNEL_NODE_PARAMS {
                            func: kernel.0 as _,
                            gridDimX: geometry.groups[0],
                            gridDimY: geometry.groups[1],
                            gridDimZ: geometry.groups[2],
                            blockDimX: geometry.group_size[0],
                            blockDimY: geometry.group_size[1],
                            blockDimZ: geometry.group_size[2],
                            sharedMemBytes: geometry.shared_bytes,
                            kernelParams: params,
                            extra: null_mut(),
                        };
                        call!(cuGraphAddKernelNode(&mut node, graph, after, count, &launch))
                    })
                }
                _ => Err(Error::unsupported("put that command in a graph")),
            }
        }?;
        Ok(node)
    }
}
