//! Decoding the bytes that OpenCL's `clGet*Info` functions return.

/// Decodes a string, without its terminating NUL or any surrounding spaces.
pub(crate) fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_matches(['\0', ' ']).to_owned()
}

/// Decodes a `cl_uint`, `cl_ulong` or `size_t`. Returns zero for any other number of bytes.
pub(crate) fn number_from(bytes: &[u8]) -> u64 {
    let narrow = || bytes.try_into().map_or(0, u32::from_ne_bytes).into();
    bytes.try_into().map_or_else(|_| narrow(), u64::from_ne_bytes)
}
