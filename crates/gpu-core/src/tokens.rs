//! Splitting C text into tokens, without comments and whitespace. This module is internal to `gpu-runtime`'s backends.

/// What a token is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// An identifier or a keyword.
    Word,
    /// A number, with its suffix. The sign of an exponent ends it.
    Number,
    /// A string literal, with its quotes.
    String,
    /// The `<name>` of an `#include`, with its brackets.
    HeaderName,
    /// The `#` that starts a directive.
    DirectiveStart,
    /// The end of a directive's line. Its text is empty.
    DirectiveEnd,
    /// A character literal, or any other single character.
    Other,
}

/// One token of a text.
#[derive(Clone, Copy, Debug)]
pub struct Token<'a> {
    /// What it is.
    pub kind: Kind,
    /// Its spelling.
    pub text: &'a str,
    /// The byte offset in the whole text.
    pub start: usize,
}

/// Lists the tokens of `text`. It accepts any text.
pub fn tokens(text: &str) -> Vec<Token<'_>> {
    let mut all: Vec<Token<'_>> = Vec::new();
    let mut in_directive = false;
    let mut at_line_start = true;
    let mut start = 0;
    while let Some(first) = text[start..].chars().next() {
        let rest = &text[start..];
        if matches!(first, '\n' | '\r') {
            if in_directive {
                all.push(Token { kind: Kind::DirectiveEnd, text: "", start });
            }
            in_directive = false;
            at_line_start = true;
            start += 1;
        } else if let Some(length) = skipped(rest, first) {
            start += length;
        } else {
            let follows_include = in_directive && all.last().is_some_and(|it| it.text == "include");
            let (kind, length) = match first {
                '#' if at_line_start => (Kind::DirectiveStart, 1),
                '<' if follows_include => (Kind::HeaderName, quoted(rest, b'>')),
                '"' => (Kind::String, quoted(rest, b'"')),
                '\'' => (Kind::Other, quoted(rest, b'\'')),
                '0'..='9' => (Kind::Number, length_while(rest, |it| is_in_word(it) || it == '.')),
                _ if is_in_word(first) => (Kind::Word, length_while(rest, is_in_word)),
                _ => (Kind::Other, first.len_utf8()),
            };
            all.push(Token { kind, text: &rest[..length], start });
            in_directive |= kind == Kind::DirectiveStart;
            at_line_start = false;
            start += length;
        }
    }
    all
}

/// Returns the length of the blank, the comment or the line continuation that starts `text`, if one does.
fn skipped(text: &str, first: char) -> Option<usize> {
    if let Some(comment) = text.strip_prefix("/*") {
        return Some(comment.find("*/").map_or(text.len(), |end| end + 4));
    }
    if text.starts_with("//") {
        return Some(until(text, |_| false));
    }
    let is_blank = first.is_ascii_whitespace() || matches!(first, '\x0b' | '\u{feff}');
    if is_blank { Some(first.len_utf8()) } else { continuation(text.as_bytes()) }
}

/// Returns the length of the backslash and line end that start `bytes`, if they do.
fn continuation(bytes: &[u8]) -> Option<usize> {
    let after = bytes.strip_prefix(b"\\")?;
    let blanks = after.iter().take_while(|byte| matches!(byte, b' ' | b'\t')).count();
    match after[blanks..] {
        [b'\r', b'\n', ..] => Some(blanks + 3),
        [b'\r' | b'\n', ..] => Some(blanks + 2),
        _ => None,
    }
}

/// Returns the length of a literal. One that is not closed ends with its line, as in `#error don't`.
fn quoted(text: &str, close: u8) -> usize {
    let mut is_escaped = false;
    let mut is_closed = false;
    let length = until(&text[1..], |byte| {
        is_closed = byte == close && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        is_closed
    });
    1 + length + usize::from(is_closed)
}

/// Returns the offset of the first byte for which `is_end` holds, or else of the end of the line.
fn until(text: &str, mut is_end: impl FnMut(u8) -> bool) -> usize {
    let bytes = text.as_bytes();
    let mut at = 0;
    while let Some(&byte) = bytes.get(at) {
        match continuation(&bytes[at..]) {
            Some(length) => at += length,
            None if matches!(byte, b'\n' | b'\r') || is_end(byte) => break,
            None => at += 1,
        }
    }
    at
}

fn length_while(text: &str, belongs: impl Fn(char) -> bool) -> usize {
    text.find(|letter| !belongs(letter)).unwrap_or(text.len())
}

fn is_in_word(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}
