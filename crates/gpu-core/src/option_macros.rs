//! Hides the macros of `-D` options from the prelude.
//!
//! An option such as `-DT=float` takes effect before the prelude, which may use that name for something else.

/// Returns `prelude` between directives that undefine such macros and then restore them.
pub(crate) fn hide_from(prelude: &str, options: &[String]) -> String {
    let (mut before, mut after) = (String::new(), String::new());
    for (name, definition) in definitions(options) {
        if !clashes(name, prelude) {
            continue;
        }
        // NVRTC has no `push_macro`, so there the macro is defined again.
        before += &format!(
            "#ifndef __CUDACC_RTC__\n#pragma push_macro(\"{name}\")\n#endif\n#undef {name}\n"
        );
        let (head, value) = definition.split_once('=').unwrap_or((definition, "1"));
        after += &format!(
            "#ifndef __CUDACC_RTC__\n#pragma pop_macro(\"{name}\")\n\
             #else\n#undef {name}\n#define {head} {value}\n#endif\n"
        );
    }
    [&before, prelude, &after].concat()
}

/// Returns whether the prelude has the name, other than as a macro that it reads or defines.
fn clashes(name: &str, prelude: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphabetic())
        && !name.starts_with("GPU_")
        && prelude.split(ends_a_name).any(|word| word == name)
        && [' ', '\n'].iter().all(|end| !prelude.contains(&format!("#define {name}{end}")))
}

/// Lists the name of each macro that the options define, and the rest of its option from the name on. An option for
/// OpenCL may hold several.
fn definitions(options: &[String]) -> Vec<(&str, &str)> {
    let mut found = Vec::new();
    for (index, option) in options.iter().enumerate() {
        for (at, _) in option.match_indices("-D") {
            if option[..at].ends_with(|last: char| !last.is_whitespace()) {
                continue;
            }
            let definition = match option[at + 2..].trim() {
                "" => options.get(index + 1).map_or("", |next| next.trim()),
                attached => attached,
            };
            found.extend(definition.split(ends_a_name).next().map(|name| (name, definition)));
        }
    }
    // NVRTC would get back a macro that `-U` removed.
    let removes = |option: &String, name| {
        option.trim().strip_prefix("-U").is_some_and(|removed| removed.trim() == name)
    };
    found.retain(|&(name, _)| !options.iter().any(|option| removes(option, name)));
    found
}

fn ends_a_name(letter: char) -> bool {
    !letter.is_ascii_alphanumeric() && letter != '_'
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_the_option_is_read() {
        let options = ["-DA", "-D", "B=unsigned int", "-D C=1 -DF(x)=x", "-Ia-Dir", "-DG", "-UG"];
        assert_eq!(
            definitions(&options.map(String::from)),
            [("A", "A"), ("B", "B=unsigned int"), ("C", "C=1 -DF(x)=x"), ("F", "F(x)=x")]
        );
    }

    #[test]
    fn a_macro_that_does_not_clash_is_left_alone() {
        let prelude = "#define KERNEL \n#if GPU_X\nint NAME;\n#endif\n";
        let options = ["-DN=1", "-DKERNEL=", "-DGPU_X", "-D"].map(String::from);
        assert_eq!(hide_from(prelude, &options), prelude);
    }
}
