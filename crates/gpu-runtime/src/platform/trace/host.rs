//! The slices of the program's threads: the runtime's calls that may take long, and the user's own ranges.

use std::cell::{Cell, RefCell};
use std::panic::Location;
use std::thread;

use super::json::{self, Field, HOST_GROUP, TrackId};
use super::{Trace, active};

thread_local! {
    /// The thread's track, or zero before its first slice.
    static TRACK: Cell<u32> = const { Cell::new(0) };
    /// The names of the thread's open ranges.
    static RANGES: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

/// A slice that ends when it is dropped.
#[derive(Debug)]
pub(crate) struct HostSpan(Option<Box<Open>>);

#[derive(Debug)]
struct Open {
    /// It is `None` for a range, whose name is in `RANGES`.
    call: Option<&'static str>,
    bytes: Option<usize>,
    start: u64,
}

impl HostSpan {
    #[inline]
    pub(crate) fn call(name: &'static str, bytes: impl FnOnce() -> Option<usize>) -> Self {
        Self(
            active().map(|trace| {
                Box::new(Open { call: Some(name), bytes: bytes(), start: trace.now() })
            }),
        )
    }

    #[inline]
    pub(crate) fn range(name: &str) -> Self {
        Self(active().and_then(|trace| {
            RANGES.try_with(|ranges| ranges.borrow_mut().push(name.to_owned())).ok()?;
            Some(Box::new(Open { call: None, bytes: None, start: trace.now() }))
        }))
    }
}

impl Drop for HostSpan {
    #[inline]
    fn drop(&mut self) {
        if let Some(open) = &self.0 {
            open.close();
        }
    }
}

impl Open {
    #[cold]
    fn close(&self) -> Option<()> {
        let (category, name) = match self.call {
            Some(name) => ("call", name.to_owned()),
            None => ("range", RANGES.try_with(|ranges| ranges.borrow_mut().pop()).ok()??),
        };
        let trace = active()?;
        let time = self.start..trace.now();
        let bytes = self.bytes.as_ref().map(|bytes| ("bytes", bytes as _));
        let fields: &[Field<'_>] = bytes.as_slice();
        let track = this_threads_track(trace);
        trace.add(|out| json::slice(out, track, category, &name, time, fields));
        Some(())
    }
}

fn this_threads_track(trace: &Trace) -> TrackId {
    let id = |track| TrackId { group: HOST_GROUP, track };
    if TRACK.get() == 0 {
        TRACK.set(trace.new_id());
        let thread = thread::current();
        trace.add(|out| json::name_track(out, id(TRACK.get()), thread.name().unwrap_or("thread")));
    }
    id(TRACK.get())
}

/// Names a call into another library after the thread's innermost range, or else after its place in the source. It is
/// `None` if there is no trace.
pub(crate) fn library_call_name(call_site: &Location<'_>) -> Option<String> {
    active()?;
    let range = RANGES.try_with(|ranges| ranges.borrow().last().cloned()).ok().flatten();
    Some(
        range.unwrap_or_else(|| {
            format!("library call at {}:{}", call_site.file(), call_site.line())
        }),
    )
}
