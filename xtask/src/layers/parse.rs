//! Parses a crate's source files into a [`Tree`].

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use proc_macro2::{Delimiter, Ident, Spacing, TokenStream, TokenTree};
use syn::ext::IdentExt;
use syn::visit::{self, Visit};
use syn::{Item, UseTree, Visibility};
use xshell::Shell;

use super::tree::{GLOB, Mention, MentionKind, Module, Segments, Tree};

/// Parses every Rust file of the library whose sources are in `folder`.
pub fn read_crate(sh: &Shell, folder: &Path) -> Result<Tree> {
    let mut tree = Tree::new();
    read_folder(sh, folder, &[], &mut tree)?;
    Ok(tree)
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

    /// Records a `#[macro_export]` macro, which acts as a re-export from the root.
    fn export_macro(&mut self, name: &Ident) {
        let path = [&["crate".into()], &self.path[..], &[name_of(name)]].concat();
        self.tree.entry(Vec::new()).or_default().imports.push((name_of(name), path));
    }

    fn read_use(&mut self, prefix: &[String], tree: &UseTree, kind: MentionKind) {
        let extended = |ident: &Ident| [prefix, &[name_of(ident)]].concat();
        let (bound, mut path, span) = match tree {
            UseTree::Path(step) => return self.read_use(&extended(&step.ident), &step.tree, kind),
            UseTree::Group(group) => {
                for item in &group.items {
                    self.read_use(prefix, item, kind);
                }
                return;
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
        let mut saw_macro_export = false;
        let mut rest = &tokens[..];
        while let [first, after @ ..] = rest {
            rest = match (first, after) {
                (TokenTree::Ident(word), [_, TokenTree::Ident(name), later @ ..])
                    if word == "macro_rules" =>
                {
                    if std::mem::take(&mut saw_macro_export) {
                        self.export_macro(name);
                    }
                    later
                }
                (TokenTree::Ident(start), _) => self.read_token_path(prefix, start, after),
                (TokenTree::Group(group), _) => {
                    saw_macro_export |= group.stream().to_string() == "macro_export";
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
        if let Some(name) = &item.ident
            && item.attrs.iter().any(|attribute| attribute.path().is_ident("macro_export"))
        {
            self.export_macro(name);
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

    /// Skips visibilities, because `pub(in crate::a)` does not depend on `a`.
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
