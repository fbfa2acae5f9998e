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
    /// It has room for the gaps between the shared arrays.
    pub(crate) geometry: Geometry,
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
    /// Whether the kernel gets it through an alias of the allocation, whose addresses the fields above then have.
    is_aliased: bool,
}

impl CheckedLaunch {
    /// `table` is the address of the library's table of kernels.
    pub(crate) fn new(
        (library, table): (&Arc<CheckedLibrary>, usize),
        kernel: &Arc<KernelInfo>,
        allocations: &Arc<Allocations>,
        mut geometry: Geometry,
        arguments: &[Argument<'_>],
    ) -> Self {
        let mut views = Vec::new();
        let mut shared_arrays = Vec::new();
        for (param, argument) in arguments.iter().enumerate() {
            let kind = kernel.params.as_ref().and_then(|all| all.get(param)).map(|it| it.kind);
            let is_const = kind == Some(ParamKind::ConstPointer);
            match *argument {
                Argument::Pointer(span) | Argument::Reaching(_, span) => {
                    views.push(View::new(param, Some(span), is_const))
                }
                Argument::Null => views.push(View::new(param, None, is_const)),
                Argument::Shared { offset, bytes } => {
                    let offset = offset + SHARED_GAP * shared_arrays.len() as u32;
                    geometry.shared_bytes = geometry.shared_bytes.max(offset + bytes);
                    shared_arrays.push((param, offset as usize..(offset + bytes) as usize));
                }
                Argument::Value(_) => {}
            }
        }
        move_apart(&mut views, allocations);
        Self {
            base: table - library.table,
            library: library.clone(),
            kernel: kernel.clone(),
            allocations: allocations.clone(),
            geometry,
            views,
            shared_arrays,
            first_error: OnceLock::new(),
        }
    }

    /// Yields the parameters whose memory has been moved, each with the bytes that the kernel must now get for it.
    pub(crate) fn moved_arguments(&self) -> impl Iterator<Item = (usize, Vec<u8>)> {
        let views = self.views.iter().filter(|view| view.is_aliased);
        let arrays = self.shared_arrays.iter();
        views.map(|view| (view.param, view.bytes.start.to_ne_bytes().to_vec())).chain(
            arrays.map(|(param, range)| (*param, (range.start as u32).to_ne_bytes().to_vec())),
        )
    }
}

/// Gives disjoint views of one allocation different aliases of it, so that an overrun of one cannot land in another.
/// Views that overlap keep their distance, since a kernel may compare or subtract their pointers. No view keeps the
/// allocation's own addresses, so a stored pointer into any of them stays valid.
fn move_apart(views: &mut [View], allocations: &Allocations) {
    views.sort_by_key(|view| (view.allocation.start, view.bytes.start));
    for siblings in views.chunk_by_mut(|a, b| a.allocation == b.allocation) {
        // For each view, where its run of overlapping views starts.
        let mut run = 0..0;
        let extend_run = |View { bytes, .. }: &View| {
            run = if bytes.start < run.end {
                run.start..run.end.max(bytes.end)
            } else {
                bytes.clone()
            };
            run.start
        };
        let runs: Vec<usize> = siblings.iter().map(extend_run).collect();
        if runs.first() == runs.last() {
            continue;
        }
        for (view, run) in siblings.iter_mut().zip(runs) {
            if let Some(start) = allocations.alias(&view.allocation, run) {
                let offset = view.bytes.start - view.allocation.start;
                view.bytes = start + offset..start + offset + view.bytes.len();
                view.allocation = start..start + view.allocation.len();
                view.is_aliased = true;
            }
        }
    }
}

impl View {
    /// With no span, it is the view of a null pointer.
    fn new(param: usize, span: Option<Span<'_>>, is_const: bool) -> Self {
        let (bytes, allocation) = span.map_or((0..0, 0..0), |span| {
            let allocation = span.address() - span.offset;
            (
                span.address()..span.address() + span.bytes,
                allocation..allocation + span.memory.size(),
            )
        });
        Self { param, bytes, is_const, allocation, is_aliased: false }
    }
}
