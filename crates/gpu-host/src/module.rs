//! A compiled library. Opening it runs its constructors, so that waits for the first unsafe call.

use std::sync::{Arc, OnceLock};

use gpu_core::{
    Argument, Binary, Error, ErrorKind, Geometry, KernelHandle, LoadedKernel, Memory, MemoryKind,
    Result,
};
use libloading::Library;

use crate::backend::{MAX_GROUP_SIZE, system_error};
use crate::compiler::scratch_error;
use crate::execute::{Entry, Launch};

pub(crate) const TABLE_SYMBOL: &str = "gpu_host_kernels";

pub(crate) struct Module {
    image: Arc<Image>,
    kernels: Vec<Kernel>,
}

pub(crate) struct Kernel {
    image: Arc<Image>,
    index: usize,
}

struct Image {
    bytes: Vec<u8>,
    /// The library, and the address of its table.
    opened: OnceLock<Result<(Library, usize)>>,
}

/// The same as `Export` in prelude.h.
#[repr(C)]
struct Export {
    call: Entry,
    /// The number of parameters, then the size of each.
    sizes: *const u64,
}

impl Module {
    pub(crate) fn new(binary: &Binary) -> Self {
        let image = Arc::new(Image { bytes: binary.image.clone(), opened: OnceLock::new() });
        let kernels = (0..binary.kernels.len()).map(|index| Kernel { image: image.clone(), index });
        Self { kernels: kernels.collect(), image }
    }

    /// # Safety
    /// The library's constructors are sound to run.
    pub(crate) unsafe fn global(&self, name: &str) -> Result<Memory> {
        let absent = || Error::new(ErrorKind::NotFound, "the module exports no such variable");
        let bytes = gpu_cxx::variable_size(&self.image.bytes, name)
            .filter(|_| name != TABLE_SYMBOL)
            .ok_or_else(absent)?;
        // SAFETY: the caller vouches for the constructors, and the symbol is taken as a plain address.
        let address =
            unsafe { *self.image.opened()?.0.get::<*mut u8>(name).map_err(|_| absent())? };
        Ok(Memory::at_address(address.expose_provenance(), bytes, MemoryKind::Device))
    }

    pub(crate) fn kernels(&self) -> Vec<LoadedKernel> {
        let handle = |kernel: &Kernel| KernelHandle(std::ptr::from_ref(kernel) as usize);
        self.kernels
            .iter()
            .map(|kernel| LoadedKernel::new(handle(kernel), MAX_GROUP_SIZE))
            .collect()
    }
}

impl Kernel {
    /// # Safety
    /// The library's constructors are sound to run.
    pub(crate) unsafe fn prepare(
        &self,
        geometry: &Geometry,
        arguments: &[Argument<'_>],
    ) -> Result<Launch> {
        // SAFETY: the caller vouches for the constructors. The table has a row for each kernel, and
        // the row's sizes start with their count.
        let (entry, sizes) = unsafe {
            let &(_, table) = self.image.opened()?;
            let export = &*(table as *const Export).add(self.index);
            (export.call, std::slice::from_raw_parts(export.sizes.add(1), *export.sizes as usize))
        };
        let values: Vec<Vec<u8>> = arguments
            .iter()
            .map(|argument| match argument {
                Argument::Value(bytes) | Argument::Reaching(bytes, _) => bytes.to_vec(),
                Argument::Pointer(span) => span.address().to_ne_bytes().to_vec(),
                Argument::Null => 0_usize.to_ne_bytes().to_vec(),
            })
            .collect();
        let given = values.iter().map(|value| value.len() as u64);
        if !given.clone().eq(sizes.iter().copied()) {
            let given: Vec<u64> = given.collect();
            let message =
                format!("the kernel takes arguments of {sizes:?} bytes, and was given {given:?}");
            return Err(Error::new(ErrorKind::ArgumentMismatch, message));
        }
        Ok(Launch::new(entry, *geometry, values))
    }
}

impl Image {
    /// # Safety
    /// The library's constructors are sound to run.
    unsafe fn opened(&self) -> Result<&(Library, usize)> {
        // SAFETY: passed on to the caller.
        self.opened.get_or_init(|| unsafe { self.open() }).as_ref().map_err(Error::clone)
    }

    /// # Safety
    /// The library's constructors are sound to run.
    unsafe fn open(&self) -> Result<(Library, usize)> {
        let folder = tempfile::tempdir().map_err(scratch_error)?;
        let path = folder.path().join(libloading::library_filename("kernels"));
        std::fs::write(&path, &self.bytes).map_err(scratch_error)?;
        let failed = |error| system_error("cannot load the compiled kernels", &error);
        // SAFETY: the caller vouches for the constructors, and the symbol is taken as a plain address.
        unsafe {
            let library = Library::new(&path).map_err(failed)?;
            let table = *library.get::<*const Export>(TABLE_SYMBOL).map_err(failed)? as usize;
            Ok((library, table))
        }
    }
}
