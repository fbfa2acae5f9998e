//! Every input of a compiler must be part of the cache's key, or else the source must not be cached.

use std::fs;
use std::path::Path;

use gpu_runtime::{Device, KernelCache, Source};
use gpu_tests::{Case, Skip, Target, cases};

use crate::compiling::{GIVES_VALUE, output};
use crate::host_backend::{needs_host, write_script};
use crate::processes::child;

/// Compiles the text in the variable `SOURCE`, and prints the kernel's output and whether it was cached.
pub fn compile_in_child(selector: &str) {
    let device = Device::open(selector).unwrap();
    let module = device.compile(std::env::var("SOURCE").unwrap() + GIVES_VALUE).unwrap();
    println!("{} {}", output(&device, &module.kernel("k").unwrap()), module.was_cached());
}

/// Compiles a source that starts with `head` in a child whose cache is in `folder`, and returns the child's output.
fn compile_with(target: &Target, folder: &Path, head: &str, variable: (&str, &str)) -> String {
    let mut command = child(target, "compile-source");
    command.env("GPU_RUNTIME_CACHE", folder.join("cache")).env("SOURCE", head);
    let output = command.env(variable.0, variable.1).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().lines().next().unwrap().to_owned()
}

/// Compiles twice, edits the header `found.h` in `folder`, and compiles again.
fn before_and_after_an_edit(folder: &Path, compile: impl Fn() -> String) -> [String; 3] {
    [1, 1, 2].map(|value| {
        let text = format!("enum {{ VALUE = {value} }};\n");
        fs::write(folder.join("found.h"), text).unwrap();
        compile()
    })
}

const INCLUDES: &str = "#include <found.h>\n";
const CACHED: [&str; 3] = ["1 false", "1 true", "2 false"];
const NEVER_CACHED: [&str; 3] = ["1 false", "1 false", "2 false"];

pub const CASES: &[Case] = cases![
    headers_that_the_host_compiler_finds_by_itself_are_seen,
    an_edited_wrapper_is_a_miss,
    headers_that_an_opencl_drivers_variable_adds_are_seen,
    a_source_with_an_input_that_cannot_be_followed_is_not_cached_and_says_why,
    swapping_two_links_to_folders_of_headers_is_a_miss,
    one_very_long_line_is_scanned_and_cached,
];

fn headers_that_the_host_compiler_finds_by_itself_are_seen(target: &Target) -> Result<(), Skip> {
    needs_host(target)?;
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let path = folder.to_str().unwrap();
    write_script(&folder.join("searches"), &format!("exec c++ -isystem {path} \"$@\""));
    write_script(&folder.join("forces"), &format!("exec c++ -include {path}/found.h \"$@\""));
    fs::write(folder.join("flags"), format!("-I{path}")).unwrap();
    for (head, name, value, expected) in [
        (INCLUDES, "CPATH", path.to_owned(), CACHED),
        (INCLUDES, "CPLUS_INCLUDE_PATH", format!("/absent:{path}"), CACHED),
        (INCLUDES, "CXX", format!("{path}/searches"), CACHED),
        (INCLUDES, "CXX", format!("c++ -I{path}"), NEVER_CACHED),
        (INCLUDES, "CXX", format!("c++ @{path}/flags"), NEVER_CACHED),
        ("", "CXX", format!("{path}/forces"), NEVER_CACHED),
    ] {
        let printed =
            before_and_after_an_edit(folder, || compile_with(target, folder, head, (name, &value)));
        assert_eq!(printed, expected, "{name}={value}");
    }
    Ok(())
}

fn an_edited_wrapper_is_a_miss(target: &Target) -> Result<(), Skip> {
    needs_host(target)?;
    let folder = tempfile::tempdir().unwrap();
    let wrapper = folder.path().join("wrapper");
    let printed = [1, 20].map(|value| {
        write_script(
            &wrapper,
            &format!(
                "case \"$*\" in *-E*) exec c++ \"$@\";; esac\nexec c++ -DVALUE={value} \"$@\""
            ),
        );
        compile_with(target, folder.path(), "", ("CXX", wrapper.to_str().unwrap()))
    });
    assert_eq!(printed, ["1 false", "20 false"]);
    Ok(())
}

