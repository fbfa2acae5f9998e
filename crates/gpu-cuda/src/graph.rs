//! Building, capturing and updating graphs. The runtime's own commands are added node by node, because a wait for the
//! device on any thread would spoil a capture.

use std::ptr::null_mut;

use cust::sys::{
    self, CUDA_KERNEL_NODE_PARAMS, CUDA_MEMCPY3D, CUDA_MEMSET_NODE_PARAMS, CUcontext, CUgraph,
    CUgraphExec, CUgraphNode,
};
use gpu_core::{
    Argument, Command, Error, Geometry, GraphHandle, KernelHandle, Pitched, QueueHandle, Result,
};

use crate::memory::{MAX_PITCH, memory_type};
use crate::status::call;

/// The state that a `GraphHandle` points to. Every method needs the context to be current.
pub(crate) struct Graph {
    pub(crate) executable: CUgraphExec,
    /// The graph that `executable` was instantiated from. An update names one of its nodes, and nesting clones it.
    template: CUgraph,
    /// The node of each command. It is empty for a captured graph.
    nodes: Vec<CUgraphNode>,
}

impl Graph {
    /// Builds a graph that is a chain of `commands`.
    ///
    /// # Safety
    /// The conditions of `Queues::build_graph` apply.
    pub(crate) unsafe fn build(context: CUcontext, commands: &[Command<'_>]) -> Result<Self> {
        let mut template = null_mut();
        let mut nodes = Vec::with_capacity(commands.len());
        // SAFETY: passed on to the caller. The template is destroyed only if it is not returned.
        unsafe {
            call!(cuGraphCreate(&mut template, 0))?;
            for command in commands {
                let node = add_node(context, template, nodes.last().copied().as_slice(), command);
                nodes.push(node.inspect_err(|_| _ = sys::cuGraphDestroy(template))?);
            }
            Self::instantiate(template, nodes)
        }
    }

    /// # Safety
    /// The conditions of `Queues::end_capture` apply.
    pub(crate) unsafe fn from_capture(queue: QueueHandle) -> Result<Self> {
        let mut template = null_mut();
        // SAFETY: the stream is being captured, and the pointer is to a local.
        unsafe {
            call!(cuStreamEndCapture(queue.0 as _, &mut template))?;
            Self::instantiate(template, Vec::new())
        }
    }

    pub(crate) fn into_handle(self) -> GraphHandle {
        GraphHandle(Box::into_raw(Box::new(self)) as usize)
    }

    /// # Safety
    /// The handle came from `into_handle`, and is not destroyed while the result is in use.
    pub(crate) unsafe fn from_handle<'a>(handle: GraphHandle) -> &'a Self {
        // SAFETY: passed on to the caller.
        unsafe { &*(handle.0 as *const Self) }
    }

    /// # Safety
    /// The conditions of `Queues::release_graph` apply.
    pub(crate) unsafe fn destroy(handle: GraphHandle) -> Result<()> {
        // SAFETY: the handle is the box that `into_handle` created, and its graph is idle.
        unsafe {
            let graph = Box::from_raw(handle.0 as *mut Self);
            call!(cuGraphExecDestroy(graph.executable)).and(call!(cuGraphDestroy(graph.template)))
        }
    }

    /// # Safety
    /// The conditions of `Queues::update_graph` apply.
    pub(crate) unsafe fn update(&self, index: usize, command: &Command<'_>) -> Result<()> {
        let (Some(&node), &Command::Launch(kernel, geometry, arguments)) =
            (self.nodes.get(index), command)
        else {
            return Err(Error::unsupported("update that command of a graph"));
        };
        // SAFETY: passed on to the caller. The driver copies the parameters.
        with_launch_parameters(kernel, geometry, arguments, |launch| unsafe {
            call!(cuGraphExecKernelNodeSetParams(self.executable, node, launch))
        })
    }

    /// A child graph may not allocate or free memory, which cuBLAS does in a capture unless it is given a workspace.
    pub(crate) fn can_nest(&self) -> Result<bool> {
        /// The node types up to this one, the record of an event, may be in a child graph.
        const LAST_NESTABLE_TYPE: i32 = 7;
        let mut count = 0;
        // SAFETY: the template is live, and `nodes` has room for `count` entries. A type is read as an integer, since
        // the bindings' enum lacks the newer ones.
        unsafe {
            call!(cuGraphGetNodes(self.template, null_mut(), &mut count))?;
            if count == 0 {
                return Ok(false);
            }
            let mut nodes = vec![null_mut(); count];
            call!(cuGraphGetNodes(self.template, nodes.as_mut_ptr(), &mut count))?;
            for node in nodes {
                let mut node_type = 0_i32;
                call!(cuGraphNodeGetType(node, (&raw mut node_type).cast()))?;
                if node_type > LAST_NESTABLE_TYPE {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// # Safety
    /// `template` is live, and now belongs to this function.
    unsafe fn instantiate(template: CUgraph, nodes: Vec<CUgraphNode>) -> Result<Self> {
        let mut executable = null_mut();
        // SAFETY: the pointer is to a local, and the template is destroyed only if it is not returned.
        unsafe {
            call!(cuGraphInstantiate_v2(&mut executable, template, null_mut(), null_mut(), 0))
                .inspect_err(|_| _ = sys::cuGraphDestroy(template))?;
        }
        Ok(Self { executable, template, nodes })
    }
}

/// Adds a node for `command` that depends on the nodes in `after`.
///
/// # Safety
/// The conditions of `Queues::build_graph` apply. The graph is live, and the context is current.
unsafe fn add_node(
    context: CUcontext,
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
                call!(cuGraphAddMemcpyNode(&mut node, graph, after, count, &copy, context))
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
                call!(cuGraphAddMemsetNode(&mut node, graph, after, count, &fill, context))
            }
            Command::Launch(kernel, geometry, arguments) => {
                with_launch_parameters(kernel, geometry, arguments, |launch| {
                    call!(cuGraphAddKernelNode(&mut node, graph, after, count, launch))
                })
            }
            Command::Graph(child) => {
                let child = Graph::from_handle(child).template;
                call!(cuGraphAddChildGraphNode(&mut node, graph, after, count, child))
            }
            _ => Err(Error::unsupported("put that command in a graph")),
        }
    }?;
    Ok(node)
}

fn with_launch_parameters<R>(
    kernel: KernelHandle,
    geometry: &Geometry,
    arguments: &[Argument<'_>],
    take: impl FnOnce(&CUDA_KERNEL_NODE_PARAMS) -> R,
) -> R {
    gpu_cxx::with_argument_pointers(arguments, |params| {
        take(&CUDA_KERNEL_NODE_PARAMS {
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
        })
    })
}
