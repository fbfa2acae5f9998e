//! Putting a fault into words. This runs after the kernel has been left, on the thread's own stack.

use std::ops::Range;

use gpu_core::{Error, ErrorKind};

use super::CheckedLaunch;
use super::debug_info::{DebugInfo, Line};
use super::fault::{Bug, Fault, Touched};

/// An address that is further than this from every argument is not described as an offset from one.
const FURTHEST: u128 = 1 << 38;
/// A quoted line is cut after this many characters.
const LONGEST_QUOTE: usize = 160;

/// What a range of memory is to the kernel.
#[derive(Clone, Copy)]
pub(super) enum Owner<'a> {
    /// The buffer or shared array of the parameter with this index.
    Param(usize),
    /// The `SHARED` variable with this name.
    Shared(&'a str),
}

pub(super) struct Report<'a> {
    launch: &'a CheckedLaunch,
    debug_info: DebugInfo<'a>,
    ranges: Vec<(Range<usize>, Owner<'a>)>,
}

impl<'a> Report<'a> {
    pub(super) fn new(launch: &'a CheckedLaunch, ranges: Vec<(Range<usize>, Owner<'a>)>) -> Self {
        Self { launch, debug_info: DebugInfo::new(&launch.library.image), ranges }
    }

    pub(super) fn error(&self, fault: &Fault, group: [u32; 3]) -> Error {
        let lines = match &fault.bug {
            Bug::Assertion { file, line, .. } => vec![Line { file: file.clone(), number: *line }],
            _ => self.debug_info.lines(&fault.calls),
        };
        let message = format!(
            "kernel `{}`, item {} of group {}{}: {}",
            self.launch.kernel.name,
            self.item(fault.item),
            position(group, self.launch.geometry.groups),
            at(&lines),
            self.describe(fault)
        );
        let (code, name) = status(&fault.bug);
        let error = Error::new(ErrorKind::KernelFault, message).with_status(code, name);
        match lines.first().and_then(|line| Some((line, self.debug_info.text(line)?))) {
            Some((line, text)) => {
                let text: String = text.chars().take(LONGEST_QUOTE).collect();
                error.with_hint(format!("{line} is `{text}`"))
            }
            None => error,
        }
    }

    fn describe(&self, fault: &Fault) -> String {
        let access = |touched: &Touched| {
            let verb = if touched.writes { "write" } else { "read" };
            let place = self.locate(touched.bytes.start, fault);
            format!("a {verb} of {} at {place}", bytes(touched.bytes.len()))
        };
        match &fault.bug {
            Bug::OutOfBounds(touched) => format!("out of bounds: {}", access(touched)),
            Bug::WriteToConst(touched) => format!("the memory is `const`: {}", access(touched)),
            Bug::UninitialisedRead(touched) => {
                format!("no item has written this shared memory: {}", access(touched))
            }
            Bug::Race { touched, other, other_wrote } => format!(
                "a race on shared memory: {}; item {} {} it{}, and there is no barrier between the two",
                access(touched),
                self.item(other.item),
                if *other_wrote { "wrote" } else { "read" },
                at(&self.debug_info.lines(&other.calls))
            ),
            Bug::Misaligned { address, alignment } => format!(
                "the type needs an address that is a multiple of {alignment}: an access at {}",
                self.locate(*address, fault)
            ),
            Bug::Index { index, array_type } => {
                format!("out of bounds: index {index} of an array of type `{array_type}`")
            }
            Bug::DivisionByZero => "an integer division by zero".to_owned(),
            Bug::Shift { by, bits } => format!("a {bits}-bit value is shifted by {by} bits"),
            Bug::Assertion { condition, .. } => format!("assertion `{condition}` failed"),
            Bug::Barrier { other, waits_at } => {
                let instead = waits_at.as_ref().map_or("finishes without it".to_owned(), |calls| {
                    format!("waits at another{}", at(&self.debug_info.lines(calls)))
                });
                format!("not every item reaches this barrier: item {} {instead}", self.item(*other))
            }
        }
    }

    /// Describes an address as an offset in the nearest argument or shared variable.
    fn locate(&self, address: usize, fault: &Fault) -> String {
        let offset = |range: &Range<usize>| address.wrapping_sub(range.start) as isize;
        // An index is far more often too large than negative.
        let distance = |range: &Range<usize>| match usize::try_from(offset(range)) {
            Ok(offset) => (offset + 1).saturating_sub(range.len()) as u128,
            Err(_) => offset(range).unsigned_abs() as u128 * 16,
        };
        let nearest = self.ranges.iter().min_by_key(|(range, _)| distance(range));
        let Some((range, owner)) = nearest.filter(|(range, _)| distance(range) <= FURTHEST) else {
            return format!("address {address:#x}, which is not near any argument");
        };
        let offset = offset(range);
        let size = bytes(range.len());
        let index = match *owner {
            Owner::Param(index) => index,
            Owner::Shared(name) => {
                return format!(
                    "offset {offset} of the shared variable `{name}`, which has {size}"
                );
            }
        };
        let kernel = &self.launch.kernel;
        let name = self.debug_info.param_name(&fault.calls, &kernel.name, index);
        let name = name.map(|name| format!(" (`{name}`)")).unwrap_or_default();
        let param = format!("parameter {}{name}", index + 1);
        let element = kernel.params.as_ref().and_then(|all| all.get(index)?.size);
        match element.filter(|&element| range.len().is_multiple_of(element)) {
            _ if range.start == 0 => format!("offset {offset} of {param}, which is null or empty"),
            Some(element) if element > 1 => format!(
                "offset {offset} (element {}) of {param}, which has {size} ({} elements)",
                offset.div_euclid(element as isize),
                range.len() / element
            ),
            _ => format!("offset {offset} of {param}, which has {size}"),
        }
    }

    fn item(&self, flat_id: u32) -> String {
        let size @ [width, height, _] = self.launch.geometry.group_size;
        position([flat_id % width, flat_id / width % height, flat_id / width / height], size)
    }
}

