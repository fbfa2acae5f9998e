//! One pass over a file's tokens. It rewrites what OpenCL C would read otherwise than C99 does, and notes the names that
//! the file uses. It expands no macros, and keeps every line where it was.

use std::collections::HashSet;

use gpu_core::tokens::{Kind, Token, tokens};

use super::builtins::{self, OWN_PREFIX};

/// Words that can come between the two `long`s of one type.
const SPECIFIERS: [&str; 5] = ["int", "signed", "unsigned", "const", "volatile"];
/// Words after which `name(` is a call, not a declaration.
const BEFORE_EXPRESSIONS: [&str; 5] = ["return", "else", "do", "case", "sizeof"];
/// Makes a source's own overload of a built-in function win over one with the same parameters, as it does in C++.
const PREFERRED: &str = "__attribute__((overloadable, enable_if(1, \"\"))) ";
/// `prelude.cl` says why a function must be inlined.
const INLINED: &str = "__attribute__((always_inline)) ";

/// What the files of one source say, in all.
#[derive(Default)]
pub(super) struct Names {
    /// Every identifier.
    pub(super) used: HashSet<String>,
    pub(super) macros: HashSet<String>,
    /// The functions, constants and types that it declares, without its kernels.
    pub(super) declared: HashSet<String>,
}

/// One file after the pass.
#[derive(Default)]
pub(super) struct Rewritten {
    /// The text with C99's types and keywords.
    pub(super) types: String,
    /// That text, with the changes that its use of built-in functions' names needs as well.
    pub(super) types_and_names: String,
    /// The names of the files that it may include.
    pub(super) includes: Vec<String>,
}

/// What has been seen of the current declaration or statement.
#[derive(Clone, Copy, Default)]
struct Statement<'a> {
    is_kernel: bool,
    is_static: bool,
    declares_a_constant_or_type: bool,
    /// The depth of parentheses.
    depth: usize,
    /// Whether the tokens so far end in a type that has `long`.
    has_long: bool,
    /// Whether they end in `printf(`, or in a part of its format.
    in_format: bool,
    previous_word: Option<&'a str>,
}

struct Pass<'a> {
    text: &'a str,
    /// Where a copy of the file system's root is, for includes by absolute path.
    root: &'a str,
    done: Rewritten,
    /// How much of `text` has been copied to `done`.
    copied: usize,
    statement: Statement<'a>,
    /// The parameters of the macro that is being defined.
    parameters: Vec<&'a str>,
}

pub(super) fn rewrite(text: &str, root: &str, names: &mut Names) -> Rewritten {
    let mut pass = Pass {
        text,
        root,
        done: Rewritten::default(),
        copied: 0,
        statement: Statement::default(),
        parameters: Vec::new(),
    };
    let all = tokens(text);
    let mut rest = &all[..];
    while let Some((token, after)) = rest.split_first() {
        rest = after;
        if token.kind == Kind::DirectiveStart {
            let length = after.iter().take_while(|it| it.kind != Kind::DirectiveEnd).count();
            let around = std::mem::take(&mut pass.statement);
            pass.directive(&after[..length], names);
            pass.statement = around;
            rest = after.get(length + 1..).unwrap_or_default();
        } else {
            pass.token(token, after, names);
        }
    }
    pass.copy_up_to(text.len());
    pass.done
}

