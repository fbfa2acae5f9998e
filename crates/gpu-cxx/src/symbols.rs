//! Listing the kernels in compiled code.

use gpu_core::{Error, ErrorKind, KernelInfo, Result};
use object::{BinaryFormat, Object, ObjectSymbol, Symbol, SymbolFlags, SymbolKind, SymbolScope};

use crate::signature::describe;

/// ELF's number for NVIDIA's machine code, and the flag with which that marks a kernel.
const MACHINE_CUDA: [u8; 2] = 190_u16.to_le_bytes();
const CUDA_ENTRY: u8 = 0x10;

/// The kernels of a cubin, a code object or a host object file: the functions that it exports.
pub fn kernels_in_object(image: &[u8]) -> Result<Vec<KernelInfo>> {
    let file = object::File::parse(image).map_err(|error| {
        Error::new(
            ErrorKind::InvalidBinary,
            format!("the compiler's output is unreadable: {error}"),
        )
    })?;
    let prefix = if file.format() == BinaryFormat::MachO { "_" } else { "" };
    // A cubin exports the compiler's own subroutines too, such as division's slow path.
    let is_cubin = image.get(18..20) == Some(&MACHINE_CUDA);
    let is_kernel = |symbol: &Symbol<'_, '_>| match symbol.flags() {
        SymbolFlags::Elf { st_other, .. } if is_cubin => st_other.0 & CUDA_ENTRY != 0,
        _ => symbol.kind() == SymbolKind::Text && symbol.scope() == SymbolScope::Dynamic,
    };
    Ok(sorted(
        file.symbols()
            .filter(is_kernel)
            .filter_map(|symbol| symbol.name().ok()?.strip_prefix(prefix)),
    ))
}

/// The size of the variable that a host library exports as `name`.
pub fn variable_size(image: &[u8], name: &str) -> Option<usize> {
    let file = object::File::parse(image).ok()?;
    let variable = file
        .dynamic_symbols()
        .find(|it| it.kind() == SymbolKind::Data && it.is_definition() && it.name() == Ok(name))?;
    usize::try_from(variable.size()).ok()
}

/// The kernels of PTX that a compiler wrote.
pub fn kernels_in_ptx(ptx: &str) -> Vec<KernelInfo> {
    let entries = ptx.lines().filter(|line| line.starts_with('.'));
    sorted(entries.filter_map(|line| line.split_once(".entry ")?.1.split(['(', ' ']).next()))
}

fn sorted<'a>(symbols: impl Iterator<Item = &'a str>) -> Vec<KernelInfo> {
    let mut kernels: Vec<KernelInfo> = symbols.map(describe).collect();
    kernels.sort_by(|a, b| a.name.cmp(&b.name));
    kernels
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ptx_gives_its_entries_and_not_its_functions() {
        let ptx =
            "// .entry no(\n.func helper(\n.visible .entry _Z4zeroPf(\n.visible .entry plain()\n";
        let names: Vec<_> = kernels_in_ptx(ptx).into_iter().map(|kernel| kernel.name).collect();
        assert_eq!(names, ["plain", "zero"]);
    }

    #[test]
    fn junk_is_refused() {
        assert_eq!(kernels_in_object(&[7; 99]).unwrap_err().kind(), ErrorKind::InvalidBinary);
    }
}
