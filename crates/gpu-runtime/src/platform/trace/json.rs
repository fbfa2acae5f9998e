//! Writing events in Chrome's trace format. docs/debugging.md describes those that a trace has.
//!
//! This does not use `serde_json`, because linking that crate changes type inference in the user's program.

use std::fmt::{self, Display, Write};
use std::ops::Range;

/// The version of the format. It goes up when an event changes its meaning, and not when one is added.
const VERSION: u32 = 1;

/// The group of the tracks of the program's threads.
pub(super) const HOST_GROUP: u32 = 1;

/// A row of the timeline. The format calls it a thread, and its group a process.
#[derive(Clone, Copy)]
pub(super) struct TrackId {
    pub(super) group: u32,
    pub(super) track: u32,
}

/// A field of a slice's arguments: its name, and its value in JSON.
pub(super) type Field<'a> = (&'static str, &'a dyn Display);

/// Writes its text as a JSON string.
pub(super) struct Text<'a>(pub(super) &'a str);

/// Writes nanoseconds as microseconds.
struct Time(u64);

/// Returns the start of a file.
pub(super) fn start() -> String {
    let mut out = format!(
        r#"[{{"ph":"M","name":"gpu_runtime_trace","pid":{HOST_GROUP},"args":{{"version":{VERSION}}}}}"#
    );
    name_group(&mut out, HOST_GROUP, &format!("threads of process {}", std::process::id()));
    out
}

pub(super) fn name_group(out: &mut String, group: u32, name: &str) {
    let name = Text(name);
    add(
        out,
        format_args!(r#""ph":"M","name":"process_name","pid":{group},"args":{{"name":{name}}}"#),
    );
}

pub(super) fn name_track(out: &mut String, id: TrackId, name: &str) {
    let name = Text(name);
    add(out, format_args!(r#""ph":"M","name":"thread_name",{id},"args":{{"name":{name}}}"#));
}

pub(super) fn slice(
    out: &mut String,
    id: TrackId,
    category: &str,
    name: &str,
    time: Range<u64>,
    fields: &[Field<'_>],
) {
    let name = Text(name);
    let start = Time(time.start);
    let duration = Time(time.end - time.start);
    let fields = fmt::from_fn(|f| {
        let mut fields = fields.iter().zip([""].into_iter().chain(std::iter::repeat(",")));
        fields.try_for_each(|((key, value), comma)| write!(f, r#"{comma}"{key}":{value}"#))
    });
    add(
        out,
        format_args!(
            r#""ph":"X","cat":"{category}","name":{name},{id},"ts":{start},"dur":{duration},"args":{{{fields}}}"#
        ),
    );
}

pub(super) fn counter(
    out: &mut String,
    group: u32,
    name: &str,
    time: u64,
    (key, value): Field<'_>,
) {
    let name = Text(name);
    let time = Time(time);
    add(
        out,
        format_args!(
            r#""ph":"C","name":{name},"pid":{group},"ts":{time},"args":{{"{key}":{value}}}"#
        ),
    );
}

/// Draws an arrow from the slice that is under way at `from` to the first that starts after `to`.
pub(super) fn arrow(out: &mut String, id: u32, from: (TrackId, u64), to: (TrackId, u64)) {
    for (phase, (track, time)) in [("s", from), ("f", to)] {
        let time = Time(time);
        add(
            out,
            format_args!(
                r#""ph":"{phase}","cat":"wait","name":"wait","id":{id},{track},"ts":{time}"#
            ),
        );
    }
}

fn add(out: &mut String, fields: fmt::Arguments<'_>) {
    // Writing to a string cannot fail.
    let _ = write!(out, ",\n{{{fields}}}");
}

impl Display for TrackId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, r#""pid":{},"tid":{}"#, self.group, self.track)
    }
}

impl Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        self.0.chars().try_for_each(|letter| match letter {
            '"' | '\\' => write!(f, "\\{letter}"),
            _ if letter.is_control() => write!(f, "\\u{:04x}", u32::from(letter)),
            _ => f.write_char(letter),
        })?;
        f.write_char('"')
    }
}

impl Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}