impl<'a> Pass<'a> {
    fn directive(&mut self, line: &[Token<'a>], names: &mut Names) {
        let body = match line {
            [keyword, name, ..] if keyword.text == "include" => return self.include(name),
            [keyword, name, body @ ..] if keyword.text == "define" => {
                names.macros.insert(name.text.to_owned());
                match body {
                    // The macro may be the operand of an `#include`.
                    [only] if only.kind == Kind::String => {
                        self.done.includes.push(only.text.trim_matches('"').to_owned());
                        body
                    }
                    [open, .., close] if open.text == "<" && close.text == ">" => {
                        self.done.includes.push(self.text[open.start + 1..close.start].to_owned());
                        body
                    }
                    [open, ..]
                        if open.text == "(" && open.start == name.start + name.text.len() =>
                    {
                        let count = body.iter().take_while(|it| it.text != ")").count();
                        self.parameters = body[..count].iter().map(|it| it.text).collect();
                        body.get(count + 1..).unwrap_or_default()
                    }
                    _ => body,
                }
            }
            // The preprocessor's own arithmetic has 64 bits already.
            _ => &[],
        };
        for (index, token) in body.iter().enumerate() {
            self.token(token, &body[index + 1..], names);
        }
        self.parameters.clear();
    }

    fn include(&mut self, name: &Token<'a>) {
        if !matches!(name.kind, Kind::String | Kind::HeaderName) {
            return;
        }
        let path = name.text.trim_matches(['"', '<', '>']);
        self.done.includes.push(path.to_owned());
        if path.starts_with('/') {
            self.replace(name, &format!("\"{}{path}\"", self.root));
        }
    }

    fn token(&mut self, token: &Token<'a>, after: &[Token<'a>], names: &mut Names) {
        let before = self.statement;
        self.statement.previous_word = (token.kind == Kind::Word).then_some(token.text);
        self.statement.has_long &= SPECIFIERS.contains(&token.text);
        self.statement.in_format = false;
        match (token.kind, token.text) {
            (Kind::Number, text) => self.replace(token, &with_one_long(text)),
            (Kind::String, text) if before.in_format => {
                self.statement.in_format = true;
                self.replace(token, &with_opencl_lengths(text));
            }
            (Kind::Word, _) if self.parameters.contains(&token.text) => {}
            (Kind::Word, text) => {
                if !names.used.contains(text) {
                    names.used.insert(text.to_owned());
                }
                self.word(token, before, after, names);
            }
            (_, "(") => {
                self.statement.depth += 1;
                self.statement.in_format = before.previous_word == Some("printf");
            }
            (_, ")") => self.statement.depth = before.depth.saturating_sub(1),
            (_, ";" | "{") => self.statement = Statement::default(),
            // A name after a struct's body is a typedef's, or a variable's.
            (_, "}") => {
                self.statement = Statement {
                    declares_a_constant_or_type: true,
                    previous_word: Some("}"),
                    ..Statement::default()
                }
            }
            _ => {}
        }
    }

