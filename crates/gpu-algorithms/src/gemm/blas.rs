//! Matrix products by cuBLAS or hipBLAS, whose calls differ only in their names and constants.

use std::ffi::{c_int, c_void};
use std::sync::{Mutex, OnceLock, PoisonError};

use gpu_loader::Library;
use gpu_runtime::{DeviceInfo, Enqueue, Error, ErrorKind, Result};

use super::GemmLibrary;
use super::product::{BlasCall, BlasMatrix, Operands};
use crate::form::capability;

/// The workspace that NVIDIA recommends from Hopper on. Without one, a library allocates while a graph is recorded.
const WORKSPACE_BYTES: usize = 32 << 20;

type RawHandle = *mut c_void;
type Status = c_int;

/// `cublasGemmStridedBatchedEx`.
#[rustfmt::skip]
type Gemm = unsafe extern "C" fn(
    handle: RawHandle, a_operation: c_int, b_operation: c_int, m: c_int, n: c_int, k: c_int, alpha: *const c_void,
    a: *const u8, a_type: c_int, a_leading: c_int, a_stride: i64,
    b: *const u8, b_type: c_int, b_leading: c_int, b_stride: i64, beta: *const c_void,
    c: *mut u8, c_type: c_int, c_leading: c_int, c_stride: i64,
    batches: c_int, compute_type: c_int, algorithm: c_int,
) -> Status;

pub(super) struct Blas {
    pub(super) name: GemmLibrary,
    constants: Constants,
    create: unsafe extern "C" fn(*mut RawHandle) -> Status,
    destroy: unsafe extern "C" fn(RawHandle) -> Status,
    set_stream: unsafe extern "C" fn(RawHandle, *mut c_void) -> Status,
    /// Older releases of hipBLAS lack it.
    set_workspace: Option<unsafe extern "C" fn(RawHandle, *mut u8, usize) -> Status>,
    gemm: Gemm,
}

struct Constants {
    plain: c_int,
    transposed: c_int,
    compute_f32: c_int,
    compute_f64: c_int,
    default_algorithm: c_int,
    /// The status for a lack of memory.
    alloc_failed: Status,
}

const CUBLAS: Constants = Constants {
    plain: 0,
    transposed: 1,
    compute_f32: 68,
    compute_f64: 70,
    default_algorithm: -1,
    alloc_failed: 3,
};
const HIPBLAS: Constants = Constants {
    plain: 111,
    transposed: 112,
    compute_f32: 2,
    compute_f64: 7,
    default_algorithm: 160,
    alloc_failed: 2,
};

/// A library's handle, which a stream or a graph owns.
struct Handle {
    blas: &'static Blas,
    /// Several threads may share a stream, and a handle serves one call at a time.
    address: Mutex<usize>,
}

