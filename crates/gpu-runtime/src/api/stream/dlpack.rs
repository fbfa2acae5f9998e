//! Importing a DLPack tensor.

use gpu_core::Result;

use crate::api::dlpack::{Element, Tensor, memory_to_import};
use crate::{Buffer, Stream};

/// # DLPack
impl Stream {
    /// Wraps the memory of a DLPack tensor in a buffer, without copying it.
    ///
    /// It needs the Cargo feature `dlpack`. The buffer keeps the tensor alive, and behaves as one from
    /// [`adopt`](Self::adopt) does.
    ///
    /// ```
    /// # let stream = gpu_runtime::Device::open("host")?.stream();
    /// // This tensor stands in for one from PyTorch, CuPy or JAX.
    /// let mut theirs = stream.upload(&[1.0f32, 2.0, 3.0, 4.0])?;
    /// let tensor = theirs.as_view_mut().to_dlpack_mut(&[2, 2])?;
    ///
    /// // SAFETY: no other work on the tensor is unfinished, and none follows.
    /// let ours = unsafe { stream.import_dlpack::<f32>(&tensor)? };
    /// assert_eq!(stream.download(&ours)?, [1.0, 2.0, 3.0, 4.0]);
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// - [`WrongDevice`](crate::ErrorKind::WrongDevice) if the tensor is on another device.
    /// - [`InvalidValue`](crate::ErrorKind::InvalidValue) if its elements are not of type `T`, or are not contiguous in
    ///   row-major order.
    /// - The errors of [`adopt`](Self::adopt).
    ///
    /// # Safety
    /// - The other library's work on the tensor meets the conditions of [`adopt`](Self::adopt). In Python, pass this
    ///   stream's [raw handle](Self::raw_stream) to `__dlpack__`.
    /// - If the tensor [is read-only](Tensor::is_read_only), nothing writes the buffer.
    #[doc(alias = "from_dlpack")]
    pub unsafe fn import_dlpack<T: Element>(&self, tensor: &Tensor) -> Result<Buffer<T>> {
        let (memory, len) = memory_to_import::<T>(self, tensor)?;
        // SAFETY: passed on to the caller. The clone of the tensor keeps its memory valid.
        unsafe { self.adopt(memory, len, tensor.clone()) }
    }
}
