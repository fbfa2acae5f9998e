//! What the checkers of one launch share: the kernel, and the memory that its arguments give it.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use gpu_core::{Argument, Error, Geometry, KernelInfo, ParamKind, Span};

use super::{Allocations, CheckedLibrary};

/// The gap between two shared arrays, so that an overrun of one does not land in the other.
const SHARED_GAP: u32 = 64 << 10;

pub(crate) struct CheckedLaunch {
    pub(super) library: Arc<CheckedLibrary>,
    /// The address at which the library is loaded.
    pub(super) base: usize,
    pub(super) kernel: Arc<KernelInfo>,
    pub(super) allocations: Arc<Allocations>,
    pub(super) geometry: Geometry,
    pub(super) views: Vec<View>,
    /// Each shared array's parameter, and its offsets in the launch's shared memory.
    pub(super) shared_arrays: Vec<(usize, Range<usize>)>,
    /// The first error of any group.
    pub(super) first_error: OnceLock<Error>,
}

/// The memory of one argument.
pub(super) struct View {
    /// The parameter's index.
    pub(super) param: usize,
    pub(super) bytes: Range<usize>,
    pub(super) is_const: bool,
    /// The allocation that it is a part of.
    pub(super) allocation: Range<usize>,
}

impl CheckedLaunch {
    /// Moves the shared arrays in `arguments` apart, and makes room for that in `geometry`. `table` is the address of
    /// the library's table of kernels.
    pub(crate) fn new(
        (library, table): (&Arc<CheckedLibrary>, usize),
        kernel: &Arc<KernelInfo>,
        allocations: &Arc<Allocations>,
        geometry: &mut Geometry,
        arguments: &mut [Argument<'_>],
    ) -> Self {
        let mut views = Vec::new();
        let mut shared_arrays = Vec::new();
        for (param, argument) in arguments.iter_mut().enumerate() {
            let kind = kernel.params.as_ref().and_then(|all| all.get(param)).map(|it| it.kind);
            match argument {
                Argument::Pointer(span) | Argument::Reaching(_, span) => {
                    views.push(View::new(param, *span, kind == Some(ParamKind::ConstPointer)));
                }
                Argument::Null => {
                    views.push(View { param, bytes: 0..0, is_const: false, allocation: 0..0 });
                }
                Argument::Shared { offset, bytes } => {
                    *offset += SHARED_GAP * shared_arrays.len() as u32;
                    geometry.shared_bytes = geometry.shared_bytes.max(*offset + *bytes);
                    shared_arrays.push((param, *offset as usize..(*offset + *bytes) as usize));
                }
                Argument::Value(_) => {}
            }
        }
        Self {
            base: table - library.table,
            library: library.clone(),
            kernel: kernel.clone(),
            allocations: allocations.clone(),
            geometry: *geometry,
            views,
            shared_arrays,
            first_error: OnceLock::new(),
        }
    }
}

impl View {
    fn new(param: usize, span: Span<'_>, is_const: bool) -> Self {
        let allocation = span.address() - span.offset;
        Self {
            param,
            bytes: span.address()..span.address() + span.bytes,
            is_const,
            allocation: allocation..allocation + span.memory.size(),
        }
    }
}
