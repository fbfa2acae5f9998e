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

use crate::check::{Allocations, CheckedLaunch, CheckedLibrary};
use crate::device::{MAX_GROUP_SIZE, MAX_SHARED_BYTES};
use crate::error::system_error;
use crate::execute::{Entry, Launch, Program};
use crate::scratch::{private_folder, scratch_error};
use crate::{frames, group, version_1};

/// The name under which a library exports its table of kernels. It has the version of the entry points' interface.
pub(crate) const TABLE_SYMBOL: &str = "gpu_host_kernels_2";
const VERSION_1_TABLE_SYMBOL: &str = "gpu_host_kernels";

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
    info: Arc<KernelInfo>,
}

struct Image {
    bytes: Vec<u8>,
    /// The size of the stack that each item needs.
    stack_size: usize,
    /// Set on a checked device.
    checked: Option<Arc<CheckedLibrary>>,
    opened: OnceLock<Opened>,
    /// Held while the library is being opened, so that its constructors run once. After a failure, the next call tries
    /// again.
    opening: Mutex<()>,
}

struct Opened {
    library: Library,
    /// The address of the table of kernels.
    table: usize,
    is_version_1: bool,
    /// Whether the library writes to C's standard output.
    prints: bool,
}

/// One row of a library's table of kernels. The layout must match `Export` in prelude.h.
#[repr(C)]
struct Export {
    /// `None` in the row that ends the table.
    call: Option<group::Entry>,
    name: *const c_char,
}

impl Module {
    /// # Safety
    /// The conditions of `Compiler::load` apply.
    pub(crate) unsafe fn new(
        binary: &Binary,
        is_checked: bool,
    ) -> Result<(Self, Vec<LoadedKernel>)> {
        let (library, stack_size) = frames::split_note(&binary.image);
        let image = Arc::new(Image {
            bytes: library.to_vec(),
            stack_size,
            checked: is_checked.then(|| CheckedLibrary::read(library)).flatten().map(Arc::new),
            opened: OnceLock::new(),
            opening: Mutex::new(()),
        });
        // SAFETY: passed on to the caller.
        let listed = binary.kernels.clone().map_or_else(|| unsafe { image.kernels() }, Ok)?;
        if is_checked && image.checked.is_none() {
            let message = "its kernels cannot be checked, because it was not compiled in checked mode, or has no symbols";
            return Err(Error::new(ErrorKind::InvalidBinary, message)
                .with_hint("compile the source on this device"));
        }
        let kernel = |(index, info): (usize, &KernelInfo)| {
            let only_reads = info
                .params
                .iter()
                .flatten()
                .map(|param| param.kind == ParamKind::ConstPointer)
                .collect();
            Kernel { image: image.clone(), index, only_reads, info: Arc::new(info.clone()) }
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
        if [TABLE_SYMBOL, VERSION_1_TABLE_SYMBOL].contains(&name) {
            return Err(absent());
        }
        let bytes = gpu_cxx::variable_size(&self.image.bytes, name).ok_or_else(absent)?;
        // SAFETY: the caller guarantees that the constructors are sound, and the symbol is read as a plain address.
        let address =
            unsafe { *self.image.opened()?.library.get::<*mut u8>(name).map_err(|_| absent())? };
        Ok(Memory::at_address(address.expose_provenance(), bytes, MemoryKind::Device))
    }
}

impl Kernel {
    /// `allocations` are those of a checked device.
    ///
    /// # Safety
    /// The library's constructors are sound to run.
    pub(crate) unsafe fn prepare(
        &self,
        geometry: &Geometry,
        arguments: &[Argument<'_>],
        allocations: Option<&Arc<Allocations>>,
    ) -> Result<Launch> {
        let stack_size = frames::checked(self.image.stack_size)?;
        // SAFETY: passed on to the caller.
        let &Opened { table, is_version_1, prints, .. } = unsafe { self.image.opened() }?;
        // SAFETY: the table has a row for each kernel.
        let call = unsafe { (*(table as *const Export).add(self.index)).call }
            .ok_or_else(|| Error::new(ErrorKind::InvalidBinary, "the library lacks the kernel"))?;
        let entry = if is_version_1 {
            // SAFETY: that is the type of the entry points in a table of version 1.
            Entry::Version1(unsafe { std::mem::transmute::<group::Entry, version_1::Entry>(call) })
        } else {
            Entry::Current(call)
        };
        let launch = Launch::new(Program { entry, stack_size, prints }, *geometry, arguments);
        let Some((library, allocations)) = self.image.checked.as_ref().zip(allocations) else {
            return Ok(launch);
        };
        let checks =
            CheckedLaunch::new((library, table), &self.info, allocations, *geometry, arguments);
        Ok(launch.with_checks(checks))
    }
}

impl Image {
    /// # Safety
    /// The library's constructors are sound to run.
    unsafe fn kernels(&self) -> Result<Vec<KernelInfo>> {
        let symbols = gpu_cxx::symbols_in_object(&self.bytes)?;
        if !symbols.iter().any(|symbol| symbol.contains(VERSION_1_TABLE_SYMBOL)) {
            return Err(Error::new(
                ErrorKind::InvalidBinary,
                "the binary is not one that the host backend compiled",
            ));
        }
        // SAFETY: passed on to the caller. Each row before the one that ends the table has a name.
        let mut kernels: Vec<KernelInfo> = unsafe {
            let table = self.opened()?.table as *const Export;
            let rows = (0..).map(|index| &*table.add(index)).take_while(|row| row.call.is_some());
            let names = rows.map(|row| CStr::from_ptr(row.name).to_string_lossy().into_owned());
            names.map(|name| KernelInfo::new(name.clone(), name, None)).collect()
        };
        gpu_cxx::probe::read_answers(symbols, &mut kernels);
        Ok(kernels)
    }

    /// Returns the library, which it opens on first use.
    ///
    /// # Safety
    /// The library's constructors are sound to run.
    unsafe fn opened(&self) -> Result<&Opened> {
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
    unsafe fn open(&self) -> Result<Opened> {
        let folder = private_folder()?;
        let path = folder.path().join(libloading::library_filename("kernels"));
        std::fs::write(&path, gpu_cxx::without_unique_symbols(&self.bytes))
            .map_err(scratch_error)?;
        let failed = |error| system_error("cannot load the compiled kernels", &error);
        let is_output =
            |symbol: &&str| ["printf", "puts", "putchar"].iter().any(|name| symbol.contains(name));
        let prints =
            gpu_cxx::symbols_in_object(&self.bytes).is_ok_and(|all| all.iter().any(is_output));
        // SAFETY: the caller guarantees that the constructors are sound, and the symbol is read as a plain address.
        unsafe {
            let library = Library::new(&path).map_err(failed)?;
            let find = |name: &str| library.get::<*const Export>(name).map(|table| *table as usize);
            let current = find(TABLE_SYMBOL);
            let is_version_1 = current.is_err();
            let table = current.or_else(|_| find(VERSION_1_TABLE_SYMBOL)).map_err(failed)?;
            Ok(Opened { library, table, is_version_1, prints })
        }
    }
}
