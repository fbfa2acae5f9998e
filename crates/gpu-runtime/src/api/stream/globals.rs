//! Writing and reading a module's variables by name.

use bytemuck::Pod;
use gpu_core::Result;

use crate::memory::Extent;
use crate::order::Work;
use crate::{Module, Stream};

/// # A module's variables
impl Stream {
    /// Sets the module's `VARIABLE` or `UNIFORM` of that name, in order with the module's launches. The
    /// first use of a name waits for the whole device.
    ///
    /// # Errors
    /// [`NotFound`](crate::ErrorKind::NotFound); [`LengthMismatch`](crate::ErrorKind::LengthMismatch) unless `elements`
    /// has exactly the variable's size; [`Unsupported`](crate::ErrorKind::Unsupported) unless the device
    /// [has globals](crate::DeviceInfo::has_globals).
    ///
    /// # Safety
    /// On the host this loads the module's code, as a launch does, so its initialisers must be sound.
    pub unsafe fn write_global<T: Pod>(
        &self,
        module: &Module,
        name: &str,
        elements: &[T],
    ) -> Result<()> {
        // SAFETY: passed on to the caller.
        let block = unsafe { module.variable(self.device(), name, size_of_val(elements)) }?;
        let uploaded =
            self.transfers().upload(Extent::whole(&block), bytemuck::cast_slice(elements));
        // The variable goes with its module, which must outlast the copy.
        let held = self
            .timeline()
            .submit(Work { hold: Some(&module.code), ..Work::default() }, |_, _| Ok(()));
        uploaded.and(held.map(drop))
    }

    /// Reads a variable into `elements`, as [`write_global`](Self::write_global) writes one.
    ///
    /// # Safety
    /// As for `write_global`.
    pub unsafe fn read_global<T: Pod>(
        &self,
        module: &Module,
        name: &str,
        elements: &mut [T],
    ) -> Result<()> {
        // SAFETY: passed on to the caller. The slice is exclusively borrowed, and as long as the variable.
        unsafe {
            let block = module.variable(self.device(), name, size_of_val(elements))?;
            self.transfers().download(elements.as_mut_ptr().cast(), Extent::whole(&block))
        }
    }
}
