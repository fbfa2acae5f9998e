//! Finding lines and parameters' names in a checked library's debugging information.

use addr2line::gimli::{self, Dwarf, EndianSlice, NativeEndian};
use addr2line::{Context, Frame};
use object::{Object, ObjectSection};

use super::build::SOURCE_SECTION;
use crate::invocation::{NESTING, SUPPLIED, TABLE_FILE};

type Reader<'a> = EndianSlice<'a, NativeEndian>;

pub(super) struct DebugInfo<'a> {
    /// It is `None` if the information cannot be read. A report then has no lines.
    context: Option<Context<Reader<'a>>>,
    /// The source's name on one line, and then its text.
    source: &'a str,
}

/// A line of the source, or of a header of the user's.
#[derive(PartialEq)]
pub(super) struct Line {
    pub(super) file: String,
    pub(super) number: u32,
}

impl<'a> DebugInfo<'a> {
    pub(super) fn new(image: &'a [u8]) -> Self {
        let file = object::File::parse(image).ok();
        let section = |name: &str| {
            file.as_ref().and_then(|it| it.section_by_name(name)?.data().ok()).unwrap_or_default()
        };
        let dwarf = Dwarf::load(|id| Ok(Reader::new(section(id.name()), NativeEndian)));
        let context = dwarf.and_then(Context::from_dwarf).ok();
        Self { context, source: str::from_utf8(section(SOURCE_SECTION)).unwrap_or_default() }
    }

    /// Returns the lines that the return addresses are on, from the innermost call outwards.
    pub(super) fn lines(&self, calls: &[usize]) -> Vec<Line> {
        let mut lines: Vec<Line> = self.frames(calls).map(|(_, _, line)| line).collect();
        lines.dedup();
        lines
    }

    /// Returns the line's text, if it is in the source itself.
    pub(super) fn text(&self, line: &Line) -> Option<&'a str> {
        let mut lines = self.source.lines();
        lines.next().filter(|&name| name == line.file)?;
        lines.nth(line.number.checked_sub(1)? as usize).map(str::trim)
    }

    /// Returns the name of a parameter of `kernel`, if one of the calls is in that kernel.
    pub(super) fn param_name(&self, calls: &[usize], kernel: &str, index: usize) -> Option<String> {
        let (address, frame, _) = self.frames(calls).last()?;
        let unit = self.context.as_ref()?.find_dwarf_and_unit(address).skip_all_loads()?;
        // An inlined function's entry refers to one that has the names.
        let mut function = unit.entry(frame.dw_die_offset?).ok()?;
        if let Some(gimli::AttributeValue::UnitRef(origin)) =
            function.attr_value(gimli::DW_AT_abstract_origin)
        {
            function = unit.entry(origin).ok()?;
        }
        let name_of = |entry: &gimli::DebuggingInformationEntry<Reader<'a>>| {
            let name = unit.attr_string(entry.attr_value(gimli::DW_AT_name)?).ok()?;
            Some(name.to_string_lossy().into_owned())
        };
        let without_arguments = |name: &str| name.split('<').next().unwrap_or(name).to_owned();
        let kernel = without_arguments(kernel);
        name_of(&function)
            .filter(|name| kernel.rsplit("::").next() == Some(&without_arguments(name)))?;
        let mut tree = unit.entries_tree(Some(function.offset())).ok()?;
        let mut children = tree.root().ok()?.children();
        let mut names = Vec::new();
        while let Some(child) = children.next().ok()? {
            if child.entry().tag() == gimli::DW_TAG_formal_parameter {
                names.push(name_of(child.entry()));
            }
        }
        names.into_iter().nth(index)?
    }

    /// Yields the frames in the user's code, inlined ones too, each with its address and its line.
    fn frames(&self, calls: &[usize]) -> impl Iterator<Item = (u64, Frame<'_, Reader<'a>>, Line)> {
        // A return address belongs to the instruction after the call. One outside the library is left out.
        let addresses =
            calls.iter().filter_map(|&it| u32::try_from(it).ok()?.checked_sub(1)).map(u64::from);
        addresses.flat_map(|address| {
            let context = self.context.as_ref();
            let mut frames = context.and_then(|it| it.find_frames(address).skip_all_loads().ok());
            std::iter::from_fn(move || frames.as_mut()?.next().ok()?).filter_map(move |frame| {
                let location = frame.location.as_ref()?;
                let line = Line { file: users_file(location.file?)?, number: location.line? };
                Some((address, frame, line))
            })
        })
    }
}

/// Returns the name by which the user knows a file, or `None` if it is the runtime's or the system's.
fn users_file(path: &str) -> Option<String> {
    let name = path.rsplit_once(&format!("/{NESTING}/")).map_or(path, |(_, name)| name);
    let name = name.trim_start_matches("./");
    let is_ours = ["prelude", TABLE_FILE].contains(&name)
        || name.starts_with(SUPPLIED)
        || name.starts_with("/usr/");
    (!is_ours).then(|| name.to_owned())
}

impl std::fmt::Display for Line {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.file, self.number)
    }
}
