//! C99's compound literals and designated initialisers. GCC, Clang and nvcc accept both in C++, but NVRTC does not.

use gpu_core::tokens::{Kind, Token, tokens};

/// The declaration that the rewritten text needs.
pub(crate) const DECLARATION: &str = "template <class T> using __gpu_type = T;\n";

/// Words after which a `(` starts an expression.
const BEFORE_EXPRESSIONS: [&str; 3] = ["return", "else", "sizeof"];

/// Rewrites each compound literal `(T){...}` as `__gpu_type<T>{...}`.
pub(crate) fn without_compound_literals(text: &str) -> String {
    let all = tokens(text);
    let mut open: Vec<usize> = Vec::new();
    let mut edits = Vec::new();
    for (index, token) in all.iter().enumerate() {
        if token.text == "(" {
            open.push(index);
        } else if token.text == ")"
            && let Some(start) = open.pop()
            && all.get(index + 1).is_some_and(|next| next.text == "{")
            && all[start + 1].kind == Kind::Word
            && starts_an_expression(&all[..start], &all[start])
        {
            edits.extend([(all[start].start, " __gpu_type<"), (token.start, ">")]);
        }
    }
    edits.sort_unstable();
    let mut rewritten = String::with_capacity(text.len());
    let mut copied = 0;
    for (at, replacement) in edits {
        rewritten.extend([&text[copied..at], replacement]);
        copied = at + 1;
    }
    rewritten + &text[copied..]
}

/// Returns whether `text` has a designator, as in `{.x = 1}`. NVRTC takes those only as C++20.
pub(crate) fn has_designators(text: &str) -> bool {
    tokens(text)
        .windows(3)
        .any(|run| run[0].text == "{" && run[1].text == "." && run[2].kind == Kind::Word)
}

/// Returns whether the parenthesis `open` starts an expression, rather than a condition or a list of parameters.
fn starts_an_expression(before: &[Token<'_>], open: &Token<'_>) -> bool {
    let line = before.rsplit(|it| it.kind == Kind::DirectiveStart).next().unwrap_or_default();
    match line {
        [define, name] if define.text == "define" => name.start + name.text.len() < open.start,
        // The first `)` of a definition ends the macro's parameters.
        [define, _, parameters @ .., close] if define.text == "define" && close.text == ")" => {
            parameters.first().is_some_and(|it| it.text == "(")
                && parameters.iter().all(|it| it.text != ")" && it.kind != Kind::DirectiveEnd)
        }
        [.., last] if last.kind == Kind::Word => BEFORE_EXPRESSIONS.contains(&last.text),
        [.., last] => {
            let names_an_operator = before.iter().rev().take(4).any(|it| it.text == "operator");
            !names_an_operator && !matches!(last.text, ")" | "]" | ">")
        }
        [] => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compound_literals_are_told_from_blocks() {
        let text = "#define ZERO (P){0}\n#define AT(x) (P){x}\nP f(int a) { return g((struct P) {1, (Q){2}}); }";
        let expected = "#define ZERO  __gpu_type<P>{0}\n#define AT(x)  __gpu_type<P>{x}\n\
            P f(int a) { return g( __gpu_type<struct P> {1,  __gpu_type<Q>{2}}); }";
        assert_eq!(without_compound_literals(text), expected);
        let blocks = "#define F(a) { a; }\n#define G(a) if (a) {\nP operator+=(P a) { if (a) { [](int b) {}; } } void f<T>(T a) {} // (P){";
        assert_eq!(without_compound_literals(blocks), blocks);
        assert!(has_designators("P p = { .x = 1 };") && !has_designators("float a[] = {.5f};"));
    }
}
