//! A module, which is a shared library of kernels. Opening the library runs its constructors, so that is deferred until
//! the first unsafe call that needs it.

use std::ffi::{CStr, c_char};
use std::sync::{Arc, OnceLock};

use gpu_core::{
    Argument, Binary, Error, ErrorKind, Geometry, KernelHandle, KernelInfo, LoadedKernel, Memory,
    MemoryKind, ParamKind, Result,
};
use libloading::Library;
use parking_lot::Mutex;

use crate::device::{MAX_GROUP_SIZE, MAX_SHARED_BYTES};
use crate::error::system_error;
use crate::execute::{Entry, Launch};
use crate::scratch::{private_folder, scratch_error};

/// The name under which a library exports its table of kernels.
pub(crate) const TABLE_SYMBOL: &str = "gpu_host_kernels";

pub(crate) struct Module {
    image: Arc<Image>,
    /// The kernels that the module's `KernelHandle`s point to.
    _kernels: Vec<Kernel>,
}

pub(crate) struct Kernel {
    image: Arc<Image>,
    /// The kernel's row in the library's table.
    index: usize,
    /// For each parameter, whether it points to constant elements.
    pub(crate) only_reads: Vec<bool>,
}

struct Image {
    bytes: Vec<u8>,
    /// The library, and the address of its table.
    opened: OnceLock<(Library, usize)>,
    /// Held while the library is being opened, so that its constructors run once. After a failure, the next call tries
    /// again.
    opening: Mutex<()>,
}

/// One row of a library's table of kernels. The layout must match `Export` in prelude.h.
#[repr(C)]
struct Export {
    /// `None` in the row that ends the table.
    call: Option<Entry>,
    name: *const c_char,
}

impl Module {
    /// # Safety
    /// The conditions of `Compiler::load` apply.
    pub(crate) unsafe fn new(binary: &Binary) -> Result<(Self, Vec<LoadedKernel>)> {
        let image = Arc::new(Image {
            bytes: binary.image.clone(),
            opened: OnceLock::new(),
            opening: Mutex::new(()),
        });
        // SAFETY: passed on to the caller.
        let listed = binary.kernels.clone().map_or_else(|| unsafe { image.kernels() }, Ok)?;
        let kernel = |(index, info): (usize, &KernelInfo)| {
            let only_reads = info
                .params
                .iter()
                .flatten()
                .map(|param| param.kind == ParamKind::ConstPointer)
                .collect();
            Kernel { image: image.clone(), index, only_reads }
        };
        let kernels: Vec<Kernel> = listed.iter().enumerate().map(kernel).collect();
        let loaded = listed.into_iter().zip(&kernels).map(|(info, kernel)| {
            let handle = KernelHandle(std::ptr::from_ref(kernel) as usize);
            LoadedKernel::new(info, handle, MAX_GROUP_SIZE, MAX_SHARED_BYTES)
        });
        let loaded = loaded.collect();
        Ok((Self { image, _kernels: kernels }, loaded))
    }

    /// # Safety
    /// The library's constructors are sound to run.
    pub(crate) unsafe fn global(&self, name: &str) -> Result<Memory> {
        let absent = || Error::new(ErrorKind::NotFound, "the module exports no such variable");
        if name == TABLE_SYMBOL {
            return Err(absent());
        }
        let bytes = gpu_cxx::variable_size(&self.image.bytes, name).ok_or_else(absent)?;
        // SAFETY: the caller guarantees that the constructors are sound, and the symbol is read as a plain address.
        let address =
            unsafe { *self.image.opened()?.0.get::<*mut u8>(name).map_err(|_| absent())? };
        Ok(Memory::at_address(address.expose_provenance(), bytes, MemoryKind::Device))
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
        // SAFETY: the caller guarantees that the constructors are sound. The table has a row for each kernel.
        let entry = unsafe { (*(self.image.opened()?.1 as *const Export).add(self.index)).call };
        let entry = entry
            .ok_or_else(|| Error::new(ErrorKind::InvalidBinary, "the library lacks the kernel"))?;
        Ok(Launch::new(entry, *geometry, arguments))
    }
}

impl Image {
    /// # Safety
    /// The library's constructors are sound to run.
    unsafe fn kernels(&self) -> Result<Vec<KernelInfo>> {
        let symbols = gpu_cxx::symbols_in_object(&self.bytes)?;
        if !symbols.iter().any(|symbol| symbol.ends_with(TABLE_SYMBOL)) {
            return Err(Error::new(
                ErrorKind::InvalidBinary,
                "the binary is not one that the host backend compiled",
            ));
        }
        // SAFETY: passed on to the caller. Each row before the one that ends the table has a name.
        let mut kernels: Vec<KernelInfo> = unsafe {
            let table = self.opened()?.1 as *const Export;
            let rows = (0..).map(|index| &*table.add(index)).take_while(|row| row.call.is_some());
            let names = rows.map(|row| CStr::from_ptr(row.name).to_string_lossy().into_owned());
            names.map(|name| KernelInfo::new(name.clone(), name, None)).collect()
        };
        gpu_cxx::probe::read_answers(symbols, &mut kernels);
        Ok(kernels)
    }

    /// Returns the library and the address of its table, opening the library on first use.
    ///
    /// # Safety
    /// The library's constructors are sound to run.
    unsafe fn opened(&self) -> Result<&(Library, usize)> {
        if let Some(opened) = self.opened.get() {
            return Ok(opened);
        }
        let _opening = self.opening.lock();
        if let Some(opened) = self.opened.get() {
            return Ok(opened);
        }
        // SAFETY: passed on to the caller.
        let opened = unsafe { self.open() }?;
        Ok(self.opened.get_or_init(|| opened))
    }

    /// # Safety
    /// The library's constructors are sound to run.
    unsafe fn open(&self) -> Result<(Library, usize)> {
        let folder = private_folder()?;
        let path = folder.path().join(libloading::library_filename("kernels"));
        std::fs::write(&path, gpu_cxx::without_unique_symbols(&self.bytes))
            .map_err(scratch_error)?;
        let failed = |error| system_error("cannot load the compiled kernels", &error);
        // SAFETY: the caller guarantees that the constructors are sound, and the symbol is read as a plain address.
        unsafe {
            let library = Library::new(&path).map_err(failed)?;
            let table = *library.get::<*const Export>(TABLE_SYMBOL).map_err(failed)? as usize;
            Ok((library, table))
        }
    }
}
