//! What a stream's slice says about its operation.

use std::ops::Range;

use gpu_core::{Geometry, MemcpyKind, Transfer};

use super::json::{self, Text, TrackId};

pub(crate) struct Operation {
    pub(super) name: String,
    kind: Kind,
}

enum Kind {
    Kernel(Geometry),
    Library,
    /// A copy, a fill or a prefetch of this many bytes.
    Copy(usize),
    /// A wait, with its cause.
    Wait(String),
}

/// Why a stream waits for another.
#[derive(Clone, Copy)]
pub(crate) enum WaitCause {
    /// The next operation uses bytes that the other stream's operation uses too, and at least one of the two writes.
    Conflict {
        bytes: usize,
        writes: bool,
        other_writes: bool,
    },
    /// The program has asked for the wait.
    Requested,
    ImplicitOrdering,
}

impl Operation {
    pub(crate) fn kernel(name: &str, geometry: &Geometry) -> Self {
        Self { name: name.to_owned(), kind: Kind::Kernel(*geometry) }
    }

    pub(crate) fn library_call(name: String) -> Self {
        Self { name, kind: Kind::Library }
    }

    pub(crate) fn copy(transfer: &Transfer<'_>) -> Self {
        let name = match transfer.kind() {
            MemcpyKind::HostToDevice => "upload",
            MemcpyKind::DeviceToHost => "download",
            MemcpyKind::HostToHost => "copy on the host",
            _ => "copy on the device",
        };
        Self::on_bytes(name, transfer.rows().width * transfer.rows().rows)
    }

    /// A copy, a fill or a prefetch.
    pub(crate) fn on_bytes(name: &str, bytes: usize) -> Self {
        Self { name: name.to_owned(), kind: Kind::Copy(bytes) }
    }

    /// A wait for the host, which `cause` describes.
    pub(crate) fn wait_for_host(name: &str, cause: &str) -> Self {
        Self { name: name.to_owned(), kind: Kind::Wait(cause.to_owned()) }
    }

    /// A wait for `stream`. `operation` names the one that it waits for, if that is known.
    pub(super) fn wait(cause: WaitCause, stream: &str, operation: Option<&str>) -> Self {
        let verb = |writes| if writes { "writes" } else { "reads" };
        let cause = match cause {
            WaitCause::Conflict { bytes, writes, other_writes } => format!(
                "the next operation {} {bytes} bytes that {} on {stream} {}",
                verb(writes),
                operation.map_or("an earlier one".to_owned(), |name| format!("`{name}`")),
                verb(other_writes)
            ),
            WaitCause::Requested => "the program asked for it".to_owned(),
            WaitCause::ImplicitOrdering => "implicit ordering".to_owned(),
        };
        let name = operation.map_or(stream.to_owned(), |name| format!("{name} on {stream}"));
        Self { name: format!("wait for {name}"), kind: Kind::Wait(cause) }
    }

    /// `host_time` is how much of the slice went by while the host was still enqueuing the operation, if that is much.
    pub(super) fn write(
        &self,
        out: &mut String,
        track: TrackId,
        time: Range<u64>,
        host_time: Option<u64>,
    ) {
        let runs_kernels = matches!(self.kind, Kind::Kernel(_) | Kind::Library);
        let host_time = host_time.filter(|_| runs_kernels).map(|nanoseconds| nanoseconds / 1000);
        let host_time = host_time.as_ref().map(|it| ("enqueue us", it as _));
        let nanoseconds = (time.end - time.start).max(1) as f64;
        let rate = |count: f64| format!("{:.3}", count / nanoseconds);
        let mut slice = |category, fields: &[json::Field<'_>]| {
            let fields = [fields, host_time.as_slice()].concat();
            json::slice(out, track, category, &self.name, time.clone(), &fields);
        };
        match &self.kind {
            Kind::Kernel(Geometry { groups, group_size, .. }) => {
                let items: u128 =
                    groups.iter().chain(group_size).map(|&it| u128::from(it)).product();
                slice(
                    "kernel",
                    &[
                        ("groups", &format!("{groups:?}")),
                        ("group size", &format!("{group_size:?}")),
                        ("items", &items),
                        ("Gitems/s", &rate(items as f64)),
                    ],
                );
            }
            Kind::Library => slice("library", &[]),
            Kind::Copy(bytes) => slice("copy", &[("bytes", bytes), ("GB/s", &rate(*bytes as f64))]),
            Kind::Wait(cause) => slice("wait", &[("cause", &Text(cause))]),
        }
    }
}
