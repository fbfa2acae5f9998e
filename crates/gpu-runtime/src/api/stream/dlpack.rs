//! Importing a DLPack tensor.

use gpu_core::Result;

use crate::api::dlpack::{Element, Tensor, memory_to_import};
use crate::{Buffer, Stream};

/// # DLPack
impl Stream {
    /// Takes a tensor's memory as a buffer, as [`adopt`](Self::adopt) does. The buffer keeps the tensor.
    ///
    /// # Errors
    /// [`WrongDevice`](crate::ErrorKind::WrongDevice), and [`InvalidValue`](crate::ErrorKind::InvalidValue) if its elements are not
    /// `T`, or not contiguous in row-major order.
    ///
    /// # Safety
    /// As for `adopt`: in Python, pass this stream's [raw handle](Self::raw_stream) to `__dlpack__`. Nothing writes a
    /// tensor that [is read-only](Tensor::is_read_only).
    pub unsafe fn import_dlpack<T: Element>(&self, tensor: &Tensor) -> Result<Buffer<T>> {
        let (memory, len) = memory_to_import::<T>(self, tensor)?;
        // SAFETY: passed on to the caller. The tensor keeps its memory valid.
        unsafe { self.adopt(memory, len, tensor.clone()) }
    }
}