    fn word(
        &mut self,
        token: &Token<'a>,
        before: Statement<'a>,
        after: &[Token<'a>],
        names: &mut Names,
    ) {
        let next = after.first().map_or("", |next| next.text);
        let follows_a_type =
            before.previous_word.is_some_and(|it| !BEFORE_EXPRESSIONS.contains(&it));
        let is_pointer =
            || after.iter().find(|it| it.text != "const").is_none_or(|it| it.text == "*");
        match token.text {
            "KERNEL" | "__kernel" | "kernel" if before.depth == 0 => {
                self.statement.is_kernel = true
            }
            "static" => self.statement.is_static = true,
            "CONSTANT" | "typedef" => self.statement.declares_a_constant_or_type = true,
            "long" if before.has_long => self.replace(token, "    "),
            "long" => self.statement.has_long = true,
            // A suffix that a macro pastes on to a number.
            "LL" | "ULL" | "LLU" | "ll" | "ull" | "llu"
                if self.text[..token.start].trim_end().ends_with("##") =>
            {
                self.replace(token, &with_one_long(token.text));
            }
            "bool" | "_Bool" if before.is_kernel && before.depth == 1 && !is_pointer() => {
                self.replace(token, "__gpu_bool")
            }
            _ if !follows_a_type || before.depth > 0 || token.text.starts_with("__attr") => {}
            name if next == "(" && before.previous_word != Some("}") => {
                if before.is_kernel {
                    if builtins::is_taken(name) {
                        self.insert_for_names(token, OWN_PREFIX);
                    }
                    match after {
                        [_, close, ..] if close.text == ")" => {
                            self.insert_before(close, "__GPU_NO_PARAMETERS")
                        }
                        [_, void, close, ..] if void.text == "void" && close.text == ")" => {
                            self.replace(void, "__GPU_NO_PARAMETERS")
                        }
                        _ => {}
                    }
                    return;
                }
                names.declared.insert(name.to_owned());
                if before.is_static && before.previous_word != Some("static") {
                    self.replace(token, &format!("{INLINED}{name}"));
                }
                if builtins::is_overloaded(name) {
                    self.insert_for_names(token, PREFERRED);
                }
            }
            // After the end of a block, only `} name;` can be a declaration.
            _ if before.previous_word == Some("}") && next != ";" => {}
            name if before.declares_a_constant_or_type && matches!(next, "=" | "[" | ";") => {
                names.declared.insert(name.to_owned());
            }
            _ => {}
        }
        if before.previous_word == Some("}") && !matches!(token.text, "CONSTANT" | "typedef") {
            self.statement.declares_a_constant_or_type = false;
        }
    }

    fn copy_up_to(&mut self, end: usize) {
        let unchanged = self.text.get(self.copied..end).unwrap_or_default();
        self.done.types += unchanged;
        self.done.types_and_names += unchanged;
        self.copied = self.copied.max(end);
    }

    fn replace(&mut self, token: &Token<'a>, text: &str) {
        self.copy_up_to(token.start);
        self.done.types += text;
        self.done.types_and_names += text;
        self.copied += token.text.len();
    }

    fn insert_before(&mut self, token: &Token<'a>, text: &str) {
        self.replace(token, &[text, token.text].concat());
    }

    /// Puts `text` in front of the token, which may have been copied already.
    fn insert_for_names(&mut self, token: &Token<'a>, text: &str) {
        self.copy_up_to(token.start + token.text.len());
        let all = &mut self.done.types_and_names;
        all.insert_str(all.len() - token.text.len(), text);
    }
}

/// In OpenCL C, `long` has 64 bits and `long long` has 128.
fn with_one_long(number: &str) -> String {
    let digits = number.trim_end_matches(['l', 'L', 'u', 'U']);
    [digits, &number[digits.len()..].replace("ll", "l").replace("LL", "L")].concat()
}

/// Replaces the length modifiers `ll`, `z`, `j` and `t` of a `printf` format with `l`.
fn with_opencl_lengths(format: &str) -> String {
    let mut done = String::new();
    let mut rest = format;
    while let Some((text, after)) = rest.split_once('%') {
        let conversion =
            after.trim_start_matches(|it: char| it.is_ascii_digit() || "-+ #.*".contains(it));
        done.extend([text, "%", &after[..after.len() - conversion.len()]]);
        rest = conversion;
        if let Some(after) = rest.strip_prefix("ll").or(rest.strip_prefix(['z', 'j', 't'])) {
            done.push('l');
            rest = after;
        } else if let Some(after) = rest.strip_prefix('%') {
            done.push('%');
            rest = after;
        }
    }
    done + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rewritten(text: &str) -> (Rewritten, Names) {
        let mut names = Names::default();
        (rewrite(text, "/copy", &mut names), names)
    }

    #[test]
    fn long_long_becomes_long_in_code_alone() {
        for (text, expected) in [
            ("unsigned long long a = 1ULL + 0x2llu;", "unsigned long      a = 1UL + 0x2lu;"),
            (
                "long /* x */ unsigned \\\r\n long a; long b, long c",
                "long /* x */ unsigned \\\r\n      a; long b, long c",
            ),
            (
                "#define WIDE(x) x ## ULL\n#define T long\nlong a;",
                "#define WIDE(x) x ## UL\n#define T long\nlong a;",
            ),
            (
                "printf(\"%5lld %%lld\" \"%zu\", \"%lld\")",
                "printf(\"%5ld %%lld\" \"%lu\", \"%lld\")",
            ),
            (
                "#error don't\nlong long a;\rlong long b;",
                "#error don't\nlong      a;\rlong      b;",
            ),
            (
                "KERNEL void a() {} KERNEL void b(void);",
                "KERNEL void a(__GPU_NO_PARAMETERS) {} KERNEL void b(__GPU_NO_PARAMETERS);",
            ),
            ("#include \"/a.h\"", "#include \"/copy/a.h\""),
        ] {
            assert_eq!(rewritten(text).0.types, expected);
        }
        let untouched = "// long long \\\n 1LL\n\"\\\" 1LL\" '\"' x1LL ULL 1.0L µ \"é\\";
        assert_eq!(rewritten(untouched).0.types_and_names, untouched);
    }

    #[test]
    fn declarations_are_told_from_calls() {
        let text = "typedef struct { int a; } cross;\nCONSTANT int step = 1;\nDEVICE float dot(V a) { return length(a); }
            #define M(sign) KERNEL void sign(int a) { mix(a); }
            #define ALL all(1)
            KERNEL void max(bool a, GLOBAL bool* b) { if (a) {} any(1); { } int select = 1; bool c; }";
        let (done, names) = rewritten(text);
        assert_eq!(names.declared, ["cross", "step", "dot"].map(String::from).into());
        let expected = text.replace("max(bool", "__gpu_own_max(__gpu_bool");
        assert_eq!(done.types_and_names, expected);
    }

    #[test]
    fn any_text_keeps_its_lines() {
        let parts = [
            "long", " ", "\n", "#", "define", "include", "\"", "'", "\\", "/*", "*/", "//", "(",
            ")", "<", ">", "é", "1LL", "static", "max", "KERNEL", "printf", "%", "}", "/",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let text: String = (0..12).map(|_| parts[random.usize(..parts.len())]).collect();
            assert_eq!(
                rewritten(&text).0.types_and_names.matches('\n').count(),
                text.matches('\n').count(),
                "{text}"
            );
        }
    }
}
