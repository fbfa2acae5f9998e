//! Runs the layer check on small crates in a temporary folder.

use super::*;

const LIB: &str = "
    mod high;
    mod low;
    pub use high::{High, Other as Renamed, high};
    pub use std::sync::Arc;
    pub mod hidden { pub use crate::high::High; pub use crate::low::Low; }
    fn in_root() {}";
const HIGH: &str = "
    pub use crate::low::Low;
    pub struct High;
    pub struct Other;
    pub fn high() {}
    #[macro_export] macro_rules! exported { () => {} }
    cfg_if! { if #[cfg(a)] { #[macro_export] macro_rules! chosen { () => {} } } }";

fn problems(table: &[&str], files: &[(&str, &str)]) -> Vec<String> {
    let sh = Shell::new().unwrap();
    let folder = sh.create_temp_dir().unwrap();
    sh.change_dir(folder.path());
    for (name, text) in files {
        sh.write_file(Path::new("src").join(name), text).unwrap();
    }
    check(&sh, Path::new("src"), table).unwrap()
}

/// Checks a crate of two layers, in which `low` has the given source.
fn problems_of_low(source: &str) -> Vec<String> {
    problems(&["low", "high"], &[("lib.rs", LIB), ("high.rs", HIGH), ("low.rs", source)])
}

#[track_caller]
fn assert_upward(source: &str, path: &str) {
    let problems = problems_of_low(source);
    let expected = format!("`{path}` is in layer `high`");
    assert!(problems.iter().any(|problem| problem.contains(&expected)), "{problems:#?}");
}

#[track_caller]
fn assert_allowed(source: &str) {
    assert_eq!(problems_of_low(source), [""; 0]);
}

/// Checks a crate with a folder `api`, which holds `buffer` below `stream`.
fn problems_of_api(table: &[&str], parent: &str, buffer: &str) -> Vec<String> {
    let parent = format!("mod buffer; mod stream; pub use stream::Stream; {parent}");
    let files = [
        ("lib.rs", "mod api; pub use api::Stream;"),
        ("api/mod.rs", &parent),
        ("api/buffer/mod.rs", "mod view; pub struct Buffer;"),
        ("api/buffer/view.rs", buffer),
        ("api/stream.rs", "use super::buffer::Buffer; pub struct Stream;"),
    ];
    problems(table, &files)
}

const API: [&str; 2] = ["api::buffer", "api::stream"];

#[test]
fn a_problem_names_the_file_line_path_and_layers_once() {
    assert_eq!(
        problems_of_low("\nuse crate::high::High;\nfn f(_: High) {}"),
        ["src/low.rs:2: `crate::high::High` is in layer `high`, \
          which is above this module's layer `low`"]
    );
}

#[test]
fn a_use_of_a_module() {
    assert_upward("use crate::high;", "crate::high");
    assert_upward("fn f() { use crate::high::High; }", "crate::high::High");
    assert_upward("pub use crate::high::High;", "crate::high::High");
}

#[test]
fn a_group() {
    assert_upward("use crate::{Arc, high::{High}};", "crate::high::High");
    assert_upward("use {crate::high::{self}};", "crate::high");
}

#[test]
fn a_rename() {
    assert_upward("use crate::high::High as Mine;", "crate::high::High");
    assert_upward("use crate as root; fn f(_: root::High) {}", "root::High");
}

#[test]
fn a_glob() {
    assert_upward("use crate::high::*;", "crate::high::*");
    assert_upward("use crate::*;", "crate::*");
}

#[test]
fn an_inline_path() {
    assert_upward("fn f() { crate::high::high() }", "crate::high::high");
    assert_upward("type T = Vec<crate::high::High>;", "crate::high::High");
    assert_upward("#[derive(crate::high::High)] struct S;", "crate::high::High");
}

#[test]
fn a_super_path() {
    assert_upward("type T = super::high::High;", "super::high::High");
    assert_upward("mod inner { use super::super::High; }", "super::super::High");
}

#[test]
fn a_path_in_a_macros_arguments() {
    assert_upward("fn f() { assert!(g([crate::high::High])); }", "crate::high::High");
    assert_upward("fn f() { m!(0..super::High::LEN); }", "super::High::LEN");
    assert_upward("m! { use crate::{Arc, high::High}; }", "crate::high::High");
}

#[test]
fn a_path_in_a_macros_body() {
    assert_upward("macro_rules! m { () => { $crate::high::High } }", "crate::high::High");
    assert_upward("macro_rules! m { () => { $crate::hidden::High } }", "crate::hidden::High");
}

#[test]
fn an_exported_macro() {
    assert_upward("fn f() { crate::exported!() }", "crate::exported");
    assert_upward("fn f() { crate::chosen!() }", "crate::chosen");
}

#[test]
fn a_name_that_the_root_re_exports() {
    assert_upward("use crate::High;", "crate::High");
    assert_upward("fn f() { crate::Renamed::new(); }", "crate::Renamed::new");
}

#[test]
fn a_name_that_the_root_re_exports_by_a_glob() {
    let files = [
        ("lib.rs", "mod high; mod low; pub use std::sync::*; pub use {high::*, low::*};"),
        ("high.rs", "use crate::Low; pub struct High;"),
        ("low.rs", "use crate::{Arc, High}; pub struct Low;"),
    ];
    let problems = problems(&["low", "high"], &files);
    assert!(matches!(&problems[..], [only] if only.contains("`crate::High`")), "{problems:#?}");
}

#[test]
fn a_low_name_that_is_reached_through_a_higher_module() {
    assert_upward("pub struct Low; type T = crate::high::Low;", "crate::high::Low");
}

#[test]
fn an_item_of_the_root() {
    assert!(problems_of_low("use crate::in_root;")[0].contains("is in layer `lib.rs`"));
}

#[test]
fn other_crates_doc_links_and_visibilities_are_allowed() {
    assert_allowed("use crate::Arc; use ::high::High; fn f(_: other::high::High) {}");
    assert_allowed("/// See [`crate::high::High`].\npub struct Low; use crate::hidden::Low as L;");
    assert_allowed("pub(crate) struct A; m! { pub(crate) struct B; pub(in crate) struct C; }");
    assert_allowed("macro_rules! m { ($high:expr) => { $high.high } } pub(crate) use m;");
    assert_allowed("mod tests { use super::*; }");
}

#[test]
fn nested_entries_order_the_modules_of_a_folder() {
    assert_eq!(problems_of_api(&API, "", "use super::Buffer;"), [""; 0]);
    for source in [
        "use crate::api::stream::Stream;",
        "use crate::api::Stream;",
        "use crate::Stream;",
        "use super::super::*;",
        "use crate::api; fn f(_: api::Stream) {}",
    ] {
        let problems = problems_of_api(&API, "", source);
        let expected = "layer `api::stream`, which is above this module's layer `api::buffer`";
        assert!(matches!(&problems[..], [only] if only.ends_with(expected)), "{problems:#?}");
    }
}

#[test]
fn the_longest_entry_decides() {
    let source = "use crate::Stream;";
    assert_eq!(problems_of_api(&["api", "api::buffer::view"], "", source), [""; 0]);
    assert_eq!(problems_of_api(&["api::buffer::view", "api"], "", source).len(), 1);
}

#[test]
fn a_parent_may_re_export_a_higher_child_but_not_use_it() {
    let table = ["api", "api::stream"];
    assert_eq!(problems_of_api(&table, "pub use stream::*;", ""), [""; 0]);
    assert_eq!(problems_of_api(&table, "fn f(stream: u8) -> u8 { stream }", ""), [""; 0]);
    for parent in ["fn f(_: Stream) {}", "fn f(_: stream::Stream) {}", "use stream::Other;"] {
        assert_eq!(problems_of_api(&table, parent, "").len(), 1, "{parent}");
    }
}

#[test]
fn the_table_must_match_the_modules() {
    assert_eq!(
        problems_of_api(&["api::buffer", "gone"], "", ""),
        [
            "src: the table lists `gone`, which is not a module",
            "src/api/stream.rs: the table does not list `api::stream`"
        ]
    );
    assert_eq!(
        problems_of_api(&API, "fn code() {}", ""),
        ["src/api/mod.rs: the table does not list `api`"]
    );
}
