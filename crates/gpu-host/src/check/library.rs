//! Where a checked library keeps its variables, as its symbols and sections say.

use std::ops::Range;

use object::{Object, ObjectSection, ObjectSymbol, SectionKind, SymbolKind};

use crate::module::TABLE_SYMBOL;

/// The thread-local variable in `hooks.cpp` whose address the checker is told, to find the others.
const ANCHOR_SYMBOL: &str = "gpu_host_checker";

pub(crate) struct CheckedLibrary {
    /// The library's file, for its debugging information.
    pub(super) image: Vec<u8>,
    /// The offset of the table of kernels in the loaded library.
    pub(super) table: usize,
    /// The offsets of the sections that hold data, each with whether it can be written.
    pub(super) sections: Vec<(Range<usize>, bool)>,
    /// The offset of `ANCHOR_SYMBOL` among a thread's variables. The next two fields have such offsets too.
    pub(super) anchor: usize,
    /// Each `SHARED` variable, with its name.
    pub(super) shared: Vec<(Range<usize>, String)>,
    /// The scheduler's and the compiler's own thread-local variables.
    pub(super) internal: Vec<Range<usize>>,
}

impl CheckedLibrary {
    /// Returns `None` if the library was not compiled in checked mode.
    pub(crate) fn read(image: &[u8]) -> Option<Self> {
        let file = object::File::parse(image).ok()?;
        let offset_of = |name| file.symbol_by_name(name).map(|symbol| symbol.address() as usize);
        let range = |start: u64, bytes: u64| start as usize..(start + bytes) as usize;
        let mut shared = Vec::new();
        let mut internal = Vec::new();
        for symbol in file.symbols().filter(|symbol| symbol.kind() == SymbolKind::Tls) {
            let bytes = range(symbol.address(), symbol.size());
            match symbol.name().ok().and_then(shared_name) {
                Some(name) => shared.push((bytes, name)),
                None => internal.push(bytes),
            }
        }
        let sections = file.sections().filter_map(|section| {
            let is_writable = match section.kind() {
                SectionKind::Data | SectionKind::UninitializedData => {
                    matches!(section.name(), Ok(".data" | ".bss"))
                }
                SectionKind::ReadOnlyData | SectionKind::ReadOnlyString => false,
                _ => return None,
            };
            Some((range(section.address(), section.size()), is_writable))
        });
        Some(Self {
            anchor: offset_of(ANCHOR_SYMBOL)?,
            table: offset_of(TABLE_SYMBOL)?,
            sections: sections.collect(),
            shared,
            internal,
            image: image.to_vec(),
        })
    }
}

/// Returns the name that the source gives a thread-local variable, or `None` if it is not the source's.
fn shared_name(symbol: &str) -> Option<String> {
    let is_guard = symbol.starts_with("_ZGV") || symbol == "__tls_guard";
    if is_guard || symbol.contains("gpu_host") || !symbol.starts_with("_Z") {
        return None;
    }
    let name = gpu_cxx::demangled(symbol).unwrap_or_else(|| symbol.to_owned());
    name.rsplit("::").next().map(str::to_owned)
}
