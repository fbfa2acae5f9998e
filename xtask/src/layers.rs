//! The layer check: a module may name only modules that come before it in its crate's table.
//!
//! The check reads the source as written, so it covers every `cfg`, tests included. It follows paths and not types:
//! it cannot see a call to a method that a higher module adds to a lower module's type.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use proc_macro2::{Delimiter, Ident, Spacing, TokenStream, TokenTree};
use syn::ext::IdentExt;
use syn::visit::{self, Visit};
use syn::{Item, UseTree, Visibility};
use xshell::Shell;

/// The source folder of each checked crate, with its modules from the lowest layer to the highest.
///
/// - An entry may be a nested module, such as `api::buffer`. A module belongs to the longest entry that is a prefix of
///   its path.
/// - `lib.rs` is above every entry.
/// - A parent needs no entry if it only declares its children and re-exports their names.
/// - A name that `lib.rs` or a parent re-exports belongs to the module that defines it.
const CRATES: &[(&str, &[&str])] = &[];

pub fn run(sh: &Shell) -> Result<()> {
    let mut problems = Vec::new();
    for (folder, table) in CRATES {
        problems.extend(check(sh, Path::new(folder), table)?);
    }
    ensure!(
        problems.is_empty(),
        "the modules do not follow the layers in xtask/src/layers.rs:\n{}",
        problems.join("\n")
    );
    Ok(())
}

/// Returns one line for each problem in the crate whose sources are in `folder`.
fn check(sh: &Shell, folder: &Path, table: &[&str]) -> Result<Vec<String>> {
    let mut tree = Tree::new();
    read_folder(sh, folder, &[], &mut tree)?;
    let layers = Layers { table, tree: &tree };

    let mut problems = Vec::new();
    for entry in table {
        if !tree.contains_key(&split(entry)) {
            let folder = folder.display();
            problems.push(format!("{folder}: the table lists `{entry}`, which is not a module"));
        }
    }
    for (path, module) in &tree {
        problems.extend(layers.problems_of(path, module));
    }
    Ok(problems)
}

/// A path cut at each `::`. A module's path leaves out `crate`, so the root's is empty.
type Segments = Vec<String>;

/// Every module of a crate, by its path.
type Tree = BTreeMap<Segments, Module>;

#[derive(Default)]
struct Module {
    file: PathBuf,
    /// Whether it has any item besides `mod` and `use`.
    has_code: bool,
    /// The names of the items that it defines.
    items: BTreeSet<String>,
    /// Each name that a `use` binds, with the path that it stands for. A glob is listed under [`GLOB`].
    imports: Vec<(String, Segments)>,
    /// Every path in its source.
    mentions: Vec<Mention>,
}

const GLOB: &str = "*";

/// A path as the source spells it.
struct Mention {
    path: Segments,
    line: usize,
    kind: MentionKind,
}

#[derive(Clone, Copy, PartialEq)]
enum MentionKind {
    /// A private `use`.
    Import,
    /// A `use` with any kind of `pub`.
    ReExport,
    /// A path in a type, an expression, a pattern, an attribute or a macro.
    Code,
}

/// The module that a path leads to, and the item in it unless the path names the module itself.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Target {
    module: Segments,
    item: Option<String>,
}

/// Compares a crate's modules with its table.
struct Layers<'a> {
    table: &'a [&'a str],
    tree: &'a Tree,
}

impl Layers<'_> {
    fn problems_of(&self, path: &[String], module: &Module) -> Vec<String> {
        let file = module.file.display();
        let dependencies = self.dependencies(path, module);
        let Some(layer) = self.layer_of(path) else {
            let has_children = self.tree.keys().any(|key| key != path && key.starts_with(path));
            if has_children && !module.has_code && dependencies.is_empty() {
                return Vec::new();
            }
            return vec![format!("{file}: the table does not list `{}`", path.join("::"))];
        };

        let mut problems = Vec::new();
        let mut reported = BTreeSet::new();
        for (mention, target) in dependencies {
            if let Some(target_layer) = self.layer_of(&target.module)
                && target_layer > layer
                && reported.insert(target)
            {
                problems.push(format!(
                    "{file}:{}: `{}` is in layer `{}`, which is above this module's layer `{}`",
                    mention.line,
                    mention.path.join("::"),
                    self.table.get(target_layer).unwrap_or(&"lib.rs"),
                    self.table[layer],
                ));
            }
        }
        problems
    }

    /// Lists the parts of the crate that a module depends on, each with the path that names it.
    fn dependencies<'m>(&self, path: &[String], module: &'m Module) -> Vec<(&'m Mention, Target)> {
        let mut dependencies = Vec::new();
        for mention in &module.mentions {
            let mut resolver = Resolver { tree: self.tree, following: Vec::new() };
            let targets = resolver.resolve(path, &mention.path);
            let is_of_own_child = targets.iter().any(|target| target.module.starts_with(path));
            for target in targets {
                let is_dependency = match mention.kind {
                    MentionKind::Import => true,
                    MentionKind::ReExport => !is_of_own_child,
                    // A lone word that matches a module's name is a variable.
                    MentionKind::Code => mention.path.len() > 1 || target.item.is_some(),
                };
                if is_dependency {
                    dependencies.push((mention, target));
                }
            }
        }
        dependencies
    }

    /// Returns the index of a module's entry in the table. The layer of `lib.rs` is one past the last entry.
    fn layer_of(&self, path: &[String]) -> Option<usize> {
        let entries = self.table.iter().map(|entry| split(entry)).enumerate();
        let prefixes = entries.filter(|(_, entry)| path.starts_with(entry));
        match prefixes.max_by_key(|(_, entry)| entry.len()) {
            Some((index, _)) => Some(index),
            None if is_in_root_file(self.tree, path) => Some(self.table.len()),
            None => None,
        }
    }
}

