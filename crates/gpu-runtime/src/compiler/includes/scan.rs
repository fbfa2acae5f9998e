//! Finds the names of the files that one source text includes, in time that is linear in its length.
//!
//! Each step looks only at the whitespace and the few bytes around a keyword, and never scans back over a whole line.

use std::borrow::Cow;
use std::collections::BTreeSet;

const BLANKS: [char; 5] = [' ', '\t', '\x0b', '\x0c', '\u{feff}'];
const LINE_ENDS: [char; 2] = ['\n', '\r'];
/// No system opens a longer path.
const LONGEST_NAME: usize = 4096;

const NAMED_BY_MACRO: &str = "may name an included file with a macro";
/// Words that give the compiler an input that the cache key cannot cover, each with the reason to report.
const UNFOLLOWABLE: [(&str, &str); 5] = [
    ("__DATE__", "uses __DATE__"),
    ("__TIME__", "uses __TIME__"),
    ("__TIMESTAMP__", "uses __TIMESTAMP__"),
    (".incbin", "may have the assembler read a file"),
    (".include ", "may have the assembler read a file"),
];

/// The files that a text asks the compiler to read.
#[derive(Default)]
pub(crate) struct Scanned {
    pub(super) names: BTreeSet<String>,
    /// Why `names` may not be all of the text's inputs. It is worded to follow the file's name in a sentence.
    pub(super) obstacle: Option<&'static str>,
}

pub(crate) fn scan(text: &str) -> Scanned {
    let text = with_lines_joined(text);
    let obstacle = UNFOLLOWABLE.iter().find(|(word, _)| text.contains(word)).map(|it| it.1);
    let mut scanned = Scanned { obstacle, names: BTreeSet::new() };
    for keyword in ["include", "import", "embed"].into_iter().filter(|it| text.contains(it)) {
        for (at, _) in text.match_indices(keyword) {
            let after = &text[at + keyword.len()..];
            let after = after.strip_prefix("_next").unwrap_or(after);
            if !after.starts_with(is_in_word) {
                scanned.add(&text[..at], after.trim_start_matches(BLANKS));
            }
        }
    }
    scanned
}

impl Scanned {
    /// Handles one `include`, `import` or `embed` keyword, given the text before and after it.
    fn add(&mut self, before: &str, after: &str) {
        let (operand, is_certain) = if let Some(before) = before.strip_suffix("__has_") {
            match after.strip_prefix('(') {
                Some(operand) => (operand.trim_start_matches(BLANKS), true),
                None => ("", !only_tests_for_the_operator(before)),
            }
        } else {
            let before = before.trim_end_matches(BLANKS);
            match before.strip_suffix('#').or(before.strip_suffix("%:")) {
                Some(lead) => (after, may_start_a_line(lead)),
                None if before.ends_with("*/") => (after, true),
                None => return,
            }
        };
        match quoted_name(operand) {
            Some(name) if name.contains(char::REPLACEMENT_CHARACTER) => {
                self.obstacle.get_or_insert("names a file in bytes that are not UTF-8");
            }
            Some(name) => _ = self.names.insert(name.to_owned()),
            None if is_certain => _ = self.obstacle.get_or_insert(NAMED_BY_MACRO),
            None => {}
        }
    }
}

/// Returns the name in the `"name"` or `<name>` that starts `text`.
fn quoted_name(text: &str) -> Option<&str> {
    let (rest, close) = match text.strip_prefix('"') {
        Some(rest) => (rest, '"'),
        None => (text.strip_prefix('<')?, '>'),
    };
    let (name, _) = rest[..rest.floor_char_boundary(LONGEST_NAME)].split_once(close)?;
    (!name.contains('\n')).then_some(name)
}

fn may_start_a_line(before: &str) -> bool {
    let before = before.trim_end_matches(BLANKS);
    before.is_empty() || before.ends_with(LINE_ENDS) || before.ends_with("*/")
}

/// Whether a `__has_include` with no operand is harmless after `before`, as in `#ifdef __has_include` or a comment.
/// Anywhere else, a macro may supply the operand.
fn only_tests_for_the_operator(before: &str) -> bool {
    let before = before.trim_end_matches([' ', '\t', '(']);
    ["defined", "ifdef", "ifndef", "undef", "//", "/*"].iter().any(|it| before.ends_with(it))
}

fn is_in_word(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

/// Applies the preprocessor's first phases: it replaces the trigraphs for `\` and `#`, which OpenCL C has, and joins
/// lines that end in a backslash.
fn with_lines_joined(text: &str) -> Cow<'_, str> {
    let mut text = Cow::Borrowed(text);
    if text.contains("??") {
        text = text.replace("??/", "\\").replace("??=", "#").into();
    }
    if !text.contains('\\') {
        return text;
    }
    let mut segments = text.split('\\');
    let mut joined = String::with_capacity(text.len());
    joined.extend(segments.next());
    for segment in segments {
        let trimmed = segment.trim_start_matches(BLANKS);
        match trimmed.strip_prefix("\r\n").or(trimmed.strip_prefix(LINE_ENDS)) {
            Some(next_line) => joined += next_line,
            None => joined.extend(["\\", segment]),
        }
    }
    joined.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_a_name_however_it_is_laid_out() {
        for text in [
            "#include \"a.h\"",
            " #\tinclude<a.h> // x",
            "#inc\\\r\nlude \"a.h\"",
            "#inc\\ \nlude \"a.h\"",
            "??=inc??/\nlude <a.h>",
            "%:\x0cinclude <a.h>",
            "#/**/include_next <a.h>",
            "#embed \"a.h\" limit(4)",
            "#if __has_include ( \"a.h\" )",
            "#if __has_embed(<a.h>)",
        ] {
            let scanned = scan(text);
            assert_eq!((scanned.names, scanned.obstacle), (["a.h".into()].into(), None), "{text}");
        }
        assert_eq!(scan("#include \"a>b.h\"").names, ["a>b.h".into()].into());
    }

    #[test]
    fn says_what_it_cannot_follow() {
        for (text, cause) in [
            ("#include NAME", "macro"),
            ("x\n # include /**/ \"a.h\"", "macro"),
            ("x\r%:include NAME", "macro"),
            ("#/**/include NAME", "macro"),
            ("#if __has_include(NAME)", "macro"),
            ("#define HAS __has_include\n", "macro"),
            ("int x = __TI\\\nME__[0];", "__TIME__"),
            ("asm(\".incbin \\\"table\\\"\");", "assembler"),
            ("#include \"caf\u{fffd}.h\"", "UTF-8"),
        ] {
            assert!(scan(text).obstacle.is_some_and(|it| it.contains(cause)), "{text}");
        }
    }

    #[test]
    fn prose_and_tests_for_the_operator_name_nothing() {
        let scanned = scan(
            "// these include all; #include it\n/**/ included;\n#ifdef __has_include\n#if defined(__has_include)",
        );
        assert_eq!((scanned.names.len(), scanned.obstacle), (0, None));
    }
}
