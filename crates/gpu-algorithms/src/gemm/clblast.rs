//! Matrix products by CLBlast.

use std::ffi::{c_int, c_void};
use std::path::Path;
use std::sync::OnceLock;

use gpu_loader::Library;
use gpu_runtime::{Enqueue, Error, ErrorKind, Result};

use super::product::{BlasCall, BlasMatrix, Operands, check_reachable};

const ROW_MAJOR: c_int = 101;
const PLAIN: c_int = 111;
const TRANSPOSED: c_int = 112;
/// The statuses for a lack of memory: OpenCL's `CL_MEM_OBJECT_ALLOCATION_FAILURE` and `CL_OUT_OF_HOST_MEMORY`.
const OUT_OF_MEMORY: [c_int; 2] = [-4, -6];

type Handle = *mut c_void;

/// `CLBlastSgemm`.
#[rustfmt::skip]
type Gemm<T> = unsafe extern "C" fn(
    layout: c_int, a_operation: c_int, b_operation: c_int, m: usize, n: usize, k: usize, alpha: T,
    a: Handle, a_offset: usize, a_leading: usize, b: Handle, b_offset: usize, b_leading: usize, beta: T,
    c: Handle, c_offset: usize, c_leading: usize, queue: *mut Handle, event: *mut Handle,
) -> c_int;

/// `CLBlastSgemmStridedBatched`.
#[rustfmt::skip]
type BatchedGemm<T> = unsafe extern "C" fn(
    layout: c_int, a_operation: c_int, b_operation: c_int, m: usize, n: usize, k: usize, alpha: T,
    a: Handle, a_offset: usize, a_leading: usize, a_stride: usize,
    b: Handle, b_offset: usize, b_leading: usize, b_stride: usize, beta: T,
    c: Handle, c_offset: usize, c_leading: usize, c_stride: usize,
    batches: usize, queue: *mut Handle, event: *mut Handle,
) -> c_int;

pub(super) struct ClBlast {
    floats: Routines<f32>,
    doubles: Routines<f64>,
}

struct Routines<T> {
    single: Gemm<T>,
    batched: BatchedGemm<T>,
}

/// A `cl_mem`, and the index in it of a matrix's first element.
#[derive(Clone, Copy)]
struct Start {
    object: usize,
    offset: usize,
}

impl ClBlast {
    pub(super) fn get() -> Option<&'static Self> {
        static LOADED: OnceLock<Option<ClBlast>> = OnceLock::new();
        let load = || {
            let files = ["libclblast.so.1", "libclblast.1.dylib", "clblast.dll"];
            let library = files.iter().find_map(|it| Library::load(Path::new(it)).ok())?;
            // SAFETY: the letters are those of these types.
            unsafe {
                Some(Self {
                    floats: Routines::new(library, 'S')?,
                    doubles: Routines::new(library, 'D')?,
                })
            }
        };
        LOADED.get_or_init(load).as_ref()
    }

    /// # Safety
    /// The call describes matrices of `f32` or `f64` within `operands`, and C overlaps neither A nor B.
    pub(super) unsafe fn multiply(
        &'static self,
        target: &impl Enqueue,
        operands: Operands<'_>,
        call: BlasCall,
    ) -> Result<()> {
        let Operands { number, alpha, beta, .. } = operands;
        let mut step = target.foreign_step();
        let spans = [
            step.read(operands.a.bytes)?,
            step.read(operands.b.bytes)?,
            step.write(operands.c.bytes)?,
        ];
        check_reachable(spans.map(|it| it.cl_mem().is_some()))?;
        let starts = spans.map(|span| {
            let (object, bytes) = span.cl_mem().unwrap_or_default();
            Start { object: object.expose_provenance(), offset: bytes / number.bytes }
        });
        step.submit(move |queue| {
            // SAFETY: the buffers are valid here, and the caller has checked the matrices against them.
            let status = unsafe {
                match number.bytes {
                    8 => self.doubles.multiply(queue, call, starts, alpha, beta),
                    _ => self.floats.multiply(queue, call, starts, alpha as f32, beta as f32),
                }
            };
            let kind = if OUT_OF_MEMORY.contains(&status) {
                ErrorKind::OutOfMemory
            } else {
                ErrorKind::Foreign
            };
            match status {
                0 => Ok(()),
                _ => Err(Error::new(kind, format!("CLBlast returned the status {status}")).into()),
            }
        })
    }
}

impl<T> Routines<T> {
    /// # Safety
    /// `letter` is BLAS's for `T`.
    unsafe fn new(library: Library, letter: char) -> Option<Self> {
        // SAFETY: CLBlast has declared these functions so since release 1.3.
        unsafe {
            Some(Self {
                single: library.function(&format!("CLBlast{letter}gemm")).ok()?,
                batched: library.function(&format!("CLBlast{letter}gemmStridedBatched")).ok()?,
            })
        }
    }

    /// # Safety
    /// The queue and the buffers are live, and the buffers hold the call's matrices.
    #[rustfmt::skip]
    unsafe fn multiply(&self, mut queue: Handle, call: BlasCall, [a, b, c]: [Start; 3], alpha: T, beta: T) -> c_int {
        let operation = |it: BlasMatrix| if it.is_transposed { TRANSPOSED } else { PLAIN };
        let object = |it: Start| std::ptr::with_exposed_provenance_mut(it.object);
        let [m, n, k] = [call.rows, call.columns, call.depth].map(|it| it as usize);
        let [a_leading, b_leading, c_leading] = [call.a, call.b, call.c].map(|it| it.leading as usize);
        let [a_stride, b_stride, c_stride] = [call.a, call.b, call.c].map(|it| it.batch_stride as usize);
        let no_event = std::ptr::null_mut();
        // SAFETY: passed on to the caller.
        unsafe {
            match call.batches {
                1 => (self.single)(
                    ROW_MAJOR, operation(call.a), operation(call.b), m, n, k, alpha,
                    object(a), a.offset, a_leading, object(b), b.offset, b_leading, beta,
                    object(c), c.offset, c_leading, &mut queue, no_event,
                ),
                batches => (self.batched)(
                    ROW_MAJOR, operation(call.a), operation(call.b), m, n, k, alpha,
                    object(a), a.offset, a_leading, a_stride, object(b), b.offset, b_leading, b_stride, beta,
                    object(c), c.offset, c_leading, c_stride, batches as usize, &mut queue, no_event,
                ),
            }
        }
    }
}
