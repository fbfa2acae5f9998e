//! Recognises the options that make a compiler read files that the source does not name. A source with such an option
//! is not cached.

/// The prefixes of such options, for GCC, Clang, NVRTC and OpenCL.
const READ_FILES: [&str; 36] = [
    // Headers.
    "-I",
    "-F",
    "-i",
    "--include",
    "--imacros",
    "--pre-include",
    "-pre-include",
    "--embed-dir",
    "--sysroot",
    // More options, or options for another tool.
    "@",
    "--options-file",
    "-optf",
    "--config",
    "-specs",
    "--specs",
    "-X",
    "-B",
    "-wrapper",
    // Linker inputs.
    "-L",
    "-l",
    "-T",
    "--library",
    "--hip-device-lib",
    "-mlink",
    // Precompiled headers, modules, plug-ins, profiles and lists.
    "-pch",
    "--pch",
    "-use-pch",
    "--use-pch",
    "-fmodule",
    "-fplugin",
    "-fpass-plugin",
    "-fprofile",
    "-fauto-profile",
    "-fbranch-probabilities",
    "-fsanitize-ignorelist",
    "-fsanitize-blacklist",
];

/// Returns the first word of `options` that may make the compiler read a file.
pub(super) fn reading_a_file<'a>(options: impl Iterator<Item = &'a String>) -> Option<&'a str> {
    options.flat_map(|option| option.split_whitespace()).find(|word| reads_a_file(word))
}

fn reads_a_file(word: &str) -> bool {
    let word = word.trim_start_matches(['"', '\'']);
    if word.starts_with("-D") {
        return false;
    }
    // `-Wall` is a warning, and `-Wl,x` passes `x` to another tool.
    let is_passed_on = word.starts_with("-W") && word.contains(',');
    let is_listed = READ_FILES.iter().any(|start| word.starts_with(start)) && word != "-lineinfo";
    is_passed_on || is_listed || word.contains(['/', '\\'])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_that_read_files_are_told_from_the_rest() {
        for word in [
            "-Iinc",
            "\"-Iinc\"",
            "-isystem",
            "-iquote",
            "-include",
            "-imacros",
            "@flags",
            "-Wp,-Iinc",
            "-fprofile-use",
            "../extra.o",
        ] {
            assert!(reads_a_file(word), "{word}");
        }
        for word in ["-O2", "-Wall", "-DHALF=1/2", "-lineinfo", "--use_fast_math", "-cl-std=CL2.0"]
        {
            assert!(!reads_a_file(word), "{word}");
        }
    }
}
