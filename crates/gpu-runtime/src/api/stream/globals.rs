//! Writing and reading a module's variables by name.

use bytemuck::Pod;
use gpu_core::Result;

use crate::memory::Extent;
use crate::order::Work;
use crate::{Module, Stream};

/// # A module's variables
impl Stream {
    /// Copies `elements` to the module's `VARIABLE` or `UNIFORM` called `name`.
    ///
    /// These are the portable forms of CUDA's `__device__` and `__constant__` variables. The copy is ordered with the
    /// module's launches. The first access to each name blocks until the whole device is idle.
    ///
    /// From then on, each launch from the module counts as writing the variable, so launches on different streams are
    /// ordered too. The runtime does not order launches that share a variable which the host has never accessed.
    ///
    /// ```
    /// use gpu_runtime::{Device, Grid};
    ///
    /// const SOURCE: &str = "
    /// UNIFORM u32 increment;
    /// VARIABLE u32 total = 5;
    /// KERNEL void add() { total += increment; }";
    ///
    /// let device = Device::open_default()?;
    /// if device.info().has_globals() {
    ///     let stream = device.stream();
    ///     let module = device.compile(SOURCE)?;
    ///     let mut total = [0u32];
    ///     // SAFETY: the initialisers are constants, and one item accesses only the two variables.
    ///     unsafe {
    ///         stream.write_global(&module, "increment", &[2u32])?;
    ///         stream.launch(&module.kernel("add")?, Grid::new([1], [1]), ())?;
    ///         stream.read_global(&module, "total", &mut total)?;
    ///     }
    ///     assert_eq!(total, [7]);
    /// }
    /// # Ok::<(), gpu_runtime::Error>(())
    /// ```
    ///
    /// # Errors
    /// - [`NotFound`](crate::ErrorKind::NotFound) if the module has no variable called `name`.
    /// - [`LengthMismatch`](crate::ErrorKind::LengthMismatch) unless `elements` has exactly the variable's size in
    ///   bytes.
    /// - [`Unsupported`](crate::ErrorKind::Unsupported) unless the device
    ///   [has globals](crate::DeviceInfo::has_globals).
    /// - [`WrongDevice`](crate::ErrorKind::WrongDevice) if the module belongs to another device.
    ///
    /// # Safety
    /// On the host backend this loads the module's code into the process, as a launch does. So the module's
    /// initialisers must be sound to run.
    #[doc(alias("cudaMemcpyToSymbol", "cudaMemcpyToSymbolAsync", "cuModuleGetGlobal"))]
    #[doc(alias("hipMemcpyToSymbol", "hipMemcpyToSymbolAsync", "hipModuleGetGlobal"))]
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
        // Unloading the module frees the variable, so keep the module loaded until the copy has finished.
        let held = self
            .timeline()
            .submit(Work { hold: Some(&module.code), ..Work::default() }, |_, _| Ok(()));
        uploaded.and(held.map(drop))
    }

    /// Copies the module's `VARIABLE` or `UNIFORM` called `name` into `elements`.
    ///
    /// It blocks until the module's earlier launches and the copy have finished. [`write_global`](Self::write_global)
    /// has an example.
    ///
    /// # Errors
    /// As for [`write_global`](Self::write_global).
    ///
    /// # Safety
    /// As for [`write_global`](Self::write_global).
    #[doc(alias("cudaMemcpyFromSymbol", "cudaMemcpyFromSymbolAsync", "cuModuleGetGlobal"))]
    #[doc(alias("hipMemcpyFromSymbol", "hipMemcpyFromSymbolAsync", "hipModuleGetGlobal"))]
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
