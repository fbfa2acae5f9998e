//! Building a graph node by node. Capturing a stream would make other threads' device-wide waits fail meanwhile.

use std::ptr::null_mut;

use cust::sys::{
    self, CUDA_KERNEL_NODE_PARAMS, CUDA_MEMCPY3D, CUDA_MEMSET_NODE_PARAMS, CUgraph, CUgraphNode,
};
use gpu_core::{Command, Error, GraphHandle, Pitched, Result};

use crate::context::CudaContext;
use crate::queues::{MAX_PITCH, memory_type};
use crate::status::call;

impl CudaContext {
    /// # Safety
    /// As for `Queues::build_graph`.
    pub(crate) unsafe fn build(&self, commands: &[Command<'_>]) -> Result<GraphHandle> {
        let (mut graph, mut ready) = (null_mut(), null_mut());
        // SAFETY: the pointers are to locals. What is ready to launch does not need the graph it came from.
        self.bound(|| unsafe {
            call!(cuGraphCreate(&mut graph, 0))?;
            let built = commands
                .iter()
                .try_fold(None, |last, command| self.add(graph, last.as_slice(), command).map(Some))
                .and_then(|_| {
                    call!(cuGraphInstantiate_v2(&mut ready, graph, null_mut(), null_mut(), 0))
                });
            sys::cuGraphDestroy(graph);
            built
        })?;
        Ok(GraphHandle(ready as usize))
    }

    /// # Safety
    /// As for `Queues::build_graph`. The graph is live, and the context is current.
    unsafe fn add(
        &self,
        graph: CUgraph,
        after: &[CUgraphNode],
        command: &Command<'_>,
    ) -> Result<CUgraphNode> {
        let (mut node, count) = (null_mut(), after.len());
        let after = if count == 0 { std::ptr::null() } else { after.as_ptr() };
        // SAFETY: passed on to the caller. The driver copies each description.
        unsafe {
            match *command {
                Command::Copy { dst, src, shape } => {
                    let Pitched { width, rows, dst_pitch, src_pitch } = shape.rows();
                    if rows > 1 && dst_pitch.max(src_pitch) > MAX_PITCH {
                        return Err(Error::unsupported("put rows so far apart in a graph"));
                    }
                    // A single row needs no pitch, and may be longer than the largest.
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
