//! Choosing the moment at which a launch's sub-buffers are freed, for PoCL 7.
//!
//! When a command on a buffer is enqueued, PoCL 7 walks that buffer's sub-buffers without a lock. If one of its
//! worker threads frees a sub-buffer meanwhile, it crashes. So each sub-buffer keeps a reference of ours, which is
//! dropped once it is the last, under a lock that every enqueue holds.

use std::collections::VecDeque;

use opencl3::memory::{
    CL_MEM_REFERENCE_COUNT, get_mem_object_data, release_mem_object, retain_mem_object,
};
use opencl3::types::cl_mem;

use crate::device::number_from;

/// The sub-buffers that commands may still use, each with one reference of ours.
#[derive(Default)]
pub(crate) struct HeldSubBuffers(VecDeque<usize>);

impl HeldSubBuffers {
    /// Holds a sub-buffer. It also looks at two older ones, so the list shrinks faster than it grows.
    ///
    /// # Safety
    /// The sub-buffer is live.
    pub(crate) unsafe fn hold(&mut self, sub_buffer: cl_mem) {
        self.release_idle(2);
        // SAFETY: passed on to the caller.
        if unsafe { retain_mem_object(sub_buffer) }.is_ok() {
            self.0.push_back(sub_buffer as usize);
        }
    }

    /// Frees those among the first `count` that no command uses, and moves the others to the back.
    pub(crate) fn release_idle(&mut self, count: usize) {
        for _ in 0..count.min(self.0.len()) {
            let Some(sub_buffer) = self.0.pop_front() else { return };
            let references = get_mem_object_data(sub_buffer as _, CL_MEM_REFERENCE_COUNT);
            if references.is_ok_and(|it| number_from(&it) > 1) {
                self.0.push_back(sub_buffer);
            } else {
                // SAFETY: this is the reference that `hold` took. No caller could act on a failure.
                let _ = unsafe { release_mem_object(sub_buffer as _) };
            }
        }
    }
}

impl Drop for HeldSubBuffers {
    fn drop(&mut self) {
        for &sub_buffer in &self.0 {
            // SAFETY: this is the reference that `hold` took. No one is left to tell of a failure.
            let _ = unsafe { release_mem_object(sub_buffer as _) };
        }
    }
}