/// Follows a path through modules and `use` items to its definition.
///
/// A path into another crate has no target. A path has several if it is a glob, or if `cfg` chooses between imports.
struct Resolver<'a> {
    tree: &'a Tree,
    /// The imports that are being followed, by module and index, so that a cycle of them ends.
    following: Vec<(Segments, usize)>,
}

impl Resolver<'_> {
    /// Resolves a path that is written in the module `from`.
    fn resolve(&mut self, from: &[String], path: &[String]) -> Vec<Target> {
        match path[0].as_str() {
            "crate" => self.descend(&[], &path[1..]),
            "self" | "super" => self.descend(from, path),
            GLOB => Vec::new(),
            _ => self.look_up(from, path).unwrap_or_default(),
        }
    }

    /// Resolves the rest of a path that has reached `module`.
    fn descend(&mut self, module: &[String], path: &[String]) -> Vec<Target> {
        let target = Target { module: module.to_vec(), item: path.first().cloned() };
        match path.first().map(String::as_str) {
            None => vec![target],
            Some("self") => self.descend(module, &path[1..]),
            Some("super") => self.descend(&module[..module.len().saturating_sub(1)], &path[1..]),
            // A glob depends on the module and on every name that the module imports.
            Some(GLOB) => {
                let mut targets = vec![target];
                for index in self.imports(module, |_| true) {
                    targets.extend(
                        self.follow(module, index, |this, import| this.resolve(module, import)),
                    );
                }
                targets
            }
            // An item that a macro defines is not found, and is taken to be the module's own.
            Some(_) => self.look_up(module, path).unwrap_or(vec![target]),
        }
    }

    /// Resolves a path whose first segment is in scope in `module`, or returns `None` if it is not.
    fn look_up(&mut self, module: &[String], path: &[String]) -> Option<Vec<Target>> {
        let (name, rest) = path.split_first()?;
        let own_item = Target { module: module.to_vec(), item: Some(name.clone()) };
        let child = [module, &path[..1]].concat();
        let imports = self.imports(module, |bound| bound == name);

        // A module and an imported function may share a name. Only the module can have more segments after it.
        if self.tree.contains_key(&child) && (imports.is_empty() || !rest.is_empty()) {
            return Some(self.descend(&child, rest));
        }
        if !imports.is_empty() {
            let mut targets = Vec::new();
            for index in imports {
                targets.extend(self.follow(module, index, |this, import| {
                    this.resolve(module, &[import, rest].concat())
                }));
            }
            // Only `lib.rs` and parents are transparent. Reaching a name through any other module depends on it too.
            let is_from_child = targets.iter().any(|target| target.module.starts_with(module));
            if !is_from_child && !is_in_root_file(self.tree, module) {
                targets.push(own_item);
            }
            return Some(targets);
        }
        if self.tree.get(module)?.items.contains(name) {
            return Some(vec![own_item]);
        }
        self.look_up_in_globs(module, path)
    }

    fn look_up_in_globs(&mut self, module: &[String], path: &[String]) -> Option<Vec<Target>> {
        let mut has_external_glob = false;
        for index in self.imports(module, |bound| bound == GLOB) {
            let found = self.follow(module, index, |this, glob| {
                let sources = this.resolve(module, &glob[..glob.len() - 1]);
                has_external_glob |= sources.is_empty();
                let mut modules = sources.iter().filter(|source| source.item.is_none());
                modules.find_map(|source| this.look_up(&source.module, path))
            });
            if found.is_some() {
                return found;
            }
        }
        if has_external_glob && is_in_root_file(self.tree, module) {
            Some(Vec::new())
        } else {
            None
        }
    }

    /// Returns the indices of the module's imports whose bound name is `wanted`, except those being followed.
    fn imports(&self, module: &[String], wanted: impl Fn(&str) -> bool) -> Vec<usize> {
        let Some(Module { imports, .. }) = self.tree.get(module) else { return Vec::new() };
        (0..imports.len())
            .filter(|&index| wanted(&imports[index].0))
            .filter(|&index| !self.following.contains(&(module.to_vec(), index)))
            .collect()
    }

    /// Calls `body` with the path of one import, which is hidden from look-ups until `body` returns.
    fn follow<T>(
        &mut self,
        module: &[String],
        index: usize,
        body: impl FnOnce(&mut Self, &[String]) -> T,
    ) -> T {
        let tree = self.tree;
        self.following.push((module.to_vec(), index));
        let result = body(self, &tree[module].imports[index].1);
        self.following.pop();
        result
    }
}

