//! Controlling when a launch's sub-buffers are freed, to work around a race in PoCL 7.
//!
//! When a command on a buffer is enqueued, PoCL 7 walks that buffer's sub-buffers without a lock. It crashes if one of
//! its worker threads frees a sub-buffer at that moment. So the backend keeps an extra reference to each sub-buffer,
//! and releases it only when it is the last one, under a lock that every enqueue holds.

use std::collections::VecDeque;

use opencl3::memory::{
    CL_MEM_REFERENCE_COUNT, get_mem_object_data, release_mem_object, retain_mem_object,
};
use opencl3::types::cl_mem;

use crate::info::number_from;

/// The sub-buffers that commands may still use. The list owns one reference to each.
#[derive(Default)]
pub(crate) struct HeldSubBuffers(VecDeque<usize>);

impl HeldSubBuffers {
    /// Retains a sub-buffer. It first checks two older ones, so that the list can shrink faster than it grows.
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

    /// Checks the first `count` sub-buffers. Frees those that no command uses, and moves the others to the back.
    pub(crate) fn release_idle(&mut self, count: usize) {
        for _ in 0..count.min(self.0.len()) {
            let Some(sub_buffer) = self.0.pop_front() else { return };
            let references = get_mem_object_data(sub_buffer as _, CL_MEM_REFERENCE_COUNT);
            if references.is_ok_and(|bytes| number_from(&bytes) > 1) {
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
            // SAFETY: this is the reference that `hold` took. A destructor cannot report a failure.
            let _ = unsafe { release_mem_object(sub_buffer as _) };
        }
    }
}
