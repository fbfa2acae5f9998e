//! Building, capturing and updating graphs. The runtime's own commands are added node by node, because a wait for the
//! device on any thread would spoil a capture.

use std::ptr::null_mut;

use gpu_core::{
    Argument, Command, Error, Geometry, GraphHandle, KernelHandle, QueueHandle, Result, Shape,
};
use hip_runtime_sys::{
    self as sys, dim3, hipGraph_t, hipGraphExec_t, hipGraphNode_t, hipKernelNodeParams,
    hipMemcpyKind, hipMemsetParams,
};

use crate::memory::MAX_ROWS;
use crate::status::call;

/// The state that a `GraphHandle` points to. Every method needs the device to be current.
pub(crate) struct Graph {
    pub(crate) executable: hipGraphExec_t,
    /// The graph that `executable` was instantiated from. An update names one of its nodes, and nesting clones it.
    template: hipGraph_t,
    /// The node of each command. It is empty for a captured graph.
    nodes: Vec<hipGraphNode_t>,
}

impl Graph {
    /// Builds a graph that is a chain of `commands`.
    ///
    /// # Safety
    /// The conditions of `Queues::build_graph` apply.
    pub(crate) unsafe fn build(commands: &[Command<'_>]) -> Result<Self> {
        let mut template = null_mut();
        let mut nodes = Vec::with_capacity(commands.len());
        // SAFETY: passed on to the caller. The template is destroyed only if it is not returned.
        unsafe {
            call!(hipGraphCreate(&mut template, 0))?;
            for command in commands {
                let node = add_node(template, nodes.last().copied().as_slice(), command);
                nodes.push(node.inspect_err(|_| _ = sys::hipGraphDestroy(template))?);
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
            call!(hipStreamEndCapture(queue.0 as _, &mut template))?;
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
            call!(hipGraphExecDestroy(graph.executable)).and(call!(hipGraphDestroy(graph.template)))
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
            call!(hipGraphExecKernelNodeSetParams(self.executable, node, launch))
        })
    }

    /// A child graph may not allocate or free memory, which a library may do in a capture.
    pub(crate) fn can_nest(&self) -> Result<bool> {
        /// The node types up to this one, the record of an event, may be in a child graph.
        const LAST_NESTABLE_TYPE: i32 = 7;
        let mut count = 0;
        // SAFETY: the template is live, and `nodes` has room for `count` entries. A type is read as an integer, since
        // the bindings' enum lacks the newer ones.
        unsafe {
            call!(hipGraphGetNodes(self.template, null_mut(), &mut count))?;
            if count == 0 {
                return Ok(false);
            }
            let mut nodes = vec![null_mut(); count];
            call!(hipGraphGetNodes(self.template, nodes.as_mut_ptr(), &mut count))?;
            for node in nodes {
                let mut node_type = 0_i32;
                call!(hipGraphNodeGetType(node, (&raw mut node_type).cast()))?;
                if node_type > LAST_NESTABLE_TYPE {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// # Safety
    /// `template` is live, and now belongs to this function.
    unsafe fn instantiate(template: hipGraph_t, nodes: Vec<hipGraphNode_t>) -> Result<Self> {
        let mut executable = null_mut();
        // SAFETY: the pointer is to a local, and the template is destroyed only if it is not returned.
        unsafe {
            call!(hipGraphInstantiate(&mut executable, template, null_mut(), null_mut(), 0))
                .inspect_err(|_| _ = sys::hipGraphDestroy(template))?;
        }
        Ok(Self { executable, template, nodes })
    }
}

/// Fails on a runtime whose graphs cannot hold a module's kernels.
pub(crate) fn check_supported() -> Result<()> {
    if crate::backend::runtime_version()? < (5, 4) {
        return Err(Error::unsupported("put a module's kernels in a graph"));
    }
    Ok(())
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
                with_launch_parameters(kernel, geometry, arguments, |launch| {
                    call!(hipGraphAddKernelNode(&mut node, graph, after, count, launch))
                })
            }
            Command::Graph(child) => {
                let child = Graph::from_handle(child).template;
                call!(hipGraphAddChildGraphNode(&mut node, graph, after, count, child))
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
    take: impl FnOnce(&hipKernelNodeParams) -> R,
) -> R {
    let triple = |[x, y, z]: [u32; 3]| dim3 { x, y, z };
    gpu_cxx::with_argument_pointers(arguments, |params| {
        take(&hipKernelNodeParams {
            blockDim: triple(geometry.group_size),
            extra: null_mut(),
            func: kernel.0 as _,
            gridDim: triple(geometry.groups),
            kernelParams: params,
            sharedMemBytes: geometry.shared_bytes,
        })
    })
}