impl Blas {
    /// Returns the newest cuBLAS that the driver and the GPU can run.
    pub(super) fn cublas(device: &DeviceInfo) -> Option<&'static Self> {
        /// Each major release, and the oldest compute capability that it supports.
        const RELEASES: [(u32, u32); 3] = [(13, 75), (12, 50), (11, 35)];
        static LOADED: [OnceLock<Option<Blas>>; 3] = [const { OnceLock::new() }; 3];
        let driver = first_number(device.driver_version());
        let capability = capability(device)?;
        let usable = RELEASES
            .iter()
            .zip(&LOADED)
            .filter(|&(&(major, oldest), _)| major <= driver && oldest <= capability);
        usable.into_iter().find_map(|((major, _), loaded)| {
            let load = || {
                let file = if cfg!(windows) {
                    format!("cublas64_{major}.dll")
                } else {
                    format!("libcublas.so.{major}")
                };
                let library = open(&file, &gpu_loader::cuda_roots("cublas"))?;
                let names = [
                    "cublasCreate_v2",
                    "cublasDestroy_v2",
                    "cublasSetStream_v2",
                    "cublasSetWorkspace_v2",
                    "cublasGemmStridedBatchedEx",
                ];
                // SAFETY: cuBLAS has declared these functions so since release 11.
                unsafe { Self::new(library, GemmLibrary::Cublas, CUBLAS, names) }
            };
            loaded.get_or_init(load).as_ref()
        })
    }

    /// Returns the hipBLAS of the ROCm release whose runtime is in use. Another release would load a second runtime.
    pub(super) fn hipblas(device: &DeviceInfo) -> Option<&'static Self> {
        static LOADED: OnceLock<Option<Blas>> = OnceLock::new();
        let load = || {
            // In ROCm 6, the function without the suffix takes other constants for the types.
            let (file, gemm) = match first_number(device.driver_version()) {
                6 => ("libhipblas.so.2", "hipblasGemmStridedBatchedEx_v2"),
                7 => ("libhipblas.so.3", "hipblasGemmStridedBatchedEx"),
                _ => return None,
            };
            let library = open(
                if cfg!(windows) { "hipblas.dll" } else { file },
                &gpu_loader::rocm_roots(&[]),
            )?;
            let names = [
                "hipblasCreate",
                "hipblasDestroy",
                "hipblasSetStream",
                "hipblasSetWorkspace",
                gemm,
            ];
            // SAFETY: these releases declare the functions so.
            unsafe { Self::new(library, GemmLibrary::Hipblas, HIPBLAS, names) }
        };
        LOADED.get_or_init(load).as_ref()
    }

    /// # Safety
    /// The call describes matrices within `operands`, and C overlaps neither A nor B.
    pub(super) unsafe fn multiply(
        &'static self,
        target: &impl Enqueue,
        operands: Operands<'_>,
        call: BlasCall,
    ) -> Result<()> {
        let Operands { number, alpha, beta, .. } = operands;
        let mut step = target.foreign_step();
        let handle = step.local(|| {
            let mut raw = std::ptr::null_mut();
            // SAFETY: the device is current, and the pointer is to a local.
            self.check(unsafe { (self.create)(&mut raw) })?;
            Ok(Handle { blas: self, address: Mutex::new(raw.expose_provenance()) })
        })?;
        let a = step.read(operands.a.bytes)?;
        let b = step.read(operands.b.bytes)?;
        let c = step.write(operands.c.bytes)?;
        super::product::check_reachable([a, b, c].map(|it| !it.device_ptr().is_null()))?;
        let workspace = self.set_workspace.map(|_| step.scratch(WORKSPACE_BYTES)).transpose()?;

        // Both libraries number the types alike.
        let (data_type, compute_type) = match number.name {
            "f64" => (1, self.constants.compute_f64),
            "f16" => (2, self.constants.compute_f32),
            "bf16" => (14, self.constants.compute_f32),
            _ => (0, self.constants.compute_f32),
        };
        step.submit(move |stream| {
            let address = handle.address.lock().unwrap_or_else(PoisonError::into_inner);
 let raw = std::ptr::with_exposed_provenance_mut(*address);
            let (doubles, floats) = ([alpha, beta], [alpha as f32, beta as f32]);
            let factor = |index: usize| -> *const c_void {
                if number.bytes == 8 { (&raw const doubles[index]).cast() } else { (&raw const floats[index]).cast() }
            };
            let operation = |it: BlasMatrix| if it.is_transposed { self.constants.transposed } else { self.constants.plain };
            // SAFETY: the handle is locked. The spans are valid here, and the caller has checked the matrices against
            // them.
            unsafe {
                self.check((self.set_stream)(raw, stream))?;
                if let Some((set_workspace, workspace)) = self.set_workspace.zip(workspace) {
                    self.check(set_workspace(raw, workspace.device_ptr(), workspace.len()))?;
                }
                // These libraries are column-major, so they see each matrix transposed, and must multiply B by A.
                #[rustfmt::skip]
                let status = (self.gemm)(
                    raw, operation(call.b), operation(call.a), call.columns, call.rows, call.depth, factor(0),
                    b.device_ptr(), data_type, call.b.leading, call.b.batch_stride,
                    a.device_ptr(), data_type, call.a.leading, call.a.batch_stride, factor(1),
                    c.device_ptr(), data_type, call.c.leading, call.c.batch_stride,
                    call.batches, compute_type, self.constants.default_algorithm,
                );
                Ok(self.check(status)?)
            }
        })
    }

    /// # Safety
    /// `names` are those of the functions with the types of the fields, in their order.
    unsafe fn new(
        library: Library,
        name: GemmLibrary,
        constants: Constants,
        names: [&str; 5],
    ) -> Option<Self> {
        // SAFETY: passed on to the caller.
        unsafe {
            Some(Self {
                name,
                constants,
                create: library.function(names[0]).ok()?,
                destroy: library.function(names[1]).ok()?,
                set_stream: library.function(names[2]).ok()?,
                set_workspace: library.function(names[3]).ok(),
                gemm: library.function(names[4]).ok()?,
            })
        }
    }

    fn check(&self, status: Status) -> Result<()> {
        match status {
            0 => Ok(()),
            _ if status == self.constants.alloc_failed => {
                Err(Error::new(ErrorKind::OutOfMemory, format!("{} ran out of memory", self.name)))
            }
            _ => Err(Error::new(
                ErrorKind::Foreign,
                format!("{} returned the status {status}", self.name),
            )),
        }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        let address = *self.address.get_mut().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: the handle is live, and its owner drops it once its work has finished.
        unsafe { (self.blas.destroy)(std::ptr::with_exposed_provenance_mut(address)) };
    }
}

fn open(file: &str, roots: &[std::path::PathBuf]) -> Option<Library> {
    gpu_loader::in_roots(&[file], roots).iter().find_map(|path| Library::load(path).ok())
}

/// Returns the first number in a text such as `CUDA 13.0`.
fn first_number(text: &str) -> u32 {
    text.split(|it: char| !it.is_ascii_digit()).find_map(|it| it.parse().ok()).unwrap_or(0)
}