/// Adds the Rust files under `folder`, which holds the children of the module `parent`, to the tree.
fn read_folder(sh: &Shell, folder: &Path, parent: &[String], tree: &mut Tree) -> Result<()> {
    for entry in sh.read_dir(folder)? {
        let file = folder.join(entry.file_name().context("a folder's entry has no name")?);
        let stem = entry.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let is_parent = stem == "mod" || (parent.is_empty() && stem == "lib");
        let module = if is_parent { parent.to_vec() } else { [parent, &[stem]].concat() };
        if entry.is_dir() {
            read_folder(sh, &file, &module, tree)?;
        } else if entry.extension().is_some_and(|extension| extension == "rs") {
            let syntax = syn::parse_file(&sh.read_file(&file)?).map_err(|error| {
                anyhow!("{}:{}: {error}", file.display(), error.span().start().line)
            })?;
            let mut reader = Reader { tree, file: &file, path: module };
            reader.module().file = file.clone();
            reader.visit_file(&syntax);
        }
    }
    Ok(())
}

/// Records the items, imports and paths of one file.
struct Reader<'a> {
    tree: &'a mut Tree,
    file: &'a Path,
    /// The path of the module that is being read.
    path: Segments,
}

impl Reader<'_> {
    fn module(&mut self) -> &mut Module {
        self.tree.entry(self.path.clone()).or_default()
    }

    fn mention(&mut self, path: Segments, line: usize, kind: MentionKind) {
        self.module().mentions.push(Mention { path, line, kind });
    }

    fn read_use(&mut self, prefix: &[String], tree: &UseTree, kind: MentionKind) {
        let extended = |ident: &Ident| [prefix, &[name_of(ident)]].concat();
        let (bound, mut path, span) = match tree {
            UseTree::Path(step) => return self.read_use(&extended(&step.ident), &step.tree, kind),
            UseTree::Group(group) => {
                return group.items.iter().for_each(|item| self.read_use(prefix, item, kind));
            }
            UseTree::Name(leaf) => (None, extended(&leaf.ident), leaf.ident.span()),
            UseTree::Rename(leaf) => {
                (Some(name_of(&leaf.rename)), extended(&leaf.ident), leaf.ident.span())
            }
            UseTree::Glob(glob) => (None, [prefix, &[GLOB.into()]].concat(), glob.star_token.span),
        };
        if path.len() > 1 {
            path.pop_if(|last| last == "self");
        }
        let bound = bound.unwrap_or_else(|| path[path.len() - 1].clone());
        self.module().imports.push((bound, path.clone()));
        self.mention(path, span.start().line, kind);
    }

    /// Finds the paths in tokens that `syn` leaves unparsed. `prefix` is `a::b` inside the braces of `a::b::{..}`.
    fn read_tokens(&mut self, prefix: &[String], tokens: TokenStream) {
        let tokens: Vec<TokenTree> = tokens.into_iter().collect();
        if matches!(tokens.first(), Some(TokenTree::Ident(word)) if word == "in") {
            return; // The inside of `pub(in path)`.
        }
        let mut rest = &tokens[..];
        while let [first, after @ ..] = rest {
            rest = match (first, after) {
                (TokenTree::Ident(start), _) => self.read_token_path(prefix, start, after),
                (TokenTree::Group(group), _) => {
                    self.read_tokens(&[], group.stream());
                    after
                }
                // A macro's variable, a field or a method is not a path.
                (TokenTree::Punct(sign), [TokenTree::Ident(word), later @ ..])
                    if matches!(sign.as_char(), '$' | '.')
                        && word != "crate"
                        && strip_colons(later).is_none() =>
                {
                    later
                }
                _ => after,
            };
        }
    }

    /// Reads the path that begins with `start`, and returns the tokens after it.
    fn read_token_path<'t>(
        &mut self,
        prefix: &[String],
        start: &Ident,
        mut rest: &'t [TokenTree],
    ) -> &'t [TokenTree] {
        let mut path = [prefix, &[name_of(start)]].concat();
        while let Some([next, after @ ..]) = strip_colons(rest) {
            match next {
                TokenTree::Ident(segment) => path.push(name_of(segment)),
                TokenTree::Punct(sign) if sign.as_char() == '*' => path.push(GLOB.into()),
                TokenTree::Group(group) if group.delimiter() == Delimiter::Brace => {
                    self.read_tokens(&path, group.stream());
                    return after;
                }
                _ => break,
            }
            rest = after;
        }
        self.mention(path, start.span().start().line, MentionKind::Code);
        rest
    }
}

