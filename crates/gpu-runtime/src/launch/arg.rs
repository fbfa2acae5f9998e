//! The untyped arguments of a launch.

use gpu_core::{Argument, Span};

use crate::memory::Extent;

/// Up to this many arguments, a launch allocates nothing on the heap.
const INLINE_ARGS: usize = 8;

/// One argument. A launch on a stream borrows its bytes and its memory, while a graph owns them.
#[derive(Clone, Copy)]
pub(crate) enum LaunchArg<Bytes, Memory> {
    Value(Bytes),
    Pointer {
        to: Memory,
        write: bool,
    },
    /// A struct that holds addresses within the memory, all of which counts as written.
    Reaching(Bytes, Memory),
    /// A pointer to the start of the driver allocation that contains the memory. The built-in kernels take that and an
    /// offset, which works for any alignment. It implies no access: the caller of `submit` names those.
    Allocation(Memory),
    /// An array within the group's dynamic shared memory.
    Shared {
        offset: u32,
        bytes: u32,
    },
    Null,
}

pub(crate) type BorrowedArg<'a> = LaunchArg<&'a [u8], Extent<'a>>;

/// Storage for one value for each argument. Overwriting placeholders is faster than pushing onto a `SmallVec`, which
/// copies each value twice.
pub(crate) struct ArgList<T> {
    inline: [T; INLINE_ARGS],
    heap: Vec<T>,
}

impl<Bytes, Memory> LaunchArg<Bytes, Memory> {
    /// The memory that the kernel uses through this argument, and whether it writes it.
    #[inline]
    pub(crate) fn access(&self) -> Option<(&Memory, bool)> {
        match self {
            Self::Pointer { to, write } => Some((to, *write)),
            Self::Reaching(_, memory) => Some((memory, true)),
            Self::Value(_) | Self::Allocation(_) | Self::Shared { .. } | Self::Null => None,
        }
    }

    /// Converts between the borrowed form and the owned one.
    pub(crate) fn map<'a, B, M>(
        &'a self,
        bytes: impl Fn(&'a Bytes) -> B,
        memory: impl Fn(&'a Memory) -> M,
    ) -> LaunchArg<B, M> {
        match self {
            Self::Value(value) => LaunchArg::Value(bytes(value)),
            Self::Pointer { to, write } => LaunchArg::Pointer { to: memory(to), write: *write },
            Self::Reaching(value, to) => LaunchArg::Reaching(bytes(value), memory(to)),
            Self::Allocation(of) => LaunchArg::Allocation(memory(of)),
            &Self::Shared { offset, bytes } => LaunchArg::Shared { offset, bytes },
            Self::Null => LaunchArg::Null,
        }
    }
}

impl<'a> BorrowedArg<'a> {
    /// A backend that `checks_kernels` gets exactly the memory that the kernel may use.
    #[inline]
    pub(crate) fn for_backend(&self, checks_kernels: bool) -> Argument<'a> {
        match *self {
            Self::Value(bytes) => Argument::Value(bytes),
            Self::Pointer { to, .. } if checks_kernels => {
                Argument::Pointer(to.span_within_buffer())
            }
            Self::Pointer { to, .. } => Argument::Pointer(to.span()),
            Self::Reaching(bytes, extent) => Argument::Reaching(bytes, extent.span()),
            Self::Allocation(extent) => {
                let memory = extent.span().memory;
                Argument::Pointer(Span { memory, offset: 0, bytes: memory.size() })
            }
            Self::Shared { offset, bytes } => Argument::Shared { offset, bytes },
            Self::Null => Argument::Null,
        }
    }
}

impl<T: Copy> ArgList<T> {
    #[inline]
    pub(crate) fn new(placeholder: T) -> Self {
        Self { inline: [placeholder; INLINE_ARGS], heap: Vec::new() }
    }

    /// Returns `len` placeholders to overwrite.
    #[inline]
    pub(crate) fn with_len(&mut self, len: usize) -> &mut [T] {
        if len <= INLINE_ARGS {
            return &mut self.inline[..len];
        }
        self.heap.resize(len, self.inline[0]);
        &mut self.heap
    }
}
