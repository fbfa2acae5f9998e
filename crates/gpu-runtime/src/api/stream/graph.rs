//! Recording and replaying graphs.

use gpu_core::Result;

use crate::{Graph, GraphBuilder, Stream};

/// # Graphs
impl Stream {
    /// Returns a builder that records copies, fills and launches into a graph.
    ///
    /// The recorded steps do not run until the graph is [replayed](Self::replay), which any stream of this device can
    /// do.
    ///
    /// ```
    /// let stream = gpu_runtime::Device::open_default()?.stream();
    /// let mut input = stream.zeros::<u8>(2)?;
    /// let mut output = stream.zeros::<u8>(2)?;
    ///
    /// let mut builder = stream.new_graph();
    /// builder.copy(&mut output, &input)?;
    /// let graph = builder.build()?;
    ///
    /// stream.copy(&mut input, &[4, 2])?;
    /// stream.replay(&graph)?;
    /// assert_eq!(stream.download(&output)?, [4, 2]);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    #[doc(alias(
        "cudaGraphCreate",
        "cudaStreamBeginCapture",
        "cuGraphCreate",
        "cuStreamBeginCapture"
    ))]
    #[doc(alias("hipGraphCreate", "hipStreamBeginCapture"))]
    pub fn new_graph(&self) -> GraphBuilder {
        GraphBuilder::new(self.clone())
    }

    /// Enqueues a graph's steps to run in order, and does not wait for them.
    ///
    /// For ordering with other work, the replay is one operation that reads and writes everything that its steps do. On
    /// OpenCL and the host, a foreign step is an operation of its own, and on the host the call waits to make it.
    /// [`new_graph`](Self::new_graph) has an example.
    ///
    /// # Errors
    /// - [`WrongDevice`](crate::ErrorKind::WrongDevice) if the graph belongs to another device.
    /// - [`InUse`](crate::ErrorKind::InUse) if one of its steps conflicts with a guard or a loan.
    /// - The error of a [foreign step](crate::ForeignStep) that is called at each replay. The steps before it have then
    ///   been enqueued, and those after it have not.
    #[doc(alias("cudaGraphLaunch", "cuGraphLaunch", "hipGraphLaunch"))]
    pub fn replay(&self, graph: &Graph) -> Result<()> {
        crate::platform::profile::scope!("replay");
        graph.replay_on(self)
    }
}