impl Visit<'_> for Reader<'_> {
    fn visit_item(&mut self, item: &Item) {
        if !matches!(item, Item::Mod(_) | Item::Use(_)) {
            self.module().has_code = true;
        }
        if let Some(name) = defined_name(item) {
            self.module().items.insert(name_of(name));
        }
        visit::visit_item(self, item);
    }

    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        if item.content.is_some() {
            self.path.push(name_of(&item.ident));
            self.module().file = self.file.to_owned();
            visit::visit_item_mod(self, item);
            self.path.pop();
        }
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        let kind = match item.vis {
            Visibility::Inherited => MentionKind::Import,
            _ => MentionKind::ReExport,
        };
        // An empty first segment matches no module, as a leading `::` matches none.
        let prefix = if item.leading_colon.is_some() { vec![String::new()] } else { Vec::new() };
        self.read_use(&prefix, &item.tree, kind);
    }

    fn visit_item_macro(&mut self, item: &syn::ItemMacro) {
        // `#[macro_export]` acts as a re-export from the root.
        if let Some(name) = item.ident.as_ref().map(name_of)
            && item.attrs.iter().any(|attribute| attribute.path().is_ident("macro_export"))
        {
            let path = [&["crate".into()], &self.path[..], std::slice::from_ref(&name)].concat();
            self.tree.entry(Vec::new()).or_default().imports.push((name, path));
        }
        visit::visit_item_macro(self, item);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if let Some(first) = path.segments.first()
            && path.leading_colon.is_none()
        {
            let segments = path.segments.iter().map(|segment| name_of(&segment.ident)).collect();
            self.mention(segments, first.ident.span().start().line, MentionKind::Code);
        }
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.read_tokens(&[], call.tokens.clone());
    }

    fn visit_meta_list(&mut self, attribute: &syn::MetaList) {
        self.visit_path(&attribute.path);
        self.read_tokens(&[], attribute.tokens.clone());
    }

    /// `pub(in crate::a)` is no dependency on `a`.
    fn visit_visibility(&mut self, _: &Visibility) {}
}

fn defined_name(item: &Item) -> Option<&Ident> {
    match item {
        Item::Const(item) => Some(&item.ident),
        Item::Enum(item) => Some(&item.ident),
        Item::Fn(item) => Some(&item.sig.ident),
        Item::Macro(item) => item.ident.as_ref(),
        Item::Static(item) => Some(&item.ident),
        Item::Struct(item) => Some(&item.ident),
        Item::Trait(item) => Some(&item.ident),
        Item::Type(item) => Some(&item.ident),
        Item::Union(item) => Some(&item.ident),
        _ => None,
    }
}

/// Returns whether a module is the root, or is written inline in the root's file.
fn is_in_root_file(tree: &Tree, module: &[String]) -> bool {
    let file_of = |path: &[String]| tree.get(path).map(|module| &module.file);
    file_of(module) == file_of(&[])
}

/// Returns the tokens after a leading `::`.
fn strip_colons(tokens: &[TokenTree]) -> Option<&[TokenTree]> {
    match tokens {
        [TokenTree::Punct(first), TokenTree::Punct(second), rest @ ..]
            if first.as_char() == ':'
                && first.spacing() == Spacing::Joint
                && second.as_char() == ':' =>
        {
            Some(rest)
        }
        _ => None,
    }
}

fn name_of(ident: &Ident) -> String {
    ident.unraw().to_string()
}

fn split(path: &str) -> Segments {
    path.split("::").map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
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
        #[macro_export] macro_rules! exported { () => {} }";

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
        assert_allowed(
            "/// See [`crate::high::High`].\npub struct Low; use crate::hidden::Low as L;",
        );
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
}
