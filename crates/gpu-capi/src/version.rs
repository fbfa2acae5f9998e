//! The library's version.

/// The major version of this header.
pub const GPURT_VERSION_MAJOR: u32 = 0;
/// The minor version of this header.
pub const GPURT_VERSION_MINOR: u32 = 1;
/// The patch version of this header.
pub const GPURT_VERSION_PATCH: u32 = 1;
/// The version of this header as one number, for comparisons.
pub const GPURT_VERSION: u32 =
    GPURT_VERSION_MAJOR * 1_000_000 + GPURT_VERSION_MINOR * 1000 + GPURT_VERSION_PATCH;

// cbindgen needs the numbers as literals, so they are checked against Cargo's.
const _: () = {
    const fn is(number: u32, text: &str) -> bool {
        matches!(u32::from_str_radix(text, 10), Ok(parsed) if parsed == number)
    }
    assert!(is(GPURT_VERSION_MAJOR, env!("CARGO_PKG_VERSION_MAJOR")));
    assert!(is(GPURT_VERSION_MINOR, env!("CARGO_PKG_VERSION_MINOR")));
    assert!(is(GPURT_VERSION_PATCH, env!("CARGO_PKG_VERSION_PATCH")));
};

/// Returns the GPURT_VERSION of the library that is running, which may be newer than the program's header.
#[unsafe(no_mangle)]
pub extern "C" fn gpurt_version() -> u32 {
    GPURT_VERSION
}
