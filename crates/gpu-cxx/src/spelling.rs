//! Taking apart a C++ type or parameter list, as a demangler spells it.

/// Splits a list at the commas that are not inside angle brackets or parentheses.
pub(crate) fn split_list(list: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0_i32;
    let at_top_level_comma = move |letter: char| {
        depth += i32::from("<(".contains(letter)) - i32::from(">)".contains(letter));
        letter == ',' && depth == 0
    };
    list.split(at_top_level_comma).map(str::trim).filter(|item| !item.is_empty())
}

/// Returns the text between the angle brackets, if `instance` is an instance of `template`.
pub(crate) fn template_arguments<'a>(instance: &'a str, template: &str) -> Option<&'a str> {
    instance.trim().strip_prefix(template)?.strip_prefix('<')?.strip_suffix('>').map(str::trim)
}
