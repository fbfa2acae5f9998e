//! Recording and replaying graphs.

use gpu_core::Result;

use crate::{Graph, GraphBuilder, Stream};

/// # Graphs
impl Stream {
    /// Starts recording a graph. Nothing that is recorded runs until a replay, on any stream of this device.
    ///
    /// ```
    /// let stream = gpu_runtime::Device::open_default()?.stream();
    /// let (mut input, mut output) = (stream.zeros::<u8>(2)?, stream.zeros::<u8>(2)?);
    /// let mut builder = stream.new_graph();
    /// builder.copy(&mut output, &input)?;
    /// let graph = builder.build()?;
    ///
    /// stream.copy(&mut input, &[4, 2])?;
    /// stream.replay(&graph)?;
    /// assert_eq!(stream.download(&output)?, [4, 2]);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    pub fn new_graph(&self) -> GraphBuilder {
        GraphBuilder::new(self.clone())
    }

    /// Runs a graph's steps in order, without waiting for them. It is ordered with other work as one
    /// operation that reads and writes all that they do.
    ///
    /// # Errors
    /// [`WrongDevice`](crate::ErrorKind::WrongDevice), and [`InUse`](crate::ErrorKind::InUse) if a guard or a loan has memory
    /// that it needs.
    pub fn replay(&self, graph: &Graph) -> Result<()> {
        crate::platform::profile::scope!("replay");
        graph.replay_on(self)
    }
}