fn headers_that_an_opencl_drivers_variable_adds_are_seen(target: &Target) -> Result<(), Skip> {
    let device = target.open();
    let variable = match device.info().name() {
        _ if target.name != "opencl" => return Err(Skip("the variables are OpenCL's")),
        name if name.contains("Oclgrind") => "OCLGRIND_BUILD_OPTIONS",
        name if name.starts_with("pthread") || name.starts_with("cpu-") => "POCL_EXTRA_BUILD_FLAGS",
        _ => return Err(Skip("the platform has no such variable")),
    };
    let folder = tempfile::tempdir().unwrap();
    let option = format!("-I{}", folder.path().display());
    let printed = before_and_after_an_edit(folder.path(), || {
        compile_with(target, folder.path(), INCLUDES, (variable, &option))
    });
    assert_eq!(printed, NEVER_CACHED);
    Ok(())
}

fn a_source_with_an_input_that_cannot_be_followed_is_not_cached_and_says_why(target: &Target) {
    let cache = tempfile::tempdir().unwrap();
    let folder = tempfile::tempdir().unwrap();
    let device = target.builder().kernel_cache(KernelCache::at(&cache)).open().unwrap();
    fs::write(folder.path().join("found.h"), "// It is __DATE__.").unwrap();
    fs::write(folder.path().join("empty.h"), "\n").unwrap();
    let source = |head: &str| {
        Source::new(format!("{head}\n{GIVES_VALUE}")).define("VALUE", 1).include_path(folder.path())
    };
    for (source, cause) in [
        (source("enum { SIZE = sizeof(__TIME__) };"), "__TIME__"),
        (source("#include <found.h>"), "found.h"),
        (source("#define NAME <empty.h>\n#include NAME"), "macro"),
        (source("#if 0\n%:include NAME\n#endif"), "macro"),
        (source("").option("-DSTAMP=__DATE__"), "__DATE__"),
        (source("").option("-Ielsewhere"), "-Ielsewhere"),
    ] {
        device.compile(source.clone()).unwrap();
        let module = device.compile(source).unwrap();
        assert!(!module.was_cached(), "{cause}");
        assert!(module.why_not_cached().unwrap().contains(cause), "{:?}", module.why_not_cached());
    }
    for was_cached in [false, true] {
        let module = device.compile(source("#include <empty.h>").option("-DHALF=1/2")).unwrap();
        assert_eq!((module.was_cached(), module.why_not_cached()), (was_cached, None));
    }
    for (cache, cause) in [(KernelCache::off(), "off"), (KernelCache::at(&cache).limit(1), "limit")]
    {
        let module =
            target.builder().kernel_cache(cache).open().unwrap().compile(source("")).unwrap();
        assert!(module.why_not_cached().unwrap().contains(cause), "{:?}", module.why_not_cached());
    }
}

fn swapping_two_links_to_folders_of_headers_is_a_miss(target: &Target) {
    let cache = tempfile::tempdir().unwrap();
    let root = tempfile::tempdir().unwrap();
    let device = target.builder().kernel_cache(KernelCache::at(&cache)).open().unwrap();
    let links = ["first", "second"].map(|name| root.path().join(name));
    let values = [[1, 2], [2, 1]].map(|order| {
        for (link, value) in links.iter().zip(order) {
            let folder = root.path().join(value.to_string());
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join("found.h"), format!("#define VALUE {value}")).unwrap();
            let _ = fs::remove_file(link);
            std::os::unix::fs::symlink(folder, link).unwrap();
        }
        let source = Source::new(format!("{INCLUDES}{GIVES_VALUE}"))
            .include_path(&links[0])
            .include_path(&links[1]);
        output(&device, &device.compile(source).unwrap().kernel("k").unwrap())
    });
    assert_eq!(values, [1, 2]);
}

fn one_very_long_line_is_scanned_and_cached(target: &Target) -> Result<(), Skip> {
    needs_host(target)?;
    let cache = tempfile::tempdir().unwrap();
    let device = target.builder().kernel_cache(KernelCache::at(&cache)).open().unwrap();
    // A scanner that rereads the line for each word would take hours.
    let source =
        Source::new(format!("// {}\n{GIVES_VALUE}", "embed ".repeat(1_000_000))).define("VALUE", 1);
    assert_eq!(
        [(); 2].map(|()| device.compile(source.clone()).unwrap().was_cached()),
        [false, true]
    );
    Ok(())
}
