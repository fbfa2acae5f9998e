//! Reading the events of a trace, one at a time, so that the file need not fit in memory.

use std::fmt;
use std::io::BufRead;

use anyhow::{Result, bail};
use serde::Deserialize;
use serde::de::{self, Deserializer, SeqAccess};

/// The newest version of the format that this command knows.
const VERSION: u64 = 1;

/// An event in Chrome's trace format, with the fields that the tables need.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Event {
    #[serde(rename = "ph")]
    pub(super) phase: String,
    #[serde(rename = "cat")]
    pub(super) category: String,
    pub(super) name: String,
    /// The device, or the program's threads.
    #[serde(rename = "pid")]
    pub(super) group: u64,
    /// In microseconds.
    #[serde(rename = "dur")]
    pub(super) duration: f64,
    pub(super) args: Arguments,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Arguments {
    pub(super) name: String,
    pub(super) bytes: Option<f64>,
    pub(super) items: Option<f64>,
    #[serde(rename = "enqueue us")]
    pub(super) enqueue_time: Option<f64>,
    pub(super) operations: u64,
    version: Option<u64>,
}

/// Passes each event to `take`. Returns whether the file is whole, and not cut short.
pub(super) fn read(mut file: impl BufRead, take: impl FnMut(Event)) -> Result<bool> {
    const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
    if file.fill_buf()?.starts_with(BYTE_ORDER_MARK) {
        file.consume(BYTE_ORDER_MARK.len());
    }
    let mut events = Events { take, version: None };
    let mut json = serde_json::Deserializer::from_reader(file);
    let outcome = json.deserialize_seq(&mut events).and_then(|()| json.end());
    match (events.version, outcome) {
        (_, Err(error)) if error.is_io() => Err(error.into()),
        (None, _) => bail!(
            "it is not a trace that GPU_RUNTIME_TRACE has written, which is a JSON array in UTF-8"
        ),
        (Some(version), _) if version > VERSION => {
            bail!(
                "its format has version {version}, and this command reads up to {VERSION}; update gpu-runtime"
            )
        }
        (_, Err(error)) if !error.is_eof() => bail!("it is damaged: {error}"),
        (_, outcome) => Ok(outcome.is_ok()),
    }
}

struct Events<F> {
    take: F,
    /// The format's version, which the first event gives.
    version: Option<u64>,
}

impl<'de, F: FnMut(Event)> de::Visitor<'de> for &mut Events<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array of events")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut events: A) -> Result<(), A::Error> {
        let first = events.next_element::<Event>()?;
        self.version =
            first.filter(|it| it.name == "gpu_runtime_trace").and_then(|it| it.args.version);
        while self.version.is_some()
            && let Some(event) = events.next_element()?
        {
            (self.take)(event);
        }
        Ok(())
    }
}
