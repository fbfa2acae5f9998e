//! Reading settings from environment variables, and warning of those that cannot be followed.

use std::io::Write;

use gpu_core::{Error, ErrorKind, Result};

/// Parses a variable's value, or says what it should have been.
pub(crate) type Parser<T> = fn(&str) -> Result<T, &'static str>;

/// A blank variable counts as unset.
pub(crate) fn read<T>(variable: &str, parse: Parser<T>) -> Result<Option<T>> {
    let value = std::env::var_os(variable).unwrap_or_default();
    let value = value.to_string_lossy();
    let value = value.trim();
    if value.is_empty() {
        return Ok(None);
    }
    parse(value).map(Some).map_err(|expected| {
        Error::new(
            ErrorKind::InvalidValue,
            format!("{variable} is `{value}`, and must be {expected}"),
        )
    })
}

pub(crate) fn switch(text: &str) -> Result<bool, &'static str> {
    match text.to_ascii_lowercase().as_str() {
        "on" | "1" | "true" | "yes" => Ok(true),
        "off" | "0" | "false" | "no" => Ok(false),
        _ => Err("`1` or `0`"),
    }
}

/// Returns whether `GPU_RUNTIME_CHECK` asks for checked mode.
pub(crate) fn asks_for_checks() -> Result<bool> {
    Ok(read("GPU_RUNTIME_CHECK", switch)? == Some(true))
}

/// Prints a line to standard error, for a problem that must not stop the program.
pub(crate) fn warn(problem: std::fmt::Arguments<'_>) {
    let _ = std::io::stderr().write_all(format!("gpu-runtime: {problem}\n").as_bytes());
}