/// Returns the error's code and name. Users match on them, so neither may ever change.
fn status(bug: &Bug) -> (i32, &'static str) {
    match bug {
        Bug::OutOfBounds(_) | Bug::Index { .. } => (1, "OUT_OF_BOUNDS"),
        Bug::WriteToConst(_) => (2, "WRITE_TO_CONST"),
        Bug::Misaligned { .. } => (3, "MISALIGNED_ADDRESS"),
        Bug::DivisionByZero => (4, "DIVISION_BY_ZERO"),
        Bug::Shift { .. } => (5, "INVALID_SHIFT"),
        Bug::Assertion { .. } => (6, "FAILED_ASSERTION"),
        Bug::Barrier { .. } => (7, "DIVERGENT_BARRIER"),
        Bug::Race { .. } => (8, "SHARED_MEMORY_RACE"),
        Bug::UninitialisedRead(_) => (9, "UNWRITTEN_SHARED_MEMORY"),
    }
}

/// Writes a position with as many axes as `size` uses.
fn position(ids: [u32; 3], size: [u32; 3]) -> String {
    match size.iter().rposition(|&len| len > 1) {
        None | Some(0) => ids[0].to_string(),
        Some(last) => format!("{:?}", &ids[..=last]),
    }
}

/// Names a line and the lines that called it, for the end of a clause.
fn at(lines: &[Line]) -> String {
    let Some((line, callers)) = lines.split_first() else { return String::new() };
    let callers: Vec<String> = callers.iter().map(Line::to_string).collect();
    match &callers[..] {
        [] => format!(" at {line}"),
        _ => format!(" at {line} (called from {})", callers.join(", from ")),
    }
}

fn bytes(count: usize) -> String {
    if count == 1 { "1 byte".to_owned() } else { format!("{count} bytes") }
}
