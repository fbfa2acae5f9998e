//! Reading the symbols of compiled code, mainly to list its kernels.

use gpu_core::{Error, ErrorKind, KernelInfo, Result};
use object::{
    BinaryFormat, Object, ObjectSection, ObjectSymbol, Symbol, SymbolFlags, SymbolKind, SymbolScope,
};

use crate::signature::describe;

/// The `e_machine` value of a cubin.
const MACHINE_CUDA: [u8; 2] = 190_u16.to_le_bytes();
/// The flag in `st_other` that marks a cubin's symbol as a kernel.
const CUDA_ENTRY: u8 = 0x10;

fn parse(image: &[u8]) -> Result<object::File<'_>> {
    object::File::parse(image).map_err(|error| {
        Error::new(ErrorKind::InvalidBinary, format!("the binary is damaged or cut short: {error}"))
    })
}

/// Lists every symbol of a host library, exported or not.
pub fn symbols_in_object(image: &[u8]) -> Result<Vec<&str>> {
    let file = parse(image)?;
    let names = file.symbols().filter_map(|symbol| symbol.name().ok());
    // Mach-O prefixes each symbol with one more underscore.
    Ok(names.map(|name| if name.starts_with("__Z") { &name[1..] } else { name }).collect())
}

/// Lists the kernels of a cubin, an AMDGPU code object or a host object file. They are its exported functions.
pub fn kernels_in_object(image: &[u8]) -> Result<Vec<KernelInfo>> {
    let file = parse(image)?;
    let prefix = if file.format() == BinaryFormat::MachO { "_" } else { "" };
    // A cubin exports the compiler's own subroutines too, such as division's slow path.
    let is_cubin = image.get(18..20) == Some(&MACHINE_CUDA);
    let is_kernel = |symbol: &Symbol<'_, '_>| match symbol.flags() {
        SymbolFlags::Elf { st_other, .. } if is_cubin => st_other.0 & CUDA_ENTRY != 0,
        _ => {
            symbol.kind() == SymbolKind::Text
                && symbol.scope() == SymbolScope::Dynamic
                && !symbol.name().is_ok_and(is_standard_library)
        }
    };
    Ok(sorted(
        file.symbols()
            .filter(is_kernel)
            .filter_map(|symbol| symbol.name().ok()?.strip_prefix(prefix)),
    ))
}

/// Returns whether `symbol` belongs to the C++ standard library. Its headers export their template instances regardless
/// of `-fvisibility`, and those are not kernels.
fn is_standard_library(symbol: &str) -> bool {
    let mangled = symbol.trim_start_matches('_');
    ["ZSt", "ZNSt", "ZNKSt", "ZN9__gnu_cxx"].iter().any(|start| mangled.starts_with(start))
}

/// Returns the size of the variable that a host library exports as `name`.
pub fn variable_size(image: &[u8], name: &str) -> Option<usize> {
    let file = object::File::parse(image).ok()?;
    let variable = file.dynamic_symbols().find(|symbol| {
        symbol.kind() == SymbolKind::Data && symbol.is_definition() && symbol.name() == Ok(name)
    })?;
    usize::try_from(variable.size()).ok()
}

/// Returns a copy of a host library in which each GNU unique symbol is weak instead.
///
/// GCC marks a template's static variables as unique, and the dynamic linker then binds every library in the process to
/// the first variable of that name. Two modules with the same template kernel would share its `SHARED` arrays.
pub fn without_unique_symbols(image: &[u8]) -> Vec<u8> {
    const UNIQUE: u8 = 10;
    const WEAK: u8 = 2;
    let mut patched = image.to_vec();
    let Ok(file) = object::File::parse(image) else { return patched };
    // The size of a symbol table entry, and the offset of its `st_info` byte, whose high four bits are the binding.
    let (size, info) = if file.is_64() { (24, 4) } else { (16, 12) };
    let range = file.section_by_name(".dynsym").and_then(|section| section.file_range());
    let table = range
        .and_then(|(start, bytes)| patched.get_mut(start as usize..)?.get_mut(..bytes as usize));
    for symbol in table.unwrap_or_default().chunks_exact_mut(size) {
        if symbol[info] >> 4 == UNIQUE {
            symbol[info] = WEAK << 4 | symbol[info] & 0xf;
        }
    }
    patched
}

/// Lists the kernels of a PTX module: the names that follow `.entry` outside comments.
pub fn kernels_in_ptx(ptx: &str) -> Vec<KernelInfo> {
    let parts = ptx.split("/*").enumerate();
    let uncommented = parts.map(|(index, part)| match part.split_once("*/") {
        Some((_, after)) if index > 0 => after,
        _ => part,
    });
    let lines = uncommented.flat_map(str::lines).filter_map(|line| line.split("//").next());
    let words: Vec<&str> = lines
        .flat_map(|line| line.split([' ', '\t', '(', '{']))
        .filter(|word| !word.is_empty())
        .collect();
    sorted(words.windows(2).filter(|pair| pair[0] == ".entry").map(|pair| pair[1]))
}

fn sorted<'a>(symbols: impl Iterator<Item = &'a str>) -> Vec<KernelInfo> {
    let mut kernels: Vec<KernelInfo> = symbols.map(describe).collect();
    kernels.sort_by(|a, b| (&a.name, &a.symbol).cmp(&(&b.name, &b.symbol)));
    kernels.dedup();
    kernels
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ptx_gives_its_entries_and_not_its_functions() {
        let ptx = "// .entry no(\n.func helper(\n.visible .entry _Z4zeroPf(\n/* .entry never */\t.entry\r\n  plain()\n";
        let names: Vec<_> = kernels_in_ptx(ptx).into_iter().map(|kernel| kernel.name).collect();
        assert_eq!(names, ["plain", "zero"]);
    }

    #[test]
    fn junk_is_refused() {
        assert_eq!(kernels_in_object(&[7; 99]).unwrap_err().kind(), ErrorKind::InvalidBinary);
    }
}
