//! The fuzzer's entry point to the private parsers. It is not part of the API.

/// Passes `bytes` to the parsers of device selectors, `#include` lines, kernel cache entries, safetensors headers and
/// allocation logs.
pub fn parse(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    crate::driver::Selector::parse(&text);
    crate::compiler::scan_includes(&text);
    crate::compiler::decode_without_checksum(bytes);
    #[cfg(feature = "safetensors")]
    let _ = super::safetensors::parse_header(bytes);
    for header in [&b""[..], b"gpu-runtime allocation log 1\n"] {
        let _ = crate::adaptors::parse(&[header, bytes].concat()[..]);
    }
}
