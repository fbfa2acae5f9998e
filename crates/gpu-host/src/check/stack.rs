//! Finding where a kernel is, by following its frame pointers.

use std::ptr::with_exposed_provenance;

use smallvec::SmallVec;

/// Return addresses in a kernel's library, from the innermost call outwards.
pub(super) type Calls = SmallVec<[usize; 4]>;

/// A hook's frame, on the stack of the running item. A frame starts with its caller's frame and its return address.
#[derive(Clone, Copy)]
pub(super) struct Frames {
    innermost: usize,
    /// The frame of the function that started the item.
    root: usize,
}

impl Frames {
    /// # Safety
    /// For as long as the result is used, `innermost` is a live frame, and the stack from there to `root` can be read.
    pub(super) unsafe fn new(innermost: usize, root: usize) -> Self {
        Self { innermost, root }
    }

    /// Returns the frame of the hook's caller.
    ///
    /// # Safety
    /// `frame` is a live frame.
    pub(super) unsafe fn caller_of(frame: usize) -> usize {
        // SAFETY: passed on to the caller.
        unsafe { *with_exposed_provenance(frame) }
    }

    /// Returns the lowest address that the item's own variables can have.
    pub(super) fn stack_pointer(self) -> usize {
        self.innermost
    }

    pub(super) fn return_addresses(self) -> impl Iterator<Item = usize> {
        let mut frame = self.innermost;
        std::iter::from_fn(move || {
            if frame >= self.root || !frame.is_multiple_of(align_of::<usize>()) {
                return None;
            }
            // SAFETY: the frame lies between the innermost one and the root, even if the kernel has damaged its stack.
            let [caller, address] = unsafe { *with_exposed_provenance::<[usize; 2]>(frame) };
            frame = if caller > frame { caller } else { self.root };
            // The address in the root is left out, since Clang makes several copies of that function.
            (frame < self.root).then_some(address)
        })
    }
}
